//! Random plain commands, and random cacheguard commands with what each means on a server without the module.

use crate::harness::{Chance, Client};

/// They share a slot. The last is sometimes a list, so cacheguard's commands leave it alone.
pub const KEYS: [&str; 5] = ["{k}a", "{k}b", "{k}c", "{k}d", "{k}list"];
/// Any two TTLs differ by this many seconds, so that the time between the two servers' calls decides nothing.
pub const TTL_STEP: usize = 10_000;

/// `K` is a key, `V` a value and `N` a small number. `S` and `MS` are a TTL, and `AT` and `MSAT` its end.
const READS: &str = "GET K; GET K; gEt K; MGET K K K; STRLEN K; EXISTS K K K; TOUCH K K; TTL K; PTTL K; EXPIRETIME K;
    PEXPIRETIME K; GETRANGE K N N; SUBSTR K N N; GETBIT K N; BITCOUNT K; BITCOUNT K N N BIT; BITPOS K 1 N; BITPOS K 0;
    BITFIELD_RO K GET u8 N; LCS K K; LCS K K IDX; DIGEST K; GET; GET K K; GETRANGE K V V; MGET K elsewhere";
const WRITES: &str = "SET K V; SET K V EX S; SET K V NX; SET K V NX PX MS; SET K V XX; SET K V XX KEEPTTL; SET K V GET;
    SET K V NX GET; SET K V XX GET EXAT AT; SET K V KEEPTTL; SET K V NX XX; SET K V NX EX 0; SET K V IFEQ V;
    SET K V IFNE V; SET K V XX PXAT 1; SET K V NX PXAT 1; SET K V GET EXAT 1; MSETEX 1 K V PXAT 1;
    SETNX K V; SETEX K S V; PSETEX K MS V; GETSET K V; GETDEL K; MSET K V K V;
    MSETNX K V K V; MSETNX K V K; MSETEX 2 K V K V NX EX S; MSETEX 1 K V XX KEEPTTL; MSETEX 2 K V K V; APPEND K V;
    SETRANGE K N V; INCR K; DECR K; INCRBY K N; DECRBY K N; INCRBYFLOAT K 0.5; INCRBY K V; INCREX K; SETBIT K N 1;
    SETBIT K N 0; BITFIELD K INCRBY u8 N 3 GET u4 0; BITFIELD K GET u8 0; BITOP AND K K K; BITOP OR K K K;
    BITOP NOT K K; DEL K; DEL K K K; UNLINK K K; DELEX K; DELEX K IFEQ V; DELIFEQ K V; EXPIRE K S; PEXPIRE K MS NX;
    EXPIRE K S XX; EXPIREAT K AT GT; PEXPIREAT K MSAT LT; EXPIRE K -1; EXPIRE K V V; PERSIST K; GETEX K; GETEX K EX S;
    GETEX K PERSIST; GETEX K PXAT 1; GETEX K EX -1; DEL K elsewhere; RPUSH {k}list V";

/// Before the bar, for the module. After it, for the other server. `A` and `B` are keys, and `T` a tag.
const STATES: [&str; 13] = [
    "CACHE.SETJ A V EX S JITTER 0 STALE 1h | SET A V EX S",
    "CACHE.SETJ A V EX S JITTER 0 STALE forever TAGS 1 lasting | SET A V EX S",
    "CACHE.SETJ A V PERSIST TAGS 1 lasting | SET A V",
    "CACHE.SETJ A V EX S JITTER 0 TAGS 1 T; CACHE.INVALIDATETAG T | DEL A",
    "CACHE.SETJ A V EX S JITTER 0 TAGS 1 T; CACHE.INVALIDATETAG T SOFT 1h | DEL A",
    "CACHE.SETNULL A | DEL A",
    "CACHE.GETORMARK A LEASE 9m |",
    "CACHE.GETORMARK A LEASE 9m REFRESH 999999d |",
    "CACHE.INVALIDATE A SOFT 1h | DEL A",
    "CACHE.INVALIDATE A LAG 1h | DEL A",
    "CACHE.SETJ A V EX S JITTER 0 STALE 1h; RENAME A B | SET A V EX S; RENAME A B",
    "CACHE.SETJ A V EX S JITTER 0 STALE 1h; COPY A B REPLACE | SET A V EX S; COPY A B REPLACE",
    "CACHE.SETNULL A; RENAME A B | DEL A B",
];

pub struct Generator {
    pub chance: Chance,
    reads: Vec<&'static str>,
    writes: Vec<&'static str>,
    started_s: usize,
    drawn: usize,
}

/// What puts a key in one of cacheguard's states.
pub struct Setting {
    pub for_module: Vec<String>,
    pub for_oracle: Vec<String>,
}

impl Generator {
    /// It leaves out the commands that this server lacks.
    pub fn new(client: &mut Client) -> Self {
        let mut known = |all: &'static str| {
            let mut has = |form: &&str| {
                !client.run(&format!("COMMAND INFO {}", form.split(' ').next().unwrap())).list()[0].is_nil()
            };
            all.split(';').map(str::trim).filter(|form| has(form)).collect()
        };
        let (reads, writes) = (known(READS), known(WRITES));
        Self { chance: Chance::seeded(), reads, writes, started_s: client.now_ms() as usize / 1000, drawn: 0 }
    }

    fn ttl(&mut self) -> usize {
        const PRIME: usize = 100_003;
        self.drawn += 1;
        TTL_STEP * (1 + self.drawn * 7919 % PRIME)
    }

    fn value(&mut self) -> String {
        self.chance.pick(&["7", "-1", "2.5", "text", "other-text"]).into()
    }

    fn spelled(&mut self, form: &str) -> String {
        let spell = |word: &str| match word {
            "K" => self.chance.pick(&KEYS).into(),
            "V" => self.value(),
            "N" => self.chance.pick(&[-2, 0, 1, 3, 9]).to_string(),
            "S" => self.ttl().to_string(),
            "MS" => (self.ttl() * 1000).to_string(),
            "AT" => (self.started_s + self.ttl()).to_string(),
            "MSAT" => ((self.started_s + self.ttl()) * 1000).to_string(),
            other => other.into(),
        };
        form.split(' ').map(spell).collect::<Vec<_>>().join(" ")
    }

    pub fn read(&mut self) -> String {
        let form = self.chance.pick(&self.reads);
        self.spelled(form)
    }

    pub fn plain(&mut self) -> String {
        let forms = if self.chance.percent(40) { &self.reads } else { &self.writes };
        let form = self.chance.pick(forms);
        self.spelled(form)
    }

    pub fn setting(&mut self) -> Setting {
        let first = self.chance.below(4);
        let (a, b) = (KEYS[first], KEYS[(first + 1 + self.chance.below(3)) % 4]);
        let (value, ttl, form) = (self.value(), self.ttl().to_string(), self.chance.pick(&STATES));
        let spell = |command: &str| {
            let words = command.split_whitespace().map(|word| match word {
                "A" => a,
                "B" => b,
                "V" => &value,
                // No earlier invalidation can bear on a tag that is new.
                "S" | "T" => &ttl,
                other => other,
            });
            words.collect::<Vec<_>>().join(" ")
        };
        let commands = |side: &str| side.split(';').map(spell).filter(|it| !it.is_empty()).collect();
        let (for_module, for_oracle) = form.split_once('|').unwrap();
        Setting { for_module: commands(for_module), for_oracle: commands(for_oracle) }
    }
}
