//! `HEDGE`: waiting that never fails. A patience of an hour is never used up, so those tests don't depend on time.

use std::time::Instant;

use crate::harness::{Client, Server};

const PATIENT: &str = "CACHE.GETORMARK k LEASE 9m BLOCK 0 HEDGE 1h";

fn token(waiter: &mut Client) -> String {
    let read = waiter.receive().read();
    read.token.unwrap_or_else(|| panic!("a waiter got {}", read.status))
}

#[test]
fn a_stuck_loader_costs_the_patience_and_each_further_one_twice_as_much() {
    let server = Server::unswept("");
    let mut client = server.client();
    let stuck = client.lease("k LEASE 9m");
    let mut plain = server.waiter("CACHE.GETORMARK k BLOCK 0");
    let start = Instant::now();
    let mut hedgers = [(); 3].map(|()| server.sender("CACHE.GETORMARK k LEASE 9m BLOCK 0 HEDGE 100ms"));
    let mut last = server.waiter(PATIENT);
    let grants = hedgers.each_mut().map(|it| (token(it), start.elapsed().as_millis()));
    assert!(grants.iter().zip([100, 299, 698]).all(|((_, took), least)| *took >= least), "{grants:?}");
    // These digits of a token count the node's grants.
    let serials =
        grants.each_ref().map(|(token, _)| u16::from_str_radix(&token[16..20], 16).unwrap().swap_bytes());
    assert_eq!([serials[1].wrapping_sub(serials[0]), serials[2].wrapping_sub(serials[1])], [1, 1]);

    client.expect(&format!("CACHE.SETJ k v PERSIST TOKEN {}", grants[1].0), "-1");
    assert_eq!([plain.receive(), last.receive()].map(|it| it.read().summary()), ["hit v"; 2]);
    client.expect(&format!("CACHE.SETJ k late PERSIST TOKEN {stuck}"), "nil");
    assert_eq!(client.stat("hedges"), 3);
}

#[test]
fn a_lease_that_is_granted_during_a_wait_gets_its_own_time() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.must("CACHE.POLICY SET k CONCURRENT 0");
    let mut heir = server.waiter("CACHE.GETORMARK k LEASE 9m BLOCK 0");
    let mut hedger = server.waiter("CACHE.GETORMARK k BLOCK 0 HEDGE 200ms");
    client.let_pass(200);
    let start = Instant::now();
    client.must("CACHE.POLICY DEL k");
    _ = [token(&mut heir), token(&mut hedger)];
    assert!(start.elapsed().as_millis() >= 199);
}

#[test]
fn each_failure_lets_in_two_whether_they_wait_or_ask_later() {
    for back_off in ["0", "9m"] {
        let server = Server::unswept("");
        let mut client = server.client();
        let fail = |client: &mut Client, token: &str| {
            client.expect(&format!("CACHE.ABORT k {token} RETRY {back_off}"), "1")
        };
        let first = client.lease("k LEASE 9m");
        let mut waiters = [PATIENT; 5].map(|it| server.waiter(it));
        fail(&mut client, &first);
        let second = [0, 1].map(|place| token(&mut waiters[place]));
        assert_eq!(client.stat("waiters"), 3);
        second.iter().for_each(|token| fail(&mut client, token));
        _ = [2, 3, 4].map(|place| token(&mut waiters[place]));
        let late = client.run(PATIENT).read().token.unwrap();
        let mut held = server.waiter(PATIENT);
        assert_eq!(client.read("k").status, if back_off == "0" { "wait" } else { "shed" });
        client.must(&format!("CACHE.SETNULL k TOKEN {late}"));
        assert_eq!(held.receive().read().status, "null");
    }
}

#[test]
fn an_old_value_is_served_in_place_of_a_hedge() {
    let server = Server::start();
    let mut client = server.client();
    client.must("SET k old; CACHE.INVALIDATE k SOFT 9m");
    let token = client.lease("k LEASE 9m");
    assert_eq!(client.read("k HEDGE 0").summary(), "stale old");
    client.must(&format!("CACHE.ABORT k {token} RETRY 9m"));
    assert_eq!(client.read("k HEDGE 0").summary(), "stale old");
}

#[test]
fn a_caller_that_cannot_wait_or_no_longer_gets_a_lease() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.lease("k LEASE 9m");
    client.lease("k HEDGE 1h");
    client.lease("k HEDGE 1h BLOCK 5ms");
    assert_eq!(client.must(&format!("MULTI; {PATIENT}; EXEC")).list()[0].read().status, "lease");
    assert_eq!(
        client.must(&format!("CONFIG SET cacheguard.max-waiters 0; {PATIENT}")).read().status,
        "lease"
    );
    assert_eq!((client.read("k").status, client.stat("hedges")), ("wait".into(), 4));
}

#[test]
fn so_it_does_in_a_pause_though_nothing_is_written() {
    let server = Server::unswept("");
    let (replica, mut client) = (server.replica(""), server.client());
    client.lease("k LEASE 9m");
    let (digest, mut hedger) = (client.digest(), server.client());
    hedger.send_all(["PING", "CACHE.GETORMARK k BLOCK 1s HEDGE 1h"]);
    hedger.receive();
    client.must("CLIENT PAUSE 600000 WRITE");
    let (token, is_paused_in_time) = (token(&mut hedger), client.digest() == digest);
    client.must("CLIENT UNPAUSE");
    assert!(is_paused_in_time || client.stat("hedges") == 1);
    client.expect(&format!("CACHE.SETJ k v PERSIST TOKEN {token}"), "-1");
    server.assert_replica_matches(&replica);
}

#[test]
fn gates_denials_and_limits_apply_and_a_refused_hedge_goes_on_waiting() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.must("CACHE.BF.RESERVE gate 1e-9 9; CACHE.BF.READY gate; CACHE.DENY ADD bad");
    let token = client.lease("k LEASE 9m");
    assert_eq!(client.run("CACHE.GETORMARKIF k gate 1 HEDGE 0").read().status, "null");
    assert_eq!(client.read("k HEDGE 0 CALLER bad").status, "denied");
    for limit in ["RATE 0", "CONCURRENT 0"] {
        client.must(&format!("CACHE.POLICY SET k {limit} REPLACE"));
        assert_eq!(
            [client.read("k HEDGE 0"), client.read("k HEDGE 0 BLOCK 5ms")].map(|it| it.status),
            ["shed"; 2]
        );
    }
    client.must("CACHE.POLICY SET k RATE 0 REPLACE");
    let mut hedger = server.waiter("CACHE.GETORMARK k BLOCK 0 HEDGE 0");
    client.must(&format!("CACHE.SETJ k v PERSIST TOKEN {token}"));
    assert_eq!(hedger.receive().read().summary(), "hit v");
}

#[test]
fn a_refused_hedger_waits_in_a_back_off_and_at_maxmemory_and_sees_the_lease_end() {
    let server = Server::unswept("");
    let mut client = server.client();
    for refusal in ["CACHE.POLICY SET k RATE 0", "CACHE.POLICY DEL k; CONFIG SET maxmemory 1"] {
        let [failing, live] = ["", "HEDGE 0"].map(|option| client.lease(&format!("k LEASE 9m {option}")));
        client.must(&format!("CACHE.ABORT k {failing} RETRY 9m; {refusal}"));
        let mut hedger = server.waiter("CACHE.GETORMARK k BLOCK 0 HEDGE 0");
        client.must(&format!("CONFIG SET maxmemory 0; CACHE.SETNULL k TOKEN {live}"));
        assert_ne!(hedger.receive().read().status, "shed");
        client.must("DEL k; CACHE.POLICY DEL k");
    }
    let token =
        client.must("CACHE.POLICY SET k CALLERRATE 0; CACHE.GETORMARK k LEASE 9m").read().token.unwrap();
    let [_refused, mut heir] =
        ["HEDGE 0 CALLER x", ""].map(|it| server.waiter(&format!("CACHE.GETORMARK k BLOCK 0 {it}")));
    client.must(&format!("CACHE.EXTEND k {token} 50ms"));
    assert_eq!(heir.receive().read().status, "lease");
}

#[test]
fn a_limit_has_one_spare_permit_for_a_hedger_wherever_it_queues() {
    let server = Server::unswept("cacheguard.policies \"k CONCURRENT 1\"");
    let mut client = server.client();
    let holder = client.lease("k0 LEASE 9m");
    let mut plain = server.waiter("CACHE.GETORMARK k1 LEASE 9m BLOCK 0");
    let start = Instant::now();
    let spare = client.lease("k1 LEASE 9m BLOCK 0 HEDGE 50ms");
    assert!(start.elapsed().as_millis() >= 50);
    assert_eq!(client.read("k2 BLOCK 150ms HEDGE 1ms").status, "shed");

    let mut next = server.waiter("CACHE.GETORMARK k2 LEASE 9m BLOCK 0 HEDGE 100ms");
    let freed = Instant::now();
    client.must(&format!("CACHE.SETNULL k1 TOKEN {spare}"));
    assert_eq!(plain.receive().read().status, "null");
    let next = token(&mut next);
    assert!(freed.elapsed().as_millis() >= 99);
    client.must(&format!("CACHE.SETNULL k0 TOKEN {holder}; CACHE.SETNULL k2 TOKEN {next}"));
    assert_eq!(client.stat("loads_in_flight"), 0);
}

#[test]
fn a_hedge_is_extended_and_aborted_like_any_lease_also_after_a_failover() {
    let server = Server::unswept("");
    let (replica, mut client) = (server.replica(""), server.client());
    let [first, hedge] = ["", "HEDGE 0"].map(|option| client.lease(&format!("k LEASE 9m {option}")));
    client.expect(&format!("CACHE.ABORT k {first}"), "1");
    server.assert_replica_matches(&replica);
    let mut successor = replica.client();
    successor.must("REPLICAOF NO ONE");
    let mut waiter = replica.waiter("CACHE.GETORMARK k BLOCK 0");
    successor.expect(&format!("CACHE.EXTEND k {hedge} 10m"), "1");
    assert!(successor.read("k").ms > 540_000);
    successor.expect(&format!("CACHE.ABORT k {hedge}"), "1");
    token(&mut waiter);
}

#[test]
fn many_waiters_with_patiences_of_their_own_are_all_answered() {
    let server = Server::unswept("");
    let mut client = server.client();
    let token = client.lease("k LEASE 9m");
    let mut waiters =
        server.waiters((0..2000).map(|id| format!("CACHE.GETORMARK k BLOCK 0 HEDGE {}", 3_600_000 - id)));
    client.must(&format!("CACHE.EXTEND k {token} 9m; CACHE.SETJ k v PERSIST TOKEN {token}"));
    assert!(waiters.iter_mut().all(|waiter| waiter.receive().read().summary() == "hit v"));
}
