//! The table of policies, with each one's budget, loads in flight and statistics.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::auto::AutoLimit;
use super::breaker::Breaker;
use super::bucket::Bucket;
use super::controller::Controller;
use super::policy::{KindId, Limit, MAX_POLICIES, Options, PolicyId, QueueId, Rules, Scope};
use super::prefix_tree::PrefixTree;
use super::share::Share;
use crate::cache::token::Token;
use crate::error::{Result, invalid};
use crate::monitoring::footprint;
use crate::monitoring::stats::Stats;
use crate::time::Time;

#[derive(Default)]
pub struct Policy {
    pub prefix: Rc<[u8]>,
    pub options: Options,
    pub budget: Bucket,
    pub controller: Option<Box<Controller>>,
    pub breaker: Option<Box<Breaker>>,
    pub stats: Stats,
    /// Loads in flight on the keys for which this is the longest policy, and their permits.
    pub loads: u64,
    permits: u64,
    /// The permits that count against this policy's `CONCURRENT`.
    pub permits_taken: u64,
    /// When one of those last came back.
    pub last_freed: Time,
    /// How many records of loads name this policy. Its id is not used again while any does.
    records: u64,
    rules: Rules,
}

impl Policy {
    pub fn pass_time(&mut self, now: Time) {
        if let Some(controller) = &mut self.controller {
            controller.pass_time(now, self.permits_taken);
        }
    }

    /// A controller or breaker that stays keeps what it has learnt.
    fn take_rules(&mut self, rules: Rules) {
        if let Some(burst) = rules.burst_size().filter(|burst| Some(*burst) != self.rules.burst_size()) {
            self.budget.forgive_beyond(burst);
        }
        self.controller = self.options.latency.zip(rules.concurrent).map(|(target, ceiling)| {
            let mut controller =
                self.controller.take().unwrap_or_else(|| Controller::new(target, ceiling.count).into());
            controller.reconfigure(target, ceiling.count);
            controller
        });
        self.breaker = self.options.breaker.map(|interval| {
            let mut breaker = self.breaker.take().unwrap_or_else(|| Breaker::new(interval).into());
            breaker.interval = interval;
            breaker
        });
        self.rules = rules;
    }
}

/// What one record of a load stands for.
#[derive(Clone, Copy)]
pub struct Tally {
    load: bool,
    permit: bool,
}

impl Tally {
    pub const NEITHER: Self = Self { load: false, permit: false };
    pub const LOAD: Self = Self { load: true, permit: false };
    pub const PERMIT: Self = Self { load: false, permit: true };
    pub const BOTH: Self = Self { load: true, permit: true };
}

#[derive(Default)]
pub struct Policies {
    /// For the keys to which no policy gives a `CONCURRENT`.
    pub auto: AutoLimit,
    by_id: Vec<Policy>,
    by_prefix: BTreeMap<Rc<[u8]>, PolicyId>,
    /// Those that records of loads still name, each with the scope that its keys now fall in. Looking that up
    /// spares a removal from visiting every record.
    removed: BTreeMap<PolicyId, Scope>,
    unused_ids: Vec<PolicyId>,
    tree: PrefixTree,
    no_rules: Rules,
    share: Share,
    /// Those that have had a permit back since the last call of [`Self::take_freed`].
    freed: BTreeSet<QueueId>,
    /// The time at which loads are being ended.
    pub now: Time,
}

/// Of those that were removed while loads were in flight under them.
const MAX_REMOVED: usize = 4 * MAX_POLICIES;

impl Policies {
    #[inline]
    pub fn scope(&self, key: &[u8]) -> Scope {
        self.tree.longest(key)
    }

    pub fn get(&self, id: PolicyId) -> &Policy {
        &self.by_id[usize::from(id.0)]
    }

    #[inline]
    pub fn get_mut(&mut self, id: PolicyId) -> &mut Policy {
        &mut self.by_id[usize::from(id.0)]
    }

    pub fn find(&self, prefix: &[u8]) -> Option<&Policy> {
        self.by_prefix.get(prefix).map(|id| self.get(*id))
    }

    pub fn rules(&self, scope: Scope) -> &Rules {
        scope.map_or(&self.no_rules, |id| &self.get(id).rules)
    }

    /// How many permits a `CONCURRENT` limit has now.
    pub fn permits(&self, limit: Limit) -> u64 {
        self.get(limit.owner).controller.as_ref().map_or(limit.count, |controller| controller.limit())
    }

    pub fn controller(&mut self, scope: Scope) -> Option<&mut Controller> {
        self.get_mut(self.rules(scope).concurrent?.owner).controller.as_deref_mut()
    }

    #[inline]
    pub fn has_auto_limit(&self, scope: Scope) -> bool {
        self.auto.is_on && self.rules(scope).concurrent.is_none()
    }

    /// If the automatic limit applies to the key.
    #[inline]
    pub fn kind_of(&mut self, key: &[u8], scope: Scope) -> Option<KindId> {
        self.has_auto_limit(scope).then(|| {
            let prefix = scope.map_or(&[][..], |id| &self.by_id[usize::from(id.0)].prefix);
            self.auto.kind_of(key, prefix, self.now)
        })
    }

    pub fn end_auto_load(&mut self, kind: KindId, token: Token, has_result: bool) {
        self.auto.end(kind, token, has_result, self.now);
        self.freed.insert(QueueId::Auto(kind));
    }

    pub fn breaker(&mut self, scope: Scope) -> Option<&mut Breaker> {
        self.get_mut(self.rules(scope).breaker?).breaker.as_deref_mut()
    }

    /// Lets the controllers see the loads that have become slow without ending.
    pub fn pass_time(&mut self, now: Time) {
        self.by_id.iter_mut().for_each(|policy| policy.pass_time(now));
    }

    /// Returns whether that changes any limit.
    pub fn set_share(&mut self, share: Share) -> bool {
        let has_changed = std::mem::replace(&mut self.share, share) != share
            && self.by_id.iter().any(|policy| policy.options.cluster_wide);
        if has_changed {
            self.work_out_rules();
        }
        has_changed
    }

    /// Sorted by prefix.
    pub fn iter(&self) -> impl Iterator<Item = &Policy> {
        self.by_prefix.values().map(|id| self.get(*id))
    }

    pub fn all_stats(&mut self) -> impl Iterator<Item = &mut Stats> {
        self.by_id.iter_mut().map(|policy| &mut policy.stats)
    }

    /// The scope that a record's keys have now, which differs if its policy was removed.
    #[inline]
    pub fn current(&self, scope: Scope) -> Scope {
        scope.and_then(|id| self.removed.get(&id).copied()).unwrap_or(scope)
    }

    /// A record of a load in `scope` is made (1) or dropped (-1).
    pub fn count(&mut self, scope: Scope, tally: Tally, change: i64) {
        let Some(named) = scope else { return };
        if let Some(id) = self.current(scope) {
            let policy = self.get_mut(id);
            policy.loads = policy.loads.saturating_add_signed(change * i64::from(tally.load));
            if tally.permit {
                self.count_permits(id, change);
            }
        }
        let records = &mut self.get_mut(named).records;
        *records = records.saturating_add_signed(change);
        if *records == 0 && self.removed.remove(&named).is_some() {
            self.unused_ids.push(named);
        }
    }

    fn count_permits(&mut self, id: PolicyId, change: i64) {
        let policy = self.get_mut(id);
        policy.permits = policy.permits.saturating_add_signed(change);
        if let Some(limit) = policy.rules.concurrent {
            let (now, owner) = (self.now, self.get_mut(limit.owner));
            owner.permits_taken = owner.permits_taken.saturating_add_signed(change);
            if change < 0 {
                owner.last_freed = now;
                self.freed.insert(QueueId::Policy(limit.owner));
            }
        }
    }

    pub fn take_freed(&mut self) -> BTreeSet<QueueId> {
        std::mem::take(&mut self.freed)
    }

    /// Changes the options that `options` names, or with `replace`, all of them.
    pub fn set(&mut self, prefix: &[u8], options: Options, replace: bool) -> Result<()> {
        let options = match self.find(prefix) {
            Some(policy) if !replace => options.over(&policy.options),
            Some(_) => options,
            None => self.check_room(self.by_prefix.len() + 1).map(|()| options)?,
        };
        options.check()?;
        self.change(&[], vec![(prefix.into(), options)]);
        Ok(())
    }

    pub fn remove(&mut self, prefix: &[u8]) -> bool {
        let exists = self.find(prefix).is_some();
        self.change(&[prefix.into()], Vec::new());
        exists
    }

    /// A policy that stays keeps its counters and loads. The prefixes are distinct.
    pub fn replace_all(&mut self, new: Vec<(Rc<[u8]>, Options)>) -> Result<()> {
        if new.iter().any(|(prefix, _)| self.find(prefix).is_none()) {
            self.check_room(new.len())?;
        }
        let kept: BTreeSet<_> = new.iter().map(|(prefix, _)| prefix).collect();
        let removed: Vec<_> =
            self.by_prefix.keys().filter(|prefix| !kept.contains(prefix)).cloned().collect();
        self.change(&removed, new);
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        let of_policy = |policy: &Policy| {
            let fallback = policy.options.fallback.as_deref().map_or(0, footprint::of_shared);
            // The tree has the prefix too.
            size_of::<Policy>()
                + 2 * footprint::of_shared(&policy.prefix)
                + fallback
                + policy.stats.heap_bytes()
                + policy.controller.as_deref().map_or(0, Controller::bytes)
        };
        self.by_id.iter().map(of_policy).sum::<usize>() + self.auto.bytes()
    }

    fn check_room(&self, count: usize) -> Result<()> {
        if count > MAX_POLICIES {
            Err(invalid!("at most {MAX_POLICIES} policies are allowed; remove one with CACHE.POLICY DEL"))
        } else if self.removed.len() >= MAX_REMOVED {
            Err(invalid!(
                "{MAX_REMOVED} removed policies still have loads in flight; retry when those have ended"
            ))
        } else {
            Ok(())
        }
    }

    fn change(&mut self, removed: &[Rc<[u8]>], set: Vec<(Rc<[u8]>, Options)>) {
        let removed: Vec<_> = removed.iter().filter_map(|prefix| self.by_prefix.remove(prefix)).collect();
        for (prefix, options) in set {
            let id = self.by_prefix.get(&prefix).copied().unwrap_or_else(|| self.add(prefix));
            self.get_mut(id).options = options;
        }
        let prefixes: Vec<_> = self.by_prefix.iter().map(|(prefix, id)| (&**prefix, *id)).collect();
        self.tree = PrefixTree::new(&prefixes);
        let new_scopes: BTreeMap<_, _> = removed.into_iter().map(|id| (id, self.retire(id))).collect();
        for scope in self.removed.values_mut() {
            *scope = scope.and_then(|id| new_scopes.get(&id).copied()).unwrap_or(*scope);
        }
        self.work_out_rules();
    }

    fn add(&mut self, prefix: Rc<[u8]>) -> PolicyId {
        let id = self.unused_ids.pop().unwrap_or_else(|| {
            self.by_id.push(Policy::default());
            PolicyId(self.by_id.len() as u16 - 1)
        });
        *self.get_mut(id) = Policy { prefix: prefix.clone(), ..Policy::default() };
        self.by_prefix.insert(prefix, id);
        id
    }

    /// Hands a removed policy's figures and loads to the next shorter one, whose keys they also are.
    fn retire(&mut self, id: PolicyId) -> Scope {
        let retired = std::mem::take(self.get_mut(id));
        let scope = self.scope(&retired.prefix);
        if retired.records == 0 {
            self.unused_ids.push(id);
        } else {
            self.get_mut(id).records = retired.records;
            self.removed.insert(id, scope);
        }
        let shorter = self.get_mut(scope?);
        shorter.stats.absorb(&retired.stats);
        shorter.loads += retired.loads;
        shorter.permits += retired.permits;
        scope
    }

    fn work_out_rules(&mut self) {
        // In sorted order, a policy comes after every policy that it inherits from.
        let ids: Vec<_> = self.by_prefix.values().copied().collect();
        for id in ids {
            let policy = self.get(id);
            let parent = policy.prefix.split_last().and_then(|(_, shorter)| self.scope(shorter));
            let rules = Rules::inherit(id, &policy.prefix, &policy.options, self.share, self.rules(parent));
            let policy = self.get_mut(id);
            policy.take_rules(rules);
            policy.permits_taken = 0;
            let permits = std::mem::take(&mut policy.permits);
            self.count_permits(id, permits as i64);
        }
    }
}
