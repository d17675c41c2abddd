//! Whether anything would receive a replicated command. Building one is a sixth of the cost of a miss and its fill.
//!
//! The module API doesn't say, so housekeeping asks `INFO`, and the answer "nothing" then holds until the server next
//! forks. A new replica or AOF starts from a forked snapshot, which has every write before it. A backlog can begin a
//! little earlier, but under a new replication id, so no replica knows an offset before that snapshot.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Ctx;

static MAY_BE_HEARD: AtomicBool = AtomicBool::new(true);
static IN_TIMER: AtomicBool = AtomicBool::new(false);

/// For a fork, and to be safe, for any change of role, configuration or data set.
pub(super) fn expect_listeners() {
    MAY_BE_HEARD.store(true, Relaxed);
}

pub(super) fn set_in_timer(in_timer: bool) {
    IN_TIMER.store(in_timer, Relaxed);
}

impl Ctx {
    /// In a cluster it never looks, since an atomic slot move listens too.
    pub(super) fn look_for_listeners(&self) {
        let flags = self.flags();
        // SAFETY: the figures are read before the section is freed. A missing one is null.
        let has_no_backlog = || unsafe {
            let info = api!(RedisModule_GetServerInfo)(self.0, c"replication".as_ptr());
            let is_zero = |name: &CStr| {
                let text = api!(RedisModule_ServerInfoGetFieldC)(info, name.as_ptr());
                !text.is_null() && CStr::from_ptr(text) == c"0"
            };
            let has_none = is_zero(c"repl_backlog_active") && is_zero(c"connected_slaves");
            api!(RedisModule_FreeServerInfo)(self.0, info);
            has_none
        };
        let is_alone = flags.is_primary() && !flags.in_cluster() && !flags.has_aof() && has_no_backlog();
        MAY_BE_HEARD.store(!is_alone, Relaxed);
    }

    /// If not, this has counted the write towards the server's next `save`, which only replicating does. The command
    /// that it passes on for that reaches no replica or AOF. A timer has none, so it always replicates.
    #[inline]
    pub(super) fn must_replicate(&self) -> bool {
        let must = MAY_BE_HEARD.load(Relaxed) || IN_TIMER.load(Relaxed);
        if !must {
            self.replicate_verbatim();
        }
        must
    }
}
