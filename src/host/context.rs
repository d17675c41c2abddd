//! The context of one call from the server.

use std::ffi::CStr;
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use redis_module::raw::{self, RedisModuleCtx};

use super::{InServer, Str};

/// Made only in callbacks that run under the server's global lock, and only ever lent.
pub struct Ctx(pub(super) *mut RedisModuleCtx);

impl Deref for Ctx {
    type Target = InServer;

    #[inline]
    fn deref(&self) -> &InServer {
        // SAFETY: the result lives no longer than this context.
        unsafe { InServer::assume() }
    }
}

#[derive(Clone, Copy)]
pub struct Flags(u32);

impl Flags {
    fn has(self, flags: u32) -> bool {
        self.0 & flags != 0
    }

    pub fn is_primary(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_MASTER)
    }

    /// The command comes from a primary or the AOF, and has been accepted once already.
    pub fn is_replayed(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_REPLICATED | raw::REDISMODULE_CTX_FLAGS_LOADING)
    }

    pub fn in_transaction(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_MULTI | raw::REDISMODULE_CTX_FLAGS_LUA)
    }

    pub fn in_script(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_LUA)
    }

    /// Of a replayed command: it comes from the node that a slot is being taken over from.
    pub(super) fn is_import(self) -> bool {
        self.is_primary() && !self.has(raw::REDISMODULE_CTX_FLAGS_LOADING)
    }

    pub fn may_block(self) -> bool {
        self.is_primary() && !self.in_transaction() && !self.has(raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING)
    }

    pub fn is_read_only(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_READONLY)
    }

    pub fn evicts(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_EVICT)
    }

    pub(super) fn in_cluster(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_CLUSTER)
    }

    pub(super) fn has_aof(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_AOF)
    }

    pub(super) fn has_maxmemory(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_MAXMEMORY)
    }

    pub(super) fn over_maxmemory(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_OOM)
    }

    pub(super) fn speaks_resp3(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_RESP3)
    }
}

static DETACHED: AtomicPtr<RedisModuleCtx> = AtomicPtr::new(null_mut());

impl InServer {
    /// Without those of a client.
    pub fn server_flags(&self) -> Flags {
        Ctx::detached(self).flags()
    }
}

impl Ctx {
    pub(super) fn keep_detached(&self) {
        // SAFETY: the context is live. The new one is never freed: a module with types can't be unloaded.
        DETACHED.store(unsafe { api!(RedisModule_GetDetachedThreadSafeContext)(self.0) }, Relaxed);
    }

    /// For timers and subscriptions, in callbacks that come without a context.
    pub(super) fn detached(_: &InServer) -> Self {
        Self(DETACHED.load(Relaxed))
    }

    pub fn flags(&self) -> Flags {
        // SAFETY: the context is live.
        Flags(unsafe { api!(RedisModule_GetContextFlags)(self.0) } as u32)
    }

    pub fn db(&self) -> i32 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetSelectedDb)(self.0) }
    }

    pub fn replicate(&self, command: &CStr, text: &Str, numbers: [i64; 4]) {
        let [first, second, third, fourth] = numbers;
        // SAFETY: the format takes the string and the four integers that follow it.
        unsafe {
            let replicate = api!(RedisModule_Replicate);
            replicate(self.0, command.as_ptr(), c"sllll".as_ptr(), text.raw(), first, second, third, fourth)
        };
    }

    pub fn replicate_verbatim(&self) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplicateVerbatim)(self.0) };
    }
}
