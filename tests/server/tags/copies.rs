//! Tagged values on replicas, in files and in payloads.

use super::{at_once, seen};
use crate::harness::{Client, Cluster, Server, wait_until};

const KINDS: &str = "CACHE.SETJ hard v PERSIST TAGS 2 h x; CACHE.SETJ soft v PERSIST TAGS 1 s;
    CACHE.SETJ lagging v PERSIST TAGS 1 l; CACHE.SETJ kept v PERSIST TAGS 1 x";
const INVALIDATIONS: &str =
    "CACHE.INVALIDATETAG h; CACHE.INVALIDATETAG s SOFT 1h; CACHE.INVALIDATETAG l LAG 9m";

/// The sweep can't write then, though the transaction that begins it can.
fn invalidate_without_a_sweep(client: &mut Client) {
    client.must(KINDS);
    at_once(client, &format!("{INVALIDATIONS}; CONFIG SET min-replicas-to-write 9"));
    assert_eq!(client.stat("tags_unswept"), 3);
}

fn assert_invalidated(client: &mut Client) {
    let reads = ["hard", "soft", "lagging", "kept"].map(|key| seen(client, key));
    assert_eq!(reads, ["miss", "stale v", "miss", "hit v"]);
    assert!(client.run("CACHE.INSPECT lagging").field("lag_ms").int() > 0);
}

fn assert_gets_swept(client: &mut Client) {
    assert_invalidated(client);
    client.wait_for_stat("tags_unswept", 0);
    assert_invalidated(client);
    assert_eq!(
        ["hard", "soft", "kept"].map(|key| client.run_on_key(&format!("PTTL {key}")).int().min(1)),
        [-2, 1, -1]
    );
}

#[test]
fn a_replica_sees_it_before_the_sweep_and_sweeps_once_it_is_promoted() {
    let mut primary = Server::start();
    let in_db_3 = |server: &Server| {
        let mut client = server.client();
        client.must("SELECT 3");
        client
    };
    let follower = primary.replica("");
    invalidate_without_a_sweep(&mut in_db_3(&primary));
    let latecomers =
        ["repl-diskless-load disabled", "repl-diskless-load swapdb"].map(|it| primary.replica(it));
    primary.wait_for_replica(&follower);
    primary.kill();
    for replica in latecomers.iter().chain([&follower]) {
        let mut client = in_db_3(replica);
        assert_invalidated(&mut client);
        client.must("REPLICAOF NO ONE");
        assert_gets_swept(&mut client);
        client.expect("CACHE.INVALIDATETAG x", "1");
    }
}

#[test]
fn what_is_saved_before_the_sweep_loads_as_invalidated_and_is_swept_then() {
    let aof = "appendonly yes\nappendfsync always";
    for (config, save) in [
        ("", (|client| drop(client.must("SAVE"))) as fn(&mut Client)),
        (aof, |_| {}),
        (aof, Client::rewrite_aof),
        (&format!("{aof}\naof-use-rdb-preamble no"), Client::rewrite_aof),
    ] {
        let mut server = Server::with(config);
        let mut client = server.client();
        invalidate_without_a_sweep(&mut client);
        save(&mut client);
        server.restart();
        assert_gets_swept(&mut server.client());
    }
}

#[test]
fn the_sweep_waits_out_a_pause_and_then_reaches_the_replica_and_the_aof() {
    let primary = Server::with("appendonly yes\nappendfsync no");
    let (replica, mut client) = (primary.replica(""), primary.client());
    client.must(KINDS);
    at_once(&mut client, &format!("{INVALIDATIONS}; CLIENT PAUSE 600000 WRITE"));
    client.let_pass(250);
    assert_invalidated(&mut client);
    client.expect("DBSIZE", "4");
    client.must("CLIENT UNPAUSE");
    assert_gets_swept(&mut client);
    primary.assert_replica_matches(&replica);
    primary.assert_aof_matches();
    assert_eq!(replica.client().stat("tags_unswept"), 0);
}

#[test]
fn a_restored_value_is_a_miss_if_the_node_remembers_a_later_invalidation() {
    let [source, target] = [(); 2].map(|()| Server::with("appendonly yes\nappendfsync no"));
    let (replica, mut from, mut to) = (target.replica(""), source.client(), target.client());
    let token = from.lease("slow LEASE 9m");
    from.must("CACHE.SETJ early v PERSIST TAGS 1 t; CACHE.SETJ dumped v PERSIST TAGS 1 d");
    to.must("CACHE.INVALIDATETAG t");
    from.must(&format!(
        "CACHE.SETJ slow v PERSIST TOKEN {token} TAGS 1 t; CACHE.SETJ late v PERSIST TAGS 1 t"
    ));
    let dumps = at_once(&mut from, "CACHE.INVALIDATETAG d; DUMP early; DUMP slow; DUMP dumped; DUMP late");
    let keys = ["early", "slow", "dumped", "late"];
    for (key, dump) in keys.iter().zip(&dumps[1..]) {
        to.call(&[b"RESTORE", key.as_bytes(), b"0", dump.bytes()]);
    }
    target.wait_for_replica(&replica);
    for client in [&mut to, &mut replica.client()] {
        assert_eq!(keys.map(|key| seen(client, key)), ["miss", "miss", "miss", "hit v"]);
    }
    wait_until("the misses are removed", || to.run("DBSIZE").int() == 1);
    target.assert_replica_matches(&replica);
    target.assert_aof_matches();
    to.expect("CACHE.INVALIDATETAG t", "1");
}

/// The invalidation reaches the new owner before the keys do, and the old one after they have left.
fn assert_no_key_slips_between_two_calls(move_keys: impl Fn(&Cluster, &mut dyn FnMut())) {
    let cluster = Cluster::start();
    let [mut from, mut to] = [0, 1].map(|shard| cluster.shards[shard].primary.client());
    let [late, loading] = ["late", "loading"].map(|key| from.lease(&format!("{{b}}{key} LEASE 9m")));
    from.must("CACHE.SETJ {b}stored v EX 600 TAGS 1 t; CACHE.SETJ {b}kept v EX 600 TAGS 1 other");
    move_keys(&cluster, &mut || {
        to.must("CACHE.INVALIDATETAG t");
        from.must(&format!(
            "CACHE.SETJ {{b}}late v PERSIST TOKEN {late} TAGS 1 t; CACHE.EXPIREJ {{b}}stored EX 900"
        ));
    });
    from.must("CACHE.INVALIDATETAG t");
    to.expect(&format!("CACHE.SETJ {{b}}loading v PERSIST TOKEN {loading} TAGS 1 t"), "nil");
    assert_eq!(["{b}stored", "{b}late", "{b}kept"].map(|key| seen(&mut to, key)), ["miss", "miss", "hit v"]);
    to.wait_for_stat("tagged_keys", 1);
    from.wait_for_stat("tagged_keys", 0);
    cluster.shards[1].primary.assert_replica_matches(&cluster.shards[1].replica);
    to.expect("CACHE.INVALIDATETAG other", "1");
}

#[test]
fn no_key_slips_between_two_nodes_calls_by_migrate() {
    assert_no_key_slips_between_two_calls(|cluster, meanwhile| {
        meanwhile();
        cluster.move_slot(cluster.slot("b"), &cluster.shards[0], &cluster.shards[1]);
    });
}

#[test]
#[ignore = "needs Redis 8.4 or Valkey 9; make test runs it there"]
fn no_key_slips_between_two_nodes_calls_by_an_atomic_move() {
    assert_no_key_slips_between_two_calls(|cluster, meanwhile| {
        let ([from, to, _], slot) = (&cluster.shards, cluster.slot("b"));
        let mut source = from.primary.client();
        // The snapshot takes seconds, so that the writes travel in the stream after it.
        source.must("CONFIG SET rdb-key-save-delay 500000");
        let forks = source.info_number("total_forks");
        cluster.begin_atomic_move(slot, slot, from, to);
        wait_until("the snapshot starts", || source.info_number("total_forks") > forks);
        meanwhile();
        cluster.wait_for_owner(slot, to);
    });
}
