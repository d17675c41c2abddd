//! When a caller that would rather load than fail gets a lease beside the live ones.

use super::decision::{Outcome, ShedCause};
use super::load::{Load, Loading};
use crate::error::{Error, Result};
use crate::time::{Millis, Time};

const RETRY_AT_MAXMEMORY: Millis = Millis(100);

/// A caller that sent `HEDGE`.
#[derive(Clone, Copy, Debug)]
pub struct Hedger {
    pub patience: Millis,
    pub waited: Millis,
}

impl Hedger {
    /// When it will have waited for as long as it said.
    pub fn due(self, now: Time) -> Time {
        now.plus(Millis((self.patience.0 - self.waited.0).max(0)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hedging {
    /// If a limit refuses that, it can wait for the live leases, of which one ends at this time.
    LoadBeside(Option<Time>),
    /// Then decide again.
    WaitUntil(Time),
}

/// For a key with nothing to serve. `None` if neither a lease nor a back-off stands in the caller's way.
///
/// A key doesn't keep when its newest ordinary lease was granted. `granted` says so if callers were waiting then. If none
/// were, that lease has been out for longer than any of them has waited.
pub fn decide(
    hedger: Hedger,
    may_wait: bool,
    (loading, load): (Loading, Option<&Load>),
    granted: Time,
    now: Time,
) -> Option<Hedging> {
    let (Loading::Leased { until } | Loading::BackingOff { until }) = loading else { return None };
    let (live, admits) = load.map(|load| (load.live_leases(granted, now), load.admits_another()))?;
    let Some(live) = live.filter(|_| may_wait) else { return Some(Hedging::LoadBeside(None)) };
    let next_change = until.min(live.first_end);
    let doubled = Millis(hedger.patience.0.saturating_mul(1 << (live.count - 1)));
    Some(match hedger.due(now).max(live.newest_granted.plus(doubled)) {
        due if due <= now || admits => Hedging::LoadBeside(Some(next_change)),
        due => Hedging::WaitUntil(due.min(next_change)),
    })
}

/// A limit that refuses a second load is no reason to give up on the first. Only a permit is waited for as usual.
pub fn rather_wait(
    outcome: Result<Outcome<'static>>,
    next_change: Time,
    now: Time,
) -> Result<Outcome<'static>> {
    let retry = match outcome {
        Ok(Outcome::Shed { cause: ShedCause::Concurrent, .. } | Outcome::Queue { .. }) => return outcome,
        Ok(Outcome::Shed { retry, .. } | Outcome::Denied { retry }) => retry.max(Millis(1)),
        Err(Error::OutOfMemory) => RETRY_AT_MAXMEMORY,
        _ => return outcome,
    };
    Ok(Outcome::Wait { until: now.plus(retry).min(next_change) })
}

#[cfg(test)]
mod tests {
    use super::Hedging::{LoadBeside, WaitUntil};
    use super::*;
    use crate::cache::entry::Entry;
    use crate::cache::load::{Abort, Claim, Grant};
    use crate::cache::token::Token;

    const LATE: Millis = Millis(1000);

    /// Its leases last 10 s, and its callers have a patience of 100 ms.
    struct Key(Entry);

    impl Key {
        fn leased() -> (Self, Token) {
            let (mut key, token) = (Self(Entry::VACANT), Token::new(1, Time(0), Millis(10_000), 0));
            key.0.lease(Grant { secret: 1, token }, LATE);
            (key, token)
        }

        fn ask(&self, waited: i64, may_wait: bool, now: i64) -> Option<Hedging> {
            let hedger = Hedger { patience: Millis(100), waited: Millis(waited) };
            decide(hedger, may_wait, (self.0.state(Time(now)).loading, self.0.load()), Time(0), Time(now))
        }

        #[track_caller]
        fn hedge(&mut self, waited: i64, now: i64) -> Token {
            assert!(matches!(self.ask(waited, true, now), Some(LoadBeside(_))));
            let token = Token::new(1, Time(now), Millis(10_000), now as u32);
            self.0.lease_beside(Grant { secret: 1, token }, LATE);
            token
        }

        fn abort(&mut self, token: Token, how: Abort, now: i64) -> bool {
            self.0.abort(Claim { token, is_live_beside: false }, how, Time(now), LATE)
        }
    }

    #[test]
    fn each_further_live_lease_doubles_the_wait() {
        let (mut key, _) = Key::leased();
        assert_eq!(key.ask(0, true, 500), Some(WaitUntil(Time(600))));
        key.hedge(100, 600);
        assert_eq!(key.ask(999, true, 601), Some(WaitUntil(Time(800))));
        let third = key.hedge(999, 800);
        assert_eq!(key.ask(999, true, 801), Some(WaitUntil(Time(1200))));
        assert!(key.abort(third, Abort::Plain, 802) && !key.abort(third, Abort::Plain, 802));
        assert_eq!(
            [key.ask(999, true, 803), key.ask(0, false, 803)],
            [Some(LoadBeside(Some(Time(10_000)))), Some(LoadBeside(None))]
        );
    }

    #[test]
    fn a_failure_lets_in_two_and_leaves_the_back_off_for_others() {
        let (mut key, first) = Key::leased();
        assert!(key.abort(first, Abort::Retry(Millis(5000)), 10));
        let [second, third] = [11, 12].map(|now| key.hedge(0, now));
        assert_eq!(key.ask(0, true, 13), Some(WaitUntil(Time(212))));
        assert_eq!(key.0.state(Time(13)).loading, Loading::BackingOff { until: Time(5010) });
        assert!([second, third].iter().all(|token| key.abort(*token, Abort::Retry(Millis::ZERO), 14)));
        assert_eq!(key.ask(0, true, 15), None);
        key.0.lease(Grant { secret: 1, token: Token::new(1, Time(15), Millis(10_000), 15) }, LATE);
        _ = [16, 17, 18].map(|now| key.hedge(0, now));
        assert!(matches!(key.ask(0, true, 19), Some(WaitUntil(_))));
    }

    #[test]
    fn others_wait_while_any_lease_is_live() {
        let (mut key, first) = Key::leased();
        let second = key.hedge(100, 100);
        assert!(key.abort(first, Abort::Plain, 101));
        assert_eq!(key.0.state(Time(102)).loading, Loading::Leased { until: Time(10_100) });
        assert!(key.abort(second, Abort::Plain, 103));
        assert_eq!(key.0.state(Time(104)).loading, Loading::Idle);
    }
}
