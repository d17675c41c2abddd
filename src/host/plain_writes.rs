//! Writes that leave a string or no key. They replicate, and raise events, as the server's own commands do.

use redis_module::raw;

use super::key::{Key, Notice};
use super::{Str, Write};
use crate::domain::time::Time;

pub const DELETED: Notice = (raw::REDISMODULE_NOTIFY_GENERIC, c"del");
const SET: Notice = (raw::REDISMODULE_NOTIFY_STRING, c"set");
const EXPIRE: Notice = (raw::REDISMODULE_NOTIFY_GENERIC, c"expire");

pub fn notices_of_set(expires: Time) -> &'static [Notice] {
    if expires == Time::NEVER { &[SET] } else { &[SET, EXPIRE] }
}

impl Key<'_, Write> {
    /// As `SET`.
    pub fn overwrite(mut self, value: &Str, expires: Time) {
        self.set_string(value, expires);
        let format = if expires == Time::NEVER { c"ss" } else { c"sscl" };
        // SAFETY: the longer format takes the four arguments that follow it, the shorter the first two.
        unsafe {
            let (replicate, name, value) = (api!(RedisModule_Replicate), self.name.raw(), value.raw());
            replicate(self.ctx.0, c"SET".as_ptr(), format.as_ptr(), name, value, c"PXAT".as_ptr(), expires.0)
        };
        self.announce(notices_of_set(expires));
    }

    /// As `DEL`.
    pub fn delete(mut self) {
        self.remove();
        // SAFETY: the format takes the one string that follows it.
        unsafe { api!(RedisModule_Replicate)(self.ctx.0, c"DEL".as_ptr(), c"s".as_ptr(), self.name.raw()) };
        self.announce(&[DELETED]);
    }

    /// As `PEXPIREAT`.
    pub fn expire_at(mut self, time: Time) {
        self.set_expires(time);
        // SAFETY: the format takes the string and the integer that follow it.
        unsafe {
            let replicate = api!(RedisModule_Replicate);
            replicate(self.ctx.0, c"PEXPIREAT".as_ptr(), c"sl".as_ptr(), self.name.raw(), time.0)
        };
        self.announce(&[EXPIRE]);
    }
}
