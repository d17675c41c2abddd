//! The leases that this node has granted and not seen end, and the loads that they make up.
//!
//! They are kept apart from their keys because a query runs on after its key is invalidated or flushed.
//! A flight ends when its token comes back or its lease runs out, and in no other way.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::policies::{NewScopes, Policies};
use super::policy::{Limit, PolicyId, Rules, Scope};
use crate::domain::cache::token::Token;
use crate::domain::time::Time;

pub const MAX_GROUP: u32 = 1000;

#[derive(Default)]
pub struct Flights {
    /// Flights that need only their scope remembered, found by their token's end and serial number. In a
    /// burst they cost a few bytes each.
    packed: BTreeMap<(Time, u32), Pack>,
    /// Flights that hold a permit, belong to a group or were extended. Only the whole token ends one.
    tracked: BTreeMap<Token, Tracked>,
    tracked_by_end: BTreeSet<(Time, Token)>,
    /// By the group's first token. Its name won't do: when a group is full, a new one starts under that name.
    groups: BTreeMap<Token, Group>,
    open_groups: BTreeMap<Rc<[u8]>, Token>,
    loads: u64,
    serial: u32,
}

const PACK: usize = 16;

/// The flights that end in one millisecond and have neighbouring serial numbers.
struct Pack([u16; PACK]);

impl Pack {
    const VACANT: u16 = u16::MAX;
    const NO_POLICY: u16 = u16::MAX - 1;

    fn locate(token: Token) -> ((Time, u32), usize) {
        ((token.first_end(), token.serial() / PACK as u32), token.serial() as usize % PACK)
    }

    fn get(&self, index: usize) -> Option<Scope> {
        let id = self.0[index];
        (id != Self::VACANT).then_some((id != Self::NO_POLICY).then_some(PolicyId(id)))
    }

    fn set(&mut self, index: usize, scope: Scope) {
        self.0[index] = scope.map_or(Self::NO_POLICY, |id| id.0);
    }
}

#[derive(Clone, Copy)]
struct Tracked {
    ends: Time,
    scope: Scope,
    group: Option<Token>,
}

pub struct Group {
    name: Rc<[u8]>,
    granted: u32,
    live: u32,
    /// The scopes of its keys, and whether the group counts as a load in each.
    scopes: Vec<(Scope, bool)>,
}

impl Group {
    /// Whether the group already spent the budget behind `limit`. It pays each budget once.
    pub fn has_paid(&self, limit: Limit, policies: &Policies, of: fn(&Rules) -> Option<Limit>) -> bool {
        self.scopes.iter().any(|(scope, _)| of(policies.rules(*scope)) == Some(limit))
    }
}

impl Flights {
    pub fn loads(&self) -> u64 {
        self.loads
    }

    pub fn next_serial(&mut self) -> u32 {
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    pub fn next_end(&self) -> Time {
        let packed = self.packed.first_key_value().map_or(Time::NEVER, |((ends, _), _)| *ends);
        packed.min(self.tracked_by_end.first().map_or(Time::NEVER, |(ends, _)| *ends))
    }

    /// The live group that a lease under this name would join.
    pub fn open_group(&self, name: &[u8]) -> Option<&Group> {
        self.groups.get(self.open_groups.get(name)?).filter(|group| group.granted < MAX_GROUP)
    }

    pub fn start(&mut self, token: Token, scope: Scope, group: Option<&[u8]>, policies: &mut Policies) {
        let group = group.map(|name| self.join(name, token, scope, policies));
        if group.is_none() {
            self.count_load(scope, 1, policies);
            if policies.rules(scope).concurrent.is_none() && self.pack(token, scope) {
                return;
            }
        }
        self.track(token, Tracked { ends: token.first_end(), scope, group });
    }

    pub fn finish(&mut self, token: Token, policies: &mut Policies) {
        if let Some(flight) = self.take(token) {
            self.end(flight, policies);
        }
    }

    pub fn extend(&mut self, token: Token, ends: Time) {
        if let Some(flight) = self.take(token) {
            self.track(token, Tracked { ends, ..flight });
        }
    }

    /// Ends the flights whose lease has run out, and reports the scope of each.
    #[inline]
    pub fn expire(
        &mut self,
        now: Time,
        policies: &mut Policies,
        mut expired: impl FnMut(Scope, &mut Policies),
    ) {
        while let Some(pack) = self.packed.first_entry().filter(|pack| pack.key().0 <= now) {
            let pack = pack.remove();
            for scope in (0..PACK).filter_map(|index| pack.get(index)) {
                self.count_load(scope, -1, policies);
                expired(scope, policies);
            }
        }
        while let Some(&(_, token)) = self.tracked_by_end.first().filter(|(ends, _)| *ends <= now) {
            let Some(flight) = self.take(token) else { break };
            self.end(flight, policies);
            expired(flight.scope, policies);
        }
    }

    pub fn rescope(&mut self, new_scopes: &NewScopes) {
        if new_scopes.is_empty() {
            return;
        }
        let current = |scope: Scope| scope.and_then(|id| new_scopes.get(&id).copied()).unwrap_or(scope);
        for pack in self.packed.values_mut() {
            for index in 0..PACK {
                if let Some(scope) = pack.get(index) {
                    pack.set(index, current(scope));
                }
            }
        }
        let of_groups = self.groups.values_mut().flat_map(|group| &mut group.scopes).map(|(scope, _)| scope);
        for scope in self.tracked.values_mut().map(|flight| &mut flight.scope).chain(of_groups) {
            *scope = current(*scope);
        }
    }

    fn count_load(&mut self, scope: Scope, change: i64, policies: &mut Policies) {
        self.loads = self.loads.saturating_add_signed(change);
        policies.count_loads(scope, change);
    }

    fn pack(&mut self, token: Token, scope: Scope) -> bool {
        let (position, index) = Pack::locate(token);
        let pack = self.packed.entry(position).or_insert(Pack([Pack::VACANT; PACK]));
        let vacant = pack.get(index).is_none();
        if vacant {
            pack.set(index, scope);
        }
        vacant
    }

    fn track(&mut self, token: Token, flight: Tracked) {
        self.tracked_by_end.insert((flight.ends, token));
        self.tracked.insert(token, flight);
    }

    fn take(&mut self, token: Token) -> Option<Tracked> {
        if let Some(flight) = self.tracked.remove(&token) {
            self.tracked_by_end.remove(&(flight.ends, token));
            return Some(flight);
        }
        let (position, index) = Pack::locate(token);
        let Entry::Occupied(mut pack) = self.packed.entry(position) else { return None };
        let scope = pack.get().get(index)?;
        pack.get_mut().0[index] = Pack::VACANT;
        if pack.get().0 == [Pack::VACANT; PACK] {
            pack.remove();
        }
        Some(Tracked { ends: position.0, scope, group: None })
    }

    fn join(&mut self, name: &[u8], token: Token, scope: Scope, policies: &mut Policies) -> Token {
        let id = self.open_group(name).and(self.open_groups.get(name).copied()).unwrap_or(token);
        let group = self.groups.entry(id).or_insert_with(|| {
            let name: Rc<[u8]> = name.into();
            self.open_groups.insert(name.clone(), id);
            self.loads += 1;
            Group { name, granted: 0, live: 0, scopes: Vec::new() }
        });
        group.granted += 1;
        group.live += 1;
        if group.scopes.iter().all(|(known, _)| *known != scope) {
            let permit = policies.rules(scope).concurrent;
            let counts =
                !permit.is_some_and(|permit| group.has_paid(permit, policies, |rules| rules.concurrent));
            group.scopes.push((scope, counts));
            policies.count_loads(scope, counts.into());
        }
        id
    }

    fn end(&mut self, flight: Tracked, policies: &mut Policies) {
        let Some(id) = flight.group else { return self.count_load(flight.scope, -1, policies) };
        let Entry::Occupied(mut group) = self.groups.entry(id) else { return };
        group.get_mut().live -= 1;
        if group.get().live > 0 {
            return;
        }
        let group = group.remove();
        if self.open_groups.get(&group.name) == Some(&id) {
            self.open_groups.remove(&group.name);
        }
        self.loads = self.loads.saturating_sub(1);
        for (scope, counts) in group.scopes {
            policies.count_loads(scope, -i64::from(counts));
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.packed.len() + self.tracked.len() + self.tracked_by_end.len() + self.groups.len() == 0
            && self.open_groups.is_empty()
            && self.loads == 0
    }
}
