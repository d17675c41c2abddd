//! Why a load ended.

use crate::domain::cache::load::Abort;
use crate::domain::monitoring::stats::Counter;
use crate::domain::time::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadEnd {
    /// Its result was stored.
    Filled,
    /// Its result came, and the key no longer honoured its token.
    Refused,
    /// The loader aborted and asked for a back-off.
    Failed,
    /// The query worked, but its result is not to be stored.
    Passed,
    /// The loader aborted, and left the key to the next caller.
    GivenUp,
    /// The loader aborted a lease that was void or had been succeeded by another.
    Outdated,
    /// The waiter that was granted the lease left before it could be told.
    Undelivered,
    /// Its lease ran out.
    Expired,
}

impl LoadEnd {
    /// The end of a load whose `CACHE.ABORT` took effect.
    pub fn of_abort(how: Abort) -> Self {
        match how {
            Abort::Plain | Abort::Retry(Millis::ZERO) => Self::GivenUp,
            Abort::Retry(_) => Self::Failed,
            Abort::Pass(_) => Self::Passed,
        }
    }

    pub fn counter(self) -> Option<Counter> {
        match self {
            Self::Filled => Some(Counter::Fills),
            Self::Refused => Some(Counter::FillsRefused),
            Self::Failed | Self::Passed | Self::GivenUp => Some(Counter::Aborts),
            Self::Expired => Some(Counter::LeasesExpired),
            Self::Outdated | Self::Undelivered => None,
        }
    }
}
