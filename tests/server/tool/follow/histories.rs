//! Writers that invalidate nothing, readers that refill all the while, and things that die.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use redis::{ConnectionLike, RedisResult};

use super::Shop;
use crate::harness::{Chance, Database, Engine, Sql, wait_until};

on_every_engine!(no_old_row_stays_and_no_id_is_hidden_whatever_is_killed);

pub const ROWS: usize = 200;
const CATEGORIES: usize = 5;

pub type Connect = Arc<dyn Fn() -> RedisResult<Box<dyn ConnectionLike>> + Send + Sync>;

pub fn to_one(port: Arc<AtomicU16>) -> Connect {
    Arc::new(move || {
        let connection = redis::Client::open(("127.0.0.1", port.load(SeqCst)))?.get_connection()?;
        connection.set_read_timeout(Some(Duration::from_secs(5)))?;
        Ok(Box::new(connection))
    })
}

fn ask<T: redis::FromRedisValue>(redis: &mut dyn ConnectionLike, command: &str) -> Result<T, String> {
    redis::Cmd::new()
        .arg(command.split(' ').collect::<Vec<_>>())
        .query(redis)
        .map_err(|error| error.to_string())
}

/// A key, the query that gives its value, and the options of its fill.
fn cached_query(number: usize) -> (String, String, String) {
    match number.checked_sub(ROWS) {
        None => (
            format!("products::{number}"),
            format!("SELECT version FROM product WHERE id = {number}"),
            String::new(),
        ),
        Some(category) => (
            format!("listing:{category}"),
            format!("SELECT count(*), sum(version) FROM product WHERE category = {category}"),
            format!(" TAGS 1 category:{category}"),
        ),
    }
}

fn row(sql: &mut Sql, query: &str) -> Result<String, String> {
    Ok(format!("row:{}", sql.try_run(query)?.concat().join(",")))
}

fn read(redis: &mut dyn ConnectionLike, sql: &mut Sql, chance: &mut Chance) -> Result<(), String> {
    let (key, query, tags) = cached_query(chance.below(ROWS + CATEGORIES));
    let (_, _, token, _): (String, Option<String>, Option<String>, i64) =
        ask(redis, &format!("CACHE.GETORMARK {key}"))?;
    match token {
        Some(token) => ask::<redis::Value>(
            redis,
            &format!("CACHE.SETJ {key} {} EX 900 TOKEN {token}{tags}", row(sql, &query)?),
        )
        .map(drop),
        None => Ok(()),
    }
}

fn build_gate(redis: &mut dyn ConnectionLike, sql: &mut Sql) -> Result<(), String> {
    let token: Option<String> = ask(redis, "CACHE.BF.BUILD ids CAPACITY 100000 ERROR 1e-6 CLAIM 500ms")?;
    let Some(token) = token else { return Ok(()) };
    let ids = sql.try_run("SELECT id FROM product")?.concat().join(" ");
    ask::<redis::Value>(redis, format!("CACHE.BF.MADD ids none {ids}").trim_end())?;
    ask::<redis::Value>(redis, &format!("CACHE.BF.READY ids TOKEN {token}")).map(drop)
}

/// Most rows change only once in a while, so that a later change doesn't hide a missed one.
fn write(sql: &mut Sql, chance: &mut Chance, number: usize) -> Result<(), String> {
    let (id, category) = (chance.below(ROWS), chance.below(CATEGORIES));
    let statement = match chance.below(4) {
        0 => format!(
            "DELETE FROM product WHERE id = {id}; INSERT INTO product VALUES ({id}, NULL, {category}, {number})"
        ),
        1 => format!("INSERT INTO product (id) VALUES ({})", ROWS + number),
        _ => format!(
            "BEGIN; UPDATE product SET version = {number}, category = {category} WHERE id = {id}; COMMIT"
        ),
    };
    sql.try_run(&statement).map(drop)
}

/// It runs until it is checked.
pub struct Traffic {
    is_over: Arc<AtomicBool>,
    /// How many more writes there may be, and how many reads there have been.
    counts: Arc<[AtomicUsize; 2]>,
    threads: Vec<JoinHandle<()>>,
    connect: Connect,
}

impl Traffic {
    pub fn start(database: &Database, connect: Connect) -> Self {
        let (engine, port, mut chance) = (database.engine, database.port, Chance::seeded());
        let rows: Vec<_> = (0..ROWS).map(|id| format!("({id}, {})", id % CATEGORIES)).collect();
        database.sql().run(&format!("INSERT INTO product (id, category) VALUES {}", rows.join(",")));
        let mut traffic =
            Self { is_over: Arc::default(), counts: Arc::default(), threads: Vec::new(), connect };
        for is_writer in [true, false, false] {
            let (is_over, counts) = (traffic.is_over.clone(), traffic.counts.clone());
            let (connect, mut chance, mut number) = (traffic.connect.clone(), chance.split(), 0);
            traffic.threads.push(thread::spawn(move || {
                let (mut sql, mut redis) = (None, None);
                while !is_over.load(SeqCst) {
                    thread::sleep(Duration::from_micros(500));
                    sql = sql.or_else(|| engine.connect(port));
                    redis = redis.or_else(|| if is_writer { None } else { connect().ok() });
                    number += 1;
                    let outcome = match (&mut sql, &mut redis) {
                        (Some(sql), _) if is_writer && counts[0].load(SeqCst) > 0 => {
                            write(sql, &mut chance, number).map(|()| _ = counts[0].fetch_sub(1, SeqCst))
                        }
                        (Some(sql), Some(redis)) if number % 50 == 0 => build_gate(&mut **redis, sql),
                        (Some(sql), Some(redis)) => {
                            read(&mut **redis, sql, &mut chance).map(|()| _ = counts[1].fetch_add(1, SeqCst))
                        }
                        _ => Ok(()),
                    };
                    if outcome.is_err() {
                        (sql, redis) = (None, None);
                    }
                }
            }));
        }
        traffic
    }

    pub fn begin_writes(&self, count: usize) {
        self.counts[0].fetch_add(count, SeqCst);
    }

    pub fn write(&self, count: usize) {
        self.begin_writes(count);
        wait_until("the writes are done", || self.counts[0].load(SeqCst) == 0);
    }

    /// Ends once most keys are cached.
    pub fn read(&self) {
        let before = self.counts[1].load(SeqCst);
        wait_until("the reads are done", || self.counts[1].load(SeqCst) > before + 3 * ROWS);
    }

    /// Nothing but the follower can mend an old row, or a hidden id.
    #[track_caller]
    pub fn expect_to_come_right(&self, sql: &mut Sql) {
        self.write(0);
        self.read();
        let mut redis = (self.connect)().unwrap();
        let mut first_fault = || -> Result<(), String> {
            let mut hits = 0;
            for (key, query, _) in (0..ROWS + CATEGORIES).map(cached_query) {
                let (_, value, ..): (String, Option<String>, Option<String>, i64) =
                    ask(&mut *redis, &format!("CACHE.GET {key}"))?;
                hits += usize::from(value.is_some());
                if value.is_some_and(|value| Ok(value) != row(sql, &query)) {
                    return Err(format!("{key} is old"));
                }
            }
            for id in sql.run("SELECT id FROM product").concat() {
                if ask::<String>(&mut *redis, &format!("CACHE.GATE ids {id}"))? != "present" {
                    return Err(format!("the gate lacks {id}, or is not ready"));
                }
            }
            if hits > ROWS / 2 { Ok(()) } else { Err("few keys are cached".into()) }
        };
        wait_until("the cache comes right", || {
            first_fault().inspect_err(|fault| eprintln!("{fault}")).is_ok()
        });
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.is_over.store(true, SeqCst);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

fn no_old_row_stays_and_no_id_is_hidden_whatever_is_killed(engine: Engine) {
    let mut shop = Shop::open(engine);
    let traffic = Traffic::start(&shop.database, to_one(Arc::new(shop.server.port.into())));
    traffic.write(500);
    traffic.expect_to_come_right(&mut shop.sql);

    // Only a gap would clear it, and none of what follows is one.
    shop.cache("products::none");
    let spare = shop.site.follow();
    spare.await_log("standing by");
    traffic.begin_writes(100);
    shop.follower = spare;
    traffic.expect_to_come_right(&mut shop.sql);

    shop.client.must("SAVE");
    traffic.write(100);
    shop.await_no_gap();
    traffic.begin_writes(20);
    shop.server.restart();
    traffic.expect_to_come_right(&mut shop.sql);

    traffic.write(20);
    traffic.begin_writes(100);
    shop.database.restart();
    traffic.expect_to_come_right(&mut shop.database.sql());
    shop.server.client().expect("GET products::none", "old");
}
