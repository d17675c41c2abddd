//! `MOVE` and `COPY ... DB`. If a module hears the wrong keyspace events, Valkey 9.1 leaves their client in the
//! other database, and its replica diverges. The module subscribes once it has lock waiters or queued readers.

use super::Scene;
use crate::harness::Server;

fn assert_moves_and_copies_replicate(primary: &Server, replica: &Server, name: &str) {
    let mut client = primary.client();
    for write in
        ["SET @ v", "CACHE.SETJ @ v EX 600 STALE 1h", "CACHE.GETORMARK @ LEASE 10m", "CACHE.BF.ADD @ x"]
    {
        for transfer in ["MOVE @ 1", "COPY @ @ DB 1", "COPY @ @ DB 1 REPLACE"] {
            client.must(&format!("SELECT 1; DEL @; SELECT 0; DEL @; {write}").replace('@', name));
            client.expect(&transfer.replace('@', name), "1");
            assert!(client.run("CLIENT INFO").text().contains(" db=0 "), "{write}; {transfer}");
            client.must(&format!("INCR {name}:after"));
        }
    }
    primary.assert_replica_matches(replica);
}

#[test]
fn move_and_copy_stay_in_their_database_with_waiters_present_or_past() {
    let mut scene = Scene::new();
    assert_moves_and_copies_replicate(&scene.primary, &scene.replica, "present");
    scene.lapse_after("PING");
    scene.assert_all_are_granted();
    assert_moves_and_copies_replicate(&scene.primary, &scene.replica, "past");
    // Now it is the replica that has had waiters.
    scene.client.must("FAILOVER");
    scene.replica.wait_for_replica(&scene.primary);
    assert_moves_and_copies_replicate(&scene.replica, &scene.primary, "demoted");
}

#[test]
fn move_and_copy_wake_the_waiters_of_both_databases() {
    let mut scene = Scene::new();
    if scene.client.is_valkey() {
        // The module can't subscribe to these events there, and leaves a copied key to the sweep. Setting the
        // policy makes the waiters take up the new interval.
        scene.client.must("CONFIG SET cacheguard.sweep-ms 200; CACHE.POLICY SET limited:");
    }
    scene.client.must("MOVE lock 1; MOVE row 1; SELECT 1; SET v copied; COPY v limited:2 DB 0");
    assert!(scene.locker.receive().int() > scene.fence);
    assert_eq!(scene.reader.receive().read().status, "lease");
    assert_eq!(scene.queued.receive().read().summary(), "hit copied");
    scene.client.expect("GET lock", "holder");
    scene.primary.assert_replica_matches(&scene.replica);
    scene.primary.assert_aof_matches();
}
