//! A primary and its replica change places.

use super::Scene;
use crate::harness::wait_until;

#[test]
fn failover_sends_waiters_away_and_keeps_leases_and_locks() {
    let mut scene = Scene::new();
    scene.client.must("FAILOVER");
    scene.assert_all_are_sent_away();
    scene.replica.wait_for_replica(&scene.primary);
    scene.assert_carried_over_to(&scene.replica);
    scene.replica.assert_replica_matches(&scene.primary);
    assert_eq!(scene.primary.client().stat("waiters"), 0);
}

#[test]
fn what_runs_out_during_a_failover_is_granted_only_by_the_new_primary() {
    let mut scene = Scene::new();
    scene.hold_replica_back();
    scene.lapse_after("FAILOVER");
    scene.wait_for_lapse();
    scene.assert_all_still_wait();
    let mut heir = scene.replica.client();
    heir.must("CLIENT UNPAUSE");
    scene.assert_all_are_sent_away();
    wait_until("the replica is promoted", || heir.info("role") == "master");
    assert!(heir.run("LOCK.ACQUIRE lock other EX 600").int() > scene.fence);
    assert_eq!(heir.read("row").status, "lease");
    scene.replica.assert_replica_matches(&scene.primary);
}

#[test]
fn a_primary_demoted_by_replicaof_grants_nothing_until_it_is_promoted_again() {
    let mut scene = Scene::new();
    scene.replica.client().must("REPLICAOF NO ONE");
    // Writable, so that only the module's own care keeps its timer from writing.
    scene.client.must("CONFIG SET replica-read-only no");
    scene.lapse_after(&format!("REPLICAOF 127.0.0.1 {}", scene.replica.port));
    scene.assert_all_are_sent_away();
    scene.replica.assert_replica_matches(&scene.primary);
    assert_eq!(scene.client.stat("lease"), 2);
    scene.client.must("REPLICAOF NO ONE");
    scene.assert_carried_over_to(&scene.primary);
}
