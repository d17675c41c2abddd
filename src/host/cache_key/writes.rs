//! Each write here stores, replicates its effect and raises its event, so none can be left out.

use cacheguard_core::cache::entry::Entry;
use cacheguard_core::cache::update::{self, Event, Update};
use cacheguard_core::cache::value::{Life, Value};
use cacheguard_core::tags::label::{Label, UNCHANGED_LABEL};
use cacheguard_core::tags::registry::Tagging;
use cacheguard_core::time::Time;
use redis_module::raw;

use super::{CacheKey, Held};
use crate::host::key::Key;
use crate::host::replication::replicate_update;
use crate::host::settings::LATE_FILL_MS;
use crate::host::tags::{self, TAGS};
use crate::host::{Str, Write};

/// A key whose entry, if it had one, has been taken out of it for a write.
struct Writing<'a> {
    key: Key<'a, Write>,
    had_entry: bool,
    old_tagging: Option<Tagging>,
}

impl<'a> CacheKey<'a, Write> {
    /// Leaves a vacant entry in the key meanwhile, so that even a panic can't leave it with a freed one.
    fn take_entry(self) -> (Writing<'a>, Option<Entry>) {
        let (had_entry, old_tagging) = (self.entry().is_some(), self.tagging());
        let Self { mut key, held } = self;
        let caught_up = if let Held::CaughtUp(entry) = held { Some(*entry) } else { None };
        let stored = had_entry.then(|| key.replace_value(Entry::VACANT)).flatten();
        (Writing { key, had_entry, old_tagging }, caught_up.or(stored))
    }

    pub fn delete(self) {
        self.key.delete();
    }

    pub fn expire_string_at(self, time: Time) {
        if time != Time::NEVER || self.key.expires() != Time::NEVER {
            self.key.expire_at(time);
        }
    }

    pub fn set_string(self, value: &Str, expires: Time) {
        self.key.overwrite(value, expires);
    }

    /// `value` is the entry's value, if it has one, as the client sent it.
    pub fn set_entry(self, event: Event, mut entry: Entry, value: Option<&Str>, label: Option<&Label>) {
        let writing =
            Writing { had_entry: self.entry().is_some(), old_tagging: self.tagging(), key: self.key };
        entry.set_tagging(label.map(|label| writing.join(label)));
        writing.publish(event, entry, value, label);
    }

    /// Changes the key as an entry, which a string becomes first.
    pub fn edit(self, event: Event, edit: impl FnOnce(&mut Entry)) {
        self.edit_if(event, |entry| {
            edit(entry);
            true
        });
    }

    /// As [`Self::edit`], where `edit` returns whether it changed anything.
    pub fn edit_if(self, event: Event, edit: impl FnOnce(&mut Entry) -> bool) -> bool {
        let expires = self.key.expires();
        let (mut writing, entry) = self.take_entry();
        let of_string =
            |bytes: Option<&[u8]>| bytes.map_or(Entry::VACANT, |bytes| Entry::value(bytes, expires, expires));
        let Some(mut entry) = entry.or_else(|| writing.key.string().ok().map(of_string)) else {
            return false;
        };
        if !edit(&mut entry) {
            if writing.had_entry {
                writing.store(entry);
            }
            return false;
        }
        // The key's TTL is about to be set from the entry, which mustn't undo an earlier `EXPIRE`. Only
        // `CACHE.EXPIREJ` asks for a longer life.
        if event != Event::Expire {
            entry.cut_short(expires);
        }
        writing.publish(event, entry, None, None);
        true
    }

    /// Repeats the write of a primary, or of the node that a slot is being taken over from.
    pub fn apply(self, update: Update, value: Option<&Str>) {
        let (ctx, Update { event, expires, entry, label }) = (self.key.ctx, update);
        let (mut writing, mut held) = self.take_entry();
        let take_value = || match &mut held {
            Some(held) => held.value_mut().map(|value| std::mem::replace(value, Value::new(b"", Life::OVER))),
            None => writing.key.string().ok().flatten().map(|bytes| Value::new(bytes, Life::OVER)),
        };
        let merged = update::merge(entry, value.map(Str::bytes), take_value);
        let mut entry = merged.map(|entry| writing.tagged(entry, label.as_ref())).or(held);
        match (entry.as_mut().filter(|entry| entry.tagging().is_some()), &label) {
            (Some(entry), Some(sent)) if ctx.flags().is_import() => {
                // The sender may not have heard of an invalidation that this node has. Replicas get the outcome.
                if let Some(caught_up) = tags::caught_up(ctx, entry) {
                    *entry = caught_up;
                }
                TAGS.with(ctx, |tags| tags.screen(ctx.db(), entry));
                let update = tags::with_label(ctx, entry, |label| {
                    let label = label.map(|label| Label { is_unswept: label.is_unswept, ..sent.clone() });
                    Update::encode(event, expires, entry, label.as_ref())
                });
                replicate_update(&writing.key, &update, value);
            }
            (entry, _) => {
                if let Some((tagging, label)) = entry.and_then(|entry| entry.tagging()).zip(label) {
                    TAGS.with(ctx, |tags| match label.is_unswept {
                        true => tags.registry.mark_unswept(tagging),
                        false => tags.registry.mark_swept(tagging),
                    });
                }
                ctx.replicate_verbatim();
            }
        }
        entry.into_iter().for_each(|entry| writing.store(entry));
        if !writing.key.is_empty() {
            writing.key.set_expires(expires);
        }
        writing.announce(event);
    }
}

impl Writing<'_> {
    fn join(&self, label: &Label) -> Tagging {
        TAGS.with(self.key.ctx, |tags| tags.registry.join(self.key.ctx.db(), self.key.name.bytes(), label))
    }

    /// Gives a replicated entry the tags that came with it, or those that the key had.
    fn tagged(&self, mut entry: Entry, label: Option<&Label>) -> Entry {
        match (label, self.old_tagging) {
            (None, _) => {}
            (Some(label), _) if !label.tags.is_empty() => entry.set_tagging(Some(self.join(label))),
            (Some(_), Some(old)) => entry.set_tagging(Some(old)),
            (Some(_), None) => entry.vacate(),
        }
        entry
    }

    fn store(&mut self, entry: Entry) {
        tags::release(self.key.ctx, self.old_tagging, entry.tagging());
        if self.had_entry { drop(self.key.replace_value(entry)) } else { self.key.set_value(entry) }
    }

    /// `value` and `label` are given if they are new.
    fn publish(mut self, event: Event, entry: Entry, value: Option<&Str>, label: Option<&Label>) {
        let (ctx, expires, tagging) = (self.key.ctx, entry.expires(LATE_FILL_MS.millis()), entry.tagging());
        let label = label.or(tagging.map(|_| UNCHANGED_LABEL));
        let update = ctx.must_replicate().then(|| Update::encode(event, expires, &entry, label));
        if let Some(tagging) = tagging {
            TAGS.with(ctx, |tags| tags.registry.mark_swept(tagging));
        }
        self.store(entry);
        self.key.set_expires(expires);
        update.inspect(|update| replicate_update(&self.key, update, value));
        self.announce(event);
    }

    fn announce(self, event: Event) {
        self.key.announce(&[(raw::REDISMODULE_NOTIFY_MODULE, event.name())]);
    }
}
