//! Sees each command before the server looks it up, and can put one of the module's in front of it.
//!
//! It comes without a context, and must not open a key: if that expired the key, Redis 7.0 would crash.

use std::ffi::{CStr, c_int};
use std::ops::RangeInclusive;
use std::ptr::null_mut;

use redis_module::raw::{self, RedisModuleCommandFilter, RedisModuleCommandFilterCtx};

use super::acl::{self, Permission};
use super::clients::ClientId;
use super::{Ctx, InServer, OwnedStr, Shared, Str, catch_panic};

static REGISTERED: Shared<*mut RedisModuleCommandFilter> = Shared::new(null_mut());

pub trait Inspector {
    fn inspect(server: &InServer, command: &mut Incoming);
}

/// A command on its way to the server. It has at least one word.
pub struct Incoming(*mut RedisModuleCommandFilterCtx);

impl Incoming {
    #[inline]
    pub fn length(&self) -> usize {
        // SAFETY: the filter's context is live.
        unsafe { api!(RedisModule_CommandFilterArgsCount)(self.0) as usize }
    }

    #[inline]
    fn string(&self, place: usize) -> Option<Str> {
        // SAFETY: the server gives null past the end, and keeps each word while the filter runs.
        unsafe { Str::borrowed(api!(RedisModule_CommandFilterArgGet)(self.0, place as c_int)) }
    }

    /// Empty past the end.
    #[inline]
    pub fn word(&self, place: usize) -> &[u8] {
        // SAFETY: the bytes are the server's, and outlive the handle that was made for them here.
        self.string(place).map_or(&[], |word| unsafe { &*std::ptr::from_ref(word.bytes()) })
    }

    /// Redis 7.0 doesn't say.
    #[inline]
    pub fn client(&self) -> Option<ClientId> {
        // SAFETY: the filter's context is live.
        unsafe { raw::RedisModule_CommandFilterGetClientId.map(|id| ClientId(id(self.0))) }
    }

    fn strings(&self) -> Vec<Str> {
        (0..self.length()).filter_map(|place| self.string(place)).collect()
    }

    /// Whether the server is known to refuse it, for its sender's login or ACL, in whichever database that is.
    pub fn is_forbidden(&self, server: &InServer) -> bool {
        self.client().is_some_and(|client| is_refused(server, client, &self.strings(), 0..=c_int::MAX))
    }

    pub fn is_allowed(&self, server: &InServer, client: ClientId, db: i32) -> bool {
        !is_refused(server, client, &self.strings(), db..=db)
    }

    pub fn put_in_front(&mut self, command: &CStr) {
        // SAFETY: the filter's context is live, and the server takes the string.
        unsafe {
            api!(RedisModule_CommandFilterArgInsert)(self.0, 0, OwnedStr::new(command.to_bytes()).into_raw())
        };
    }
}

fn is_refused(server: &InServer, client: ClientId, words: &[Str], databases: RangeInclusive<c_int>) -> bool {
    acl::must_log_in(server, client)
        || acl::client_may_run(server, client, words, databases) == Permission::Denied
}

/// The server takes the empty name to match no key pattern, and allows it only to a user that has all keys.
pub fn may_delete_any_key(server: &InServer, client: ClientId, db: i32) -> bool {
    [&b"del"[..], b"unlink"].into_iter().all(|command| {
        let owned = [command, b""].map(OwnedStr::new);
        // SAFETY: `owned` outlives the words.
        let words = Vec::from_iter(owned.iter().filter_map(|word| unsafe { Str::borrowed(word.raw()) }));
        !is_refused(server, client, &words, db..=db)
    })
}

pub fn is_on(server: &InServer) -> bool {
    REGISTERED.with(server, |filter| !filter.is_null())
}

/// While it is off, the server's commands cost nothing extra. It skips those that the module itself calls.
pub fn turn<I: Inspector>(server: &InServer, on: bool) {
    let ctx = Ctx::detached(server);
    // SAFETY: the context lives as long as the module, and a filter is given back once.
    REGISTERED.with(server, |filter| unsafe {
        if on && filter.is_null() {
            let not_own = raw::REDISMODULE_CMDFILTER_NOSELF as c_int;
            *filter = api!(RedisModule_RegisterCommandFilter)(ctx.0, Some(on_command::<I>), not_own);
        } else if !on && !filter.is_null() {
            api!(RedisModule_UnregisterCommandFilter)(ctx.0, std::mem::replace(filter, null_mut()));
        }
    });
}

unsafe extern "C" fn on_command<I: Inspector>(filter: *mut RedisModuleCommandFilterCtx) {
    // SAFETY: filters run under the server's lock.
    catch_panic(|| I::inspect(unsafe { InServer::assume() }, &mut Incoming(filter)));
}
