//! An open key.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;

use cacheguard_core::error::{Error, Result};
use cacheguard_core::time::Time;
use redis_module::raw::{self, RedisModuleKey};

use super::context::Flags;
use super::data_type::DataType;
use super::{Ctx, Str};

/// How a key is opened. Only a handle opened with [`Write`] has the methods that change a key.
pub trait Access {
    const WRITES: bool = false;

    fn mode(self) -> u32;
}

#[derive(Clone, Copy)]
pub enum Read {
    /// As a client's read: it counts in the keyspace statistics and for eviction.
    Counted,
    /// It doesn't count for eviction nor, after Redis 7.0, in the keyspace statistics.
    Unnoticed,
    /// It counts for eviction, but is no hit or miss of the client's.
    OnTheSide,
    /// A further look by a request that has been counted already.
    Repeated,
}

impl Read {
    /// A replica that takes writes would expire a key for a `Repeated` look, though its primary may yet renew it.
    pub fn uncounted(flags: Flags) -> Self {
        if flags.is_primary() { Self::Repeated } else { Self::Unnoticed }
    }
}

pub struct Write;

impl Access for Read {
    #[inline]
    fn mode(self) -> u32 {
        const UNNOTICED: u32 = raw::REDISMODULE_OPEN_KEY_NOTOUCH
            | raw::REDISMODULE_OPEN_KEY_NONOTIFY
            | raw::REDISMODULE_OPEN_KEY_NOSTATS;
        match self {
            Self::Counted => raw::REDISMODULE_READ,
            Self::Unnoticed => raw::REDISMODULE_READ | UNNOTICED,
            // Redis 7.0 ignores `NOSTATS`, but no server counts a look-up for writing.
            Self::OnTheSide => Write.mode(),
            Self::Repeated => Write.mode() | UNNOTICED,
        }
    }
}

impl Access for Write {
    const WRITES: bool = true;

    #[inline]
    fn mode(self) -> u32 {
        raw::REDISMODULE_READ | raw::REDISMODULE_WRITE
    }
}

/// A keyspace event's class and name.
pub(super) type Notice = (i32, &'static CStr);

pub(super) enum Holds<T> {
    Nothing,
    String,
    Module(T),
}

pub(super) struct Key<'a, A> {
    /// Null for a missing key that was opened for reading; the server's readers accept that.
    handle: *mut RedisModuleKey,
    pub ctx: &'a Ctx,
    pub name: &'a Str,
    access: PhantomData<A>,
}

impl<'a, A> Key<'a, A> {
    /// Only for a `Keyspace`, which sees that one is open at a time.
    #[inline]
    pub fn open(ctx: &'a Ctx, name: &'a Str, access: A) -> Self
    where
        A: Access,
    {
        // SAFETY: the context and the name are live.
        let handle = unsafe { api!(RedisModule_OpenKey)(ctx.0, name.raw(), access.mode() as i32) };
        Self { handle, ctx, name, access: PhantomData }
    }

    #[inline]
    fn kind(&self) -> isize {
        // SAFETY: the handle is open or null.
        unsafe { api!(RedisModule_KeyType)(self.handle) as isize }
    }

    pub fn is_empty(&self) -> bool {
        self.kind() == raw::REDISMODULE_KEYTYPE_EMPTY
    }

    /// With what the server keeps for a `T`, which lives until the key is written or closed. Any other type is an error.
    #[inline]
    pub fn holds<T: DataType>(&self) -> Result<Holds<*mut c_void>> {
        // SAFETY: the handle is open or null; the server gives a null type for anything but a module's value.
        let is_ours =
            || unsafe { api!(RedisModule_ModuleTypeGetType)(self.handle) } == T::registration().get();
        match self.kind() {
            raw::REDISMODULE_KEYTYPE_STRING => Ok(Holds::String),
            raw::REDISMODULE_KEYTYPE_EMPTY => Ok(Holds::Nothing),
            // SAFETY: the handle is open.
            _ if is_ours() => Ok(Holds::Module(unsafe { api!(RedisModule_ModuleTypeGetValue)(self.handle) })),
            _ => Err(Error::WrongType),
        }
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

    pub fn expires(&self) -> Time {
        // Redis 8 crashes if it is asked about a missing key.
        if self.is_empty() { Time::NEVER } else { self.existing_expires() }
    }

    /// For a key that is known to exist, which spares a hit from asking twice.
    #[inline]
    pub fn existing_expires(&self) -> Time {
        // SAFETY: the handle is open, and has a value.
        let time = unsafe { api!(RedisModule_GetAbsExpire)(self.handle) };
        if time >= 0 { Time(time) } else { Time::NEVER }
    }
}

impl Key<'_, Write> {
    /// For a key that holds a `T`. Its TTL stays, and no callback runs.
    pub fn replace_value<T: DataType>(&mut self, value: T) -> Option<T> {
        let (new, mut old) = (value.into_raw(), std::ptr::null_mut());
        // SAFETY: the handle is open. The server gives up its old value if it takes the new one.
        unsafe {
            let status =
                api!(RedisModule_ModuleTypeReplaceValue)(self.handle, T::registration().get(), new, &mut old);
            if status != raw::REDISMODULE_OK as i32 {
                drop(T::from_raw(new));
                return None;
            }
            T::on_replace(new, old);
            Some(T::from_raw(old))
        }
    }

    pub fn set_expires(&mut self, time: Time) {
        let time = if time == Time::NEVER { raw::REDISMODULE_NO_EXPIRE.into() } else { time.0 };
        // SAFETY: the handle is open.
        unsafe { api!(RedisModule_SetAbsExpire)(self.handle, time) };
    }

    /// The module API replaces a value by deleting its key, which forgets how often the key is used. `SET`
    /// doesn't, and under an LFU policy a refresh would make the hottest keys the first to be evicted.
    fn keeping_frequency(&mut self, replace: impl FnOnce(*mut RedisModuleKey)) {
        let frequency = self.frequency();
        replace(self.handle);
        self.set_frequency(frequency);
    }

    /// `None` for a missing key, and under other policies.
    pub fn frequency(&self) -> Option<i64> {
        let mut frequency = -1;
        // SAFETY: the handle is open.
        unsafe { api!(RedisModule_GetLFU)(self.handle, &mut frequency) };
        (frequency >= 0).then_some(frequency)
    }

    pub fn set_frequency(&mut self, frequency: Option<i64>) {
        // SAFETY: the handle is open.
        frequency.map(|frequency| unsafe { api!(RedisModule_SetLFU)(self.handle, frequency) });
    }

    pub fn set_string(&mut self, value: &Str, expires: Time) {
        // SAFETY: the handle is open, and the server takes its own reference to the string.
        self.keeping_frequency(|handle| _ = unsafe { api!(RedisModule_StringSet)(handle, value.raw()) });
        if expires != Time::NEVER {
            self.set_expires(expires);
        }
    }

    /// For a key that holds a string. Returns whether that changed it.
    pub fn set_first_bit(&mut self) -> bool {
        let (mut length, is_empty) = (0, self.string_bytes().is_empty());
        // SAFETY: the handle is open, and nothing borrows the string. The server returns its own buffer, of that length.
        unsafe {
            if is_empty {
                api!(RedisModule_StringTruncate)(self.handle, 1);
            }
            let start =
                api!(RedisModule_StringDMA)(self.handle, &mut length, Write.mode() as i32).cast::<u8>();
            let first = start.as_mut().filter(|first| length > 0 && **first < 0x80);
            first.map(|first| *first |= 0x80).is_some()
        }
    }

    /// Clears the TTL.
    pub fn set_value<T: DataType>(&mut self, value: T) {
        let value = value.into_linked(self.ctx, self.name.bytes());
        self.keeping_frequency(|handle| {
            // SAFETY: the handle is open, and the type's `free` takes the value back.
            unsafe { api!(RedisModule_ModuleTypeSetValue)(handle, T::registration().get(), value) };
        });
    }

    pub fn remove(&mut self) {
        // SAFETY: the handle is open.
        unsafe { api!(RedisModule_DeleteKey)(self.handle) };
    }

    /// Closes the key, and tells `WATCH`, client tracking and keyspace subscribers of a write. It must be
    /// closed first, because a subscriber can be another module that uses the key.
    pub fn announce(self, notices: &[Notice]) {
        let (ctx, name) = (self.ctx.0, self.name.raw());
        drop(self);
        // SAFETY: the context and the strings are live.
        unsafe {
            api!(RedisModule_SignalModifiedKey)(ctx, name);
            for (class, event) in notices {
                api!(RedisModule_NotifyKeyspaceEvent)(ctx, *class, event.as_ptr(), name);
            }
        }
    }
}

impl<A> Drop for Key<'_, A> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the handle is open or null, and is not used again.
        unsafe { api!(RedisModule_CloseKey)(self.handle) }
    }
}
