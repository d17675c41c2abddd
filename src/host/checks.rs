//! Questions that the module API doesn't answer directly: whether the server would take a write, and whether
//! it still serves a key.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cacheguard_core::error::{Error, Result};
use redis_module::raw::RedisModuleCallReply;

use super::{Call, Ctx, Flags, Keyspace, Str, server};

/// A command that does nothing, flagged as a write that needs memory. The module API can't tell whether the
/// server would refuse a write, but it can call this and see.
pub const PROBE_COMMAND: &CStr = c"cache.probe";
/// The same with a key, and read-only. Unlike `EXISTS`, it can't have been renamed.
pub const KEY_PROBE_COMMAND: &CStr = c"cache.probekey";
/// Flags of `RedisModule_Call`: the checks to make, and `E` for a refusal to come back as an error reply.
const AS_A_WRITE: &CStr = c"SE";
const AS_NEEDING_MEMORY: &CStr = c"ME";
static PROBING: AtomicBool = AtomicBool::new(false);

/// The probes' handler. It can run while the prober has a key open, so it must not use its `Keyspace`.
pub fn on_probe(call: &mut Call, _: &[Str]) -> Result<()> {
    PROBING.load(Relaxed).then(|| call.reply.ok()).ok_or(Error::Internal)
}

fn probing<T>(call: impl FnOnce() -> T) -> T {
    PROBING.store(true, Relaxed);
    let result = call();
    PROBING.store(false, Relaxed);
    result
}

/// The text of a reply, or `None` if the call was refused without one.
///
/// # Safety
/// `reply` has just come from `RedisModule_Call`.
pub(super) unsafe fn take_text(reply: *mut RedisModuleCallReply) -> Option<Vec<u8>> {
    if reply.is_null() {
        return None;
    }
    let mut length = 0;
    // SAFETY: the text is copied before the reply is freed.
    unsafe {
        let start = api!(RedisModule_CallReplyStringPtr)(reply, &mut length);
        let text = if start.is_null() {
            Vec::new()
        } else {
            std::slice::from_raw_parts(start.cast(), length).into()
        };
        api!(RedisModule_FreeCallReply)(reply);
        Some(text)
    }
}

impl Ctx {
    fn probe(&self, checks: &CStr) -> Result<()> {
        // SAFETY: the format holds only flags, so no arguments follow.
        let text = probing(|| unsafe {
            take_text(api!(RedisModule_Call)(self.0, PROBE_COMMAND.as_ptr(), checks.as_ptr()))
        });
        match text.filter(|text| text != b"OK") {
            Some(text) => Err(Error::Exact(String::from_utf8_lossy(&text).trim_end().to_owned().into())),
            None => Ok(()),
        }
    }

    /// Whether a write that needs new memory may go ahead.
    #[inline]
    pub fn check_memory(&self, flags: Flags) -> Result<()> {
        // A server that evicts hovers around its limit, and is out of memory only when eviction has failed.
        if flags.over_maxmemory() && (!flags.evicts() || self.probe(AS_NEEDING_MEMORY).is_err()) {
            return Err(Error::OutOfMemory);
        }
        Ok(())
    }

    /// As [`Self::check_memory`], for an allocation that could by itself go far past the limit.
    pub fn check_room_for(&self, bytes: u64, value_bytes: u64) -> Result<()> {
        const LARGE: u64 = 64 * 1024;
        let flags = self.flags();
        self.check_memory(flags)?;
        if bytes < LARGE || !flags.has_maxmemory() {
            return Ok(());
        }
        let [limit, used, uncounted, evictable] = self.figures(
            c"memory",
            [c"maxmemory", c"used_memory", c"mem_not_counted_for_evict", c"used_memory_dataset"],
        );
        let used = used.saturating_sub(uncounted);
        let needed = if flags.evicts() { used.saturating_sub(evictable) + value_bytes } else { used + bytes };
        if needed > limit { Err(Error::OutOfMemory) } else { Ok(()) }
    }

    /// The reply of `CLUSTER NODES`, unless this is no cluster or the command was renamed.
    pub fn cluster_nodes(&self) -> Option<Vec<u8>> {
        // SAFETY: the format takes the one C string that follows it.
        let call = || unsafe {
            take_text(api!(RedisModule_Call)(self.0, c"CLUSTER".as_ptr(), c"c".as_ptr(), c"NODES".as_ptr()))
        };
        self.flags().in_cluster().then(call).flatten()
    }

    pub fn maxmemory(&self) -> Option<u64> {
        self.flags().has_maxmemory().then(|| self.figures(c"memory", [c"maxmemory"])[0])
    }

    pub(super) fn figures<const N: usize>(&self, section: &CStr, names: [&CStr; N]) -> [u64; N] {
        // SAFETY: the figures are read before the section is freed, and the error pointer is optional.
        unsafe {
            let info = api!(RedisModule_GetServerInfo)(self.0, section.as_ptr());
            let read = api!(RedisModule_ServerInfoGetFieldUnsigned);
            let figures = names.map(|name| read(info, name.as_ptr(), null_mut()));
            api!(RedisModule_FreeServerInfo)(self.0, info);
            figures
        }
    }

    /// The server checks for a pause, a full disk and too few replicas before a write command, but not before
    /// a timer. A replicated write during a pause fails an assertion and ends the server.
    pub fn check_timer_may_write(&self) -> Result<()> {
        if server::is_paused() {
            return Err(Error::Paused);
        }
        self.probe(AS_A_WRITE)
    }
}

impl Keyspace<'_> {
    /// Whether a timer may answer for this key. To a module, a migrated key looks like a deleted one.
    pub fn check_key_is_served(&mut self, key: &Str) -> Result<()> {
        let (ctx, flags) = (self.ctx(), self.ctx().flags());
        // SAFETY: the format takes the one string that follows it. In a cluster the server refuses the call,
        // without a reply, if the slot is gone or is moving and lacks the key.
        let probe = || unsafe {
            take_text(api!(RedisModule_Call)(ctx.0, KEY_PROBE_COMMAND.as_ptr(), c"s".as_ptr(), key.raw()))
        };
        if flags.is_primary() && (!flags.in_cluster() || probing(probe).is_some()) {
            Ok(())
        } else {
            Err(Error::KeyMoved)
        }
    }
}
