//! Admission of loads: the policies' budgets, spent together or not at all.

mod breaking;
#[cfg(test)]
mod tests;

pub use super::applicant::Applicant;
use super::breaker::LoadResult;
use super::callers::CallerBudgets;
pub use super::flights::MAX_SHARERS;
pub use super::flights::trial::Trial;
use super::flights::{Ended, Flights, Serials};
use super::load_end::LoadEnd;
use super::policies::Policies;
use super::policy::{Limit, QueueId, Rules, Scope};
use crate::cache::decision::Refusal;
use crate::cache::hedge::Hedger;
use crate::cache::token::Token;
use crate::monitoring::stats::{Counter, Stats};
use crate::tags::history::Origin;
use crate::time::{Millis, Time};

/// When to tell a caller to retry under a limit of zero, which only an operator can lift.
const CLOSED_RETRY: Millis = Millis(1000);
/// The same when other loads must end first, since nobody knows when they will.
const BUSY_RETRY: Millis = Millis(100);
/// The least time between two looks for the spare permit, while it is out.
const SPARE_RETRY: Millis = Millis(10);
/// How many leases that have run out a command retires before it goes on. The timer does the rest.
const RETIRED_BY_A_COMMAND: usize = 16;

#[derive(Default)]
pub struct Protection {
    pub policies: Policies,
    pub server_stats: Stats,
    flights: Flights,
    /// Allocated at first use, since most servers set no `CALLERRATE`.
    callers: Option<CallerBudgets>,
    /// A breaker has opened or closed since the last call of [`Self::take_switched`].
    has_switched: bool,
}

impl Protection {
    pub fn new(random: u32) -> Self {
        let mut protection = Self::default();
        protection.flights.serials = Serials::starting_at(random);
        protection
    }

    #[inline]
    pub fn count(&mut self, scope: Scope, counter: Counter) {
        self.record(scope, |stats| stats.count(counter));
    }

    #[inline]
    pub fn record(&mut self, scope: Scope, record: impl Fn(&mut Stats)) {
        record(&mut self.server_stats);
        if let Some(id) = scope {
            record(&mut self.policies.get_mut(id).stats);
        }
    }

    /// The rate of one kind that the applicant must still pay; its group may have paid already.
    fn due(&self, applicant: &Applicant, of: fn(&Rules) -> Option<Limit>) -> Option<Limit> {
        let limit = of(self.policies.rules(applicant.scope))?;
        let group = self.flights.group_of(applicant);
        (limit.count == 0 || !group.is_some_and(|group| group.has_paid(limit, &self.policies, of)))
            .then_some(limit)
    }

    /// Whether a lease granted now would give the applicant's group a permit that it lacks.
    pub fn brings_group_a_permit(&self, applicant: &Applicant) -> bool {
        applicant.group.is_some()
            && (self.policies.auto.is_on || self.policies.rules(applicant.scope).concurrent.is_some())
            && self.flights.permit_of_group(applicant, &self.policies).is_none()
    }

    /// When a hedger may have a limit's spare permit, if no other is freed meanwhile.
    ///
    /// The holders of all permits can be waiting for database connections, which queued callers hold. The spare lets one of
    /// those finish.
    fn spare_permit_due(&self, limit: Limit, hedger: Hedger, now: Time) -> Time {
        let owner = self.policies.get(limit.owner);
        if limit.count == 0 || owner.permits_taken > self.policies.permits(limit) {
            // It can't be due sooner than this after a permit comes back, and then it is worked out again.
            return now.plus(hedger.patience.max(SPARE_RETRY));
        }
        hedger.due(now).max(owner.last_freed.plus(hedger.patience))
    }

    /// `queued_ahead` says whether at least so many callers wait for a permit before this one.
    pub fn refusal(
        &mut self,
        applicant: &Applicant,
        now: Time,
        queued_ahead: impl Fn(QueueId, u64) -> bool,
    ) -> Option<Refusal> {
        self.expire_loads(now, RETIRED_BY_A_COMMAND);
        self.flights.prepare_parent(applicant, &mut self.policies);
        let concurrent = self.policies.rules(applicant.scope).concurrent;
        let lacks_permit = concurrent.is_some_and(|limit| {
            let shares = limit.count > 0 && self.flights.permit_to_share(applicant, &self.policies).is_some();
            self.policies.get_mut(limit.owner).pass_time(now);
            let free =
                self.policies.permits(limit).saturating_sub(self.policies.get(limit.owner).permits_taken);
            let has_spare =
                || applicant.hedger.is_some_and(|it| self.spare_permit_due(limit, it, now) <= now);
            !shares && (free == 0 || queued_ahead(QueueId::Policy(limit.owner), free)) && !has_spare()
        });
        let for_permit = lacks_permit.then_some(Refusal::Concurrent(BUSY_RETRY));
        let for_breaker = self.breaker_delay(applicant, lacks_permit, now).map(Refusal::Breaker);
        let for_rate =
            if lacks_permit && applicant.is_queued { None } else { self.rate_refusal(applicant, now) };
        let refusal = match for_rate {
            Some(Refusal::CallerRate(_)) => for_rate,
            _ => for_breaker.or(for_rate).or(for_permit),
        };
        if lacks_permit && refusal == for_permit {
            self.policies.controller(applicant.scope).into_iter().for_each(|it| it.note_demand(now));
        }
        refusal.or_else(|| self.auto_refusal(applicant, now, queued_ahead)).or_else(|| {
            (!self.flights.has_room_for(applicant, &self.policies)).then_some(Refusal::Records(BUSY_RETRY))
        })
    }

    fn passes_auto_limit(&mut self, applicant: &Applicant) -> bool {
        let rules = self.policies.rules(applicant.scope);
        // Outer loads could hold every permit while each waits for one more.
        let is_nested = applicant.parent.is_some() || self.flights.group_of(applicant).is_some();
        // A queue would release its callers in bunches, which a rate refuses.
        let has_rate = rules.rate.is_some() || rules.caller_rate.is_some() && applicant.caller.is_some();
        // Behind a held probe all would queue.
        let is_probing = self.policies.breaker(applicant.scope).is_some_and(|it| it.is_open());
        !applicant.would_queue || is_nested || has_rate || is_probing
    }

    fn auto_refusal(
        &mut self,
        applicant: &Applicant,
        now: Time,
        queued_ahead: impl Fn(QueueId, u64) -> bool,
    ) -> Option<Refusal> {
        if !self.policies.has_auto_limit(applicant.scope) || self.passes_auto_limit(applicant) {
            return None;
        }
        let kind = self.policies.kind_of(applicant.key, applicant.scope)?;
        let learner = self.policies.auto.get(kind);
        let free = learner.free(now);
        let is_held = (free == 0 || queued_ahead(QueueId::Auto(kind), free))
            && now < learner.spare_due(applicant.hedger, now);
        is_held.then(|| {
            learner.note_held(!applicant.is_queued, now);
            Refusal::AutoLimit(BUSY_RETRY)
        })
    }

    /// The queue of a caller that lacks a permit, and when a spare one is due to it.
    pub fn queue_for(&mut self, applicant: &Applicant, now: Time) -> Option<(QueueId, Time)> {
        if let Some(kind) = self.policies.kind_of(applicant.key, applicant.scope) {
            return Some((
                QueueId::Auto(kind),
                self.policies.auto.get(kind).spare_due(applicant.hedger, now),
            ));
        }
        let limit = self.policies.rules(applicant.scope).concurrent?;
        let spare = applicant.hedger.map_or(Time::NEVER, |it| self.spare_permit_due(limit, it, now));
        Some((QueueId::Policy(limit.owner), spare))
    }

    fn rate_refusal(&mut self, applicant: &Applicant, now: Time) -> Option<Refusal> {
        applicant.scope?;
        if let Some((caller, limit)) = applicant.caller.zip(self.due(applicant, |rules| rules.caller_rate)) {
            let delay = match limit.count {
                0 => Some(Millis::FOREVER),
                _ => self.callers.as_mut().and_then(|callers| callers.delay(limit, caller, now)),
            };
            if let Some(delay) = delay {
                return Some(Refusal::CallerRate(delay));
            }
        }
        let burst = self.policies.rules(applicant.scope).burst_size();
        if burst == Some(0) {
            return Some(Refusal::Rate(CLOSED_RETRY));
        }
        let (limit, burst) = self.due(applicant, |rules| rules.rate).zip(burst)?;
        let delay = match limit.count {
            0 => Some(CLOSED_RETRY),
            rate => self.policies.get_mut(limit.owner).budget.delay(rate, burst, now),
        };
        delay.map(Refusal::Rate)
    }

    /// Spends the budgets for a load that [`Self::refusal`] has just let through, and issues its token.
    pub fn start_load(&mut self, applicant: &Applicant, secret: u64, lease: Millis, now: Time) -> Token {
        self.policies.now = now;
        if let Some((caller, limit)) = applicant.caller.zip(self.due(applicant, |rules| rules.caller_rate)) {
            self.callers.get_or_insert_default().spend(limit, caller, now);
        }
        if let Some(limit) = self.due(applicant, |rules| rules.rate) {
            self.policies.get_mut(limit.owner).budget.spend(limit.count, now);
        }
        self.start_probe(applicant, now);
        let token = Token::new(secret, now, lease, self.flights.serials.next(now));
        self.flights.start(token, applicant, &mut self.policies);
        token
    }

    /// The token has come back for a key in `scope`. Its query is over, so its permit is free.
    pub fn end_load(&mut self, token: Token, scope: Scope, end: LoadEnd, now: Time) {
        self.policies.now = now;
        if let Some(Ended { scope, lease_ends, trial }) =
            self.flights.finish(token, (end, now), &mut self.policies)
        {
            // It ran out first, though the timer has yet to notice.
            let result = if lease_ends <= now {
                self.count(scope, Counter::LeasesExpired);
                end.was_honoured().then_some(LoadResult::Failed)
            } else {
                end.result()
            };
            trial.zip(result).into_iter().for_each(|(trial, result)| self.judge(&trial, result, now));
        }
        self.record(scope, |stats| {
            end.counter().inspect(|counter| stats.count(*counter));
            if end == LoadEnd::Filled {
                stats.record_load(now.since(token.granted()));
            }
        });
    }

    pub fn extend_load(&mut self, token: Token, ends: Time) {
        self.flights.extend(token, ends, &mut self.policies);
    }

    /// Whether this node granted the token beside another lease, and its load is still in flight.
    pub fn is_live_beside(&self, token: Token, now: Time) -> bool {
        self.flights.is_live_beside(token, now)
    }

    /// Retires about `most` of the leases that have run out.
    #[inline]
    pub fn expire_loads(&mut self, now: Time, most: usize) {
        self.policies.now = now;
        self.flights.expire((now, most), &mut self.policies, |scope, policies| {
            let of_policy = scope.map(|id| &mut policies.get_mut(id).stats);
            for stats in of_policy.into_iter().chain([&mut self.server_stats]) {
                LoadEnd::Expired.counter().inspect(|counter| stats.count(*counter));
            }
        });
    }

    pub fn leases_granted(&self) -> u64 {
        self.flights.serials.granted()
    }

    /// Which of this node's grants it was. A token from elsewhere can pass for one, once this node has granted very many.
    pub fn ordinal(&self, token: Token) -> Option<u64> {
        self.flights.serials.ordinal(token)
    }

    /// Only a token that is in flight is known to be this node's.
    pub fn origin(&self, token: Token) -> Origin {
        let ordinal = self.ordinal(token).filter(|_| self.flights.contains(token));
        Origin { granted: token.granted(), ordinal }
    }

    pub fn loads_in_flight(&self) -> u64 {
        self.flights.loads()
    }

    /// The earliest time at which a permit can come free by itself.
    pub fn next_lease_end(&self) -> Time {
        self.flights.next_end()
    }

    /// The records of loads may take `most` bytes, and no more than an eighth of `maxmemory`, if that is set.
    /// They can't be evicted, so whatever they take is lost to keys.
    pub fn bound_records(&mut self, most: u64, maxmemory: Option<u64>) {
        const ALWAYS_AFFORDABLE: u64 = 2 << 20;
        let affordable = maxmemory.map_or(u64::MAX, |bytes| (bytes / 8).max(ALWAYS_AFFORDABLE));
        self.flights.max_bytes = (most.min(affordable) / 2).try_into().unwrap_or(usize::MAX);
    }

    pub fn bytes(&self) -> usize {
        let callers = self.callers.as_ref().map_or(0, CallerBudgets::bytes);
        self.flights.bytes() + self.policies.bytes() + self.server_stats.heap_bytes() + callers
    }
}
