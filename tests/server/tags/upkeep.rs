//! The index goes when its keys go, and a large tag is swept in slices.

use super::at_once;
use crate::harness::{Client, Server, wait_until};

const KEYS: i64 = 30_000;
/// Far less than the index of that many keys takes.
const SLACK: i64 = 300_000;

fn fill(client: &mut Client, round: usize, ttl: &str) {
    for first in (0..KEYS).step_by(500) {
        let tagged =
            |id| format!("CACHE.SETJ key:{id} v {ttl} TAGS 3 all own:{round}:{id} some:{}", id % 100);
        client.must_all((first..first + 500).map(tagged));
    }
}

#[test]
fn the_index_counts_as_used_memory_and_goes_however_its_keys_go() {
    let server = Server::with("hz 100\nlatency-tracking no\nmaxmemory-policy allkeys-random");
    let mut client = server.client();
    fill(&mut client, 0, "PX 1");
    client.must("FLUSHALL");
    let (before, estimate) = (client.info_number("used_memory"), client.stat("memory_bytes"));
    type Removal = fn(&mut Client);
    let removals: [(&str, Removal); 6] = [
        ("PX 300", |_| {}),
        ("PERSIST", |client| drop(client.must("FLUSHALL ASYNC"))),
        ("PERSIST", |client| drop(client.must("FLUSHDB SYNC"))),
        ("PERSIST", |client| drop(client.must("CONFIG SET maxmemory 1"))),
        ("PERSIST", |client| client.expect("CACHE.INVALIDATETAG all", &KEYS.to_string())),
        ("PERSIST", |client| drop(client.must_all((0..KEYS).map(|id| format!("SET key:{id} v PX 1"))))),
    ];
    for (round, (ttl, remove)) in removals.into_iter().enumerate() {
        // The second fill replaces every key's own tag.
        [2 * round, 2 * round + 1].into_iter().for_each(|round| fill(&mut client, round, ttl));
        if ttl == "PERSIST" {
            assert_eq!([client.stat("tagged_keys"), client.stat("tags")], [KEYS, KEYS + 101]);
            assert!(client.info_number("used_memory") - before > client.stat("memory_bytes") - estimate);
        }
        remove(&mut client);
        wait_until("the keys have gone", || client.run("DBSIZE").int() == 0);
        assert_eq!([client.stat("tagged_keys"), client.stat("tags")], [0, 0], "round {round}");
        // Redis 7.0 keeps its empty tables until a flush.
        client.must("CONFIG SET maxmemory 0; FLUSHDB");
        wait_until("the memory is back", || client.info_number("used_memory") < before + SLACK);
    }
}

#[test]
fn a_value_that_is_freed_without_ever_having_a_key_leaves_the_index() {
    let server = Server::start();
    let mut client = server.client();
    let payload = client.must("CACHE.SETJ k v PERSIST TAGS 1 t; DUMP k");
    assert!(!client.call(&[b"RESTORE", b"k", b"1", payload.bytes(), b"ABSTTL", b"REPLACE"]).is_error());
    client.wait_for_stat("tags", 0);
}

#[test]
fn many_flushes_leave_no_pile_of_small_indexes() {
    let server = Server::start();
    let mut client = server.client();
    let before = client.stat("memory_bytes");
    let stats =
        at_once(&mut client, &("CACHE.SETJ k v PERSIST TAGS 1 t; FLUSHDB;".repeat(100) + "CACHE.STATS"));
    assert!(stats[200].field("memory_bytes").int() - before < SLACK);
}

#[test]
fn a_large_tag_is_swept_in_slices_between_which_others_are_served() {
    let server = Server::with("appendonly yes\nappendfsync no");
    let mut client = server.client();
    fill(&mut client, 0, "PERSIST");
    assert_eq!(at_once(&mut client, "CACHE.INVALIDATETAG all; DBSIZE")[1].int(), KEYS);
    wait_until("the sweep is over", || client.run("DBSIZE").int() == 0);
    // Each run of the timer is one transaction in the log.
    let files = std::fs::read_dir(server.path("appendonlydir")).unwrap();
    let log: String = files
        .filter_map(|file| std::fs::read(file.unwrap().path()).ok())
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        .collect();
    let largest = log.split("MULTI").map(|slice| slice.matches("\nDEL\r").count()).max().unwrap();
    assert!((1..=400).contains(&largest), "{largest} keys in one slice");
}

#[test]
fn invalidations_run_at_maxmemory_and_their_history_is_bounded() {
    let server = Server::with("maxmemory 8mb");
    let mut client = server.client();
    client.must("CACHE.SETJ k v PERSIST TAGS 1 t; CONFIG SET maxmemory 1");
    client.expect("CACHE.INVALIDATETAG t", "1");
    wait_until("the key is removed", || client.run("DBSIZE").int() == 0);
    let before = client.stat("memory_bytes");
    for first in (0..KEYS).step_by(500) {
        client.must_all((first..first + 500).map(|tag| format!("CACHE.INVALIDATETAG {tag}")));
    }
    assert!(client.stat("memory_bytes") - before < 400_000);
}
