//! The commands on cache keys.

pub mod abort;
mod attempt;
pub mod awaited_loads;
pub mod change;
pub mod expire;
pub mod fill;
pub mod grant_log;
mod guards;
pub mod inspect;
pub mod invalidate;
mod jittered;
mod kept_change;
pub mod lease;
pub mod overdue_changes;
pub mod read;
mod read_reply;
mod relay;
pub mod repeats;
mod waiting_read;

use crate::waiting::Kind;

/// They need no subscription: the entry type's `unlink` callback reports that a lease's key has changed.
pub const READERS: Kind = Kind { name: "readers", watch: None };
