//! What the server knows about itself: the time, its kind, its memory, and whether it takes a write now.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use redis_module::raw::{self, RedisModuleCallReply};

use super::{Ctx, Flags, Str};
use crate::domain::error::{Error, Result};
use crate::domain::time::Time;

/// A command that does nothing, flagged as a write that needs memory. The module API can't tell whether the
/// server would refuse a write, but it can call this and see.
pub const PROBE_COMMAND: &CStr = c"cache.probe";
static PROBING: AtomicBool = AtomicBool::new(false);

/// The time by which the server judges expiry in this call, where it tells; otherwise the clock.
#[inline]
pub fn now_micros() -> i64 {
    // SAFETY: the function takes no arguments.
    let cached = unsafe { raw::RedisModule_CachedMicroseconds.map(|cached| cached()) };
    cached.unwrap_or_else(|| SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as i64))
}

#[inline]
pub fn now() -> Time {
    Time(now_micros() / 1000)
}

pub fn major_version() -> i32 {
    // SAFETY: the function takes no arguments.
    unsafe { raw::RedisModule_GetServerVersion.map_or(0, |version| version() >> 16) }
}

pub fn is_valkey() -> bool {
    let mut function: *mut c_void = null_mut();
    // SAFETY: the server writes one pointer, and only if it has a function of that name.
    unsafe { api!(RedisModule_GetApi)(c"ValkeyModule_Alloc".as_ptr(), (&raw mut function).cast()) };
    !function.is_null()
}

fn log(level: &CStr, message: &str) {
    let message = CString::new(format!("<cacheguard> {message}")).unwrap_or_default();
    // SAFETY: the format takes the one string that follows it, and no context is needed.
    unsafe { api!(RedisModule_Log)(null_mut(), level.as_ptr(), c"%s".as_ptr(), message.as_ptr()) }
}

pub fn log_notice(message: &str) {
    log(c"notice", message);
}

pub fn log_warning(message: &str) {
    log(c"warning", message);
}

pub fn is_probing() -> bool {
    PROBING.load(Relaxed)
}

/// The text of a reply, or `None` if the call was refused without one.
///
/// # Safety
/// `reply` has just come from `RedisModule_Call`.
unsafe fn take_text(reply: *mut RedisModuleCallReply) -> Option<Vec<u8>> {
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
        PROBING.store(true, Relaxed);
        // SAFETY: the format holds only flags, so no arguments follow.
        let text =
            unsafe { take_text(api!(RedisModule_Call)(self.0, PROBE_COMMAND.as_ptr(), checks.as_ptr())) };
        PROBING.store(false, Relaxed);
        match text.filter(|text| text != b"OK") {
            Some(text) => Err(Error::Exact(String::from_utf8_lossy(&text).trim_end().to_owned().into())),
            None => Ok(()),
        }
    }

    /// Whether a write that needs new memory may go ahead.
    #[inline]
    pub fn check_memory(&self, flags: Flags) -> Result<()> {
        // A server that evicts hovers around its limit, and is out of memory only when eviction has failed.
        if flags.over_maxmemory() && (!flags.evicts() || self.probe(c"ME").is_err()) {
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
        let [limit, used, uncounted, evictable] = self.memory_figures([
            c"maxmemory",
            c"used_memory",
            c"mem_not_counted_for_evict",
            c"used_memory_dataset",
        ]);
        let used = used.saturating_sub(uncounted);
        let needed = if flags.evicts() { used.saturating_sub(evictable) + value_bytes } else { used + bytes };
        if needed > limit { Err(Error::OutOfMemory) } else { Ok(()) }
    }

    fn memory_figures<const N: usize>(&self, names: [&CStr; N]) -> [u64; N] {
        // SAFETY: the figures are read before the section is freed, and the error pointer is optional.
        unsafe {
            let info = api!(RedisModule_GetServerInfo)(self.0, c"memory".as_ptr());
            let read = api!(RedisModule_ServerInfoGetFieldUnsigned);
            let figures = names.map(|name| read(info, name.as_ptr(), null_mut()));
            api!(RedisModule_FreeServerInfo)(self.0, info);
            figures
        }
    }

    /// The checks that the server makes before a write command and not before a timer. A replicated write
    /// during a pause fails an assertion and ends the server.
    pub fn check_timer_may_write(&self) -> Result<()> {
        // SAFETY: the function takes no arguments.
        if unsafe { api!(RedisModule_AvoidReplicaTraffic)() } != 0 {
            return Err(Error::Paused);
        }
        self.probe(c"SE")
    }

    /// Whether a timer may answer for this key. To a module, a migrated key looks like a deleted one.
    pub fn check_key_is_served(&self, key: &Str) -> Result<()> {
        let flags = self.flags();
        // SAFETY: the format takes the one string that follows it.
        let exists = || unsafe {
            take_text(api!(RedisModule_Call)(self.0, c"EXISTS".as_ptr(), c"s".as_ptr(), key.raw()))
        };
        if flags.is_primary() && (!flags.in_cluster() || exists().is_some()) {
            Ok(())
        } else {
            Err(Error::KeyMoved)
        }
    }

    /// Whether the server has seen this client's connection close, and will drop what is sent to it.
    pub(super) fn client_is_closing(&self) -> bool {
        // SAFETY: the format takes the two C strings and the integer that follow it.
        let line = unsafe {
            let id = api!(RedisModule_GetClientId)(self.0) as i64;
            let (list, by_id) = (c"LIST".as_ptr(), c"ID".as_ptr());
            take_text(api!(RedisModule_Call)(self.0, c"CLIENT".as_ptr(), c"ccl".as_ptr(), list, by_id, id))
        };
        let line = line.unwrap_or_default();
        let flags = line.split(|byte| *byte == b' ').find_map(|field| field.strip_prefix(b"flags="));
        flags.is_some_and(|flags| flags.contains(&b'A'))
    }
}
