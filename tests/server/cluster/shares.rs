//! `CLUSTERWIDE` on three primaries.

use crate::harness::{Cluster, Server, free_port, wait_until};

const POLICIES: &[u8] = b"'' CONCURRENT 16384 CLUSTERWIDE; {b}inherited; {b}own CONCURRENT 9; \
    {b}few CONCURRENT 30 CLUSTERWIDE; {b}burst RATE 1 BURST 60 CLUSTERWIDE";

fn limit(node: &Server, prefix: &str) -> i64 {
    node.client().call(&[b"CACHE.STATS", prefix.as_bytes()]).field("concurrent_limit").int()
}

fn leases_granted(node: &Server, prefix: &str) -> usize {
    let reads = node.client().must_all((0..100).map(|id| format!("CACHE.GETORMARK {prefix}{id} LEASE 9m")));
    reads.iter().filter(|reply| reply.read().token.is_some()).count()
}

#[test]
fn each_primary_takes_its_share_and_follows_a_resharding_and_a_failover() {
    let cluster = Cluster::start();
    for node in cluster.shards.iter().flat_map(|shard| [&shard.primary, &shard.replica]) {
        node.client().call(&[b"CONFIG", b"SET", b"cacheguard.policies", POLICIES]);
    }
    let [first, second, _] = &cluster.shards;
    let shares = || cluster.shards.each_ref().map(|shard| limit(&shard.primary, ""));
    assert_eq!(shares(), [5461, 5462, 5461]);
    assert_eq!(["{b}inherited", "{b}own"].map(|prefix| limit(&first.primary, prefix)), [5461, 9]);
    assert!((20..30).contains(&leases_granted(&first.primary, "{b}burst")));
    assert_eq!(leases_granted(&first.primary, "{b}few"), 10);

    // One more slot takes the first shard's share of 30 just past 10.
    let mut queued = first.primary.waiter("CACHE.GETORMARK {b}few:queued BLOCK 0");
    (6000..6003).for_each(|slot| cluster.move_slot(slot, second, first));
    assert_eq!(queued.receive().read().status, "lease");
    wait_until("the shares have followed", || shares() == [5464, 5459, 5461]);

    first.primary.wait_for_replica(&first.replica);
    wait_until("the replica knows", || limit(&first.replica, "") == 5464);
    first.replica.client().must("CLUSTER FAILOVER TAKEOVER");
    first.replica.client().let_pass(1200);
    assert_eq!(leases_granted(&first.replica, "{b}few:new"), 11);
}

#[test]
fn a_node_has_one_permit_without_slots_and_all_if_it_cannot_learn_them() {
    for (config, expected) in [("", 1), ("rename-command CLUSTER \"\"", 30)] {
        let node = Server::with(&format!("cluster-enabled yes\ncluster-port {}\n{config}", free_port()));
        node.client().must("CACHE.POLICY SET a CONCURRENT 30 CLUSTERWIDE");
        assert_eq!(limit(&node, "a"), expected);
    }
}
