//! A filter's or a bitmap's key. Writes are replicated under names that only cacheguard has, never as `BF.*`.

use std::ffi::CStr;

use cacheguard_core::bloom::{Filter, dump};
use cacheguard_core::cache::entry::Entry;
use cacheguard_core::cache::update::{Event, Update};
use cacheguard_core::error::{Error, Result};
use cacheguard_core::time::Time;
use redis_module::raw;

use super::key::{Holds, Key, Notice};
use super::plain_writes::notices_of_set;
use super::replication::replicate_update;
use super::{OK, OwnedStr, Str, Write};

pub const LOAD_COMMAND: &CStr = c"cache.bf.loadchunk";
pub const ADD_COMMAND: &CStr = c"cache.bf.madd";
pub const READY_COMMAND: &CStr = c"cache.bf.ready";
pub const UNREADY_COMMAND: &CStr = c"cache.bf.unready";
const ADD_EVENT: &CStr = c"cache.bf.add";

pub enum Gate<'a> {
    Missing,
    Filter(&'a Filter),
    Bitmap(&'a [u8]),
}

pub struct FilterKey<'a, A> {
    key: Key<'a, A>,
    /// What was written, announced once the key is closed.
    events: Vec<Notice>,
    /// One item was added, and nothing else. Unlike a list of events, this takes no allocation.
    has_added_one: bool,
}

impl<'a, A> FilterKey<'a, A> {
    pub(super) fn new(key: Key<'a, A>) -> Self {
        Self { key, events: Vec::new(), has_added_one: false }
    }

    #[inline]
    fn holds(&self) -> Result<Holds<&Filter>> {
        Ok(match self.key.holds::<Filter>()? {
            // SAFETY: a filter is kept boxed, and changing it takes `&mut self`.
            Holds::Module(raw) => Holds::Module(unsafe { &*raw.cast() }),
            Holds::String => Holds::String,
            Holds::Nothing => Holds::Nothing,
        })
    }

    pub fn filter(&self) -> Result<Option<&Filter>> {
        match self.holds()? {
            Holds::Module(filter) => Ok(Some(filter)),
            Holds::Nothing => Ok(None),
            Holds::String => Err(Error::WrongType),
        }
    }

    pub fn gate(&self) -> Result<Gate<'_>> {
        Ok(match self.holds()? {
            Holds::Module(filter) => Gate::Filter(filter),
            Holds::String => Gate::Bitmap(self.key.string_bytes()),
            Holds::Nothing => Gate::Missing,
        })
    }
}

impl FilterKey<'_, Write> {
    pub(super) fn close(self) {
        if self.has_added_one {
            self.key.announce(&[(raw::REDISMODULE_NOTIFY_MODULE, ADD_EVENT)]);
        } else if !self.events.is_empty() {
            self.key.announce(&self.events);
        }
    }

    #[inline]
    pub fn existing_mut(&mut self) -> Option<&mut Filter> {
        let Ok(Holds::Module(raw)) = self.key.holds::<Filter>() else { return None };
        // SAFETY: a filter is kept boxed, and no other key shares it.
        Some(unsafe { &mut *raw.cast() })
    }

    pub fn filter_mut(&mut self) -> Result<Option<&mut Filter>> {
        self.filter()?;
        Ok(self.existing_mut())
    }

    pub fn create(&mut self, filter: Filter) {
        self.publish_chunk(dump::HEADER_ITERATOR, &filter.header());
        self.key.set_value(filter);
    }

    fn replicate_chunk(&self, iterator: i64, data: &[u8]) {
        let (ctx, command, name) = (self.key.ctx.0, LOAD_COMMAND.as_ptr(), self.key.name.raw());
        // SAFETY: the format takes the string, the integer and the buffer with its length that follow it.
        unsafe {
            api!(RedisModule_Replicate)(
                ctx,
                command,
                c"slb".as_ptr(),
                name,
                iterator,
                data.as_ptr(),
                data.len(),
            )
        };
    }

    /// For an add that replicas couldn't repeat, because they would grow the filter differently.
    pub fn publish_whole(&mut self) {
        let Ok(Some(filter)) = self.filter() else { return };
        self.key.replicate_deletion();
        self.replicate_chunk(dump::HEADER_ITERATOR, &filter.header());
        filter
            .chunks_to_send()
            .for_each(|chunk| self.replicate_chunk(chunk.iterator(), &filter.sealed(&chunk)));
        let expires = self.key.expires();
        if expires != Time::NEVER && !self.key.replicate_expiry(expires) {
            // A value's header, without its bytes, finds none to keep in a filter. So it changes only the TTL.
            let update = Update::encode(Event::Expire, expires, &Entry::value(b"", expires, expires), None);
            replicate_update(&self.key, &update, None);
        }
        self.events.push((raw::REDISMODULE_NOTIFY_MODULE, ADD_EVENT));
    }

    pub fn publish_chunk(&mut self, iterator: i64, data: &[u8]) {
        self.replicate_chunk(iterator, data);
        let event = if iterator == dump::HEADER_ITERATOR { c"cache.bf.reserve" } else { LOAD_COMMAND };
        self.events.push((raw::REDISMODULE_NOTIFY_MODULE, event));
    }

    /// The usual add, to a filter that exists and has room. It is the only write before the key is closed.
    #[inline]
    pub fn add_if_room(&mut self, item: &Str) -> Option<bool> {
        let is_new = self.existing_mut()?.add_if_room(item.bytes())?;
        if is_new {
            self.replicate(ADD_COMMAND, std::slice::from_ref(item));
            self.has_added_one = true;
        }
        Some(is_new)
    }

    pub fn publish_added(&mut self, items: &[Str]) {
        self.replicate(ADD_COMMAND, items);
        self.events.push((raw::REDISMODULE_NOTIFY_MODULE, ADD_EVENT));
    }

    pub fn create_bitmap(&mut self) {
        let empty = OwnedStr::new(b"");
        self.key.set_string(&empty, Time::NEVER);
        self.key.replicate_set(&empty, Time::NEVER);
        self.events.extend(notices_of_set(Time::NEVER));
    }

    /// The gate has been marked. That is not replicated, but a bitmap's bit 0 is, as part of its value.
    pub fn note_ready(&mut self) {
        if matches!(self.gate(), Ok(Gate::Bitmap(_))) && self.key.set_first_bit() {
            let (ctx, name) = (self.key.ctx.0, self.key.name.raw());
            // SAFETY: the format takes the string and the two integers that follow it.
            if unsafe {
                api!(RedisModule_Replicate)(ctx, c"SETBIT".as_ptr(), c"sll".as_ptr(), name, 0i64, 1i64)
            } != OK
            {
                self.key.replicate_set(&OwnedStr::new(self.key.string_bytes()), self.key.expires());
            }
            self.events.push((raw::REDISMODULE_NOTIFY_STRING, c"setbit"));
        }
        self.events.push((raw::REDISMODULE_NOTIFY_MODULE, READY_COMMAND));
    }

    /// The filter has refused an add, and so lost its mark: as a gate it would hide a real row.
    pub fn note_unready(&mut self) {
        self.events.push((raw::REDISMODULE_NOTIFY_MODULE, UNREADY_COMMAND));
    }

    fn replicate(&self, command: &CStr, arguments: &[Str]) {
        // SAFETY: the format takes the string and the vector that follow it; a `Str` is one string pointer.
        self.key.ctx.must_replicate().then(|| unsafe {
            let (replicate, name) = (api!(RedisModule_Replicate), self.key.name.raw());
            replicate(
                self.key.ctx.0,
                command.as_ptr(),
                c"sv".as_ptr(),
                name,
                arguments.as_ptr(),
                arguments.len(),
            )
        });
    }
}
