//! Batches of 100 items, beside RedisBloom in the same server.

use std::ops::Range;

use crate::harness::Client;
use crate::method::{Bench, POLICIES, best_of_rounds, checked, micros_a_call};
use crate::report::Target::{AtMost, Cheaper};

const SIDES: [&str; 2] = ["cache.bf", "bf"];
const BATCHES: usize = 100;

fn items(ids: impl Iterator<Item = usize>) -> String {
    ids.map(|id| format!(" user:{id:012}")).collect()
}

fn batches(ids: Range<usize>) -> Vec<String> {
    ids.step_by(100).map(|start| items(start..start + 100)).collect()
}

/// Microseconds inside a call, where `true_answers` of each hundred must be true.
fn time_inside(
    client: &mut Client,
    side: &str,
    verb: &str,
    batches: &[String],
    true_answers: Range<i64>,
) -> f64 {
    client.must("CONFIG RESETSTAT");
    checked(
        client,
        batches,
        |items| format!("{side}.{verb} {side}{items}"),
        |reply| true_answers.contains(&reply.list().iter().map(|answer| answer.int()).sum()),
    );
    micros_a_call(client, &format!("{side}.{verb}"))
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
        let mut client = server.client_speaking(2);
        // The timed adds bring the filters to just under their capacity.
        let mut held = size - 16 * BATCHES * 100;
        SIDES.iter().for_each(|side| drop(client.must(&format!("{side}.reserve {side} 0.01 {size}"))));
        for start in (0..held).step_by(10_000) {
            let items = items(start..start + 10_000);
            client.must(&SIDES.map(|side| format!("{side}.madd {side}{items}")).join(";"));
        }
        let adds = best_of_rounds(|| {
            let new = batches(held..held + BATCHES * 100);
            held += BATCHES * 100;
            SIDES.map(|side| time_inside(&mut client, side, "madd", &new, 90..101))
        });
        let mut checks = |ids: Range<usize>, true_answers: Range<i64>| {
            best_of_rounds(|| {
                let sample: Vec<_> = (0..BATCHES * 3)
                    .map(|_| items((0..100).map(|_| rand::random_range(ids.clone()))))
                    .collect();
                SIDES.map(|side| time_inside(&mut client, side, "mexists", &sample, true_answers.clone()))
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
