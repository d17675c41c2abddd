//! What the module costs commands that don't use it, and what its small entries cost in memory.

use crate::harness::{Server, wait_until};
use crate::method::{
    Bench, KEYS, OPERATIONS_A_ROUND, POLICIES, ROUNDS, key, median_of, populated, random_keys,
};
use crate::report::Target::{AtMost, AtMostMore, Reported};

/// Leaves the server with whatever subscriptions waiters need and it can't drop again.
fn after_waiters(server: Server) -> Server {
    server.client().must(
        "SET lock holder; LOCK.ACQUIRE lock me PX 1 BLOCK 1; DEL lock;
         CACHE.POLICY SET closed CONCURRENT 0; CACHE.GETORMARK closed BLOCK 1",
    );
    server
}

pub fn plain_commands(bench: &mut Bench) {
    let servers = [bench.bare_server(""), bench.server(), after_waiters(bench.server())];
    let value = "v".repeat(100);
    let mut wires = servers.each_ref().map(|server| populated(server, 0, KEYS, POLICIES, &value));
    for (work, command, answer) in
        [("plain `SET`", format!("SET | {value} EX 3600"), "OK"), ("plain `GET`", "GET |".into(), &value)]
    {
        let [bare, loaded, used] = median_of(ROUNDS, || {
            let keys = random_keys(OPERATIONS_A_ROUND, 0..KEYS, POLICIES);
            wires
                .each_mut()
                .map(|wire| wire.cost(&keys, |key| command.replace('|', key), |it| it.to_string() == answer))
        });
        bench.record((work, "no module"), [loaded, bare], "µs", AtMost(1.05));
        bench.record(
            (&format!("{work}, once callers have queued"), "no module"),
            [used, bare],
            "µs",
            Reported,
        );
    }
}

pub fn memory(bench: &mut Bench) {
    let bytes_a_key = |words: &[&str]| {
        let server = bench.server_with(POLICIES, "latency-tracking no");
        let (mut observer, mut writer) = (server.client(), server.client());
        let before = observer.info_number("used_memory");
        for key in (0..KEYS).map(|id| key(id, POLICIES)) {
            let words: Vec<_> =
                words.iter().map(|word| if *word == "|" { &key } else { *word }.as_bytes()).collect();
            assert!(!writer.call(&words).is_error());
        }
        drop(writer);
        wait_until("the writer is gone", || observer.info_number("connected_clients") == 1);
        (observer.info_number("used_memory") - before) as f64 / KEYS as f64
    };
    let value = "v".repeat(100);
    let writes: [&[&str]; 5] = [
        &["SET", "|", &value, "EX", "600"],
        &["CACHE.SETJ", "|", &value, "EX", "600", "STALE", "1h"],
        &["SET", "|", "", "EX", "600"],
        &["CACHE.SETNULL", "|", "EX", "200"],
        &["CACHE.GETORMARK", "|", "LEASE", "9m"],
    ];
    let [plain, entry, string, null, lease] = writes.map(bytes_a_key);
    bench.record(("memory of a value with `STALE`", "a string"), [entry, plain], "B", AtMostMore(64.0));
    bench.record(("memory of a null", "an empty string with a TTL"), [null, string], "B", AtMostMore(64.0));
    bench.record(("memory of a lease", "an empty string with a TTL"), [lease, string], "B", AtMostMore(64.0));
}
