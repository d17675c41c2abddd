//! `LATENCY`, and the three options in a policy. The controller itself is shown in simulations beside it.

use crate::harness::{Client, Server, wait_until};

fn limit(client: &mut Client) -> i64 {
    client.run("CACHE.STATS db:child:").field("concurrent_limit").int()
}

/// Takes every permit, and is refused one more.
fn take_all(client: &mut Client) -> Vec<(String, String)> {
    let keys = (0..).map(|id| format!("db:child:{id}"));
    keys.map_while(|key| client.read(&format!("{key} LEASE 9m")).token.map(|token| (key, token))).collect()
}

fn end_all(client: &mut Client, loads: &[(String, String)], end: &str) {
    for (key, token) in loads {
        client.must(&format!("{}; DEL {key}", end.replace('@', key).replace('#', token)));
    }
}

#[test]
fn the_limit_starts_low_grows_only_in_demand_and_falls_while_loads_hang() {
    let server = Server::unswept("cacheguard.policies \"db: CONCURRENT 100 LATENCY 5m; db:child:\"");
    let mut client = server.client();
    for id in 0..100 {
        let token = client.lease(&format!("db:{id}"));
        client.must(&format!("CACHE.SETNULL db:{id} TOKEN {token}"));
    }
    assert_eq!(limit(&mut client), 4);
    for _ in 0..10 {
        let loads = take_all(&mut client);
        end_all(&mut client, &loads, "CACHE.ABORT @ # RETRY 0");
    }
    assert_eq!(limit(&mut client), 4, "quick failures say nothing of the database's speed");
    for _ in 0..5 {
        let (permits, loads) = (limit(&mut client), take_all(&mut client));
        assert_eq!(loads.len() as i64, permits);
        end_all(&mut client, &loads, "CACHE.SETNULL @ TOKEN #");
    }
    assert_eq!(limit(&mut client), 100);
    client.must("CACHE.POLICY SET db: CONCURRENT 80");
    assert_eq!(take_all(&mut client).len(), 80);
    client.must("CACHE.POLICY SET db: LATENCY 10ms");
    wait_until("the limit has fallen", || limit(&mut client) == 1);
    assert_eq!(client.stat("loads_in_flight"), 80);
    client.must("CACHE.POLICY SET db: CONCURRENT 90 REPLACE");
    assert_eq!(limit(&mut client), 90);
}

#[test]
fn queued_callers_get_the_permits_that_growth_adds() {
    let server = Server::unswept("cacheguard.policies \"db: CONCURRENT 100 LATENCY 5m; db:child:\"");
    let mut client = server.client();
    let loads = take_all(&mut client);
    let _queued = server.waiters((0..30).map(|id| format!("CACHE.GETORMARK db:{id} BLOCK 0 LEASE 9m")));
    end_all(&mut client, &loads, "CACHE.SETNULL @ TOKEN #");
    client.wait_for_stat("loads_in_flight", 8);
    assert_eq!((limit(&mut client), client.stat("waiters")), (8, 22));
}

#[test]
fn the_options_are_listed_saved_and_checked() {
    let mut server = Server::start();
    let mut client = server.client();
    client.must("CACHE.POLICY SET a clusterwide breaker 2s concurrent 30; CACHE.POLICY SET a latency 50");
    for command in ["SET a LATENCY 1s REPLACE", "SET ab LATENCY 1s"] {
        client.expect_error(&format!("CACHE.POLICY {command}"), "LATENCY needs CONCURRENT");
    }
    for option in ["LATENCY", "BREAKER"] {
        client.expect_error(&format!("CACHE.POLICY SET a {option} 0"), "above 0");
    }
    let refusal = client.call(&[b"CONFIG", b"SET", b"cacheguard.policies", b"b LATENCY 1s"]);
    assert!(refusal.to_string().contains("policy 'b': LATENCY needs CONCURRENT"), "{refusal}");
    client.must("CONFIG REWRITE");
    server.restart();
    let mut client = server.client();
    client.expect(
        "CACHE.POLICY LIST",
        "[[prefix, a, concurrent, 30, latency, 50, breaker, 2000, clusterwide, 1]]",
    );
    let stats = client.must("CACHE.POLICY SET a CONCURRENT 30 CLUSTERWIDE REPLACE; CACHE.STATS a");
    assert_eq!(stats.field("concurrent_limit").int(), 30, "outside a cluster a node has the whole limit");
    assert!(client.must("CACHE.POLICY SET b; CACHE.STATS b").field("concurrent_limit").is_nil());
}

#[test]
fn a_group_is_timed_until_its_last_member_ends() {
    let server = Server::with("cacheguard.policies \"db: CONCURRENT 100 LATENCY 100ms; db:child:\"");
    let mut client = server.client();
    for group in 0..4 {
        let [first, _] =
            ["a", "b"].map(|key| client.lease(&format!("db:{group}:{key} LEASE 9m GROUP {group}")));
        client.must(&format!("CACHE.SETNULL db:{group}:a TOKEN {first}"));
    }
    wait_until("the limit has fallen", || limit(&mut client) == 1);
}
