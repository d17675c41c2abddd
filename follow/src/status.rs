//! What a follower tells `check` and the exporter. It is kept in Redis, so they can tell when none is running.

use serde::{Deserialize, Serialize};

use crate::source::SlotSize;

/// A hash of each follower's status, by its name.
pub const STATUSES: &str = "cacheguard:followers";

/// Its times are milliseconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub written_at: u64,
    /// Every change that was committed by then is out of the cache.
    pub current_at: u64,
    pub changes: u64,
    pub gaps: u64,
    pub slot: Option<SlotSize>,
    pub problem: Option<String>,
    /// A fingerprint of its file's tables.
    pub rules: u64,
    /// The identity of the database's server.
    pub server: String,
}

impl Status {
    /// It is written once a second, and another follower takes over within six.
    pub fn is_running(&self, now_ms: u64) -> bool {
        now_ms.saturating_sub(self.written_at) < 15_000
    }

    /// Two databases of the same name, such as shards, would take turns where both must be followed.
    pub fn is_following_another(&self, server: &str, now_ms: u64) -> bool {
        self.is_running(now_ms) && self.problem.is_none() && self.server != server
    }
}
