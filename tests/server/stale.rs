//! Serving the old value while one caller reloads.

use crate::harness::{Client, Server, wait_until};

/// Reads without pause until `loads` refreshes were granted. Each is ended by `finish` and the token, after
/// ten more reads, and the next must not come within `period` of that.
fn steady_traffic(client: &mut Client, read: &str, finish: &str, period: i64, loads: usize) {
    let mut earliest = 0;
    for _ in 0..loads {
        let mut token = None;
        wait_until("a refresh is granted", || {
            let read = client.read(read);
            assert_eq!(read.value.as_deref(), Some("v"), "{read:?}");
            token = read.token;
            token.is_some()
        });
        assert!(client.now_ms() >= earliest, "loaded twice in one period");
        for other in client.pipeline(vec![format!("CACHE.GETORMARK {read}"); 10]) {
            assert!(["hit v", "stale v"].contains(&&*other.read().summary()), "{other}");
        }
        earliest = client.now_ms() + period;
        assert!(client.run(&finish.replace('|', &token.unwrap())).int() > 0);
    }
}

#[test]
fn a_key_with_a_stale_window_never_misses_and_loads_once_a_period() {
    let server = Server::start();
    let (mut client, write) = (server.client(), "CACHE.SETJ k v PX 100 STALE 9m");
    client.must(write);
    steady_traffic(&mut client, "k LEASE 9m", &format!("{write} TOKEN |"), 100, 5);
}

#[test]
fn a_key_read_with_refresh_never_misses_and_loads_once_a_period() {
    let server = Server::start();
    let (mut client, write) = (server.client(), "CACHE.SETJ k v PX 60100 JITTER 0");
    client.must(write);
    steady_traffic(&mut client, "k LEASE 9m REFRESH 1m", &format!("{write} TOKEN |"), 100, 5);
    assert_eq!(client.stat("stale"), 0);
}

#[test]
fn a_failing_database_sees_one_attempt_in_each_back_off() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.SETJ k v PX 1 STALE forever");
    steady_traffic(&mut client, "k LEASE 9m", "CACHE.ABORT k | RETRY 1s", 1000, 3);
    assert_eq!(client.run_on_key("TTL k").int(), -1);
}

#[test]
fn a_refresh_does_not_move_the_values_end_and_its_lease_outlives_it() {
    let server = Server::start();
    let mut client = server.client();
    let refresh =
        client.must("MULTI; SET k v PX 200; CACHE.GETORMARK k REFRESH 1m LEASE 9m; EXEC").list()[1].read();
    assert_eq!(refresh.summary(), "refresh v");
    client.wait_for_state("k", "loading");
    assert_eq!(client.read("k").summary(), "wait");
    client.expect(&format!("CACHE.SETJ k new PERSIST TOKEN {}", refresh.token.unwrap()), "-1");
}

#[test]
fn without_plain_commands_persist_and_expire_cannot_keep_an_entry_fresh() {
    let server = Server::with("cacheguard.plain-commands no");
    let mut client = server.client();
    client.must(
        "MULTI; CACHE.SETJ a v PX 100 STALE 100; PERSIST a; CACHE.SETNULL b PX 100; EXPIRE b 999; EXEC",
    );
    for key in ["a", "b"] {
        client.wait_for_state(key, "absent");
        assert_eq!(client.read(key).status, "lease");
    }
}

#[test]
fn a_removed_value_never_returns() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.SETJ k old EX 60 STALE 1h; CACHE.INVALIDATE k");
    let token = client.lease("k LEASE 9m");
    let mut waiters = [(); 3].map(|()| server.waiter("CACHE.GETORMARK k BLOCK 0"));
    client.expect(&format!("CACHE.ABORT k {token} RETRY 1m"), "1");
    for read in waiters.iter_mut().map(|waiter| waiter.receive().read()).chain([client.read("k BLOCK 0")]) {
        assert!(read.summary() == "shed" && (1..=60_000).contains(&read.ms), "{read:?}");
    }
    assert_eq!(client.run("CACHE.INSPECT k").field("state").text(), "backoff");
    assert_eq!(client.stat("shed_backoff"), 4);
}

#[test]
fn nothing_that_a_loader_does_lengthens_the_life_of_a_key_that_expire_shortened() {
    let server = Server::with("cacheguard.plain-commands no");
    let (replica, mut client) = (server.replica(""), server.client());
    let mut keys = Vec::new();
    for window in ["1h", "forever"] {
        for steps in ["EXPIRE LEASE", "EXPIRE LEASE ABORT", "LEASE EXPIRE ABORT", "LEASE EXPIRE EXTEND"] {
            let (key, mut token) = (format!("{window}:{}", keys.len()), String::new());
            client.must(&format!("CACHE.SETJ {key} old EX 7200 STALE {window}"));
            for step in steps.split(' ') {
                match step {
                    "EXPIRE" => client.expect(&format!("EXPIRE {key} 600"), "1"),
                    "LEASE" => token = client.lease(&format!("{key} REFRESH 9h LEASE 9m")),
                    "ABORT" => client.expect(&format!("CACHE.ABORT {key} {token} RETRY 1h"), "1"),
                    _ => client.expect(&format!("CACHE.EXTEND {key} {token} 10m"), "1"),
                }
            }
            keys.push(key);
        }
    }
    server.wait_for_replica(&replica);
    for mut client in [server.client(), replica.client()] {
        for seen in client.must_all(keys.iter().map(|key| format!("CACHE.INSPECT {key}"))) {
            assert!(seen.field("fresh_ms").int() <= 600_000 && seen.field("stale_ms").is_nil(), "{seen}");
        }
    }
    client.must(
        "MULTI; CACHE.SETJ k old EX 60 STALE 1h; PEXPIRE k 300; CACHE.GETORMARK k REFRESH 1h LEASE 9m; EXEC",
    );
    client.let_pass(300);
    client.expect("CACHE.GET k", "[miss, nil, <stamp>, 0]");
}
