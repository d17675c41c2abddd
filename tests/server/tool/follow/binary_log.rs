//! What is particular to MySQL and MariaDB.

use super::{PRODUCT, Shop, Site, TABLES};
use crate::harness::{Database, Engine, Server};
use crate::tool::address;

fn what_the_log_leaves_out_is_a_gap(engine: Engine) {
    let mut database = Database::start(engine);
    if engine == Engine::MySql {
        database.options.push("--innodb-native-foreign-keys=ON".into());
        database.restart();
    }
    let tables = "CREATE TABLE brand (id INT PRIMARY KEY, name TEXT);
        CREATE TABLE category (id INT PRIMARY KEY, brand INT, FOREIGN KEY (brand) REFERENCES brand (id) ON DELETE CASCADE);
        ALTER TABLE product ADD FOREIGN KEY (category) REFERENCES category (id) ON DELETE SET NULL ON UPDATE CASCADE;
        INSERT INTO brand VALUES (1, ''); INSERT INTO category VALUES (1, 1); INSERT INTO product VALUES (1, 'a', 1, 0)";
    let mut shop = Shop::with(database, tables, PRODUCT);
    shop.expect_no_gap_at("UPDATE brand SET name = 'new'; INSERT INTO category VALUES (2, 1); UPDATE category SET brand = NULL WHERE id = 2");
    shop.expect_gap_at("UPDATE category SET id = 3 WHERE id = 1");
    shop.expect_gap_at("DELETE FROM brand");
    shop.expect_gap_at(
        "SET binlog_format = STATEMENT; UPDATE product SET version = 1; SET binlog_format = ROW",
    );
    shop.expect_gap_at(
        "SET binlog_row_image = MINIMAL; UPDATE product SET version = 2; SET binlog_row_image = FULL",
    );
    let (compress, reset) = match engine {
        Engine::MySql => ("SET binlog_transaction_compression", "RESET BINARY LOGS AND GTIDS"),
        _ => ("SET GLOBAL log_bin_compress_min_len = 10, GLOBAL log_bin_compress", "RESET MASTER"),
    };
    shop.expect_gap_at(&format!(
        "{compress} = ON; UPDATE product SET slug = REPEAT('a', 50); {compress} = OFF"
    ));
    if engine == Engine::MariaDb {
        shop.expect_no_gap_at("ALTER TABLE brand MODIFY name LONGBLOB; INSERT INTO brand VALUES (7, REPEAT('x', 9000000)); UPDATE brand SET name = CONCAT(name, 'y')");
        shop.follower.stop();
        shop.sql.run("INSERT INTO product (id) VALUES (8)");
        shop.database.kill();
        let torn = std::fs::File::options().write(true).open(shop.database.path("data/log.000001")).unwrap();
        torn.set_len(torn.metadata().unwrap().len() - 40).unwrap();
        shop.database.restart();
        shop.sql = shop.database.sql();
        shop.expect_gap(Shop::follow_again);
    }
    shop.follower.stop();
    shop.expect_gap(|shop| {
        crate::harness::wait_until("the log is begun anew", || shop.sql.try_run(reset).is_ok());
        (0..3).for_each(|_| _ = shop.sql.run("UPDATE brand SET name = ''; FLUSH BINARY LOGS"));
        shop.follow_again();
    });
}

fn a_prepared_transaction_is_invalidated_at_its_commit(engine: Engine) {
    let mut shop = Shop::open(engine);
    let mut prepared = shop.database.sql();
    prepared.run("XA START 'a'; INSERT INTO product (id) VALUES (1); XA END 'a'; XA PREPARE 'a'");
    shop.catch_up();
    shop.cache("products::1 products::404");
    prepared
        .run("XA COMMIT 'a'; XA START 'b'; INSERT INTO product (id) VALUES (2); XA END 'b'; XA PREPARE 'b'");
    shop.await_no_gap();
    assert_eq!(shop.cached("products::1 products::404"), "products::404");
    shop.follower.stop();
    shop.follow_again();
    shop.expect_gap(|_| _ = prepared.run("XA COMMIT 'b'"));
}

/// Runs the statements in a refusal, until there is none.
fn each_refusal_has_the_statements_that_mend_it(engine: Engine) {
    let (mut database, server) = (Database::start(engine), Server::start());
    database.options = vec![if engine == Engine::MySql { "--gtid-mode=OFF" } else { "--log-bin=log" }.into()];
    database.restart();
    let mut sql = database.sql();
    sql.run(&format!(
        "{TABLES}; CREATE TABLE category (id INT PRIMARY KEY, made DATETIME);
         ALTER TABLE product ADD FOREIGN KEY (category) REFERENCES category (id) ON DELETE CASCADE;
         CREATE USER follower; GRANT SELECT ON shop.marker TO follower"
    ));
    let site = |rules| Site::new(&engine.url("follower", database.port), &address(&server), rules);
    let mut cures = Vec::new();
    while let Some(refusal) = Some(site(PRODUCT).run("--setup")).filter(|run| run.code != 0) {
        let statements =
            refusal.printed.lines().filter_map(|line| line.strip_prefix("  ")?.strip_suffix(';'));
        let statements = statements.collect::<Vec<_>>().join(";");
        assert!(!statements.is_empty() && !cures.contains(&statements), "{}", refusal.printed);
        sql.run(&statements);
        cures.push(statements);
    }
    assert!(
        ["REPLICATION SLAVE", "binlog_row_metadata", "`product`"]
            .iter()
            .all(|it| cures.concat().contains(it)),
        "{cures:?}"
    );
    assert!(
        cures.concat().contains(if engine == Engine::MySql { "gtid_mode = ON" } else { "`category`" }),
        "{cures:?}"
    );

    sql.run("GRANT SELECT ON shop.* TO follower");
    site("[[table]]\nname = 'product'\nkeys = ['p:{code}']")
        .run("")
        .expect(2, &["line 4: product has no column code"]);
    site("[[table]]\nname = 'category'\nkeys = ['c:{made}']").run("").expect(2, &["line 4", "datetime"]);
    if engine == Engine::MariaDb {
        sql.run("ALTER TABLE product ADD text TEXT COMPRESSED");
        site(PRODUCT).run("").expect(2, &["text is COMPRESSED"]);
    }
    server.client().expect("DBSIZE", "0");
}

macro_rules! on_both {
    ($($name:ident),*) => {$(
        mod $name {
            #[test]
            fn mariadb() { super::$name(super::Engine::MariaDb) }
            #[test]
            fn mysql() { super::$name(super::Engine::MySql) }
        }
    )*};
}

on_both!(
    what_the_log_leaves_out_is_a_gap,
    a_prepared_transaction_is_invalidated_at_its_commit,
    each_refusal_has_the_statements_that_mend_it
);

#[test]
fn where_mysql_logs_cascades_they_are_no_gap() {
    let tables = "CREATE TABLE category (id INT PRIMARY KEY);
        ALTER TABLE product ADD FOREIGN KEY (category) REFERENCES category (id) ON DELETE CASCADE;
        INSERT INTO category VALUES (1); INSERT INTO product VALUES (1, 'a', 1, 0)";
    let mut shop = Shop::with(Database::start(Engine::MySql), tables, PRODUCT);
    shop.cache("products::1");
    shop.expect_no_gap_at("DELETE FROM category");
    assert_eq!(shop.cached("products::1"), "");
}
