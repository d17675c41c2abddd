//! Loaders that fill by token, stall and die; writers that update a row and invalidate; users of a lock.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use super::record::{Grant, Record, Span};
use crate::harness::{Chance, Reply, wait_until};

/// Runs a command on one connection.
pub type Session = Box<dyn FnMut(&str) -> Reply + Send>;

type Role = fn(&mut Actor<'_>, &Row);

/// A row of the pretended database, whose content is its version. It has a cache key and a lock.
#[derive(Default)]
struct Row {
    name: String,
    /// Its result is sometimes uncacheable, so it can have several leases at once.
    passes: bool,
    version: AtomicU64,
    /// Older versions were invalidated, by a command that has returned.
    oldest_fresh: AtomicU64,
    /// The same, counting only hard invalidations.
    oldest_served: AtomicU64,
    record: Mutex<Record>,
}

fn is_deleted(version: u64) -> bool {
    version % 5 == 4
}

#[derive(Default)]
pub struct Workload {
    rows: Vec<Row>,
    is_over: AtomicBool,
    /// Holders pass through this before they let go.
    turnstile: RwLock<()>,
    hits: AtomicU64,
    accepted_fills: AtomicU64,
    refused_fills: AtomicU64,
    locks: AtomicU64,
}

/// Ends the workload when any of its threads ends, even by a panic.
pub struct Ending<'a>(pub &'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Workload {
    /// Each name is the hash tag of a cache key and a lock.
    pub fn new(names: &[&str]) -> Self {
        let mut workload = Self::of_released_options(names);
        workload.rows[names.len() - 1].passes = true;
        workload
    }

    /// Without `PASS`.
    pub fn of_released_options(names: &[&str]) -> Self {
        let rows = names.iter().map(|name| Row { name: format!("{{{name}}}"), ..Row::default() }).collect();
        Self { rows, ..Self::default() }
    }

    /// Keeps the clients busy while `meanwhile` runs, and then checks their history.
    pub fn run(&self, mut chance: Chance, connect: impl Fn() -> Session, meanwhile: impl FnOnce()) {
        let roles: [(Role, usize); 3] =
            [(|it, row| it.read(row), 8), (|it, row| it.update(row), 2), (|it, row| it.lock(row), 6)];
        thread::scope(|scope| {
            let _ending = Ending(&self.is_over);
            for act in roles.into_iter().flat_map(|(act, count)| vec![act; count]) {
                let mut actor = Actor { workload: self, session: connect(), chance: chance.split() };
                scope.spawn(move || {
                    let _ending = Ending(&self.is_over);
                    while !self.is_over.load(SeqCst) {
                        let row = &self.rows[actor.chance.below(self.rows.len())];
                        act(&mut actor, row);
                        actor.dawdle(2);
                    }
                });
            }
            meanwhile();
        });
        for row in &self.rows {
            let mut record = row.record.lock().unwrap();
            if !row.passes {
                record.assert_one_lease_at_a_time();
            }
            record.assert_one_holder_at_a_time_in_fencing_order();
        }
    }

    /// Runs `change` while every holder stalls, with time before for waiters to gather and after to be served.
    pub fn with_holders_stalled(&self, change: impl FnOnce()) {
        let _closed = self.turnstile.write().unwrap();
        thread::sleep(Duration::from_millis(30));
        change();
        thread::sleep(Duration::from_millis(30));
    }

    /// Waits for this many more of each outcome, so that a run is as searching on a slow machine.
    pub fn wait_for_progress(&self, count: u64) {
        let counters = [&self.hits, &self.accepted_fills, &self.refused_fills, &self.locks];
        let start = counters.map(|counter| counter.load(SeqCst));
        for step in 1..=count {
            let has_come = || counters.iter().zip(start).all(|(it, start)| it.load(SeqCst) >= start + step);
            wait_until("the clients get on", || self.is_over.load(SeqCst) || has_come());
        }
    }
}

struct Actor<'a> {
    workload: &'a Workload,
    session: Session,
    chance: Chance,
}

impl Actor<'_> {
    fn run(&mut self, command: &str) -> (Reply, Span) {
        let sent = Instant::now();
        let reply = (self.session)(command);
        assert!(!reply.is_error(), "{command}: {reply}");
        (reply, Span { sent, answered: Instant::now() })
    }

    /// Stands for work outside the server.
    fn dawdle(&mut self, most_ms: usize) {
        thread::sleep(Duration::from_micros(self.chance.below(most_ms * 1000) as u64));
    }

    fn give_up(&self, grant: &mut Grant) {
        drop(self.workload.turnstile.read());
        grant.kept_until = grant.kept_until.min(Instant::now());
    }

    /// The length of a lease or lock, and whether its holder will die. Only the short ones are left to run out.
    fn fate(&mut self) -> (u64, bool) {
        if self.chance.percent(50) { (600_000, false) } else { (15, self.chance.percent(20)) }
    }

    fn read(&mut self, row: &Row) {
        let (oldest_fresh, oldest_served) = (row.oldest_fresh.load(SeqCst), row.oldest_served.load(SeqCst));
        let (ms, dies) = self.fate();
        let options = self.chance.pick(&["", "BLOCK 0", "BLOCK 5ms", "REFRESH 20ms", "BLOCK 0 REFRESH 20ms"]);
        let (reply, asked) = self.run(&format!("CACHE.GETORMARK row:{} LEASE {ms} {options}", row.name));
        let read = reply.read();
        let oldest = if read.status == "hit" { oldest_fresh } else { oldest_served };
        if let Some(version) = &read.value {
            assert!(
                version.parse::<u64>().unwrap() >= oldest,
                "{reply}, after the invalidation for {oldest}"
            );
            self.workload.hits.fetch_add((read.status == "hit").into(), SeqCst);
        } else if read.status == "null" {
            let mut versions = oldest_fresh..=row.version.load(SeqCst);
            assert!(versions.any(is_deleted), "{reply}, after the invalidation for {oldest_fresh}");
        }
        if let Some(token) = read.token {
            let mut lease = Grant::new(asked, ms);
            if !dies {
                self.load(row, &token, &mut lease);
            }
            row.record.lock().unwrap().leases.push(lease);
        }
    }

    fn load(&mut self, row: &Row, token: &str, lease: &mut Grant) {
        let (key, version) = (format!("row:{}", row.name), row.version.load(SeqCst));
        let stalls = self.chance.percent(25);
        self.dawdle(if stalls { 40 } else { 2 });
        self.give_up(lease);
        if self.chance.percent(if row.passes { 40 } else { 10 }) {
            let then = self.chance.pick(&["", "RETRY 3ms", if row.passes { "PASS 10ms" } else { "" }]);
            self.run(&format!("CACHE.ABORT {key} {token} {then}"));
            return;
        }
        let ttl = self.chance.pick(&["PX 30", "EX 600"]);
        let stale = self.chance.pick(&["", "STALE 10m"]);
        let (reply, span) = self.run(&match is_deleted(version) {
            true => format!("CACHE.SETNULL {key} {ttl} TOKEN {token}"),
            false => format!("CACHE.SETJ {key} {version} {ttl} {stale} TOKEN {token}"),
        });
        if reply.is_nil() {
            self.workload.refused_fills.fetch_add(1, SeqCst);
        } else {
            self.workload.accepted_fills.fetch_add(1, SeqCst);
            row.record.lock().unwrap().writes.push(span);
        }
    }

    fn update(&mut self, row: &Row) {
        let version = row.version.fetch_add(1, SeqCst) + 1;
        let ways = [("CACHE.INVALIDATE", ""), ("DEL", ""), ("CACHE.INVALIDATE", "SOFT 10m")];
        let (command, soft) = self.chance.pick(&ways);
        let (_, span) = self.run(&format!("{command} row:{} {soft}", row.name));
        row.oldest_fresh.fetch_max(version, SeqCst);
        if soft.is_empty() {
            row.oldest_served.fetch_max(version, SeqCst);
        }
        row.record.lock().unwrap().writes.push(span);
        self.dawdle(20);
    }

    fn lock(&mut self, row: &Row) {
        let lock_and_owner = format!("lock:{} {}", row.name, self.chance.below(usize::MAX));
        let (ms, dies) = self.fate();
        let block = self.chance.pick(&["", "BLOCK 0", "BLOCK 0", "BLOCK 5ms"]);
        let (fence, asked) = self.run(&format!("LOCK.ACQUIRE {lock_and_owner} PX {ms} {block}"));
        if fence.is_nil() {
            return assert_ne!(block, "BLOCK 0", "a waiter without a limit got nil");
        }
        let mut hold = Grant::new(asked, ms);
        if !dies {
            let (stalls, runs_out) = (self.chance.percent(10), hold.kept_until);
            self.dawdle(if stalls { 30 } else { 2 });
            self.give_up(&mut hold);
            let (released, span) = self.run(&format!("LOCK.RELEASE {lock_and_owner}"));
            assert!(released.int() == 1 || runs_out <= span.answered, "{lock_and_owner} was lost early");
        }
        self.workload.locks.fetch_add(1, SeqCst);
        row.record.lock().unwrap().locks.push((fence.int(), hold));
    }
}
