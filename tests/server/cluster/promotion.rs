//! A shard's replica takes over.

use super::{Contended, TAGS, session};
use crate::harness::{Cluster, Shard, wait_until};

#[test]
fn a_cluster_failover_sends_waiters_away_and_keeps_leases_and_locks() {
    let cluster = Cluster::start();
    let Shard { primary, replica, .. } = &cluster.shards[0];
    let mut contended = Contended::on(primary, TAGS[0]);
    primary.wait_for_replica(replica);
    // It needs no election, which could time out on a busy machine.
    replica.client().must("CLUSTER FAILOVER TAKEOVER");
    contended.waiters.iter_mut().for_each(|waiter| waiter.expect_to_be_sent_away());
    wait_until("the primary is demoted", || primary.client().info("role") == "slave");
    contended.assert_still_held(&mut session(&cluster));
    replica.assert_replica_matches(primary);
}
