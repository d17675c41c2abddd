//! `TAGS` and `CACHE.INVALIDATETAG`. The model test covers their replies in any order of commands.

mod copies;
mod fills;
mod histories;
mod listings;
mod upkeep;

use crate::harness::{Client, Reply, Server};

/// Runs the commands in one transaction, in which the sweep can't run, and returns their replies.
fn at_once(client: &mut Client, commands: &str) -> Vec<Reply> {
    client.must(&format!("MULTI; {commands}; EXEC")).list()
}

fn seen(client: &mut Client, key: &str) -> String {
    client.run(&format!("CACHE.GET {key}")).read().summary()
}

#[test]
fn every_command_sees_the_invalidation_before_the_sweep_has_run() {
    let server = Server::start();
    let mut client = server.client();
    let cases = [
        ("CACHE.GET k", "[miss, nil, <stamp>, 0]"),
        ("CACHE.EXPIREJ k EX 9", "nil"),
        ("CACHE.INVALIDATE k", "0"),
        ("CACHE.SETJ k v PERSIST NX", "-1"),
        ("CACHE.SETJ k v PERSIST TOKEN #", "nil"),
        ("CACHE.EXTEND k # 1s", "0"),
        ("CACHE.ABORT k #", "0"),
    ];
    for (command, expected) in cases {
        client.must("CACHE.SETJ k old EX 600 TAGS 2 a b");
        let command = command.replace('#', &client.lease("k REFRESH 1h LEASE 9m"));
        let replies = at_once(&mut client, &format!("CACHE.INVALIDATETAG b; {command}"));
        assert_eq!(Vec::from_iter(replies.iter().map(|reply| reply.shown())), ["1", expected], "{command}");
    }
}

#[test]
fn what_is_written_after_the_invalidation_survives_its_sweep() {
    let server = Server::start();
    let mut client = server.client();
    client.must_all(["a", "b", "c"].map(|key| format!("CACHE.SETJ {key} old PERSIST TAGS 1 t")));
    let replies = at_once(
        &mut client,
        "CACHE.INVALIDATETAG t SOFT 1h; CACHE.SETJ a new PERSIST TAGS 1 t; SET b new; CACHE.GETORMARK c LEASE 9m",
    );
    client.wait_for_stat("tags_unswept", 0);
    assert_eq!(["a", "b", "c"].map(|key| seen(&mut client, key)), ["hit new", "hit new", "stale old"]);
    client.expect(&format!("CACHE.SETJ c new PERSIST TOKEN {}", replies[3].read().token.unwrap()), "-1");
}

#[test]
fn a_stale_value_keeps_its_tags_and_is_counted_once() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.SETJ k old PERSIST TAGS 3 b a b; CACHE.SETNULL null TAGS 1 a");
    client.expect("CACHE.INVALIDATETAG a SOFT 1h", "2");
    client.wait_for_stat("tags_unswept", 0);
    assert_eq!(client.run("CACHE.INSPECT k").field("tags").to_string(), "[a, b]");
    assert_eq!([seen(&mut client, "k"), seen(&mut client, "null")], ["stale old", "miss"]);
    client.expect("CACHE.INVALIDATETAG a", "0");
    assert_eq!(seen(&mut client, "k"), "miss");
}

#[test]
fn a_tag_belongs_to_one_database_and_no_move_escapes_it() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.SETJ k v PERSIST TAGS 1 t; SELECT 1; CACHE.INVALIDATETAG t; SELECT 0");
    assert_eq!(seen(&mut client, "k"), "hit v");
    let moves = [
        ("RENAME k moved", 0, "moved"),
        ("MOVE k 1", 1, "k"),
        ("COPY k copy", 0, "copy"),
        ("COPY k copy DB 1", 1, "copy"),
        ("SWAPDB 0 1", 1, "k"),
    ];
    for (command, db, key) in moves {
        for steps in [
            format!("{command}; SELECT {db}; CACHE.INVALIDATETAG t"),
            format!("CACHE.INVALIDATETAG t; {command}; SELECT {db}"),
        ] {
            client.must("FLUSHALL; SELECT 0; CACHE.SETJ k v PERSIST TAGS 1 t");
            let read = at_once(&mut client, &format!("{steps}; CACHE.GET {key}")).pop().unwrap().read();
            client.wait_for_stat("tags_unswept", 0);
            assert_eq!([read.summary(), seen(&mut client, key)], ["miss"; 2], "{steps}");
            client.expect(&format!("CACHE.SETJ {key} v PERSIST NX"), "-1");
        }
    }
}

#[test]
fn subscribers_watchers_and_tracking_clients_hear_without_a_read() {
    let server = Server::with("notify-keyspace-events EA");
    let (mut client, mut listener, mut watcher) = (server.client(), server.client(), server.client());
    let mut tracker = server.client_speaking(3);
    for (options, event) in [("", "del"), ("SOFT 1h", "cache.invalidate"), ("LAG 9m", "cache.invalidate")] {
        client.must("CACHE.SETJ k v PERSIST TAGS 1 t");
        listener.run(&format!("SUBSCRIBE __keyevent@0__:{event}"));
        watcher.must("WATCH k");
        tracker.must("CLIENT TRACKING ON; CACHE.GET k");
        client.must(&format!("CACHE.INVALIDATETAG t {options}"));
        assert_eq!(listener.receive().list().pop().unwrap().text(), "k");
        assert_eq!(tracker.receive().to_string(), "[[k]]");
        assert!(watcher.must("MULTI; PING; EXEC").is_nil());
        listener.run("UNSUBSCRIBE");
    }
}

#[test]
fn a_user_must_be_allowed_to_write_a_key_of_the_tags_name() {
    let server = Server::start();
    let (replica, mut client) = (server.replica(""), server.client());
    client.must("ACL SETUSER app on nopass +@all ~own:* %R~read:*");
    client.must("CACHE.SETJ k v PERSIST TAGS 3 own:1 read:1 other:1; AUTH app any");
    for tag in ["read:1", "other:1"] {
        client.expect_error(&format!("CACHE.INVALIDATETAG {tag}"), "NOPERM");
        client.expect_error(&format!("EVAL return(redis.call('CACHE.INVALIDATETAG','{tag}')) 0"), "NOPERM");
        let replies = client.pipeline(["MULTI", &format!("CACHE.INVALIDATETAG {tag}"), "EXEC"]);
        assert!(replies[2].to_string().contains("NOPERM"));
    }
    assert_eq!(seen(&mut server.client(), "k"), "hit v");
    client.expect("EVAL return(redis.call('CACHE.INVALIDATETAG','own:1')) 0", "1");
    client.expect("CACHE.INVALIDATETAG own:1", "0");
    server.assert_replica_matches(&replica);
    assert_eq!(seen(&mut replica.client(), "k"), "miss");
    let tips = client.run("COMMAND INFO CACHE.INVALIDATETAG").list()[0].list()[7].to_string();
    assert_eq!(tips, "[request_policy:all_shards, response_policy:agg_sum]");
}

#[test]
fn bad_tags_get_an_error_and_change_nothing() {
    let server = Server::start();
    let mut client = server.client();
    let numbered =
        |count: usize| (0..count).fold(format!("TAGS {count}"), |text, tag| format!("{text} {tag:0256}"));
    let cases = [
        ("TAGS".into(), "needs a value"),
        ("TAGS product:1".into(), "takes a count first"),
        ("TAGS -1".into(), "takes a count first"),
        ("TAGS 3 a b".into(), "fewer than 3"),
        ("TAGS 1 a b".into(), "unknown option 'b'"),
        ("TAGS 1 a TAGS 1 b".into(), "twice"),
        (format!("TAGS 1 {}", "t".repeat(257)), "256"),
        (numbered(1001), "at most 1000"),
    ];
    for (options, error) in cases {
        client.expect_error(&format!("CACHE.SETJ k v PERSIST {options}"), error);
        client.expect_error(&format!("CACHE.SETNULL k {options}"), error);
    }
    assert!(client.call(&[b"CACHE.INVALIDATETAG", b""]).to_string().contains("empty"));
    client.expect_error("CACHE.INVALIDATETAG t LAG 2h", "1h");
    client.expect("DBSIZE", "0");
    client.must(&format!("CACHE.SETJ k v {} PERSIST; DEBUG RELOAD", numbered(1000).to_lowercase()));
    client.expect(&format!("CACHE.INVALIDATETAG {:0256}", 999), "1");
    client.must("CACHE.SETJ k v PERSIST TAGS 0");
    client.expect("GET k", "v");
}
