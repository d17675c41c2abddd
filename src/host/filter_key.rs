//! A filter's key. Writes are replicated under names that only cacheguard has, never as `BF.*`.

use std::ffi::CStr;

use redis_module::raw;

use super::key::{Holds, Key};
use super::{Access, Ctx, Str};
use crate::domain::bloom::{Filter, dump};
use crate::domain::error::{Error, Result};
use crate::domain::gate::{self, Verdict};

pub const LOAD_COMMAND: &CStr = c"cache.bf.loadchunk";
pub const ADD_COMMAND: &CStr = c"cache.bf.madd";
pub const READY_COMMAND: &CStr = c"cache.bf.ready";
pub const UNREADY_COMMAND: &CStr = c"cache.bf.unready";

pub struct FilterKey<'a> {
    ctx: &'a Ctx,
    name: &'a Str,
    key: Key<'a>,
    /// What was written, announced once the key is closed.
    events: Vec<(i32, &'static CStr)>,
}

impl<'a> FilterKey<'a> {
    pub fn open(ctx: &'a Ctx, name: &'a Str, access: Access) -> Self {
        Self { ctx, name, key: Key::open(ctx, name, access), events: Vec::new() }
    }

    /// Runs `write` on the open key, and then announces whatever it published, even if it failed later.
    pub fn write<T>(ctx: &'a Ctx, name: &'a Str, write: impl FnOnce(&mut Self) -> T) -> T {
        let mut key = Self::open(ctx, name, Access::Write);
        let result = write(&mut key);
        drop(key.key);
        if !key.events.is_empty() {
            ctx.announce(name, &key.events);
        }
        result
    }

    pub fn filter(&self) -> Result<Option<&Filter>> {
        match self.key.holds()? {
            Holds::Module(filter) => Ok(Some(filter)),
            Holds::Nothing => Ok(None),
            Holds::String => Err(Error::WrongType),
        }
    }

    pub fn filter_mut(&mut self) -> Result<Option<&mut Filter>> {
        self.filter()?;
        Ok(self.key.value_mut())
    }

    /// Asks the key as a gate, which may also be a bitmap.
    pub fn verdict(&self, item: &[u8]) -> Result<Verdict> {
        match self.key.holds::<Filter>()? {
            Holds::Module(filter) => Ok(filter.verdict(item)),
            Holds::String => gate::ask_bitmap(self.key.string_bytes(), item),
            Holds::Nothing => Ok(Verdict::Unready),
        }
    }

    pub fn create(&mut self, filter: Filter) {
        self.publish_chunk(dump::HEADER_ITERATOR, &filter.header());
        self.key.set_value(filter);
    }

    pub fn publish_chunk(&mut self, iterator: i64, data: &[u8]) {
        // SAFETY: the format takes the string, the integer and the buffer with its length that follow it.
        unsafe {
            let (command, name) = (LOAD_COMMAND.as_ptr(), self.name.raw());
            api!(RedisModule_Replicate)(
                self.ctx.0,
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
            let (replicate, name) = (api!(RedisModule_Replicate), self.name.raw());
            replicate(self.ctx.0, command.as_ptr(), c"sv".as_ptr(), name, arguments.as_ptr(), arguments.len())
        };
        self.events.push((raw::REDISMODULE_NOTIFY_MODULE, event));
    }
}
