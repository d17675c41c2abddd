//! The leases that this node has granted and not seen end, and the loads that they make up.
//!
//! They are kept apart from their keys because a query runs on after its key is invalidated or flushed.
//! A flight ends when its token comes back or its lease runs out, and in no other way.

mod groups;
mod packed;
mod permits;
mod serials;
pub mod trial;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::applicant::Applicant;
use super::load_end::LoadEnd;
use super::policies::{Policies, Tally};
use super::policy::Scope;
use crate::cache::token::Token;
use crate::monitoring::footprint;
use crate::time::Time;
use groups::{Group, GroupId, Groups};
use packed::Packed;
pub use permits::MAX_SHARERS;
use permits::{PermitId, Permits};
pub use serials::Serials;
use trial::Trial;

/// How far up a chain of parents is followed, and how many ended links of such chains are remembered.
const MAX_ANCESTORS: usize = 64;
const MAX_ENDED_LINKS: usize = 4096;

struct Flight {
    ends: Time,
    permit: PermitId,
    /// Without one, it counts as a load by itself.
    group: Option<GroupId>,
    /// Its nearest ancestor that was in flight when it began.
    parent: Option<Token>,
    is_beside: bool,
    scope: Scope,
    /// Under a breaker.
    trial: Option<Box<Trial>>,
}

pub struct Ended {
    /// The one that its key has now.
    pub scope: Scope,
    pub lease_ends: Time,
    pub trial: Option<Box<Trial>>,
}

pub struct Flights {
    packed: Packed,
    /// Those that have a limit, a breaker, a group or a parent, or were extended or granted beside another. Only the whole
    /// token finds one.
    full: BTreeMap<Token, Flight>,
    full_by_end: BTreeSet<(Time, Token)>,
    /// The parents of flights that have ended, so that their children can still find an ancestor.
    ended_links: BTreeMap<Token, Token>,
    /// The trials whose lease has run out, until the timer has looked at their keys.
    lapsed: VecDeque<Box<Trial>>,
    trial_bytes: usize,
    permits: Permits,
    groups: Groups,
    alone: u64,
    pub serials: Serials,
    /// For the packed records and for the full ones, each. So a flood of one kind doesn't stop the other.
    pub max_bytes: usize,
}

impl Default for Flights {
    fn default() -> Self {
        Self {
            packed: Packed::default(),
            full: BTreeMap::new(),
            full_by_end: BTreeSet::new(),
            ended_links: BTreeMap::new(),
            lapsed: VecDeque::new(),
            trial_bytes: 0,
            permits: Permits::default(),
            groups: Groups::default(),
            alone: 0,
            serials: Serials::default(),
            max_bytes: usize::MAX,
        }
    }
}

impl Flights {
    pub fn loads(&self) -> u64 {
        self.alone + self.groups.count()
    }

    pub fn contains(&self, token: Token) -> bool {
        self.full.contains_key(&token) || self.packed.get(token).is_some()
    }

    #[inline]
    pub fn next_end(&self) -> Time {
        self.packed.next_end().min(self.full_by_end.first().map_or(Time::NEVER, |(ends, _)| *ends))
    }

    pub fn group_of(&self, applicant: &Applicant) -> Option<&Group> {
        self.groups.open(applicant.group?)
    }

    pub fn is_live_beside(&self, token: Token, now: Time) -> bool {
        self.full.get(&token).is_some_and(|flight| flight.is_beside && now < flight.ends)
    }

    /// The applicant's parent and its ancestors, nearest first, as far as they are in flight.
    fn ancestors(&self, applicant: &Applicant) -> impl Iterator<Item = (Token, &Flight)> {
        let parent_of = |token: &Token| match self.full.get(token) {
            Some(flight) => flight.parent,
            None => self.ended_links.get(token).copied(),
        };
        let chain = std::iter::successors(applicant.parent, parent_of).take(MAX_ANCESTORS);
        chain.filter_map(|token| Some((token, self.full.get(&token)?)))
    }

    /// Whether the applicant is in the group of a probe, or descends from one.
    pub fn belongs_to_probe(&self, applicant: &Applicant) -> bool {
        self.group_of(applicant).is_some_and(|group| group.is_probe)
            || self
                .ancestors(applicant)
                .any(|(_, flight)| flight.trial.as_ref().is_some_and(|it| it.is_probe))
    }

    /// A parent that began before its policy had a limit holds a permit all the same. To share that, it
    /// needs a full record.
    pub fn prepare_parent(&mut self, applicant: &Applicant, policies: &mut Policies) {
        let is_limited = |scope| policies.rules(policies.current(scope)).concurrent.is_some();
        if let Some(parent) = applicant.parent.filter(|token| self.packed.get(*token).is_some_and(is_limited))
        {
            self.unpack(parent, policies);
        }
    }

    pub fn permit_of_group(&self, applicant: &Applicant, policies: &Policies) -> Option<PermitId> {
        let permits = self.group_of(applicant)?.permits.iter().copied();
        permits.rev().find(|permit| self.permits.admits(*permit, applicant.scope, policies))
    }

    /// The permit that a lease granted now would share.
    pub fn permit_to_share(&self, applicant: &Applicant, policies: &Policies) -> Option<PermitId> {
        self.permit_of_group(applicant, policies).or_else(|| {
            policies.rules(applicant.scope).concurrent?;
            let mut permits = self.ancestors(applicant).map(|(_, flight)| flight.permit);
            permits.find(|permit| self.permits.admits(*permit, applicant.scope, policies))
        })
    }

    #[inline]
    fn can_be_packed(&self, applicant: &Applicant, policies: &Policies) -> bool {
        applicant.group.is_none()
            && !applicant.is_beside
            && policies.rules(applicant.scope).concurrent.is_none()
            // The automatic limit times only as many loads as leave room for those that policies need.
            && (!policies.auto.is_on || self.full_bytes() >= self.max_bytes / 2)
            && policies.rules(applicant.scope).breaker.is_none()
            && (applicant.parent.is_none() || self.ancestors(applicant).next().is_none())
    }

    #[inline]
    pub fn has_room_for(&self, applicant: &Applicant, policies: &Policies) -> bool {
        let bytes =
            if self.can_be_packed(applicant, policies) { self.packed.bytes() } else { self.full_bytes() };
        bytes < self.max_bytes
    }

    pub fn start(&mut self, token: Token, applicant: &Applicant, policies: &mut Policies) {
        let Applicant { scope, group, is_beside, .. } = *applicant;
        if self.can_be_packed(applicant, policies) && self.packed.insert(token, scope) {
            return self.count_alone(scope, Tally::BOTH, 1, policies);
        }
        let permit = match self.permit_to_share(applicant, policies) {
            Some(permit) => {
                self.permits.share(permit);
                permit
            }
            None => {
                policies.count(scope, Tally::PERMIT, 1);
                let permit = self.permits.issue(scope);
                self.permits.start_timing(permit, token, applicant, policies);
                permit
            }
        };
        let group = group.map(|name| self.groups.join(name, (scope, permit), &mut self.permits, policies));
        if group.is_none() {
            self.count_alone(scope, Tally::LOAD, 1, policies);
        }
        let parent = self.ancestors(applicant).next().map(|(token, _)| token);
        let trial = policies.rules(scope).breaker.map(|breaker| {
            let is_probe = policies.get(breaker).breaker.as_ref().is_some_and(|breaker| breaker.is_open());
            let is_counted =
                group.and_then(|id| self.groups.put_on_trial(id, breaker, is_probe)).unwrap_or_default();
            let (db, key, ordinal) = (applicant.db, applicant.key.into(), self.serials.granted());
            Box::new(Trial { token, ordinal, db, key, is_probe, is_counted })
        });
        self.insert(
            token,
            Flight { ends: token.first_end(), permit, group, parent, is_beside, scope, trial },
        );
    }

    pub fn finish(&mut self, token: Token, end: (LoadEnd, Time), policies: &mut Policies) -> Option<Ended> {
        let Some(flight) = self.remove(token) else {
            let scope = self.packed.remove(token)?;
            return Some(Ended {
                scope: self.end_packed(scope, policies),
                lease_ends: token.first_end(),
                trial: None,
            });
        };
        let scope = policies.current(flight.scope);
        self.permits.note_end(flight.permit, end, policies);
        self.permits.release(flight.permit, policies);
        match flight.group {
            None => self.count_alone(flight.scope, Tally::LOAD, -1, policies),
            Some(group) => self.groups.leave(group, &mut self.permits, policies),
        }
        self.ended_links.extend(flight.parent.map(|parent| (token, parent)));
        if self.full.is_empty() {
            self.ended_links.clear();
        } else if self.ended_links.len() > MAX_ENDED_LINKS {
            self.ended_links.pop_first();
        }
        Some(Ended { scope, lease_ends: flight.ends, trial: flight.trial })
    }

    pub fn extend(&mut self, token: Token, ends: Time, policies: &mut Policies) {
        self.unpack(token, policies);
        if let Some(flight) = self.remove(token) {
            self.insert(token, Flight { ends, ..flight });
        }
    }

    /// Ends about `most` of the flights whose lease has run out, and reports the scope of each. Those with a
    /// full record go first, since others may be waiting for their permits.
    #[inline]
    pub fn expire(
        &mut self,
        (now, most): (Time, usize),
        policies: &mut Policies,
        mut expired: impl FnMut(Scope, &mut Policies),
    ) {
        let mut count = 0;
        while let Some(&(_, token)) =
            self.full_by_end.first().filter(|(ends, _)| *ends <= now && count < most)
        {
            let Some(Ended { scope, trial, .. }) = self.finish(token, (LoadEnd::Expired, now), policies)
            else {
                break;
            };
            self.trial_bytes += trial.as_deref().map_or(0, Trial::bytes);
            self.lapsed.extend(trial);
            expired(scope, policies);
            count += 1;
        }
        while self.packed.next_end() <= now && count < most {
            for scope in self.packed.remove_first() {
                expired(self.end_packed(scope, policies), policies);
                count += 1;
            }
        }
    }

    pub fn has_trials(&self) -> bool {
        self.trial_bytes > 0
    }

    pub fn has_lapsed(&self) -> bool {
        !self.lapsed.is_empty()
    }

    pub fn take_lapsed(&mut self) -> Option<Box<Trial>> {
        let trial = self.lapsed.pop_front()?;
        self.trial_bytes -= trial.bytes();
        if self.lapsed.is_empty() {
            self.lapsed.shrink_to_fit();
        }
        Some(trial)
    }

    pub fn bytes(&self) -> usize {
        self.packed.bytes() + self.full_bytes() + footprint::of_tree::<(Token, Token)>(self.ended_links.len())
    }

    fn full_bytes(&self) -> usize {
        let records = footprint::of_tree::<((Token, Flight), (Time, Token))>(self.full.len());
        records + self.trial_bytes + self.permits.bytes() + self.groups.bytes()
    }

    fn count_alone(&mut self, scope: Scope, tally: Tally, change: i64, policies: &mut Policies) {
        self.alone = self.alone.saturating_add_signed(change);
        policies.count(scope, tally, change);
    }

    /// Returns the scope that its key has now.
    fn end_packed(&mut self, scope: Scope, policies: &mut Policies) -> Scope {
        let current = policies.current(scope);
        self.count_alone(scope, Tally::BOTH, -1, policies);
        current
    }

    /// Gives a packed flight a full record. Without room for one, it stays as it is, and ends as first granted.
    fn unpack(&mut self, token: Token, policies: &mut Policies) {
        if self.full_bytes() >= self.max_bytes || self.full.contains_key(&token) {
            return;
        }
        let Some(scope) = self.packed.remove(token) else { return };
        // One record becomes two: the flight and its permit.
        policies.count(scope, Tally::NEITHER, 1);
        let (ends, permit) = (token.first_end(), self.permits.issue(scope));
        self.insert(
            token,
            Flight { ends, permit, group: None, parent: None, is_beside: false, scope, trial: None },
        );
    }

    fn insert(&mut self, token: Token, flight: Flight) {
        self.trial_bytes += flight.trial.as_deref().map_or(0, Trial::bytes);
        self.full_by_end.insert((flight.ends, token));
        self.full.insert(token, flight);
    }

    fn remove(&mut self, token: Token) -> Option<Flight> {
        let flight = self.full.remove(&token)?;
        self.trial_bytes -= flight.trial.as_deref().map_or(0, Trial::bytes);
        self.full_by_end.remove(&(flight.ends, token));
        Some(flight)
    }
}
