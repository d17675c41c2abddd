//! `CACHE.ABORT ... PASS`: results that can't be cached.

use crate::harness::{Client, Server};

const WAIT: &str = "CACHE.GETORMARK k LEASE 9m BLOCK 0";

fn state(client: &mut Client) -> String {
    client.run("CACHE.INSPECT k").field("state").text()
}

/// Starts a pass on `k`, and takes leases in it.
fn pass<const N: usize>(client: &mut Client) -> [String; N] {
    client.must("DEL k");
    let token = client.lease("k LEASE 9m");
    client.expect(&format!("CACHE.ABORT k {token} PASS 9m"), "1");
    [(); N].map(|()| client.lease("k LEASE 9m"))
}

#[test]
fn a_hundred_waiters_all_load_at_once_after_the_first_load() {
    let server = Server::unswept("");
    let mut client = server.client();
    let token = client.lease("k LEASE 9m");
    let mut waiters = server.waiters([WAIT; 100]);
    client.expect(&format!("CACHE.ABORT k {token} PASS 9m"), "1");
    let tokens: Vec<_> = waiters.iter_mut().map(|waiter| waiter.receive().read().token.unwrap()).collect();
    assert_eq!((state(&mut client), client.stat("loads_in_flight")), ("passing".into(), 100));
    client.expect(&format!("CACHE.ABORT k {token} PASS 9m"), "0");
    tokens.iter().for_each(|token| client.expect(&format!("CACHE.ABORT k {token} PASS 9m"), "1"));
    assert_eq!(client.stat("loads_in_flight"), 0);
}

#[test]
fn a_fill_or_an_invalidation_ends_the_pass_and_voids_its_tokens() {
    let server = Server::start();
    let mut client = server.client();
    for (ending, status) in [("CACHE.SETJ k v EX 60 TOKEN |", "hit"), ("CACHE.INVALIDATE k SOFT 1m", "lease")]
    {
        let [one, other] = pass(&mut client);
        assert!(client.run(&ending.replace('|', &one)).int() > 0);
        assert_eq!(client.read("k").status, status);
        assert_ne!(state(&mut client), "passing");
        client.expect(&format!("CACHE.EXTEND k {other} 1m"), "0");
        client.expect(&format!("CACHE.ABORT k {other} PASS 1m"), "0");
        client.expect(&format!("CACHE.SETNULL k TOKEN {other}"), "nil");
    }
}

#[test]
fn each_load_of_a_pass_has_its_own_permit_and_its_own_end() {
    let server = Server::unswept("cacheguard.policies \"k CONCURRENT 2\"");
    let mut client = server.client();
    let [aborted, shortened] = pass(&mut client);
    assert_eq!(client.read("k").status, "shed");
    let mut waiters = [WAIT; 3].map(|it| server.waiter(it));
    for (index, ending) in
        [format!("CACHE.ABORT k {aborted}"), format!("CACHE.EXTEND k {shortened} 1")].iter().enumerate()
    {
        client.expect(ending, "1");
        assert_eq!(waiters[index].receive().read().status, "lease");
        assert_eq!((state(&mut client), client.stat("waiters")), ("passing".into(), 2 - index as i64));
    }
    client.expect(&format!("CACHE.ABORT k {aborted}"), "0");
}

#[test]
fn retry_ends_the_pass_and_starts_the_back_off() {
    let server = Server::start();
    let mut client = server.client();
    let [failed, slow] = pass(&mut client);
    client.expect(&format!("CACHE.ABORT k {failed} RETRY 9m"), "1");
    assert_eq!((state(&mut client), client.read("k").status), ("backoff".into(), "shed".into()));
    client.expect(&format!("CACHE.SETJ k v PERSIST TOKEN {slow}"), "-1");
}

#[test]
fn after_the_pass_its_tokens_still_fill_and_nobody_waits_for_them() {
    let server = Server::with("cacheguard.late-fill-ms 0");
    let mut client = server.client();
    let [last, slow] = pass(&mut client);
    client.expect(&format!("CACHE.ABORT k {last} PASS 1"), "1");
    client.wait_for_state("k", "absent");
    client.lease("k LEASE 1");
    client.let_pass(5);
    client.expect(&format!("CACHE.SETJ k v PERSIST TOKEN {slow}"), "-1");
}

#[test]
fn the_old_value_is_dropped_and_gates_still_apply() {
    let server = Server::start();
    let mut client = server.client();
    client.must("SETBIT gate 1 1; CACHE.BF.READY gate; SET k old; CACHE.INVALIDATE k SOFT 9m");
    let token = client.lease("k");
    client.expect(&format!("CACHE.ABORT k {token} PASS 9m"), "1");
    client.expect("CACHE.GET k", "[miss, nil, <stamp>, 0]");
    client.expect("CACHE.GETORMARKIF k gate 5", "[null, nil, nil, 0]");
    assert_eq!(client.read("k").summary(), "lease");
}

#[test]
fn on_a_promoted_replica_the_pass_goes_on_and_its_tokens_only_fill() {
    let server = Server::start();
    let replica = server.replica("");
    let [token] = pass(&mut server.client());
    server.wait_for_replica(&replica);
    let mut client = replica.client();
    client.must("REPLICAOF NO ONE");
    assert_eq!((state(&mut client), client.read("k").status), ("passing".into(), "lease".into()));
    client.expect(&format!("CACHE.EXTEND k {token} 1m"), "0");
    client.expect(&format!("CACHE.ABORT k {token}"), "0");
    client.expect(&format!("CACHE.SETJ k v PERSIST TOKEN {token}"), "-1");
}

#[test]
fn any_number_of_its_leases_can_be_extended() {
    let server = Server::with("cacheguard.late-fill-ms 0");
    let mut client = server.client();
    let [] = pass(&mut client);
    let script = "local tokens = {} for id = 1, 40 do
        tokens[id] = redis.call('CACHE.GETORMARK', 'k', 'LEASE', '500')[3]
        assert(redis.call('CACHE.EXTEND', 'k', tokens[id], '9m') == 1) end return tokens[1]";
    let first = client.call(&[b"EVAL", script.as_bytes(), b"0"]).text();
    client.let_pass(500);
    client.expect(&format!("CACHE.SETJ k v PERSIST TOKEN {first}"), "-1");
}

#[test]
fn no_newcomer_overtakes_those_that_a_pass_leaves_waiting_for_permits() {
    let server = Server::unswept("cacheguard.policies \"'' CONCURRENT 3\"");
    let mut client = server.client();
    let [own, a, b] = ["k", "a", "b"].map(|key| client.lease(&format!("{key} LEASE 9m")));
    let _waiters = server.waiters([WAIT; 10]);
    client.expect(&format!("CACHE.ABORT k {own} PASS 9m"), "1");
    let newcomer =
        client.must(&format!("CACHE.SETNULL a TOKEN {a}; CACHE.SETNULL b TOKEN {b}; CACHE.GETORMARK new"));
    assert_eq!(newcomer.read().status, "shed");
    client.wait_for_stat("waiters", 7);
}
