//! A lock: an ordinary string that holds its owner.

use std::ffi::CStr;

use super::key::{self, Key};
use super::{Access, Ctx, Str};
use crate::domain::error::Result;
use crate::domain::time::Time;

/// `LOCK.SYNC key owner expires fence`: a `SET` that also tells replicas the fencing number.
pub const SYNC_COMMAND: &CStr = c"lock.sync";

pub struct LockKey<'a> {
    ctx: &'a Ctx,
    name: &'a Str,
    key: Key<'a>,
}

impl<'a> LockKey<'a> {
    pub fn open(ctx: &'a Ctx, name: &'a Str, access: Access) -> Self {
        Self { ctx, name, key: Key::open(ctx, name, access) }
    }

    pub fn holder(&self) -> Result<Option<&[u8]>> {
        self.key.string()
    }

    pub fn expires(&self) -> Time {
        self.key.expires()
    }

    pub fn grant(self, owner: &Str, expires: Time, fence: i64) {
        let Self { ctx, name, mut key } = self;
        key.set_string(owner, expires);
        drop(key);
        // SAFETY: the format takes the two strings and two integers that follow it.
        unsafe {
            let replicate = api!(RedisModule_Replicate);
            replicate(
                ctx.0,
                SYNC_COMMAND.as_ptr(),
                c"ssll".as_ptr(),
                name.raw(),
                owner.raw(),
                expires.0,
                fence,
            )
        };
        key::announce_set(ctx, name, expires);
    }

    pub fn extend(self, expires: Time) {
        key::expire_at(self.ctx, self.name, self.key, expires);
    }

    pub fn take_back(self) {
        key::delete(self.ctx, self.name, self.key);
    }

    /// Only for `LOCK.RELEASE`, which has the same effect on any copy of the key. Passing it on as it came
    /// spares the server building a `DEL`, a tenth of the cost of taking and releasing a lock.
    pub fn release(self) {
        let Self { ctx, name, mut key } = self;
        key.delete();
        drop(key);
        ctx.replicate_verbatim();
        key::announce_del(ctx, name);
    }
}
