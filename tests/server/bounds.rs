//! What the module keeps outside keys is bounded and reported, and long work is done in slices.

use crate::harness::{Client, Server, wait_until};

fn abandon_in_groups(client: &mut Client, count: usize, lease: &str) {
    for first in (0..count).step_by(1000) {
        client.must_all(
            (first..first + 1000).map(|id| format!("CACHE.GETORMARK k:{id} LEASE {lease} GROUP {id}")),
        );
    }
}

#[test]
fn abandoned_loads_are_shed_before_their_records_crowd_out_the_keys() {
    let server = Server::with("maxmemory-policy allkeys-lru");
    let mut client = server.client();
    let at_start = client.stat("memory_bytes");
    client.must("CONFIG SET maxmemory 64mb; DEBUG POPULATE 20000 other 1000");
    abandon_in_groups(&mut client, 100_000, "10m");
    let (leases, shed) = (client.stat("lease"), client.stat("shed_records"));
    assert!(leases > 5000 && leases + shed == 100_000 && shed == client.stat("shed"), "{leases}, {shed}");
    assert_eq!(client.info_number("evicted_keys"), 0);
    assert!(client.stat("memory_bytes") - at_start < 8 << 20);
    assert_eq!(client.must("FLUSHALL; SET k v; CACHE.GETORMARK plain").read().status, "lease");
}

#[test]
fn the_setting_bounds_plain_loads_too_and_an_old_value_is_still_served() {
    let server = Server::with("cacheguard.load-records-max-bytes 10kb");
    let mut client = server.client();
    client.must("SET old v; CACHE.INVALIDATE old SOFT 9m");
    let reads =
        client.must_all((0..1000).map(|id| format!("CACHE.GETORMARK {id} LEASE {}", 500_000 + 50 * id)));
    assert_eq!([client.read("new BLOCK 0").summary(), client.read("old").summary()], ["shed", "stale v"]);
    client.must(&format!("CACHE.ABORT 0 {}", reads[0].read().token.unwrap()));
    assert_eq!(client.read("new").status, "lease");
}

#[test]
fn memory_bytes_is_close_to_what_the_server_measures() {
    let fillers: [fn(&mut Client); 4] = [
        |client| abandon_in_groups(client, 20_000, "10m"),
        |client| {
            drop(
                client.must_all((0..30_000).map(|id| format!("CACHE.GETORMARK {id} LEASE {}", 500_000 + id))),
            )
        },
        |client| drop(client.must_all((0..50_000).map(|id| format!("CACHE.DENY ADD caller:{id} FOR 1h")))),
        |client| {
            drop(client.must_all((0..500).map(|id| format!("CACHE.POLICY SET {id} FALLBACK {id:x<4000}"))))
        },
    ];
    for fill in fillers {
        let server = Server::with("latency-tracking no");
        let mut observer = server.client();
        let mut figures = || {
            observer.must("FLUSHALL SYNC");
            wait_until("the writer is gone", || observer.info_number("connected_clients") == 1);
            [observer.stat("memory_bytes"), observer.info_number("used_memory")].map(|bytes| bytes as f64)
        };
        let before = figures();
        fill(&mut server.client());
        let after = figures();
        let (reported, measured) = (after[0] - before[0], after[1] - before[1]);
        assert!(measured > 1e6 && (0.7..1.4).contains(&(reported / measured)), "{reported} of {measured}");
    }
}

#[test]
fn leases_that_run_out_together_are_retired_in_slices() {
    let server = Server::start();
    let mut client = server.client();
    let leases = "for id = 1, 30000 do redis.call('CACHE.GETORMARK', id, 'LEASE', '3s', 'GROUP', id) end";
    assert!(!client.call(&[b"EVAL", leases.as_bytes(), b"0"]).is_error());
    let stats = client.must("DEBUG SLEEP 3.1; CACHE.STATS");
    assert!(stats.field("loads_in_flight").int() > 15_000, "{stats}");
    client.wait_for_stat("leases_expired", 30_000);
}

#[test]
fn thousands_of_waiters_are_all_answered_but_not_by_one_command() {
    let server = Server::unswept("");
    let mut client = server.client();
    let endings = [
        ("CACHE.SETJ k v EX 60 TOKEN |", "hit"),
        ("CACHE.ABORT k | PASS 9m", "lease"),
        ("CACHE.INVALIDATE k; CACHE.SETJ k v EX 60 TOKEN |", "hit"),
        ("CACHE.POLICY SET k NOLOAD; FLUSHALL", "null"),
    ];
    let mut waiters: Vec<_> = (0..3000).map(|_| server.client_speaking(2)).collect();
    for (ending, status) in endings {
        client.must("DEL k");
        let token = client.lease("k LEASE 9m");
        let _loader = server.waiter("CACHE.GETORMARK k LEASE 9m BLOCK 0");
        waiters.iter_mut().for_each(|waiter| waiter.send("CACHE.GETORMARK k LEASE 9m BLOCK 0"));
        client.wait_for_stat("waiters", 3001);
        let stats = client.must(&format!("{}; CACHE.STATS", ending.replace('|', &token)));
        assert!(stats.field("waiters").int() > 1000, "{ending}");
        assert!(waiters.iter_mut().all(|waiter| waiter.receive().read().status == status), "{ending}");
    }
}

#[test]
fn thousands_of_lines_are_all_woken_by_a_change_of_policy_and_by_their_deadlines() {
    let server = Server::unswept("cacheguard.policies \"k CONCURRENT 0\"");
    let mut client = server.client();
    let mut waiters = server.waiters((0..2000).map(|id| format!("CACHE.GETORMARK k{id} LEASE 9m BLOCK 0")));
    client.must("CACHE.POLICY SET k CONCURRENT 2000");
    assert!(waiters.iter_mut().all(|waiter| waiter.receive().read().status == "lease"));
    waiters.iter_mut().for_each(|waiter| waiter.send("CACHE.GETORMARK k0 BLOCK 200"));
    client.must("DEBUG SLEEP 0.3");
    assert!(waiters.iter_mut().all(|waiter| waiter.receive().read().status == "wait"));
}

#[test]
fn a_freed_permit_gives_a_turn_to_its_own_queue_only() {
    let server = Server::unswept("cacheguard.policies \"a CONCURRENT 1; b CONCURRENT 1\"");
    let mut client = server.client();
    let [a, b, unlimited] = ["a", "b", "z"].map(|key| client.lease(&format!("{key} LEASE 9m")));
    let [mut for_a, mut for_b] =
        ["a1", "b1"].map(|key| server.waiter(&format!("CACHE.GETORMARKIF {key} gate 5 BLOCK 0")));
    // Nothing wakes a waiter for this, but at its next turn it is answered.
    client.must(&format!(
        "SETBIT gate 0 1; CACHE.BF.READY gate; CACHE.SETNULL z TOKEN {unlimited}; CACHE.SETNULL a TOKEN {a}"
    ));
    assert_eq!((for_a.receive().read().status, client.stat("waiters")), ("null".into(), 1));
    client.must(&format!("CACHE.SETNULL b TOKEN {b}"));
    assert_eq!(for_b.receive().read().status, "null");
}

#[test]
fn a_fill_answers_every_waiter_even_if_its_value_is_gone_before_their_slice() {
    let server = Server::unswept("");
    let mut client = server.client();
    let value = "v".repeat(60_000);
    let fills = [
        (200, format!("CACHE.SETJ k {value} EX 60"), format!("hit {value}")),
        (1500, "CACHE.SETNULL k".into(), "null".into()),
    ];
    for (count, fill, answer) in fills {
        let token = client.lease("k LEASE 9m");
        let mut waiters = server.waiters(vec!["CACHE.GETORMARK k BLOCK 0"; count]);
        client.must(&format!("{fill} TOKEN {token}; CACHE.INVALIDATE k"));
        assert!(waiters.iter_mut().all(|waiter| waiter.receive().read().summary() == answer));
    }
    assert_eq!(
        [client.stat("lease"), client.stat("hit"), client.stat("null"), client.stat("relayed")],
        [2, 200, 1500, 0]
    );
}

#[test]
fn a_large_answer_that_is_still_to_be_sent_counts_as_a_waiter() {
    let server = Server::with("cacheguard.max-waiters 20");
    let mut client = server.client();
    client.must("CACHE.GETORMARK k LEASE 9m; CACHE.GETORMARK other LEASE 9m");
    let _stalled = server.waiters(["CACHE.GETORMARK k BLOCK 0"; 20]);
    let fill = format!("CACHE.SETJ k {} EX 60; CACHE.GETORMARK other BLOCK 0", "v".repeat(100_000));
    assert_eq!(client.must(&format!("CONFIG SET cacheguard.max-waiters 10; {fill}")).read().status, "wait");
}

#[test]
fn a_fill_in_a_transaction_reaches_its_waiters_though_another_line_takes_the_whole_slice() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.must("CACHE.GETORMARK long LEASE 9m; CACHE.GETORMARK short LEASE 9m");
    let _long = server.waiters(["CACHE.GETORMARK long BLOCK 0"; 3000]);
    let mut short = server.waiters(["CACHE.GETORMARK short BLOCK 0"; 3]);
    client.must("MULTI; CACHE.SETJ long v EX 60; CACHE.SETJ short v EX 60; EXEC");
    client.must("CACHE.INVALIDATE short");
    assert!(short.iter_mut().all(|waiter| waiter.receive().read().summary() == "hit v"));
}
