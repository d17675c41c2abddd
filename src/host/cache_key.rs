//! A cache key. Each write here stores, replicates its effect and raises its event, so none can be left out.

use std::ffi::CStr;

use redis_module::raw;

use super::key::{Holds, Key};
use super::settings::LATE_FILL_MS;
use super::tags::{self, TAGS};
use super::{Str, Write, processor};
use crate::domain::cache::change::{self, Change, Event};
use crate::domain::cache::entry::{Content, Entry, KeyState};
use crate::domain::cache::lag::Lag;
use crate::domain::cache::load::Load;
use crate::domain::cache::value::{Life, Value};
use crate::domain::error::Result;
use crate::domain::tags::label::{Label, UNCHANGED_LABEL};
use crate::domain::tags::registry::Tagging;
use crate::domain::time::Time;

/// `CACHE.SYNC key change [value]`
pub const SYNC_COMMAND: &CStr = c"cache.sync";

pub struct CacheKey<'a, A>(Key<'a, A>);

/// Asks the processor to fetch a value now, so that it is cached by the time that it is copied into a reply.
#[inline]
fn prefetched(value: &[u8]) -> &[u8] {
    [value.get(63), value.get(127), value.last()].into_iter().flatten().for_each(processor::prefetch);
    value
}

pub(super) fn replicate_change(key: &Key<Write>, change: &[u8], value: Option<&Str>) {
    let (format, value) = value.map_or((c"sb", std::ptr::null_mut()), |value| (c"sbs", value.raw()));
    let (ctx, command, name) = (key.ctx.0, SYNC_COMMAND.as_ptr(), key.name.raw());
    // SAFETY: the format takes a string and a buffer with its length, then the value if there is one.
    unsafe {
        api!(RedisModule_Replicate)(ctx, command, format.as_ptr(), name, change.as_ptr(), change.len(), value)
    };
}

impl<'a, A> CacheKey<'a, A> {
    /// Every use of a cache key starts here, so none can miss the invalidation of a tag.
    #[inline(always)]
    pub(super) fn caught_up(mut key: Key<'a, A>) -> Self {
        let ctx = key.ctx;
        if let Some(entry) = tags::may_be_behind(ctx).then(|| key.value_to_catch_up()).flatten() {
            tags::catch_up(ctx, entry);
        }
        Self(key)
    }

    #[inline(always)]
    pub fn state(&self, now: Time) -> Result<KeyState<'_>> {
        Ok(match self.0.holds::<Entry>()? {
            Holds::String => {
                KeyState::of_string(prefetched(self.0.string_bytes()), self.0.existing_expires())
            }
            Holds::Module(entry) => {
                entry.prefetch(processor::prefetch);
                entry.state(now)
            }
            Holds::Nothing => KeyState::ABSENT,
        })
    }

    /// As [`Self::state`], without looking up a string's TTL. A key of another type has nothing.
    #[inline]
    pub fn content(&self, now: Time) -> Content<'_> {
        match self.0.holds::<Entry>() {
            Ok(Holds::String) => KeyState::of_string(prefetched(self.0.string_bytes()), Time::NEVER).content,
            Ok(Holds::Module(entry)) => {
                entry.prefetch(processor::prefetch);
                entry.state(now).content
            }
            Ok(Holds::Nothing) | Err(_) => Content::Nothing,
        }
    }

    /// The key's leases, if it has any. It fails on a key of an unrelated type.
    pub fn load(&self, now: Time) -> Result<Option<&Load>> {
        Ok(match self.0.holds::<Entry>()? {
            Holds::Module(entry) => entry.live_load(now),
            Holds::String | Holds::Nothing => None,
        })
    }

    fn entry(&self) -> Option<&Entry> {
        if let Ok(Holds::Module(entry)) = self.0.holds() { Some(entry) } else { None }
    }

    pub fn tagging(&self) -> Option<Tagging> {
        self.entry()?.tagging()
    }

    /// Its lag, if that has yet to end.
    pub fn lag(&self, now: Time) -> Option<Lag> {
        self.entry()?.lag().filter(|lag| now < lag.until)
    }

    /// Whether it exists, other than to keep a lag or until it is swept.
    pub fn holds_anything(&self, now: Time) -> bool {
        self.exists()
            && !self.entry().is_some_and(|entry| entry.counts_as_missing(now, LATE_FILL_MS.millis()))
    }

    pub fn exists(&self) -> bool {
        !self.0.is_empty()
    }

    /// When the key's value ends, if it has one. `EXPIRE` may have made the key end before its entry does.
    pub fn value_ends(&self, now: Time) -> Option<Time> {
        match self.state(now).ok()?.content {
            Content::Fresh { ends, .. } | Content::Stale { ends, .. } => Some(ends.min(self.0.expires())),
            Content::Null { .. } | Content::Nothing => None,
        }
    }

    pub fn is_string(&self) -> bool {
        matches!(self.0.holds::<Entry>(), Ok(Holds::String))
    }
}

impl CacheKey<'_, Write> {
    pub fn delete(self) {
        self.0.delete();
    }

    pub fn expire_string_at(self, time: Time) {
        if time != Time::NEVER || self.0.expires() != Time::NEVER {
            self.0.expire_at(time);
        }
    }

    pub fn set_string(self, value: &Str, expires: Time) {
        self.0.overwrite(value, expires);
    }

    /// `value` is the entry's value, if it has one, as the client sent it.
    pub fn set_entry(mut self, event: Event, mut entry: Entry, value: Option<&Str>, label: Option<&Label>) {
        entry.set_tagging(label.map(|label| self.join(label)));
        self.store(entry);
        self.publish(event, value, label);
    }

    fn join(&self, label: &Label) -> Tagging {
        TAGS.with(self.0.ctx, |tags| tags.registry.join(self.0.ctx.db(), self.0.name.bytes(), label))
    }

    /// Changes the key as an entry, which a string becomes first.
    pub fn edit(self, event: Event, edit: impl FnOnce(&mut Entry)) {
        self.edit_if(event, |entry| {
            edit(entry);
            true
        });
    }

    /// As [`Self::edit`], where `edit` returns whether it changed anything.
    pub fn edit_if(mut self, event: Event, edit: impl FnOnce(&mut Entry) -> bool) -> bool {
        let expires = self.0.expires();
        let changed = self.edit_quietly(|entry| {
            let changed = edit(entry);
            // The key's TTL is about to be set from the entry, which mustn't undo an earlier `EXPIRE`. Only
            // `CACHE.EXPIREJ` asks for a longer life.
            if changed && event != Event::Expire {
                entry.cut_short(expires);
            }
            changed
        });
        if changed {
            self.publish(event, None, None);
        }
        changed
    }

    /// Repeats the write of a primary, or of the node that a slot is being taken over from.
    pub fn apply(mut self, change: Change, value: Option<&Str>) {
        let Change { event, expires, entry, label } = change;
        let imported = label.as_ref().filter(|_| self.0.ctx.flags().is_import());
        let held = self.tagging();
        if let Some(mut entry) = change::merge(entry, value.map(Str::bytes), || self.take_value()) {
            match (&label, held) {
                (None, _) => {}
                (Some(label), _) if !label.tags.is_empty() => entry.set_tagging(Some(self.join(label))),
                (Some(_), Some(_)) => entry.set_tagging(held),
                (Some(_), None) => entry.vacate(),
            }
            self.store(entry);
        }
        if self.exists() {
            self.0.set_expires(expires);
        }
        match (imported, self.tagging()) {
            (Some(label), Some(_)) => self.screen_import(event, expires, value, label),
            (_, tagging) => {
                if let Some((tagging, label)) = tagging.zip(label) {
                    TAGS.with(self.0.ctx, |tags| match label.is_unswept {
                        true => tags.registry.mark_unswept(tagging),
                        false => tags.registry.mark_swept(tagging),
                    });
                }
                self.0.ctx.replicate_verbatim();
            }
        }
        self.announce(event);
    }

    /// The sender may not have heard of an invalidation that this node has. Replicas get the outcome.
    fn screen_import(&mut self, event: Event, expires: Time, value: Option<&Str>, sent: &Label) {
        let ctx = self.0.ctx;
        let Some(entry) = self.0.value_mut::<Entry>() else { return };
        tags::catch_up(ctx, entry);
        TAGS.with(ctx, |tags| tags.screen(ctx.db(), entry));
        let change = tags::with_label(ctx, entry, |label| {
            let label = label.map(|label| Label { is_unswept: label.is_unswept, ..sent.clone() });
            Change::encode(event, expires, entry, label.as_ref())
        });
        replicate_change(&self.0, &change, value);
    }

    /// The caller replaces what is left.
    fn take_value(&mut self) -> Option<Value> {
        const ENDED: Life = Life { fresh_until: Time(0), ends: Time(0) };
        match self.0.value_mut::<Entry>() {
            Some(entry) => entry.value_mut().map(|value| std::mem::replace(value, Value::new(b"", ENDED))),
            None => self.0.string().ok().flatten().map(|bytes| Value::new(bytes, ENDED)),
        }
    }

    fn store(&mut self, entry: Entry) {
        let (ctx, tagging) = (self.0.ctx, entry.tagging());
        match self.0.value_mut::<Entry>() {
            Some(old) => tags::release(ctx, std::mem::replace(old, entry).tagging(), tagging),
            None => self.0.set_value(entry),
        }
    }

    fn edit_quietly(&mut self, edit: impl FnOnce(&mut Entry) -> bool) -> bool {
        let ctx = self.0.ctx;
        if let Some(entry) = self.0.value_mut::<Entry>() {
            let (tagging, changed) = (entry.tagging(), edit(entry));
            tags::release(ctx, tagging, entry.tagging());
            return changed;
        }
        let mut entry = match self.0.string() {
            Ok(Some(bytes)) => Entry::value(bytes, self.0.expires(), self.0.expires()),
            Ok(None) => Entry::VACANT,
            Err(_) => return false,
        };
        let changed = edit(&mut entry);
        if changed {
            self.0.set_value(entry);
        }
        changed
    }

    /// `value` and `label` are given if they are new.
    fn publish(mut self, event: Event, value: Option<&Str>, label: Option<&Label>) {
        let is_heard = self.0.ctx.must_replicate();
        let Some(entry) = self.0.value_mut::<Entry>() else { return };
        let (expires, tagging) = (entry.expires(LATE_FILL_MS.millis()), entry.tagging());
        let label = label.or(tagging.map(|_| UNCHANGED_LABEL));
        let change = is_heard.then(|| Change::encode(event, expires, entry, label));
        if let Some(tagging) = tagging {
            TAGS.with(self.0.ctx, |tags| tags.registry.mark_swept(tagging));
        }
        self.0.set_expires(expires);
        change.inspect(|change| replicate_change(&self.0, change, value));
        self.announce(event);
    }

    fn announce(self, event: Event) {
        self.0.announce(&[(raw::REDISMODULE_NOTIFY_MODULE, event.name())]);
    }
}
