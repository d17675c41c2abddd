//! A cluster of three shards, each a primary with an AOF and one replica.

use std::ops::RangeInclusive;

use redis::cluster::{ClusterClientBuilder, ClusterConnection};

use super::ports::free_port;
use super::{PATIENCE, Reply, Server, wait_until};

const SLOTS: [&str; 3] = ["0 5460", "5461 10922", "10923 16383"];

pub struct Shard {
    pub primary: Server,
    pub replica: Server,
    pub id: String,
}

pub struct Cluster {
    pub shards: [Shard; 3],
}

/// Returns the port of its cluster bus too.
fn start_node() -> (Server, u16) {
    let bus = free_port();
    // No node is ever given up for dead just because the machine is busy.
    let config = format!(
        "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout 120000
         cluster-allow-replica-migration no\nappendonly yes\nappendfsync no\nhz 100\nrepl-diskless-sync no"
    );
    (Server::with(&config), bus)
}

impl Cluster {
    pub fn start() -> Self {
        let nodes = [(); 6].map(|()| start_node());
        for (index, (node, _)) in nodes.iter().enumerate() {
            let mut client = node.client();
            client.must(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if index % 2 == 0 {
                client.must(&format!("CLUSTER ADDSLOTSRANGE {}", SLOTS[index / 2]));
            }
            for (other, bus) in &nodes[..index] {
                client.must(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port));
            }
        }
        let mut nodes = nodes.into_iter().map(|(node, _)| node);
        let shards = [(); 3].map(|()| {
            let (primary, replica) = (nodes.next().unwrap(), nodes.next().unwrap());
            let (id, mut client) = (primary.client().run("CLUSTER MYID").text(), replica.client());
            wait_until("the nodes have met", || !client.run(&format!("CLUSTER REPLICATE {id}")).is_error());
            Shard { primary, replica, id }
        });
        for Shard { primary, replica, id } in &shards {
            for mut client in [primary.client(), replica.client()] {
                wait_until("the cluster is up", || client.run("CLUSTER INFO").text().contains("state:ok"));
            }
            primary.wait_for_replica(replica);
            // Until then Valkey takes a failover for a move of its slots to another shard, and stays a primary.
            let mut client = primary.client();
            wait_until("the primary has heard of its replica on the bus", || {
                !client.run(&format!("CLUSTER REPLICAS {id}")).list().is_empty()
            });
        }
        Self { shards }
    }

    /// Follows redirections, and repeats a command that gets `TRYAGAIN`.
    pub fn connection(&self) -> ClusterConnection {
        ClusterClientBuilder::new([format!("redis://127.0.0.1:{}", self.shards[0].primary.port)])
            .retries(5000)
            .retry_wait_formula(10, 1)
            .min_retry_wait(2)
            .max_retry_wait(10)
            .connection_timeout(PATIENCE)
            .response_timeout(PATIENCE)
            .build()
            .and_then(|client| client.get_connection())
            .unwrap()
    }

    pub fn slot(&self, key: &str) -> i64 {
        self.shards[0].primary.client().run(&format!("CLUSTER KEYSLOT {key}")).int()
    }

    /// Moves a slot key by key, as `redis-cli --cluster reshard` does.
    pub fn move_slot(&self, slot: i64, from: &Shard, to: &Shard) {
        from.open_slot(slot, to);
        from.migrate_keys(slot, to);
        self.assign_slot(slot, from, to);
    }

    pub fn assign_slot(&self, slot: i64, from: &Shard, to: &Shard) {
        for shard in [to, from] {
            shard.primary.client().must(&format!("CLUSTER SETSLOT {slot} NODE {}", to.id));
        }
        self.wait_for_owner(slot, to);
    }

    /// Starts the server's own atomic migration.
    pub fn begin_atomic_move(&self, first: i64, last: i64, from: &Shard, to: &Shard) {
        let mut source = from.primary.client();
        match source.is_valkey() {
            true => source.must(&format!("CLUSTER MIGRATESLOTS SLOTSRANGE {first} {last} NODE {}", to.id)),
            false => to.primary.client().must(&format!("CLUSTER MIGRATION IMPORT {first} {last}")),
        };
    }

    pub fn wait_for_owner(&self, slot: i64, owner: &Shard) {
        for shard in &self.shards {
            wait_until("every primary knows the slot's owner", || shard.owner_of(slot) == owner.id);
        }
    }

    pub fn assert_copies_match(&self) {
        for Shard { primary, replica, .. } in &self.shards {
            wait_until("the replica knows its slots", || slot_owners(primary) == slot_owners(replica));
            primary.assert_replica_matches(replica);
            primary.assert_aof_matches();
        }
    }
}

impl Shard {
    pub fn open_slot(&self, slot: i64, to: &Self) {
        to.primary.client().must(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id));
        self.primary.client().must(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", to.id));
    }

    pub fn migrate_keys(&self, slot: i64, to: &Self) {
        let mut source = self.primary.client();
        while let Some(key) = source.run(&format!("CLUSTER GETKEYSINSLOT {slot} 1")).list().pop() {
            source.must(&format!("MIGRATE 127.0.0.1 {} {key} 0 60000", to.primary.port));
        }
    }

    /// The id of the node that this shard's primary takes to own the slot.
    pub fn owner_of(&self, slot: i64) -> String {
        let range = slot_owners(&self.primary).into_iter().find(|(slots, _)| slots.contains(&slot));
        range.map_or(String::new(), |(_, id)| id)
    }
}

fn slot_owners(node: &Server) -> Vec<(RangeInclusive<i64>, String)> {
    let ranges = node.client_speaking(2).run("CLUSTER SLOTS").list();
    ranges.iter().map(Reply::list).map(|it| (it[0].int()..=it[1].int(), it[2].list()[2].text())).collect()
}
