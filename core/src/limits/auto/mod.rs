//! `auto-limit`: a limit on loads that needs no number, for keys under no `CONCURRENT`.
//!
//! Each kind of key has a limit of its own, so that a slow kind or a slow database holds up no other.

mod kinds;
mod learner;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;

pub use learner::Learner;

use super::policy::KindId;
use crate::cache::token::Token;
use crate::monitoring::footprint;
use crate::time::{Millis, Time};

const MOST_KINDS: usize = 256;
/// Of the kinds that begin with one word. Any more, and the second word is most likely a name.
const MOST_RELATIVES: usize = 16;
/// A kind that has had no load for so long gives its place to a new one.
const IDLE: Millis = Millis(600_000);
/// A kind counts as keeping its database full for so many of its loads' times, and at least for this long.
const CROWDED_LOADS: f64 = 16.0;
const CROWDED: Millis = Millis(1000);

#[derive(Default)]
pub struct AutoLimit {
    pub is_on: bool,
    by_id: Vec<(Rc<[u8]>, Learner)>,
    by_name: BTreeMap<Rc<[u8]>, KindId>,
    /// Where the search for an idle kind goes on.
    hand: usize,
    /// The last two kinds that have kept a database full, and until when that counts.
    crowders: [Option<(KindId, Time)>; 2],
}

impl AutoLimit {
    /// `policy` is the prefix of the key's policy, which names its kind unless it is empty.
    pub fn kind_of(&mut self, key: &[u8], policy: &[u8], now: Time) -> KindId {
        let policy = &policy[..policy.len().min(kinds::LONGEST)];
        let (first, both) = if policy.is_empty() { kinds::names_of(key) } else { (policy, policy) };
        if let Some(id) = self.by_name.get(both) {
            return *id;
        }
        let relatives = self.by_name.range::<[u8], _>((Excluded(first), Unbounded));
        let count = relatives.take(MOST_RELATIVES).filter(|(it, _)| it.starts_with(first)).count();
        let name = if count == MOST_RELATIVES { first } else { both };
        self.by_name.get(name).copied().or_else(|| self.add(name, now)).unwrap_or(KindId(0))
    }

    /// The first place is for the keys without a kind, and those for whose kind there is no room.
    fn add(&mut self, name: &[u8], now: Time) -> Option<KindId> {
        if self.by_id.is_empty() && !name.is_empty() {
            self.add(b"", now);
        }
        let kind = (Rc::from(name), Learner::new(now));
        let index = if self.by_id.len() < MOST_KINDS {
            self.by_id.push(kind);
            self.by_id.len() - 1
        } else {
            self.hand = self.hand % (MOST_KINDS - 1) + 1;
            let place = self.by_id.get_mut(self.hand).filter(|(_, it)| it.idle_for(now) >= IDLE)?;
            self.by_name.remove(&std::mem::replace(place, kind).0);
            self.hand
        };
        self.by_name.insert(self.by_id[index].0.clone(), KindId(index as u16));
        Some(KindId(index as u16))
    }

    pub fn get(&mut self, id: KindId) -> &mut Learner {
        &mut self.by_id[usize::from(id.0)].1
    }

    pub fn end(&mut self, id: KindId, token: Token, has_result: bool, now: Time) {
        let is_crowded = self.crowders.iter().flatten().any(|(other, until)| *other != id && now < *until);
        let learner = self.get(id);
        if learner.end(token, has_result, is_crowded, now) {
            let until =
                now.plus(Millis((CROWDED_LOADS * learner.recent_ms.unwrap_or_default()) as i64).max(CROWDED));
            let other = self.crowders.into_iter().flatten().find(|(other, _)| *other != id);
            self.crowders = [Some((id, until)), other];
        }
    }

    /// What it knew before it was turned off may no longer hold.
    pub fn turn(&mut self, is_on: bool, now: Time) {
        if is_on && !self.is_on {
            let idle = self.by_id.iter_mut().filter(|(_, learner)| learner.loads == 0);
            idle.for_each(|(_, learner)| *learner = Learner::new(now));
        }
        self.is_on = is_on;
    }

    pub fn reset_stats(&mut self) {
        self.by_id.iter_mut().for_each(|(_, learner)| learner.held = 0);
    }

    /// Sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Learner)> {
        self.by_name.iter().map(|(name, id)| (&**name, &self.by_id[usize::from(id.0)].1))
    }

    pub fn bytes(&self) -> usize {
        let of_kind = |(name, learner): &(Rc<[u8]>, Learner)| footprint::of_shared(name) + learner.bytes();
        self.by_id.iter().map(of_kind).sum::<usize>()
            + footprint::of_tree::<(Rc<[u8]>, KindId)>(self.by_id.len())
    }
}
