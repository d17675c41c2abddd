//! The only way to a key.
//!
//! Opening a key a second time can expire it or re-encode its value, which frees what the first handle has
//! lent out. So a handle borrows the one `Keyspace` of its callback mutably, and only one can exist at a time.

use super::cache_key::CacheKey;
use super::filter_key::FilterKey;
use super::key::{Access, Key};
use super::lock_key::LockKey;
use super::{Ctx, Read, Replier, Str, Write};

pub struct Keyspace<'c>(&'c Ctx);

impl<'c> Keyspace<'c> {
    /// # Safety
    /// There is no other for this callback, which is a command or the timer.
    #[inline]
    pub(super) unsafe fn new(ctx: &'c Ctx) -> Self {
        Self(ctx)
    }

    #[inline]
    pub fn ctx(&self) -> &'c Ctx {
        self.0
    }

    /// For the timer. In a command it would move the client to that database. Returns whether there is one.
    pub fn select_db(&mut self, db: i32) -> bool {
        // SAFETY: the context is live, and the server checks the number.
        unsafe { api!(RedisModule_SelectDb)(self.0.0, db) == redis_module::raw::REDISMODULE_OK as i32 }
    }

    #[inline]
    pub fn cache<'a, A: Access>(&'a mut self, name: &'a Str, access: A) -> CacheKey<'a, A> {
        self.cache_while(name, access, || ())
    }

    /// `meanwhile` runs while the processor waits for an entry to come from memory.
    #[inline(always)]
    pub fn cache_while<'a, A: Access>(
        &'a mut self,
        name: &'a Str,
        access: A,
        meanwhile: impl FnOnce(),
    ) -> CacheKey<'a, A> {
        CacheKey::new(Key::open(self.0, name, access), meanwhile)
    }

    pub fn lock<'a, A: Access>(&'a mut self, name: &'a Str, access: A) -> LockKey<'a, A> {
        LockKey(Key::open(self.0, name, access))
    }

    pub fn filter<'a>(&'a mut self, name: &'a Str, access: Read) -> FilterKey<'a, Read> {
        FilterKey::new(Key::open(self.0, name, access))
    }

    /// Runs `write` on the open key, and then announces whatever it changed, even if it failed later.
    pub fn write_filter<T>(&mut self, name: &Str, write: impl FnOnce(&mut FilterKey<Write>) -> T) -> T {
        let mut key = FilterKey::new(Key::open(self.0, name, Write));
        let result = write(&mut key);
        key.close();
        result
    }
}

/// What a command works with.
pub struct Call<'a> {
    pub ctx: &'a Ctx,
    pub keys: Keyspace<'a>,
    pub reply: &'a Replier<'a>,
}
