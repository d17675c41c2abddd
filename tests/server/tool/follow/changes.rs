//! What holds on every engine.

use std::thread;

use super::Shop;
use crate::builds::{build, is_trusted};
use crate::harness::{Engine, wait_until};

on_every_engine!(
    a_change_invalidates_its_old_and_new_names_even_after_a_restart,
    a_commit_that_readers_do_not_see_yet_is_waited_for,
    a_gap_clears_the_tables_keys_and_nothing_else,
);

fn a_change_invalidates_its_old_and_new_names_even_after_a_restart(engine: Engine) {
    let mut shop = Shop::open(engine);
    shop.client.must("CACHE.BF.RESERVE ids 1e-9 100; CACHE.SETNULL products::1");
    build(&mut shop.client, "ids");
    shop.sql.run("INSERT INTO product VALUES (1, 'a', 10, 0), (2, NULL, NULL, 0)");
    shop.catch_up();
    assert_eq!(shop.cached("products::1"), "");
    shop.client.expect("CACHE.BF.MEXISTS ids 1 2 3", "[1, 1, 0]");

    let keys = "products::1 products::2 products::3 by-slug::a by-slug::b by-slug::";
    (10..13).for_each(|it| {
        _ = shop.client.must(&format!("CACHE.SETJ list:{it} old EX 600 TAGS 1 category:{it}"))
    });
    shop.expect(
        keys,
        "UPDATE product SET slug = 'b', category = 11 WHERE id = 1",
        "products::2 products::3 by-slug::",
    );
    assert_eq!(shop.cached("list:10 list:11 list:12"), "list:12");
    shop.expect(
        keys,
        "UPDATE product SET id = 3 WHERE id = 2",
        "products::1 by-slug::a by-slug::b by-slug::",
    );
    shop.client.expect("CACHE.GATE ids 3", "present");
    shop.expect(keys, "BEGIN; DELETE FROM product; ROLLBACK", keys);
    shop.expect(keys, "DELETE FROM product WHERE id = 1", "products::2 products::3 by-slug::a by-slug::");

    let hostile = "by-slug::{id} *\r\nFLUSHALL\r\né";
    shop.client.call(&[b"SET", hostile.as_bytes(), b"old"]);
    shop.client.must("DEL ids; SETBIT ids 3 1");
    build(&mut shop.client, "ids");
    shop.expect(
        "by-slug::4",
        &format!("INSERT INTO product VALUES (4, '{}', 1, 0)", &hostile[9..]),
        "by-slug::4",
    );
    assert!(shop.client.call(&[b"GET", hostile.as_bytes()]).is_nil());
    shop.client.expect("CACHE.GATE ids 4", "present");

    shop.follower.stop();
    shop.cache(keys);
    shop.sql.run("UPDATE product SET version = 1 WHERE id = 3");
    if engine != Engine::PostgreSql {
        shop.sql.run("FLUSH BINARY LOGS");
    }
    shop.database.restart();
    shop.sql = shop.database.sql();
    shop.sql.run("INSERT INTO product VALUES (5, 'a', 1, 0)");
    shop.follow_again();
    shop.await_no_gap();
    assert_eq!(shop.cached(keys), "products::1 products::2 by-slug::b by-slug::");
    shop.client.expect("CACHE.GATE ids 5", "present");
    assert_eq!(shop.follower.log(), "following\n");
}

/// A commit that waits for a replica is in the log, and hidden from readers.
fn a_commit_that_readers_do_not_see_yet_is_waited_for(engine: Engine) {
    let (hold, waiting, release) = match engine {
        Engine::PostgreSql => (
            "ALTER SYSTEM SET synchronous_standby_names = 'absent'",
            "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
        ),
        Engine::MariaDb => (
            "SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC, GLOBAL rpl_semi_sync_master_timeout = 600000,
             GLOBAL rpl_semi_sync_master_enabled = ON",
            "SELECT count(*) FROM information_schema.processlist WHERE state LIKE '%semi-sync%'",
            "SET GLOBAL rpl_semi_sync_master_enabled = OFF",
        ),
        Engine::MySql => (
            "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so';
             SET GLOBAL rpl_semi_sync_source_timeout = 600000, GLOBAL rpl_semi_sync_source_enabled = ON",
            "SELECT count(*) FROM information_schema.processlist WHERE state LIKE '%semi-sync%'",
            "SET GLOBAL rpl_semi_sync_source_enabled = OFF",
        ),
    };
    let mut shop = Shop::open(engine);
    shop.expect("products::1", "INSERT INTO product (id) VALUES (1)", "");
    shop.sql.run(hold);
    if engine == Engine::PostgreSql {
        shop.sql.run("SELECT pg_reload_conf()");
    }
    // Until the setting has taken effect, commits go through.
    let mut writing = None::<thread::JoinHandle<_>>;
    let mut idle = Some(shop.database.sql());
    wait_until("a commit waits", || {
        idle = idle.take().or_else(|| writing.take_if(|it| it.is_finished()).map(|it| it.join().unwrap()));
        if let Some(mut sql) = idle.take() {
            writing =
                Some(thread::spawn(move || (sql.run("UPDATE product SET version = version + 1"), sql).1));
        }
        shop.sql.value(waiting) == "1"
    });
    for _ in 0..2 {
        let status = shop.client.run("HGET cacheguard:followers shop").text();
        wait_until("a second passes", || shop.client.run("HGET cacheguard:followers shop").text() != status);
    }
    shop.cache("products::1");
    shop.sql.run(release);
    writing.unwrap().join().unwrap();
    wait_until("the old row goes", || shop.cached("products::1").is_empty());
}

fn a_gap_clears_the_tables_keys_and_nothing_else(engine: Engine) {
    let mut shop = Shop::open(engine);
    shop.client.must_all((0..3000).map(|id| format!("CACHE.SETJ products::{id} old EX 600")));
    shop.client.must(
        "CACHE.SETNULL by-slug::x; CACHE.SETJ list old EX 600 TAGS 1 category:1; CACHE.SETJ other old EX 600 TAGS 1 else;
         SET session kept; LPUSH products::queue 1; SET products::lock cacheguard-lock:1; CACHE.BF.ADD ids 1",
    );
    build(&mut shop.client, "ids");
    let tokens =
        ["products::loading", "list:loading"].map(|key| (key, shop.client.lease(&format!("{key} LEASE 9m"))));
    let stamp = shop.client.run("CACHE.GET list:stamped").read().token.unwrap();
    shop.client.must("CONFIG SET cacheguard.plain-commands no");
    shop.expect_gap_at("TRUNCATE product /* schema reset */");
    for (key, token) in tokens {
        shop.client.expect(&format!("CACHE.SETJ {key} old EX 9 TOKEN {token} TAGS 1 category:1"), "nil");
    }
    let mut stamped = |tag| {
        shop.client
            .run(&format!("CACHE.SETJ list:stamped old EX 600 JITTER 0 SINCE {stamp} TAGS 1 {tag}"))
            .int()
    };
    assert_eq!([stamped("category:1"), stamped("else")], [100, 600_000]);
    shop.client.must("CONFIG SET cacheguard.plain-commands yes; DEL list:stamped list:loading");
    let mut left: Vec<_> = shop.client.run("KEYS *").list().iter().map(|key| key.text()).collect();
    left.retain(|key| !key.starts_with("cacheguard:"));
    left.sort();
    assert_eq!(left, ["ids", "other", "products::lock", "products::queue", "session"]);
    assert!(!is_trusted(&mut shop.client, "ids"));

    shop.expect_no_gap_at(
        "CREATE INDEX by_slug ON product (slug); CREATE TABLE orders (id INT, product INT)",
    );
    shop.expect_gap_at("/* a migration */ ALTER TABLE product ADD COLUMN colour INT DEFAULT 1");
    shop.expect("products::1 products::2", "INSERT INTO product (id) VALUES (1)", "products::2");

    shop.cache("products::404");
    shop.sql
        .run("DROP TABLE product; CREATE TABLE product (category INT, slug VARCHAR(9), id INT PRIMARY KEY)");
    wait_until("the table is cleared", || shop.cached("products::404").is_empty());
    if engine == Engine::PostgreSql {
        shop.follower.await_log("--setup");
        shop.site.run("--setup").expect(0, &["ADD TABLE ONLY public.product"]);
    }
    shop.await_no_gap();
    shop.expect("products::1 products::2", "INSERT INTO product VALUES (2, 'a', 1)", "products::2");

    shop.follower.stop();
    shop.expect_gap(|shop| {
        match engine {
            Engine::PostgreSql => wait_until("the slot is dropped", || {
                shop.sql.try_run("SELECT pg_drop_replication_slot('cacheguard_shop')").is_ok()
            }),
            _ => wait_until("the log is purged", || {
                let last = shop.sql.run("FLUSH BINARY LOGS; SHOW BINARY LOGS").pop().unwrap().remove(0);
                !shop
                    .sql
                    .value(&format!("PURGE BINARY LOGS TO '{last}'; SHOW BINARY LOGS"))
                    .contains(".000001")
            }),
        }
        shop.follow_again();
    });
    shop.follower.await_log("no longer has the place");

    shop.follower.stop();
    shop.sql.run("ALTER TABLE product DROP COLUMN slug");
    shop.follow_again();
    shop.follower.await_log("has no column slug");
    shop.catch_up();
}
