//! What tags cost a hit, a fill and memory, and what a very large tag does to other clients.

use std::time::Instant;

use crate::cache::hit_cost;
use crate::harness::{Client, Server};
use crate::method::{
    Bench, KEYS, OPERATIONS_A_ROUND, POLICIES, ROUNDS, key, median_of, micros_a_call, random_keys,
    used_memory,
};
use crate::report::Target::{AtMost, AtMostMore, Reported, Under};
use crate::wire::Wire;

const MILLION: usize = 1_000_000;

/// `count` tags for a key, of `distinct` in all.
pub fn tags(id: usize, count: usize, distinct: usize) -> String {
    let tag = |index| format!(" goods:{:07}", (id * count + index) % distinct);
    format!("TAGS {count}{}", (0..count).map(tag).collect::<String>())
}

/// An entry with or without tags, since it has a stale window.
pub fn fill(id: usize, tags: &str) -> String {
    format!("CACHE.SETJ {} {} EX 3600 STALE 1h {tags}", key(id, POLICIES), "v".repeat(100))
}

fn filled(server: &Server, keys: usize, count: usize, distinct: usize) -> Wire {
    let mut wire = Wire::to(server);
    wire.send((0..keys).map(|id| fill(id, &tags(id, count, distinct))));
    wire
}

pub fn hits(bench: &mut Bench) {
    let (servers, value) = ([bench.server(), bench.server()], "v".repeat(100));
    let mut wires = [filled(&servers[0], KEYS, 20, KEYS), filled(&servers[1], KEYS, 0, 1)];
    let costs = median_of(ROUNDS, || {
        let keys = random_keys(OPERATIONS_A_ROUND, 0..KEYS, POLICIES);
        wires.each_mut().map(|wire| hit_cost(wire, &keys, |key| format!("CACHE.GETORMARK {key}"), &value))
    });
    bench.record(("hit, 20 tags", "an entry without tags"), costs, "µs", AtMost(1.1));
}

pub fn memory(bench: &mut Bench) {
    let bytes_a_key = |count, distinct| {
        let server = bench.server_with(POLICIES, "latency-tracking no");
        drop(filled(&server, KEYS, count, distinct));
        used_memory(&mut server.client()) / KEYS as f64
    };
    let untagged = bytes_a_key(0, 1);
    let cases = [
        ("its only one", 1, 100),
        ("one of 20", 20, 1000),
        ("one of 20 that no other key has", 20, 20 * KEYS),
    ];
    for (case, each, name) in cases.map(|(case, count, distinct)| {
        let copies = ("goods:0000000".len() * distinct) as f64 / (KEYS * count) as f64;
        (case, (bytes_a_key(count, distinct) - untagged) / count as f64, copies)
    }) {
        bench.record(
            (&format!("memory of a tag on a key, {case}"), "one copy of each tag"),
            [each, name],
            "B",
            AtMostMore(64.0),
        );
    }
}

pub fn after_deletions(bench: &mut Bench) {
    let [tagged, untagged] = [1, 0].map(|count| {
        let server = bench.server_with(POLICIES, "latency-tracking no");
        let mut wire = filled(&server, 5 * KEYS, count, 5 * KEYS);
        wire.send(
            random_keys(5 * KEYS / 100 * 99, 0..5 * KEYS, POLICIES).iter().map(|key| format!("DEL {key}")),
        );
        drop(wire);
        let mut client = server.client();
        // The server shrinks its own tables in the background.
        client.let_pass(3000);
        [used_memory(&mut client) / 1e6, client.stat("memory_bytes") as f64 / 1e6]
    });
    let work = "memory after 99% of 500,000 keys with their own tags are deleted";
    bench.record((work, "without tags"), [tagged[0], untagged[0]], "MB", Reported);
    let gaps = [tagged[1] - untagged[1], tagged[0] - untagged[0]];
    bench.record(("that difference by `memory_bytes`", "by `used_memory`"), gaps, "MB", Reported);
}

pub fn growth(bench: &mut Bench) {
    let mut setups = [KEYS / 10, KEYS].map(|keys| {
        let server = bench.server();
        (filled(&server, keys, 5, keys), keys, server)
    });
    let [[fill_of_few, few], [fill_of_many, many]] = setups.each_mut().map(|(wire, keys, server)| {
        let mut client = server.client();
        median_of(ROUNDS / 4, || {
            let ids = rand::seq::index::sample(&mut rand::rng(), *keys, 1000).into_vec();
            let invalidation =
                wire.cost(&ids, |id| format!("CACHE.INVALIDATETAG goods:{id:07}"), |it| it.int() >= 0);
            client.wait_for_stat("tags_unswept", 0);
            wire.send((0..*keys).map(|id| fill(id, &tags(id, 5, *keys)) + " NX"));
            [wire.cost(&ids, |id| fill(*id, &tags(*id, 5, *keys)), |it| it.int() > 0), invalidation]
        })
    });
    let peer = "10,000 of each";
    bench.record(
        ("fill with 5 tags, 100,000 keys and tags", peer),
        [fill_of_many, fill_of_few],
        "µs",
        Reported,
    );
    bench.record(("`INVALIDATETAG`, 100,000 keys and tags", peer), [many, few], "µs", Reported);
}

/// The most CPU, in milliseconds, that the server's main thread uses between two answers to one client, until
/// `is_over`. A clock would mostly show when the machine was busy with something else.
fn longest_stall(client: &mut Client, mut is_over: impl FnMut(bool) -> bool) -> f64 {
    let (mut longest, mut before) = (0f64, f64::INFINITY);
    loop {
        let info = client.run("INFO cpu keyspace").text();
        let figures = info.lines().filter_map(|line| line.split_once("_main_thread:"));
        let used: f64 = figures.map(|(_, seconds)| 1000.0 * seconds.parse::<f64>().unwrap()).sum();
        longest = longest.max(used - std::mem::replace(&mut before, used));
        if is_over(info.contains("db0:")) {
            return longest;
        }
    }
}

pub fn a_million_keys(bench: &mut Bench) {
    let server = bench.server_with(POLICIES, "latency-tracking no");
    let mut client = server.client();
    let before = used_memory(&mut client);
    drop(filled(&server, MILLION, 1, 1));
    let start = Instant::now();
    client.must("CACHE.INVALIDATETAG other; CONFIG RESETSTAT");
    client.expect("CACHE.INVALIDATETAG goods:0000000", &MILLION.to_string());
    let sweeping = longest_stall(&mut client, |has_keys| !has_keys);
    let (took, start) = (start.elapsed(), Instant::now());
    let idle = longest_stall(&mut client, |_| start.elapsed() > took);
    let large = micros_a_call(&mut client, "cache.invalidatetag");
    client.must("CACHE.SETJ k v PERSIST TAGS 1 one; CONFIG RESETSTAT; CACHE.INVALIDATETAG one");
    let small = micros_a_call(&mut client, "cache.invalidatetag");
    bench.record(("`INVALIDATETAG`, 1M keys", "one key"), [large, small], "µs", Under(1000.0));
    bench.record(
        ("longest stall while 1M keys are swept", "an idle server"),
        [sweeping, idle],
        "ms",
        Under(5.0),
    );

    for round in 0..10 {
        let short_lived = |id| format!("CACHE.SETJ {round}:{id} v PX 500 TAGS 2 all own:{round}:{id}");
        Wire::to(&server).send((0..MILLION).map(short_lived));
    }
    client.wait_for_stat("tagged_keys", 0);
    client.let_pass(1000);
    let megabytes = [used_memory(&mut client), before].map(|bytes| bytes / 1e6);
    bench.record(("memory after 10M short-lived tagged keys", "before them"), megabytes, "MB", Reported);
}
