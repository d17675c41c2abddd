//! What is particular to PostgreSQL, and above all that it comes to no harm.

use std::time::Duration;

use super::{PLACE, PRODUCT, Shop, Site, TABLES};
use crate::harness::{Database, Engine, Server, Sql, wait_until, wait_within};
use crate::tool::address;

const MADE: &str = "SELECT (SELECT count(*) FROM pg_publication), (SELECT count(*) FROM pg_replication_slots),
    (SELECT string_agg(relreplident::text, '' ORDER BY relname) FROM pg_class WHERE relname IN ('marker', 'product'))";

fn set(sql: &mut Sql, name: &str, value: &str) {
    sql.run(&format!("ALTER SYSTEM SET {name} = '{value}'"));
    sql.run("SELECT pg_reload_conf()");
    wait_until("the setting holds", || sql.value(&format!("SHOW {name}")) == value);
}

#[test]
fn a_refusal_changes_nothing_and_remove_undoes_the_set_up() {
    let (mut database, server) = (Database::start(Engine::PostgreSql), Server::start());
    database.options.clear();
    database.restart();
    let mut sql = database.sql();
    sql.run(&format!("{TABLES}; ALTER TABLE marker DROP CONSTRAINT marker_pkey; CREATE ROLE plain LOGIN"));
    sql.run(
        "CREATE VIEW seen AS SELECT 1 id; CREATE TABLE parts (id INT, at TIMESTAMP) PARTITION BY LIST (id)",
    );
    let (url, redis) = (database.url(), address(&server));
    let site = Site::new(&url, &redis, PRODUCT);
    for option in ["", "--setup"] {
        site.run(option).expect(2, &["SET wal_level = logical;", "SET max_slot_wal_keep_size"]);
    }
    set(&mut sql, "max_slot_wal_keep_size", "1GB");
    database.options.push("--wal_level=logical".into());
    database.restart();
    let mut sql = database.sql();
    for (table, key, cause) in [
        ("product", "p:{code}", "line 4: product has no column code. Its columns are id, slug"),
        ("absent", "p:{id}", "line 3: absent is not a table"),
        ("seen", "p:{id}", "no ordinary table"),
        ("parts", "p:{id}", "needs a primary key"),
    ] {
        let site = Site::new(&url, &redis, &format!("[[table]]\nname = '{table}'\nkeys = ['{key}']"));
        ["", "--setup"].iter().for_each(|option| _ = site.run(option).expect(2, &[cause]));
    }
    let as_plain = Site::new(&url.replace("root", "plain"), &redis, PRODUCT);
    as_plain.run("--setup").expect(2, &["ALTER ROLE \"plain\" REPLICATION;"]);
    sql.run("ALTER ROLE plain REPLICATION");
    as_plain.run("--setup").expect(2, &["Nothing was changed", "owns the tables"]);
    site.run("").expect(2, &["--setup"]);
    sql.run("BEGIN; SELECT FROM product");
    site.run("--setup").expect(2, &["in use", "Nothing was changed"]);
    assert_eq!(
        (sql.value(&format!("COMMIT; {MADE}")), server.client().run("DBSIZE").int()),
        ("0 0 dd".into(), 0)
    );

    site.run("--setup")
        .expect(0, &["CREATE PUBLICATION", "ALTER TABLE public.product REPLICA IDENTITY FULL;", "_slot("]);
    site.run("--setup").expect(0, &["Nothing had to be made"]);
    // Published without an identity, a table without a key would refuse this.
    assert_eq!(sql.value(&format!("UPDATE marker SET version = 1; {MADE}")), "1 1 ff");
    sql.run("ALTER TABLE product REPLICA IDENTITY DEFAULT");
    site.run("").expect(2, &["line 4", "ALTER TABLE public.product REPLICA IDENTITY FULL;"]);
    sql.run("ALTER TABLE product REPLICA IDENTITY FULL");

    let mut follower = as_plain.follow();
    wait_until("it has a status", || {
        site.is_whole(&server.client().run(&format!("GET {PLACE}")))
            && server.client().run("EXISTS cacheguard:followers").int() == 1
    });
    site.run("--remove").expect(2, &["Stop it first"]);
    let shard = Database::start(Engine::PostgreSql);
    shard.sql().run(TABLES);
    Site::new(&shard.url(), &redis, PRODUCT).set_up().run("").expect(2, &["following another server"]);
    Site::new(&shard.url(), &redis, "").run("--setup").expect(0, &["DROP TABLE ONLY public.product;"]);
    follower.stop();
    wait_until("the slot is free", || sql.value("SELECT active FROM pg_replication_slots") == "f");
    site.run("--remove").expect(0, &["DROP PUBLICATION", "public.product REPLICA IDENTITY DEFAULT;"]);
    assert_eq!((sql.value(MADE), server.client().run("DBSIZE").int()), ("0 0 dd".into(), 0));
}

#[test]
fn it_never_serves_as_a_synchronous_standby_nor_holds_up_a_shutdown() {
    let mut shop = Shop::open(Engine::PostgreSql);
    set(&mut shop.sql, "synchronous_standby_names", "*");
    shop.follower.await_log("synchronous_standby_names");
    wait_until("it has left", || {
        shop.sql
            .value("SELECT count(*) FROM pg_stat_replication WHERE sync_priority > 0 AND state = 'streaming'")
            == "0"
    });
    Site::new(&shop.database.url(), &shop.site.redis, "")
        .run("")
        .expect(2, &["ALTER SYSTEM SET synchronous_standby_names"]);
    set(&mut shop.sql, "synchronous_standby_names", "");
    shop.expect("products::1", "INSERT INTO product (id) VALUES (1)", "");

    // The server waits until its stream is confirmed, which would take a minute.
    shop.database.signal("INT");
    wait_within(Duration::from_secs(40), "it has shut down", || (!shop.database.is_running()).then_some(()));
}

#[test]
fn the_slot_moves_on_late_even_if_only_other_tables_change_and_one_that_is_lost_is_made_anew() {
    let mut database = Database::start(Engine::PostgreSql);
    database.options.pop();
    database.restart();
    set(&mut database.sql(), "max_slot_wal_keep_size", "1GB");
    let mut shop = Shop::with(database, "CREATE TABLE other (id INT)", &format!("rewind = '2s'\n{PRODUCT}"));
    shop.client.must("SAVE");
    shop.sql.run("INSERT INTO other VALUES (1)");
    let end = shop.sql.value("SELECT pg_current_wal_lsn()");
    wait_until("the slot has moved", || {
        shop.sql.value(&format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots")) == "t"
    });
    shop.follower.stop();
    shop.server.restart();
    shop.client = shop.server.client();
    shop.expect_gap(Shop::follow_again);

    shop.follower.stop();
    set(&mut shop.sql, "max_slot_wal_keep_size", "1MB");
    wait_until("the slot is lost", || {
        shop.sql.run("INSERT INTO other VALUES (1); SELECT pg_switch_wal(); CHECKPOINT");
        shop.sql.value("SELECT wal_status FROM pg_replication_slots") == "lost"
    });
    let mut open = shop.database.sql();
    open.run("BEGIN; INSERT INTO other VALUES (1)");
    shop.cache("products::404");
    shop.follow_again();
    wait_until("it clears while the new slot waits", || shop.cached("products::404").is_empty());
    shop.expect_gap(|_| _ = open.run("COMMIT"));
}

#[test]
fn partitions_and_large_values_are_followed() {
    let tables = "DROP TABLE product;
        CREATE TABLE product (id INT PRIMARY KEY, slug TEXT, category INT, version INT) PARTITION BY RANGE (id);
        CREATE TABLE high (version INT, category INT, slug TEXT, id INT NOT NULL);
        ALTER TABLE product ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
        CREATE TABLE low PARTITION OF product FOR VALUES FROM (0) TO (10);
        ALTER TABLE low ALTER slug SET STORAGE EXTERNAL;
        INSERT INTO product VALUES (1, repeat('x', 5000), 1, 0), (2, 'b', 1, 0)";
    let mut shop = Shop::with(Database::start(Engine::PostgreSql), tables, PRODUCT);
    let keys = format!("products::1 by-slug::{} products::2 products::12", "x".repeat(5000));
    shop.expect(&keys, "UPDATE product SET version = 1 WHERE id = 1", "products::2 products::12");
    shop.expect(
        "products::1 products::2 products::12",
        "UPDATE product SET id = 12 WHERE id = 2",
        "products::1",
    );
    shop.expect_no_gap_at("ANALYZE product; GRANT SELECT ON product TO PUBLIC; CLUSTER low USING low_pkey");
    shop.expect_gap_at("TRUNCATE high");
    shop.expect_gap_at("ALTER TABLE product DETACH PARTITION high; ALTER TABLE product ATTACH PARTITION high FOR VALUES FROM (10) TO (20)");
    shop.expect_gap_at("CREATE TYPE mood AS ENUM ('sad'); ALTER TABLE product ADD mood mood");
    shop.expect_gap_at("ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'");
    shop.expect_gap_at("ALTER TABLE product DETACH PARTITION high");
    shop.expect_gap_at("ALTER TABLE product ALTER version TYPE INT USING version + 1");
}

#[test]
fn a_database_without_an_encoding_may_hold_any_bytes() {
    let database = Database::start(Engine::PostgreSql);
    // As if it had been made so.
    database.sql().run("UPDATE pg_database SET encoding = 0 WHERE datname = 'shop'");
    let mut shop = Shop::with(database, "", PRODUCT);
    shop.expect(
        "products::1 products::2",
        r"INSERT INTO product (id, slug) VALUES (1, E'\xe9')",
        "products::2",
    );
}
