//! Loads in flight, whose tags are known only when they end.

use super::{at_once, seen};
use crate::harness::{Server, wait_until};

fn fill(key: &str, token: &str, tags: &str) -> String {
    format!("CACHE.SETJ {key} loaded PERSIST TOKEN {token} TAGS {} {tags}", tags.split(' ').count())
}

#[test]
fn order_within_a_millisecond_counts() {
    let server = Server::start();
    let mut client = server.client();
    for round in 0..50 {
        let [early, late] = ["early", "late"].map(|name| format!("{name}:{round}"));
        let replies = at_once(
            &mut client,
            &format!("CACHE.GETORMARK {early}; CACHE.INVALIDATETAG t; CACHE.GETORMARK {late}"),
        );
        let [first, second] = [0, 2].map(|index| replies[index].read().token.unwrap());
        client.expect(&fill(&early, &first, "other t"), "nil");
        client.expect(&fill(&late, &second, "other t"), "-1");
    }
}

#[test]
fn a_refusal_hands_the_lease_to_the_next_waiter_at_once() {
    let server = Server::unswept("");
    let mut client = server.client();
    let token = client.lease("k LEASE 9m");
    client.must("CACHE.INVALIDATETAG t");
    let mut waiter = server.waiter("CACHE.GETORMARK k BLOCK 0");
    client.expect(&format!("CACHE.SETNULL k TOKEN {token} TAGS 1 t"), "nil");
    let heir = waiter.receive().read().token.unwrap();
    client.expect(&fill("k", &token, "t"), "nil");
    assert_eq!(client.read("k").status, "wait");
    client.expect(&fill("k", &heir, "t"), "-1");
}

#[test]
fn a_result_is_relayed_only_to_those_who_came_before_its_tag_was_invalidated() {
    let server = Server::unswept("");
    let mut client = server.client();
    let token = client.lease("k LEASE 9m");
    let mut before = server.waiter("CACHE.GETORMARK k BLOCK 0");
    client.must("CACHE.INVALIDATETAG t");
    let [mut after, mut last] = [(); 2].map(|()| server.waiter("CACHE.GETORMARK k BLOCK 0 LEASE 9m"));
    client.must("CACHE.INVALIDATETAG t");
    client.expect(&fill("k", &token, "t"), "nil");
    assert_eq!(before.receive().to_string(), "[hit, loaded, nil, 0]");
    let heir = after.receive().read().token.unwrap();
    client.must("CACHE.INVALIDATETAG t; CACHE.INVALIDATETAG t; CACHE.INVALIDATETAG t");
    client.expect(&fill("k", &heir, "t"), "nil");
    assert_eq!(last.receive().to_string(), "[hit, loaded, nil, 0]");
}

#[test]
fn a_waiter_on_a_refresh_whose_value_has_ended_is_woken_by_the_sweep() {
    for options in ["", "LAG 9m"] {
        let server = Server::unswept("");
        let mut client = server.client();
        at_once(&mut client, "CACHE.SETJ k old PX 50 TAGS 1 t; CACHE.GETORMARK k REFRESH 1h LEASE 9m");
        client.wait_for_state("k", "loading");
        let mut waiter = server.waiter("CACHE.GETORMARK k BLOCK 0");
        client.must(&format!("CACHE.INVALIDATETAG t {options}"));
        assert_eq!(waiter.receive().read().status, "lease");
    }
}

#[test]
fn a_node_that_has_forgotten_refuses_older_tokens_and_keeps_its_values() {
    let mut server = Server::with("cacheguard.tag-records-max 10\nappendonly yes\nappendfsync always");
    let mut client = server.client();
    let [tagged, untagged] = ["tagged", "untagged"].map(|key| client.lease(&format!("{key} LEASE 9m")));
    client.must("CACHE.SETJ stored v PERSIST TAGS 1 t");
    client.must_all((0..30).map(|tag| format!("CACHE.INVALIDATETAG {tag}")));
    client.expect(&fill("tagged", &tagged, "t"), "nil");
    client.expect(&format!("CACHE.SETJ untagged v PERSIST TOKEN {untagged}"), "-1");
    let [recent, older] = ["recent", "older"].map(|key| client.lease(&format!("{key} LEASE 9m")));
    client.must_all((30..40).map(|tag| format!("CACHE.INVALIDATETAG {tag}")));
    client.expect(&fill("recent", &recent, "t"), "-1");
    server.restart();
    let mut client = server.client();
    client.expect(&fill("older", &older, "t"), "nil");
    assert_eq!(seen(&mut client, "stored"), "hit v");
}

#[test]
fn a_tags_lag_caps_later_fills_and_voids_their_tokens_when_it_ends() {
    let server = Server::start();
    let (replica, mut client) = (server.replica(""), server.client());
    let replies = at_once(
        &mut client,
        "CACHE.INVALIDATETAG t LAG 100ms; CACHE.GETORMARK slow LEASE 9m; CACHE.SETJ quick old PERSIST NX TAGS 1 t",
    );
    assert!((1..=100).contains(&replies[2].int()));
    client.wait_for_state("quick", "absent");
    client.expect(&fill("slow", &replies[1].read().token.unwrap(), "t"), "nil");
    let token = client.lease("slow");
    client.expect(&fill("slow", &token, "t"), "-1");

    client.must("CACHE.INVALIDATETAG t SOFT 1h LAG 9m");
    server.wait_for_replica(&replica);
    let mut successor = replica.client();
    successor.must("REPLICAOF NO ONE");
    let token = successor.lease("new");
    assert!((1..=540_000).contains(&successor.run(&fill("new", &token, "other t")).int()));
    assert_eq!(successor.run("CACHE.INSPECT new").field("stale_ms").int(), 3_600_000);
}

#[test]
fn too_many_lags_get_an_error_that_changes_nothing() {
    let server = Server::with("cacheguard.tag-records-max 2");
    let mut client = server.client();
    client.must("CACHE.SETJ k v PERSIST TAGS 1 c; CACHE.INVALIDATETAG a LAG 9m");
    let replies =
        client.pipeline(["MULTI", "CACHE.INVALIDATETAG b LAG 200ms", "CACHE.INVALIDATETAG c LAG 9m", "EXEC"]);
    assert!(replies[3].to_string().contains("tag-records-max"), "{replies:?}");
    assert_eq!(seen(&mut client, "k"), "hit v");
    client.must("CACHE.INVALIDATETAG a LAG 10m; CACHE.INVALIDATETAG d");
    wait_until("a lag has ended", || !client.run("CACHE.INVALIDATETAG c LAG 9m").is_error());
}
