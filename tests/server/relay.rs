//! Relaying: waiters on a key that changes faster than it loads.

use std::collections::BTreeMap;

use crate::harness::{Client, Server};

const READ: &str = "CACHE.GETORMARK k LEASE 9m BLOCK 0";

fn refuse(client: &mut Client, value: &str, token: &str) {
    client.expect(&format!("CACHE.SETJ k {value} EX 60 TOKEN {token}"), "nil");
}

#[test]
fn a_refused_fill_answers_the_waiters_that_came_in_time_and_stores_nothing() {
    let server = Server::unswept("cacheguard.policies k");
    let mut client = server.client();
    let invalidations = ["CACHE.INVALIDATE k", "DEL k", "FLUSHALL"];
    let fills =
        [("CACHE.SETJ k v EX 60 STALE 1m", "[hit, v, nil, 0]"), ("CACHE.SETNULL k", "[null, nil, nil, 0]")];
    for (invalidation, (fill, answer)) in
        invalidations.into_iter().flat_map(|it| fills.map(|fill| (it, fill)))
    {
        client.must("DEL k; CACHE.RESETSTATS");
        let token = client.lease("k LEASE 9m");
        let [mut promoted, mut relayed, mut gated] =
            [READ, READ, "CACHE.GETORMARKIF k gate 1 relay BLOCK 0"].map(|it| server.waiter(it));
        client.must(invalidation);
        let newer = promoted.receive().read().token.unwrap();
        let [mut second, mut last] = [READ; 2].map(|it| server.waiter(it));
        client.expect(&format!("{fill} TOKEN {token}"), "nil");
        assert_eq!([relayed.receive(), gated.receive()].map(|reply| reply.to_string()), [answer; 2]);
        assert_eq!(client.run("CACHE.INSPECT k").field("state").text(), "loading");
        let stats = client.run("CACHE.STATS k");
        assert_eq!(
            [stats.field("relayed").int(), stats.field("hit").int() + stats.field("null").int()],
            [2, 2]
        );

        client.expect(&format!("CACHE.ABORT k {newer}"), "1");
        assert_eq!(second.receive().read().status, "lease");
        client.must("SET k new");
        assert_eq!(last.receive().read().summary(), "hit new");
    }
}

#[test]
fn a_waiter_gets_the_loads_that_were_valid_during_its_wait_and_no_earlier_one() {
    let server = Server::unswept("");
    let mut client = server.client();
    let first = client.lease("k LEASE 9m");
    let mut loaders = [READ; 3].map(|it| server.waiter(it)).into_iter();
    let mut invalidate = |client: &mut Client| {
        client.must("CACHE.INVALIDATE k");
        loaders.next().unwrap().receive().read().token.unwrap()
    };
    let second = invalidate(&mut client);
    let mut early = server.waiter(READ);
    let third = invalidate(&mut client);
    let mut middle = server.waiter(READ);
    invalidate(&mut client);
    let mut late = server.waiter(READ);

    refuse(&mut client, "first", &first);
    assert_eq!(client.stat("waiters"), 3);
    // It was granted while `early` waited, and was the lease that `middle` found.
    refuse(&mut client, "third", &third);
    assert_eq!([early.receive(), middle.receive()].map(|reply| reply.read().summary()), ["hit third"; 2]);
    refuse(&mut client, "second", &second);
    client.must("SET k new");
    assert_eq!(late.receive().read().summary(), "hit new");
}

#[test]
fn nothing_is_relayed_that_this_key_would_never_have_taken_with_a_token() {
    let server = Server::unswept("");
    let (mut client, mut elsewhere) = (server.client(), server.client());
    client.must("CACHE.GETORMARK k LEASE 9m; CACHE.GETORMARK other LEASE 9m");
    let mut waiter = server.waiter(READ);
    let [mut other_loader, _other_waiter] = [READ; 2].map(|it| server.waiter(&it.replace(" k ", " other ")));
    client.must("DEL other");
    elsewhere.must("SELECT 1");
    let tokens = [other_loader.receive().read().token.unwrap(), elsewhere.lease("k"), "0".repeat(40)];
    tokens.iter().for_each(|token| refuse(&mut client, "foreign", token));
    client.expect("CACHE.SETJ k unproven EX 60 NX", "nil");
    assert_eq!(client.read("k").status, "wait");
    client.must("SET k new");
    assert_eq!((waiter.receive().read().summary(), client.stat("relayed")), ("hit new".into(), 0));
}

#[test]
fn a_waiter_that_is_left_without_a_permit_is_relayed_and_one_that_was_denied_is_not() {
    let server = Server::unswept("cacheguard.policies \"k CONCURRENT 1\"");
    let mut client = server.client();
    let token = client.lease("k LEASE 9m");
    let [mut queued, mut denied] = [READ, &format!("{READ} CALLER bad")].map(|it| server.waiter(it));
    client.must(&format!("CACHE.INVALIDATE k; CACHE.DENY ADD bad; CACHE.SETJ k v EX 60 TOKEN {token}"));
    assert_eq!([queued.receive(), denied.receive()].map(|it| it.read().summary()), ["hit v", "denied"]);
    client.expect("TYPE k", "none");
}

/// A stock key, in steps that stand for 5 ms: a read in each, an invalidation in every sixth, loads of ten.
#[test]
fn on_a_key_that_changes_faster_than_it_loads_nobody_waits_longer_than_two_loads() {
    const LOAD: usize = 10;
    const CHANGE: usize = 6;
    const READS: usize = 300;
    let server = Server::unswept("");
    let mut client = server.client();
    let (mut reading, mut loading) = (BTreeMap::new(), Vec::<(usize, String)>::new());
    let mut longest = 0;
    for step in 0..READS + 2 * LOAD {
        if step % CHANGE == 0 {
            client.must("CACHE.INVALIDATE k");
        }
        for (began, token) in loading.extract_if(.., |(began, _)| step == *began + LOAD) {
            refuse(&mut client, &(began / CHANGE).to_string(), &token);
        }
        if step < READS {
            let mut reader = server.client();
            // The server has run the read, or blocked it, by the time that it sends the id.
            reader.send_all(["CLIENT ID", READ]);
            reading.insert(reader.receive().int(), (step, reader));
        }
        let clients = client.must("PING; CLIENT LIST").text();
        let is_blocked = |id: &i64| {
            clients.lines().any(|it| it.starts_with(&format!("id={id} ")) && it.contains(" flags=b"))
        };
        for id in reading.keys().copied().filter(|id| !is_blocked(id)).collect::<Vec<_>>() {
            let (sent, mut reader) = reading.remove(&id).unwrap();
            let read = reader.receive().read();
            longest = longest.max(step - sent + if read.token.is_some() { LOAD } else { 0 });
            match read.token {
                Some(token) => loading.push((step, token)),
                None => assert!(read.value.unwrap().parse::<usize>().unwrap() >= sent / CHANGE),
            }
        }
    }
    assert!(reading.is_empty() && longest <= 2 * LOAD, "{} are left; one waited {longest}", reading.len());
    assert!(client.stat("lease") <= client.stat("invalidations") + 1);
    assert_eq!(client.stat("lease") + client.stat("relayed"), READS as i64);
}

#[test]
fn a_relay_that_takes_several_slices_reaches_everyone_before_the_line_moves_on() {
    let server = Server::unswept("cacheguard.policies \"k CONCURRENT 1\"");
    let (mut client, value) = (server.client(), "v".repeat(60_000));
    let token = client.lease("k LEASE 9m");
    let mut waiters = server.waiters([READ; 200]);
    client.must("CACHE.INVALIDATE k");
    refuse(&mut client, &value, &token);
    assert!(waiters.iter_mut().all(|waiter| waiter.receive().read().value.as_ref() == Some(&value)));
    assert_eq!(client.stat("lease"), 1);
}

#[test]
fn a_waiter_of_whom_the_node_cannot_tell_does_not_keep_a_relay_from_later_ones() {
    let server = Server::unswept("cacheguard.policies \"k CONCURRENT 0\"");
    let mut client = server.client();
    let _early = server.waiter(READ);
    let token = client.lease("elsewhere LEASE 9m");
    client.must("RENAME elsewhere k");
    let mut later = server.waiter(READ);
    client.must("CACHE.INVALIDATE k");
    refuse(&mut client, "v", &token);
    assert_eq!((later.receive().read().summary(), client.stat("waiters")), ("hit v".into(), 1));
}

#[test]
fn while_a_relay_is_unfinished_no_newcomer_overtakes_and_no_fill_is_lost() {
    let server = Server::unswept("");
    let mut client = server.client();
    let token = client.lease("k LEASE 9m");
    let _loader = server.waiter(READ);
    let _relayed = server.waiters([READ; 2000]);
    client.must("CACHE.INVALIDATE k");
    let mut next = server.waiter(READ);
    let refusals = vec![format!("CACHE.SETJ k old EX 60 TOKEN {token}"); 20].join(";");
    let replies = client.must_all(
        format!("CACHE.INVALIDATE k; {refusals}; DEL k; CACHE.GETORMARK k; CACHE.SETJ k new EX 60; DEL k")
            .split(';'),
    );
    assert_eq!(replies[22].read().status, "wait");
    assert_eq!(next.receive().read().summary(), "hit new");
}

fn staying_waiter(server: &Server, client: &mut Client, lease: &str, options: &str) -> (String, Client) {
    client.must("DEL k");
    let token = client.lease(&format!("k LEASE {lease}"));
    let waiter = server.waiter(&format!("CACHE.GETORMARK k RELAY {options}"));
    (token, waiter)
}

#[test]
fn with_relay_a_waiter_stays_for_the_voided_load_and_a_newcomer_takes_the_lease() {
    let server = Server::unswept("");
    let mut client = server.client();
    for invalidation in ["CACHE.INVALIDATE k", "DEL k", "CACHE.CHANGING k 1m", "FLUSHALL"] {
        let (token, mut waiter) = staying_waiter(&server, &mut client, "9m", "BLOCK 0");
        client.must(invalidation);
        client.lease("k LEASE 9m");
        client.must("CACHE.INVALIDATE k");
        refuse(&mut client, "v", &token);
        assert_eq!(waiter.receive().read().summary(), "hit v", "{invalidation}");
    }
}

#[test]
fn a_waiter_stays_only_while_the_voided_load_can_answer_it() {
    let server = Server::unswept("");
    let mut client = server.client();
    let endings = [
        "CACHE.INVALIDATE k; CACHE.ABORT k <token>",
        "CACHE.INVALIDATE k; CACHE.ABORT k <token> PASS 1m",
        "MULTI; CACHE.SETJ k v EX 60 TOKEN <token>; DEL k; EXEC",
    ];
    for ending in endings {
        let (token, mut waiter) = staying_waiter(&server, &mut client, "9m", "BLOCK 0");
        client.must(&ending.replace("<token>", &token));
        assert_eq!(waiter.receive().read().status, "lease", "{ending}");
    }
    for (lease, options) in [("500ms", "BLOCK 0"), ("9m", "BLOCK 500ms"), ("9m", "BLOCK 0 HEDGE 500ms")] {
        let (_, mut waiter) = staying_waiter(&server, &mut client, lease, options);
        client.must("CACHE.INVALIDATE k");
        assert_eq!(waiter.receive().read().status, "lease", "{lease} {options}");
    }
}

#[test]
fn a_waiter_that_stays_does_not_hold_up_those_that_a_later_loader_has_left() {
    let server = Server::unswept("");
    let mut client = server.client();
    for meanwhile in ["PING", "CACHE.INVALIDATE k"] {
        let (_, mut stayer) = staying_waiter(&server, &mut client, "9m", "BLOCK 0");
        client.must("CACHE.INVALIDATE k");
        let newer = client.lease("k LEASE 9m");
        let mut later = server.waiter(READ);
        client.must(&format!("{meanwhile}; CACHE.ABORT k {newer}"));
        let token = stayer.receive().read().token.unwrap();
        client.must(&format!("CACHE.SETJ k new EX 60 TOKEN {token}"));
        assert_eq!(later.receive().read().summary(), "hit new");
    }
}
