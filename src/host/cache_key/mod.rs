//! A cache key, and what it holds.

mod stand_in;
mod writes;

use cacheguard_core::cache::caps::Caps;
use cacheguard_core::cache::entry::Entry;
use cacheguard_core::cache::load::Load;
use cacheguard_core::cache::state::{Content, KeyState};
use cacheguard_core::error::{Error, Result};
use cacheguard_core::plain::view::{self, PlainString};
use cacheguard_core::tags::label::Label;
use cacheguard_core::tags::registry::Tagging;
use cacheguard_core::time::Time;

use super::key::{Access, Holds, Key};
use super::settings::LATE_FILL_MS;
use super::stored_entry::{self, Lent};
use super::{entry_names, processor, recent, tags};

/// As it was when the key was opened. Every write takes it away first, and ends by closing the key.
enum Held {
    Nothing,
    String,
    Entry(Lent),
    /// In place of an entry that has missed the invalidation of a tag.
    CaughtUp(Box<Entry>),
    Unrelated,
}

pub struct CacheKey<'a, A> {
    key: Key<'a, A>,
    held: Held,
}

/// Asks the processor to fetch a value now, so that it is cached by the time that it is copied into a reply.
#[inline]
fn prefetched(value: &[u8]) -> &[u8] {
    [value.get(63), value.get(127), value.last()].into_iter().flatten().for_each(processor::prefetch);
    value
}

impl<'a, A> CacheKey<'a, A> {
    /// Every use of a cache key starts here, so none can miss the invalidation of a tag.
    #[inline(always)]
    pub(super) fn new(key: Key<'a, A>, meanwhile: impl FnOnce()) -> Self
    where
        A: Access,
    {
        let holds = key.holds::<Entry>();
        if let Ok(Holds::Module(raw)) = holds {
            stored_entry::prefetch(raw);
        }
        meanwhile();
        let held = match holds {
            Ok(Holds::String) => Held::String,
            Ok(Holds::Nothing) => Held::Nothing,
            Ok(Holds::Module(raw)) => {
                // SAFETY: the entry lives while the key is open, and a write ends this loan first.
                let entry = unsafe { Lent::new(raw) };
                if A::WRITES {
                    recent::note_ended_lag(key.ctx, &entry, || (key.ctx.db(), key.name.bytes()));
                }
                tags::caught_up(key.ctx, &entry)
                    .map_or(Held::Entry(entry), |entry| Held::CaughtUp(entry.into()))
            }
            Err(_) => Held::Unrelated,
        };
        Self { key, held }
    }

    #[inline(always)]
    fn entry(&self) -> Option<&Entry> {
        match &self.held {
            Held::Entry(entry) => Some(entry),
            Held::CaughtUp(entry) => Some(entry),
            Held::Nothing | Held::String | Held::Unrelated => None,
        }
    }

    #[inline(always)]
    pub fn state(&self, now: Time) -> Result<KeyState<'_>> {
        match self.held {
            Held::String => {
                Ok(KeyState::of_string(prefetched(self.key.string_bytes()), self.key.existing_expires()))
            }
            Held::Unrelated => Err(Error::WrongType),
            _ => Ok(self.entry().map_or(KeyState::ABSENT, |entry| entry.state(now))),
        }
    }

    /// As [`Self::state`], without looking up a string's TTL. A key of another type has nothing.
    #[inline]
    pub fn content(&self, now: Time) -> Content<'_> {
        match self.held {
            Held::String => KeyState::of_string(prefetched(self.key.string_bytes()), Time::NEVER).content,
            _ => self.entry().map_or(Content::Nothing, |entry| entry.state(now).content),
        }
    }

    /// A string needs no look at the clock.
    #[inline(always)]
    pub fn fresh_value(&self, now: impl FnOnce() -> Time) -> Option<&[u8]> {
        if let Held::String = self.held {
            return Some(prefetched(self.key.string_bytes()));
        }
        self.entry()?.fresh_bytes(now())
    }

    /// The key's leases, if it has any. It fails on a key of an unrelated type.
    pub fn load(&self, now: Time) -> Result<Option<&Load>> {
        match self.held {
            Held::Unrelated => Err(Error::WrongType),
            _ => Ok(self.entry().and_then(|entry| entry.live_load(now))),
        }
    }

    pub fn tagging(&self) -> Option<Tagging> {
        self.entry()?.tagging()
    }

    /// Those of its value or null, sorted.
    pub fn tags(&self, now: Time) -> Vec<Box<[u8]>> {
        let entry = self.entry().filter(|entry| entry.state(now).content != Content::Nothing);
        let copy =
            |label: Option<Label>| label.iter().flat_map(|it| &it.tags).map(|tag| (*tag).into()).collect();
        entry.map_or_else(Vec::new, |entry| tags::with_label(self.key.ctx, entry, copy))
    }

    /// Its lag and its open changes, as far as they have yet to end.
    #[inline]
    pub fn caps(&self, now: Time) -> Caps {
        self.entry()
            .filter(|entry| !entry.caps().is_empty())
            .map(|entry| entry.caps().pending(now))
            .unwrap_or_default()
    }

    pub fn is_suspect(&self) -> bool {
        self.entry().is_some_and(|entry| entry.caps().is_suspect)
    }

    /// Whether it exists, other than to keep a lag or until it is swept.
    pub fn holds_anything(&self, now: Time) -> bool {
        self.exists()
            && !self.entry().is_some_and(|entry| entry.counts_as_missing(now, LATE_FILL_MS.millis()))
    }

    pub fn exists(&self) -> bool {
        !matches!(self.held, Held::Nothing)
    }

    /// When the key's value ends, if it has one. `EXPIRE` may have made the key end before its entry does.
    pub fn value_ends(&self, now: Time) -> Option<Time> {
        match self.state(now).ok()?.content {
            Content::Fresh { ends, .. } | Content::Stale { ends, .. } => Some(ends.min(self.key.expires())),
            Content::Null { .. } | Content::Nothing => None,
        }
    }

    /// What a plain command sees. A key of another type has nothing.
    pub fn as_plain(&self, now: Time) -> Option<PlainString<'_>> {
        view::of(self.content(now), self.key.expires())
    }

    /// Whether `EXISTS` counts it.
    pub fn is_plainly_there(&self, now: Time) -> bool {
        if self.is_entry() { self.as_plain(now).is_some() } else { self.exists() }
    }

    pub fn is_entry(&self) -> bool {
        self.entry().is_some()
    }

    /// For a key to which an entry may have been renamed.
    pub fn learn_name(self) {
        let Self { key, held } = self;
        drop(held);
        if let Ok(Holds::Module(raw)) = key.holds::<Entry>() {
            // SAFETY: the key is open, and its entry is no longer lent.
            unsafe { entry_names::add_if_nameless(raw, key.ctx, key.name.bytes()) };
        }
    }

    pub fn is_string(&self) -> bool {
        matches!(self.held, Held::String)
    }
}
