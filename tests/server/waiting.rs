//! `BLOCK` on cache reads.

use crate::harness::{Client, Server, wait_until};

const WAIT: &str = "CACHE.GETORMARK k LEASE 9m BLOCK 0";

#[test]
fn a_thousand_callers_make_one_load() {
    let server = Server::unswept("");
    let mut observer = server.client();
    let mut clients: Vec<_> = (0..1000).map(|_| server.client()).collect();
    for (fill, answer) in [("CACHE.SETJ k v EX 60", "hit v"), ("CACHE.SETNULL k", "null")] {
        observer.must("DEL k; CACHE.RESETSTATS");
        let token = clients[0].lease("k LEASE 9m BLOCK 2s");
        clients[1..].iter_mut().for_each(|client| client.send("CACHE.GETORMARK k BLOCK 50s"));
        observer.wait_for_stat("waiters", 999);
        assert_eq!(observer.run("CACHE.INSPECT k").field("waiters").int(), 999);
        clients[0].must(&format!("{fill} TOKEN {token}"));
        clients[1..].iter_mut().for_each(|client| assert_eq!(client.receive().read().summary(), answer));
        assert_eq!((observer.stat("lease"), observer.stat("wait")), (1, 0));
    }
}

#[test]
fn the_longest_waiter_alone_is_promoted() {
    let server = Server::unswept("");
    let mut client = server.client();
    let mut token = client.lease("k LEASE 9m");
    let mut waiters: Vec<_> = (0..100).map(|_| server.waiter(WAIT)).collect();
    let endings =
        ["CACHE.ABORT k T", "CACHE.EXTEND k T 1ms", "DEL k", "CACHE.INVALIDATE k"].into_iter().cycle();
    for ((left, waiter), ending) in (0..100).rev().zip(&mut waiters).zip(endings) {
        client.expect(&ending.replace(" T", &format!(" {token}")), if ending == "DEL k" { "0" } else { "1" });
        token = waiter.receive().read().token.unwrap();
        assert_eq!(client.stat("waiters"), left, "{ending}");
    }
}

#[test]
fn a_newcomer_does_not_overtake_the_waiters() {
    let server = Server::unswept("");
    let mut client = server.client();
    for commands in ["DEL k; CACHE.GETORMARK k", "FLUSHALL; CACHE.GETORMARK k"] {
        client.must("DEL k; CACHE.GETORMARK k LEASE 9m");
        let mut waiter = server.waiter(WAIT);
        assert_eq!(client.must(commands).read().status, "wait");
        assert_eq!(waiter.receive().read().status, "lease");
    }
}

fn waiter_in(server: &Server, db: u8) -> Client {
    let mut client = server.client();
    client.must(&format!("SELECT {db}"));
    server.blocked(client, WAIT)
}

#[test]
fn waiters_wake_on_any_change_to_their_key_in_their_database() {
    let changes = [
        ("SET k plain", "hit plain"),
        ("SET other moved; RENAME other k", "hit moved"),
        ("SET other copied; COPY other k REPLACE", "hit copied"),
        ("MULTI; DEL k; SET k last; EXEC", "hit last"),
        ("MULTI; CACHE.SETJ k first EX 60; CACHE.SETJ k last EX 60; EXEC", "hit last"),
        ("RENAME k other", "lease"),
        ("MOVE k 9", "lease"),
        ("DEL k", "lease"),
        ("UNLINK k", "lease"),
        ("PEXPIRE k 0", "lease"),
        ("FLUSHDB", "lease"),
        ("FLUSHALL ASYNC", "lease"),
        ("SELECT 9; SET k swapped; SWAPDB 9 DB", "hit swapped"),
    ];
    let server = Server::unswept("");
    for db in [0, 5] {
        for (change, answer) in changes {
            let mut client = server.client();
            client.must(&format!("FLUSHALL; SELECT {db}; CACHE.GETORMARK k LEASE 9m"));
            let mut waiter = waiter_in(&server, db);
            server.client().must("SELECT 7; CACHE.SETJ k elsewhere EX 60");
            client.must(&change.replace(" DB", &format!(" {db}")));
            assert_eq!(waiter.receive().read().summary(), answer, "{change} in database {db}");
            assert!(waiter.run("TYPE k").to_string() != "none", "{change} in database {db}");
        }
    }
}

#[test]
fn waiters_wake_when_their_key_is_evicted() {
    let server = Server::unswept("maxmemory-policy volatile-ttl");
    let mut client = server.client();
    client.lease("k LEASE 9m");
    let mut waiter = server.waiter(WAIT);
    client.must("SETRANGE ballast 20000000 x; EXPIRE ballast 9999; CONFIG SET maxmemory 10mb");
    assert_eq!(waiter.receive().read().status, "lease");
    assert_eq!(client.info_number("evicted_keys"), 2);
}

#[test]
fn a_waiter_whose_key_changes_type_gets_the_error() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.lease("k LEASE 9m");
    let mut waiter = server.waiter(WAIT);
    client.must("RPUSH list x; RENAME list k");
    assert!(waiter.receive().to_string().starts_with("WRONGTYPE"));
}

#[test]
fn a_waiter_that_runs_out_of_time_gets_the_answer_without_block() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.lease("k LEASE 9m");
    let mut patient = server.waiter(WAIT);
    let read = client.read("k BLOCK 50");
    assert!(read.status == "wait" && read.ms <= 540_000 - 50, "{read:?}");
    client.must("SET k v");
    assert_eq!(patient.receive().read().summary(), "hit v");
}

#[test]
fn timeouts_and_disconnects_leave_nothing_behind() {
    let server = Server::unswept("latency-tracking no\nhz 100");
    let mut observer = server.client();
    observer.must("CACHE.GETORMARK k LEASE 9m; SET lock holder; CACHE.POLICY SET closed CONCURRENT 0");
    let round = |observer: &mut Client| {
        for command in ["CACHE.GETORMARK k", "CACHE.GETORMARK closed", "LOCK.ACQUIRE lock me PX 500"] {
            let mut clients: Vec<_> = (0..50).map(|_| server.client()).collect();
            clients.iter_mut().for_each(|client| client.send(&format!("{command} BLOCK 5")));
            clients.iter_mut().for_each(|client| assert!(!client.receive().is_error()));
            clients.iter_mut().for_each(|client| client.send(&format!("{command} BLOCK 0")));
            wait_until("all are blocked", || observer.info_number("blocked_clients") == 50);
            clients.truncate(25);
            observer.must("CLIENT KILL TYPE normal");
            wait_until("all are gone", || observer.info_number("blocked_clients") == 0);
            assert_eq!(observer.stat("waiters") + observer.stat("lock_waiters"), 0);
        }
    };
    round(&mut observer);
    let before = observer.info_number("used_memory");
    (0..5).for_each(|_| round(&mut observer));
    // A blocked-client handle keeps two of the server's clients, so 750 lost ones would be many megabytes.
    wait_until("the memory is given back", || observer.info_number("used_memory") < before + 1_000_000);
}

#[test]
fn a_lease_granted_to_a_waiter_that_has_gone_passes_to_the_next() {
    let server = Server::unswept("");
    let mut client = server.client();
    let (token, mut first) = (client.lease("k LEASE 9m"), server.client());
    let id = first.id();
    let (_first, mut second) = (server.blocked(first, WAIT), server.waiter(WAIT));
    client.must(&format!("CACHE.ABORT k {token}; CLIENT KILL ID {id}"));
    assert_eq!(second.receive().read().status, "lease");
}

#[test]
fn block_answers_at_once_in_a_transaction_a_script_or_a_function() {
    let server = Server::unswept("");
    let mut client = server.client();
    client.must("CACHE.GETORMARK k LEASE 9m; SET lock holder");
    let cases =
        [("CACHE.GETORMARK k BLOCK 0", "[wait, nil, nil, "), ("LOCK.ACQUIRE lock me PX 9 BLOCK 0", "nil")];
    for (command, answer) in cases {
        let call = format!("return redis.call('{}')", command.replace(' ', "', '"));
        let library = format!("#!lua name=own\nredis.register_function('run', function() {call} end)");
        client.call(&[b"FUNCTION", b"LOAD", b"REPLACE", library.as_bytes()]);
        let in_transaction = client.must(&format!("MULTI; {command}; EXEC")).list().remove(0);
        for reply in
            [in_transaction, client.call(&[b"EVAL", call.as_bytes(), b"0"]), client.run("FCALL run 0")]
        {
            assert!(reply.to_string().starts_with(answer), "{command}: {reply}");
        }
    }
}

#[test]
fn max_waiters_caps_readers_and_lock_waiters_separately() {
    let server = Server::unswept("cacheguard.max-waiters 2");
    let mut client = server.client();
    client.must("CACHE.GETORMARK k LEASE 9m; SET lock holder");
    let acquire = "LOCK.ACQUIRE lock me PX 500 BLOCK 0";
    let _waiters = [WAIT, WAIT, acquire, acquire].map(|command| server.waiter(command));
    assert_eq!(client.run(WAIT).read().status, "wait");
    client.expect_error(acquire, "max-waiters");
}

#[test]
fn the_sweep_finds_a_key_that_expired_without_any_event() {
    let server = Server::start();
    let mut client = server.client();
    client.must("DEBUG SET-ACTIVE-EXPIRE 0; CACHE.GETORMARK k LEASE 9m; SET lock holder");
    let [mut reader, mut locker] = [WAIT, "LOCK.ACQUIRE lock me EX 9 BLOCK 0"].map(|it| server.waiter(it));
    client.run_on_key("PEXPIRE k 5");
    client.must("PEXPIRE lock 5");
    assert_eq!(reader.receive().read().status, "lease");
    assert!(locker.receive().int() > 0);
}
