//! Looks through a database for entries whose names aren't known.

use std::ffi::c_void;
use std::ptr::null_mut;

use cacheguard_core::cache::entry::Entry;
use redis_module::raw::{RedisModuleCtx, RedisModuleKey, RedisModuleScanCursor, RedisModuleString};

use super::data_type::DataType;
use super::{Ctx, Keyspace, Str, catch_panic, entry_names};

pub struct Scan(*mut RedisModuleScanCursor);

impl Scan {
    pub fn new() -> Self {
        // SAFETY: the function takes no arguments, and the cursor is freed in `drop`.
        Self(unsafe { api!(RedisModule_ScanCursorCreate)() })
    }

    /// Names the entries among the next few keys of the selected database. Returns whether it has more.
    pub fn step(&mut self, keys: &mut Keyspace) -> bool {
        // SAFETY: the context and the cursor are live, and no key is open, since `keys` is borrowed.
        unsafe { api!(RedisModule_Scan)(keys.ctx().0, self.0, Some(on_key), null_mut()) != 0 }
    }
}

impl Drop for Scan {
    fn drop(&mut self) {
        // SAFETY: the cursor is not used again.
        unsafe { api!(RedisModule_ScanCursorDestroy)(self.0) }
    }
}

unsafe extern "C" fn on_key(
    ctx: *mut RedisModuleCtx,
    name: *mut RedisModuleString,
    key: *mut RedisModuleKey,
    _: *mut c_void,
) {
    // SAFETY: the name and the open key outlive this call. The server gives a null type for any other value.
    catch_panic(|| unsafe {
        let is_entry = api!(RedisModule_ModuleTypeGetType)(key) == Entry::registration().get();
        if let Some(name) = Str::borrowed(name).filter(|_| is_entry) {
            entry_names::add_if_nameless(api!(RedisModule_ModuleTypeGetValue)(key), &Ctx(ctx), name.bytes());
        }
    });
}
