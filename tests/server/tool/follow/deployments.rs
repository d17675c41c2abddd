//! Sentinel, a cluster, a full server, and what `check` and the exporter see.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use super::histories::{Connect, ROWS, Traffic, to_one};
use super::{PLACE, PRODUCT, Shop, Site, TABLES};
use crate::builds::{build, is_trusted};
use crate::harness::{Cluster, Database, Engine, Sentinel, Server, wait_for, wait_until};
use crate::tool::{Exporter, address, run};

fn shop_database() -> Database {
    let database = Database::start(Engine::PostgreSql);
    database.sql().run(TABLES);
    database
}

#[test]
fn a_failover_that_loses_invalidations_takes_it_back_in_the_log() {
    let (database, mut primary) = (shop_database(), Server::start());
    let replica = primary.replica("");
    let sentinel = Sentinel::watching(&primary);
    let site = Site::new(&database.url(), &format!("127.0.0.1:{}", sentinel.port), PRODUCT).set_up();
    let (_follower, port) = (site.follow(), Arc::new(AtomicU16::new(primary.port)));
    wait_until("it has a place", || site.is_whole(&primary.client().run(&format!("GET {PLACE}"))));
    let traffic = Traffic::start(&database, to_one(port.clone()));
    traffic.expect_to_come_right(&mut database.sql());
    primary.client().must("SET products::none old");
    primary.wait_for_replica(&replica);

    replica.client().must("CONFIG SET masteruser nobody masterauth wrong; CLIENT KILL TYPE master");
    traffic.write(100);
    traffic.expect_to_come_right(&mut database.sql());
    primary.kill();
    sentinel.be_strict();
    wait_until("the replica takes over", || sentinel.primary_port() == Some(replica.port));
    port.store(replica.port, SeqCst);
    traffic.write(10);
    traffic.expect_to_come_right(&mut database.sql());
    replica.client().expect("GET products::none", "old");
}

#[test]
fn in_a_cluster_it_keeps_up_with_moving_slots_and_a_failover() {
    let (database, cluster) = (shop_database(), Arc::new(Cluster::start()));
    let [first, second, third] = &cluster.shards;
    let site = Site::new(&database.url(), &address(&second.replica), PRODUCT).set_up();
    let mut follower = site.follow();
    let is_whole = |node: &Server| {
        let mut client = node.client();
        client
            .run(&format!("KEYS {PLACE}*"))
            .list()
            .iter()
            .any(|key| site.is_whole(&client.run(&format!("GET {}", key.text()))))
    };
    wait_until("each has a place", || cluster.shards.iter().all(|shard| is_whole(&shard.primary)));
    let own = cluster.clone();
    let connect: Connect = Arc::new(move || Ok(Box::new(own.connection())));
    let traffic = Traffic::start(&database, connect);
    traffic.expect_to_come_right(&mut database.sql());
    let mut anywhere = cluster.connection();
    redis::cmd("SET").arg(["products::none", "old"].as_slice()).exec(&mut anywhere).unwrap();
    let mut was_cleared =
        || redis::cmd("EXISTS").arg("products::none").query::<u8>(&mut anywhere).unwrap() == 0;

    // Slot 0 has the first shard's place.
    let keys = (0..ROWS / 10).map(|id| format!("products::{id}"));
    let names =
        keys.chain(["listing:0", "listing:1", "ids", "cacheguard:follow:shop:lock"].map(String::from));
    for slot in names.map(|key| cluster.slot(&key)).chain([0]) {
        let from = cluster.shards.iter().position(|shard| shard.id == first.owner_of(slot)).unwrap();
        let (from, to) = (&cluster.shards[from], &cluster.shards[(from + 1) % 3]);
        from.open_slot(slot, to);
        from.migrate_keys(slot, to);
        traffic.write(10);
        traffic.begin_writes(5);
        cluster.assign_slot(slot, from, to);
    }
    traffic.expect_to_come_right(&mut database.sql());
    let place = || {
        third
            .primary
            .client()
            .run(&format!("KEYS {PLACE}*"))
            .list()
            .pop()
            .map(|key| third.primary.client().run(&format!("GET {}", key.text())).to_string())
    };
    let await_new_place = || {
        for _ in 0..2 {
            let before = place();
            wait_until("the place moves on", || (traffic.write(1), place() != before).1);
        }
    };
    await_new_place();
    third.primary.wait_for_replica(&third.replica);

    third.replica.client().must("CONFIG SET masteruser nobody masterauth wrong; CLIENT KILL TYPE master");
    traffic.write(100);
    traffic.expect_to_come_right(&mut database.sql());
    await_new_place();
    third.replica.client().must("CLUSTER FAILOVER TAKEOVER");
    wait_until("the primary gives way", || third.primary.client().info("role") == "slave");
    traffic.expect_to_come_right(&mut database.sql());
    assert!(!was_cleared());

    follower.stop();
    cluster.shards[..2]
        .iter()
        .for_each(|it| _ = it.primary.client().must(&format!("CLUSTER SETSLOT 99 NODE {}", second.id)));
    let _follower = site.follow();
    wait_until("slots that moved unwatched are a gap", &mut was_cleared);
}

#[test]
fn a_full_server_still_gets_its_invalidations_and_a_lag_repeats_them() {
    let mut shop = Shop::with(Database::start(Engine::PostgreSql), "", &format!("lag = '1s'\n{PRODUCT}"));
    wait_until("a key has a lag", || {
        shop.sql.run("DELETE FROM product; INSERT INTO product (id) VALUES (1)");
        shop.catch_up();
        !shop.client.run("CACHE.INSPECT products::1").field("lag_ms").is_nil()
    });

    shop.client.must("SET products::2 old; SET products::3 old; SETBIT ids 1 1");
    build(&mut shop.client, "ids");
    shop.client.must("CONFIG SET maxmemory 1");
    shop.sql.run("INSERT INTO product VALUES (2, 'a', 1, 0)");
    wait_until("the key goes", || shop.cached("products::2").is_empty());
    shop.client.must("CONFIG SET maxmemory 0");
    assert!(!is_trusted(&mut shop.client, "ids"));
}

#[test]
fn check_and_the_exporter_know_of_it() {
    let mut shop = Shop::open(Engine::PostgreSql);
    let exporter = Exporter::start(&address(&shop.server), "");
    let metric = |name: &str| {
        let start = format!("cacheguard_follower_{name}{{follower=\"shop\"}} ");
        wait_for(name, || {
            exporter.metrics().lines().find_map(|line| line.strip_prefix(&start)?.parse::<f64>().ok())
        })
    };
    wait_until("it is current", || metric("lag_seconds") < 3.0 && metric("changes_total") > 0.0);
    assert_eq!(["up", "gaps_total", "slot_limit_bytes"].map(metric), [1.0, 2.0, f64::from(1 << 30)]);
    assert!(metric("slot_bytes") > 0.0);
    run(&shop.server, "check").expect(0, &["ok followers"]);

    shop.sql.run("ALTER TABLE product RENAME slug TO name");
    wait_until("it has a problem", || metric("up") == 0.0);
    run(&shop.server, "check").expect(1, &["shop says: line 5: product has no column slug"]);
    shop.follower.stop();
    shop.client.call(&[b"HSET", b"cacheguard:followers", b"shop", br#"{"written_at": 1, "current_at": 1}"#]);
    run(&shop.server, "check").expect(1, &["shop is not running"]);
}
