//! Once a tag's invalidation has returned on every primary, no later read gets a listing loaded before it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::listings::{Links, Listings};
use crate::cluster::{self, LAST_MOVED, TAGS};
use crate::harness::{Cluster, Server, soak, wait_until};
use crate::history::session;

fn links_to(primary: &Server) -> Links {
    Links { routed: session(primary), primaries: vec![session(primary)] }
}

fn links_to_cluster(cluster: &Cluster) -> Links {
    let primaries = cluster.shards.iter().map(|shard| session(&shard.primary)).collect();
    Links { routed: cluster::session(cluster), primaries }
}

#[test]
fn under_load_no_outdated_listing_is_served_or_relayed() {
    let primary = Server::unswept("appendonly yes\nappendfsync no");
    let (replica, listings, mut observer) = (primary.replica(""), Listings::default(), primary.client());
    listings.run(
        &TAGS[..2],
        || links_to(&primary),
        || {
            listings.wait_for_progress(60 * soak());
            wait_until("some fills have been relayed", || observer.stat("relayed") >= 20);
        },
    );
    observer.wait_for_stat("tags_unswept", 0);
    primary.assert_replica_matches(&replica);
    primary.assert_aof_matches();
}

#[test]
fn under_load_no_outdated_listing_is_served_after_a_failover() {
    let first = Server::start();
    let (nodes, current) = ([first.replica(""), first], AtomicUsize::new(1));
    let listings = Listings::default();
    listings.run(
        &TAGS,
        || links_to(&nodes[current.load(SeqCst)]),
        || {
            for _ in 0..6 * soak() {
                listings.wait_for_progress(5);
                let (old, new) = (&nodes[current.load(SeqCst)], &nodes[1 - current.load(SeqCst)]);
                let _held = listings.between_primaries();
                old.wait_for_replica(new);
                new.client().must("REPLICAOF NO ONE");
                old.client().must(&format!("REPLICAOF 127.0.0.1 {}", new.port));
                current.fetch_xor(1, SeqCst);
            }
            listings.wait_for_progress(5);
        },
    );
}

fn while_slots_move(move_slots: impl Fn(&Cluster, &Listings, [usize; 2])) {
    let (cluster, listings) = (Cluster::start(), Listings::default());
    listings.run(
        &TAGS[..2],
        || links_to_cluster(&cluster),
        || {
            for turn in 0..9 * soak() as usize {
                listings.wait_for_progress(2);
                move_slots(&cluster, &listings, [turn % 3, (turn + 1) % 3]);
            }
            listings.wait_for_progress(2);
        },
    );
    for shard in &cluster.shards {
        shard.primary.client().wait_for_stat("tags_unswept", 0);
        shard.primary.assert_replica_matches(&shard.replica);
    }
}

#[test]
fn under_load_no_outdated_listing_is_served_while_keys_migrate() {
    while_slots_move(|cluster, listings, shards| {
        let [from, to] = shards.map(|shard| &cluster.shards[shard]);
        for slot in TAGS[..2].iter().map(|tag| cluster.slot(tag)) {
            from.open_slot(slot, to);
            from.migrate_keys(slot, to);
            listings.wait_for_progress(1);
            cluster.assign_slot(slot, from, to);
        }
    });
}

#[test]
#[ignore = "needs Redis 8.4 or Valkey 9; make test runs it there"]
fn under_load_no_outdated_listing_is_served_while_slots_move_atomically() {
    while_slots_move(|cluster, _, shards| {
        let [from, to] = shards.map(|shard| &cluster.shards[shard]);
        cluster.begin_atomic_move(0, LAST_MOVED, from, to);
        cluster.wait_for_owner(0, to);
    });
}
