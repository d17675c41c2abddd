//! Writes that leave a string or no key. They replicate, and raise events, as the server's own commands do.
//!
//! The server refuses to replicate a command that `rename-command` has taken away. The effect then travels
//! as `CACHE.SYNCPLAIN`, since a module's command can't be renamed.

use std::ffi::CStr;

use cacheguard_core::time::Time;
use redis_module::raw;

use super::key::{Key, Notice};
use super::replication::PLAIN_COMMAND;
use super::{OK, Str, Write};

pub(super) const DELETED: Notice = (raw::REDISMODULE_NOTIFY_GENERIC, c"del");
const SET: Notice = (raw::REDISMODULE_NOTIFY_STRING, c"set");
const EXPIRE: Notice = (raw::REDISMODULE_NOTIFY_GENERIC, c"expire");
const PERSIST: Notice = (raw::REDISMODULE_NOTIFY_GENERIC, c"persist");

pub(super) fn notices_of_set(expires: Time) -> &'static [Notice] {
    if expires == Time::NEVER { &[SET] } else { &[SET, EXPIRE] }
}

impl Key<'_, Write> {
    /// As `SET`.
    pub fn overwrite(mut self, value: &Str, expires: Time) {
        self.set_string(value, expires);
        if self.ctx.must_replicate() {
            self.replicate_set(value, expires);
        }
        self.announce(notices_of_set(expires));
    }

    pub fn replicate_set(&self, value: &Str, expires: Time) {
        let format = if expires == Time::NEVER { c"ss" } else { c"sscl" };
        // SAFETY: the longer format takes the four arguments that follow it, the shorter the first two.
        let status = unsafe {
            let (replicate, name, value) = (api!(RedisModule_Replicate), self.name.raw(), value.raw());
            replicate(self.ctx.0, c"SET".as_ptr(), format.as_ptr(), name, value, c"PXAT".as_ptr(), expires.0)
        };
        if status != OK {
            self.replicate_despite_renaming(value.bytes(), expires);
        }
    }

    /// As `DEL`.
    pub fn delete(mut self) {
        self.remove();
        if self.ctx.must_replicate() {
            self.replicate_deletion();
        }
        self.announce(&[DELETED]);
    }

    /// As `PEXPIREAT` or `PERSIST`, on a string.
    pub fn expire_at(mut self, time: Time) {
        self.set_expires(time);
        if !self.replicate_expiry(time) {
            self.replicate_despite_renaming(self.string_bytes(), time);
        }
        self.announce(&[if time == Time::NEVER { PERSIST } else { EXPIRE }]);
    }

    /// Returns whether the server has the command.
    pub fn replicate_expiry(&self, time: Time) -> bool {
        let (command, format) = if time == Time::NEVER { (c"PERSIST", c"s") } else { (c"PEXPIREAT", c"sl") };
        // SAFETY: the longer format takes the string and the integer that follow it, the shorter the string.
        unsafe {
            api!(RedisModule_Replicate)(
                self.ctx.0,
                command.as_ptr(),
                format.as_ptr(),
                self.name.raw(),
                time.0,
            ) == OK
        }
    }

    pub fn replicate_deletion(&self) {
        // SAFETY: the format takes the string that follows it.
        let send = |command: &CStr| unsafe {
            api!(RedisModule_Replicate)(self.ctx.0, command.as_ptr(), c"s".as_ptr(), self.name.raw()) == OK
        };
        _ = send(c"DEL") || send(PLAIN_COMMAND);
    }

    fn replicate_despite_renaming(&self, value: &[u8], expires: Time) {
        let (command, name) = (PLAIN_COMMAND.as_ptr(), self.name.raw());
        // SAFETY: the format takes the string, the buffer with its length and the integer that follow it.
        unsafe {
            let replicate = api!(RedisModule_Replicate);
            replicate(self.ctx.0, command, c"sbl".as_ptr(), name, value.as_ptr(), value.len(), expires.0)
        };
    }
}
