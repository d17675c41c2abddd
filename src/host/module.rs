//! Loading the module.

use std::ffi::c_int;

use cacheguard_core::bloom::Filter;
use cacheguard_core::cache::entry::Entry;
use cacheguard_core::error::{Result, invalid};
use redis_module::raw::{self, RedisModuleCtx, RedisModuleString};

use super::blocking::{self, Ticket};
use super::events::{self, Listeners};
use super::{Ctx, InServer, Keyspace, OK, Str, catch_panic, data_type, server, timer};

/// Valkey refuses atomic slot migration unless every module sets this. On Redis the bit may mean something else.
const VALKEY_HANDLES_SLOT_MIGRATION: u32 = 1 << 5;

/// What the server calls besides commands. Only `timer` may write to keys.
pub struct Hooks {
    pub timer: fn(&mut Keyspace),
    pub client_gone: fn(&InServer, Ticket),
    pub listeners: Listeners,
}

type Register = fn(&Ctx, &[Str]) -> Result<()>;

/// Registers the types and subscribes to events: the last step of loading.
pub fn start(ctx: &Ctx, hooks: Hooks) -> Result<()> {
    data_type::register::<Entry>(ctx)?;
    data_type::register::<Filter>(ctx)?;
    ctx.keep_detached();
    timer::start(hooks.timer);
    blocking::start(hooks.client_gone);
    events::start(ctx, hooks.listeners);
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

fn load(ctx: &Ctx, arguments: &[Str], register: Register) -> Result<()> {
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
    register(ctx, arguments)
}

/// Defines the function that the server looks for, which calls `$register`.
macro_rules! export {
    ($register:path) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn RedisModule_OnLoad(
            ctx: *mut redis_module::raw::RedisModuleCtx,
            argv: *mut *mut redis_module::raw::RedisModuleString,
            argc: std::ffi::c_int,
        ) -> std::ffi::c_int {
            // SAFETY: only the server calls this.
            unsafe { $crate::host::module::on_load(ctx, argv, argc, $register) }
        }
    };
}
pub(crate) use export;

/// # Safety
/// The first three are the arguments of `RedisModule_OnLoad`.
pub unsafe fn on_load(
    ctx: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
    register: Register,
) -> c_int {
    let api_version = raw::REDISMODULE_APIVER_1 as c_int;
    // SAFETY: the server passes the context of loading, and `argc` arguments that outlive this call.
    let loaded = catch_panic(|| unsafe {
        raw::Export_RedisModule_Init(ctx, c"cacheguard".as_ptr(), const { version_number() }, api_version)
            == OK
            && load(&Ctx(ctx), if argc > 0 { Str::slice(argv, argc) } else { &[] }, register)
                .inspect_err(|error| server::log_warning(&format!("not loaded: {}", error.reason())))
                .is_ok()
    });
    if loaded == Some(true) { OK } else { raw::REDISMODULE_ERR as c_int }
}
