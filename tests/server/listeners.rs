//! A server without a replica or an AOF builds no commands to replicate. One that comes later must miss nothing.

use crate::harness::{Chance, Server, wait_until};
use crate::history::{Workload, session};

/// It looks for listeners only once a second, so only the snapshot's event can tell it of a new one in time.
fn alone(config: &str) -> Server {
    let server = Server::with(&format!("hz 1\ndynamic-hz no\nappendfsync no\n{config}"));
    server.client().let_pass(1100);
    server
}

/// Writes that a replica couldn't repeat from their commands, each on a key that nothing later overwrites.
fn write_until(server: &Server, mut is_over: impl FnMut() -> bool) {
    let (mut client, mut id) = (server.client(), 0);
    wait_until("the writing is over", || {
        id += 1;
        client.must(&format!(
            "CACHE.SETJ string:{id} v EX 9000; CACHE.SETJ entry:{id} v EX 9000 TAGS 1 t; CACHE.GETORMARK lease:{id} LEASE 9m;
             LOCK.ACQUIRE lock:{id} me EX 9000; CACHE.BF.ADD filter {id}; CACHE.INVALIDATE string:{}",
            id / 2
        ));
        is_over()
    });
}

#[test]
fn a_replica_that_attaches_later_misses_nothing_nor_does_its_backlog() {
    for config in ["repl-diskless-sync no", "repl-diskless-sync-delay 0", "repl-diskless-sync-delay 1"] {
        let (primary, replica) = (alone(config), Server::start());
        let (mut own, mut theirs) = (primary.client(), replica.client());
        theirs.must(&format!("REPLICAOF 127.0.0.1 {}", primary.port));
        write_until(&primary, || theirs.info("master_link_status") == "up");
        primary.assert_replica_matches(&replica);
        own.must("CLIENT KILL TYPE replica");
        write_until(&primary, || own.info_number("sync_partial_ok") == 1);
        primary.assert_replica_matches(&replica);
        assert_eq!(own.info_number("sync_full"), 1);
    }
}

#[test]
fn an_aof_that_is_turned_on_under_load_misses_nothing() {
    let (server, workload) = (alone(""), Workload::new(&["a", "b"]));
    let mut client = server.client();
    workload.run(
        Chance::seeded(),
        || session(&server),
        || {
            workload.wait_for_progress(5);
            client.must("CONFIG SET appendonly yes");
            write_until(&server, || client.info("aof_rewrite_in_progress") == "0");
        },
    );
    server.assert_aof_matches();
}

#[test]
fn writes_still_count_towards_the_next_save() {
    let server = alone("");
    let mut client = server.client();
    for write in ["CACHE.GETORMARK k", "CACHE.SETJ k v EX 9", "CACHE.INVALIDATE k", "LOCK.ACQUIRE l me EX 9"]
    {
        let before = client.info_number("rdb_changes_since_last_save");
        client.must(write);
        assert_eq!(client.info_number("rdb_changes_since_last_save"), before + 1, "{write}");
    }
}
