//! A free lock, and one that fifty callers want.

use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{Client, Server};
use crate::method::{
    Bench, KEYS, OPERATIONS_A_ROUND, POLICIES, ROUNDS, is_ok, load_script, median_of, populated, quantile,
    random_keys,
};
use crate::report::Target::{AtMost, Cheaper, More};

const LUA_RELEASE: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";
const OWNER: &str = "5f0c6d1e9b7a4c328d44e1a07b9f3c65";

pub fn uncontended(bench: &mut Bench) {
    let servers = [bench.bare_server(""), bench.server()];
    let mut wires = servers.each_ref().map(|server| populated(server, 0, KEYS, POLICIES, "v"));
    let script = load_script(&servers[0], LUA_RELEASE);
    let mut cost = |is_ours: bool, release: &dyn Fn(&String) -> String| {
        let wire = &mut wires[usize::from(is_ours)];
        let keys = random_keys(OPERATIONS_A_ROUND / 3, KEYS..2 * KEYS, POLICIES);
        let acquiring = match is_ours {
            true => wire.cost(&keys, |key| format!("LOCK.ACQUIRE {key} {OWNER} PX 30000"), |it| it.int() > 0),
            false => wire.cost(&keys, |key| format!("SET {key} {OWNER} NX PX 30000"), is_ok),
        };
        acquiring + wire.cost(&keys, release, |reply| reply.int() == 1)
    };
    let conditional = |key: &String| match bench.is_valkey {
        true => format!("DELIFEQ {key} {OWNER}"),
        false => format!("DELEX {key} IFEQ {OWNER}"),
    };
    let [ours, lua, native] = median_of(ROUNDS, || {
        [
            cost(true, &|key| format!("LOCK.RELEASE {key} {OWNER}")),
            cost(false, &|key| format!("EVALSHA {script} 1 {key} {OWNER}")),
            if bench.is_redis_7 { f64::INFINITY } else { cost(false, &conditional) },
        ]
    });
    if !bench.is_redis_7 {
        bench.record(
            ("lock and release", "`SET NX`, `DELEX` or `DELIFEQ`"),
            [ours, native],
            "µs",
            AtMost(1.3),
        );
    }
    bench.record(("lock and release", "`SET NX`, Lua"), [ours, lua], "µs", Cheaper(1.7));
}

/// Grants a second, and the 99th percentile of the wait in ms, when each contender asks again at once.
fn contend(server: &Server, acquire: impl Fn(&mut Client, &str) + Sync, release: &str) -> [f64; 2] {
    const RUN: Duration = Duration::from_secs(2);
    let clients: Vec<_> = (0..50).map(|_| server.client_speaking(2)).collect();
    let start = Instant::now();
    let contender = |mut client: Client| {
        let (owner, mut waits) = (client.id().to_string(), Vec::new());
        while start.elapsed() < RUN {
            let asked = Instant::now();
            acquire(&mut client, &owner);
            waits.push(asked.elapsed().as_secs_f64() * 1000.0);
            thread::sleep(Duration::from_millis(1));
            client.expect(&format!("{release} {owner}"), "1");
        }
        waits
    };
    let mut waits: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = clients.into_iter().map(|client| scope.spawn(|| contender(client))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    [waits.len() as f64 / start.elapsed().as_secs_f64(), quantile(&mut waits, 0.99)]
}

pub fn contended(bench: &mut Bench) {
    let server = bench.server();
    let by_script = format!("EVALSHA {} 1 lock", load_script(&server, LUA_RELEASE));
    let block = |client: &mut Client, owner: &str| {
        assert!(client.run(&format!("LOCK.ACQUIRE lock {owner} PX 30000 BLOCK 0")).int() > 0);
    };
    let poll = |client: &mut Client, owner: &str| {
        while client.must(&format!("SET lock {owner} NX PX 30000")).is_nil() {
            thread::sleep(Duration::from_millis(10));
        }
    };
    let rounds =
        [(); 3].map(|()| [contend(&server, block, "LOCK.RELEASE lock"), contend(&server, poll, &by_script)]);
    let best = |figure: usize, better: fn(f64, f64) -> f64| {
        [0, 1].map(|side| rounds.iter().map(|round| round[side][figure]).reduce(better).unwrap())
    };
    bench.record(
        ("grants, 50 contenders holding for 1 ms", "polling every 10 ms"),
        best(0, f64::max),
        "a second",
        More,
    );
    bench.record(("their p99 wait", "polling every 10 ms"), best(1, f64::min), "ms", Cheaper(5.0));
}
