//! A write to an entry, as replicas and the AOF receive it: `event:u8 expires:i64`, then the entry's header.

use std::ffi::CStr;

use bytes::{Buf, BufMut};

use super::entry::Entry;
use super::entry_format;
use super::error::FormatError;
use super::time::Time;

/// Names the keyspace event, which a replica raises too. The order is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Restore,
    Lease,
    Abort,
    Extend,
    SetValue,
    SetNull,
    Invalidate,
    Expire,
}

const EVENTS: [(Event, &CStr); 8] = [
    (Event::Restore, c"cache.restore"),
    (Event::Lease, c"cache.lease"),
    (Event::Abort, c"cache.abort"),
    (Event::Extend, c"cache.extend"),
    (Event::SetValue, c"cache.setj"),
    (Event::SetNull, c"cache.setnull"),
    (Event::Invalidate, c"cache.invalidate"),
    (Event::Expire, c"cache.expirej"),
];

impl Event {
    pub fn name(self) -> &'static CStr {
        EVENTS[self as usize].1
    }
}

pub struct Change {
    pub event: Event,
    pub expires: Time,
    /// Without a value's bytes, which are sent only when they are new.
    pub entry: Entry,
}

impl Change {
    pub fn encode(event: Event, expires: Time, entry: &Entry) -> Vec<u8> {
        let mut out = Vec::with_capacity(64);
        out.put_u8(event as u8);
        out.put_i64_le(expires.0);
        entry_format::write_header(entry, &mut out);
        out
    }

    pub fn decode(mut input: &[u8]) -> Result<Self, FormatError> {
        let (event, _) = *EVENTS.get(usize::from(input.try_get_u8()?)).ok_or(FormatError::Damaged)?;
        let expires = entry_format::read_time(&mut input)?;
        Ok(Self { event, expires, entry: entry_format::read_header(input)? })
    }
}
