//! At `maxmemory`, whatever needs no new memory still runs.

use crate::filters::count_true;
use crate::harness::{Client, Server, wait_until};

#[test]
fn a_full_server_refuses_only_what_needs_memory() {
    let server = Server::start();
    let mut client = server.client();
    client.must(
        "SET value v; SET old v; CACHE.INVALIDATE old SOFT 9m; SET soft v; CACHE.SETNULL null; SET lock me",
    );
    client.must("CACHE.BF.RESERVE f 1e-9 100; CACHE.BF.READY f");
    let token = client.lease("leased LEASE 9m");
    client.must("CONFIG SET maxmemory 1");

    let before = client.digest();
    let needy =
        ["CACHE.GETORMARK new", "CACHE.SETJ new v EX 9", "CACHE.SETNULL new", "LOCK.ACQUIRE new me EX 9"];
    for command in needy.into_iter().chain(["CACHE.BF.RESERVE new 0.1 9", "CACHE.BF.ADD new x"]) {
        client.expect_error(command, "OOM command not allowed");
    }
    let seen = ["value", "old", "null", "leased"].map(|key| client.read(key).summary());
    assert_eq!(seen, ["hit v", "stale v", "null", "wait"]);
    assert_eq!((client.digest(), client.stat("loads_in_flight")), (before, 1));

    let [extend, abort] = [format!("CACHE.EXTEND leased {token} 8m"), format!("CACHE.ABORT leased {token}")];
    let frugal = ["CACHE.INVALIDATE value", "CACHE.INVALIDATE soft SOFT 1m", "LOCK.EXTEND lock me EX 9"];
    for command in frugal.into_iter().chain([&extend, &abort, "LOCK.RELEASE lock me", "CACHE.BF.ADD f x"]) {
        client.expect(command, "1");
    }

    assert_eq!(count_true(&mut client, "CACHE.BF.MADD f", 0..99), 99);
    client.expect_error("CACHE.BF.ADD f refused", "OOM");
    client.must("CONFIG SET maxmemory 0");
    assert_eq!(client.run("CACHE.GETORMARKIF row f refused").read().status, "lease");
}

#[test]
fn waiters_on_a_full_server_get_the_error_and_do_not_hang() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.GETORMARK k LEASE 9m; SET lock holder");
    let waiters =
        ["CACHE.GETORMARK k BLOCK 0", "LOCK.ACQUIRE lock me EX 9 BLOCK 0"].map(|it| server.waiter(it));
    client.must("CONFIG SET maxmemory 1; DEL k lock");
    assert!(waiters.into_iter().all(|mut waiter| waiter.receive().to_string().starts_with("OOM")));
}

#[test]
fn each_evicting_policy_makes_room_for_leases_values_and_locks() {
    let policies =
        ["allkeys-lru", "allkeys-lfu", "allkeys-random", "volatile-lru", "volatile-lfu", "volatile-random"];
    for policy in policies.into_iter().chain(["volatile-ttl"]) {
        // Redis 8.8 gives up evicting when one sample finds no key. Five tries at a sparse table can all miss.
        let server = Server::with(&format!(
            "maxmemory-policy {policy}\nmaxmemory-samples 64\nrepl-backlog-size 500kb"
        ));
        let (replica, mut client) = (server.replica(""), server.client());
        let limit = client.info_number("used_memory") + 3_000_000;
        client.must(&format!("CONFIG SET maxmemory {limit}"));
        let value = "v".repeat(5000);
        for id in 0..1500 {
            client.must(&format!(
                "CACHE.GETORMARK lease:{id} LEASE 9m; CACHE.SETNULL null:{id}; LOCK.ACQUIRE lock:{id} me EX 500;
                 CACHE.SETJ value:{id} {value} EX 500 STALE 1h"
            ));
        }
        assert!(client.info_number("evicted_keys") > 500, "{policy}");
        client.must("CONFIG SET maxmemory 0");
        server.wait_for_replica(&replica);
        assert_eq!(replica.client().digest(), client.digest(), "{policy}");
    }
}

#[test]
fn a_filter_that_cannot_fit_is_refused_before_it_is_allocated() {
    for policy in ["noeviction", "allkeys-lru"] {
        let server = Server::with(&format!("maxmemory 20mb\nmaxmemory-policy {policy}"));
        let mut client = server.client();
        client.must("SET kept v; CACHE.BF.RESERVE small 0.01 1000000");
        client.expect_error("CACHE.BF.RESERVE large 0.01 100000000", "OOM");
        client.expect("DBSIZE", "2");
    }
}

#[test]
fn a_null_or_a_lease_costs_at_most_80_bytes_more_than_an_empty_string() {
    const KEYS: i64 = 50_000;
    let bytes_a_key = |write: fn(&mut Client, Vec<String>)| {
        let server = Server::with("latency-tracking no");
        let mut observer = server.client();
        let before = observer.info_number("used_memory");
        write(&mut server.client(), (0..KEYS).map(|id| format!("key:{id:06}")).collect());
        wait_until("the writer is gone", || observer.info_number("connected_clients") == 1);
        assert_eq!(observer.run("DBSIZE").int(), KEYS);
        (observer.info_number("used_memory") - before) / KEYS
    };
    let string = bytes_a_key(|client, keys| {
        keys.iter().for_each(|key| drop(client.call(&[b"SET", key.as_bytes(), b"", b"EX", b"500"])));
    });
    let null = bytes_a_key(|client, keys| {
        client.must_all(keys.iter().map(|key| format!("CACHE.SETNULL {key} EX 200")));
    });
    let lease = bytes_a_key(|client, keys| {
        client.must_all(keys.iter().map(|key| format!("CACHE.GETORMARK {key} LEASE 9m")));
        assert_eq!(client.stat("loads_in_flight"), KEYS);
    });
    let extras = [null - string, lease - string];
    assert!(
        extras.iter().all(|extra| (1..=80).contains(extra)),
        "{string} for a string, and {extras:?} more"
    );
}
