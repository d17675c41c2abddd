//! `DISCARD`, `DETAILS` and `ID`.

use crate::harness::{Client, Reply, Server};

/// The status, and what `DETAILS` adds.
fn details(reply: &Reply) -> String {
    let [status, _, _, _, is_awaited, is_suspect, tags] = &reply.list()[..] else { panic!("{reply}") };
    format!("{status} {is_awaited} {tags}{}", if is_suspect.int() == 1 { " suspect" } else { "" })
}

fn ask(client: &mut Client, options: &str) -> String {
    details(&client.run(&format!("CACHE.GETORMARK k DETAILS LEASE 9m {options}")))
}

#[test]
fn of_many_callers_that_cannot_decode_a_value_one_loads_and_its_result_stays() {
    let server = Server::unswept("");
    let mut client = server.client();
    for write in [
        "SET k bad",
        "CACHE.SETJ k bad EX 500 TAGS 1 t; CACHE.GETORMARK k REFRESH 1h",
        "SET k bad; CACHE.INVALIDATE k SOFT 1h",
    ] {
        client.must(write);
        assert_eq!(
            client
                .must("CACHE.DENY ADD x; CACHE.GETORMARK k DISCARD bad CALLER x; CACHE.GET k")
                .read()
                .value
                .unwrap(),
            "bad"
        );
        let token = client.lease("k LEASE 9m DISCARD bad");
        let mut waiter = server.waiter("CACHE.GETORMARK k BLOCK 0 DISCARD bad");
        client.expect(&format!("CACHE.SETJ k good PERSIST TOKEN {token}"), "-1");
        assert_eq!(
            [waiter.receive().read(), client.read("k DISCARD bad")].map(|it| it.summary()),
            ["hit good"; 2]
        );
    }
    client.must("CACHE.CHANGING k 9m; CACHE.SETJ k bad EX 500 NX; CACHE.GETORMARK k DISCARD bad");
    assert_eq!(client.run("CACHE.INSPECT k").field("changes").int(), 1);
    assert_eq!(
        client.must("CACHE.POLICY SET k NOLOAD; SET k only; CACHE.GETORMARK k DISCARD only").read().summary(),
        "hit only"
    );
}

#[test]
fn details_say_whether_a_lease_is_waited_for() {
    let server = Server::start();
    let mut client = server.client();
    let first = client.run("CACHE.GETORMARK k DETAILS LEASE 9m");
    assert_eq!(
        [details(&first), ask(&mut client, ""), ask(&mut client, "HEDGE 0")],
        ["lease 1 []", "wait 0 []", "lease 1 []"]
    );
    client.must(&format!("CACHE.ABORT k {} PASS 9m", first.list()[2]));
    assert_eq!(ask(&mut client, ""), "lease 0 []");
}

#[test]
fn details_give_the_tags_of_whatever_is_served() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.must("CACHE.SETJ k v EX 500 TAGS 2 b a");
    assert_eq!([ask(&mut client, ""), ask(&mut client, "REFRESH 1h")], ["hit 0 [a, b]", "refresh 0 [a, b]"]);
    client.must("CACHE.SETNULL k TAGS 1 c");
    assert_eq!(ask(&mut client, ""), "null 0 [c]");
    // Many waiters, so that the later ones are answered from what the key held when the first was.
    for (before_the_fill, count) in [("PING", 1500), ("CACHE.INVALIDATE k", 3)] {
        client.must("DEL k; CACHE.POLICY SET k CONCURRENT 1");
        let token = client.lease("k LEASE 9m");
        let mut waiters = server.waiters(vec!["CACHE.GETORMARK k BLOCK 0 DETAILS"; count]);
        let mut plain = server.waiter("CACHE.GETORMARK k BLOCK 0");
        client.must(&format!("{before_the_fill}; CACHE.SETJ k v EX 500 TOKEN {token} TAGS 1 t; DEL k"));
        assert!(waiters.iter_mut().all(|waiter| details(&waiter.receive()) == "hit 0 [t]"));
        assert_eq!(plain.receive().read().summary(), "hit v");
    }
}

#[test]
fn details_say_whether_what_is_served_is_suspect() {
    let server = Server::with("cacheguard.suspect-ms 50000");
    let mut client = server.client();
    // The limit keeps the waiter from a lease of its own, so that a refused fill is relayed to it.
    client.must("CACHE.POLICY SET k CONCURRENT 1");
    for (write, served) in [("SETJ k v", "hit"), ("SETNULL k", "null")] {
        for before_the_fill in ["PING", "CACHE.INVALIDATE k"] {
            client.must("CACHE.INVALIDATE k");
            let token = client.lease("k LEASE 9m");
            let mut waiter = server.waiter("CACHE.GETORMARK k BLOCK 0 DETAILS");
            client.must(&format!("{before_the_fill}; CACHE.{write} EX 200 TOKEN {token} AGE 1h"));
            assert_eq!(details(&waiter.receive()), format!("{served} 0 [] suspect"));
        }
    }
}

#[test]
fn a_repeated_read_gets_its_own_lease_and_no_other() {
    let server = Server::unswept("cacheguard.policies \"k CONCURRENT 1\"");
    let mut client = server.client();
    let token = client.lease("k LEASE 9m ID one");
    assert_eq!((client.lease("k BLOCK 0 ID one"), client.stat("loads_in_flight")), (token.clone(), 1));
    assert_eq!([client.read("k ID two"), client.read("k2 ID one")].map(|it| it.status), ["wait", "shed"]);

    // The first of these stands for a connection that has died unnoticed.
    let mut copies =
        ["ID two", "", "ID two"].map(|id| server.waiter(&format!("CACHE.GETORMARK k LEASE 9m BLOCK 0 {id}")));
    client.must(&format!("CACHE.ABORT k {token}"));
    let [lost, repeated] = [0, 2].map(|place| copies[place].receive().read().token.unwrap());
    assert_eq!((lost, client.read("k ID one").status), (repeated, "wait".into()));
}
