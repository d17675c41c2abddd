//! Locks exclude, hand over in order, and fence.

use std::sync::Mutex;

use crate::harness::{Server, library, wait_until};

fn acquire(owner: impl std::fmt::Display) -> String {
    format!("LOCK.ACQUIRE l {owner} PX 540000 BLOCK 0")
}

#[test]
fn fifty_connections_lose_no_update() {
    let (server, history) = (Server::unswept(""), Mutex::new(Vec::new()));
    server.client().must("SET counter 0");
    std::thread::scope(|scope| {
        for worker in 0..50 {
            let (mut client, history) = (server.client(), &history);
            scope.spawn(move || {
                for round in 0..20 {
                    let fence = client.run(&acquire(format!("{worker}:{round}"))).int();
                    let count: i64 = client.run("GET counter").text().parse().unwrap();
                    client.must(&format!("SET counter {}", count + 1));
                    history.lock().unwrap().push(fence);
                    client.expect(&format!("LOCK.RELEASE l {worker}:{round}"), "1");
                }
            });
        }
    });
    server.client().expect("GET counter", "1000");
    assert!(history.into_inner().unwrap().is_sorted_by(|earlier, later| earlier < later));
}

#[test]
fn waiters_are_served_in_arrival_order_however_the_lock_is_freed() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.must("SELECT 4");
    let mut fence = client.run(&acquire(0)).int();
    let join = |owner| {
        let mut waiter = server.client();
        waiter.must("SELECT 4");
        server.blocked(waiter, &acquire(owner))
    };
    let waiters: Vec<_> = (1..=50).map(join).collect();
    let endings =
        ["LOCK.RELEASE l |", "DEL l", "LOCK.EXTEND l | PX 1", "PEXPIRE l 1", "RENAME l x", "FLUSHALL"];
    for ((holder, mut waiter), ending) in (0..).zip(waiters).zip(endings.iter().cycle()) {
        client.must(&ending.replace('|', &holder.to_string()));
        let earlier = std::mem::replace(&mut fence, waiter.receive().int());
        let info = client.run("LOCK.INFO l");
        assert_eq!(
            (info.field("owner").text(), info.field("waiters").int()),
            ((holder + 1).to_string(), 49 - holder)
        );
        assert!(earlier < fence && fence < 1 << 53);
    }
}

#[test]
fn a_newcomer_in_the_same_pipeline_or_transaction_does_not_overtake() {
    let server = Server::unswept("");
    let mut client = server.client();
    let attempts = [
        "LOCK.RELEASE l holder; LOCK.ACQUIRE l newcomer PX 9000",
        "LOCK.RELEASE l holder; SET l newcomer NX",
        "DEL l; LOCK.ACQUIRE l newcomer PX 9000",
        "MULTI; LOCK.RELEASE l holder; LOCK.ACQUIRE l newcomer PX 9000; EXEC",
    ];
    for attempt in attempts {
        client.must("SET l holder");
        let mut waiter = server.waiter(&acquire("waiter"));
        client.must(attempt);
        assert!(waiter.receive().int() > 0);
        client.expect("GET l", "waiter");
    }
}

#[test]
fn a_stalled_holder_cannot_touch_its_successors_lock() {
    let server = Server::unswept("");
    let (mut stalled, mut successor) = (server.client(), server.client());
    let old_fence = stalled.run("LOCK.ACQUIRE l stalled PX 100").int();
    assert!(successor.run(&acquire("successor")).int() > old_fence);
    let expires = successor.run("PEXPIRETIME l").to_string();
    stalled.expect("LOCK.RELEASE l stalled", "0");
    stalled.expect("LOCK.EXTEND l stalled PX 5", "0");
    successor.expect("GET l", "successor");
    successor.expect("PEXPIRETIME l", &expires);
}

#[test]
fn a_waiters_ttl_starts_when_it_gets_the_lock() {
    let server = Server::unswept("");
    let mut client = server.client();
    let holder_ends = client.must("MULTI; SET l holder PX 200; PEXPIRETIME l; EXEC").list()[1].int();
    client.must(&acquire("waiter"));
    assert!(client.run("PEXPIRETIME l").int() >= holder_ends + 540_000);
}

#[test]
fn locks_are_shared_with_set_nx() {
    let server = Server::unswept("");
    let mut client = server.client();
    let script = b"if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end";
    for by_script in [false, true] {
        client.must("DEL l; SET l plain NX PX 540000");
        client.expect("LOCK.ACQUIRE l ours PX 5000", "nil");
        let mut waiter = server.waiter(&acquire("ours"));
        let released = match by_script {
            true => client.call(&[b"EVAL", script, b"1", b"l", b"plain"]),
            false => client.run("LOCK.RELEASE l plain"),
        };
        assert!(released.int() == 1 && waiter.receive().int() > 0);
        client.expect("SET l plain NX PX 5000", "nil");
    }
}

#[test]
fn one_grant_answers_every_waiter_with_that_owner() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.must("SET l holder");
    let [mut first, _other, mut retry] = ["me", "other", "me"].map(|owner| server.waiter(&acquire(owner)));
    client.must("LOCK.RELEASE l holder");
    assert_eq!(first.receive().int(), retry.receive().int());
    assert_eq!(client.run("LOCK.INFO l").field("waiters").int(), 1);
}

#[test]
fn a_waiter_that_leaves_as_the_lock_is_released_is_skipped() {
    let server = Server::unswept("");
    let mut client = server.client();
    for ending in
        ["CLIENT KILL ID |; LOCK.RELEASE l holder", "LOCK.RELEASE l holder; CLIENT KILL ID |", "close"]
    {
        client.must("SET l holder");
        let mut first = server.client();
        let id = first.id().to_string();
        let (first, mut second) =
            (server.blocked(first, &acquire("first")), server.waiter(&acquire("second")));
        if ending == "close" {
            // The server sleeps through both, and then sees them in one turn of its event loop.
            server.client().send("DEBUG SLEEP 0.2");
            drop(first);
            client.must("LOCK.RELEASE l holder");
        } else {
            client.must(&ending.replace('|', &id));
        }
        assert!(second.receive().int() > 0);
        client.expect("GET l", "second");
    }
}

#[test]
fn a_waiter_that_times_out_as_the_lock_is_released_has_it_or_is_skipped() {
    let server = Server::unswept("");
    let (mut client, mut first, mut second) = (server.client(), server.client(), server.client());
    for delay in 0..30 {
        client.must("SET l holder");
        first.send("LOCK.ACQUIRE l first PX 540000 BLOCK 10");
        second.send(&acquire("second"));
        client.must(&format!("DEBUG SLEEP 0.{:04}; LOCK.RELEASE l holder", 85 + delay));
        if !first.receive().is_nil() {
            first.expect("LOCK.RELEASE l first", "1");
        }
        assert!(second.receive().int() > 0);
        second.expect("LOCK.RELEASE l second", "1");
    }
}

#[test]
fn released_locks_leave_no_key_and_belong_to_no_connection() {
    let server = Server::unswept("");
    let fences = server.client().pipeline((0..10_000).map(|id| format!("LOCK.ACQUIRE {id} me EX 500")));
    assert!(fences.is_sorted_by(|earlier, later| earlier.int() < later.int()));
    let mut other = server.client();
    wait_until("the first connection is gone", || other.info_number("connected_clients") == 1);
    assert!(
        other.pipeline((0..10_000).map(|id| format!("LOCK.RELEASE {id} me"))).iter().all(|it| it.int() == 1)
    );
    other.expect("DBSIZE", "0");
}

#[test]
fn fencing_numbers_keep_rising_after_a_restart_and_on_a_promoted_replica() {
    let mut server = Server::unswept("");
    let first = server.client().run(&acquire("me")).int();
    server.restart();
    let replica = server.replica("");
    let second = server.client().run(&acquire("me")).int();
    server.wait_for_replica(&replica);
    let third = replica.client().must(&format!("REPLICAOF NO ONE; {}", acquire("me"))).int();
    assert!(first < second && second < third);
}

#[test]
fn a_fencing_number_ahead_of_the_clock_is_learned_from_the_stream() {
    let mut server = Server::stopped(&format!("loadmodule {:?}\nappendonly yes", library()));
    let ahead = 1i64 << 52;
    let stream = redis::cmd("LOCK.SYNC").arg(&["other", "me", "1"]).arg(ahead).get_packed_command();
    std::fs::write(server.path("appendonly.aof"), stream).unwrap();
    server.restart();
    assert_eq!(server.client().run(&acquire("me")).int(), ahead + 1);
}

#[test]
fn an_rdb_of_locks_and_plain_values_loads_without_the_module() {
    let mut server = Server::unswept("");
    let digest = server.client().must("LOCK.ACQUIRE l me EX 500; CACHE.SETJ k v EX 500; SAVE; DEBUG DIGEST");
    server.configure("");
    server.restart();
    assert_eq!(server.client().digest(), digest.text());
}

#[test]
fn an_empty_owner_is_an_error() {
    let server = Server::unswept("");
    let mut client = server.client();
    for words in [&[&b"LOCK.ACQUIRE"[..], b"l", b"", b"EX", b"5"][..], &[b"LOCK.RELEASE", b"l", b""]] {
        assert!(client.call(words).to_string().contains("owner must not be empty"));
    }
    client.expect("DBSIZE", "0");
}

#[test]
fn one_warning_is_logged_when_locks_can_be_evicted() {
    let server = Server::with("maxmemory 100mb");
    let mut client = server.client();
    let warnings = || server.log().matches("can evict them").count();
    client.must("LOCK.ACQUIRE a me EX 5");
    assert_eq!(warnings(), 0);
    client.must("CONFIG SET maxmemory-policy volatile-lru; LOCK.ACQUIRE b me EX 5; LOCK.ACQUIRE c me EX 5");
    assert_eq!(warnings(), 1);
}
