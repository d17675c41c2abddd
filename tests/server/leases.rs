//! One caller loads, and only a current token fills.

use std::collections::BTreeSet;

use crate::harness::{Server, wait_until};

#[test]
fn of_200_callers_that_miss_together_one_gets_the_lease() {
    let server = Server::start();
    let mut clients: Vec<_> = (0..200).map(|_| server.client()).collect();
    clients.iter_mut().for_each(|client| client.send("CACHE.GETORMARK k LEASE 1m"));
    let statuses: Vec<_> = clients.iter_mut().map(|client| client.receive().read().status).collect();
    let count = |wanted| statuses.iter().filter(|status| *status == wanted).count();
    assert_eq!((count("lease"), count("wait")), (1, 199));
}

#[test]
fn a_fill_after_any_invalidation_is_refused() {
    let server = Server::start();
    let invalidations = ["CACHE.INVALIDATE k", "CACHE.INVALIDATE k SOFT 1m", "DEL k", "UNLINK k", "FLUSHALL"];
    for invalidation in invalidations.into_iter().chain(["RENAME k other", "PEXPIRE k 0", "SWAPDB 0 1"]) {
        for leased_again in [false, true] {
            let mut client = server.client();
            client.must("FLUSHALL");
            let old = client.lease("k LEASE 1m");
            client.must(invalidation);
            let new = leased_again.then(|| client.lease("k LEASE 1m"));
            client.expect(&format!("CACHE.SETJ k old EX 60 TOKEN {old}"), "nil");
            client.expect(&format!("CACHE.SETNULL k TOKEN {old}"), "nil");
            client.expect(&format!("CACHE.ABORT k {old}"), "0");
            client.expect(&format!("CACHE.EXTEND k {old} 1s"), "0");
            let new = new.unwrap_or_else(|| client.lease("k"));
            client.expect(&format!("CACHE.SETJ k new PERSIST TOKEN {new}"), "-1");
        }
    }
}

#[test]
fn a_newer_write_survives_a_late_fill() {
    let server = Server::start();
    for write in ["SET k new", "CACHE.SETJ k new EX 60", "CACHE.SETJ k new EX 60 STALE 1m", "MSET k new"] {
        let mut client = server.client();
        client.must("FLUSHALL");
        let token = client.lease("k");
        client.must(write);
        client.expect(&format!("CACHE.SETJ k old EX 60 TOKEN {token}"), "nil");
        assert_eq!(client.read("k").summary(), "hit new");
    }
}

#[test]
fn a_soft_invalidation_does_not_undo_an_expire() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.SETJ k v EX 7200 STALE 1h");
    client.run_on_key("EXPIRE k 600");
    client.must("CACHE.INVALIDATE k SOFT 1h");
    assert!((1..=600_000).contains(&client.run_on_key("PTTL k").int()));
    assert_eq!(client.read("k").summary(), "refresh v");
}

#[test]
fn a_token_fills_only_its_own_key_and_only_once() {
    let server = Server::start();
    let mut client = server.client();
    let [token, _] = ["a", "b"].map(|key| client.lease(key));
    client.expect(&format!("CACHE.SETJ b v PERSIST TOKEN {token}"), "nil");
    client.expect(&format!("CACHE.SETJ a first PERSIST TOKEN {token}"), "-1");
    client.expect(&format!("CACHE.SETJ a second PERSIST TOKEN {token}"), "nil");
    client.expect("GET a", "first");
}

#[test]
fn looking_at_a_key_uses_up_no_lease() {
    let server = Server::start();
    let mut client = server.client();
    client.must("SET stale v; CACHE.INVALIDATE stale SOFT 1m");
    for (key, status) in [("missing", "lease"), ("stale", "refresh")] {
        for look in ["CACHE.GET", "CACHE.INSPECT", "TTL", "EXISTS"] {
            client.must(&format!("{look} {key}"));
        }
        assert_eq!(client.read(key).status, status);
    }
}

#[test]
fn abandoned_leases_leave_nothing_behind() {
    let server = Server::with("cacheguard.late-fill-ms 100\nhz 100\nlatency-tracking no");
    let mut client = server.client();
    let mut abandon_10_000 = |round: i64| {
        // On a connection of its own, whose buffers go when it does.
        server.client().pipeline((0..10_000).map(|id| format!("CACHE.GETORMARK {round}:{id} LEASE 50")));
        wait_until("the keys are gone", || client.run("DBSIZE").int() == 0);
        client.wait_for_stat("loads_in_flight", 0);
        assert_eq!(client.stat("leases_expired"), 10_000 * round);
    };
    abandon_10_000(1);
    let mut observer = server.client();
    let before = observer.info_number("used_memory");
    (2..=6).for_each(&mut abandon_10_000);
    wait_until("the memory is given back", || observer.info_number("used_memory") < before + 100_000);
}

#[test]
fn any_bytes_are_a_value() {
    let server = Server::start();
    for value in [&b""[..], b"null", b"nil", b"0", b"12345", b"\xff\x00\r\n"] {
        for window in [&b"0"[..], b"1m"] {
            let (mut client, key) = (server.client(), b"k\xff\x00 ");
            assert!(
                client.call(&[b"CACHE.SETJ", key, value, b"EX", b"60", b"STALE", window]).int() >= 60_000
            );
            let reply = client.call(&[b"CACHE.GETORMARK", key]).list();
            assert_eq!((reply[0].bytes(), reply[1].bytes()), (&b"hit"[..], value));
        }
    }
}

#[test]
fn each_unit_means_what_it_says() {
    let server = Server::with("cacheguard.plain-commands no");
    let mut client = server.client();
    let units = [
        ("1500", 1500),
        ("1500ms", 1500),
        ("2s", 2000),
        ("5M", 300_000),
        ("1h", 3_600_000),
        ("7d", 604_800_000),
    ];
    let mut fresh_and_total = |options: String| {
        let replies = client.must(&format!("MULTI; CACHE.SETJ k v {options}; PTTL k; EXEC")).list();
        (replies[0].int(), replies[1].int())
    };
    for (duration, ms) in units {
        let (fresh, total) = fresh_and_total(format!("PX 60000 JITTER 0 STALE {duration}"));
        assert!(fresh == 60_000 && (59_000 + ms..=60_000 + ms).contains(&total), "{duration}: {total}");
        let draws: Vec<_> = (0..40).map(|_| fresh_and_total(format!("PX 60000 JITTER {duration}"))).collect();
        assert!(
            draws.iter().all(|(fresh, ttl)| (60_000..=60_000 + ms).contains(fresh) && fresh - ttl < 1000)
        );
        assert!(draws.iter().any(|(fresh, _)| *fresh > 60_000 + ms / 2), "{duration}");
    }
    assert_eq!(fresh_and_total("EX 60 JITTER 0".into()).0, 60_000);
}

#[test]
fn jitter_spreads_values_and_nulls_over_their_whole_range() {
    let server = Server::start();
    let mut client = server.client();
    let cases = [
        ("CACHE.SETJ k v EX 100", 100_000, 110_000),
        ("CACHE.SETJ k v EX 100 JITTER 50%", 100_000, 150_000),
        ("CACHE.EXPIREJ k EX 10 JITTER 5s", 10_000, 15_000),
        ("CACHE.SETNULL k", 60_000, 66_000),
        ("CACHE.SETNULL k EX 1000 JITTER 20s", 280_000, 300_000),
        ("CACHE.SETNULL k EX 100000", 150_000, 300_000),
    ];
    for (command, least, most) in cases {
        let draws: Vec<_> = client.pipeline([command; 500]).iter().map(|reply| reply.int()).collect();
        assert!(draws.iter().all(|fresh| (least..=most).contains(fresh)), "{command}");
        let tenths: BTreeSet<_> =
            draws.iter().map(|fresh| (fresh - least) * 10 / (most - least + 1)).collect();
        assert_eq!(tenths.len(), 10, "{command}");
    }
}

#[test]
fn a_query_slower_than_its_lease_still_fills() {
    let server = Server::start();
    let mut client = server.client();
    let tokens = [(); 5].map(|()| {
        client.wait_for_state("k", "absent");
        client.lease("k LEASE 10")
    });
    client.expect(&format!("CACHE.SETJ k first PERSIST TOKEN {}", tokens[0]), "-1");
    client.expect(&format!("CACHE.SETJ k last PERSIST TOKEN {}", tokens[4]), "nil");
    assert_eq!(client.read("k").summary(), "hit first");
}

#[test]
fn a_token_stops_filling_after_late_fill_ms_though_the_key_lives_on() {
    let server = Server::with("cacheguard.late-fill-ms 20");
    let mut client = server.client();
    let [token, _] = ["k", "clock"].map(|key| client.lease(&format!("{key} LEASE 10")));
    client.wait_for_state("k", "absent");
    client.lease("k LEASE 1m");
    wait_until("the late fill time is over", || client.run("TYPE clock").to_string() == "none");
    client.expect(&format!("CACHE.SETJ k v PERSIST TOKEN {token}"), "nil");
}

#[test]
fn a_token_belongs_to_no_connection() {
    let server = Server::start();
    let token = server.client().lease("k");
    let mut other = server.client();
    wait_until("the first connection is gone", || other.info_number("connected_clients") == 1);
    other.expect(&format!("CACHE.SETJ k v PERSIST TOKEN {token}"), "-1");
}

#[test]
fn tokens_differ_between_leases_and_between_servers() {
    let servers = [Server::start(), Server::start()];
    let lease_100 =
        |server: &Server| server.client().pipeline((0..100).map(|id| format!("CACHE.GETORMARK {id}")));
    let tokens: BTreeSet<_> = servers.iter().flat_map(lease_100).map(|it| it.read().token.unwrap()).collect();
    assert_eq!(tokens.len(), 200);
}
