//! `CACHE.BF.BUILD` and `READY ... TOKEN`: a gate that knows when it may have lost ids.

use crate::filters::{load_chunk, scan_dump};
use crate::harness::{Client, Server};

pub fn build(client: &mut Client, gate: &str) -> String {
    let token = client.run(&format!("CACHE.BF.BUILD {gate}")).text();
    client.expect(&format!("CACHE.BF.READY {gate} TOKEN {token}"), "OK");
    token
}

/// Also checks that `ISREADY` and the gate agree.
pub fn is_trusted(client: &mut Client, gate: &str) -> bool {
    let status =
        client.must(&format!("DEL {gate}:row; CACHE.GETORMARKIF {gate}:row {gate} 404")).read().status;
    client.expect(&format!("CACHE.BF.ISREADY {gate}"), if status == "null" { "1" } else { "0" });
    status == "null"
}

fn reserve(client: &mut Client) {
    client.must("FLUSHALL; CACHE.BF.RESERVE gate 1e-9 3 NONSCALING; CACHE.BF.ADD gate real");
}

#[test]
fn after_a_crash_that_loses_an_add_the_gate_passes_everything() {
    let mut server = Server::start();
    let mut client = server.client();
    reserve(&mut client);
    let token = build(&mut client, "gate");
    client.must("CACHE.BF.ADD plain real; CACHE.BF.READY plain; SETBIT bitmap 1 1; CACHE.BF.READY bitmap");
    assert_eq!(["gate", "plain", "bitmap"].map(|gate| is_trusted(&mut client, gate)), [true; 3]);
    client.must("SAVE; CACHE.BF.ADD gate lost");
    server.restart();

    let mut client = server.client();
    assert_eq!(["gate", "plain", "bitmap"].map(|gate| is_trusted(&mut client, gate)), [false; 3]);
    assert_eq!(client.run("CACHE.GETORMARKIF row gate lost").read().status, "lease");
    client.expect(&format!("CACHE.BF.READY gate TOKEN {token}"), "nil");
    build(&mut client, "gate");
    assert!(is_trusted(&mut client, "gate"));
}

#[test]
fn whatever_may_lose_an_add_voids_the_token_and_the_mark() {
    let server = Server::start();
    let (other, mut client) = (Server::start(), server.client());
    let demotion = format!("REPLICAOF 127.0.0.1 {}; REPLICAOF NO ONE", other.port);
    let mishaps = [
        "CACHE.BF.UNREADY gate",
        "DEL gate",
        "DEL gate; CACHE.BF.ADD gate real",
        "CACHE.BF.MADD gate a b c d",
        "COPY gate copy; RENAME copy gate",
        "DEBUG RELOAD",
        &demotion,
    ];
    for mishap in mishaps {
        reserve(&mut client);
        let token = build(&mut client, "gate");
        client.must(mishap);
        client.expect(&format!("CACHE.BF.READY gate TOKEN {token}"), "nil");
        assert!(!is_trusted(&mut client, "gate"), "{mishap}");
    }
}

#[test]
fn the_mark_follows_the_filter_itself_and_no_copy_of_it() {
    let server = Server::start();
    let mut client = server.client();
    reserve(&mut client);
    let digest = client.digest();
    let token = build(&mut client, "gate");
    assert_eq!(client.digest(), digest);
    let dump = client.run("DUMP gate");
    assert!(!client.call(&[b"RESTORE", b"restored", b"0", dump.bytes()]).is_error());
    scan_dump(&mut client, "gate")
        .iter()
        .for_each(|chunk| assert_eq!(load_chunk(&mut client, "loaded", chunk), "OK"));
    client.must("COPY gate copied");
    for copy in ["restored", "loaded", "copied"] {
        client.expect(&format!("CACHE.BF.READY {copy} TOKEN {token}"), "nil");
        assert!(!is_trusted(&mut client, copy), "{copy}");
    }
    for step in
        ["RENAME gate moved", "MOVE moved 1; SELECT 1", "SWAPDB 1 2; SELECT 2", "CACHE.BF.ADD moved more"]
    {
        client.must(step);
        assert!(is_trusted(&mut client, "moved"), "{step}");
    }
}

#[test]
fn no_replica_has_a_mark_and_no_failover_carries_it() {
    let server = Server::start();
    let (replica, mut client) = (server.replica("replica-read-only no"), server.client());
    reserve(&mut client);
    client.must("CACHE.BF.READY gate");
    let token = build(&mut client, "gate");
    server.wait_for_replica(&replica);
    let mut successor = replica.client();
    successor.expect("CACHE.BF.ISREADY gate", "0");
    let early = successor.run("CACHE.BF.BUILD gate").text();
    successor.expect(&format!("CACHE.BF.READY gate TOKEN {early}"), "nil");

    client.must("FAILOVER");
    replica.wait_for_replica(&server);
    for token in [&token, &early] {
        successor.expect(&format!("CACHE.BF.READY gate TOKEN {token}"), "nil");
    }
    assert!(!is_trusted(&mut successor, "gate"));
    successor.must("FAILOVER");
    server.wait_for_replica(&replica);
    assert!(!is_trusted(&mut server.client(), "gate"));
}

#[test]
fn a_bitmap_that_may_have_lost_an_add_is_not_marked_and_loses_its_mark() {
    let server = Server::start();
    let (replica, mut client) = (server.replica(""), server.client());
    let demotion = format!("REPLICAOF 127.0.0.1 {}; REPLICAOF NO ONE", crate::harness::free_port());
    for mishap in [
        "DEL gate",
        "SET gate x",
        "BITOP NOT gate gate",
        "COPY gate older; COPY older gate REPLACE",
        "RENAME gate other; RENAME other gate",
        "PEXPIREAT gate 1",
        "FLUSHDB",
        "SWAPDB 0 1",
        "DEBUG RELOAD",
        &demotion,
    ] {
        for is_marked in [false, true] {
            let token = client.must("FLUSHALL; CACHE.BF.BUILD gate BITMAP").text();
            let ready = format!("CACHE.BF.READY gate TOKEN {token}");
            client.must("SETBIT gate 7 1; EXPIRE gate 500");
            if is_marked {
                client.expect(&ready, "OK");
                client.expect(&ready, "OK");
                assert!(is_trusted(&mut client, "gate") && client.run("GETBIT gate 0").int() == 1);
                server.assert_replica_matches(&replica);
            }
            client.must(&format!("{mishap}; SETBIT gate 8 1; CACHE.BF.BUILD gate"));
            client.expect(&ready, "nil");
            assert!(!is_trusted(&mut client, "gate"), "{mishap}");
        }
    }
}

#[test]
fn build_creates_the_gate_and_one_caller_is_its_builder() {
    let server = Server::start();
    let (replica, mut client) = (server.replica(""), server.client());
    for (kind, add) in [("CAPACITY 50 ERROR 1e-9", "CACHE.BF.ADD gate 7"), ("BITMAP", "SETBIT gate 7 1")] {
        let claim = format!("CACHE.BF.BUILD gate {kind} CLAIM 9m");
        let token = client.must(&format!("FLUSHALL; {claim}")).text();
        client.expect(&claim, "nil");
        client.expect(&format!("{claim} TOKEN {token}"), &token);
        client.must(&format!("CACHE.BF.BUILD gate CLAIM 0 TOKEN {token}"));
        let successor = client.run(&claim).text();
        client.expect(&format!("{claim} TOKEN {token}"), "nil");
        let token = successor;

        client.expect("DEL gate", "1");
        client.expect(&format!("{claim} TOKEN {token}"), "nil");
        let token = client.run(&claim).text();
        client.must(add);
        client.expect(&format!("CACHE.BF.READY gate TOKEN {token}"), "OK");
        client.expect(&claim, "nil");
        assert!(is_trusted(&mut client, "gate"));
        server.assert_replica_matches(&replica);
    }
}

#[test]
fn the_primary_announces_a_mark_and_its_loss() {
    let server = Server::with("notify-keyspace-events Kd");
    let mut subscriber = server.client_speaking(2);
    subscriber.run("SUBSCRIBE __keyspace@0__:k");
    server.client().must("CACHE.BF.RESERVE k 1e-9 1 NONSCALING; CACHE.BF.READY k; CACHE.BF.MADD k a b");
    let events = [(); 4].map(|()| subscriber.receive().list()[2].text());
    assert_eq!(events, ["cache.bf.reserve", "cache.bf.ready", "cache.bf.add", "cache.bf.unready"]);
}

#[test]
fn unready_takes_the_mark_and_leaves_the_items() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.BF.ADD filter 1; SETBIT bitmap 1 1");
    for gate in ["filter", "bitmap"] {
        let token = build(&mut client, gate);
        client.expect(&format!("CACHE.BF.UNREADY {gate}"), "1");
        client.expect(&format!("CACHE.BF.UNREADY {gate}"), "0");
        client.expect(&format!("CACHE.BF.READY {gate} TOKEN {token}"), "nil");
        assert!(!is_trusted(&mut client, gate));
        build(&mut client, gate);
        client.expect(&format!("CACHE.GATE {gate} 1"), "present");
    }
    client.expect("CACHE.BF.UNREADY missing", "0");
}
