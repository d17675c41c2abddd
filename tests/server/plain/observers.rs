//! What subscribers, watchers and monitors are told.

use crate::harness::Server;

#[test]
fn a_read_tells_nobody_and_a_write_raises_its_own_event() {
    let server = Server::with("notify-keyspace-events EA");
    let [mut client, mut subscriber, mut watcher] =
        [2, 2, 2].map(|protocol| server.client_speaking(protocol));
    client.must("CACHE.SETJ k 1 EX 500 STALE 1h; CACHE.SETNULL null");
    subscriber.must("PSUBSCRIBE __keyevent*");
    watcher.must("WATCH k null");
    let (digest, changes) = (client.digest(), client.info_number("rdb_changes_since_last_save"));
    client.must(
        "GET k; GETRANGE k 0 1; BITCOUNT null; LCS k null; SET null v XX; SETNX k v; EXPIRE null 1; GETEX k",
    );
    assert_eq!((client.digest(), client.info_number("rdb_changes_since_last_save")), (digest, changes));
    assert_eq!(watcher.must("MULTI; PING; EXEC").to_string(), "[PONG]");

    watcher.must("WATCH k");
    client.must("INCR k");
    assert_eq!(subscriber.receive().list()[2].text(), "__keyevent@0__:incrby");
    assert!(watcher.must("MULTI; PING; EXEC").is_nil());
}

#[test]
fn a_tracking_client_hears_when_an_entry_that_it_read_changes() {
    let server = Server::start();
    let [mut client, mut listener, mut reader] = [2, 2, 2].map(|protocol| server.client_speaking(protocol));
    reader.must(&format!("CLIENT TRACKING ON REDIRECT {}", listener.id()));
    listener.must("SUBSCRIBE __redis__:invalidate");
    for read in ["GET k", "MGET k", "GETRANGE k 0 1"] {
        client.must("CACHE.SETNULL k");
        reader.must(read);
        client.must("CACHE.SETJ k v EX 500 STALE 1h");
        assert_eq!(listener.receive().list()[2].to_string(), "[k]", "{read}");
    }
}

#[test]
fn the_monitor_and_the_slow_log_show_each_command_once() {
    let server = Server::with("slowlog-log-slower-than 0");
    let [mut client, mut monitor] = [2, 2].map(|protocol| server.client_speaking(protocol));
    client.must("CACHE.SETJ k v EX 500 STALE 1h; SLOWLOG RESET");
    monitor.must("MONITOR");
    client.must("GET k; TTL k; APPEND k v");
    for words in [r#"] "cache.plain" "GET" "k""#, r#"] "ttl" "k""#, r#"] "append" "k" "v""#] {
        let line = monitor.receive().text();
        assert!(line.ends_with(words), "{line}");
    }
    let logged: Vec<_> =
        client.run("SLOWLOG GET 3").list().iter().map(|entry| entry.list()[3].to_string()).collect();
    assert!(logged[0] == "[append, k, v]" && logged[1] == "[ttl, k]", "{logged:?}");
}

#[test]
fn a_stand_in_keeps_how_often_a_key_is_used() {
    let server = Server::with("maxmemory-policy allkeys-lfu\nlfu-log-factor 0\nlfu-decay-time 0");
    let mut client = server.client();
    client.must("CACHE.SETJ value v EX 500 STALE 1h; CACHE.SETNULL null");
    for key in ["value", "null"] {
        client.must_all((0..50).map(|_| format!("GET {key}")));
        assert!(client.must(&format!("GETRANGE {key} 0 1; OBJECT FREQ {key}")).int() > 50, "{key}");
    }
}
