//! Why a load ended.

use super::breaker::LoadResult;
use crate::cache::load::Abort;
use crate::monitoring::stats::Counter;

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
    Outdated(Abort),
    /// The waiter that was granted the lease left before it could be told.
    Undelivered,
    /// Its lease ran out.
    Expired,
}

impl LoadEnd {
    /// The end of a load whose `CACHE.ABORT` took effect.
    pub fn of_abort(how: Abort) -> Self {
        match how {
            Abort::Plain => Self::GivenUp,
            Abort::Retry(_) => Self::Failed,
            Abort::Pass(_) => Self::Passed,
        }
    }

    /// What it says about the database. For a lease that ran out, only its key can tell.
    pub fn result(self) -> Option<LoadResult> {
        match self {
            Self::Filled | Self::Refused | Self::Passed => Some(LoadResult::Succeeded),
            Self::Failed => Some(LoadResult::Failed),
            Self::Outdated(how) => Self::of_abort(how).result(),
            Self::GivenUp | Self::Undelivered | Self::Expired => None,
        }
    }

    /// Whether the key still honoured the token when it came back.
    pub fn was_honoured(self) -> bool {
        matches!(self, Self::Filled | Self::Failed | Self::Passed | Self::GivenUp)
    }

    pub fn counter(self) -> Option<Counter> {
        match self {
            Self::Filled => Some(Counter::Fills),
            Self::Refused => Some(Counter::FillsRefused),
            Self::Failed | Self::Passed | Self::GivenUp => Some(Counter::Aborts),
            Self::Expired => Some(Counter::LeasesExpired),
            Self::Outdated(_) | Self::Undelivered => None,
        }
    }
}
