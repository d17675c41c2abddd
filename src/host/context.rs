//! The context of one call from the server.

use std::ffi::CStr;

use redis_module::raw::{self, RedisModuleCtx};

use super::Str;

pub struct Ctx(pub(super) *mut RedisModuleCtx);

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

    pub fn may_block(self) -> bool {
        self.is_primary() && !self.in_transaction() && !self.has(raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING)
    }

    pub fn evicts(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_EVICT)
    }

    pub(super) fn in_cluster(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_CLUSTER)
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

impl Ctx {
    pub fn flags(&self) -> Flags {
        // SAFETY: the context is live.
        Flags(unsafe { api!(RedisModule_GetContextFlags)(self.0) } as u32)
    }

    pub fn db(&self) -> i32 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetSelectedDb)(self.0) }
    }

    /// For timers. In a command it would move the client to that database.
    pub fn select_db(&self, db: i32) {
        // SAFETY: the context is live, and the server checks the number.
        unsafe { api!(RedisModule_SelectDb)(self.0, db) };
    }

    /// Tells `WATCH`, client tracking and keyspace subscribers of a write. Subscribers can be other modules
    /// that use the key, so no handle to it may be open.
    pub(super) fn announce(&self, key: &Str, events: &[(i32, &CStr)]) {
        // SAFETY: the context and the strings are live.
        unsafe {
            api!(RedisModule_SignalModifiedKey)(self.0, key.raw());
            for (class, event) in events {
                api!(RedisModule_NotifyKeyspaceEvent)(self.0, *class, event.as_ptr(), key.raw());
            }
        }
    }

    pub fn replicate_verbatim(&self) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplicateVerbatim)(self.0) };
    }
}
