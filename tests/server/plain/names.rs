//! The module knows which keys hold entries, however they got there, and wraps no other key's commands.

use crate::harness::{Client, Server, wait_until};

fn wrapped(client: &mut Client) -> i64 {
    let figures = client.run("INFO commandstats").text();
    let calls = figures.split_once("cache.plain|strlen:calls=").and_then(|(_, rest)| rest.split_once(','));
    calls.map_or(0, |(calls, _)| calls.parse().unwrap())
}

fn wait_until_unwrapped(client: &mut Client, key: &str) {
    wait_until("its commands are left alone", || {
        let before = wrapped(client);
        client.must(&format!("STRLEN {key}"));
        wrapped(client) == before
    });
}

#[track_caller]
fn assert_is_known(client: &mut Client, key: &str) {
    client.expect(&format!("GET {key}"), "v");
    wait_until_unwrapped(client, "bystander");
    client.expect(&format!("GET {key}"), "v");
}

#[test]
fn an_entry_is_found_wherever_it_is_taken() {
    let renaming = "rename-command RENAMENX hidden";
    let mut server = Server::with(&format!("appendonly yes\nappendfsync no\n{renaming}"));
    let (replica, mut client) = (server.replica(renaming), server.client());
    client.must_all((0..20_000).map(|id| format!("SET filler:{id} v")));
    let dump = client.must("CACHE.SETJ source v EX 500 STALE 1h; DUMP source");
    client.call(&[b"RESTORE", b"restored", b"0", dump.bytes()]);
    let ways = [
        ("restored", "PING"),
        ("copied", "COPY source copied"),
        ("renamed", "COPY source a; RENAME a renamed"),
        ("unseen", "COPY source b; hidden b unseen"),
        ("moved", "COPY source moved DB 5; SELECT 5; MOVE moved 0; SELECT 0"),
    ];
    for (key, commands) in ways {
        client.must(commands);
        assert_is_known(&mut client, key);
    }
    server.wait_for_replica(&replica);
    ways.iter().for_each(|(key, _)| assert_is_known(&mut replica.client(), key));
    server.restart();
    let mut client = server.client();
    for reload in ["PING", "DEBUG RELOAD", "SWAPDB 0 1; SELECT 1"] {
        client.must(reload);
        ways.iter().for_each(|(key, _)| assert_is_known(&mut client, key));
    }
}

#[test]
fn a_key_that_no_longer_holds_an_entry_is_left_alone() {
    let server = Server::start();
    let mut client = server.client();
    for end in
        ["DEL k", "SET k v", "APPEND k v", "FLUSHALL", "FLUSHDB ASYNC", "PEXPIRE k 0", "RENAME k other"]
    {
        client.must("CACHE.SETJ k v EX 500 STALE 1h; CACHE.GETORMARK k REFRESH 1h; GETRANGE k 0 1");
        let before = wrapped(&mut client);
        client.must(&format!("STRLEN k; STRLEN bystander; {end}"));
        assert_eq!(wrapped(&mut client), before + 1, "{end}");
        wait_until_unwrapped(&mut client, "k");
        wait_until_unwrapped(&mut client, "bystander");
    }
}

#[test]
fn a_transaction_that_never_ends_is_forgotten() {
    let server = Server::start();
    let mut client = server.client();
    server.client().must("MULTI");
    client.must("MULTI; RESET");
    wait_until_unwrapped(&mut client, "k");
}

#[test]
fn memory_outside_keys_shrinks_with_them_and_is_reported() {
    const KEYS: i64 = 200_000;
    let server = Server::with("latency-tracking no");
    let mut observer = server.client();
    let figures = |observer: &mut Client| {
        wait_until("the writer is gone", || observer.info_number("connected_clients") == 1);
        (observer.info_number("used_memory_dataset"), observer.stat("memory_bytes"))
    };
    let before = figures(&mut observer);
    server.client().must_all((0..KEYS).map(|id| format!("CACHE.SETJ key:{id} v EX 500 TAGS 1 tag:{id}")));
    server.client().must_all((0..KEYS).filter(|id| id * 7919 % 100 != 0).map(|id| format!("DEL key:{id}")));
    let after = figures(&mut observer);
    let in_keys = observer.run("MEMORY USAGE key:0").int() * KEYS / 100;
    let (outside, reported) = (after.0 - before.0 - in_keys, after.1 - before.1);
    assert!(outside < 1_000_000, "{outside} bytes are left");
    assert!((outside - reported).abs() < 200_000, "{outside} bytes are reported as {reported}");
}
