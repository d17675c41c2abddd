//! The table of policies, with each one's budget, loads in flight and statistics.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::bucket::Bucket;
use super::policy::{MAX_POLICIES, Options, PolicyId, Rules, Scope};
use super::prefix_tree::PrefixTree;
use crate::domain::error::{Result, invalid};
use crate::domain::monitoring::stats::Stats;

#[derive(Default)]
pub struct Policy {
    pub prefix: Rc<[u8]>,
    pub options: Options,
    pub budget: Bucket,
    pub stats: Stats,
    /// Loads in flight on the keys for which this is the longest policy.
    pub loads: u64,
    /// Loads in flight that count against this policy's `CONCURRENT`.
    pub permits_taken: u64,
    rules: Rules,
}

#[derive(Default)]
pub struct Policies {
    by_id: Vec<Policy>,
    by_prefix: BTreeMap<Rc<[u8]>, PolicyId>,
    unused_ids: Vec<PolicyId>,
    tree: PrefixTree,
    no_rules: Rules,
    /// Those that have had a permit back since the last call of [`Self::take_freed`].
    freed: BTreeSet<PolicyId>,
}

/// For each removed policy, the scope that its keys now fall in.
pub type NewScopes = BTreeMap<PolicyId, Scope>;

pub fn check_count(count: usize) -> Result<()> {
    if count > MAX_POLICIES {
        return Err(invalid!(
            "at most {MAX_POLICIES} policies are allowed; remove one with CACHE.POLICY DEL"
        ));
    }
    Ok(())
}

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

    /// Sorted by prefix.
    pub fn iter(&self) -> impl Iterator<Item = &Policy> {
        self.by_prefix.values().map(|id| self.get(*id))
    }

    pub fn all_stats(&mut self) -> impl Iterator<Item = &mut Stats> {
        self.by_id.iter_mut().map(|policy| &mut policy.stats)
    }

    pub fn count_loads(&mut self, scope: Scope, change: i64) {
        let Some(id) = scope else { return };
        let policy = self.get_mut(id);
        policy.loads = policy.loads.saturating_add_signed(change);
        if let Some(limit) = policy.rules.concurrent {
            let owner = self.get_mut(limit.owner);
            owner.permits_taken = owner.permits_taken.saturating_add_signed(change);
            if change < 0 {
                self.freed.insert(limit.owner);
            }
        }
    }

    pub fn take_freed(&mut self) -> BTreeSet<PolicyId> {
        std::mem::take(&mut self.freed)
    }

    /// Removes some policies and gives others tshorter options. The caller has checked the resulting count.
    pub fn change(&mut self, removed: &[Rc<[u8]>], set: Vec<(Rc<[u8]>, Options)>) -> NewScopes {
        let removed: Vec<_> = removed.iter().filter_map(|prefix| self.by_prefix.remove(prefix)).collect();
        for (prefix, options) in set {
            let id = self.by_prefix.get(&prefix).copied().unwrap_or_else(|| self.add(prefix));
            self.get_mut(id).options = options;
        }
        let prefixes: Vec<_> = self.by_prefix.iter().map(|(prefix, id)| (&**prefix, *id)).collect();
        self.tree = PrefixTree::new(&prefixes);
        let new_scopes = removed.into_iter().map(|id| (id, self.retire(id))).collect();
        self.work_out_rules();
        new_scopes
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
        self.unused_ids.push(id);
        let shorter = self.scope(&retired.prefix)?;
        self.get_mut(shorter).stats.absorb(&retired.stats);
        self.get_mut(shorter).loads += retired.loads;
        Some(shorter)
    }

    fn work_out_rules(&mut self) {
        // In sorted order, a policy comes after every policy that it inherits from.
        let ids: Vec<_> = self.by_prefix.values().copied().collect();
        for id in ids {
            let policy = self.get(id);
            let parent = policy.prefix.split_last().and_then(|(_, shorter)| self.scope(shorter));
            let rules = Rules::inherit(id, &policy.prefix, &policy.options, self.rules(parent));
            let policy = self.get_mut(id);
            if let Some(burst) = rules.burst_size().filter(|burst| Some(*burst) != policy.rules.burst_size())
            {
                policy.budget.forgive_beyond(burst);
            }
            (policy.rules, policy.permits_taken) = (rules, 0);
            let loads = std::mem::take(&mut policy.loads);
            self.count_loads(Some(id), loads as i64);
        }
    }
}
