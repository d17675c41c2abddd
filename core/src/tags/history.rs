//! The recent invalidations of tags, and their lags.
//!
//! A tag is known by a hash of its name and database, so a record has a fixed size. Two tags with one hash would
//! only refuse each other's fills.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};

use crate::error::{Result, invalid};
use crate::lag::{Lag, LagEnds};
use crate::monitoring::footprint;
use crate::time::Time;

/// Microseconds since the Unix epoch. On one node no two are equal, and they never go back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Micros(pub i64);

impl Micros {
    fn start_of(time: Time) -> Self {
        Self(time.0.saturating_mul(1000))
    }

    fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// When a fill's token was granted.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub granted: Time,
    /// Which of this node's grants it was, if that is known. Unlike a time, it is exact.
    pub ordinal: Option<u64>,
}

/// When an invalidation happened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    pub micros: Micros,
    /// How many leases this node had granted by then.
    pub grants: u64,
}

impl Mark {
    /// If the two can't be put in order, it does.
    fn follows(self, origin: Origin) -> bool {
        origin
            .ordinal
            .map_or(self.micros >= Micros::start_of(origin.granted), |ordinal| self.grants >= ordinal)
    }
}

#[derive(Clone, Copy, Default)]
struct Record {
    latest: Mark,
    /// The invalidation before that.
    previous: Mark,
    /// When its last lag ended, which was an invalidation too.
    lag_ended: Time,
}

type TagHash = u64;

/// What a waiter notes on arrival, so that it can be told later whether a fill would still have been accepted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    micros: Micros,
    /// Of any tag.
    last_invalidation: Mark,
    last_end_of_lag: Time,
}

/// What has happened to a fill's tags since its token was granted.
#[derive(Clone, Copy, Debug)]
pub struct Outdating {
    origin: Origin,
    /// The first invalidation came no earlier.
    not_before: Micros,
}

impl Outdating {
    /// Whether the fill's tags were certainly untouched at that moment.
    pub fn came_after(self, moment: Moment) -> bool {
        self.not_before > moment.micros
            || !moment.last_invalidation.follows(self.origin) && moment.last_end_of_lag <= self.origin.granted
    }
}

/// What is to become of a value from elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Outdated,
    Admitted(Option<Lag>),
}

/// A value with several tags must go when the first of their lags ends. The next value gets the next lag.
fn first_to_end(one: Lag, other: Lag) -> Lag {
    Lag { until: one.until.min(other.until), soft: one.soft.min(other.soft) }
}

pub struct History {
    hasher: RandomState,
    /// The newer and the older half. When the newer is full, the older is forgotten.
    records: [HashMap<TagHash, Record>; 2],
    /// When the newer half began.
    turned: Mark,
    /// Whatever came before this may have been forgotten.
    horizon: Mark,
    lags: BTreeMap<TagHash, Lag>,
    lags_by_end: BTreeSet<(Time, TagHash)>,
    latest: Moment,
    /// The tags in each half, and the lags.
    pub most: usize,
}

impl Default for History {
    fn default() -> Self {
        Self {
            hasher: RandomState::new(),
            records: Default::default(),
            turned: Mark::default(),
            horizon: Mark::default(),
            lags: BTreeMap::new(),
            lags_by_end: BTreeSet::new(),
            latest: Moment::default(),
            most: usize::MAX,
        }
    }
}

impl History {
    pub fn tick(&mut self, now_micros: i64) -> Micros {
        self.latest.micros = self.latest.micros.next().max(Micros(now_micros));
        self.latest.micros
    }

    pub fn moment(&mut self, now_micros: i64) -> Moment {
        let (micros, now) = (self.tick(now_micros), Time(now_micros / 1000));
        let has_ended_lag = self.lags_by_end.first().is_some_and(|(until, _)| *until <= now);
        Moment {
            micros,
            last_end_of_lag: if has_ended_lag { now } else { self.latest.last_end_of_lag },
            ..self.latest
        }
    }

    /// For when the node can't know what happened before `now`.
    pub fn distrust_before(&mut self, now: Mark) {
        (self.horizon, self.turned, self.latest.last_invalidation) = (now, now, now);
    }

    pub fn forget(&mut self) {
        *self = Self { latest: self.latest, most: self.most, ..Self::default() };
    }

    fn hash(&self, db: i32, tag: &[u8]) -> TagHash {
        self.hasher.hash_one((db, tag))
    }

    fn record(&self, tag: TagHash) -> Option<Record> {
        self.records.iter().find_map(|half| half.get(&tag)).copied()
    }

    fn record_mut(&mut self, tag: TagHash, now: Mark) -> &mut Record {
        let known = self.record(tag).unwrap_or_default();
        if self.records[0].len() >= self.most && !self.records[0].contains_key(&tag) {
            self.records.swap(0, 1);
            self.records[0] = HashMap::new();
            self.horizon = std::mem::replace(&mut self.turned, now);
        }
        self.records[0].entry(tag).or_insert(known)
    }

    fn retire_lag(&mut self, tag: TagHash, now: Mark) {
        let Some(Lag { until, .. }) = self.lags.remove(&tag) else { return };
        self.lags_by_end.remove(&(until, tag));
        self.latest.last_end_of_lag = self.latest.last_end_of_lag.max(until);
        let record = self.record_mut(tag, now);
        record.lag_ended = record.lag_ended.max(until);
    }

    /// Turns up to `most` of the lags that have ended into ordinary records. Returns whether more are due.
    pub fn retire_lags(&mut self, now: Time, grants: u64, most: usize) -> bool {
        let due = |lags: &BTreeSet<(Time, _)>| lags.first().copied().filter(|(until, _)| *until <= now);
        for _ in 0..most {
            let Some((_, tag)) = due(&self.lags_by_end) else { break };
            let micros = self.tick(Micros::start_of(now).0);
            self.retire_lag(tag, Mark { micros, grants });
        }
        due(&self.lags_by_end).is_some()
    }

    pub fn check_room_for_lag(&self, db: i32, tag: &[u8]) -> Result<()> {
        if self.lags.len() < self.most || self.lags.contains_key(&self.hash(db, tag)) {
            return Ok(());
        }
        Err(invalid!(
            "{} tags have a lag that has yet to end; use a shorter LAG, or raise cacheguard.tag-records-max",
            self.lags.len()
        ))
    }

    pub fn invalidate(&mut self, (db, tag): (i32, &[u8]), mark: Mark, now: Time, lag: Option<Lag>) {
        let tag = self.hash(db, tag);
        // A primary's clock can be ahead of this node's.
        self.latest.micros = self.latest.micros.max(mark.micros);
        self.latest.last_invalidation = Mark { micros: self.latest.micros, ..mark };
        if self.lags.get(&tag).is_some_and(|lag| lag.until <= now) {
            self.retire_lag(tag, self.latest.last_invalidation);
        }
        let record = self.record_mut(tag, self.latest.last_invalidation);
        record.previous = std::mem::replace(&mut record.latest, mark);
        let pending = self.lags.get(&tag).copied();
        if let Some(merged) = lag.and_then(|_| Lag::merge(pending, lag)) {
            pending.inspect(|pending| _ = self.lags_by_end.remove(&(pending.until, tag)));
            self.lags.insert(tag, merged);
            self.lags_by_end.insert((merged.until, tag));
        }
    }

    /// Spares a node that has seen no invalidation from hashing.
    fn hashes(&self, db: i32, tags: &[&[u8]]) -> impl Iterator<Item = TagHash> {
        let tags = if self.records[0].is_empty() { &[] } else { tags };
        tags.iter().map(move |tag| self.hash(db, tag))
    }

    /// The lag that caps a fill with these tags.
    pub fn lag(&self, db: i32, tags: &[&[u8]], now: Time) -> Option<Lag> {
        let tags = if self.lags.is_empty() { &[] } else { tags };
        let lags = self.hashes(db, tags).filter_map(|tag| self.lags.get(&tag).copied());
        lags.filter(|lag| now < lag.until).reduce(first_to_end)
    }

    pub fn lag_ends(&self, db: i32, tags: &[&[u8]], now: Time) -> LagEnds {
        let ends = |tag| {
            let unretired = self.lags.get(&tag).map(|lag| lag.until).filter(|until| *until <= now);
            unretired.into_iter().chain(self.record(tag).map(|record| record.lag_ended))
        };
        LagEnds {
            known: self.hashes(db, tags).flat_map(ends).max().unwrap_or_default(),
            forgotten: self.latest.last_end_of_lag.min(Time(self.horizon.micros.0 / 1000)),
        }
    }

    /// Whether a fill may be stored, and if so, when its value counts as born.
    pub fn judge(&self, db: i32, tags: &[&[u8]], origin: Origin, now: Time) -> Result<Micros, Outdating> {
        const UNKNOWN: Micros = Micros(0);
        let mut born = Micros::start_of(origin.granted);
        let mut firsts = Vec::from_iter(self.horizon.follows(origin).then_some(UNKNOWN));
        for tag in self.hashes(db, tags) {
            let Record { latest, previous, lag_ended } = self.record(tag).unwrap_or_default();
            born = born.max(latest.micros.next());
            let first = if previous.follows(origin) { UNKNOWN } else { latest.micros };
            firsts.extend(latest.follows(origin).then_some(first));
            let ends = self
                .lags
                .get(&tag)
                .map(|lag| lag.until)
                .filter(|until| *until <= now)
                .into_iter()
                .chain([lag_ended]);
            firsts.extend(ends.filter(|end| *end > origin.granted).map(Micros::start_of));
        }
        firsts.into_iter().min().map_or(Ok(born), |not_before| Err(Outdating { origin, not_before }))
    }

    /// For a value that arrives with `own_lag`. It doesn't ask the time, so that a replica decides the same.
    pub fn admit(&self, db: i32, tags: &[&[u8]], born: Micros, own_lag: Option<Lag>) -> Admission {
        // A lag of its own ends it anyway.
        let is_exposed_to = |end: Time| own_lag.is_none() && born < Micros::start_of(end);
        let is_outdated = |record: Record| record.latest.micros >= born || is_exposed_to(record.lag_ended);
        if self.hashes(db, tags).filter_map(|tag| self.record(tag)).any(is_outdated) {
            return Admission::Outdated;
        }
        let lags = self.hashes(db, tags).filter_map(|tag| self.lags.get(&tag).copied());
        Admission::Admitted(own_lag.or(lags.filter(|lag| is_exposed_to(lag.until)).reduce(first_to_end)))
    }

    pub fn bytes(&self) -> usize {
        let slots = self.records.iter().map(HashMap::capacity).sum();
        footprint::of_table::<(TagHash, Record)>(slots)
            + footprint::of_tree::<((TagHash, Lag), (Time, TagHash))>(self.lags.len())
    }
}
