//! An open key.

use std::marker::PhantomData;

use redis_module::raw::{self, RedisModuleKey};

use super::data_type::DataType;
use super::{Ctx, Str};
use crate::domain::error::{Error, Result};
use crate::domain::time::Time;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// As a client's read: it counts in the keyspace statistics and for eviction.
    Read,
    /// A look that doesn't count for eviction nor, after Redis 7.0, in the keyspace statistics.
    Peek,
    Write,
}

pub(super) enum Holds<'a, T> {
    Nothing,
    String,
    Module(&'a T),
}

/// What it lends is valid while it is open, provided that the key is not opened a second time meanwhile.
pub(super) struct Key<'a> {
    /// Null for a missing key that was opened for reading; the server's readers accept that.
    handle: *mut RedisModuleKey,
    context: PhantomData<&'a Ctx>,
}

impl<'a> Key<'a> {
    #[inline]
    pub fn open(ctx: &'a Ctx, name: &'a Str, access: Access) -> Self {
        const UNNOTICED: u32 = raw::REDISMODULE_OPEN_KEY_NOTOUCH
            | raw::REDISMODULE_OPEN_KEY_NONOTIFY
            | raw::REDISMODULE_OPEN_KEY_NOSTATS;
        let mode = match access {
            Access::Read => raw::REDISMODULE_READ,
            Access::Peek => raw::REDISMODULE_READ | UNNOTICED,
            Access::Write => raw::REDISMODULE_READ | raw::REDISMODULE_WRITE,
        };
        // SAFETY: the context and the name are live.
        let handle = unsafe { api!(RedisModule_OpenKey)(ctx.0, name.raw(), mode as i32) };
        Self { handle, context: PhantomData }
    }

    #[inline]
    fn kind(&self) -> isize {
        // SAFETY: the handle is open or null.
        unsafe { api!(RedisModule_KeyType)(self.handle) as isize }
    }

    pub fn is_empty(&self) -> bool {
        self.kind() == raw::REDISMODULE_KEYTYPE_EMPTY
    }

    /// Any other type is an error.
    #[inline]
    pub fn holds<T: DataType>(&self) -> Result<Holds<'_, T>> {
        match self.kind() {
            raw::REDISMODULE_KEYTYPE_STRING => Ok(Holds::String),
            raw::REDISMODULE_KEYTYPE_EMPTY => Ok(Holds::Nothing),
            // SAFETY: the value lives while the key is open, and changing it takes `&mut self`.
            _ => unsafe { self.module_value::<T>().as_ref() }.map(Holds::Module).ok_or(Error::WrongType),
        }
    }

    /// Null unless the key holds a `T`.
    fn module_value<T: DataType>(&self) -> *mut T {
        // SAFETY: the handle is open or null; the server gives a null type for anything but a module's value.
        unsafe {
            let is_ours = api!(RedisModule_ModuleTypeGetType)(self.handle) == T::registration().get();
            if is_ours {
                api!(RedisModule_ModuleTypeGetValue)(self.handle).cast()
            } else {
                std::ptr::null_mut()
            }
        }
    }

    pub fn value_mut<T: DataType>(&mut self) -> Option<&mut T> {
        // SAFETY: the value lives while the key is open, and no other key shares it.
        unsafe { self.module_value::<T>().as_mut() }
    }

    /// `None` if the key is missing; any other type is an error.
    #[inline]
    pub fn string(&self) -> Result<Option<&[u8]>> {
        match self.kind() {
            raw::REDISMODULE_KEYTYPE_STRING => Ok(Some(self.string_bytes())),
            raw::REDISMODULE_KEYTYPE_EMPTY => Ok(None),
            _ => Err(Error::WrongType),
        }
    }

    /// For a key that is known to hold a string.
    #[inline]
    pub fn string_bytes(&self) -> &[u8] {
        let mut length = 0;
        // SAFETY: the server returns the string's own buffer, or null for another type. It may re-encode the
        // string on the first call, but not on later ones, so earlier slices stay valid.
        unsafe {
            let read = || api!(RedisModule_StringDMA)(self.handle, &mut length, raw::REDISMODULE_READ as i32);
            match (!self.handle.is_null()).then(read).filter(|start| !start.is_null()) {
                Some(start) => std::slice::from_raw_parts(start.cast(), length),
                None => &[],
            }
        }
    }

    #[inline]
    pub fn expires(&self) -> Time {
        // SAFETY: the handle is open.
        let time = (!self.handle.is_null()).then(|| unsafe { api!(RedisModule_GetAbsExpire)(self.handle) });
        time.filter(|time| *time >= 0).map_or(Time::NEVER, Time)
    }

    fn writable(&mut self) -> *mut RedisModuleKey {
        assert!(!self.handle.is_null(), "the key was opened for reading");
        self.handle
    }

    pub fn set_expires(&mut self, time: Time) {
        let time = if time == Time::NEVER { raw::REDISMODULE_NO_EXPIRE.into() } else { time.0 };
        // SAFETY: the handle is open.
        unsafe { api!(RedisModule_SetAbsExpire)(self.writable(), time) };
    }

    pub fn set_string(&mut self, value: &Str, expires: Time) {
        // SAFETY: the handle is open, and the server takes its own reference to the string.
        unsafe { api!(RedisModule_StringSet)(self.writable(), value.raw()) };
        if expires != Time::NEVER {
            self.set_expires(expires);
        }
    }

    /// Clears the TTL.
    pub fn set_value<T: DataType>(&mut self, value: T) {
        let (handle, value) = (self.writable(), Box::into_raw(Box::new(value)));
        // SAFETY: the handle is open, and the type's `free` takes the box back.
        unsafe { api!(RedisModule_ModuleTypeSetValue)(handle, T::registration().get(), value.cast()) };
    }

    pub fn delete(&mut self) {
        // SAFETY: the handle is open.
        unsafe { api!(RedisModule_DeleteKey)(self.writable()) };
    }
}

impl Drop for Key<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the handle is open or null, and is not used again.
        unsafe { api!(RedisModule_CloseKey)(self.handle) }
    }
}

/// Deletes an open key, as `DEL` does.
pub(super) fn delete(ctx: &Ctx, name: &Str, mut key: Key) {
    key.delete();
    drop(key);
    // SAFETY: the format takes the one string that follows it.
    unsafe { api!(RedisModule_Replicate)(ctx.0, c"DEL".as_ptr(), c"s".as_ptr(), name.raw()) };
    announce_del(ctx, name);
}

pub(super) fn announce_del(ctx: &Ctx, name: &Str) {
    ctx.announce(name, &[(raw::REDISMODULE_NOTIFY_GENERIC, c"del")]);
}

/// Gives an open key a new TTL, as `PEXPIREAT` does.
pub(super) fn expire_at(ctx: &Ctx, name: &Str, mut key: Key, time: Time) {
    key.set_expires(time);
    drop(key);
    // SAFETY: the format takes the string and the integer that follow it.
    unsafe { api!(RedisModule_Replicate)(ctx.0, c"PEXPIREAT".as_ptr(), c"sl".as_ptr(), name.raw(), time.0) };
    ctx.announce(name, &[(raw::REDISMODULE_NOTIFY_GENERIC, c"expire")]);
}

/// Raises the events of `SET`.
pub(super) fn announce_set(ctx: &Ctx, name: &Str, expires: Time) {
    let events = [(raw::REDISMODULE_NOTIFY_STRING, c"set"), (raw::REDISMODULE_NOTIFY_GENERIC, c"expire")];
    ctx.announce(name, &events[..if expires == Time::NEVER { 1 } else { 2 }]);
}
