//! The follower on each database: how soon a change is out of the cache, whether it keeps up, and its memory.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/server/harness/mod.rs"]
mod harness;

use std::collections::HashMap;
use std::fs;
use std::process::{Child, Command, Stdio};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use harness::{Database, Engine, Server, tool, wait_until, wait_within};

const ROWS: usize = 1_000_000;
const PER_SECOND: u32 = 1_000;
const TIMED_CHANGES: usize = 20_000;
const WRITERS: usize = 4;
const FLAT_OUT: Duration = Duration::from_secs(5);

struct Bench {
    follower: Child,
    server: Server,
    database: Database,
}

impl Drop for Bench {
    fn drop(&mut self) {
        _ = self.follower.kill();
        _ = self.follower.wait();
    }
}

impl Bench {
    fn start(engine: Engine) -> Self {
        let (mut database, server) = (Database::start(engine), Server::with("notify-keyspace-events Eg"));
        database.options.push(match engine {
            Engine::PostgreSql => "--shared_buffers=512MB".into(),
            Engine::MariaDb => "--innodb-buffer-pool-size=512M --innodb-log-file-size=512M".into(),
            Engine::MySql => "--innodb-buffer-pool-size=512M --innodb-redo-log-capacity=512M".into(),
        });
        database.restart();
        let thousand = (0..1000).map(|it| format!("({it})")).collect::<Vec<_>>().join(",");
        database.sql().run(&format!(
            "CREATE TABLE number (n INT); INSERT INTO number VALUES {thousand};
             CREATE TABLE product (id INT PRIMARY KEY, name VARCHAR(100), version INT);
             INSERT INTO product SELECT a.n * 1000 + b.n, repeat('x', 100), 0 FROM number a, number b ORDER BY 1"
        ));
        let file = server.path("follow.toml");
        fs::write(
            &file,
            format!("database = {:?}\n[[table]]\nname = 'product'\nkeys = ['p:{{id}}']", database.url()),
        )
        .unwrap();
        let follow = || {
            let mut command = Command::new(tool());
            command
                .arg("follow")
                .arg(&file)
                .arg(format!("--url=127.0.0.1:{}", server.port))
                .stdout(Stdio::null());
            command
        };
        assert!(follow().arg("--setup").status().unwrap().success());
        let bench = Self { follower: follow().stderr(Stdio::null()).spawn().unwrap(), server, database };
        wait_until("its first gap is closed", || {
            bench.server.client().run("GET cacheguard:follow:shop:place").to_string().contains("\"tables\":[")
        });
        bench.time_to_catch_up();
        bench
    }

    fn time_to_catch_up(&self) -> Duration {
        let (mut client, start, last) = (self.server.client(), Instant::now(), ROWS);
        client.must(&format!("SET p:{last} old"));
        self.database.sql().run(&format!(
            "BEGIN; INSERT INTO product (id) VALUES ({last}); DELETE FROM product WHERE id = {last}; COMMIT"
        ));
        wait_within(Duration::from_secs(600), "it catches up", || {
            client.run(&format!("GET p:{last}")).is_nil().then(|| start.elapsed())
        })
    }

    /// From just before each commit is sent until a subscriber hears that its key is gone, sorted. With `by_hand` the
    /// writer deletes the key itself, and the follower doesn't know it.
    fn delays(&self, by_hand: bool) -> Vec<Duration> {
        let prefix = if by_hand { "own:" } else { "p:" };
        let mut listener = self.server.client_speaking(2);
        listener.must_all((0..TIMED_CHANGES).map(|id| format!("SET {prefix}{id} old")));
        listener.must("SUBSCRIBE __keyevent@0__:del");
        let start = Instant::now();
        let write = |first: usize| {
            let (mut sql, mut client) = (self.database.sql(), self.server.client());
            let commit = |id: usize| {
                sleep(
                    (start + Duration::from_secs(id as u64) / PER_SECOND)
                        .saturating_duration_since(Instant::now()),
                );
                let sent = Instant::now();
                sql.run(&format!("UPDATE product SET version = version + 1 WHERE id = {id}"));
                by_hand.then(|| client.must(&format!("DEL {prefix}{id}")));
                (format!("{prefix}{id}"), sent)
            };
            (first..TIMED_CHANGES).step_by(WRITERS).map(commit).collect::<Vec<_>>()
        };
        thread::scope(|scope| {
            let writers: Vec<_> = (0..WRITERS).map(|first| scope.spawn(move || write(first))).collect();
            let gone: HashMap<_, _> =
                (0..TIMED_CHANGES).map(|_| (listener.receive().list()[2].text(), Instant::now())).collect();
            let commits = writers.into_iter().flat_map(|writer| writer.join().unwrap());
            let mut delays: Vec<_> = commits.map(|(key, sent)| gone[&key] - sent).collect();
            delays.sort();
            delays
        })
    }

    /// The rows written a second, and how long after the last of them the follower was done.
    fn flat_out(&self, rows: usize) -> (f64, Duration) {
        let start = Instant::now();
        let write = |writer: usize| {
            let (mut sql, share) = (self.database.sql(), ROWS / WRITERS);
            let firsts = (writer * share..(writer + 1) * share).step_by(rows).cycle();
            let update = |first| {
                sql.run(&format!(
                    "UPDATE product SET version = version + 1 WHERE id >= {first} AND id < {}",
                    first + rows
                ))
            };
            firsts.take_while(|_| start.elapsed() < FLAT_OUT).map(update).count() * rows
        };
        let written: usize = thread::scope(|scope| {
            let writers: Vec<_> = (0..WRITERS).map(|writer| scope.spawn(move || write(writer))).collect();
            writers.into_iter().map(|writer| writer.join().unwrap()).sum()
        });
        (written as f64 / start.elapsed().as_secs_f64(), self.time_to_catch_up())
    }

    fn peak_mb(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.follower.id())).unwrap();
        let kb = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
        kb.unwrap() / 1024
    }

    fn column(&self) -> Vec<String> {
        let spread = |delays: Vec<Duration>| {
            let at = |share: f64| delays[(share * delays.len() as f64) as usize].as_secs_f64() * 1000.0;
            format!("{:.1} / {:.1}", at(0.5), at(0.999))
        };
        let mut cells = vec![spread(self.delays(false)), spread(self.delays(true))];
        self.time_to_catch_up();
        for rows in [1, 1_000] {
            let (rate, behind) = self.flat_out(rows);
            cells.push(format!("{:.0},000 / {:.2}", rate / 1000.0, behind.as_secs_f64()));
        }
        let start = Instant::now();
        self.database.sql().run("UPDATE product SET version = version + 1");
        cells.push(format!(
            "{:.1} / {:.1}",
            start.elapsed().as_secs_f64(),
            self.time_to_catch_up().as_secs_f64()
        ));
        cells.push(self.peak_mb().to_string());
        let status = self.server.client().run("HGET cacheguard:followers shop").text();
        assert!(status.contains("\"gaps\":1,"), "it cleared in place of following: {status}");
        cells
    }
}

fn main() {
    let columns =
        [Engine::PostgreSql, Engine::MariaDb, Engine::MySql].map(|engine| Bench::start(engine).column());
    let rows = [
        "Out of the cache, median / 99.9%, ms",
        "The same if the writer sends `DEL` itself",
        "Flat out, one row a commit: rows a second / seconds behind at the end",
        "The same with 1,000 rows a commit",
        "A million rows in one commit: seconds to write / to invalidate",
        "Its peak memory, MB",
    ];
    println!("| | PostgreSQL | MariaDB | MySQL |\n| --- | ---: | ---: | ---: |");
    for (index, name) in rows.iter().enumerate() {
        println!("| {name} | {} |", columns.each_ref().map(|column| column[index].as_str()).join(" | "));
    }
}
