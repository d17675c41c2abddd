//! `CACHE.MGET`.

use crate::harness::{Server, free_port};

#[test]
fn it_gives_fresh_values_and_nulls_and_counts_only_those() {
    let primary = Server::with("cacheguard.policies entry");
    let (replica, mut client) = (primary.replica(""), primary.client());
    client.must(
        "SET string 0; CACHE.SETJ entry v EX 600 STALE 1h; CACHE.SETNULL null; CACHE.GETORMARK leased; SADD set x;
         SET stale v; CACHE.INVALIDATE stale SOFT 1h; SET refreshing r EX 600; CACHE.GETORMARK refreshing REFRESH 1h;
         CACHE.BF.ADD filter x; CACHE.RESETSTATS",
    );
    primary.wait_for_replica(&replica);
    for client in [&mut client, &mut replica.client()] {
        let page =
            client.run("CACHE.MGET string entry null leased set stale refreshing filter missing entry");
        assert_eq!(page.to_string(), "[0, v, 0, nil, nil, nil, r, nil, nil, v]");
        assert_eq!((page.list()[0].bytes(), page.list()[2].int()), (&b"0"[..], 0));
    }
    assert_eq!(["hit", "null", "stale", "miss"].map(|name| client.stat(name)), [4, 1, 0, 0]);
    assert_eq!(client.run("CACHE.STATS entry").field("hit").int(), 2);
    client.expect("CACHE.TOP hits COUNT 1", "[[entry, 2]]");
    client.expect_error("CACHE.MGET", "wrong number");
}

#[test]
fn every_key_is_declared_for_acls_tracking_and_slots() {
    let server = Server::start();
    let (mut client, mut tracker) = (server.client(), server.client_speaking(3));
    client.expect("COMMAND GETKEYS CACHE.MGET a b c", "[a, b, c]");
    client.must("ACL SETUSER reader on nopass +@all %R~own:*");
    tracker.must("AUTH reader any; CLIENT TRACKING ON; CACHE.MGET own:1 own:2 own:3");
    tracker.expect_error("CACHE.MGET own:1 own:2 other", "NOPERM");
    client.must("CACHE.SETNULL own:3");
    assert_eq!(tracker.receive().to_string(), "[[own:3]]");

    let node = Server::with(&format!("cluster-enabled yes\ncluster-port {}", free_port()));
    node.client().must("CLUSTER ADDSLOTSRANGE 0 16383");
    node.client().expect_error("CACHE.MGET {a}1 {a}2 {b}3", "CROSSSLOT");
}
