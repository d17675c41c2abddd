//! The leases granted under one `GROUP` id, which count as one load.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::rc::Rc;

use super::permits::{MAX_SHARERS, PermitId, Permits};
use crate::limits::policies::{Policies, Tally};
use crate::limits::policy::{Limit, PolicyId, Rules, Scope};
use crate::monitoring::footprint;

/// A group's name won't do as its id: when a group is full, a new one starts under that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupId(NonZeroU64);

pub struct Group {
    name: Rc<[u8]>,
    granted: u16,
    live: u16,
    /// The scopes of its keys, and how it counts in each.
    scopes: Vec<(Scope, Tally)>,
    /// It keeps them until its last member has ended.
    pub permits: Vec<PermitId>,
    /// A member was let through an open breaker, and so are the others.
    pub is_probe: bool,
    /// For each breaker, whether it has had the group's result.
    counted: Vec<(PolicyId, Rc<Cell<bool>>)>,
}

impl Group {
    /// Whether the group already spent the budget behind `limit`. It pays each budget once.
    pub fn has_paid(&self, limit: Limit, policies: &Policies, of: fn(&Rules) -> Option<Limit>) -> bool {
        self.scopes.iter().any(|(scope, _)| of(policies.rules(policies.current(*scope))) == Some(limit))
    }

    fn heap_bytes(&self) -> usize {
        let lists = self.scopes.capacity() * size_of::<(Scope, Tally)>()
            + self.permits.capacity() * size_of::<PermitId>()
            + self.counted.capacity() * size_of::<(PolicyId, Rc<Cell<bool>>)>();
        footprint::of_shared(&self.name) + lists
    }
}

#[derive(Default)]
pub struct Groups {
    by_id: BTreeMap<GroupId, Group>,
    /// The newest of each name.
    by_name: BTreeMap<Rc<[u8]>, GroupId>,
    issued: u64,
    heap_bytes: usize,
}

impl Groups {
    pub fn count(&self) -> u64 {
        self.by_id.len() as u64
    }

    /// The live group that a lease under this name would join.
    pub fn open(&self, name: &[u8]) -> Option<&Group> {
        self.by_id.get(self.by_name.get(name)?).filter(|group| group.granted < MAX_SHARERS)
    }

    pub fn join(
        &mut self,
        name: &[u8],
        (scope, permit): (Scope, PermitId),
        permits: &mut Permits,
        policies: &mut Policies,
    ) -> GroupId {
        self.issued += 1;
        let new_id = GroupId(NonZeroU64::MIN.saturating_add(self.issued));
        let id = self.open(name).and(self.by_name.get(name).copied()).unwrap_or(new_id);
        self.heap_bytes -= self.by_id.get(&id).map_or(0, Group::heap_bytes);
        let group = self.by_id.entry(id).or_insert_with(|| {
            let name: Rc<[u8]> = name.into();
            self.by_name.insert(name.clone(), id);
            Group {
                name,
                granted: 0,
                live: 0,
                scopes: Vec::new(),
                permits: Vec::new(),
                is_probe: false,
                counted: Vec::new(),
            }
        });
        group.granted += 1;
        group.live += 1;
        if group.scopes.iter().all(|(known, _)| *known != scope) {
            let limit = policies.rules(scope).concurrent;
            let is_counted =
                limit.is_some_and(|limit| group.has_paid(limit, policies, |rules| rules.concurrent));
            let tally = if is_counted { Tally::NEITHER } else { Tally::LOAD };
            group.scopes.push((scope, tally));
            policies.count(scope, tally, 1);
        }
        if !group.permits.contains(&permit) {
            group.permits.push(permit);
            permits.hold(permit);
        }
        self.heap_bytes += group.heap_bytes();
        id
    }

    /// A member is under this breaker. Returns the flag that it shares with the others that are.
    pub fn put_on_trial(&mut self, id: GroupId, breaker: PolicyId, is_probe: bool) -> Option<Rc<Cell<bool>>> {
        let group = self.by_id.get_mut(&id)?;
        group.is_probe |= is_probe;
        if group.counted.iter().all(|(other, _)| *other != breaker) {
            self.heap_bytes -= group.heap_bytes();
            group.counted.push((breaker, Rc::default()));
            self.heap_bytes += group.heap_bytes();
        }
        group.counted.iter().find(|(other, _)| *other == breaker).map(|(_, flag)| flag.clone())
    }

    pub fn leave(&mut self, id: GroupId, permits: &mut Permits, policies: &mut Policies) {
        let Some(group) = self.by_id.get_mut(&id) else { return };
        group.live -= 1;
        if group.live > 0 {
            return;
        }
        if self.by_name.get(&group.name) == Some(&id) {
            self.by_name.remove(&group.name);
        }
        self.heap_bytes -= group.heap_bytes();
        group.scopes.iter().for_each(|(scope, tally)| policies.count(*scope, *tally, -1));
        group.permits.iter().for_each(|permit| permits.release(*permit, policies));
        self.by_id.remove(&id);
    }

    pub fn bytes(&self) -> usize {
        let names = footprint::of_tree::<(Rc<[u8]>, GroupId)>(self.by_name.len());
        footprint::of_tree::<(GroupId, Group)>(self.by_id.len()) + names + self.heap_bytes
    }
}
