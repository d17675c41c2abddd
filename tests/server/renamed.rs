//! Servers on which `rename-command` has taken away commands that the module would otherwise use.

use crate::filters::count_true;
use crate::harness::{Server, free_port, library, released_libraries, wait_until};

const RENAMED: &str = "rename-command DEL other-del\nrename-command SET \"\"\nrename-command PEXPIREAT \"\"
    rename-command PERSIST \"\"\nrename-command UNLINK \"\"\nrename-command EXISTS \"\"";

#[test]
fn every_effect_reaches_the_aof_and_a_replica() {
    let mut server = Server::with(&format!("appendonly yes\nappendfsync always\n{RENAMED}"));
    let replica = server.replica_loading(library(), RENAMED);
    let mut client = server.client();
    client.must(
        "CACHE.SETJ gone old EX 500; CACHE.INVALIDATE gone; CACHE.SETNULL null; CACHE.INVALIDATE null;
         CACHE.SETJ timed v EX 500; CACHE.SETJ endless v PERSIST; CACHE.SETJ longer v EX 500; CACHE.EXPIREJ longer EX 900;
         CACHE.SETJ persisted v EX 500; CACHE.EXPIREJ persisted PERSIST; LOCK.ACQUIRE lock me EX 500;
         LOCK.EXTEND lock me EX 900; CACHE.BF.RESERVE filter 1e-9 2",
    );
    client.expect("DBSIZE", "6");
    count_true(&mut client, "CACHE.BF.MADD filter", 0..20);
    let contents = server.contents();
    server.assert_replica_matches(&replica);
    server.restart();
    assert_eq!(server.contents(), contents);
}

#[test]
fn a_filter_that_is_sent_whole_keeps_its_ttl() {
    let server = Server::start();
    let (replica, mut client) = (server.replica_loading(released_libraries()[0], ""), server.client());
    let dump = client.must("CACHE.BF.RESERVE filter 1e-9 2; DUMP filter");
    let renamed = Server::with(RENAMED);
    let (their_replica, mut other) = (renamed.replica_loading(library(), RENAMED), renamed.client());
    for (primary, replica, client) in
        [(&server, &replica, &mut client), (&renamed, &their_replica, &mut other)]
    {
        client.call(&[b"RESTORE", b"filter", b"500000", dump.bytes(), b"REPLACE"]);
        assert_eq!(count_true(client, "CACHE.BF.MADD filter", 0..20), 20);
        primary.assert_replica_matches(replica);
        assert!(replica.client().run("TTL filter").int() > 0);
    }
}

#[test]
fn waiters_in_a_cluster_are_served_by_the_timer() {
    let server = Server::with(&format!("cluster-enabled yes\ncluster-port {}\n{RENAMED}", free_port()));
    let mut client = server.client();
    client.must("CLUSTER ADDSLOTSRANGE 0 16383");
    wait_until("the cluster is up", || client.run("CLUSTER INFO").text().contains("state:ok"));
    client.lease("k LEASE 9m");
    let mut waiter = server.waiter("CACHE.GETORMARK k BLOCK 0");
    client.must("other-del k");
    assert_eq!(waiter.receive().read().status, "lease");
}
