//! When each table is to be cleared.

use std::time::{Duration, Instant};

/// So that a stream of gaps doesn't keep Redis scanning.
const LEAST_APART: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
struct Owed {
    next: Option<Instant>,
    /// A sweep must begin at this time or later, since until then a replica can give an old row.
    last: Option<Instant>,
    swept: Option<Instant>,
    is_being_swept: bool,
    awaits_still_slots: bool,
}

pub struct Gaps {
    tables: Vec<Owed>,
    lag: Duration,
}

impl Gaps {
    pub fn new(tables: usize, lag: Duration) -> Self {
        Self { tables: vec![Owed::default(); tables], lag }
    }

    /// Returns whether that is news.
    pub fn open(&mut self, table: usize, now: Instant) -> bool {
        let owed = &mut self.tables[table];
        let soonest = owed.swept.map_or(now, |swept| now.max(swept + LEAST_APART));
        owed.last = Some(now + self.lag);
        let is_news = owed.next.is_none_or(|next| soonest < next);
        owed.next = if is_news { Some(soonest) } else { owed.next };
        is_news
    }

    pub fn is_closed(&self, table: usize) -> bool {
        let Owed { next, is_being_swept, awaits_still_slots, .. } = self.tables[table];
        next.is_none() && !is_being_swept && !awaits_still_slots
    }

    pub fn was_swept_within(&self, table: usize, length: Duration, now: Instant) -> bool {
        self.tables[table].swept.is_some_and(|swept| now < swept + length)
    }

    /// The tables for a sweep that begins now.
    pub fn take_due(&mut self, are_slots_still: bool, now: Instant) -> Vec<usize> {
        let is_due = |owed: &Owed| {
            owed.next.is_some_and(|next| next <= now) || owed.awaits_still_slots && are_slots_still
        };
        let due = self.tables.iter_mut().enumerate().filter(|(_, owed)| is_due(owed));
        due.map(|(table, owed)| {
            let last = owed.last.filter(|last| now < *last);
            *owed =
                Owed { next: last, last, swept: Some(now), is_being_swept: true, awaits_still_slots: false };
            table
        })
        .collect()
    }

    pub fn end_sweep(&mut self, tables: &[usize], was_undisturbed: bool) {
        for table in tables {
            let owed = &mut self.tables[*table];
            (owed.is_being_swept, owed.awaits_still_slots) = (false, !was_undisturbed);
        }
    }
}
