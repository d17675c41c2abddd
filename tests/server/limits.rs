//! Each stated limit, at the limit and past it.

use crate::filters::count_true;
use crate::harness::Server;

#[test]
fn a_length_or_number_is_accepted_at_its_limit_and_refused_past_it() {
    let server = Server::start();
    let mut client = server.client();
    let token = client.lease("leased LEASE 9m");
    let text = |length: usize| ["x".repeat(length), "x".repeat(length + 1)];
    let number = |most: u64| [most, most + 1].map(|number| number.to_string());
    let cases = [
        ("CACHE.GETORMARK k CALLER |", text(256), "256 bytes"),
        ("CACHE.GETORMARK k GROUP |", text(256), "256 bytes"),
        ("CACHE.DENY ADD |", text(256), "256 bytes"),
        ("CACHE.POLICY SET |", text(4096), "4096 bytes"),
        ("CACHE.POLICY SET p FALLBACK |", text(65_536), "65536 bytes"),
        ("CACHE.POLICY SET p RATE |", number(i64::MAX as u64), "2^63-1"),
        ("CACHE.GETORMARK k LEASE |", number(600_000), "lease-max-ms"),
        (&format!("CACHE.EXTEND leased {token} |"), number(600_000), "lease-max-ms"),
        (&format!("CACHE.ABORT leased {token} PASS |"), number(600_000), "lease-max-ms"),
        ("CACHE.INVALIDATE lagging LAG |", number(3_600_000), "1h"),
        ("CACHE.SETJ k v PX | JITTER 0 STALE |", number(1 << 60), "the limit is"),
        ("LOCK.ACQUIRE l me PX | BLOCK |", number(1 << 60), "the limit is"),
        ("CONFIG SET cacheguard.lease-max-ms |", number(604_800_000), "604800000"),
        ("CACHE.BF.RESERVE a 0.1 1 EXPANSION |", number(32_768), "32768"),
        ("CACHE.BF.RESERVE b 0.25 | NONSCALING", number(1 << 30), "1073741824"),
        ("CACHE.BF.RESERVE c | 1", ["1e-18".into(), "1e-19".into()], "at least 1e-18"),
    ];
    for (command, [at, past], message) in cases {
        client.expect_error(&command.replace('|', &past), message);
        client.must(&command.replace('|', &at));
    }
}

#[test]
fn there_are_at_most_1024_policies() {
    let server = Server::start();
    let mut client = server.client();
    client.must_all((0..1024).map(|id| format!("CACHE.POLICY SET {id}:")));
    client.expect_error("CACHE.POLICY SET one-more", "1024 policies");
    let too_many: String = (0..1025).map(|id| format!("{id};")).collect();
    client.expect_error(&format!("CONFIG SET cacheguard.policies {too_many}"), "1024 policies");
    assert_eq!(client.must("CACHE.POLICY SET 1023: RATE 0; CACHE.GETORMARK 1023:k").read().status, "shed");
}

#[test]
fn there_are_at_most_100000_denied_callers() {
    let mut server = Server::start();
    let mut client = server.client();
    client.must_all((0..100_000).map(|id| format!("CACHE.DENY ADD {id}")));
    client.expect_error("CACHE.DENY ADD one-more", "100000");
    client.must("CACHE.DENY ADD 5; CONFIG REWRITE");
    server.restart();
    let statuses =
        ["99999", "one-more"].map(|caller| server.client().read(&format!("k CALLER {caller}")).status);
    assert_eq!(statuses, ["denied", "lease"]);
}

#[test]
fn a_full_table_of_callers_denies_nobody() {
    let server = Server::with("cacheguard.policies \"'' CALLERRATE 1\"");
    let mut client = server.client();
    client.pipeline((0..200_000).map(|id| format!("CACHE.GETORMARK {id} CALLER {id}")));
    assert_eq!(client.stat("lease"), 200_000);
}

#[test]
fn a_filter_has_at_most_128_sub_filters() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.BF.RESERVE f 0.01 1 EXPANSION 1");
    let refusal = (0..10_000).map(|id| client.run(&format!("CACHE.BF.ADD f {id}"))).find(|it| it.is_error());
    assert!(refusal.unwrap().to_string().contains("128 sub-filters"));
    client.expect("CACHE.BF.CARD f", "128");
}

#[test]
fn top_lists_at_most_100_names_of_256_bytes() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline((0..200).map(|id| format!("CACHE.GETORMARK {id:x<300}")));
    let rows = client.run("CACHE.TOP loads COUNT 1000").list();
    assert_eq!((rows.len(), rows[0].list()[0].bytes().len()), (100, 256));
}

#[test]
fn a_100_mb_value_and_a_10000_item_add_work() {
    let server = Server::start();
    let (replica, mut client) = (server.replica(""), server.client());
    let value = b"0123456789".repeat(10_000_000);
    client.lease("k LEASE 9m");
    let mut waiter = server.waiter("CACHE.GETORMARK k BLOCK 0");
    assert!(client.call(&[b"CACHE.SETJ", b"k", &value, b"EX", b"500", b"STALE", b"1h"]).int() > 0);
    assert!(waiter.receive().list()[1].bytes() == value);
    client.must("CACHE.BF.RESERVE f 1e-12 10000");
    assert_eq!(count_true(&mut client, "CACHE.BF.MADD f", 0..10_000), 10_000);
    server.wait_for_replica(&replica);
    assert!(replica.client().run("CACHE.GET k").list()[1].bytes() == value);
}
