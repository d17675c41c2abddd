//! For the length of one plain command, a string or no key stands in for an entry.
//!
//! Nobody is told of that, and it isn't replicated. Only what the command has changed is, afterwards.

use cacheguard_core::cache::entry::Entry;
use cacheguard_core::plain::view::PlainString;
use cacheguard_core::time::Time;

use super::{CacheKey, Held};
use crate::host::{OwnedStr, Write, tags};

/// An entry that is out of its key. It must be put back or discarded within the same command.
pub struct SetAside {
    entry: Entry,
    key_expires: Time,
    frequency: Option<i64>,
    /// Of the string that stands in for it, if one does.
    string_expires: Option<Time>,
    has_bytes: bool,
}

impl SetAside {
    pub fn stand_in(&self) -> Option<PlainString<'_>> {
        Some(PlainString {
            bytes: if self.has_bytes { self.entry.bytes()? } else { &[] },
            expires: self.string_expires?,
        })
    }
}

impl CacheKey<'_, Write> {
    /// `None` if it holds no entry. Without `has_bytes`, the string is empty.
    pub fn set_aside(self, now: Time, has_bytes: bool) -> Option<SetAside> {
        self.entry()?;
        let string = self
            .as_plain(now)
            .map(|string| (OwnedStr::new(if has_bytes { string.bytes } else { &[] }), string.expires));
        let Self { mut key, held } = self;
        drop(held);
        let (key_expires, frequency) = (key.expires(), key.frequency());
        // So that the server frees a vacant entry, and the tags of the real one stay in their index.
        let entry = key.replace_value(Entry::VACANT)?;
        match &string {
            Some((bytes, expires)) => key.set_string(bytes, *expires),
            None => key.remove(),
        }
        Some(SetAside {
            has_bytes,
            entry,
            key_expires,
            frequency,
            string_expires: string.map(|(_, expires)| expires),
        })
    }

    pub fn put_back(self, aside: SetAside) {
        let Self { mut key, held } = self;
        let was_missing = matches!(held, Held::Nothing);
        key.set_value(aside.entry);
        key.set_expires(aside.key_expires);
        key.set_frequency(aside.frequency.filter(|_| was_missing));
    }

    /// Replicates the string or missing key that a plain command has left. The command itself has announced it.
    pub fn keep_as_it_is(self, discarded: Option<SetAside>) {
        let Self { key, held } = self;
        tags::release(key.ctx, discarded.and_then(|aside| aside.entry.tagging()), None);
        match held {
            _ if !key.ctx.must_replicate() => {}
            Held::String => key.replicate_set(&OwnedStr::new(key.string_bytes()), key.expires()),
            Held::Nothing => key.replicate_deletion(),
            Held::Entry(_) | Held::CaughtUp(_) | Held::Unrelated => {}
        }
    }
}
