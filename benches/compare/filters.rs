//! Batches of 100 items, beside RedisBloom in the same server.

use std::ops::Range;

use crate::harness::{Client, Reply};
use crate::method::{Bench, POLICIES, best_of, micros_a_call};
use crate::report::Target::{AtMost, Cheaper};
use crate::wire::Wire;

const SIDES: [&str; 2] = ["cache.bf", "bf"];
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

pub fn beside_redisbloom(bench: &mut Bench) {
    let Some(peer) = std::env::var_os("PEER_BLOOM") else {
        return eprintln!("  skipped: set PEER_BLOOM to the path of RedisBloom 8.8");
    };
    if bench.is_redis_7 {
        return eprintln!("  skipped: RedisBloom 8.8 doesn't load on Redis 7");
    }
    for (size, label, speed_up) in [(1_000_000, "1M", 1.0), (20_000_000, "20M", 1.5)] {
        let server = bench.server_with(POLICIES, &format!("cacheguard.bf-names no\nloadmodule {peer:?}"));
        let (mut client, mut wire) = (server.client_speaking(2), Wire::to(&server));
        // The timed adds bring the filters to their capacity.
        let mut held = size - ROUNDS * CALLS * 100;
        wire.send(SIDES.map(|side| format!("{side}.reserve {side} 0.01 {size}")));
        wire.send(hundreds(0..held).flat_map(|items| SIDES.map(|side| format!("{side}.madd {side}{items}"))));
        let adds = best_of(ROUNDS, || {
            let new: Vec<_> = hundreds(held..held + CALLS * 100).collect();
            held += CALLS * 100;
            time_inside(&mut client, &mut wire, "madd", &new, 90..101)
        });
        let mut checks = |ids: Range<usize>, true_answers: Range<i64>| {
            best_of(2 * ROUNDS, || {
                let calls =
                    [(); 2 * CALLS].map(|()| items((0..100).map(|_| rand::random_range(ids.clone()))));
                time_inside(&mut client, &mut wire, "mexists", &calls, true_answers.clone())
            })
        };
        let (present, absent) = (checks(0..held, 100..101), checks(size..size * 100, 0..10));
        for (work, costs) in
            [("`MADD`", adds), ("`MEXISTS`, present", present), ("`MEXISTS`, absent", absent)]
        {
            bench.record((&format!("{work}, {label} items"), "RedisBloom"), costs, "µs", Cheaper(speed_up));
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
