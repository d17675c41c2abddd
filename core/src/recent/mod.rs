//! What a node remembers of recent invalidations, in order to say whether a key was invalidated since some moment.
//!
//! A row can be older than the lease that it fills, and a hand-written `set` has no lease at all. Such a write says when
//! its row may have been read, and is *suspect* if an invalidation came after that.
//!
//! None of this is stored or replicated. A node answers "unknown" for any time in which it wasn't the key's primary.

mod changed_keys;
pub mod clock;
pub mod glob;
pub mod kept_changes;
pub mod patterns;
mod point;
pub mod stamp;
mod table;
mod tenure;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::lag::LagEnds;
use crate::monitoring::footprint;
use crate::time::{Millis, Time};
use changed_keys::ChangedKeys;
use clock::{Clock, Reading, Tick};
use kept_changes::{KeptChange, KeptChanges};
use patterns::Patterns;
use point::Point;
pub use point::{Answer, Since};
use stamp::Stamp;
use table::Table;
use tenure::Tenure;

/// The circumstances of a record.
#[derive(Clone, Copy)]
pub struct Now {
    pub tick: Tick,
    /// How many leases this node has granted.
    pub grants: u64,
}

#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub db: i32,
    pub key: &'a [u8],
    pub tags: &'a [&'a [u8]],
    /// The history of tags keeps their lags.
    pub tag_lags: LagEnds,
}

#[derive(Clone, Copy)]
enum Subject {
    Key,
    Tag,
    EndOfLag,
}

pub struct Recent {
    seed: u64,
    /// Signs stamps.
    secret: u64,
    clock: Clock,
    table: Table,
    patterns: Patterns,
    /// The last flush or swap of each database that has had one, and under `None` of all.
    emptied: BTreeMap<Option<i32>, Point>,
    tenure: Tenure,
    changed_keys: ChangedKeys,
    kept_changes: KeptChanges,
    /// When the node last loaded its keys or changed its role. The records before this were a replica's, if anyone's.
    start: Point,
    /// Invalidations before this may be missing.
    last_gap: Point,
    latest: Point,
    last_end_of_lag: Tick,
}

impl Recent {
    /// It remembers nothing until it is given a size.
    pub fn new(seed: u64, secret: u64, reading: Reading) -> Self {
        Self {
            seed,
            secret,
            clock: Clock::new(reading),
            table: Table::default(),
            patterns: Patterns::default(),
            emptied: BTreeMap::new(),
            tenure: Tenure::default(),
            changed_keys: ChangedKeys::default(),
            kept_changes: KeptChanges::default(),
            start: Point::LONG_AGO,
            last_gap: Point::LONG_AGO,
            latest: Point::LONG_AGO,
            last_end_of_lag: Tick::LONG_AGO,
        }
    }

    #[inline]
    fn point(&mut self, now: Now) -> Point {
        self.latest = Point { tick: self.clock.of_event(now.tick), grants: now.grants };
        self.latest
    }

    #[inline]
    fn hash(&self, subject: Subject, db: i32, name: &[u8]) -> u64 {
        // Not by way of the seed, where a changed bit can cancel one in a short name.
        let kind = ((db as u64) << 2 | subject as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        xxh3_64_with_seed(name, self.seed) ^ kind
    }

    /// For when another node may have been the primary until `now`.
    pub fn start_afresh(&mut self, now: Now) {
        self.note_gap(now);
        self.start = self.last_gap;
        self.kept_changes = KeptChanges::default();
    }

    pub fn note_gap(&mut self, now: Now) {
        self.last_gap = self.point(now);
    }

    /// Returns false, and keeps the size that it has, if there is no memory for the new one.
    pub fn resize(&mut self, bytes: usize, now: Now) -> bool {
        if self.table.is_sized_for(bytes) {
            return true;
        }
        Table::of_size(bytes).map(|table| self.table = table).inspect(|()| self.note_gap(now)).is_some()
    }

    /// Tokens and lags go by the wall clock. After a step of it, nothing says where they fall among the records.
    pub fn check_clock(&mut self, reading: Reading, grants: u64) {
        if self.clock.has_stepped(reading) {
            self.note_gap(Now { tick: reading.after, grants });
        }
    }

    #[inline]
    pub fn note_key(&mut self, db: i32, key: &[u8], now: Now) {
        let point = self.point(now);
        self.table.record(self.hash(Subject::Key, db, key), point);
    }

    pub fn note_tag(&mut self, db: i32, tag: &[u8], now: Now) {
        let point = self.point(now);
        self.table.record(self.hash(Subject::Tag, db, tag), point);
    }

    /// Nothing runs when a lag ends, so this comes later, when its key is next written or removed.
    pub fn note_end_of_lag(&mut self, db: i32, key: &[u8], ended: Time) {
        let tick = self.clock.tick_at(ended);
        self.last_end_of_lag = self.last_end_of_lag.max(tick);
        self.table.record(self.hash(Subject::EndOfLag, db, key), Point { tick, ..self.latest });
    }

    pub fn note_pattern(&mut self, db: i32, matched: patterns::Matched, pattern: &[u8], now: Now) {
        let point = self.point(now);
        self.patterns.record(db, matched, pattern, point);
    }

    /// No `db` is all of them.
    pub fn note_flush(&mut self, db: Option<i32>, now: Now) {
        let point = self.point(now);
        self.emptied.insert(db, point);
    }

    pub fn note_swap(&mut self, databases: [i32; 2], now: Now) {
        databases.into_iter().for_each(|db| self.note_flush(Some(db), now));
        self.changed_keys.forget(databases);
    }

    /// In a cluster: the slots that this node has, and that are not moving.
    pub fn note_slots(&mut self, steady: impl Iterator<Item = u16>, now: Now) {
        let point = self.point(now);
        self.tenure.update(steady, point);
    }

    /// When the key's slot last came to rest here. `None` if it is moving or elsewhere.
    pub fn slot_arrival(&self, key: &[u8]) -> Option<Tick> {
        self.tenure.start(key).map(|point| point.tick)
    }

    pub fn stamp(&mut self, now: Tick) -> Stamp {
        Stamp::new(self.secret, self.clock.of_stamp(now))
    }

    /// `None` if this process didn't give it.
    pub fn since_stamp(&self, stamp: Stamp) -> Option<Since> {
        stamp.tick(self.secret).map(Since::of_stamp)
    }

    /// From `age` before the grant of this node's lease number `ordinal`.
    pub fn since_lease(&self, granted: Time, ordinal: u64, age: Millis) -> Since {
        Since::of_lease(self.clock.tick_at(granted), ordinal, age)
    }

    /// Whether the key or one of its tags was invalidated. `since` is `None` for a moment that can't be placed.
    pub fn ask(&self, Question { db, key, tags, tag_lags }: Question, since: Option<Since>) -> Answer {
        let Some(since) = since else { return Answer::Unknown };
        let has_gap =
            self.tenure.start(key).is_none_or(|it| since.may_be_before(it.latest_of(self.last_gap)));
        let since = since.no_earlier_than(self.start);
        let of_name = |subject, name, since| self.table.ask(self.hash(subject, db, name), since);
        let is_after = |time| since.by_time_alone().is_before_tick(self.clock.tick_at(time));
        let was_emptied = |db| self.emptied.get(&db).is_some_and(|point| since.is_before(*point));
        let answers = [
            of_name(Subject::Key, key, since),
            match since.by_time_alone() {
                since if since.is_before_tick(self.last_end_of_lag) => of_name(Subject::EndOfLag, key, since),
                _ => Answer::No,
            },
            self.patterns.ask(db, key, tags, since),
            Answer::Yes.only_if(was_emptied(None) || was_emptied(Some(db)) || is_after(tag_lags.known)),
            Answer::Unknown.only_if(has_gap || is_after(tag_lags.forgotten)),
        ];
        tags.iter().map(|tag| of_name(Subject::Tag, tag, since)).chain(answers).fold(Answer::No, Answer::max)
    }

    /// `CACHE.CHANGING` has just invalidated the key.
    pub fn note_change(&mut self, db: i32, key: &[u8]) {
        self.changed_keys.open(self.hash(Subject::Key, db, key), db, self.latest.tick);
    }

    pub fn open_kept(&mut self, change: KeptChange) {
        self.kept_changes.open(self.hash(Subject::Key, change.db, &change.key), change);
    }

    /// Returns whether it was open.
    pub fn close_kept(&mut self, db: i32, key: &[u8], id: u64) -> bool {
        self.kept_changes.close(self.hash(Subject::Key, db, key), id)
    }

    pub fn overdue_kept(&self, now: Time) -> Option<&KeptChange> {
        self.kept_changes.first_overdue(now)
    }

    pub fn count_kept(&self) -> usize {
        self.kept_changes.count()
    }

    /// Whether a write with a condition has stored this while the key had a kept change.
    pub fn is_filled(&self, db: i32, key: &[u8], value: Option<&[u8]>) -> bool {
        self.kept_changes.is_filled(self.hash(Subject::Key, db, key), value)
    }

    /// `CACHE.SETJ` or `CACHE.SETNULL` has stored this. It `may_be_old` if it had a condition, and no open change ends it.
    #[inline]
    pub fn note_write(&mut self, db: i32, key: &[u8], value: Option<&[u8]>, may_be_old: bool) {
        if !self.changed_keys.is_empty() {
            self.changed_keys.note_write(self.hash(Subject::Key, db, key), value, may_be_old);
        }
        if self.kept_changes.count() > 0 {
            self.kept_changes.note_write(self.hash(Subject::Key, db, key), value, may_be_old);
        }
    }

    /// Whether the fresh value or null of a key that had a change is known to come from a write without a condition.
    pub fn is_unconditional(&self, db: i32, key: &[u8], value: Option<&[u8]>) -> bool {
        let opened = self.changed_keys.opened_unless_filled(self.hash(Subject::Key, db, key), value);
        opened
            .zip(self.slot_arrival(key))
            .is_some_and(|(opened, arrived)| arrived.max(self.start.tick) <= opened)
    }

    pub fn bytes(&self) -> usize {
        self.table.bytes()
            + self.patterns.bytes()
            + self.tenure.bytes()
            + self.changed_keys.bytes()
            + self.kept_changes.bytes()
            + footprint::of_tree::<(Option<i32>, Point)>(self.emptied.len())
    }
}
