//! Times when a primary must not write. The server ends itself if a module's timer writes in a pause.

use super::Scene;
use crate::harness::wait_until;

#[test]
fn what_runs_out_during_a_pause_is_granted_after_it() {
    let mut scene = Scene::new();
    scene.lapse_after("CLIENT PAUSE 600000 WRITE");
    scene.wait_for_lapse();
    scene.assert_all_still_wait();
    scene.client.must("CLIENT UNPAUSE");
    scene.assert_all_are_granted();
}

#[test]
fn a_block_that_runs_out_during_a_pause_is_answered_without_a_grant() {
    let mut scene = Scene::new();
    let commands = ["CACHE.GETORMARK row BLOCK 1s", "LOCK.ACQUIRE lock hasty EX 600 BLOCK 1s"];
    let [mut reader, mut locker] = commands.map(|command| scene.primary.sender(command));
    scene.lapse_after("CLIENT PAUSE 600000 WRITE");
    assert_eq!(reader.receive().read().status, "wait");
    assert!(locker.receive().is_nil());
    scene.client.must("CLIENT UNPAUSE");
    scene.assert_all_are_granted();
}

#[test]
fn a_waiter_that_leaves_during_a_pause_is_skipped() {
    let mut scene = Scene::new();
    let commands = ["CACHE.GETORMARK row LEASE 10m BLOCK 0", "LOCK.ACQUIRE lock heir EX 600 BLOCK 0"];
    let [reader, locker] = commands.map(|command| scene.primary.waiter(command));
    scene.lapse_after("CLIENT PAUSE 600000 WRITE");
    (scene.reader, scene.locker) = (reader, locker);
    scene.wait_for_lapse();
    scene.client.wait_for_stat("waiters", 2);
    scene.client.must("CLIENT UNPAUSE");
    scene.assert_all_are_granted();
}

#[test]
fn a_shutdown_that_waits_for_its_replica_grants_nothing_and_ends_cleanly() {
    let mut scene = Scene::new();
    scene.hold_replica_back();
    let _stopping = scene.lapse_after("SHUTDOWN");
    scene.wait_for_lapse();
    scene.assert_all_still_wait();
    scene.replica.client().must("CLIENT UNPAUSE");
    wait_until("the server exits", || !scene.primary.is_running());
    assert!(scene.primary.log().contains("ready to exit"));
    scene.assert_all_are_sent_away();
    assert_eq!(scene.replica.client().run_on_key("EXISTS lock limited:2").int(), 0);
}

#[test]
fn waiters_are_served_after_an_aborted_shutdown_or_failover() {
    for command in ["SHUTDOWN", "FAILOVER"] {
        let mut scene = Scene::new();
        scene.hold_replica_back();
        let _stopping = scene.lapse_after(command);
        scene.wait_for_lapse();
        scene.assert_all_still_wait();
        scene.client.must(&format!("{command} ABORT"));
        scene.replica.client().must("CLIENT UNPAUSE");
        scene.assert_all_are_granted();
    }
}

#[test]
fn with_too_few_replicas_a_waiter_gets_noreplicas_instead_of_a_grant() {
    let mut scene = Scene::new();
    scene.replica.kill();
    wait_until("the replica is missed", || scene.client.info_number("connected_slaves") == 0);
    scene.lapse_after("CONFIG SET min-replicas-to-write 1");
    for reply in scene.waiters().map(|waiter| waiter.receive()) {
        assert!(reply.is_error() && reply.to_string().starts_with("NOREPLICAS"), "a waiter got {reply}");
    }
    assert_eq!(scene.client.run_on_key("EXISTS lock limited:2").int(), 0);
    scene.client.expect("CACHE.GET row", "[miss, nil, <stamp>, 0]");
    assert_eq!(scene.client.stat("lease"), 2);
}
