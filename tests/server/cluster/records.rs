//! What a node knows of a slot's keys begins when the slot comes to rest there.

use crate::builds::{build, is_trusted};
use crate::harness::{Client, Cluster, Shard, wait_until};
use crate::suspects::{CONFIG, SUSPECT, WHOLE};

fn fill(client: &mut Client, key: &str, token: &str) -> String {
    client.must(&format!("CACHE.SETJ {key} v PERSIST TOKEN {token} AGE 0")).to_string()
}

fn wait_until_known(client: &mut Client, key: &str) {
    wait_until("a new fill is trusted", || {
        let token = client.must(&format!("DEL {key}; CACHE.GETORMARK {key}")).read().token.unwrap();
        fill(client, key, &token) == WHOLE
    });
}

fn check_there_and_back(move_slot: impl Fn(&Cluster, i64, &Shard, &Shard)) {
    let cluster = Cluster::start();
    let ([home, away, _], slot) = (&cluster.shards, cluster.slot("b"));
    let [mut at_home, mut abroad] = [home, away].map(|shard| shard.primary.client());
    [&mut at_home, &mut abroad]
        .into_iter()
        .for_each(|client| drop(client.must(&format!("CONFIG SET {CONFIG}"))));
    wait_until_known(&mut at_home, "{b}new");
    let keys = ["{b}leaves", "{b}returns", "{j}stays"];
    let tokens = keys.map(|key| at_home.lease(&format!("{key} LEASE 9m")));
    let change = at_home.must("SETBIT {b}gate 1 1; CACHE.CHANGING {b}changed 9m").text();
    build(&mut at_home, "{b}gate");

    move_slot(&cluster, slot, home, away);
    assert_eq!(fill(&mut abroad, keys[0], &tokens[0]), SUSPECT);
    abroad.expect(&format!("CACHE.CHANGED {{b}}changed {change}"), "1");
    wait_until_known(&mut abroad, "{b}new");
    move_slot(&cluster, slot, away, home);
    assert_eq!([1, 2].map(|place| fill(&mut at_home, keys[place], &tokens[place])), [SUSPECT, WHOLE]);
    wait_until_known(&mut at_home, "{b}new");
    assert!(!is_trusted(&mut at_home, "{b}gate"));
}

#[test]
fn a_slot_that_moves_key_by_key_starts_afresh_and_no_other_does() {
    check_there_and_back(Cluster::move_slot);
}

#[test]
#[ignore = "needs atomic slot migration"]
fn so_does_one_that_moves_at_once() {
    check_there_and_back(|cluster, slot, from, to| {
        cluster.begin_atomic_move(slot, slot, from, to);
        cluster.wait_for_owner(slot, to);
        let mut source = from.primary.client();
        wait_until("its keys are trimmed", || {
            source.run(&format!("CLUSTER COUNTKEYSINSLOT {slot}")).int() == 0
        });
    });
}
