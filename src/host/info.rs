//! The module's section of `INFO`.

use std::ffi::{CString, c_int};
use std::sync::OnceLock;

use redis_module::raw::RedisModuleInfoCtx;

use super::{Ctx, InServer, catch_panic};

/// Names and numbers only: no text of a user's reaches `INFO`.
pub type Fields = fn(&InServer) -> Vec<(&'static str, String)>;

static FIELDS: OnceLock<Fields> = OnceLock::new();

pub fn register(ctx: &Ctx, fields: Fields) {
    FIELDS.get_or_init(|| fields);
    // SAFETY: the context is live.
    unsafe { api!(RedisModule_RegisterInfoFunc)(ctx.0, Some(on_info)) };
}

unsafe extern "C" fn on_info(info: *mut RedisModuleInfoCtx, for_crash_report: c_int) {
    // A crash report can come from any thread, with the state half changed.
    let Some(fields) = FIELDS.get().filter(|_| for_crash_report == 0) else { return };
    // SAFETY: the context is live, this is no crash report, and the server copies the strings.
    catch_panic(|| unsafe {
        if api!(RedisModule_InfoAddSection)(info, c"".as_ptr()) == redis_module::raw::REDISMODULE_OK as c_int
        {
            for (name, value) in fields(InServer::assume()) {
                let [name, value] =
                    [name.to_owned(), value].map(|text| CString::new(text).unwrap_or_default());
                api!(RedisModule_InfoAddFieldCString)(info, name.as_ptr(), value.as_ptr());
            }
        }
    });
}
