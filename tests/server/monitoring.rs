//! `CACHE.STATS`, `CACHE.TOP` and `INFO cacheguard`.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::{Client, Server, wait_until};

fn top(client: &mut Client, arguments: &str) -> Vec<String> {
    client.run(&format!("CACHE.TOP {arguments}")).list().iter().map(|row| row.list()[0].text()).collect()
}

#[test]
fn every_event_is_counted_for_the_server_and_its_prefix() {
    let server = Server::start();
    let mut client = server.client();
    client
        .must("CACHE.POLICY SET k:; CACHE.POLICY SET k:rate RATE 0; CACHE.POLICY SET k:permit CONCURRENT 0");
    client.must("CACHE.POLICY SET k:none NOLOAD; CACHE.POLICY SET idle:; CACHE.DENY ADD bad");
    let [filled, aborted] = ["k:a", "k:b"].map(|key| client.lease(&format!("{key} LEASE 9m")));
    client.must(&format!(
        "CACHE.GETORMARK k:a; CACHE.GET k:a; CACHE.SETJ k:a v EX 60 TOKEN {filled}; CACHE.SETNULL k:a TOKEN {filled};
         CACHE.GETORMARK k:a; CACHE.GET k:a; CACHE.GETORMARK k:a CALLER bad;
         CACHE.INVALIDATE k:a SOFT 9m; CACHE.GETORMARK k:a LEASE 9m; CACHE.GETORMARK k:a;
         CACHE.ABORT k:b {aborted} RETRY 9m; CACHE.GETORMARK k:b; CACHE.GETORMARK k:rate; CACHE.GETORMARK k:permit;
         CACHE.GETORMARK k:none; CACHE.SETNULL k:c; CACHE.GETORMARK k:c; CACHE.GETORMARKIF k:d gate 1 LEASE 1"
    ));
    client.wait_for_stat("leases_expired", 1);
    let _waiter = server.waiter("CACHE.GETORMARK k:permit BLOCK 0");
    let expected = "hit 2, null 2, lease 3, refresh 1, stale 1, wait 1, shed 3, denied 1, miss 1, shed_rate 1, \
        shed_concurrent 1, shed_backoff 1, gated 1, gate_unready 1, fills 2, fills_refused 1, aborts 1, \
        leases_expired 1, invalidations 1, waiters 1, loads_in_flight 1, hit_percent_60s 33.33";
    let [all, prefix, idle] = ["", "k:", "idle:"].map(|prefix| client.run(&format!("CACHE.STATS {prefix}")));
    let info = client.run("INFO cacheguard").text();
    for (name, value) in expected.split(", ").map(|pair| pair.split_once(' ').unwrap()) {
        assert_eq!([&all, &prefix].map(|stats| stats.field(name).to_string()), [value; 2], "{name}");
        assert!(info.contains(&format!("\ncacheguard_{name}:{value}\r")), "{name}: {info}");
        assert!(["0", "nil"].contains(&&*idle.field(name).to_string()), "{name}");
    }
    assert!(info.contains("\ncacheguard_memory_bytes:"));
    assert!(!all.field("load_ms_p99").is_nil());

    let reset = client.must("CACHE.RESETSTATS; CACHE.STATS k:");
    let names = ["hit", "hit_percent_10s", "load_ms_p99", "loads_in_flight"];
    assert_eq!(names.map(|name| reset.field(name).to_string()), ["0", "nil", "nil", "1"]);
    client.expect("CACHE.TOP hits", "[]");
}

#[test]
fn load_times_are_those_from_lease_to_fill() {
    let server = Server::start();
    let mut client = server.client();
    // The least and the most that a load can have taken, by the server's clock.
    let mut load = |ms: i64| {
        let (before, token, granted) = (client.now_ms(), client.lease("k LEASE 9m"), client.now_ms());
        client.let_pass(ms);
        let finished = client.now_ms();
        client.must(&format!("CACHE.SETNULL k TOKEN {token}; DEL k"));
        [finished - granted, client.now_ms() - before]
    };
    let loads = [40, 300, 2, 40, 2].map(&mut load);
    let [least, most] = [0, 1].map(|bound| {
        let mut times = loads.map(|load| load[bound]);
        times.sort_unstable();
        times
    });
    for (name, rank) in [("load_ms_p50", 2), ("load_ms_p99", 4)] {
        // The histogram rounds up by as much as 1%.
        let (range, figure) = (least[rank]..=most[rank] + most[rank] / 100 + 1, client.stat(name));
        assert!(range.contains(&figure), "{name} is {figure}, not in {range:?}");
    }
}

#[test]
fn each_ranking_counts_its_own_events() {
    let server = Server::start();
    let mut client = server.client();
    client.must("SET hot v; SET warm v; CACHE.SETNULL none; CACHE.GETORMARK none CALLER prober");
    client.must("CACHE.GET hot; CACHE.GETORMARK hot CALLER reader; CACHE.GET warm");
    client.must("CACHE.GETORMARK cold CALLER prober; CACHE.INVALIDATE cold");
    client.expect("CACHE.TOP hits", "[[hot, 2], [warm, 1]]");
    client.expect("CACHE.TOP HITS count 1", "[[hot, 2]]");
    client.expect("CACHE.TOP hits prefix w COUNT 1", "[[warm, 1]]");
    client.expect("CACHE.TOP hits PREFIX W", "[]");
    client.expect_error(&format!("CACHE.TOP hits PREFIX {}", "w".repeat(257)), "longer than 256");
    client.expect("CACHE.TOP loads", "[[cold, 1]]");
    client.expect("CACHE.TOP nulls", "[[none, 1]]");
    client.expect("CACHE.TOP invalidations", "[[cold, 1]]");
    client.expect("CACHE.TOP callers", "[[prober, 2]]");
}

#[test]
fn top_finds_the_hot_keys_and_the_abuser_among_a_million_keys() {
    let server = Server::start();
    let (mut client, mut random) = (server.client(), StdRng::seed_from_u64(1));
    client.must("DEBUG POPULATE 1000000; CACHE.POLICY SET made-up: NOLOAD");
    for _ in 0..30 {
        client.must_all((0..10_000).map(|_| {
            let (id, user) = (random.random_range(0..1_000_000), random.random_range(0..50_000));
            match random.random_range(0..100u32) {
                share @ 0..15 => format!("CACHE.GETORMARK key:{} CALLER user{user}", 3 - (share + 1).ilog2()),
                15..18 => format!("CACHE.GETORMARK made-up:{id} CALLER abuser"),
                18..40 => format!("CACHE.GETORMARK made-up:{id} CALLER user{user}"),
                _ => format!("CACHE.GETORMARK key:{id} CALLER user{user}"),
            }
        }));
    }
    assert_eq!(top(&mut client, "hits COUNT 4"), ["key:0", "key:1", "key:2", "key:3"]);
    assert_eq!(top(&mut client, "callers COUNT 1"), ["abuser"]);
    assert_eq!(client.stat("hit") + client.stat("null"), 300_000);
    client.must("CACHE.DENY ADD abuser");
    assert_eq!(
        ["abuser", "user1"].map(|who| client.read(&format!("key:0 CALLER {who}")).status),
        ["denied", "hit"]
    );
}

#[test]
fn memory_is_the_same_after_ten_times_the_keys_and_callers() {
    let server = Server::with("latency-tracking no\nhz 100\ncacheguard.policies \"'' CALLERRATE 5\"");
    let mut observer = server.client();
    let mut traffic = |rounds: std::ops::Range<u32>| {
        for round in rounds {
            let visit = |id| {
                let read =
                    format!("CACHE.GETORMARK {round}:{id} LEASE 1 CALLER {round}:{id} GROUP {round}:{id}");
                [read.clone(), format!("SET {round}:{id} v"), read, format!("CACHE.INVALIDATE {round}:{id}")]
            };
            server.client().must_all((0..5000).flat_map(visit));
        }
        observer.wait_for_stat("loads_in_flight", 0);
        wait_until("the connection is gone", || observer.info_number("connected_clients") == 1);
        observer.info_number("used_memory")
    };
    let (before, after) = (traffic(0..1), traffic(1..11));
    assert_eq!([observer.stat("lease"), observer.stat("hit")], [55_000; 2]);
    // Remembering as little as three bytes of each would show.
    assert!(after - before < 150_000, "{before} became {after}");
}
