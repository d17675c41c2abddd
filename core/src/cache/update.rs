//! A write to an entry, as replicas and the AOF receive it: `event:u8 expires:i64`, then the entry's header.

use std::ffi::CStr;

use bytes::{Buf, BufMut};

use super::entry::Entry;
use super::entry_format;
use super::value::Value;
use crate::error::FormatError;
use crate::tags::label::Label;
use crate::time::Time;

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

pub struct Update<'a> {
    pub event: Event,
    pub expires: Time,
    /// Without a value's bytes, which are sent only when they are new.
    pub entry: Entry,
    pub label: Option<Label<'a>>,
}

impl<'a> Update<'a> {
    pub fn encode(event: Event, expires: Time, entry: &Entry, label: Option<&Label>) -> Vec<u8> {
        let mut out = Vec::with_capacity(64);
        out.put_u8(event as u8);
        out.put_i64_le(expires.0);
        entry_format::write_header(entry, label, &mut out);
        out
    }

    pub fn decode(mut input: &'a [u8]) -> Result<Self, FormatError> {
        let (event, _) = *EVENTS.get(usize::from(input.try_get_u8()?)).ok_or(FormatError::Damaged)?;
        let expires = entry_format::read_time(&mut input)?;
        let (entry, label) = entry_format::read_header(input)?;
        Ok(Self { event, expires, entry, label })
    }
}

/// What a replica stores when its primary sends the header `sent`.
///
/// A value's bytes are sent only when they are new, and otherwise `take_held` gives up the value that the key
/// holds. If it holds none, as when it has expired here first, there is nothing to store.
pub fn merge(
    mut sent: Entry,
    sent_bytes: Option<&[u8]>,
    take_held: impl FnOnce() -> Option<Value>,
) -> Option<Entry> {
    if let Some(value) = sent.value_mut() {
        let life = value.life();
        *value = sent_bytes.map(|bytes| Value::new(bytes, life)).or_else(take_held)?;
        value.set_life(life);
    }
    Some(sent)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(bytes: &[u8]) -> Entry {
        Entry::value(bytes, Time(5), Time(9))
    }

    #[test]
    fn a_replica_keeps_its_bytes_unless_new_ones_come() {
        let held = || Entry::value(b"held", Time(1), Time(2)).held_value().cloned();
        assert_eq!(merge(value(b""), None, held), Some(value(b"held")));
        assert_eq!(merge(value(b""), Some(b"new"), held), Some(value(b"new")));
        assert_eq!(merge(value(b""), Some(b""), held), Some(value(b"")));
    }

    #[test]
    fn a_header_alone_never_makes_up_a_value() {
        assert_eq!(merge(value(b""), None, || None), None);
        let null = Entry::null(Time(9));
        assert_eq!(merge(null.clone(), None, || None), Some(null));
    }
}
