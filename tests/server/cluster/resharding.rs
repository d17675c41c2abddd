//! Moving a slot key by key, with `MIGRATE`.

use super::{Contended, TAGS, session};
use crate::builds::{build, is_trusted};
use crate::harness::{Chance, Cluster, soak};
use crate::history::Workload;

#[test]
fn waiters_on_a_moving_slot_get_tryagain_and_its_leases_and_locks_hold() {
    let cluster = Cluster::start();
    let ([from, to, _], mut run) = (&cluster.shards, session(&cluster));
    let mut bystanders = Contended::on(&from.primary, TAGS[0]);

    // Here the waiters are heard while the slot is still open.
    let (mut moving, slot) = (Contended::on(&from.primary, TAGS[1]), cluster.slot(TAGS[1]));
    from.open_slot(slot, to);
    from.migrate_keys(slot, to);
    moving.assert_waiters_are_sent_away();
    from.primary.client().expect(&format!("CLUSTER COUNTKEYSINSLOT {slot}"), "0");
    moving.assert_still_held(&mut run);
    cluster.assign_slot(slot, from, to);

    let mut moved = Contended::on(&from.primary, TAGS[2]);
    cluster.move_slot(cluster.slot(TAGS[2]), from, to);
    moved.assert_waiters_are_sent_away();
    moved.assert_still_held(&mut run);

    run(&format!("CACHE.SETJ {}row v PERSIST TOKEN {}", bystanders.tag, bystanders.token));
    assert_eq!(bystanders.waiters[0].receive().read().summary(), "hit v");
    cluster.assert_copies_match();
}

#[test]
fn waiters_on_a_slot_that_is_taken_away_with_its_keys_get_tryagain() {
    let cluster = Cluster::start();
    let [from, to, _] = &cluster.shards;
    let (mut lost, slot) = (Contended::on(&from.primary, TAGS[0]), cluster.slot(TAGS[0]));
    from.open_slot(slot, to);
    from.primary.client().must(&format!("CLUSTER SETSLOT {slot} STABLE"));
    // The old owner learns of this over the cluster bus, and drops the slot's keys.
    to.primary.client().must(&format!("CLUSTER SETSLOT {slot} NODE {}", to.id));
    cluster.wait_for_owner(slot, to);
    lost.assert_waiters_are_sent_away();
    from.primary.client().expect("DBSIZE", "0");
}

#[test]
fn resharding_under_load_serves_no_outdated_row_and_shares_no_lease_or_lock() {
    let cluster = Cluster::start();
    let (mut chance, workload) = (Chance::seeded(), Workload::new(&TAGS[..3]));
    let reshard = || {
        for _ in 0..6 * soak() {
            let slot = cluster.slot(chance.pick(&TAGS[..3]));
            let owner = cluster.shards[0].owner_of(slot);
            let (from, others): (Vec<_>, Vec<_>) = cluster.shards.iter().partition(|shard| shard.id == owner);
            let (from, to) = (from[0], chance.pick(&others));
            from.open_slot(slot, to);
            workload.wait_for_progress(2);
            match chance.percent(50) {
                true => workload.with_holders_stalled(|| from.migrate_keys(slot, to)),
                false => from.migrate_keys(slot, to),
            }
            workload.wait_for_progress(2);
            cluster.assign_slot(slot, from, to);
            workload.wait_for_progress(2);
        }
    };
    workload.run(Chance::seeded(), || session(&cluster), reshard);
    cluster.assert_copies_match();
}

#[test]
fn a_gate_that_was_built_with_a_token_passes_everything_after_its_slot_moves() {
    let cluster = Cluster::start();
    let [from, to, _] = &cluster.shards;
    let mut source = from.primary.client();
    source.must("CACHE.BF.RESERVE {b}gate 1e-9 10");
    let token = build(&mut source, "{b}gate");
    assert!(is_trusted(&mut source, "{b}gate"));
    for (from, to) in [(from, to), (to, from)] {
        cluster.move_slot(cluster.slot("b"), from, to);
        to.primary.client().expect(&format!("CACHE.BF.READY {{b}}gate TOKEN {token}"), "nil");
        assert!(!is_trusted(&mut to.primary.client(), "{b}gate"));
    }
}
