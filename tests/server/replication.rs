//! Each write reaches replicas, the AOF, the RDB, keyspace subscribers and `WATCH`. Nothing else does.

use crate::harness::{Client, Server, wait_until};

/// What prepares the key `k`, a write to it, and its keyspace events. `T` is the last token granted.
/// The upgrade tests send these to the last release too.
const WRITES: &[(&str, &str, &str)] = &[
    ("PING", "CACHE.GETORMARK k LEASE 9m", "cache.lease"),
    ("PING", "CACHE.GETORMARKIF k gate 1 LEASE 9m", "cache.lease"),
    ("SET k 123 EX 500", "CACHE.GETORMARK k REFRESH 1h LEASE 9m", "cache.lease"),
    ("SET k v; CACHE.INVALIDATE k SOFT 9m", "CACHE.GETORMARK k", "cache.lease"),
    ("CACHE.GETORMARK k", "CACHE.SETJ k v EX 500 TOKEN T", "set expire"),
    ("CACHE.SETNULL k", "CACHE.SETJ k v PERSIST", "set"),
    ("CACHE.GETORMARK k", "CACHE.SETJ k v EX 500 STALE 1h TOKEN T", "cache.setj"),
    ("SET k old EX 500", "CACHE.SETJ k v EX 500 STALE forever", "cache.setj"),
    ("CACHE.SETJ k old EX 500 STALE 1h", "CACHE.SETJ k v EX 500 STALE forever", "cache.setj"),
    ("CACHE.GETORMARK k", "CACHE.SETNULL k EX 200 TOKEN T", "cache.setnull"),
    ("CACHE.GETORMARK k LEASE 9m", "CACHE.EXTEND k T 8m", "cache.extend"),
    ("CACHE.GETORMARK k", "CACHE.ABORT k T RETRY 9m", "cache.abort"),
    ("SET k v EX 500; CACHE.GETORMARK k REFRESH 1h", "CACHE.ABORT k T", "cache.abort"),
    ("CACHE.GETORMARK k", "CACHE.INVALIDATE k", "del"),
    ("SET k v", "CACHE.INVALIDATE k SOFT 9m", "cache.invalidate"),
    ("SET k v", "CACHE.EXPIREJ k EX 500", "expire"),
    ("CACHE.SETJ k v EX 100 STALE 1h", "CACHE.EXPIREJ k EX 500", "cache.expirej"),
    ("PING", "LOCK.ACQUIRE k me EX 500", "set expire"),
    ("SET k me", "LOCK.EXTEND k me EX 500", "expire"),
    ("SET k me", "LOCK.RELEASE k me", "del"),
    ("PING", "CACHE.BF.RESERVE k 0.001 1000", "cache.bf.reserve"),
    ("PING", "CACHE.BF.ADD k a", "cache.bf.reserve cache.bf.add"),
    ("CACHE.BF.RESERVE k 0.001 2; EXPIRE k 500", "CACHE.BF.MADD k a b c d e f g", "cache.bf.add"),
    ("CACHE.BF.RESERVE k 1e-9 1 NONSCALING", "CACHE.BF.MADD k a b c d e", "cache.bf.add"),
];

/// Those with options that the first release lacks.
const NEWER_WRITES: &[(&str, &str, &str)] = &[
    ("PING", "CACHE.INVALIDATE k LAG 9m", "cache.invalidate"),
    ("SET k v", "CACHE.INVALIDATE k SOFT 1h LAG 9m", "cache.invalidate"),
    ("SET k v; CACHE.INVALIDATE k SOFT 1h LAG 9m", "CACHE.GETORMARK k LEASE 9m", "cache.lease"),
    ("CACHE.INVALIDATE k LAG 9m; CACHE.GETORMARK k", "CACHE.SETJ k v EX 900 TOKEN T", "cache.setj"),
    ("CACHE.INVALIDATE k LAG 9m; CACHE.GETORMARK k", "CACHE.SETNULL k EX 200 TOKEN T", "cache.setnull"),
    ("SET k v EX 500", "CACHE.EXPIREJ k PERSIST", "persist"),
    ("CACHE.SETJ k v EX 100 STALE 1h", "CACHE.EXPIREJ k PERSIST", "cache.expirej"),
    ("SET k v EX 500; CACHE.GETORMARK k REFRESH 1h", "CACHE.ABORT k T PASS 9m", "cache.abort"),
    ("CACHE.GETORMARK k; CACHE.ABORT k T PASS 9m", "CACHE.GETORMARK k LEASE 9m", "cache.lease"),
    (
        "CACHE.GETORMARK k; CACHE.ABORT k T PASS 9m; CACHE.GETORMARK k LEASE 1m",
        "CACHE.EXTEND k T 9m",
        "cache.extend",
    ),
];

/// Those that no release has.
const NEWEST_WRITES: &[(&str, &str, &str)] = &[
    ("SET k v", "CACHE.CHANGING k 9m", "cache.invalidate"),
    ("SET k v", "CACHE.CHANGING k 9m SOFT 9m", "cache.invalidate"),
    ("CACHE.GETORMARK k LEASE 9m", "CACHE.GETORMARK k LEASE 9m HEDGE 0", "cache.lease"),
    ("SET k v", "CACHE.GETORMARK k LEASE 9m DISCARD v", "del cache.lease"),
    ("PING", "CACHE.BF.BUILD k CAPACITY 9", "cache.bf.reserve"),
    ("PING", "CACHE.BF.BUILD k BITMAP", "set"),
];

fn all_writes() -> impl Iterator<Item = &'static (&'static str, &'static str, &'static str)> {
    WRITES.iter().chain(NEWER_WRITES).chain(NEWEST_WRITES)
}

const NOT_WRITES: &[(&str, &str)] = &[
    ("SET k 123", "CACHE.GETORMARK k"),
    ("CACHE.SETNULL k", "CACHE.GETORMARK k"),
    ("CACHE.GETORMARK k LEASE 9m", "CACHE.GETORMARK k"),
    ("CACHE.GETORMARK k LEASE 9m", "CACHE.GETORMARK k BLOCK 5"),
    ("CACHE.GETORMARK k; CACHE.ABORT k T RETRY 9m", "CACHE.GETORMARK k"),
    ("SETBIT gate 1 1; CACHE.BF.READY gate", "CACHE.GETORMARKIF k gate 5"),
    ("CACHE.GETORMARK k; DEL k", "CACHE.SETJ k v EX 60 TOKEN T"),
    ("CACHE.GETORMARK k; SET k v", "CACHE.ABORT k T"),
    ("CACHE.GETORMARK k; CACHE.ABORT k T", "CACHE.EXTEND k T 1s"),
    ("SET k v", "CACHE.SETJ k w EX 60 NX"),
    ("PING", "CACHE.INVALIDATE k"),
    ("CACHE.INVALIDATE k LAG 9m", "CACHE.INVALIDATE k"),
    ("PING", "CACHE.EXPIREJ k EX 5"),
    ("SET k v", "CACHE.EXPIREJ k PERSIST"),
    ("CACHE.BF.ADD k a", "CACHE.BF.BUILD k"),
    ("SET k other", "LOCK.ACQUIRE k me EX 5"),
    ("SET k other", "LOCK.RELEASE k me"),
    ("PING", "LOCK.EXTEND k me EX 5"),
    ("CACHE.BF.ADD k a", "CACHE.BF.ADD k a"),
    ("CACHE.BF.ADD k a; CACHE.BF.READY k", "CACHE.BF.READY k"),
];

/// Runs the preparation on `key`, and returns the command for that key and its token.
fn prepare(client: &mut Client, key: &str, preparation: &str, command: &str) -> String {
    let mut token = String::new();
    let spelled = |command: &str, token: &str| {
        let word = |word| [("k", key), ("T", token)].iter().find(|it| it.0 == word).map_or(word, |it| it.1);
        command.split_whitespace().map(word).collect::<Vec<_>>().join(" ")
    };
    for step in preparation.split(';') {
        let reply = client.must(&spelled(step, &token));
        if step.contains("GETORMARK") {
            token = reply.read().token.unwrap();
        }
    }
    spelled(command, &token)
}

pub fn write_what_the_first_release_can(client: &mut Client) {
    write_first(client, WRITES.len());
}

pub fn write_what_the_last_release_can(client: &mut Client) {
    write_first(client, WRITES.len() + NEWER_WRITES.len());
}

pub fn write_everything(client: &mut Client) {
    write_first(client, usize::MAX);
}

fn write_first(client: &mut Client, count: usize) {
    for (index, (preparation, write, _)) in all_writes().take(count).enumerate() {
        let write = prepare(client, &format!("k{index}"), preparation, write);
        client.must(&write);
    }
}

fn contents(client: &mut Client) -> String {
    let expiries = Vec::from_iter(
        (0..all_writes().count()).map(|index| client.run_on_key(&format!("PEXPIRETIME k{index}"))),
    );
    format!("{} {expiries:?}", client.digest())
}

#[test]
fn a_replica_an_aof_replay_and_an_rdb_reload_match_the_primary() {
    for preamble in ["yes", "no"] {
        let config = format!("appendonly yes\nappendfsync always\naof-use-rdb-preamble {preamble}");
        let mut server = Server::with(&config);
        // Other settings, which must not change what the primary decided.
        let streamed = server.replica("cacheguard.late-fill-ms 1\ncacheguard.bf-max-bytes 1");
        let chained = streamed.replica("");
        write_everything(&mut server.client());
        let expected = contents(&mut server.client());

        let synced = server.replica("repl-diskless-load swapdb");
        server.wait_for_replica(&streamed);
        assert_eq!([&streamed, &synced].map(|it| contents(&mut it.client())), [&*expected; 2]);
        wait_until("a replica's replica matches", || contents(&mut chained.client()) == expected);

        server.restart();
        assert_eq!(contents(&mut server.client()), expected, "after an AOF replay");
        server.client().rewrite_aof();
        server.restart();
        let mut client = server.client();
        assert_eq!(contents(&mut client), expected, "after an AOF rewrite");
        client.must("DEBUG RELOAD");
        assert_eq!(contents(&mut client), expected, "after an RDB reload");
    }
}

#[test]
fn writes_in_transactions_and_scripts_are_replicated_too() {
    let server = Server::start();
    let (replica, mut client) = (server.replica(""), server.client());
    client.must("SELECT 3; MULTI; CACHE.GETORMARK a; CACHE.SETJ b v EX 500 STALE 1h; CACHE.BF.ADD c x; EXEC");
    let script = "local lease = redis.call('CACHE.GETORMARK', KEYS[1])
                  return redis.call('CACHE.SETNULL', KEYS[1], 'TOKEN', lease[3])";
    assert!(client.call(&[b"EVAL", script.as_bytes(), b"1", b"d"]).int() > 0);
    client.expect("DBSIZE", "4");
    server.wait_for_replica(&replica);
    assert_eq!(replica.client().digest(), client.digest());
}

#[test]
fn watch_and_keyspace_events_see_each_write_on_primary_and_replica() {
    let server = Server::with("notify-keyspace-events KA");
    let (replica, mut client) = (server.replica("notify-keyspace-events KA"), server.client());
    for (preparation, write, events) in all_writes() {
        client.must("FLUSHALL");
        let write = prepare(&mut client, "k", preparation, write);
        server.wait_for_replica(&replica);
        let mut subscribers = [&server, &replica].map(|server| server.client_speaking(2));
        subscribers.iter_mut().for_each(|it| drop(it.run("SUBSCRIBE __keyspace@0__:k")));
        client.must("WATCH k");
        server.client().must(&write);
        assert!(client.must("MULTI; PING; EXEC").is_nil(), "WATCH missed {write}");

        client.must("PUBLISH __keyspace@0__:k end");
        for subscriber in &mut subscribers {
            let heard = std::iter::repeat_with(|| subscriber.receive().list()[2].text());
            assert_eq!(
                heard.take_while(|event| event != "end").collect::<Vec<_>>().join(" "),
                *events,
                "{write}"
            );
        }
    }
}

#[test]
fn a_command_that_changes_nothing_is_not_a_write() {
    // With `everysec` the server may put off a write, and the size would then not show it.
    let server = Server::with("appendonly yes\nappendfsync no");
    let mut client = server.client();
    for (preparation, command) in NOT_WRITES {
        client.must("FLUSHALL");
        let command = prepare(&mut client, "k", preparation, command);
        client.must("WATCH k");
        let logged = client.info("aof_current_size");
        server.client().must(&command);
        assert!(!client.must("MULTI; PING; EXEC").is_nil(), "WATCH saw {command}");
        assert_eq!(client.info("aof_current_size"), logged, "{command}");
    }
}

#[test]
fn a_replica_serves_cache_get_and_honours_tokens_once_promoted() {
    let server = Server::start();
    let (replica, mut client) = (server.replica(""), server.client());
    client.must("CACHE.SETJ value v EX 500 STALE 1h; CACHE.SETNULL null");
    let token = client.lease("k LEASE 9m");
    server.wait_for_replica(&replica);

    let mut client = replica.client();
    client.expect_error("CACHE.GETORMARK value", "READONLY");
    let seen = ["value", "null", "k"].map(|key| client.run(&format!("CACHE.GET {key}")).read().summary());
    assert_eq!(seen, ["hit v", "null", "miss"]);
    client.must("REPLICAOF NO ONE");
    assert_eq!(client.read("k").status, "wait");
    client.expect(&format!("CACHE.SETJ k v PERSIST TOKEN {token}"), "-1");
}

#[test]
fn client_tracking_hears_of_each_change_to_a_key_read_by_cache_get() {
    let server = Server::start();
    let (mut listener, mut reader) = (server.client_speaking(2), server.client_speaking(2));
    reader.must(&format!("CLIENT TRACKING ON REDIRECT {}", listener.id()));
    listener.run("SUBSCRIBE __redis__:invalidate");
    for write in [
        "CACHE.SETNULL k",
        "CACHE.SETJ k v EX 60 STALE 1m",
        "CACHE.INVALIDATE k SOFT 1m",
        "CACHE.INVALIDATE k",
    ] {
        reader.must("CACHE.GET k");
        server.client().must(write);
        assert_eq!(listener.receive().to_string(), "[message, __redis__:invalidate, [k]]");
    }
}

#[test]
fn dump_copy_and_rename_carry_every_kind_of_key_whole() {
    let server = Server::start();
    let mut client = server.client();
    write_everything(&mut client);
    let keys = client.run("KEYS k*").list();
    assert_eq!(keys.len(), all_writes().filter(|(.., events)| *events != "del").count());
    for key in keys.iter().map(|key| key.text()) {
        let (dump, expires) =
            (client.run(&format!("DUMP {key}")), client.run_on_key(&format!("PEXPIRETIME {key}")));
        let expires = expires.int().max(0).to_string();
        client.call(&[b"RESTORE", b"restored", expires.as_bytes(), dump.bytes(), b"REPLACE", b"ABSTTL"]);
        let digest = client.run(&format!("DEBUG DIGEST-VALUE {key}")).list().remove(0);
        client.must(&format!("COPY {key} copied REPLACE; RENAME {key} renamed"));
        assert_eq!(client.run("DEBUG DIGEST-VALUE restored copied renamed").list(), vec![digest; 3], "{key}");
    }
}

#[test]
fn memory_usage_counts_an_entrys_value_and_a_filters_bits() {
    let server = Server::start();
    let mut client = server.client();
    client.must(&format!("CACHE.SETJ entry {} EX 60 STALE 1m", "v".repeat(120_000)));
    client.must("CACHE.BF.RESERVE filter 0.01 100000 NONSCALING");
    for key in ["entry", "filter"] {
        let bytes = client.run(&format!("MEMORY USAGE {key}")).int();
        assert!((120_000..125_000).contains(&bytes), "{key}: {bytes}");
    }
}
