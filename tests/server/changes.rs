//! `CACHE.CHANGING`, `CACHE.CHANGED` and write-throughs.

use crate::harness::{Client, Server};
use crate::suspects::{CONFIG, SUSPECT, WHOLE, stamp};

pub fn open(client: &mut Client, terms: &str) -> String {
    client.must(&format!("CACHE.CHANGING k {terms}")).text()
}

/// The fresh time that it got.
pub fn fill(client: &mut Client, value: &str) -> i64 {
    let token = client.lease("k");
    client.run(&format!("CACHE.SETJ k {value} PERSIST TOKEN {token}")).int()
}

pub fn seen(client: &mut Client) -> String {
    client.run("CACHE.GET k").read().summary()
}

#[test]
fn what_is_filled_during_a_change_ends_with_it() {
    let server = Server::unswept("");
    let mut client = server.client();
    let early = client.lease("k LEASE 9m");
    let mut waiter = server.waiter("CACHE.GETORMARK k BLOCK 0");
    let [first, second] = ["9m", "1h"].map(|length| open(&mut client, length));
    assert_eq!(waiter.receive().read().status, "lease");
    client.expect(&format!("CACHE.SETJ k old PERSIST TOKEN {early}"), "nil");
    assert!((1..=540_000).contains(&fill(&mut client, "old")));
    assert_eq!(client.run("CACHE.INSPECT k").field("changes").int(), 2);

    client.expect(&format!("CACHE.CHANGED k {first}"), "1");
    assert!((540_001..=3_600_000).contains(&fill(&mut client, "between")));
    client.expect(&format!("CACHE.CHANGED k {second}"), "1");
    client.expect("DBSIZE", "0");
    assert_eq!((fill(&mut client, "new"), client.run("TYPE k").text()), (-1, "string".into()));
    client.expect(&format!("CACHE.CHANGED k {second}"), "0");
    assert_eq!(seen(&mut client), "miss");
}

#[test]
fn a_writer_that_dies_heals_its_key_in_its_own_time_on_every_copy() {
    let mut primary = Server::unswept("appendonly yes\nappendfsync always");
    let (replica, mut client) = (primary.replica(""), primary.client());
    let longer = open(&mut client, "1h");
    let stamp =
        client.must("MULTI; CACHE.CHANGING k 1500ms; CACHE.GET k; EXEC").list()[1].read().token.unwrap();
    assert!(client.run(&format!("CACHE.SETJ k old PERSIST SINCE {stamp}")).int() <= 1500);
    primary.wait_for_replica(&replica);
    replica.client().must("REPLICAOF NO ONE");
    primary.restart();
    for mut client in [primary.client(), replica.client()] {
        client.wait_for_state("k", "absent");
        assert!((1..=3_600_000).contains(&fill(&mut client, "new")));
        client.expect(&format!("CACHE.CHANGED k {longer}"), "1");
    }
}

#[test]
fn soft_holds_for_both_invalidations_and_a_lag_follows_the_second() {
    let server = Server::start();
    let mut client = server.client();
    client.must("SET k old");
    let change = open(&mut client, "9m SOFT 1h");
    assert_eq!(seen(&mut client), "stale old");
    fill(&mut client, "between");
    client.expect(&format!("CACHE.CHANGED k {change} LAG 1m"), "1");
    assert_eq!(seen(&mut client), "stale between");
    assert!((1..=60_000).contains(&fill(&mut client, "lagging")));
}

#[test]
fn changed_leaves_what_was_written_without_a_condition_and_removes_what_was_loaded() {
    let server = Server::with(CONFIG);
    let mut client = server.client();
    for (steps, expected) in [
        ("SET k code", "hit code"),
        ("SETNX k code", "hit code"),
        ("INCR k", "hit 1"),
        ("LOCK.ACQUIRE other me EX 9; RENAME other k", "hit me"),
        ("CACHE.SETJ k code EX 500 STALE 1h", "hit code"),
        ("CACHE.SETNULL k", "null"),
        ("SET k first; DEL k; SET k code", "hit code"),
        ("DEL k; fill; SET k code", "hit code"),
        ("SET k code; CACHE.CHANGING k 9m; SET k later", "hit later"),
        ("CACHE.SETJ k 1 PERSIST SINCE #; SET k 1", "hit 1"),
        ("DEL k; fill; CACHE.SETJ k row PERSIST", "hit row"),
        ("SET k code; SWAPDB 5 6; CONFIG SET cacheguard.invalidation-records-bytes 1mb", "hit code"),
        ("SET k code; DEL k; fill", "miss"),
        ("SET k code; PEXPIREAT k 1; fill", "miss"),
        ("RENAME k evicted; fill", "miss"),
        ("SET k code; CACHE.SETJ k row PERSIST SINCE #", "miss"),
        ("DEL k; CACHE.SETJ k row PERSIST NX", "miss"),
        ("SET k code; CACHE.INVALIDATE k SOFT 1h", "miss"),
        ("SET k code; DEBUG RELOAD", "miss"),
    ] {
        let (change, before) = (open(&mut client, "9m"), stamp(&mut client, "k"));
        for step in steps.split("; ") {
            match step {
                "fill" => assert_eq!(fill(&mut client, "row"), -1),
                command => drop(client.must(&command.replace('#', &before))),
            }
        }
        // Twice, as after a lost reply.
        for _ in 0..2 {
            client.expect(&format!("CACHE.CHANGED k {change}"), "0");
            assert_eq!(seen(&mut client), expected, "{steps}");
        }
        client.expect(&format!("CACHE.SETJ k row PERSIST SINCE {before}"), SUSPECT);
        client.must("FLUSHALL");
    }
}

#[test]
fn a_refresh_of_a_value_that_stays_is_voided() {
    let server = Server::start();
    let mut client = server.client();
    let change = open(&mut client, "9m");
    client.must("SET k code EX 500");
    let token = client.lease("k REFRESH 1h");
    client.must(&format!("CACHE.CHANGED k {change}"));
    client.expect(&format!("CACHE.SETJ k old PERSIST TOKEN {token}"), "nil");
    client.expect("GET k", "code");
}

#[test]
fn a_write_through_stores_only_if_it_was_alone_and_always_invalidates() {
    let server = Server::with(CONFIG);
    let mut client = server.client();
    for (before, during, expected) in [
        ("SET k old", "PING", WHOLE),
        ("CACHE.INVALIDATETAG t", "CACHE.GETORMARK k; CACHE.INVALIDATE other", WHOLE),
        ("PING", "CACHE.SETJ k old EX 500 NX", WHOLE),
        ("CACHE.CHANGING k 9m", "PING", "nil"),
        ("PING", "CACHE.CHANGING k 9m", "nil"),
        ("PING", "CACHE.INVALIDATE k", "nil"),
        ("PING", "CACHE.INVALIDATETAG t", "nil"),
        ("PING", "CACHE.VOID *", "nil"),
        ("PING", "SET k other", "nil"),
        ("PING", "DEBUG RELOAD; CACHE.SETJ k old EX 500 NX", "nil"),
    ] {
        client.must(&format!("FLUSHALL; {before}"));
        let change = open(&mut client, "9m");
        let stamp = client.must(&format!("{during}; CACHE.GET any")).read().token.unwrap();
        client.expect(&format!("CACHE.SETJ k new PERSIST TOKEN {change} TAGS 1 t"), expected);
        assert_eq!(
            seen(&mut client),
            if expected == WHOLE { "hit new" } else { "miss" },
            "{before}; {during}"
        );
        assert!(
            client.run(&format!("CACHE.SETJ k old PERSIST SINCE {stamp}")).int() <= SUSPECT.parse().unwrap()
        );
        client.expect(&format!("CACHE.CHANGED k {change}"), "0");
    }
}

#[test]
fn nor_does_it_store_if_an_earlier_change_has_ended_meanwhile() {
    let server = Server::start();
    let mut client = server.client();
    let earlier = open(&mut client, "9m");
    let change = open(&mut client, "9m");
    client.must(&format!("CACHE.CHANGED k {earlier}"));
    client.expect(&format!("CACHE.SETNULL k TOKEN {change}"), "nil");

    let change = client.must("MULTI; CACHE.CHANGING k 50ms; CACHE.CHANGING k 9m; EXEC").list()[1].text();
    client.let_pass(51);
    client.expect(&format!("CACHE.SETNULL k TOKEN {change}"), "nil");
    client.expect("DBSIZE", "0");
}

#[test]
fn a_damaged_or_foreign_token_closes_no_change_and_stores_nothing() {
    let server = Server::start();
    let mut client = server.client();
    let (own, foreign) = (open(&mut client, "9m"), client.run("CACHE.CHANGING other 9m").text());
    let damaged = format!("{}{}", if own.starts_with('1') { 2 } else { 1 }, &own[1..]);
    for token in [foreign, damaged, "0".repeat(48)] {
        client.expect(&format!("CACHE.CHANGED k {token}"), "0");
        client.expect(&format!("CACHE.SETJ k v PERSIST TOKEN {token}"), "nil");
    }
    client.expect(&format!("CACHE.CHANGED k {own}"), "1");
}

#[test]
fn a_key_with_more_changes_than_it_tells_apart_stays_small_and_capped() {
    let server = Server::start();
    let mut client = server.client();
    let changes = client.must_all(["CACHE.CHANGING k 9m"; 1000]);
    assert!(client.run("MEMORY USAGE k").int() < 2000);
    let closed = client.must_all(changes.iter().map(|token| format!("CACHE.CHANGED k {token}")));
    assert_eq!(closed.iter().map(|reply| reply.int()).sum::<i64>(), 32);
    assert!((1..=540_000).contains(&fill(&mut client, "v")));
}
