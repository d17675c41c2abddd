//! An application with transactions: readers on snapshots that hold connections, hand-written `get` and `set`, writers
//! that die between any two steps, and commands and replies that are delayed without bound.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use super::database::{Pool, Versions};
use super::ledger::{CodeLedger, Fault, Hit, RowLedger, Write};
use super::record::Span;
use super::{Ending, Session};
use crate::harness::{Chance, Read, Reply, wait_until};

const CHANGE: Duration = Duration::from_millis(40);

/// What the application can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cure {
    Age,
    Since,
    Void,
    Changing,
    /// That `CACHE.CHANGED` leaves a code.
    Keeping,
    /// That it does so even if the key was deleted before the code was stored.
    KeepingAfterDelete,
    Hedge,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Read through leases. Its writers can die, and never send a plain `DEL`, which would end their changes.
    Declared,
    /// The same, with a tag, and with passes, groups and lags.
    Elaborate,
    /// Also read with `get` and `set`, and deleted by name and by pattern.
    Mixed,
    /// Read with `get` and `set` alone, so that its key is often missing.
    HandWritten,
}

impl Style {
    fn has_plain_deletes(self) -> bool {
        matches!(self, Self::Mixed | Self::HandWritten)
    }
}

struct Row {
    key: String,
    style: Style,
    versions: Versions,
    ledger: Mutex<RowLedger>,
    /// Held while the writers leave it alone. The next change would otherwise remove an old row before it was seen.
    quiet: RwLock<()>,
}

pub struct Application {
    pub without: Option<Cure>,
    pub lease: &'static str,
    rows: Vec<Row>,
    pool: Pool,
    codes: Mutex<CodeLedger>,
    code_deletes: AtomicU64,
    writes: AtomicU64,
    changes: AtomicU64,
    has_deadlocked: AtomicBool,
    is_over: AtomicBool,
}

impl Application {
    /// Each name is a key's hash tag.
    pub fn new(rows: &[(&str, Style)]) -> Self {
        let row = |(name, style): &(&str, Style)| Row {
            key: format!("row:{{{name}}}"),
            style: *style,
            versions: Versions::default(),
            ledger: Mutex::default(),
            quiet: RwLock::default(),
        };
        Self {
            without: None,
            lease: "10m",
            rows: rows.iter().map(row).collect(),
            pool: Pool::of(2),
            codes: Mutex::default(),
            code_deletes: 0.into(),
            writes: 0.into(),
            changes: 0.into(),
            has_deadlocked: false.into(),
            is_over: false.into(),
        }
    }

    /// Keeps the callers busy while `meanwhile` runs, and waits for each to finish. Gives the first fault of any kind.
    pub fn run(
        &self,
        mut chance: Chance,
        connect: impl Fn() -> Session,
        meanwhile: impl FnOnce(),
    ) -> Option<(Fault, String)> {
        type Role = fn(&mut Caller<'_>, &Row);
        let roles: [(Role, usize); 4] = [
            (|it, row| it.read(row), 7),
            (|it, row| it.update(row), 2),
            (|it, _| it.use_a_code(), 1),
            (|it, _| it.delete_the_code_in_a_transaction(), 1),
        ];
        self.is_over.store(false, SeqCst);
        thread::scope(|scope| {
            let _ending = Ending(&self.is_over);
            for act in roles.into_iter().flat_map(|(act, count)| vec![act; count]) {
                let mut caller = Caller { app: self, session: connect(), chance: chance.split() };
                scope.spawn(move || {
                    let _ending = Ending(&self.is_over);
                    while !self.is_over.load(SeqCst) {
                        let row = &self.rows[caller.chance.below(self.rows.len())];
                        act(&mut caller, row);
                    }
                });
            }
            meanwhile();
        });
        let old_row = self.rows.iter().find_map(|row| row.ledger.lock().unwrap().unexcused_hit());
        let loss = self.codes.lock().unwrap().unexplained_loss();
        (old_row.map(|it| (Fault::OldRow, format!("{it:?}"))))
            .or(loss.map(|it| (Fault::LostWrite, format!("{it:?}"))))
            .or(self.has_deadlocked.load(SeqCst).then(|| (Fault::Deadlock, String::new())))
    }

    /// So that a run is as searching on a slow machine.
    pub fn wait_for_changes(&self, count: u64) {
        let start = self.changes.load(SeqCst);
        for step in 1..=count {
            wait_until("the writers get on", || {
                self.is_over.load(SeqCst) || self.changes.load(SeqCst) >= start + step
            });
        }
    }

    /// How many reads were hits, and how many of those were of an old row.
    pub fn hits(&self) -> [usize; 2] {
        let ledgers = Vec::from_iter(self.rows.iter().map(|row| row.ledger.lock().unwrap()));
        [ledgers.iter().map(|it| it.hits.len()).sum(), ledgers.iter().map(|it| it.old_hits().count()).sum()]
    }

    fn has(&self, cure: Cure) -> bool {
        self.without != Some(cure)
    }
}

struct Caller<'a> {
    app: &'a Application,
    session: Session,
    chance: Chance,
}

impl Caller<'_> {
    /// Mostly short, and each doubling is a quarter as likely.
    fn delay(&mut self) {
        let doublings = (0..).take_while(|_| self.chance.percent(25)).count();
        thread::sleep(Duration::from_micros((self.chance.below(1000) as u64) << doublings));
    }

    fn run(&mut self, command: &str) -> (Reply, Span) {
        self.delay();
        let sent = Instant::now();
        let reply = (self.session)(command);
        let span = Span { sent, answered: Instant::now() };
        assert!(!reply.is_error(), "{command}: {reply}");
        self.delay();
        (reply, span)
    }

    fn ask(&mut self, row: &Row, command: &str) -> Read {
        let (reply, Span { sent, .. }) = self.run(command);
        let read = reply.read();
        if let Some((version, write)) = read.value.as_ref().and_then(|value| value.split_once(':')) {
            row.ledger.lock().unwrap().hits.push(Hit {
                sent,
                version: version.parse().unwrap(),
                write: write.parse().unwrap(),
            });
        }
        read
    }

    fn write(&mut self, row: &Row, version: usize, condition: &str, predates_lease: bool) {
        let id = self.app.writes.fetch_add(1, SeqCst);
        let tags = if row.style == Style::Elaborate { format!("TAGS 1 {}", row.key) } else { String::new() };
        let (reply, Span { answered, .. }) =
            self.run(&format!("CACHE.SETJ {} {version}:{id} EX 600 {condition} {tags}", row.key));
        let fresh_ms = (!reply.is_nil()).then(|| reply.int());
        row.ledger.lock().unwrap().writes.insert(id, Write { answered, fresh_ms, predates_lease });
    }

    fn read(&mut self, row: &Row) {
        match self.chance.below(3) {
            _ if row.style == Style::HandWritten => self.get_then_set(row),
            0 if row.style == Style::Mixed => self.get_then_set(row),
            0 | 1 => self.read_outside_a_transaction(row),
            _ => self.read_in_a_transaction(row),
        }
    }

    fn get_then_set(&mut self, row: &Row) {
        let read = self.ask(row, &format!("CACHE.GET {}", row.key));
        if let Some(stamp) = read.token {
            let version = self.query(row);
            let since = if self.app.has(Cure::Since) { format!("SINCE {stamp}") } else { String::new() };
            self.write(row, version, &since, false);
        }
    }

    fn query(&mut self, row: &Row) -> usize {
        let _connection = self.app.pool.take();
        let version = row.versions.as_of(Instant::now());
        self.delay();
        version
    }

    fn take_a_turn(&mut self, row: &Row, patience: &str) -> Read {
        let waiting =
            if self.app.has(Cure::Hedge) { format!("BLOCK 0 HEDGE {patience}") } else { "BLOCK 20ms".into() };
        let group = if row.style == Style::Elaborate { self.chance.pick(&["", "GROUP g"]) } else { "" };
        let read =
            self.ask(row, &format!("CACHE.GETORMARK {} LEASE {} {waiting} {group}", row.key, self.app.lease));
        assert!(["hit", "lease"].contains(&&*read.status) || !self.app.has(Cure::Hedge), "{read:?}");
        read
    }

    /// Returns whether the load has ended without a result.
    fn fails(&mut self, row: &Row, token: &str) -> bool {
        let pass = if row.style == Style::Elaborate { "PASS 5ms" } else { "" };
        let how = self.chance.pick(&["RETRY 0", "RETRY 5ms", pass]);
        self.chance.percent(10).then(|| self.run(&format!("CACHE.ABORT {} {token} {how}", row.key))).is_some()
    }

    fn read_outside_a_transaction(&mut self, row: &Row) {
        let Some(token) = self.take_a_turn(row, "100ms").token else { return };
        let version = self.query(row);
        if !self.fails(row, &token) {
            let ways: &[_] = if row.style == Style::Mixed { &["TOKEN", "SINCE"] } else { &["TOKEN"] };
            let way = self.chance.pick(ways);
            self.write(row, version, &format!("{way} {token}"), false);
        }
    }

    fn read_in_a_transaction(&mut self, row: &Row) {
        let (connection, snapshot) = (self.app.pool.take(), Instant::now());
        (0..3).for_each(|_| self.delay());
        let (read, is_stuck) = connection.hold_during(|| self.take_a_turn(row, "10ms"));
        self.app.has_deadlocked.fetch_or(is_stuck && read.status == "wait", SeqCst);
        let age = snapshot.elapsed().as_millis() + 1;
        if let Some(token) = read.token.filter(|token| !self.fails(row, token)) {
            let age = if self.app.has(Cure::Age) { format!("AGE {age}ms") } else { String::new() };
            self.write(row, row.versions.as_of(snapshot), &format!("TOKEN {token} {age}"), true);
        }
    }

    fn update(&mut self, row: &Row) {
        let mut is_over_at = Instant::now();
        for _ in 0..=self.chance.below(3) {
            drop(row.quiet.read());
            let settled = if self.chance.percent(50) {
                self.change(row)
            } else {
                Some(self.commit_then_invalidate(row))
            };
            is_over_at = settled.map_or(is_over_at, |(at, _)| at);
            row.ledger.lock().unwrap().settled.extend(settled);
            self.app.changes.fetch_add(1, SeqCst);
        }
        let _quiet = (is_over_at > Instant::now() || self.chance.percent(30)).then(|| row.quiet.write());
        thread::sleep(is_over_at.saturating_duration_since(Instant::now()));
        (0..20).for_each(|_| self.delay());
    }

    fn commit_then_invalidate(&mut self, row: &Row) -> (Instant, usize) {
        let (key, version) = (&row.key, row.versions.commit(None).unwrap());
        let ways: &[_] = match row.style {
            Style::Declared => &["CACHE.INVALIDATE #"],
            Style::Elaborate => {
                &["CACHE.INVALIDATETAG #", "CACHE.INVALIDATETAG # LAG 5ms", "CACHE.INVALIDATE # LAG 5ms"]
            }
            Style::Mixed | Style::HandWritten => &["DEL #", "UNLINK #", "KEYS #*"],
        };
        let way = self.chance.pick(ways);
        if way.starts_with("KEYS") && self.app.has(Cure::Void) {
            self.run(&format!("CACHE.VOID {key}*"));
        }
        let (reply, mut span) = self.run(&way.replace('#', key));
        if way.starts_with("KEYS") && !reply.list().is_empty() {
            span = self.run(&format!("DEL {key}")).1;
        }
        (span.answered, version)
    }

    /// When the change is over, and its version. `None` if it wasn't committed.
    fn change(&mut self, row: &Row) -> Option<(Instant, usize)> {
        let key = &row.key;
        let opening = if self.app.has(Cure::Changing) {
            format!("CACHE.CHANGING {key} {}", CHANGE.as_millis())
        } else {
            "PING".into()
        };
        let (token, opened) = self.run(&opening);
        let dies = |caller: &mut Self| !row.style.has_plain_deletes() && caller.chance.percent(15);
        if dies(self) {
            return None;
        }
        let rounding = Duration::from_millis(2);
        let version = self
            .chance
            .percent(90)
            .then(|| row.versions.commit(Some(opened.sent + CHANGE - rounding)))
            .flatten();
        if dies(self) {
            return version.map(|version| (opened.answered + CHANGE + rounding, version));
        }
        match version.filter(|_| self.chance.percent(30)) {
            _ if !self.app.has(Cure::Changing) => drop(self.run(&format!("CACHE.INVALIDATE {key}"))),
            Some(version) => self.write(row, version, &format!("TOKEN {token}"), false),
            None => drop(self.run(&format!("CACHE.CHANGED {key} {token}"))),
        }
        version.map(|version| (Instant::now(), version))
    }

    fn use_a_code(&mut self) {
        if self.chance.percent(50) {
            self.app.code_deletes.fetch_add(1, SeqCst);
            self.run("DEL code");
        }
        let (code, way) = (self.app.writes.fetch_add(1, SeqCst), self.chance.pick(&["SET", "CACHE.SETJ"]));
        let (_, stored) = self.run(&format!("{way} code {code} EX 600"));
        let (found, looked) = self.run("GET code");
        if found.to_string() != code.to_string() {
            self.app.codes.lock().unwrap().losses.push(Span { sent: stored.sent, answered: looked.answered });
        }
    }

    fn delete_the_code_in_a_transaction(&mut self) {
        let deletes = self.app.code_deletes.load(SeqCst);
        let (token, span) = self.run(&format!("CACHE.CHANGING code {}", CHANGE.as_millis()));
        self.app.codes.lock().unwrap().deletions.push(span);
        (0..8).for_each(|_| self.delay());
        let was_deleted = self.app.code_deletes.load(SeqCst) != deletes;
        match self.app.has(Cure::Keeping) && (self.app.has(Cure::KeepingAfterDelete) || !was_deleted) {
            true => self.run(&format!("CACHE.CHANGED code {token}")),
            false => self.run("CACHE.INVALIDATE code"),
        };
    }
}
