//! Bloom filters: no false negative, whatever happens to them. `tests/transcripts` has their replies.

use std::ops::Range;

use crate::harness::{Client, Reply, Server, wait_until};

/// How many of the ids a command answers with true.
pub fn count_true(client: &mut Client, command: &str, ids: Range<u64>) -> usize {
    let ids: Vec<_> = ids.map(|id| id.to_string()).collect();
    let replies = client.pipeline(ids.chunks(10_000).map(|ids| format!("{command} {}", ids.join(" "))));
    replies.iter().flat_map(Reply::list).filter(|answer| answer.int() == 1).count()
}

pub fn scan_dump(client: &mut Client, key: &str) -> Vec<(String, Vec<u8>)> {
    let mut chunks: Vec<(String, Vec<u8>)> = Vec::new();
    loop {
        let iterator = chunks.last().map_or("0", |(iterator, _)| iterator);
        match &client.run(&format!("CACHE.BF.SCANDUMP {key} {iterator}")).list()[..] {
            [next, data] if next.int() > 0 => chunks.push((next.to_string(), data.bytes().into())),
            _ => return chunks,
        }
    }
}

pub fn load_chunk(client: &mut Client, key: &str, (iterator, data): &(String, Vec<u8>)) -> String {
    client.call(&[b"CACHE.BF.LOADCHUNK", key.as_bytes(), iterator.as_bytes(), data]).to_string()
}

#[test]
fn no_item_is_lost_by_growth_restart_replication_or_any_dump() {
    const ITEMS: Range<u64> = 0..100_000;
    let mut server = Server::with("appendonly yes\nappendfsync always\naof-use-rdb-preamble no");
    let (replica, mut client) = (server.replica(""), server.client());
    count_true(&mut client, "CACHE.BF.MADD f", ITEMS);
    for chunk in scan_dump(&mut client, "f") {
        assert_eq!(load_chunk(&mut client, "scanned", &chunk), "OK");
    }
    let dump = client.run("DUMP f");
    client.call(&[b"RESTORE", b"restored", b"0", dump.bytes()]);
    client.must("COPY f copied");

    let check = |server: &Server| {
        for key in ["f", "scanned", "restored", "copied"] {
            assert_eq!(count_true(&mut server.client(), &format!("CACHE.BF.MEXISTS {key}"), ITEMS), 100_000);
        }
    };
    server.wait_for_replica(&replica);
    check(&replica);
    client.rewrite_aof();
    server.restart();
    check(&server);
    server.client().must("DEBUG RELOAD");
    check(&server);
}

#[test]
fn each_filter_has_its_own_seed() {
    let server = Server::start();
    let digests = server.client().must("CACHE.BF.ADD a x; CACHE.BF.ADD b x; DEBUG DIGEST-VALUE a b").list();
    assert_ne!(digests[0], digests[1]);
}

#[test]
fn a_filter_loaded_in_chunks_is_trusted_only_when_whole() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.BF.RESERVE f 0.001 1000000; CACHE.BF.ADD f real; CACHE.BF.READY f");
    let chunks = scan_dump(&mut client, "f");
    assert!(chunks.len() > 2);
    for (index, chunk) in chunks.iter().enumerate() {
        client.must("DEBUG RELOAD");
        assert!(client.run("CACHE.BF.READY copy").is_error());
        assert_eq!(client.run(&format!("CACHE.GETORMARKIF k{index} copy made-up")).read().status, "lease");
        assert_eq!(load_chunk(&mut client, "copy", chunk), "OK");
        client.expect("CACHE.BF.EXISTS copy real", "1");
    }
    client.must("CACHE.BF.READY copy");
    client.expect("CACHE.GETORMARKIF k copy made-up", "[null, nil, nil, 0]");
}

#[test]
fn a_damaged_chunk_is_refused_and_changes_nothing() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.BF.MADD f a b c");
    for (iterator, data) in scan_dump(&mut client, "f") {
        let before = client.digest();
        let flipped = (0..data.len()).map(|at| [&data[..at], &[!data[at]], &data[at + 1..]].concat());
        for damaged in flipped.chain((0..data.len()).map(|length| data[..length].into())) {
            assert!(load_chunk(&mut client, "copy", &(iterator.clone(), damaged)).starts_with("ERR"));
        }
        for elsewhere in ["0", "-1", "2", "9223372036854775807", "-9223372036854775808"] {
            assert!(load_chunk(&mut client, "copy", &(elsewhere.into(), data.clone())).starts_with("ERR"));
        }
        assert_eq!(client.digest(), before);
        assert_eq!(load_chunk(&mut client, "copy", &(iterator, data)), "OK");
    }
    assert!(load_chunk(&mut client, "foreign", &("1".into(), vec![1; 20 + 53])).contains("RedisBloom"));
}

#[test]
fn a_filter_stops_at_bf_max_bytes_and_a_replica_takes_what_its_primary_did() {
    let server = Server::with("cacheguard.bf-max-bytes 100kb");
    let replica = server.replica("cacheguard.bf-max-bytes 1\nmaxmemory 1");
    let mut client = server.client();
    client.expect_error("CACHE.BF.RESERVE f 0.01 1000000", "bf-max-bytes");
    client.must("CACHE.BF.RESERVE f 0.01 50000; CACHE.BF.READY f");
    count_true(&mut client, "CACHE.BF.MADD f", 0..50_000);
    let more: Vec<_> = (50_000..51_000).map(|id| id.to_string()).collect();
    let answers = client.run(&format!("CACHE.BF.MADD f {}", more.join(" "))).list();
    assert!(answers.last().unwrap().to_string().contains("bf-max-bytes"));
    assert_eq!(count_true(&mut client, "CACHE.BF.MEXISTS f", 0..50_000), 50_000);
    server.wait_for_replica(&replica);
    assert_eq!(replica.client().digest(), client.digest());
}

#[test]
fn a_huge_expansion_is_refused_when_it_is_reached() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.BF.RESERVE f 0.000001 20000 EXPANSION 32768");
    count_true(&mut client, "CACHE.BF.MADD f", 0..20_000);
    assert!(client.run("CACHE.BF.MADD f a b c d e").to_string().contains("bf-max-bytes"));
}

#[test]
fn items_spread_over_all_of_more_than_four_billion_bits() {
    let server = Server::with("cacheguard.bf-max-bytes 1gb");
    let mut client = server.client();
    client.must("CACHE.BF.RESERVE f 0.01 500000000 NONSCALING");
    count_true(&mut client, "CACHE.BF.MADD f", 0..2000);
    let size = client.run("CACHE.BF.INFO f").field("Size").int();
    assert!(size > (1 << 29) + (50 << 20));
    // About 25 of the 14,000 bits fall in each chunk of a megabyte.
    for offset in [1, size / 2, 1 << 29, size - (3 << 20)] {
        let chunk = client.run(&format!("CACHE.BF.SCANDUMP f {offset}")).list().remove(1);
        let set: u32 = chunk.bytes()[..1 << 20].iter().map(|byte| byte.count_ones()).sum();
        assert!((1..75).contains(&set), "{set} bits at {offset}");
    }
    assert_eq!(count_true(&mut client, "CACHE.BF.MEXISTS f", 0..2000), 2000);
}

#[test]
fn a_large_filter_is_freed_in_the_background() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.BF.RESERVE f 0.01 5000000; UNLINK f");
    wait_until("it is freed lazily", || client.info_number("lazyfreed_objects") == 1);
}

#[test]
fn bf_names_decides_whether_the_short_names_answer() {
    for choice in ["auto", "YES", "no"] {
        let server = Server::with(&format!("cacheguard.bf-names {choice}"));
        let mut client = server.client();
        let answers = choice == "YES" || (choice == "auto" && client.version() < (8, 0));
        assert_eq!(!client.run("BF.ADD f x").is_error(), answers, "{choice}");
        assert_eq!(server.log().contains("CACHE.BF.* and BF.*"), answers);
        assert_eq!(server.log().contains("set cacheguard.bf-names no"), answers);
        client.expect_error("CONFIG SET cacheguard.bf-names yes", "immutable");
    }
}

#[test]
fn if_one_short_name_is_taken_all_are_left_to_its_owner() {
    for taken in ["BF.ADD", "bf.scandump"] {
        let server = Server::with(&format!("rename-command ECHO {taken}\ncacheguard.bf-names yes"));
        let mut client = server.client();
        client.expect(&format!("{taken} theirs"), "theirs");
        client.expect("CACHE.BF.ADD f x", "1");
        for other in ["BF.RESERVE g 0.1 9", "BF.MADD f y", "BF.LOADCHUNK g 1 x"] {
            client.expect_error(other, "unknown command");
        }
        assert!(server.log().contains(&format!("another module has the names [{:?}]", taken.to_lowercase())));
    }
}

#[test]
fn replicas_need_no_short_names() {
    let server = Server::with("cacheguard.bf-names yes");
    let replica = server.replica("cacheguard.bf-names no");
    server.client().expect("BF.MADD f x y", "[1, 1]");
    server.assert_replica_matches(&replica);
}

#[test]
fn a_small_filter_delivers_a_very_low_rate() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.BF.RESERVE f 1e-9 10");
    for items in [10, 1000] {
        count_true(&mut client, "CACHE.BF.MADD f", 0..items);
        // By chance there is one about once in a thousand runs, and two hardly ever.
        assert!(count_true(&mut client, "CACHE.BF.MEXISTS f", 1000..1_001_000) <= 1, "with {items} items");
    }
}
