//! Admission of loads: the policies' budgets, spent together or not at all.

use std::rc::Rc;

use super::callers::CallerBudgets;
use super::flights::Flights;
use super::load_end::LoadEnd;
use super::policies::{self, Policies};
use super::policy::{Limit, Options, PolicyId, Rules, Scope};
use crate::domain::cache::decision::Refusal;
use crate::domain::cache::token::Token;
use crate::domain::error::Result;
use crate::domain::monitoring::stats::{Counter, Stats};
use crate::domain::time::{Millis, Time};

/// When to tell a caller to retry under a limit of zero, which only an operator can lift.
const CLOSED_RETRY: Millis = Millis(1000);
/// The same when all permits are taken, since nobody knows when a query will end.
const PERMIT_RETRY: Millis = Millis(100);

/// Who asks to load which scope.
#[derive(Clone, Copy, Default)]
pub struct Applicant<'a> {
    pub scope: Scope,
    pub caller: Option<&'a [u8]>,
    pub group: Option<&'a [u8]>,
    /// It already waits for a permit. Rates are then checked only once a permit is free, so that it isn't shed
    /// just because the caller ahead of it has spent the budget.
    pub is_queued: bool,
}

#[derive(Default)]
pub struct Protection {
    pub policies: Policies,
    pub server_stats: Stats,
    flights: Flights,
    /// Allocated at first use, since most servers set no `CALLERRATE`.
    callers: Option<CallerBudgets>,
}

impl Protection {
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

    /// The limit of one kind that the applicant must still pay; its group may have paid already.
    fn due(&self, applicant: Applicant, of: fn(&Rules) -> Option<Limit>) -> Option<Limit> {
        let limit = of(self.policies.rules(applicant.scope))?;
        let group = applicant.group.and_then(|name| self.flights.open_group(name));
        (limit.count == 0 || !group.is_some_and(|group| group.has_paid(limit, &self.policies, of)))
            .then_some(limit)
    }

    pub fn needs_permit(&self, applicant: Applicant) -> bool {
        self.due(applicant, |rules| rules.concurrent).is_some()
    }

    /// `queued_ahead` says whether at least so many callers wait for a permit of a policy before this one.
    pub fn refusal(
        &mut self,
        applicant: Applicant,
        now: Time,
        queued_ahead: impl FnOnce(PolicyId, u64) -> bool,
    ) -> Option<Refusal> {
        applicant.scope?;
        self.expire_loads(now);
        let lacks_permit = self.due(applicant, |rules| rules.concurrent).is_some_and(|limit| {
            let free = limit.count.saturating_sub(self.policies.get(limit.owner).permits_taken);
            free == 0 || queued_ahead(limit.owner, free)
        });
        let for_permit = lacks_permit.then_some(Refusal::Concurrent(PERMIT_RETRY));
        if lacks_permit && applicant.is_queued {
            for_permit
        } else {
            self.rate_refusal(applicant, now).or(for_permit)
        }
    }

    fn rate_refusal(&mut self, applicant: Applicant, now: Time) -> Option<Refusal> {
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

    /// Spends the budgets for a load that [`Self::refusal`] let through, and issues its token.
    pub fn start_load(&mut self, applicant: Applicant, secret: u64, lease: Millis, now: Time) -> Token {
        self.expire_loads(now);
        if let Some((caller, limit)) = applicant.caller.zip(self.due(applicant, |rules| rules.caller_rate)) {
            self.callers.get_or_insert_default().spend(limit, caller, now);
        }
        if let Some(limit) = self.due(applicant, |rules| rules.rate) {
            self.policies.get_mut(limit.owner).budget.spend(limit.count, now);
        }
        let token = Token::new(secret, now, lease, self.flights.next_serial());
        self.flights.start(token, applicant.scope, applicant.group, &mut self.policies);
        token
    }

    /// The token has come back for a key in `scope`. Its query is over, so its permit is free.
    pub fn end_load(&mut self, token: Token, scope: Scope, end: LoadEnd, now: Time) {
        self.expire_loads(now);
        self.flights.finish(token, &mut self.policies);
        self.record(scope, |stats| {
            end.counter().inspect(|counter| stats.count(*counter));
            if end == LoadEnd::Filled {
                stats.record_load(now.since(token.granted()));
            }
        });
    }

    pub fn extend_load(&mut self, token: Token, ends: Time) {
        self.flights.extend(token, ends);
    }

    pub fn expire_loads(&mut self, now: Time) {
        self.flights.expire(now, &mut self.policies, |scope, policies| {
            let of_policy = scope.map(|id| &mut policies.get_mut(id).stats);
            for stats in of_policy.into_iter().chain([&mut self.server_stats]) {
                LoadEnd::Expired.counter().inspect(|counter| stats.count(*counter));
            }
        });
    }

    pub fn loads_in_flight(&self) -> u64 {
        self.flights.loads()
    }

    /// The earliest time at which a permit can come free by itself.
    pub fn next_lease_end(&self) -> Time {
        self.flights.next_end()
    }

    pub fn set_policy(&mut self, prefix: &[u8], options: Options, replace: bool) -> Result<()> {
        let options = match self.policies.find(prefix) {
            Some(policy) if !replace => options.over(&policy.options),
            Some(_) => options,
            None => policies::check_count(self.policies.iter().count() + 1).map(|()| options)?,
        };
        self.policies.change(&[], vec![(prefix.into(), options)]);
        Ok(())
    }

    pub fn remove_policy(&mut self, prefix: &[u8]) -> bool {
        let new_scopes = self.policies.change(&[prefix.into()], Vec::new());
        self.flights.rescope(&new_scopes);
        !new_scopes.is_empty()
    }

    /// A policy that stays keeps its counters and loads. The prefixes are distinct.
    pub fn replace_policies(&mut self, new: Vec<(Rc<[u8]>, Options)>) -> Result<()> {
        policies::check_count(new.len())?;
        let kept: std::collections::BTreeSet<_> = new.iter().map(|(prefix, _)| prefix).collect();
        let prefixes = self.policies.iter().map(|policy| policy.prefix.clone());
        let removed: Vec<_> = prefixes.filter(|prefix| !kept.contains(prefix)).collect();
        let new_scopes = self.policies.change(&removed, new);
        self.flights.rescope(&new_scopes);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::domain::limits::flights::MAX_GROUP;
    use crate::syntax::setting_text::parse_policies;

    fn with_policies(text: &str) -> Protection {
        let mut protection = Protection::default();
        protection.replace_policies(parse_policies(text.as_bytes()).unwrap()).unwrap();
        protection
    }

    fn load(protection: &mut Protection, key: &str, group: Option<&str>, now: i64) -> Result<Token, Refusal> {
        let scope = protection.policies.scope(key.as_bytes());
        let applicant =
            Applicant { scope, caller: Some(b"me"), group: group.map(str::as_bytes), is_queued: false };
        match protection.refusal(applicant, Time(now), |_, _| false) {
            Some(refusal) => Err(refusal),
            None => Ok(protection.start_load(applicant, 1, Millis(100), Time(now))),
        }
    }

    #[test]
    fn a_refused_load_spends_no_budget() {
        let protection = &mut with_policies("a RATE 2 CALLERRATE 2 CONCURRENT 1");
        let token = load(protection, "a", None, 0).unwrap();
        for _ in 0..10 {
            assert!(matches!(load(protection, "a", None, 0), Err(Refusal::Concurrent(_))));
        }
        protection.end_load(token, None, LoadEnd::GivenUp, Time(0));
        assert!(load(protection, "a", None, 0).is_ok());
        assert_eq!(load(protection, "a", None, 0), Err(Refusal::CallerRate(Millis(500))));
    }

    #[test]
    fn each_option_spends_the_budget_of_the_longest_prefix_that_sets_it() {
        let protection = &mut with_policies("'' RATE 2; a CONCURRENT 1; ab CONCURRENT 1; ac");
        assert!(load(protection, "ac", None, 0).is_ok());
        assert!(matches!(load(protection, "a", None, 0), Err(Refusal::Concurrent(_))));
        assert!(load(protection, "ab", None, 0).is_ok());
        assert_eq!(load(protection, "z", None, 0), Err(Refusal::Rate(Millis(500))));
    }

    #[test]
    fn a_group_pays_each_budget_once_up_to_its_limit() {
        let protection = &mut with_policies("'' CONCURRENT 1; a RATE 1; b RATE 1; c RATE 0");
        for member in 0..MAX_GROUP {
            assert!(load(protection, ["a", "b"][member as usize % 2], Some("page"), 0).is_ok());
            assert!(load(protection, "c", Some("page"), 0).is_err());
        }
        assert_eq!(protection.loads_in_flight(), 1);
        assert_eq!(load(protection, "b", Some("page"), 0), Err(Refusal::Rate(Millis(1000))));
    }

    #[test]
    fn a_new_limit_counts_the_loads_already_in_flight() {
        let protection = &mut with_policies("a; ab");
        load(protection, "ab", None, 0).unwrap();
        protection.set_policy(b"a", Options { concurrent: Some(1), ..Options::default() }, false).unwrap();
        assert!(protection.remove_policy(b"ab"));
        assert!(load(protection, "a", None, 99).is_err());
        assert!(load(protection, "a", None, 100).is_ok());
    }

    proptest! {
        #![proptest_config(crate::domain::seeded())]

        #[test]
        fn no_permit_is_ever_lost(steps in prop::collection::vec((0..7, 0..4usize, 0..50usize), 1..200)) {
            let protection = &mut Protection::default();
            let (mut now, mut tokens) = (0, Vec::new());
            for (action, name, number) in steps {
                let name = ["", "a", "ab", "b"][name];
                let token = tokens.get(number % tokens.len().max(1)).copied();
                let options = Options { concurrent: (number < 40).then_some(3), ..Options::default() };
                match (action, token) {
                    (0 | 1, _) => tokens.extend(load(protection, name, (action == 1).then_some("g"), now)),
                    (2, Some(token)) => protection.end_load(token, None, LoadEnd::GivenUp, Time(now)),
                    (3, Some(token)) => protection.extend_load(token, Time(now + 150)),
                    (4, _) => protection.set_policy(name.as_bytes(), options, true).unwrap(),
                    (5, _) => drop(protection.remove_policy(name.as_bytes())),
                    _ => now += number as i64,
                }
            }
            protection.expire_loads(Time(now + 150));
            prop_assert!(protection.flights.is_empty());
            prop_assert!(protection.policies.iter().all(|policy| policy.loads + policy.permits_taken == 0));
        }
    }
}
