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
        client.must(&format!("DEL {gate}:row; CACHE.GETORMARKIF {gate}:row {gate} absent")).read().status;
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
    assert!(is_trusted(&mut client, "gate"));
    client.must("SAVE; CACHE.BF.ADD gate lost");
    server.restart();

    let mut client = server.client();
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
fn the_mark_replaces_a_plain_one_on_replicas_too_and_no_failover_carries_it() {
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
