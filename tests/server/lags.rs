//! `CACHE.INVALIDATE ... LAG`: databases whose reads lag behind their writes.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{Client, Cluster, Server, soak};

fn inspect(client: &mut Client, field: &str) -> String {
    client.run("CACHE.INSPECT k").field(field).to_string()
}

fn lag_ms(client: &mut Client) -> i64 {
    inspect(client, "lag_ms").parse().unwrap()
}

/// Runs commands in one step of the server, so that a short lag can't end between them. `T` is the last token.
fn at_once(client: &mut Client, commands: &str) -> String {
    let script = "local token for command in ARGV[1]:gmatch('[^;]+') do
        local words = {} for word in command:gmatch('%S+') do words[#words + 1] = word == 'T' and token or word end
        local reply = redis.call(unpack(words))
        if type(reply) == 'table' and reply[3] then token = reply[3] end
        end return token or ''";
    client.call(&[b"EVAL", script.as_bytes(), b"0", commands.as_bytes()]).text()
}

#[test]
fn a_key_that_holds_only_a_lag_is_absent() {
    let server = Server::start();
    let mut client = server.client();
    client.expect("CACHE.INVALIDATE k LAG 0", "0");
    client.expect("TYPE k", "none");
    for command in ["CACHE.INVALIDATE k lag 9m", "CACHE.INVALIDATE k", "CACHE.INVALIDATE k LAG 1m"] {
        client.expect(command, "0");
        assert!(
            inspect(&mut client, "state") == "absent" && (480_000..=540_000).contains(&lag_ms(&mut client))
        );
    }
    client.expect("CACHE.GET k", "[miss, nil, <stamp>, 0]");
    assert!((1..=540_000).contains(&client.run("CACHE.SETJ k v PERSIST NX").int()));
    client.expect("TYPE k", "CGentry--");
    client.expect("CACHE.SETJ k other PERSIST NX", "nil");
}

#[test]
fn a_lag_caps_each_fill_and_outlives_it_until_an_unconditional_write() {
    let server = Server::with("cacheguard.null-max-ms 9000000");
    let mut client = server.client();
    client.must("CACHE.INVALIDATE k LAG 9m");
    for fill in ["CACHE.SETJ k v EX 3600", "CACHE.SETJ k v PERSIST", "CACHE.SETNULL k EX 3600"] {
        let aborted = client.lease("k");
        client.expect(&format!("CACHE.ABORT k {aborted}"), "1");
        let token = client.lease("k");
        assert!((1..=540_000).contains(&client.run(&format!("{fill} TOKEN {token}")).int()), "{fill}");
        let read = client.read("k REFRESH 1h");
        assert!(read.token.is_none() && (1..=540_000).contains(&read.ms), "{read:?}");
        client.expect("CACHE.INVALIDATE k", "1");
    }
    client.expect("CACHE.SETJ k v EX 60 JITTER 0 NX", "60000");
    for renewal in ["EX 3600", "PERSIST"] {
        assert!((60_001..=540_000).contains(&client.run(&format!("CACHE.EXPIREJ k {renewal}")).int()));
    }
    assert_eq!(client.must("CACHE.EXPIREJ k EX 60; CACHE.GETORMARK k REFRESH 1h").read().status, "refresh");

    for write in ["CACHE.SETJ k v EX 3600 STALE 1m", "CACHE.SETNULL k", "SET k v", "DEL k"] {
        client.must(&format!("CACHE.INVALIDATE k LAG 9m; {write}"));
        assert_eq!(inspect(&mut client, "lag_ms"), "nil", "{write}");
    }
}

#[test]
fn when_a_lag_ends_a_value_is_gone_or_with_soft_stale_on_replicas_too() {
    let server = Server::start();
    let (replica, mut client) = (server.replica(""), server.client());
    let cases = [
        ("LAG 300", "CACHE.SETJ k v EX 600 STALE 1h", "miss"),
        ("LAG 300 SOFT 9m", "CACHE.SETJ k v EX 600", "stale v"),
        ("LAG 300 SOFT 9m", "CACHE.SETNULL k", "miss"),
        ("LAG 300 SOFT 9m; CACHE.INVALIDATE k LAG 1", "CACHE.SETJ k v EX 600", "miss"),
    ];
    for (options, fill, afterwards) in cases {
        at_once(
            &mut client,
            &format!("DEL k; CACHE.INVALIDATE k {options}; CACHE.GETORMARK k; {fill} TOKEN T"),
        );
        client.let_pass(300);
        server.assert_replica_matches(&replica);
        for mut reader in [server.client(), replica.client()] {
            assert_eq!(reader.run("CACHE.GET k").read().summary(), afterwards, "{options}");
        }
        let token = client.lease("k");
        client.expect(&format!("CACHE.SETJ k new PERSIST TOKEN {token}"), "-1");
        client.expect("GET k", "new");
    }
    assert_eq!(client.stat("fills"), 8);
}

#[test]
fn a_token_from_within_a_lag_is_void_after_it_and_nobody_waits_for_its_lease() {
    let server = Server::unswept("");
    let mut client = server.client();
    for prelude in ["DEL k", "SET k old; CACHE.INVALIDATE k SOFT 9m"] {
        let lagging = format!("{prelude}; CACHE.INVALIDATE k SOFT 9m LAG 300; CACHE.GETORMARK k LEASE 9m");
        let early = at_once(&mut client, &lagging);
        if prelude != "DEL k" {
            client.let_pass(300);
            client.expect(&format!("CACHE.EXTEND k {early} 1m"), "0");
        }
        let late = client.lease("k LEASE 9m BLOCK 0");
        client.expect(&format!("CACHE.SETJ k old PERSIST TOKEN {early}"), "nil");
        client.expect(&format!("CACHE.SETJ k new PERSIST TOKEN {late}"), "-1");
    }
}

#[test]
fn at_maxmemory_a_lag_needs_its_key_to_exist() {
    let server = Server::start();
    let mut client = server.client();
    client.must("SET k v; CONFIG SET maxmemory 1");
    client.expect("CACHE.INVALIDATE k LAG 9m", "1");
    client.expect("CACHE.INVALIDATE k LAG 10m", "0");
    client.expect_error("CACHE.INVALIDATE missing LAG 9m", "OOM");
    client.expect("DBSIZE", "1");
}

#[test]
fn a_lag_moves_with_its_slot_and_survives_a_failover() {
    let cluster = Cluster::start();
    let [from, to, _] = &cluster.shards;
    from.primary.client().must("CACHE.INVALIDATE b LAG 9m");
    cluster.move_slot(cluster.slot("b"), from, to);
    cluster.assert_copies_match();
    let mut client = to.replica.client();
    client.must("CLUSTER FAILOVER TAKEOVER");
    assert!((1..=540_000).contains(&client.run("CACHE.SETJ b v PERSIST NX").int()));
}

/// A row, whose content is its version, as a database's replica has it. Odd versions are deletions.
#[derive(Default)]
struct LaggingRow(Mutex<Vec<Instant>>);

impl LaggingRow {
    const DELAY: Duration = Duration::from_millis(40);

    fn version(&self) -> usize {
        self.0.lock().unwrap().iter().filter(|committed| committed.elapsed() >= Self::DELAY).count()
    }

    /// Returns the version that it saw, or `None` for "no such row".
    fn read_through(&self, client: &mut Client) -> Option<usize> {
        let read = client.read("k BLOCK 0 LEASE 9m");
        let Some(token) = read.token else { return read.value.map(|version| version.parse().unwrap()) };
        let version = Some(self.version()).filter(|version| version % 2 == 0);
        thread::sleep(Duration::from_millis(3));
        let fill =
            version.map_or("CACHE.SETNULL k".into(), |version| format!("CACHE.SETJ k {version} EX 600"));
        client.must(&format!("{fill} TOKEN {token}"));
        version
    }
}

/// Changes a hot row again and again. Returns how often a read got an old one after 60 ms, and the loads.
fn outdated_reads_and_loads(changes: usize, option: &str) -> (usize, usize) {
    let (server, row, is_over) = (Server::unswept(""), LaggingRow::default(), AtomicBool::new(false));
    let mut client = server.client();
    let outdated = thread::scope(|scope| {
        for mut reader in [(); 4].map(|()| server.client()) {
            let (row, is_over) = (&row, &is_over);
            scope.spawn(move || {
                while !is_over.load(SeqCst) {
                    row.read_through(&mut reader);
                    thread::sleep(Duration::from_millis(1));
                }
            });
        }
        let change = |version: &usize| {
            row.0.lock().unwrap().push(Instant::now());
            client.must(&format!("CACHE.INVALIDATE k {option}"));
            row.read_through(&mut client);
            client.let_pass(60);
            row.read_through(&mut client) != Some(*version).filter(|version| version % 2 == 0)
        };
        let count =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| (1..=changes).filter(change).count()));
        is_over.store(true, SeqCst);
        count.unwrap()
    });
    (outdated, client.stat("lease") as usize)
}

#[test]
fn once_the_lag_has_ended_no_old_row_is_served_at_two_loads_a_change() {
    let changes = 20 * soak() as usize;
    let (outdated, loads) = outdated_reads_and_loads(changes, "LAG 60");
    assert!(outdated == 0 && loads <= 2 * changes + 1, "{outdated} old rows, {loads} loads");
    assert!(outdated_reads_and_loads(20, "").0 > 0, "the database's lag didn't show");
}
