//! The module doesn't make a server evict, or keep, what plain commands wouldn't.

use std::thread;

use crate::harness::{Client, Server, wait_until};

const LFU: &str = "maxmemory-policy allkeys-lfu\nlfu-log-factor 0\nlfu-decay-time 0";

#[test]
fn no_write_forgets_how_often_a_key_is_read() {
    let server = Server::with(LFU);
    let replica = server.replica(LFU);
    // A server doesn't count reads while it has a child process.
    wait_until("the replica's snapshot is done with", || {
        server.client().info("rdb_bgsave_in_progress") == "0"
    });
    let writes = [
        "CACHE.SETJ k new EX 500",
        "CACHE.SETJ k new EX 500 STALE 1h",
        "CACHE.SETNULL k",
        "CACHE.GETORMARK k REFRESH 1h",
        "CACHE.INVALIDATE k SOFT 9m",
        "CACHE.INVALIDATE k SOFT 9m; CACHE.SETJ k new PERSIST",
        "LOCK.ACQUIRE k v EX 500",
    ];
    for write in writes {
        server.client().must("DEL k; SET k v EX 500");
        server.wait_for_replica(&replica);
        let mut clients = [server.client(), replica.client()];
        clients.iter_mut().for_each(|client| drop(client.must_all(["CACHE.GET k"; 100])));
        clients[0].must(write);
        server.wait_for_replica(&replica);
        let counts = clients.map(|mut client| client.run("OBJECT FREQ k").int());
        assert!(counts.iter().all(|count| (105..115).contains(count)), "{write}: {counts:?}");
    }
}

#[test]
fn a_gate_is_kept_from_eviction_and_only_a_clients_own_read_is_a_hit_or_a_miss() {
    let server = Server::with(LFU);
    let mut client = server.client();
    client.must(
        "CACHE.BF.RESERVE filter 0.01 10; CACHE.BF.READY filter; SETBIT bitmap 1 1; CACHE.BF.READY bitmap",
    );
    client.must("CACHE.POLICY SET closed CONCURRENT 0; CONFIG RESETSTAT");
    for gate in ["filter", "bitmap", "missing"] {
        client.must_all((1..=100).map(|id| format!("CACHE.GETORMARKIF {gate}:{id} {gate} {id}")));
    }
    assert_eq!(client.read("closed BLOCK 5").status, "shed");
    assert_eq!(["keyspace_hits", "keyspace_misses"].map(|name| client.info_number(name)), [0, 301]);
    assert!(["filter", "bitmap"].iter().all(|gate| client.run(&format!("OBJECT FREQ {gate}")).int() > 100));
}

/// A refused fill that is relayed, or an accepted one.
fn fill_8_mb(client: &mut Client, token: &str) -> Vec<u8> {
    let value = b"01234567".repeat(1 << 20);
    assert!(
        !client.call(&[b"CACHE.SETJ", b"k", &value, b"EX", b"500", b"TOKEN", token.as_bytes()]).is_error()
    );
    value
}

#[test]
fn a_large_fill_for_a_hundred_waiters_evicts_nothing() {
    for is_relayed in [false, true] {
        let server = Server::with("maxmemory 256mb\nmaxmemory-policy allkeys-lru");
        let mut client = server.client();
        client.must("DEBUG POPULATE 50000 other 1000");
        let token = client.lease("k LEASE 9m");
        let _loader = server.waiter("CACHE.GETORMARK k LEASE 9m BLOCK 0");
        let waiters = server.waiters(["CACHE.GETORMARK k BLOCK 0"; 100]);
        if is_relayed {
            client.must("CACHE.INVALIDATE k");
        }
        thread::scope(|scope| {
            let read = |mut waiter: Client| scope.spawn(move || waiter.receive().list()[1].bytes().len());
            let readers: Vec<_> = waiters.into_iter().map(read).collect();
            let length = fill_8_mb(&mut client, &token).len();
            // Those that have yet to be sent the value still get it.
            client.must("DEL k");
            assert!(readers.into_iter().all(|reader| reader.join().unwrap() == length));
        });
        assert_eq!(client.info_number("evicted_keys"), 0);
    }
}

#[test]
fn waiters_that_leave_or_never_read_do_not_keep_a_large_value_from_the_others() {
    let server = Server::start();
    let mut client = server.client();
    let (before, token) = (client.stat("memory_bytes"), client.lease("k LEASE 9m"));
    let [_stalled, leaving] = [6, 20].map(|count| server.waiters(vec!["CACHE.GETORMARK k BLOCK 0"; count]));
    let mut last = server.waiter("CACHE.GETORMARK k BLOCK 0");
    let value = fill_8_mb(&mut client, &token);
    drop(leaving);
    assert!(last.receive().list()[1].bytes() == value);
    wait_until("the copy is freed", || client.stat("memory_bytes") < before + 100_000);
}

#[test]
#[ignore = "needs Redis 8.4 or Valkey 9; make test runs it there"]
fn entries_and_filters_are_defragmented() {
    let server = Server::with(
        "hz 100\nactive-defrag-ignore-bytes 1mb\nactive-defrag-threshold-lower 5\nactive-defrag-cycle-min 50
         active-defrag-cycle-max 75",
    );
    let (mut client, value) = (server.client(), "v".repeat(1000));
    for id in (0..20_000).step_by(1000) {
        client.must_all((id..id + 1000).flat_map(|id| {
            [
                format!("CACHE.SETJ entry:{id} {value} EX 500 STALE 1h"),
                format!("CACHE.BF.INSERT filter:{id} CAPACITY 1000 ITEMS {id}"),
            ]
        }));
    }
    client.must_all((0..20_000).filter(|id| id % 4 != 0).map(|id| format!("DEL entry:{id} filter:{id}")));
    let digest = client.digest();
    wait_until("the memory is fragmented", || client.info_number("allocator_frag_bytes") > 30_000_000);
    client.must("CONFIG SET activedefrag yes");
    wait_until("it is defragmented", || client.info_number("allocator_frag_bytes") < 4_000_000);
    assert_eq!(client.digest(), digest);
    client.expect("CACHE.BF.MADD filter:4 4 new", "[0, 1]");
}

#[test]
fn a_large_answer_is_not_overtaken_by_those_whose_block_ends_sooner() {
    let server = Server::start();
    let mut client = server.client();
    let token = client.lease("k LEASE 9m");
    let mut first = server.waiter("CACHE.GETORMARK k BLOCK 0");
    let _stalled = server.waiters(["CACHE.GETORMARK k BLOCK 9m"; 40]);
    let value = fill_8_mb(&mut client, &token);
    assert!(first.receive().list()[1].bytes() == value);
    assert!(client.info_number("blocked_clients") > 2);
}
