//! A cache key. Each write here stores, replicates its effect and raises its event, so none can be left out.

use std::ffi::CStr;

use redis_module::raw;

use super::key::{self, Holds, Key};
use super::settings::LATE_FILL_MS;
use super::{Access, Ctx, Str};
use crate::domain::change::{Change, Event};
use crate::domain::entry::{Entry, KeyState};
use crate::domain::error::Result;
use crate::domain::load::Load;
use crate::domain::time::Time;

/// `CACHE.SYNC key change [value]`
pub const SYNC_COMMAND: &CStr = c"cache.sync";

pub struct CacheKey<'a> {
    ctx: &'a Ctx,
    name: &'a Str,
    key: Key<'a>,
}

/// Starts a value on its way from memory, so that it is there by the time that it is copied into a reply.
#[inline]
fn prefetched(value: &[u8]) -> &[u8] {
    #[cfg(target_arch = "x86_64")]
    for byte in [value.get(63), value.get(127), value.last()].into_iter().flatten() {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has the instruction, which changes nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(byte).cast()) };
    }
    value
}

impl<'a> CacheKey<'a> {
    #[inline]
    pub fn open(ctx: &'a Ctx, name: &'a Str, access: Access) -> Self {
        Self { ctx, name, key: Key::open(ctx, name, access) }
    }

    #[inline]
    pub fn state(&self, now: Time) -> Result<KeyState<'_>> {
        Ok(match self.key.holds::<Entry>()? {
            Holds::String => KeyState::of_string(prefetched(self.key.string_bytes()), self.key.expires()),
            Holds::Module(entry) => entry.state(now),
            Holds::Nothing => KeyState::ABSENT,
        })
    }

    /// The key's leases, if it has any. It fails on a key of an unrelated type.
    pub fn load(&self) -> Result<Option<&Load>> {
        Ok(match self.key.holds::<Entry>()? {
            Holds::Module(entry) => entry.load(),
            Holds::String | Holds::Nothing => None,
        })
    }

    pub fn exists(&self) -> bool {
        !self.key.is_empty()
    }

    pub fn expires(&self) -> Time {
        self.key.expires()
    }

    pub fn is_string(&self) -> bool {
        matches!(self.key.holds::<Entry>(), Ok(Holds::String))
    }

    pub fn delete(self) {
        key::delete(self.ctx, self.name, self.key);
    }

    pub fn expire_string_at(self, time: Time) {
        key::expire_at(self.ctx, self.name, self.key, time);
    }

    pub fn set_string(self, value: &Str, expires: Time) {
        let Self { ctx, name, mut key } = self;
        key.set_string(value, expires);
        drop(key);
        let format = if expires == Time::NEVER { c"ss" } else { c"sscl" };
        // SAFETY: the longer format takes the four arguments that follow it, the shorter the first two.
        unsafe {
            let replicate = api!(RedisModule_Replicate);
            replicate(
                ctx.0,
                c"SET".as_ptr(),
                format.as_ptr(),
                name.raw(),
                value.raw(),
                c"PXAT".as_ptr(),
                expires.0,
            )
        };
        key::announce_set(ctx, name, expires);
    }

    /// `value` is the entry's value, if it has one, as the client sent it.
    pub fn set_entry(mut self, event: Event, entry: Entry, value: Option<&Str>) {
        self.store(entry);
        self.publish(event, value);
    }

    /// Changes the key as an entry, which a string becomes first. `edit` returns whether it changed anything.
    pub fn edit(mut self, event: Event, edit: impl FnOnce(&mut Entry) -> bool) -> bool {
        let changed = self.edit_quietly(edit);
        if changed {
            self.publish(event, None);
        }
        changed
    }

    /// Repeats a primary's write.
    pub fn apply(mut self, change: Change, value: Option<&Str>) {
        let Change { event, expires, mut entry } = change;
        match (&mut entry, value) {
            (Entry::Value(new), None) => drop(self.edit_quietly(|old| {
                let (Entry::Value(old), mut new) = (old, new.clone()) else { return false };
                new.bytes = std::mem::take(&mut old.bytes);
                *old = new;
                true
            })),
            (Entry::Value(new), Some(value)) => {
                new.bytes = value.bytes().into();
                self.store(entry);
            }
            _ => self.store(entry),
        }
        if self.exists() {
            self.key.set_expires(expires);
        }
        self.ctx.replicate_verbatim();
        self.announce(event);
    }

    fn store(&mut self, entry: Entry) {
        match self.key.value_mut() {
            Some(old) => *old = entry,
            None => self.key.set_value(entry),
        }
    }

    fn edit_quietly(&mut self, edit: impl FnOnce(&mut Entry) -> bool) -> bool {
        if let Some(entry) = self.key.value_mut() {
            return edit(entry);
        }
        let mut entry = match self.key.string() {
            Ok(Some(bytes)) => Entry::value(bytes, self.key.expires(), self.key.expires()),
            Ok(None) => Entry::VACANT,
            Err(_) => return false,
        };
        let changed = edit(&mut entry);
        if changed {
            self.key.set_value(entry);
        }
        changed
    }

    fn publish(mut self, event: Event, value: Option<&Str>) {
        let Some(entry) = self.key.value_mut::<Entry>() else { return };
        let expires = entry.expires(LATE_FILL_MS.get());
        let change = Change::encode(event, expires, entry);
        self.key.set_expires(expires);
        let (format, value) = value.map_or((c"sb", std::ptr::null_mut()), |value| (c"sbs", value.raw()));
        // SAFETY: the format takes a string and a buffer with its length, then the value if there is one.
        unsafe {
            let (command, name) = (SYNC_COMMAND.as_ptr(), self.name.raw());
            api!(RedisModule_Replicate)(
                self.ctx.0,
                command,
                format.as_ptr(),
                name,
                change.as_ptr(),
                change.len(),
                value,
            )
        };
        self.announce(event);
    }

    fn announce(self, event: Event) {
        drop(self.key);
        self.ctx.announce(self.name, &[(raw::REDISMODULE_NOTIFY_MODULE, event.name())]);
    }
}
