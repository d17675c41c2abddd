//! What the module costs the plain commands of keys that hold no entry, on a server where other keys do.

use crate::harness::{Reply, Server};
use crate::method::{
    Bench, KEYS, OPERATIONS_A_ROUND, POLICIES, ROUNDS, median_of, populated, random_keys, used_memory,
};
use crate::report::Target::{AtMost, AtMostMore, Reported};
use crate::wire::Wire;

pub const TURNED_OFF: &str = "cacheguard.plain-commands no";
/// With `MULTI` and `EXEC` it must divide a pipeline, whose closing `PING` would otherwise be queued.
const TRANSACTION: usize = 8;

/// An entry, under a name that no string has.
pub fn entry(id: usize) -> String {
    format!("CACHE.SETJ entry:{id:011} {} EX 3600 STALE 1h", "v".repeat(100))
}

/// What a server without the module holds in its place.
pub fn string(id: usize) -> String {
    format!("SET entry:{id:011} {} EX 3600", "v".repeat(100))
}

pub fn in_transactions(commands: &[String]) -> Vec<String> {
    let transaction = |part: &[String]| [&["MULTI".into()], part, &["EXEC".into()]].concat();
    commands.chunks(TRANSACTION).flat_map(transaction).collect()
}

/// Leaves the server with whatever subscriptions waiters need and it can't drop again.
fn after_waiters(server: Server) -> Server {
    server.client().must(
        "SET lock holder; LOCK.ACQUIRE lock me PX 1 BLOCK 1; DEL lock;
         CACHE.POLICY SET closed CONCURRENT 0; CACHE.GETORMARK closed BLOCK 1",
    );
    server
}

/// For each of the two commands: its name, and its cost on each server directly and in a transaction.
fn costs<const N: usize>(servers: &[Server; N]) -> [(&'static str, [f64; N], [f64; N]); 2] {
    let value = "v".repeat(100);
    let mut wires = servers.each_ref().map(|server| populated(server, 0, KEYS, POLICIES, &value));
    let commands = [("SET", format!(" {value} EX 3600"), "OK"), ("GET", String::new(), &value)];
    commands.map(|(name, rest, answer)| {
        let sample = || {
            let keys = random_keys(OPERATIONS_A_ROUND, 0..KEYS, POLICIES);
            Vec::from_iter(keys.iter().map(|key| format!("{name} {key}{rest}")))
        };
        let is_right = |reply: &Reply| reply.to_string() == answer;
        let direct = median_of(ROUNDS, || {
            let commands = sample();
            wires.each_mut().map(|wire| wire.cost(&commands, String::clone, is_right))
        });
        let queued = median_of(ROUNDS / 4, || {
            let commands = in_transactions(&sample());
            wires.each_mut().map(|wire| {
                let (cost, replies) = wire.timed(&commands, String::clone, |reply| !reply.is_error());
                let results = replies.chunks(TRANSACTION + 2).flat_map(|part| part[TRANSACTION + 1].list());
                assert_eq!(results.filter(is_right).count(), OPERATIONS_A_ROUND);
                cost * commands.len() as f64 / OPERATIONS_A_ROUND as f64
            })
        });
        (name, direct, queued)
    })
}

pub fn beside_no_module(bench: &mut Bench) {
    let servers = [
        bench.bare_server(""),
        bench.server(),
        after_waiters(bench.server()),
        bench.server_with(POLICIES, TURNED_OFF),
    ];
    Wire::to(&servers[0]).send((0..KEYS).map(string));
    servers[1..].iter().for_each(|server| Wire::to(server).send((0..KEYS).map(entry)));
    for (name, [bare, loaded, used, off], [bare_queued, queued, ..]) in costs(&servers) {
        for (case, costs, target) in [
            ("", [loaded, bare], AtMost(1.1)),
            (", once callers have queued", [used, bare], Reported),
            (", with `plain-commands no`", [off, bare], AtMost(1.02)),
            (" in `MULTI`", [queued, bare_queued], Reported),
        ] {
            bench.record((&format!("plain `{name}`{case}"), "no module"), costs, "µs", target);
        }
    }
}

pub fn ten_million_entries(bench: &mut Bench) {
    const ENTRIES: usize = 10_000_000;
    const AT_ONCE: usize = 500;
    let servers =
        [bench.server_with(POLICIES, "latency-tracking no"), bench.bare_server("latency-tracking no")];
    let writes = [(&servers[0], entry as fn(usize) -> String), (&servers[1], string)];
    let [ours, theirs] = writes.map(|(server, write)| {
        let (mut observer, mut longest) = (server.client(), 0f64);
        let before = used_memory(&mut observer);
        let mut wire = Wire::to(server);
        for first in (0..ENTRIES).step_by(AT_ONCE) {
            let ids = Vec::from_iter(first..first + AT_ONCE);
            longest = longest.max(wire.cost(&ids, |id| write(*id), |reply| !reply.is_error()));
        }
        // Each look-up moves a key to the server's larger table. Until all have moved, it is slower and holds both.
        let names = |first| String::from_iter((first..first + AT_ONCE).map(|id| format!(" entry:{id:011}")));
        wire.send((0..ENTRIES).step_by(AT_ONCE).map(|first| format!("EXISTS{}", names(first))));
        drop(wire);
        (longest * AT_ONCE as f64 / 1000.0, (used_memory(&mut observer) - before) / ENTRIES as f64)
    });
    bench.record(
        ("slowest 500 writes on the way to 10M entries", "strings"),
        [ours.0, theirs.0],
        "ms",
        Reported,
    );
    bench.record(
        ("memory of a value with `STALE`, of 10M", "a string"),
        [ours.1, theirs.1],
        "B",
        AtMostMore(48.0),
    );
    for (name, direct, _) in costs(&servers) {
        bench.record(
            (&format!("plain `{name}`, beside 10M entries"), "no module"),
            direct,
            "µs",
            AtMost(1.1),
        );
    }
}
