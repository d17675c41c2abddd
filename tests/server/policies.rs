//! Limits on loads, across keys.

use std::time::Instant;

use crate::harness::{Client, Read, Server};

fn misses(client: &mut Client, prefix: &str, count: usize, options: &str) -> Vec<Read> {
    let reads = (0..count).map(|id| format!("CACHE.GETORMARK {prefix}{id} LEASE 9m {options}"));
    client.pipeline(reads).iter().map(|reply| reply.read()).collect()
}

fn leases(reads: &[Read]) -> usize {
    reads.iter().filter(|read| read.status == "lease").count()
}

#[test]
fn rate_sheds_the_excess_and_leaves_hits_and_other_prefixes_alone() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.must("CACHE.POLICY SET goods: RATE 1000 FALLBACK sold-out; SET goods:cached v");
    let start = Instant::now();
    let reads = misses(&mut client, "goods:", 2000, "");
    // The budget earns one more load in each millisecond that they take.
    let granted = leases(&reads);
    assert!((1000..=1002 + start.elapsed().as_millis() as usize).contains(&granted), "{granted}");
    assert!(
        reads.iter().all(|read| read.token.is_some() || (read.summary() == "shed sold-out" && read.ms > 0))
    );
    assert_eq!(client.stat("shed_rate") as usize, 2000 - granted);
    assert_eq!(client.run("DBSIZE").int() as usize, granted + 1);
    assert_eq!(client.read("goods:cached").summary(), "hit v");
    assert_eq!(leases(&misses(&mut client, "user:", 2000, "")), 2000);
}

#[test]
fn a_limit_of_zero_refuses_every_load_and_old_values_are_still_served() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.must("SET k:stale v; CACHE.INVALIDATE k:stale SOFT 9m; SET k:fresh v EX 500");
    for (limit, refusal) in
        [("RATE", "shed"), ("BURST", "shed"), ("CONCURRENT", "shed"), ("CALLERRATE", "denied")]
    {
        client.must(&format!("CACHE.POLICY SET k: {limit} 0 REPLACE"));
        let seen = ["k:missing", "k:stale", "k:fresh"]
            .map(|key| client.read(&format!("{key} CALLER me REFRESH 1h")));
        assert_eq!(seen.map(|read| read.summary()), [refusal, "stale v", "hit v"], "{limit}");
    }
}

#[test]
fn five_hundred_callers_pass_through_eight_permits_in_order() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.must("CACHE.POLICY SET k: CONCURRENT 8");
    let mut tokens: Vec<_> =
        misses(&mut client, "k:", 8, "").into_iter().map(|read| read.token.unwrap()).collect();
    let waiters: Vec<_> =
        (8..508).map(|id| server.waiter(&format!("CACHE.GETORMARK k:{id} LEASE 9m BLOCK 0"))).collect();
    let endings = [
        "CACHE.SETJ KEY v EX 60 TOKEN |",
        "CACHE.SETNULL KEY TOKEN |",
        "CACHE.ABORT KEY |",
        "CACHE.EXTEND KEY | 1ms",
        "CACHE.INVALIDATE KEY; CACHE.SETJ KEY refused EX 60 TOKEN |",
        "CACHE.POLICY SET k: CONCURRENT 8 REPLACE; CACHE.ABORT KEY |",
    ];
    for (id, (mut waiter, ending)) in waiters.into_iter().zip(endings.iter().cycle()).enumerate() {
        let ending = ending.replace("KEY", &format!("k:{id}")).replace('|', &tokens[id]);
        let newcomer = client.must(&format!("{ending}; CACHE.GETORMARK k:newcomer")).read();
        assert_eq!(newcomer.status, "shed", "{ending}");
        tokens.push(waiter.receive().read().token.unwrap());
        assert_eq!(
            (client.stat("loads_in_flight"), client.stat("waiters")),
            (8, 499 - id as i64),
            "{ending}"
        );
    }
}

#[test]
fn a_permit_is_kept_while_its_query_may_run_and_never_lost() {
    let server = Server::unswept("");
    let mut client = server.client();
    let mishaps =
        ["CACHE.INVALIDATE k:0", "FLUSHALL", "SET k:0 v", "CACHE.POLICY SET k: CONCURRENT 1 REPLACE"];
    for mishap in mishaps {
        client.must("FLUSHALL; CACHE.POLICY SET k: CONCURRENT 1");
        let token = client.lease("k:0 LEASE 9m");
        assert_eq!(client.must(&format!("{mishap}; CACHE.GETORMARK k:1")).read().status, "shed", "{mishap}");
        client.must(&format!("CACHE.ABORT k:0 {token}; DEL k:0"));

        // This loader never comes back.
        client.lease("k:0 LEASE 50");
        client.must(mishap);
        let token = client.lease("k:1 LEASE 9m BLOCK 0");
        client.must(&format!("CACHE.ABORT k:1 {token}"));
        assert_eq!(client.stat("loads_in_flight"), 0, "{mishap}");
    }
}

#[test]
fn a_refresh_does_not_overtake_the_queue() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.must("CACHE.POLICY SET k: CONCURRENT 1; SET k:stale v; CACHE.INVALIDATE k:stale SOFT 9m");
    let token = client.lease("k:0 LEASE 9m");
    let mut waiter = server.waiter("CACHE.GETORMARK k:1 BLOCK 0");
    assert_eq!(
        client.must(&format!("CACHE.ABORT k:0 {token}; CACHE.GETORMARK k:stale")).read().status,
        "stale"
    );
    assert_eq!(waiter.receive().read().status, "lease");
}

#[test]
fn a_queued_caller_is_answered_by_a_value_a_raised_limit_or_its_timeout() {
    let server = Server::unswept("");
    let mut client = server.client();
    let endings = [
        ("SET k v", "hit v"),
        ("CACHE.SETNULL k", "null"),
        ("CACHE.POLICY SET k CONCURRENT 1", "lease"),
        ("CACHE.POLICY DEL k", "lease"),
    ];
    for (ending, answer) in endings {
        client.must("DEL k; CACHE.POLICY SET k CONCURRENT 0 FALLBACK busy");
        assert_eq!(client.read("k BLOCK 10").summary(), "shed busy");
        let mut waiter = server.waiter("CACHE.GETORMARK k BLOCK 0");
        client.must(ending);
        assert_eq!(waiter.receive().read().summary(), answer);
    }
}

#[test]
fn a_cold_page_in_one_group_is_one_load() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.must("CACHE.POLICY SET k: CONCURRENT 1 CALLERRATE 1 RATE 1");
    let page = misses(&mut client, "k:", 50, "GROUP page CALLER me");
    assert_eq!((leases(&page), client.stat("loads_in_flight")), (50, 1));
    client.must("CACHE.POLICY SET k: CONCURRENT 1 REPLACE");
    for (id, read) in page.into_iter().enumerate() {
        assert_eq!(client.read("k:other GROUP other").status, "shed");
        client.must(&format!("CACHE.SETNULL k:{id} TOKEN {}", read.token.unwrap()));
    }
    assert_eq!(leases(&misses(&mut client, "k:big", 1001, "GROUP page")), 1000);
}

#[test]
fn callerrate_and_denials_stop_one_caller_and_no_other() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.must("CACHE.POLICY SET k: CALLERRATE 5; SET cached v");
    let reads = misses(&mut client, "k:a", 100, "CALLER greedy");
    assert_eq!(leases(&reads[..5]), 5);
    assert!(reads.iter().filter(|read| read.status == "denied" && read.ms > 0).count() > 50);
    assert_eq!(leases(&misses(&mut client, "k:b", 5, "CALLER modest")), 5);
    assert_eq!(leases(&misses(&mut client, "k:c", 100, "")), 100);
    assert_eq!(client.read("cached CALLER greedy").status, "hit");

    client.must("CACHE.DENY ADD greedy");
    client.expect("CACHE.GETORMARK cached CALLER greedy", "[denied, nil, nil, -1]");
    assert_eq!(client.read("cached CALLER modest").status, "hit");
    client.must("CACHE.DENY ADD greedy FOR 20ms");
    crate::harness::wait_until("the denial ends", || client.read("cached CALLER greedy").status == "hit");
    client.expect("CACHE.DENY LIST", "[]");
}

#[test]
fn a_groups_permit_admits_its_queued_members_wherever_they_stand() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.must("CACHE.POLICY SET k: CONCURRENT 1");
    let token = client.lease("k:0 LEASE 9m");
    let [mut first, _stranger, mut behind] = ["k:1 GROUP g", "k:2", "k:2 GROUP g"]
        .map(|read| server.waiter(&format!("CACHE.GETORMARK {read} LEASE 9m BLOCK 0")));
    client.must(&format!("CACHE.SETNULL k:0 TOKEN {token}"));
    assert_eq!([first.receive().read().status, behind.receive().read().status], ["lease"; 2]);
    assert_eq!((client.stat("loads_in_flight"), client.stat("waiters")), (1, 1));
}

#[test]
fn one_callers_grant_does_not_shed_those_queued_behind_it() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.must("CACHE.POLICY SET k: CONCURRENT 0 RATE 1");
    let mut waiters = [1, 2, 3].map(|id| server.waiter(&format!("CACHE.GETORMARK k:{id} LEASE 9m BLOCK 0")));
    client.must("CACHE.POLICY SET k: CONCURRENT 1");
    assert_eq!(waiters[0].receive().read().status, "lease");
    assert_eq!(client.stat("waiters"), 2);
}

#[test]
fn a_pause_costs_a_queued_caller_no_place() {
    let server = Server::unswept("");
    let (mut client, mut newcomer) = (server.client(), server.client());
    client.must("CACHE.POLICY SET k: CONCURRENT 1");
    let token = client.lease("k:0 LEASE 9m");
    let mut waiter = server.waiter("CACHE.GETORMARK k:1 LEASE 9m BLOCK 0");
    client.must(&format!("MULTI; CACHE.ABORT k:0 {token}; CLIENT PAUSE 60000 WRITE; EXEC"));
    newcomer = server.blocked(newcomer, "CACHE.GETORMARK k:2 LEASE 9m");
    client.must("CLIENT UNPAUSE");
    assert_eq!([newcomer.receive().read().status, waiter.receive().read().status], ["shed", "lease"]);
}

#[test]
fn queues_that_share_a_rate_are_served_in_arrival_order() {
    let server = Server::unswept("cacheguard.policies \"k:a CONCURRENT 1; k:b CONCURRENT 1\"");
    let mut client = server.client();
    let [a, b] = ["k:a", "k:b"].map(|key| client.lease(&format!("{key} LEASE 9m")));
    let [mut first, _second] =
        ["k:b1", "k:a1"].map(|key| server.waiter(&format!("CACHE.GETORMARK {key} BLOCK 0")));
    client.must("CACHE.POLICY SET k: RATE 1");
    client.must(&format!("CACHE.ABORT k:a {a}; CACHE.ABORT k:b {b}"));
    assert_eq!(first.receive().read().status, "lease");
}

#[test]
fn a_queued_caller_that_is_denied_is_told_at_once() {
    let server = Server::unswept("cacheguard.policies \"k CONCURRENT 0\"");
    for denial in ["CACHE.DENY ADD |", "CONFIG SET cacheguard.deny-callers |"] {
        let caller = denial.len().to_string();
        let mut waiter = server.waiter(&format!("CACHE.GETORMARK k BLOCK 0 CALLER {caller}"));
        server.client().must(&denial.replace('|', &caller));
        assert_eq!(waiter.receive().read().status, "denied");
    }
}
