//! A filter's key. Writes are replicated under names that only cacheguard has, never as `BF.*`.

use std::ffi::CStr;

use redis_module::raw;

use super::key::{Holds, Key, Notice};
use super::{Str, Write};
use crate::domain::bloom::{Filter, dump};
use crate::domain::cache::gate::{self, Verdict};
use crate::domain::error::{Error, Result};

pub const LOAD_COMMAND: &CStr = c"cache.bf.loadchunk";
pub const ADD_COMMAND: &CStr = c"cache.bf.madd";
pub const READY_COMMAND: &CStr = c"cache.bf.ready";
pub const UNREADY_COMMAND: &CStr = c"cache.bf.unready";

pub struct FilterKey<'a, A> {
    key: Key<'a, A>,
    /// What was written, announced once the key is closed.
    events: Vec<Notice>,
}

impl<'a, A> FilterKey<'a, A> {
    pub(super) fn new(key: Key<'a, A>) -> Self {
        Self { key, events: Vec::new() }
    }

    pub fn filter(&self) -> Result<Option<&Filter>> {
        match self.key.holds()? {
            Holds::Module(filter) => Ok(Some(filter)),
            Holds::Nothing => Ok(None),
            Holds::String => Err(Error::WrongType),
        }
    }

    /// Asks the key as a gate, which may also be a bitmap.
    pub fn verdict(&self, item: &[u8]) -> Result<Verdict> {
        match self.key.holds::<Filter>()? {
            Holds::Module(filter) => Ok(filter.verdict(item)),
            Holds::String => gate::ask_bitmap(self.key.string_bytes(), item),
            Holds::Nothing => Ok(Verdict::Unready),
        }
    }
}

impl FilterKey<'_, Write> {
    pub(super) fn close(self) {
        if !self.events.is_empty() {
            self.key.announce(&self.events);
        }
    }

    pub fn filter_mut(&mut self) -> Result<Option<&mut Filter>> {
        self.filter()?;
        Ok(self.key.value_mut())
    }

    pub fn create(&mut self, filter: Filter) {
        self.publish_chunk(dump::HEADER_ITERATOR, &filter.header());
        self.key.set_value(filter);
    }

    pub fn publish_chunk(&mut self, iterator: i64, data: &[u8]) {
        // SAFETY: the format takes the string, the integer and the buffer with its length that follow it.
        unsafe {
            let (command, name) = (LOAD_COMMAND.as_ptr(), self.key.name.raw());
            api!(RedisModule_Replicate)(
                self.key.ctx.0,
                command,
                c"slb".as_ptr(),
                name,
                iterator,
                data.as_ptr(),
                data.len(),
            )
        };
        let event = if iterator == dump::HEADER_ITERATOR { c"cache.bf.reserve" } else { LOAD_COMMAND };
        self.events.push((raw::REDISMODULE_NOTIFY_MODULE, event));
    }

    pub fn publish_added(&mut self, items: &[Str]) {
        self.publish(ADD_COMMAND, items, c"cache.bf.add");
    }

    pub fn set_ready(&mut self, ready: bool) {
        if self.key.value_mut::<Filter>().is_some_and(|filter| filter.set_ready(ready)) {
            let command = if ready { READY_COMMAND } else { UNREADY_COMMAND };
            self.publish(command, &[], command);
        }
    }

    fn publish(&mut self, command: &CStr, arguments: &[Str], event: &'static CStr) {
        // SAFETY: the format takes the string and the vector that follow it; a `Str` is one string pointer.
        unsafe {
            let (replicate, name) = (api!(RedisModule_Replicate), self.key.name.raw());
            replicate(
                self.key.ctx.0,
                command.as_ptr(),
                c"sv".as_ptr(),
                name,
                arguments.as_ptr(),
                arguments.len(),
            )
        };
        self.events.push((raw::REDISMODULE_NOTIFY_MODULE, event));
    }
}
