//! A policy's options, and the rules that result from them and those of shorter prefixes.

use std::rc::Rc;

use super::share::Share;
use crate::error::{Result, invalid};
use crate::time::Millis;

pub const MAX_POLICIES: usize = 1024;
pub const MAX_PREFIX_BYTES: usize = 4096;
pub const MAX_FALLBACK_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct PolicyId(pub u16);

/// A kind of key under the automatic limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KindId(pub(super) u16);

/// Whose permits a caller waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueueId {
    Policy(PolicyId),
    Auto(KindId),
}

/// The longest policy that matches a key, if any does.
pub type Scope = Option<PolicyId>;

/// What an operator set on one prefix.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub rate: Option<u64>,
    pub burst: Option<u64>,
    pub concurrent: Option<u64>,
    pub caller_rate: Option<u64>,
    pub id_range: Option<(i64, i64)>,
    pub fallback: Option<Rc<[u8]>>,
    pub no_load: bool,
    pub latency: Option<Millis>,
    pub breaker: Option<Millis>,
    pub cluster_wide: bool,
}

impl Options {
    /// These options, with `older` ones where these say nothing.
    pub fn over(self, older: &Self) -> Self {
        Self {
            rate: self.rate.or(older.rate),
            burst: self.burst.or(older.burst),
            concurrent: self.concurrent.or(older.concurrent),
            caller_rate: self.caller_rate.or(older.caller_rate),
            id_range: self.id_range.or(older.id_range),
            fallback: self.fallback.or_else(|| older.fallback.clone()),
            no_load: self.no_load || older.no_load,
            latency: self.latency.or(older.latency),
            breaker: self.breaker.or(older.breaker),
            cluster_wide: self.cluster_wide || older.cluster_wide,
        }
    }

    /// For all of a policy's options, not a change to some.
    pub fn check(&self) -> Result<()> {
        match (self.latency, self.concurrent) {
            (Some(_), None) => Err(invalid!("LATENCY needs CONCURRENT on the same policy, as its ceiling")),
            _ => Ok(()),
        }
    }

    /// The times, by their lower-case names.
    pub fn durations(&self) -> impl Iterator<Item = (&'static str, Millis)> {
        [("latency", self.latency), ("breaker", self.breaker)]
            .into_iter()
            .filter_map(|(name, time)| Some((name, time?)))
    }

    /// Those that are set, by their lower-case names.
    pub fn flags(&self) -> impl Iterator<Item = &'static str> {
        [("noload", self.no_load), ("clusterwide", self.cluster_wide)]
            .into_iter()
            .filter_map(|(name, is_set)| is_set.then_some(name))
    }

    /// The numeric limits, by their lower-case names.
    pub fn limits(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let names = ["rate", "burst", "concurrent", "callerrate"];
        let counts = [self.rate, self.burst, self.concurrent, self.caller_rate];
        names.into_iter().zip(counts).filter_map(|(name, count)| Some((name, count?)))
    }
}

/// A limit, and the policy whose budget it spends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub owner: PolicyId,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdRange {
    /// Where the id starts: the length of the prefix that set the range.
    pub offset: usize,
    pub bounds: (i64, i64),
}

/// What applies to the keys of one scope. Worked out when policies change, so that no read walks them.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub rate: Option<Limit>,
    pub burst: Option<u64>,
    pub concurrent: Option<Limit>,
    pub caller_rate: Option<Limit>,
    pub id_range: Option<IdRange>,
    pub fallback: Option<Rc<[u8]>>,
    pub no_load: bool,
    /// The policy whose breaker it is.
    pub breaker: Option<PolicyId>,
}

impl Rules {
    pub fn inherit(owner: PolicyId, prefix: &[u8], options: &Options, share: Share, parent: &Self) -> Self {
        let share = if options.cluster_wide { share } else { Share::WHOLE };
        let own = |count: Option<u64>| count.map(|count| Limit { owner, count: share.of(count) });
        Self {
            rate: own(options.rate).or(parent.rate),
            burst: options.burst.map(|burst| share.of(burst)).or(parent.burst),
            concurrent: own(options.concurrent).or(parent.concurrent),
            caller_rate: own(options.caller_rate).or(parent.caller_rate),
            id_range: options
                .id_range
                .map(|bounds| IdRange { offset: prefix.len(), bounds })
                .or(parent.id_range),
            fallback: options.fallback.as_ref().or(parent.fallback.as_ref()).cloned(),
            no_load: options.no_load || parent.no_load,
            breaker: options.breaker.map(|_| owner).or(parent.breaker),
        }
    }

    pub fn burst_size(&self) -> Option<u64> {
        self.burst.or(self.rate.map(|rate| rate.count))
    }
}
