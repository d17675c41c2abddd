//! Batches of 100 items, beside RedisBloom in the same server.

use std::ops::Range;

use crate::harness::{Client, Reply};
use crate::method::{Bench, OPERATIONS_A_ROUND, POLICIES, median_of, micros_a_call};
use crate::report::Target::{AtMost, Cheaper};
use crate::wire::Wire;

pub const SIDES: [&str; 2] = ["cache.bf", "bf"];
const ROUNDS: usize = 40;
const CALLS: usize = 50;

fn items(ids: impl Iterator<Item = usize>) -> String {
    ids.map(|id| format!(" user:{id:012}")).collect()
}

fn hundreds(ids: Range<usize>) -> impl Iterator<Item = String> {
    ids.step_by(100).map(|start| items(start..start + 100))
}

/// Microseconds inside a call on each side, where `true_answers` of each hundred must be true.
fn time_inside(
    client: &mut Client,
    wire: &mut Wire,
    verb: &str,
    calls: &[String],
    true_answers: Range<i64>,
) -> [f64; 2] {
    let is_right = |reply: &Reply| true_answers.contains(&reply.list().iter().map(Reply::int).sum());
    SIDES.map(|side| {
        client.must("CONFIG RESETSTAT");
        wire.timed(calls, |items| format!("{side}.{verb} {side}{items}"), is_right);
        micros_a_call(client, &format!("{side}.{verb}"))
    })
}

/// One item a call, by the whole server's CPU: the time inside so short a call is too coarse.
fn singles(bench: &mut Bench, wire: &mut Wire, capacity: usize) {
    wire.send(SIDES.map(|side| format!("{side}.reserve {side}:single 0.01 {capacity}")));
    let mut rounds =
        (0..).step_by(OPERATIONS_A_ROUND).map(|first| Vec::from_iter(first..first + OPERATIONS_A_ROUND));
    let [add, their_add, exists, their_exists] = median_of(2 * ROUNDS, || {
        let ids = rounds.next().unwrap();
        // Whichever goes first finds the server's code out of the processor's cache, so they take turns at that.
        let first = ids[0] / OPERATIONS_A_ROUND % 2;
        let mut costs = [0.0; 4];
        for (place, verb) in [(0, "add"), (2, "exists")] {
            for side in [first, 1 - first] {
                let command = |id: &usize| format!("{0}.{verb} {0}:single user:{id:012}", SIDES[side]);
                costs[place + side] = wire.cost(&ids, command, |reply| reply.int() == 1 || verb == "add");
            }
        }
        costs
    });
    bench.record(("a single `BF.ADD`", "RedisBloom"), [add, their_add], "µs", AtMost(1.0));
    bench.record(("a single `BF.EXISTS`", "RedisBloom"), [exists, their_exists], "µs", AtMost(1.0));
}

/// The lines of `redis.conf` that load RedisBloom, if this server can have it.
pub fn peer_config(bench: &Bench) -> Option<String> {
    let peer = std::env::var_os("PEER_BLOOM").filter(|_| !bench.is_redis_7)?;
    Some(format!("cacheguard.bf-names no\nloadmodule {peer:?}"))
}

pub fn beside_redisbloom(bench: &mut Bench) {
    let Some(config) = peer_config(bench) else {
        return eprintln!(
            "  skipped: it needs PEER_BLOOM, the path of RedisBloom 8.8, which doesn't load on Redis 7"
        );
    };
    for (size, label, speed_up) in [(1_000_000, "1M", 1.0), (20_000_000, "20M", 1.5)] {
        let server = bench.server_with(POLICIES, &config);
        let (mut client, mut wire) = (server.client_speaking(2), Wire::to(&server));
        // The timed adds bring the filters to their capacity.
        let mut held = size - ROUNDS * CALLS * 100;
        wire.send(SIDES.map(|side| format!("{side}.reserve {side} 0.01 {size}")));
        wire.send(hundreds(0..held).flat_map(|items| SIDES.map(|side| format!("{side}.madd {side}{items}"))));
        let adds = median_of(ROUNDS, || {
            let new: Vec<_> = hundreds(held..held + CALLS * 100).collect();
            held += CALLS * 100;
            time_inside(&mut client, &mut wire, "madd", &new, 90..101)
        });
        let mut checks = |ids: Range<usize>, true_answers: Range<i64>| {
            median_of(2 * ROUNDS, || {
                let calls =
                    [(); 2 * CALLS].map(|()| items((0..100).map(|_| rand::random_range(ids.clone()))));
                time_inside(&mut client, &mut wire, "mexists", &calls, true_answers.clone())
            })
        };
        let (present, absent) = (checks(0..held, 100..101), checks(size..size * 100, 0..10));
        for (work, costs) in
            [("`MADD`", adds), ("`MEXISTS`, present", present), ("`MEXISTS`, absent", absent)]
        {
            let speed_up = if (work, label) == ("`MEXISTS`, present", "20M") { 1.8 } else { speed_up };
            bench.record((&format!("{work}, {label} items"), "RedisBloom"), costs, "µs", Cheaper(speed_up));
        }
        if size == 1_000_000 {
            singles(bench, &mut wire, size);
        }
        let megabytes = SIDES.map(|side| client.run(&format!("MEMORY USAGE {side}")).int() as f64 / 1e6);
        bench.record(
            (&format!("memory of a filter, {label} items"), "RedisBloom"),
            megabytes,
            "MB",
            AtMost(1.05),
        );
    }
}
