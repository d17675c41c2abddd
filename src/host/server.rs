//! What the server knows about itself: the time and its kind. Also its log.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use cacheguard_core::recent::clock::{Reading, Tick};
use cacheguard_core::time::{Time, Uptime};
use redis_module::raw;

/// The time by which the server judges expiry in this call, where it tells; otherwise the clock.
#[inline]
pub fn now_micros() -> i64 {
    // SAFETY: the function takes no arguments.
    let cached = unsafe { raw::RedisModule_CachedMicroseconds.map(|cached| cached()) };
    cached.unwrap_or_else(clock_micros)
}

/// Such a server tells its time, and has the key event.
pub fn is_newer_than_7_0() -> bool {
    // SAFETY: it is only read, and was set when the module loaded.
    unsafe { raw::RedisModule_CachedMicroseconds }.is_some()
}

/// The server's own reading where it gives one, since Valkey's follows a step of the system's a moment late.
pub(super) fn clock_micros() -> i64 {
    // SAFETY: the function takes no arguments.
    let own = unsafe { raw::RedisModule_Microseconds.map(|micros| micros()) };
    own.unwrap_or_else(|| SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as i64))
}

#[inline]
pub fn tick() -> Tick {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let elapsed = START.elapsed();
    Tick(elapsed.as_secs() as i64 * 1_000_000 + i64::from(elapsed.subsec_micros()))
}

pub fn uptime() -> Uptime {
    // From 1, so that it is always after `Uptime::AT_ONCE`.
    Uptime(1 + tick().0 / 1000)
}

pub fn read_clocks() -> Reading {
    Reading { before: tick(), wall: clock_micros(), after: tick() }
}

#[inline]
pub fn now() -> Time {
    Time(now_micros() / 1000)
}

/// By `CLIENT PAUSE`, a failover or a shutdown.
#[inline]
pub fn is_paused() -> bool {
    // SAFETY: the function takes no arguments.
    unsafe { api!(RedisModule_AvoidReplicaTraffic)() != 0 }
}

pub fn major_version() -> i32 {
    // SAFETY: the function takes no arguments.
    unsafe { raw::RedisModule_GetServerVersion.map_or(0, |version| version() >> 16) }
}

/// Null if the server's API has none of that name.
pub(super) fn api_function(name: &CStr) -> *mut c_void {
    let mut function: *mut c_void = null_mut();
    // SAFETY: the server writes one pointer, and only if it has a function of that name.
    unsafe { api!(RedisModule_GetApi)(name.as_ptr(), (&raw mut function).cast()) };
    function
}

pub fn is_valkey() -> bool {
    !api_function(c"ValkeyModule_Alloc").is_null()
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
