//! The instructions that the whole server runs for each operation, counted by callgrind. Unlike a time, a count
//! doesn't depend on what else the machine does. It leaves out the kernel, and the waits for memory.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::cache::{AS_A_CALLER, TOKEN};
use crate::harness::{Reply, Server};
use crate::method::{Bench, POLICIES, key, populated};
use crate::report::Target::{self, AtMost, Reported};
use crate::wire::Wire;
use crate::{filters, plain, tags};

const KEYS: usize = 5000;

/// A server that writes a file of counts whenever it gets `TIME`.
struct Counter {
    server: Server,
    dumps: usize,
    _folder: tempfile::TempDir,
}

impl Counter {
    fn start(bench: &Bench, config: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let script = folder.path().join("server");
        let options = "--tool=callgrind --callgrind-out-file=counts --dump-before=timeCommand";
        fs::write(&script, format!("#!/bin/sh\nexec valgrind {options} {:?} \"$@\"\n", bench.program))
            .unwrap();
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        // Work that goes by the clock would count many times over at valgrind's pace.
        let mut server = Server::stopped(&format!("hz 1\n{config}"));
        server.program = script;
        Self { server: server.started(), dumps: 0, _folder: folder }
    }

    fn count(&mut self, wire: &mut Wire, commands: impl Iterator<Item = String>) -> (f64, Vec<Reply>) {
        let commands: Vec<_> = commands.collect();
        wire.send(["TIME".into()]);
        let (_, replies) = wire.timed(&commands, String::clone, |reply| !reply.is_error());
        wire.send(["TIME".into()]);
        self.dumps += 2;
        let counts = fs::read_to_string(self.server.path(&format!("counts.{}", self.dumps))).unwrap();
        let total: f64 =
            counts.lines().find_map(|line| line.strip_prefix("summary: ")).unwrap().parse().unwrap();
        (total / commands.len() as f64, replies)
    }

    fn of_each(&mut self, wire: &mut Wire, command: impl Fn(String) -> String) -> f64 {
        self.count(wire, (0..KEYS).map(|id| command(key(id, POLICIES)))).0
    }

    /// Of `GET` and `SET`, and of each in a transaction, once `other` has written as many other keys.
    fn of_plain_commands(&mut self, other: fn(usize) -> String) -> [f64; 4] {
        let value = "v".repeat(100);
        let wire = &mut populated(&self.server, 0, KEYS, POLICIES, &value);
        wire.send((0..KEYS).map(other));
        let keys = || (0..KEYS).map(|id| key(id, POLICIES));
        let gets = Vec::from_iter(keys().map(|key| format!("GET {key}")));
        let sets = Vec::from_iter(keys().map(|key| format!("SET {key} {value} EX 3600")));
        // The server is still moving its keys to a larger table.
        wire.send(gets.clone());
        let queued = [&gets, &sets].map(|commands| plain::in_transactions(commands));
        [&gets, &sets, &queued[0], &queued[1]].map(|commands| {
            self.count(wire, commands.iter().cloned()).0 * commands.len() as f64 / KEYS as f64
        })
    }

    /// Of `EXISTS`, of `DEL`, and of `DEL` of a missing key. The records of invalidations are full by then.
    fn of_deletions(&mut self, db: u8, has_module: bool) -> [f64; 3] {
        let wire = &mut populated(&self.server, db, 2 * KEYS, POLICIES, "v");
        let many = |first: usize| {
            (first..first + 1000).fold("DEL".to_owned(), |command, id| format!("{command} {id}"))
        };
        wire.send([crate::plain::entry(0)].into_iter().filter(|_| has_module));
        wire.send((0..400_000).step_by(1000).map(many));
        ["EXISTS", "DEL", "DEL"].map(|command| self.of_each(wire, |key| format!("{command} {key}")))
    }

    fn of_pages(&mut self, wire: &mut Wire, command: &str) -> f64 {
        let page =
            |first| (first..first + 100).fold(command.to_owned(), |page, id| page + " " + &key(id, POLICIES));
        self.count(wire, (0..KEYS).step_by(100).map(page)).0
    }
}

/// The module looks at an `EXISTS` as it does at a `DEL`, so what it adds beyond that is for remembering.
fn deletions(bench: &Bench) -> Vec<(&'static str, &'static str, [f64; 2], Target)> {
    let [bare_exists, bare, bare_missing] = Counter::start(bench, "").of_deletions(0, false);
    let [[exists, ours, missing], [_, elsewhere, _]] =
        [0, 1].map(|db| Counter::start(bench, &bench.config(POLICIES, "")).of_deletions(db, true));
    let look = exists - bare_exists;
    vec![
        ("plain `DEL`", "no module", [ours, bare], Reported),
        ("plain `DEL` in database 1", "no module", [elsewhere, bare], Reported),
        ("`DEL` and remembering it", "`DEL`", [ours - look, bare], AtMost(1.1)),
        ("the same, of a missing key", "`DEL`", [missing - look, bare_missing], AtMost(1.1)),
    ]
}

pub fn count(bench: &mut Bench) {
    if Command::new("valgrind").arg("--version").output().is_err() {
        return eprintln!("  skipped: valgrind is not installed");
    }
    let mut rows: Vec<(&str, &str, [f64; 2], Target)> = Vec::new();
    let value = "v".repeat(100);
    let mut bare = Counter::start(bench, "");
    let (plain_costs, plain_mget) =
        (bare.of_plain_commands(plain::string), bare.of_pages(&mut Wire::to(&bare.server), "MGET"));
    let [plain_get, ..] = plain_costs;
    let costs = Counter::start(bench, &bench.config(POLICIES, "")).of_plain_commands(plain::entry);
    let when_off =
        Counter::start(bench, &bench.config(POLICIES, plain::TURNED_OFF)).of_plain_commands(plain::entry);
    for (work, ours, theirs, target) in [
        ("plain `GET`", costs[0], plain_costs[0], AtMost(1.2)),
        ("plain `SET`", costs[1], plain_costs[1], AtMost(1.2)),
        ("plain `GET` in `MULTI`", costs[2], plain_costs[2], Reported),
        ("plain `SET` in `MULTI`", costs[3], plain_costs[3], Reported),
        ("plain `GET`, with `plain-commands no`", when_off[0], plain_costs[0], AtMost(1.02)),
        ("plain `SET`, with `plain-commands no`", when_off[1], plain_costs[1], AtMost(1.02)),
    ] {
        rows.push((work, "no module", [ours, theirs], target));
    }

    rows.extend(deletions(bench));

    let peer = filters::peer_config(bench);
    let mut counter = Counter::start(bench, &bench.config(POLICIES, peer.as_deref().unwrap_or_default()));
    let [strings, entries, tagged, empty] = &mut [1, 2, 3, 4]
        .map(|db| populated(&counter.server, db, if db == 1 { KEYS } else { 0 }, POLICIES, &value));
    entries.send((0..KEYS).map(|id| tags::fill(id, "TAGS 0")));
    tagged.send((0..KEYS).map(|id| tags::fill(id, &tags::tags(id, 20, KEYS))));
    let hit = |key| format!("CACHE.GETORMARK {key}");
    rows.push(("first hit on a string", "`GET`", [counter.of_each(strings, hit), plain_get], Reported));
    rows.push(("hit", "`GET`", [counter.of_each(strings, hit), plain_get], AtMost(1.2)));
    let on_entry = counter.of_each(entries, hit);
    let (read, target) = (
        |key| format!("CACHE.READ {key}"),
        if bench.is_redis_7 || bench.is_valkey { Reported } else { AtMost(1.25) },
    );
    for (work, wire) in [("`CACHE.READ`", &mut *strings), ("`CACHE.READ` of an entry", &mut *entries)] {
        let cost = counter.of_each(wire, read);
        rows.push((work, "`GET` on the same server", [cost, costs[0]], target));
        rows.push((work, "`GET`", [cost, plain_get], target));
    }
    let wrapped = counter.of_each(entries, |key| format!("GET {key}"));
    rows.push(("plain `GET` of an entry", "`GET`", [wrapped, plain_get], Reported));
    rows.push(("hit on an entry", "`GET`", [on_entry, plain_get], AtMost(1.2)));
    let with_options = counter.of_each(strings, |key| format!("CACHE.GETORMARK {key} {AS_A_CALLER}"));
    rows.push(("hit with `LEASE` and `CALLER`", "`GET`", [with_options, plain_get], AtMost(1.35)));
    rows.push((
        "hit, 20 tags",
        "an entry without tags",
        [counter.of_each(tagged, hit), on_entry],
        AtMost(1.1),
    ));
    for (work, wire) in [("`CACHE.MGET` of 100 strings", strings), ("`CACHE.MGET` of 100 entries", entries)] {
        rows.push((work, "`MGET`", [counter.of_pages(wire, "CACHE.MGET"), plain_mget], AtMost(1.5)));
    }

    if !bench.is_redis_7 {
        let keys = || (0..KEYS).map(|id| key(id, POLICIES));
        let (miss, leases) =
            counter.count(empty, keys().map(|key| format!("CACHE.GETORMARK {key} LEASE 9m")));
        let tokens = keys().zip(leases.iter().map(|lease| lease.read().token.unwrap()));
        let (fill, _) = counter.count(
            empty,
            tokens.map(|(key, token)| format!("CACHE.SETJ {key} {value} PX 3600000 TOKEN {token}")),
        );
        let their_empty = &mut populated(&bare.server, 4, 0, POLICIES, &value);
        let theirs = bare.of_each(their_empty, |key| format!("SET {key} {TOKEN} NX GET PX 540000"))
            + bare.of_each(their_empty, |key| format!("SET {key} {value} IFEQ {TOKEN} PX 3600000"));
        rows.push(("miss, then fill", "`SET NX GET`, `SET IFEQ`", [miss + fill, theirs], AtMost(1.4)));
    }
    if peer.is_some() {
        empty.send(filters::SIDES.map(|side| format!("{side}.reserve {side} 0.01 {KEYS}")));
        for (work, verb) in [("a single `BF.ADD`", "add"), ("a single `BF.EXISTS`", "exists")] {
            let counts = filters::SIDES
                .map(|side| counter.of_each(empty, |item| format!("{side}.{verb} {side} {item}")));
            rows.push((work, "RedisBloom", counts, AtMost(1.0)));
        }
    }
    for (work, peer, counts, target) in rows {
        bench.record((&format!("instructions: {work}"), peer), counts, "", target);
    }
}
