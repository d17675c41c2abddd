//! `CACHE.CHANGING` with `KEEP`.

use crate::changes::{fill, open, seen};
use crate::harness::Server;
use crate::suspects::{CONFIG, SUSPECT, WHOLE, stamp};

#[test]
fn it_touches_nothing_until_it_is_closed_and_can_be_taken_back() {
    let server = Server::with(CONFIG);
    let mut client = server.client();
    let (before, change) = (stamp(&mut client, "k"), open(&mut client, "9m keep"));
    client.expect("DBSIZE", "0");
    client.wait_for_stat("kept_changes", 1);
    client.expect(&format!("CACHE.SETJ k code PERSIST SINCE {before}"), WHOLE);
    client.expect(&format!("CACHE.CHANGED other {change} KEEP"), "0");
    for was_open in ["1", "0"] {
        client.expect(&format!("CACHE.CHANGED k {change} KEEP"), was_open);
    }
    assert_eq!(seen(&mut client), "hit code");
    client.expect(&format!("CACHE.SETJ k code PERSIST SINCE {before}"), WHOLE);
}

#[test]
fn its_end_removes_the_old_value_and_fills_but_no_lock_or_other_type() {
    let server = Server::with(CONFIG);
    let mut client = server.client();
    for (steps, kind) in [
        ("PING", "none"),
        ("DEL k; fill", "none"),
        ("DEL k; fill; CACHE.CHANGING k 9m KEEP", "none"),
        ("DEL k; CACHE.SETJ k row PERSIST SINCE #", "none"),
        ("DEL k; CACHE.GETORMARK k", "none"),
        ("DEL k; SET k held NX", "string"),
        ("DEL k; fill; SET k code", "string"),
        ("DEL k; PFADD k visitor", "string"),
        ("DEL k; RPUSH k job", "list"),
        ("DEL k; SET other v; RENAMENX other k", "string"),
    ] {
        client.must("FLUSHALL; SET k held");
        let (change, before) = (open(&mut client, "9m KEEP"), stamp(&mut client, "missing"));
        for step in steps.split("; ") {
            match step {
                "fill" => assert_eq!(fill(&mut client, "row"), -1),
                command => drop(client.must(&command.replace('#', &before))),
            }
        }
        client.expect(&format!("CACHE.CHANGED k {change}"), "1");
        assert_eq!(client.run("TYPE k").text(), kind, "{steps}");
    }
}

#[test]
fn a_fill_goes_however_many_other_changes_have_come() {
    let server = Server::with(CONFIG);
    let mut client = server.client();
    let change = open(&mut client, "9m KEEP");
    client.must("DEL k");
    fill(&mut client, "old");
    for _ in 0..2 {
        let other = open(&mut client, "9m KEEP");
        client.must(&format!("CACHE.CHANGED k {other} KEEP"));
    }
    client.must_all((0..60_000).map(|id| format!("CACHE.CHANGING k{id} 9m KEEP")));
    client.expect(&format!("CACHE.CHANGED k {change}"), "1");
    assert_eq!(seen(&mut client), "miss");
}

#[test]
fn a_write_of_what_an_earlier_change_saw_filled_stays_and_a_late_fill_is_suspect() {
    let server = Server::with(CONFIG);
    let mut client = server.client();
    let earlier = open(&mut client, "9m KEEP");
    client.must(&format!("CACHE.CHANGED k {earlier}"));
    fill(&mut client, "1");
    let change = open(&mut client, "9m KEEP");
    client.must("DEL k");
    let before = stamp(&mut client, "k");
    client.must(&format!("SET k 1; CACHE.CHANGED k {change}"));
    assert_eq!(seen(&mut client), "hit 1");
    client.expect(&format!("CACHE.SETJ k old PERSIST SINCE {before}"), SUSPECT);
}

#[test]
fn the_node_ends_those_of_a_writer_that_dies_and_tells_its_replica() {
    let primary = Server::start();
    let (replica, mut client) = (primary.replica(""), primary.client());
    client.must("SELECT 3; SET k old; SET lock mine; SET taken-back code");
    let change = client.must("MULTI; CACHE.CHANGING taken-back 1s KEEP; EXEC").list()[0].text();
    client.must(&format!("CACHE.CHANGED taken-back {change} KEEP"));
    client.must("MULTI; CACHE.CHANGING lock 1ms KEEP; DEL lock; SET lock mine; EXEC");
    client.must_all(
        (0..1000).flat_map(|id| [format!("SET k{id} old"), format!("CACHE.CHANGING k{id} 1ms KEEP")]),
    );
    open(&mut client, "1100ms KEEP");
    client.wait_for_state("k", "absent");
    primary.wait_for_replica(&replica);
    for mut client in [client, replica.client()] {
        assert_eq!(client.must("SELECT 3; DBSIZE").int(), 2);
        client.expect("EXISTS lock taken-back", "2");
    }
}

#[test]
fn of_writers_that_overlap_the_last_leaves_nothing() {
    let server = Server::with(CONFIG);
    let mut client = server.client();
    for terms in [["9m KEEP", "9m KEEP"], ["9m", "9m KEEP"], ["9m KEEP", "9m"]] {
        for order in [[0, 1], [1, 0]] {
            let changes = terms.map(|terms| open(&mut client, terms));
            for writer in order {
                client.must(&format!("CACHE.SETJ k {writer} PERSIST TOKEN {}", changes[writer]));
            }
            assert_eq!(seen(&mut client), "miss", "{terms:?} {order:?}");
        }
    }
    client.must("SET k old");
    let alone = open(&mut client, "9m KEEP");
    client.expect(&format!("CACHE.SETJ k new PERSIST TOKEN {alone}"), WHOLE);
    assert_eq!(seen(&mut client), "hit new");
    client.expect(&format!("CACHE.CHANGED k {alone} KEEP"), "0");
}
