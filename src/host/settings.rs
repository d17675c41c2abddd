//! The `cacheguard.*` settings. A `loadmodule` argument becomes the setting's default, so `redis.conf` wins.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{from_ref, null_mut};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use cacheguard_core::bloom::sizing::MAX_BYTES;
use cacheguard_core::cache::token::MAX_LEASE;
use cacheguard_core::error::{Quoted, Result, invalid};
use cacheguard_core::lag;
use cacheguard_core::syntax::{load_arguments, setting_text, values};
use cacheguard_core::time::Millis;
use redis_module::raw::{self, RedisModuleString};

use super::{Ctx, InServer, OK, OwnedStr, Shared, Str, catch_panic};

pub struct Number {
    name: &'static CStr,
    value: AtomicI64,
    /// Kept apart because a failed load leaves the library in memory, with the values that it was given.
    default: i64,
    least: i64,
    most: i64,
    flags: u32,
}

const fn number(name: &'static CStr, default: i64, least: i64, most: i64) -> Number {
    Number { name, value: AtomicI64::new(default), default, least, most, flags: 0 }
}

pub static LEASE_MS: Number = number(c"lease-ms", 3000, 1, MAX_LEASE.0);
pub static LEASE_MAX_MS: Number = number(c"lease-max-ms", 600_000, 1, MAX_LEASE.0);
pub static LATE_FILL_MS: Number = number(c"late-fill-ms", 30_000, 0, Millis::LONGEST.0);
pub static JITTER_PERCENT: Number = number(c"jitter-percent", 10, 0, 100);
pub static NULL_MS: Number = number(c"null-ms", 60_000, 1, Millis::LONGEST.0);
pub static NULL_MAX_MS: Number = number(c"null-max-ms", 300_000, 1, Millis::LONGEST.0);
pub static MAX_WAITERS: Number = number(c"max-waiters", 5000, 0, i32::MAX as i64);
pub static BF_MAX_BYTES: Number = Number {
    flags: raw::REDISMODULE_CONFIG_MEMORY,
    ..number(c"bf-max-bytes", 512 << 20, 1, MAX_BYTES as i64)
};
pub static LOAD_RECORDS_MAX_BYTES: Number = Number {
    flags: raw::REDISMODULE_CONFIG_MEMORY,
    ..number(c"load-records-max-bytes", 256 << 20, 1024, i64::MAX)
};
pub static TAG_RECORDS_MAX: Number = number(c"tag-records-max", 50_000, 1, 1_000_000);
pub static INVALIDATION_RECORDS_BYTES: Number = Number {
    flags: raw::REDISMODULE_CONFIG_MEMORY,
    ..number(c"invalidation-records-bytes", 4 << 20, 1024, 1 << 30)
};
pub static SUSPECT_MS: Number = number(c"suspect-ms", 100, 1, lag::LONGEST.0);
/// For tests, which turn the sweep off so that it can't hide a missing wake-up.
pub static SWEEP_MS: Number =
    Number { flags: raw::REDISMODULE_CONFIG_HIDDEN, ..number(c"sweep-ms", 200, 1, Millis::LONGEST.0) };

static NUMBERS: &[&Number] = &[
    &LEASE_MS,
    &LEASE_MAX_MS,
    &LATE_FILL_MS,
    &JITTER_PERCENT,
    &NULL_MS,
    &NULL_MAX_MS,
    &MAX_WAITERS,
    &BF_MAX_BYTES,
    &LOAD_RECORDS_MAX_BYTES,
    &TAG_RECORDS_MAX,
    &INVALIDATION_RECORDS_BYTES,
    &SUSPECT_MS,
    &SWEEP_MS,
];

pub struct Text {
    pub name: &'static CStr,
    pub default: &'static [u8],
    pub is_fixed_at_start: bool,
    pub get: fn(&InServer) -> String,
    pub set: fn(&InServer, &[u8]) -> Result<()>,
}

impl Number {
    #[inline]
    pub fn get(&self) -> i64 {
        self.value.load(Relaxed)
    }

    #[inline]
    pub fn millis(&self) -> Millis {
        Millis(self.get())
    }

    fn parse(&self, text: &[u8]) -> Result<i64> {
        let Self { name, least, most, .. } = self;
        let is_size = self.flags & raw::REDISMODULE_CONFIG_MEMORY != 0;
        let number = if is_size { setting_text::parse_bytes(text) } else { values::parse(text) };
        number
            .filter(|number| (least..=most).contains(&number))
            .ok_or_else(|| invalid!("{name:?} must be a number from {least} to {most}, not {}", Quoted(text)))
    }
}

pub fn register(ctx: &Ctx, arguments: &[Str], texts: &'static [Text]) -> Result<()> {
    let is_public = |number: &&&Number| number.flags & raw::REDISMODULE_CONFIG_HIDDEN == 0;
    let names: Vec<_> =
        NUMBERS.iter().filter(is_public).map(|it| it.name).chain(texts.iter().map(|it| it.name)).collect();
    let given = load_arguments::by_name(arguments, &names)?;
    let mut statuses = Vec::new();
    for &number in NUMBERS {
        let default = given.get(number.name).map_or(Ok(number.default), |text| number.parse(text))?;
        let (name, data) = (number.name.as_ptr(), from_ref(number).cast_mut().cast());
        // SAFETY: the context is that of loading, and the callbacks get back this static `Number`.
        statuses.push(unsafe {
            let (register, Number { flags, least, most, .. }) =
                (api!(RedisModule_RegisterNumericConfig), number);
            register(
                ctx.0,
                name,
                default,
                *flags,
                *least,
                *most,
                Some(get_number),
                Some(set_number),
                None,
                data,
            )
        });
    }
    for text in texts {
        let default = given.get(text.name).map_or(text.default, Vec::as_slice);
        (text.set)(ctx, default).map_err(|error| invalid!("{:?}: {}", text.name, error.reason()))?;
        // In its clean form, so that CONFIG REWRITE sees when the setting still has its default.
        let default = CString::new((text.get)(ctx)).unwrap_or_default();
        let flags = if text.is_fixed_at_start { raw::REDISMODULE_CONFIG_IMMUTABLE } else { 0 };
        let (name, data) = (text.name.as_ptr(), from_ref(text).cast_mut().cast());
        // SAFETY: the context is that of loading, and the callbacks get back this static `Text`.
        statuses.push(unsafe {
            let register = api!(RedisModule_RegisterStringConfig);
            register(ctx.0, name, default.as_ptr(), flags, Some(get_text), Some(set_text), None, data)
        });
    }
    // SAFETY: the context is that of loading.
    if statuses.iter().any(|status| *status != OK) || unsafe { api!(RedisModule_LoadConfigs)(ctx.0) } != OK {
        return Err(invalid!("a cacheguard setting is invalid; the line above names it"));
    }
    Ok(())
}

unsafe extern "C" fn get_number(_: *const c_char, number: *mut c_void) -> i64 {
    // SAFETY: this is the `Number` that was registered.
    unsafe { &*number.cast::<Number>() }.get()
}

unsafe extern "C" fn set_number(
    _: *const c_char,
    value: i64,
    number: *mut c_void,
    _: *mut *mut RedisModuleString,
) -> c_int {
    // SAFETY: this is the `Number` that was registered.
    unsafe { &*number.cast::<Number>() }.value.store(value, Relaxed);
    OK
}

unsafe extern "C" fn get_text(_: *const c_char, text: *mut c_void) -> *mut RedisModuleString {
    /// The server copies the string and leaves it to us, so it is kept until the next one replaces it.
    static LENT: Shared<Option<OwnedStr>> = Shared::new(None);
    // SAFETY: this is the `Text` that was registered, and `CONFIG` runs under the server's lock.
    let (text, server) = unsafe { (&*text.cast::<Text>(), InServer::assume()) };
    let lend = |value: String| LENT.with(server, |lent| lent.insert(OwnedStr::new(value.as_bytes())).raw());
    catch_panic(|| lend((text.get)(server))).unwrap_or(null_mut())
}

unsafe extern "C" fn set_text(
    _: *const c_char,
    value: *mut RedisModuleString,
    text: *mut c_void,
    message: *mut *mut RedisModuleString,
) -> c_int {
    // SAFETY: this is the `Text` that was registered, `CONFIG` runs under the server's lock, the value
    // outlives the call, and the server frees the message.
    let accepted = catch_panic(|| unsafe {
        let (set, value) = ((*text.cast::<Text>()).set, Str::borrowed(value));
        let result = set(InServer::assume(), value.as_ref().map_or(&[], Str::bytes));
        result.map_err(|error| *message = OwnedStr::new(error.reason().as_bytes()).into_raw())
    });
    if accepted == Some(Ok(())) { OK } else { raw::REDISMODULE_ERR as c_int }
}
