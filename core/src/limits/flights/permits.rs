//! The permits of the flights that have a full record, and who shares them.
//!
//! A load has a permit even where no `CONCURRENT` applies, so that a limit set later counts it.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use crate::cache::token::Token;
use crate::limits::applicant::Applicant;
use crate::limits::breaker::LoadResult;
use crate::limits::load_end::LoadEnd;
use crate::limits::policies::{Policies, Tally};
use crate::limits::policy::{QueueId, Scope};
use crate::monitoring::footprint;
use crate::time::Time;

/// Without a limit, a steady stream of leases could keep one permit for ever and pass every queue.
pub const MAX_SHARERS: u16 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PermitId(NonZeroU64);

struct Permit {
    scope: Scope,
    /// The leases that have ever shared it.
    sharers: u16,
    /// The flights and groups that keep it now.
    holders: u16,
    timing: Option<Box<Timing>>,
}

/// The leases that share a permit are one load to a limit that learns, from the first grant to the last end.
struct Timing {
    owner: QueueId,
    first: Token,
    last_end: Time,
    has_result: bool,
}

#[derive(Default)]
pub struct Permits {
    by_id: BTreeMap<PermitId, Permit>,
    issued: u64,
}

impl Permits {
    /// For a lease. The caller counts it in its policy.
    pub fn issue(&mut self, scope: Scope) -> PermitId {
        let id = PermitId(NonZeroU64::MIN.saturating_add(self.issued));
        self.issued += 1;
        self.by_id.insert(id, Permit { scope, sharers: 1, holders: 1, timing: None });
        id
    }

    /// Has a new permit's limit time it, if that is one that learns.
    pub fn start_timing(
        &mut self,
        id: PermitId,
        first: Token,
        applicant: &Applicant,
        policies: &mut Policies,
    ) {
        let Some(permit) = self.by_id.get_mut(&id) else { return };
        let owner = if let Some(kind) = policies.kind_of(applicant.key, applicant.scope) {
            policies.auto.get(kind).start(first, applicant);
            QueueId::Auto(kind)
        } else {
            let Some(limit) = policies.rules(permit.scope).concurrent else { return };
            let Some(controller) = &mut policies.get_mut(limit.owner).controller else { return };
            controller.start(first);
            QueueId::Policy(limit.owner)
        };
        permit.timing = Some(Box::new(Timing { owner, first, last_end: first.granted(), has_result: false }));
    }

    /// One of the leases that share it has ended.
    pub fn note_end(&mut self, id: PermitId, (end, now): (LoadEnd, Time), policies: &mut Policies) {
        let Some(timing) = self.by_id.get_mut(&id).and_then(|permit| permit.timing.as_mut()) else { return };
        timing.last_end = now;
        timing.has_result |= end.result() == Some(LoadResult::Succeeded);
        match (end, timing.owner) {
            (LoadEnd::Expired, QueueId::Policy(owner)) => {
                policies.get_mut(owner).controller.iter_mut().for_each(|it| it.lapse(timing.first, now));
            }
            // Its query has taken at least so long.
            (LoadEnd::Expired, QueueId::Auto(_)) => timing.has_result = true,
            _ => {}
        }
    }

    /// Whether a further lease in `scope` can share it.
    pub fn admits(&self, id: PermitId, scope: Scope, policies: &Policies) -> bool {
        self.by_id.get(&id).is_some_and(|permit| {
            let own = policies.current(permit.scope);
            let limit = policies.rules(scope).concurrent;
            permit.sharers < MAX_SHARERS
                && (own == scope || limit.is_some() && limit == policies.rules(own).concurrent)
        })
    }

    pub fn share(&mut self, id: PermitId) {
        self.by_id.entry(id).and_modify(|permit| permit.sharers += 1);
        self.hold(id);
    }

    pub fn hold(&mut self, id: PermitId) {
        self.by_id.entry(id).and_modify(|permit| permit.holders += 1);
    }

    pub fn release(&mut self, id: PermitId, policies: &mut Policies) {
        let Some(permit) = self.by_id.get_mut(&id) else { return };
        permit.holders -= 1;
        if permit.holders == 0 {
            policies.count(permit.scope, Tally::PERMIT, -1);
            let Some(timing) = self.by_id.remove(&id).and_then(|permit| permit.timing) else { return };
            match timing.owner {
                QueueId::Auto(kind) => policies.end_auto_load(kind, timing.first, timing.has_result),
                QueueId::Policy(owner) => {
                    if let Some(controller) = &mut policies.get_mut(owner).controller {
                        controller.end(timing.first, timing.has_result, timing.last_end);
                    }
                }
            }
        }
    }

    pub fn bytes(&self) -> usize {
        footprint::of_tree::<(PermitId, Permit)>(self.by_id.len()) + self.by_id.len() * size_of::<Timing>()
    }
}
