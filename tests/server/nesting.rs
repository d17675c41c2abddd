//! `PARENT` and `GROUP`: leases that share a permit.

use crate::harness::{Client, Server};

fn limited(permits: usize) -> (Server, Client) {
    let server =
        Server::unswept(&format!("cacheguard.policies \"k: CONCURRENT {permits}; other: CONCURRENT 1\""));
    let client = server.client();
    (server, client)
}

fn fill(client: &mut Client, key: &str, token: &str) {
    client.expect(&format!("CACHE.SETJ {key} v PERSIST TOKEN {token}"), "-1");
}

#[test]
fn loads_three_deep_finish_under_one_permit_ahead_of_the_queue() {
    let (server, mut client) = limited(1);
    let top = client.lease("k:top LEASE 9m");
    let mut queued = server.waiter("CACHE.GETORMARK k:queued BLOCK 0");
    let middle = client.lease(&format!("k:middle LEASE 9m PARENT {top}"));
    let bottom =
        client.run(&format!("CACHE.GETORMARKIF k:bottom gate 1 LEASE 9m parent {middle}")).read().token;
    // In this order, so that the last to end is not the one that took the permit.
    for (key, token) in [("k:top", top), ("k:bottom", bottom.unwrap()), ("k:middle", middle)] {
        assert_eq!(client.stat("waiters"), 1);
        fill(&mut client, key, &token);
    }
    assert_eq!(queued.receive().read().status, "lease");
}

#[test]
fn sixteen_loaders_that_hold_every_permit_can_each_read_another_key() {
    let (_server, mut client) = limited(16);
    let parents: Vec<_> = (0..16).map(|id| client.lease(&format!("k:{id} LEASE 9m"))).collect();
    for (id, parent) in parents.iter().enumerate() {
        assert_eq!(client.read(&format!("k:inner:{id}")).status, "shed");
        client.lease(&format!("k:inner:{id} LEASE 9m PARENT {parent}"));
    }
}

#[test]
fn an_ancestors_permit_is_shared_across_another_limit_and_other_tokens_are_ignored() {
    let (_server, mut client) = limited(1);
    let [ended, stranger] = ["k:ended", "unlimited"].map(|key| client.lease(&format!("{key} LEASE 9m")));
    fill(&mut client, "k:ended", &ended);
    let top = client.lease("k:top LEASE 9m");
    let middle = client.lease(&format!("other:1 LEASE 9m PARENT {top}"));
    assert_eq!(client.read(&format!("other:2 PARENT {top}")).status, "shed");
    for token in [ended, stranger, "0".repeat(40)] {
        assert_eq!(client.read(&format!("k:bottom PARENT {token}")).status, "shed");
    }
    client.lease(&format!("k:bottom PARENT {middle}"));
}

#[test]
fn a_waiter_that_can_share_a_permit_passes_those_that_need_their_own() {
    for sharing in ["GROUP page", "PARENT |"] {
        let (server, mut client) = limited(2);
        let own = client.lease("k:own LEASE 9m GROUP page");
        let strangers = client.lease("k:wanted LEASE 9m");
        let _queued = server.waiter("CACHE.GETORMARK k:elsewhere LEASE 9m BLOCK 0");
        let [mut ahead, mut sharer] = ["", &sharing.replace('|', &own)]
            .map(|option| server.waiter(&format!("CACHE.GETORMARK k:wanted LEASE 9m BLOCK 0 {option}")));
        // The permit that this frees goes to the caller that queued first.
        client.expect(&format!("CACHE.ABORT k:wanted {strangers}"), "1");
        fill(&mut client, "k:wanted", &sharer.receive().read().token.unwrap());
        assert_eq!(ahead.receive().read().summary(), "hit v", "{sharing}");
    }
}

#[test]
fn a_nested_read_passes_a_waiter_on_its_own_key() {
    let (server, mut client) = limited(1);
    let parent = client.lease("k:top LEASE 9m");
    let mut queued = server.waiter("CACHE.GETORMARK k:inner BLOCK 0");
    let token = client.lease(&format!("k:inner LEASE 9m BLOCK 0 PARENT {parent}"));
    fill(&mut client, "k:inner", &token);
    assert_eq!(queued.receive().read().summary(), "hit v");
}

#[test]
fn a_permit_is_shared_by_a_thousand_leases_and_each_pays_the_rate() {
    let (_server, mut client) = limited(1);
    let parent = client.lease("k:top LEASE 9m GROUP page");
    let sharing = [format!("PARENT {parent}"), "GROUP page".into()];
    client.must_all((0..1100).map(|id| format!("CACHE.GETORMARK k:{id} LEASE 9m {}", sharing[id % 2])));
    assert_eq!([client.stat("lease"), client.stat("shed_concurrent")], [1000, 101]);

    let parent = client.lease("other:top LEASE 9m");
    client.must("CACHE.POLICY SET other: RATE 0");
    assert_eq!(client.read(&format!("other:inner PARENT {parent}")).status, "shed");
}
