//! `kill -9`.

use super::Scene;
use crate::harness::{Chance, Sentinel, Server, soak, wait_until};

#[test]
fn after_a_sentinel_failover_tokens_fill_locks_hold_and_fencing_numbers_rise() {
    let mut scene = Scene::new();
    let sentinel = Sentinel::watching(&scene.primary);
    assert_eq!(sentinel.primary_port(), Some(scene.primary.port));
    let voided = scene.client.lease("changed LEASE 10m");
    scene.client.must("CACHE.INVALIDATE changed; CACHE.BF.ADD gate real; CACHE.BF.READY gate");
    scene.primary.wait_for_replica(&scene.replica);

    scene.primary.kill();
    scene.assert_all_are_sent_away();
    sentinel.be_strict();
    wait_until("the replica is promoted", || sentinel.primary_port() == Some(scene.replica.port));

    scene.assert_carried_over_to(&scene.replica);
    let mut client = scene.replica.client();
    client.expect(&format!("CACHE.SETJ changed old PERSIST TOKEN {voided}"), "nil");
    client.expect("CACHE.GATE gate ghost", "unready");
    client.expect("CACHE.BF.EXISTS gate real", "1");
}

#[test]
fn a_killed_server_gets_its_leases_and_locks_back_from_its_aof() {
    let mut scene = Scene::new();
    scene.primary.restart();
    scene.assert_all_are_sent_away();
    scene.assert_carried_over_to(&scene.primary);
    scene.primary.assert_replica_matches(&scene.replica);
}

#[test]
fn grants_made_by_the_timer_just_before_a_kill_are_in_the_aof() {
    let mut scene = Scene::new();
    scene.lapse_after("PING");
    scene.fence = scene.locker.receive().int();
    let token = scene.reader.receive().read().token.unwrap();
    scene.primary.restart();
    let mut client = scene.primary.client();
    client.expect(&format!("CACHE.EXTEND row {token} 1m"), "1");
    client.expect("LOCK.ACQUIRE lock other EX 600", "nil");
    assert!(client.run("LOCK.ACQUIRE lock heir EX 600").int() > scene.fence);
}

#[test]
fn every_write_answered_before_a_kill_in_mid_stream_survives_it() {
    const ROWS: usize = 300;
    let mut chance = Chance::seeded();
    for _ in 0..3 * soak() {
        let mut server = Server::with("appendonly yes\nappendfsync always");
        let mut client = server.client();
        client.send_all((0..ROWS).flat_map(|id| {
            [
                format!("CACHE.GETORMARK lease:{id} LEASE 10m"),
                format!("LOCK.ACQUIRE lock:{id} holder EX 600"),
                format!("CACHE.SETJ value:{id} v EX 600 STALE 1h"),
                format!("CACHE.INVALIDATE value:{id} SOFT 1h"),
                format!("CACHE.BF.ADD filter {id}"),
            ]
        }));
        let answered: Vec<_> = (0..=chance.below(ROWS)).map(|_| [(); 5].map(|()| client.receive())).collect();
        server.restart();
        let mut client = server.client();
        for (id, [lease, fence, ..]) in answered.iter().enumerate() {
            let replies = client.pipeline([
                format!("CACHE.SETJ lease:{id} v PERSIST TOKEN {}", lease.read().token.unwrap()),
                format!("GET lock:{id}"),
                format!("CACHE.GET value:{id}"),
                format!("CACHE.BF.EXISTS filter {id}"),
                format!("LOCK.ACQUIRE lock:{id} holder EX 600"),
            ]);
            let shown = Vec::from_iter(replies[..4].iter().map(|reply| reply.shown()));
            assert_eq!(shown, ["-1", "holder", "[stale, v, <stamp>, 0]", "1"]);
            assert!(replies[4].int() > fence.int());
        }
    }
}
