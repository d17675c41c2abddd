//! Grants by the module's timer, which serves many slots at once, and the servers' atomic slot migration.

use super::{Contended, LAST_MOVED, TAGS, session};
use crate::builds::{build, is_trusted};
use crate::harness::{Chance, Client, Cluster, Server, soak, wait_until};
use crate::history::Workload;

/// Makes one run of the timer grant a lease and a lock in each of the slots. Returns the leases' keys and tokens.
fn grant_by_timer(server: &Server, name: &str) -> Vec<(String, String)> {
    let mut client = server.client();
    let keys = TAGS.map(|tag| format!("{{{tag}}}{name}"));
    let mut waiters = keys.each_ref().map(|key| {
        client.must(&format!("CACHE.GETORMARK {key} LEASE 10m; LOCK.ACQUIRE {key}:lock holder EX 600"));
        let reader = server.waiter(&format!("CACHE.GETORMARK {key} LEASE 10m BLOCK 0"));
        (reader, server.waiter(&format!("LOCK.ACQUIRE {key}:lock heir EX 600 BLOCK 0")))
    });
    client.must_all(keys.iter().map(|key| format!("DEL {key} {key}:lock")));
    let tokens = waiters.iter_mut().map(|(reader, heir): &mut (Client, Client)| {
        assert!(heir.receive().int() > 0);
        reader.receive().read().token.unwrap()
    });
    keys.into_iter().zip(tokens).collect()
}

fn assert_grants_hold(cluster: &Cluster, grants: &[(String, String)]) {
    let mut run = session(cluster);
    for (key, token) in grants {
        assert_eq!(run(&format!("CACHE.SETJ {key} v PERSIST TOKEN {token}")).to_string(), "-1", "{key}");
        assert_eq!(run(&format!("LOCK.RELEASE {key}:lock heir")).int(), 1, "{key}");
    }
}

#[test]
fn grants_in_several_slots_by_one_timer_run_reach_the_replica_and_the_aof() {
    let cluster = Cluster::start();
    let grants = grant_by_timer(&cluster.shards[0].primary, "row");
    cluster.assert_copies_match();
    let mut replica = cluster.shards[0].replica.client();
    for tag in TAGS {
        replica.expect(&format!("CLUSTER COUNTKEYSINSLOT {}", cluster.slot(tag)), "2");
    }
    assert_grants_hold(&cluster, &grants);
}

#[test]
#[ignore = "needs Redis 8.4 or Valkey 9; make test runs it there"]
fn an_atomic_move_carries_entries_filters_and_the_writes_made_during_it() {
    let cluster = Cluster::start();
    let ([from, to, _], mut run) = (&cluster.shards, session(&cluster));
    let mut source = from.primary.client();
    let mut contended = Contended::on(&from.primary, TAGS[0]);
    source.must(
        "CACHE.SETJ {b}fresh v EX 600 STALE 1h; CACHE.SETNULL {b}null EX 200; SET {f}stale v;
         CACHE.INVALIDATE {f}stale SOFT 1h; CACHE.BF.RESERVE {b}gate 1e-9 20; CACHE.BF.ADD {b}gate before;
         CACHE.BF.READY {b}gate; CACHE.BF.RESERVE {f}built 1e-9 2",
    );
    build(&mut source, "{f}built");
    let kept = ["{b}fresh", "{b}null", "{f}stale"];
    let look = |client: &mut Client| {
        kept.map(|key| [client.run(&format!("DUMP {key}")), client.run_on_key(&format!("PEXPIRETIME {key}"))])
    };
    let before = look(&mut source);

    // The snapshot takes seconds, so that what follows travels in the stream after it.
    source.must("CONFIG SET rdb-key-save-delay 200000");
    let forks = source.info_number("total_forks");
    cluster.begin_atomic_move(0, LAST_MOVED, from, to);
    wait_until("the snapshot starts", || source.info_number("total_forks") > forks);
    let grants = grant_by_timer(&from.primary, "during");
    let mut added = 0;
    wait_until("the slots have moved", || {
        added += 1;
        run(&format!("CACHE.BF.ADD {{b}}gate {added}"));
        run(&format!("CACHE.BF.ADD {{f}}built {added}"));
        run(&format!("CACHE.SETJ {{f}}count {added} EX 600 STALE 1h"));
        from.owner_of(0) == to.id
    });
    cluster.wait_for_owner(0, to);

    contended.assert_waiters_are_sent_away();
    contended.assert_still_held(&mut run);
    assert_grants_hold(&cluster, &grants);
    let mut target = to.primary.client();
    assert_eq!(look(&mut target), before);
    assert_eq!(target.read("{f}count").summary(), format!("hit {added}"));
    assert!(!is_trusted(&mut target, "{f}built"));
    target.expect("CACHE.BF.CARD {f}built", &added.to_string());
    for item in (1..=added).map(|item| item.to_string()).chain(["before".into()]) {
        target.expect(&format!("CACHE.BF.EXISTS {{b}}gate {item}"), "1");
    }
    target.expect("CACHE.GATE {b}gate ghost", "unready");
    target.must("CACHE.BF.READY {b}gate");
    target.expect("CACHE.GETORMARKIF {b}ghost {b}gate ghost", "[null, nil, nil, 0]");
    cluster.assert_copies_match();
}

#[test]
#[ignore = "needs Redis 8.4 or Valkey 9; make test runs it there"]
fn atomic_moves_under_load_serve_no_outdated_row_and_share_no_lease_or_lock() {
    let cluster = Cluster::start();
    let workload = Workload::new(&TAGS);
    let reshard = || {
        for turn in 0..3 * soak() as usize {
            let (from, to) = (&cluster.shards[turn % 3], &cluster.shards[(turn + 1) % 3]);
            workload.wait_for_progress(10);
            cluster.begin_atomic_move(0, LAST_MOVED, from, to);
            cluster.wait_for_owner(0, to);
        }
        // Valkey logs an import in its AOF, which a node that knows no other can't replay.
        cluster.shards.iter().for_each(|shard| shard.primary.client().rewrite_aof());
        workload.wait_for_progress(10);
    };
    workload.run(Chance::seeded(), || session(&cluster), reshard);
    cluster.assert_copies_match();
}
