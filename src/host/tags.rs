//! Keeps the index of tags in step with the entries that the server loads, copies and frees.

use cacheguard_core::cache::catch_up;
use cacheguard_core::cache::entry::Entry;
use cacheguard_core::tags::history::{Admission, History};
use cacheguard_core::tags::label::Label;
use cacheguard_core::tags::registry::{Registry, Tagging};

use super::freed::{Freed, PART};
use super::settings::LATE_FILL_MS;
use super::{InServer, Shared};

#[derive(Default)]
pub struct Tags {
    pub registry: Registry,
    pub history: History,
    /// A primary's RDB is being loaded.
    pub is_syncing: bool,
}

lazy_static::lazy_static! {
    /// Never borrowed while a key is used: removing an entry takes it out of the index, from inside the write.
    pub static ref TAGS: Shared<Tags> = Shared::new(Tags::default());
}

static FREED: Freed<Tagging> = Freed::new();

pub(super) fn note_freed(tagging: Tagging) {
    FREED.push(tagging);
}

/// Frees what the index no longer needs. Returns whether more is left.
pub fn tidy(server: &InServer, mut budget: usize) -> bool {
    TAGS.with(server, |Tags { registry, .. }| {
        while let Some(part) = (budget > 0).then(|| FREED.take_part()).flatten() {
            let work: usize = part.into_iter().map(|tagging| registry.leave(tagging)).sum();
            budget = budget.saturating_sub(work.max(PART / 8));
        }
        registry.tidy(&mut budget);
        budget == 0 || registry.has_flushed()
    })
}

/// `None` if the entry has missed no invalidation.
#[inline(always)]
pub(super) fn caught_up(server: &InServer, entry: &Entry) -> Option<Entry> {
    entry.tagging().and_then(|_| caught_up_with_tags(server, entry))
}

fn caught_up_with_tags(server: &InServer, entry: &Entry) -> Option<Entry> {
    TAGS.with(server, |Tags { registry, .. }| {
        registry.may_be_behind().then(|| catch_up::caught_up(entry, registry, LATE_FILL_MS.millis()))?
    })
}

/// For when an entry that had `old` has been changed or replaced.
#[inline]
pub(super) fn release(server: &InServer, old: Option<Tagging>, new: Option<Tagging>) {
    if let Some(old) = old.filter(|old| Some(*old) != new) {
        TAGS.with(server, |tags| tags.registry.leave(old));
    }
}

/// Lends the label with which a caught-up entry is stored.
pub(super) fn with_label<T>(server: &InServer, entry: &Entry, body: impl FnOnce(Option<Label>) -> T) -> T {
    match entry.tagging() {
        Some(tagging) => TAGS.with(server, |tags| body(tags.registry.label(tagging))),
        None => body(None),
    }
}

impl Tags {
    pub fn bytes(&self) -> usize {
        self.registry.bytes() + self.history.bytes() + FREED.bytes()
    }

    /// Indexes an entry that wasn't filled here, and applies what this node remembers of its tags.
    pub(super) fn receive(&mut self, (db, key): (i32, &[u8]), entry: &mut Entry, label: &Label) {
        entry.set_tagging(Some(self.registry.join(db, key, label)));
        self.screen(db, entry);
    }

    /// Makes an entry that is in the index a miss, if one of its tags was invalidated after it was born.
    pub(super) fn screen(&mut self, db: i32, entry: &mut Entry) {
        let Some(tagging) = entry.tagging() else { return };
        let Some(Label { born, tags, .. }) = self.registry.label(tagging) else { return };
        match self.history.admit(db, &tags, born, entry.lag()) {
            Admission::Admitted(lag) if lag == entry.lag() => return,
            Admission::Admitted(lag) => entry.add_lag(lag),
            Admission::Outdated => entry.vacate(),
        }
        entry.set_tagging(Some(tagging));
        self.registry.mark_unswept(tagging);
    }
}
