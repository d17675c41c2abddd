//! `cacheguard follow`, between a real database and a real Redis.

/// Runs each of these functions as a test, on every engine.
macro_rules! on_every_engine {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::harness::Engine;
            #[test]
            fn postgresql() { super::$name(Engine::PostgreSql) }
            #[test]
            fn mariadb() { super::$name(Engine::MariaDb) }
            #[test]
            fn mysql() { super::$name(Engine::MySql) }
        }
    )*};
}

mod binary_log;
mod changes;
mod deployments;
mod histories;
mod logins;
mod postgresql;
mod spellings;

use std::fs::{self, File};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Run, Running, address, command};
use crate::harness::{Client, Database, Engine, Server, Sql, wait_until};

const TABLES: &str =
    "CREATE TABLE product (id INT PRIMARY KEY, slug VARCHAR(50), category INT, version INT DEFAULT 0);
    CREATE TABLE marker (id INT PRIMARY KEY, version INT); INSERT INTO marker VALUES (1, 0)";
const PRODUCT: &str = r#"
[[table]]
name = "product"
keys = ["products::{id}", "by-slug::{slug}"]
tags = ["category:{category}"]
gate = { key = "ids", item = "{id}" }
"#;
const MARKER: &str = "[[table]]\nname = 'marker'\nkeys = ['marker:{version}']\n";
const PLACE: &str = "cacheguard:follow:shop:place";

/// A follower's file, and the Redis that it is for.
struct Site {
    dir: TempDir,
    redis: String,
    tables: usize,
}

struct Follower {
    process: Running,
    log: tempfile::NamedTempFile,
}

impl Site {
    /// The marker's table is added to `rules`.
    fn new(database: &str, redis: &str, rules: &str) -> Self {
        let site = Self {
            dir: TempDir::new().unwrap(),
            redis: redis.into(),
            tables: rules.matches("[[table]]").count() + 1,
        };
        fs::write(site.dir.path().join("shop.toml"), format!("database = {database:?}\n{rules}\n{MARKER}"))
            .unwrap();
        site
    }

    fn command(&self, option: &str) -> Command {
        let mut command = command(&self.redis, format!("follow shop.toml {option}").trim_end());
        command.current_dir(&self.dir);
        command
    }

    fn run(&self, option: &str) -> Run {
        Run::of(&mut self.command(option))
    }

    fn set_up(self) -> Self {
        self.run("--setup").expect(0, &[]);
        self
    }

    fn follow(&self) -> Follower {
        Follower::of(self.command(""))
    }

    /// Whether this record of a place has no gap.
    fn is_whole(&self, record: &crate::harness::Reply) -> bool {
        !record.is_nil()
            && serde_json::from_slice::<Value>(record.bytes()).unwrap()["tables"].as_array().unwrap().len()
                == self.tables
    }
}

impl Follower {
    fn of(mut command: Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        Self { process: Running(command.stderr(File::create(&log).unwrap()).spawn().unwrap()), log }
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    fn await_log(&self, part: &str) {
        wait_until(&format!("the follower says {part}"), || self.log().contains(part));
    }

    fn stop(&mut self) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill {}", self.process.0.id())])
                .status()
                .unwrap()
                .success()
        );
        assert!(self.process.0.wait().unwrap().success());
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- log of a follower ---\n{}", self.log());
        }
    }
}

/// One server, one database and a follower that has caught up.
struct Shop {
    follower: Follower,
    site: Site,
    client: Client,
    sql: Sql,
    server: Server,
    database: Database,
}

impl Shop {
    fn open(engine: Engine) -> Self {
        Self::with(Database::start(engine), "", PRODUCT)
    }

    /// `tables` are made besides the usual ones.
    fn with(database: Database, tables: &str, rules: &str) -> Self {
        let (server, mut sql) = (Server::start(), database.sql());
        sql.run(format!("{TABLES};{tables}").trim_end_matches(';'));
        let site = Site::new(&database.url(), &address(&server), rules).set_up();
        let mut shop =
            Self { follower: site.follow(), site, client: server.client_speaking(2), sql, server, database };
        shop.await_no_gap();
        shop
    }

    fn follow_again(&mut self) {
        self.follower = self.site.follow();
    }

    #[track_caller]
    fn catch_up(&mut self) {
        let next = self.sql.value("SELECT version + 1 FROM marker");
        self.client.must(&format!("SET marker:{next} old"));
        self.sql.run(&format!("UPDATE marker SET version = {next}"));
        wait_until("the follower catches up", || self.client.run(&format!("GET marker:{next}")).is_nil());
    }

    /// The record that it waits for is written after this call, so that it can't be one from before a gap.
    #[track_caller]
    fn await_no_gap(&mut self) {
        for _ in 0..2 {
            let before = self.client.run(&format!("GET {PLACE}")).to_string();
            wait_until("every gap is closed", || {
                self.catch_up();
                let record = self.client.run(&format!("GET {PLACE}"));
                record.to_string() != before && self.site.is_whole(&record)
            });
        }
    }

    fn cache(&mut self, keys: &str) {
        self.client.must_all(keys.split(' ').map(|key| format!("CACHE.SETJ {key} old EX 600")));
    }

    fn cached(&mut self, keys: &str) -> String {
        let kept = keys
            .split(' ')
            .filter(|key| self.client.run(&format!("CACHE.GET {key}")).read().status != "miss");
        kept.collect::<Vec<_>>().join(" ")
    }

    /// Of these keys, only `left` outlast the statements.
    #[track_caller]
    fn expect(&mut self, keys: &str, statements: &str, left: &str) {
        self.cache(keys);
        self.sql.run(statements);
        self.catch_up();
        assert_eq!(self.cached(keys), left, "{statements}");
    }

    /// No row of this key exists, so only a gap clears it.
    #[track_caller]
    fn expect_gap(&mut self, cause: impl FnOnce(&mut Self)) {
        self.cache("products::404");
        cause(self);
        wait_until("the table is cleared", || self.cached("products::404").is_empty());
        self.await_no_gap();
    }

    #[track_caller]
    fn expect_gap_at(&mut self, statements: &str) {
        self.expect_gap(|shop| _ = shop.sql.run(statements));
    }

    #[track_caller]
    fn expect_no_gap_at(&mut self, statements: &str) {
        self.cache("products::404");
        self.sql.run(statements);
        self.await_no_gap();
        assert_eq!(self.cached("products::404"), "products::404", "{statements}");
    }
}
