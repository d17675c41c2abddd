//! Hits, and misses that are filled.

use crate::harness::{Reply, Server};
use crate::memcached::Memcached;
use crate::method::{
    Bench, KEYS, OPERATIONS_A_ROUND, POLICIES, ROUNDS, is_ok, key, load_script, median_of, populated,
    random_keys,
};
use crate::report::Target::{AtMost, Cheaper, Reported};
use crate::wire::Wire;

/// A lease or null is a string that starts with a zero byte. The client supplies tokens and jitter, and
/// there are no statistics or policies: all of which favours the scripts.
const LUA_READ: &str = r"
local key = KEYS[1]
local value = redis.call('GET', key)
if not value then
    redis.call('SET', key, '\0' .. ARGV[1], 'PX', '3000')
    return {'lease', false, ARGV[1], 3000}
end
local ms = redis.call('PTTL', key)
if value:byte(1) ~= 0 then return {'hit', value, false, ms} end
return {#value == 1 and 'null' or 'wait', false, false, ms}";

const LUA_FILL: &str = r"
if redis.call('GET', KEYS[1]) ~= '\0' .. ARGV[1] then return false end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return 1";

/// The options of a client that names its caller, on every read.
pub const AS_A_CALLER: &str = "LEASE 3000 CALLER 203.0.113.7";
pub const TOKEN: &str = "5f0c6d1e9b7a4c328d44e1a07b9f3c65";

pub fn hit_cost(wire: &mut Wire, keys: &[String], command: impl Fn(&String) -> String, value: &str) -> f64 {
    let expected = format!("hit {value}");
    wire.cost(keys, command, |reply| reply.read().summary() == expected)
}

/// Of the same length.
fn other_name(key: &str) -> String {
    key.replacen("table", "other", 1)
}

/// A module's first read of a string can change its encoding, which is a cost paid once for each write.
fn read_once(mut wire: Wire, keys: usize, policies: usize) -> Wire {
    wire.send((0..keys).map(|id| format!("CACHE.GET {}", key(id, policies))));
    wire
}

/// The same keys three times over: strings on a server without the module, strings, and entries. Those of
/// `beside_entries` have other names, so that a plain command finds no entry's name among them.
struct Databases {
    bare: Server,
    beside_entries: Wire,
    keys: usize,
    value: String,
    plain: Wire,
    strings: Wire,
    entries: Wire,
}

impl Databases {
    fn on(bench: &Bench, server: &Server, keys: usize, bytes: usize) -> Self {
        let value = "v".repeat(bytes);
        let bare = bench.bare_server("");
        let [plain, strings, mut entries] = [(&bare, 0, keys), (server, 1, keys), (server, 2, 0)]
            .map(|(server, db, keys)| populated(server, db, keys, POLICIES, &value));
        entries
            .send((0..keys).map(|id| format!("CACHE.SETJ {} {value} EX 3600 STALE 1h", key(id, POLICIES))));
        let mut beside_entries = Wire::to(server);
        beside_entries
            .send((0..keys).map(|id| format!("SET {} {value} EX 3600", other_name(&key(id, POLICIES)))));
        Self {
            bare,
            beside_entries,
            keys,
            value,
            plain,
            strings: read_once(strings, keys, POLICIES),
            entries,
        }
    }

    fn sample(&self) -> Vec<String> {
        random_keys(OPERATIONS_A_ROUND / if self.value.len() > 1000 { 5 } else { 1 }, 0..self.keys, POLICIES)
    }

    fn get(&mut self) -> f64 {
        self.plain.cost(&self.sample(), |key| format!("GET {key}"), |it| it.bytes() == self.value.as_bytes())
    }

    fn hit(&mut self) -> f64 {
        let keys = self.sample();
        hit_cost(&mut self.strings, &keys, |key| format!("CACHE.GETORMARK {key}"), &self.value)
    }

    fn hit_on_entry(&mut self) -> f64 {
        let keys = self.sample();
        hit_cost(&mut self.entries, &keys, |key| format!("CACHE.GETORMARK {key}"), &self.value)
    }

    /// Of `CACHE.READ` on strings and on entries, and of `GET` on entries, beside them, and without the module.
    fn bare_values(&mut self) -> [f64; 5] {
        let samples = [(); 3].map(|()| self.sample());
        let others = Vec::from_iter(self.sample().iter().map(|key| other_name(key)));
        let cost = |wire: &mut Wire, command: &str, keys: &[String]| {
            wire.cost(keys, |key| format!("{command} {key}"), |it| it.bytes() == self.value.as_bytes())
        };
        [
            cost(&mut self.strings, "CACHE.READ", &samples[0]),
            cost(&mut self.entries, "CACHE.READ", &samples[1]),
            cost(&mut self.entries, "GET", &samples[2]),
            cost(&mut self.beside_entries, "GET", &others),
            self.get(),
        ]
    }

    /// Of `CACHE.MGET` on strings and on entries, and of `MGET`.
    fn pages(&mut self) -> [f64; 3] {
        let samples =
            [(); 3].map(|()| self.sample().chunks(100).map(|page| page.join(" ")).collect::<Vec<_>>());
        let is_right =
            |page: &Reply| page.list().iter().filter(|it| it.bytes() == self.value.as_bytes()).count() == 100;
        let readers =
            [(&mut self.strings, "CACHE.MGET"), (&mut self.entries, "CACHE.MGET"), (&mut self.plain, "MGET")];
        let mut samples = samples.iter();
        readers.map(|(wire, command)| {
            wire.cost(samples.next().unwrap(), |keys| format!("{command} {keys}"), is_right)
        })
    }

    /// Of a hit and of `GET`, each the first since its key was written.
    fn first_reads(&mut self) -> [f64; 2] {
        let (keys, value) = (self.sample(), &self.value);
        let write = |wire: &mut Wire| wire.send(keys.iter().map(|key| format!("SET {key} {value} EX 3600")));
        write(&mut self.strings);
        let ours = hit_cost(&mut self.strings, &keys, |key| format!("CACHE.GETORMARK {key}"), value);
        write(&mut self.plain);
        [ours, self.plain.cost(&keys, |key| format!("GET {key}"), |it| it.bytes() == value.as_bytes())]
    }
}

pub fn cheapest_hits(bench: &mut Bench) {
    let server = bench.server();
    let mut data = Databases::on(bench, &server, KEYS, 100);
    let [on_string, on_entry, wrapped, get_here, get] = median_of(2 * ROUNDS, || data.bare_values());
    for (work, cost) in [("`CACHE.READ`", on_string), ("`CACHE.READ` of an entry", on_entry)] {
        bench.record((work, "`GET` on the same server"), [cost, get_here], "µs", AtMost(1.15));
        bench.record((work, "`GET`"), [cost, get], "µs", AtMost(1.15));
    }
    bench.record(("plain `GET` of an entry", "`GET`"), [wrapped, get], "µs", Reported);
}

pub fn hits(bench: &mut Bench) {
    let server = bench.server();
    let mut data = Databases::on(bench, &server, KEYS, 100);
    let script = load_script(&data.bare, LUA_READ);
    // Keys that two contenders read would be in the processor's cache more often than the others.
    let [mut scripted, named] =
        [&data.bare, &server].map(|server| populated(server, 3, KEYS, POLICIES, &data.value));
    let mut named = read_once(named, KEYS, POLICIES);
    let mut memcached = Memcached::start();
    memcached.iter_mut().for_each(|peer| peer.populate(&data.value));
    let [get, hit, on_entry, with_options, lua, meta] = median_of(ROUNDS, || {
        let by_script = |key: &String| format!("EVALSHA {script} 1 {key} {TOKEN}");
        let lua = hit_cost(&mut scripted, &data.sample(), by_script, &data.value);
        let as_a_caller = |key: &String| format!("CACHE.GETORMARK {key} {AS_A_CALLER}");
        let with_options = hit_cost(&mut named, &data.sample(), as_a_caller, &data.value);
        let meta = memcached.as_mut().map_or(f64::INFINITY, |peer| peer.hit_cost(&data.sample()));
        [data.get(), data.hit(), data.hit_on_entry(), with_options, lua, meta]
    });
    bench.record(("hit", "`GET`"), [hit, get], "µs", AtMost(1.2));
    bench.record(("hit on an entry", "`GET`"), [on_entry, get], "µs", AtMost(1.2));
    bench.record(("hit with `LEASE` and `CALLER`", "`GET`"), [with_options, get], "µs", AtMost(1.35));
    bench.record(("hit", "Lua"), [hit, lua], "µs", Cheaper(if bench.is_redis_7 { 2.3 } else { 3.0 }));
    bench.record(("hit", "memcached `mg`"), [hit, meta], "µs", Reported);
    let [strings, entries, mget] = median_of(ROUNDS, || data.pages());
    bench.record(("`CACHE.MGET` of 100 strings", "`MGET`"), [strings, mget], "µs", AtMost(1.5));
    bench.record(("`CACHE.MGET` of 100 entries", "`MGET`"), [entries, mget], "µs", AtMost(1.5));
    let first = median_of(ROUNDS / 2, || data.first_reads());
    bench.record(("first hit after a write", "first `GET`"), first, "µs", Reported);
}

pub fn larger_hits(bench: &mut Bench) {
    for (work, keys, bytes) in [("hit, 10 KB", KEYS / 5, 10_000), ("hit, 1M keys", 10 * KEYS, 100)] {
        let server = bench.server();
        let mut data = Databases::on(bench, &server, keys, bytes);
        bench.record((work, "`GET`"), median_of(ROUNDS / 2, || [data.hit(), data.get()]), "µs", Reported);
    }
}

pub fn more_policies(bench: &mut Bench) {
    let value = "v".repeat(100);
    let mut setups = [1, 100, 1000, 1024].map(|policies| {
        let server = bench.server_with(policies, "");
        (read_once(populated(&server, 0, KEYS, policies, &value), KEYS, policies), policies, server)
    });
    let [one, hundred, thousand, most] = median_of(ROUNDS, || {
        setups.each_mut().map(|(wire, policies, _)| {
            let keys = random_keys(OPERATIONS_A_ROUND, 0..KEYS, *policies);
            hit_cost(wire, &keys, |key| format!("CACHE.GETORMARK {key}"), &value)
        })
    });
    bench.record(("hit, 1,000 policies", "100 policies"), [thousand, hundred], "µs", AtMost(1.05));
    bench.record(("hit, 1,024 policies", "1 policy"), [most, one], "µs", AtMost(1.05));
}

/// Of the module, and on a server without it of Lua, of conditional `SET` where the server has that, and of memcached if it is given.
fn fill_costs(bench: &Bench, [server, bare]: [&Server; 2], mut memcached: Option<Memcached>) -> [f64; 4] {
    let value = "v".repeat(100);
    memcached.iter_mut().for_each(|peer| peer.populate(&value));
    let [mut own, mut theirs] = [server, bare].map(|server| populated(server, 0, KEYS, POLICIES, &value));
    let [read, fill] = [LUA_READ, LUA_FILL].map(|script| load_script(bare, script));
    let on_missing_keys = |wire: &mut Wire, work: &dyn Fn(&mut Wire, &[String]) -> f64| {
        let keys = random_keys(OPERATIONS_A_ROUND / 3, KEYS..2 * KEYS, POLICIES);
        let cost = work(wire, &keys);
        wire.send([format!("DEL {}", keys.join(" "))]);
        cost
    };
    let is_lease = |reply: &Reply| reply.read().status == "lease";
    let ours = |wire: &mut Wire, keys: &[String]| {
        let (cost, leases) = wire.timed(keys, |key| format!("CACHE.GETORMARK {key}"), is_lease);
        let loads: Vec<_> = keys.iter().zip(leases.iter().map(|lease| lease.read().token.unwrap())).collect();
        let fill = |(key, token): &(_, _)| format!("CACHE.SETJ {key} {value} PX 3600000 TOKEN {token}");
        cost + wire.cost(&loads, fill, |reply| reply.int() > 0)
    };
    let lua = |wire: &mut Wire, keys: &[String]| {
        wire.cost(keys, |key| format!("EVALSHA {read} 1 {key} {TOKEN}"), is_lease)
            + wire.cost(
                keys,
                |key| format!("EVALSHA {fill} 1 {key} {TOKEN} {value} 3600000"),
                |it| it.int() == 1,
            )
    };
    let conditional = |wire: &mut Wire, keys: &[String]| {
        wire.cost(keys, |key| format!("SET {key} {TOKEN} NX GET PX 3000"), Reply::is_nil)
            + wire.cost(keys, |key| format!("SET {key} {value} IFEQ {TOKEN} PX 3600000"), is_ok)
    };
    median_of(ROUNDS, || {
        let native =
            if bench.is_redis_7 { f64::INFINITY } else { on_missing_keys(&mut theirs, &conditional) };
        let keys = random_keys(OPERATIONS_A_ROUND / 3, KEYS..2 * KEYS, POLICIES);
        let meta = memcached.as_mut().map_or(f64::INFINITY, |peer| peer.lease_and_fill_cost(&keys, &value));
        [on_missing_keys(&mut own, &ours), on_missing_keys(&mut theirs, &lua), native, meta]
    })
}

const CONDITIONAL_SET: &str = "`SET NX GET`, `SET IFEQ`";

pub fn miss_then_fill(bench: &mut Bench) {
    let [ours, lua, native, meta] =
        fill_costs(bench, [&bench.server(), &bench.bare_server("")], Memcached::start());
    bench.record(("miss, then fill", CONDITIONAL_SET), [ours, native], "µs", AtMost(1.4));
    bench.record(("miss, then fill", "Lua"), [ours, lua], "µs", Cheaper(2.0));
    bench.record(("miss, then fill", "memcached `mg`, `ms`"), [ours, meta], "µs", Reported);
}

pub fn with_copies(bench: &mut Bench) {
    let aof = "appendonly yes\nauto-aof-rewrite-percentage 0";
    let (primary, bare) = (bench.server_with(POLICIES, aof), bench.bare_server(aof));
    let their_replica = bench.bare_server(&format!("replicaof 127.0.0.1 {}", bare.port));
    bare.wait_for_replica(&their_replica);
    let replica = bench.server_with(POLICIES, &format!("replicaof 127.0.0.1 {}", primary.port));
    primary.wait_for_replica(&replica);
    let [ours, lua, native, _] = fill_costs(bench, [&primary, &bare], None);
    let work = "miss, then fill, with a replica and an AOF";
    bench.record((work, CONDITIONAL_SET), [ours, native], "µs", Reported);
    bench.record((work, "Lua"), [ours, lua], "µs", Reported);
    let mut data = Databases::on(bench, &primary, KEYS, 100);
    primary.wait_for_replica(&replica);
    let costs = median_of(ROUNDS, || [data.hit(), data.get()]);
    bench.record(("hit, with a replica and an AOF", "`GET`"), costs, "µs", Reported);
}
