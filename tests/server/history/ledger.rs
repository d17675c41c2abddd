//! What an application's callers saw, and the promises that it must keep. As in `record`, a slow machine can hide a fault
//! but never invent one.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::record::Span;

/// With the millisecond that the server's rounding can add.
const SUSPECT_LIFE: Duration = Duration::from_millis(SUSPECT_MS as u64 + 1);
pub const SUSPECT_MS: i64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    OldRow,
    LostWrite,
    Deadlock,
}

#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub answered: Instant,
    /// `None` if it was refused.
    pub fresh_ms: Option<i64>,
    /// Its row came from a snapshot that is older than its lease.
    pub predates_lease: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub sent: Instant,
    pub version: usize,
    pub write: u64,
}

/// Of one row's key.
#[derive(Default)]
pub struct RowLedger {
    /// From each of these times on, a change to that version is over.
    pub settled: Vec<(Instant, usize)>,
    pub writes: BTreeMap<u64, Write>,
    pub hits: Vec<Hit>,
}

impl RowLedger {
    pub fn old_hits(&self) -> impl Iterator<Item = &Hit> {
        self.hits
            .iter()
            .filter(|hit| self.settled.iter().any(|(at, version)| *at <= hit.sent && hit.version < *version))
    }

    /// An old row may come only from a suspect write, while that lives or as it is relayed.
    pub fn unexcused_hit(&self) -> Option<(Hit, Write)> {
        let is_excused = |(hit, write): &(Hit, Write)| match write.fresh_ms {
            Some(ms) => ms <= SUSPECT_MS && hit.sent <= write.answered + SUSPECT_LIFE,
            None => write.predates_lease && hit.sent <= write.answered,
        };
        self.old_hits()
            .filter_map(|hit| Some((*hit, *self.writes.get(&hit.write)?)))
            .find(|it| !is_excused(it))
    }
}

/// Of a key that holds codes, and that other callers delete in their transactions.
#[derive(Default)]
pub struct CodeLedger {
    /// Each `CACHE.CHANGING`, which is meant to delete what it finds.
    pub deletions: Vec<Span>,
    /// From storing a code until finding that it had gone.
    pub losses: Vec<Span>,
}

impl CodeLedger {
    /// For when every deletion has been answered.
    pub fn unexplained_loss(&self) -> Option<Span> {
        let explains = |loss: &Span| {
            self.deletions.iter().any(|it| it.sent <= loss.answered && loss.sent <= it.answered)
        };
        self.losses.iter().copied().find(|loss| !explains(loss))
    }
}
