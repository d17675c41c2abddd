//! Loading the module.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use redis_module::raw::{self, RedisModuleCtx, RedisModuleString};

use super::events::{self, Hooks};
use super::{Ctx, InServer, Str, data_type, guard, server};
use crate::domain::bloom::Filter;
use crate::domain::cache::entry::Entry;
use crate::domain::error::{Result, invalid};

/// Valkey refuses atomic slot migration unless every module sets this. On Redis the bit may mean something else.
const VALKEY_HANDLES_SLOT_MIGRATION: u32 = 1 << 5;

static CONTEXT: AtomicPtr<RedisModuleCtx> = AtomicPtr::new(null_mut());

/// A context for timers and subscriptions, in callbacks that come without one.
pub(super) fn context(_: &InServer) -> Ctx {
    Ctx(CONTEXT.load(Relaxed))
}

/// Registers the types and subscribes to events: the last step of loading.
pub fn start(ctx: &Ctx, hooks: Hooks) -> Result<()> {
    data_type::register::<Entry>(ctx)?;
    data_type::register::<Filter>(ctx)?;
    // SAFETY: the context is live. The new one is never freed: a module with types can't be unloaded.
    CONTEXT.store(unsafe { api!(RedisModule_GetDetachedThreadSafeContext)(ctx.0) }, Relaxed);
    events::start(ctx, hooks);
    Ok(())
}

const fn version_number() -> c_int {
    const fn part(text: &str) -> c_int {
        match c_int::from_str_radix(text, 10) {
            Ok(number) => number,
            Err(_) => panic!("a version is three numbers"),
        }
    }
    part(env!("CARGO_PKG_VERSION_MAJOR")) * 10_000
        + part(env!("CARGO_PKG_VERSION_MINOR")) * 100
        + part(env!("CARGO_PKG_VERSION_PATCH"))
}

fn load(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    if server::major_version() < 7 {
        return Err(invalid!("it needs Redis 7.0 or later, or Valkey"));
    }
    std::panic::set_hook(Box::new(|panic| {
        server::log_warning(&panic.to_string().escape_debug().to_string())
    }));
    let options = raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
        | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD
        | raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED
        | if server::is_valkey() { VALKEY_HANDLES_SLOT_MIGRATION } else { 0 };
    // SAFETY: the context is live.
    unsafe { api!(RedisModule_SetModuleOptions)(ctx.0, options as c_int) };
    crate::register(ctx, arguments)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn RedisModule_OnLoad(
    ctx: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    const OK: c_int = raw::REDISMODULE_OK as c_int;
    let api_version = raw::REDISMODULE_APIVER_1 as c_int;
    // SAFETY: the server passes the context of loading, and `argc` arguments that outlive this call.
    let loaded = guard(|| unsafe {
        raw::Export_RedisModule_Init(ctx, c"cacheguard".as_ptr(), const { version_number() }, api_version)
            == OK
            && load(&Ctx(ctx), if argc > 0 { Str::slice(argv, argc) } else { &[] })
                .inspect_err(|error| server::log_warning(&format!("not loaded: {}", error.reason())))
                .is_ok()
    });
    if loaded == Some(true) { OK } else { raw::REDISMODULE_ERR as c_int }
}
