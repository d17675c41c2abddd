//! The entry as a server type.

use std::ffi::CStr;

use super::InServer;
use super::cache_key::SYNC_COMMAND;
use super::data_type::{DataType, Place, Rdb, Registration};
use super::tags::{self, TAGS};
use crate::domain::cache::change::{Change, Event};
use crate::domain::cache::entry::Entry;
use crate::domain::cache::entry_format;
use crate::domain::cache::value::Value;
use crate::domain::error::FormatError;
use crate::domain::relocation::Relocator;
use crate::domain::tags::label::Label;
use crate::domain::time::Time;

static REGISTRATION: Registration = Registration::new();

fn received(mut entry: Entry, label: Option<Label>, Place { server, db, key }: Place) -> Entry {
    match (label, key) {
        (None, _) => {}
        (Some(label), Some(key)) => {
            TAGS.with(server, |tags| tags.receive((db, key.bytes()), &mut entry, &label))
        }
        (Some(_), None) => entry.vacate(),
    }
    entry
}

fn header(server: &InServer, entry: &mut Entry) -> Vec<u8> {
    tags::catch_up(server, entry);
    tags::with_label(server, entry, |label| entry_format::header(entry, label.as_ref()))
}

impl DataType for Entry {
    const NAME: &CStr = c"CGentry--";

    #[inline]
    fn registration() -> &'static Registration {
        &REGISTRATION
    }

    fn save(&mut self, server: &InServer, out: &mut impl FnMut(&[u8])) {
        out(&header(server, self));
        self.bytes().map(&mut *out);
        if let Some(db) = self.tagging().and_then(|it| TAGS.with(server, |tags| tags.registry.db(it))) {
            out(&db.to_le_bytes());
        }
    }

    fn load(input: &Rdb, mut place: Place) -> Result<Self, FormatError> {
        let header = input.next()?;
        let (mut entry, label) = entry_format::read_header(&header)?;
        FormatError::unless(label.as_ref().is_none_or(|label| !label.tags.is_empty()))?;
        if let Some(value) = entry.value_mut() {
            *value = Value::new(&input.next()?, value.life());
        }
        if label.is_some() {
            let saved_in = i32::from_le_bytes(input.next()?.try_into().map_err(|_| FormatError::Damaged)?);
            // Under `repl-diskless-load swapdb`, Redis 7.0 and 7.2 say that every key is for database 0.
            if place.db == 0 && TAGS.with(place.server, |tags| tags.is_syncing) {
                place.db = saved_in;
            }
        }
        Ok(received(entry, label, place))
    }

    fn rewrite(&mut self, server: &InServer, emit: &mut impl FnMut(&CStr, &[&[u8]])) {
        tags::catch_up(server, self);
        // The server follows this with the key's TTL.
        let change = tags::with_label(server, self, |label| {
            Change::encode(Event::Restore, Time::NEVER, self, label.as_ref())
        });
        let arguments: Vec<_> = [&*change].into_iter().chain(self.bytes()).collect();
        emit(SYNC_COMMAND, &arguments);
    }

    fn heap_bytes(&self) -> usize {
        self.heap_bytes()
    }

    fn relocate(&mut self, relocator: &impl Relocator) {
        self.relocate(relocator);
    }

    fn copy_to(&mut self, place: Place) -> Option<Self> {
        let header = header(place.server, self);
        let (_, label) = entry_format::read_header(&header).ok()?;
        let mut copy = self.clone();
        copy.set_tagging(None);
        Some(received(copy, label, place))
    }

    /// The server doesn't say where a renamed value goes, so its tags could no longer find it.
    fn on_unlink(&mut self, server: &InServer) {
        if self.tagging().is_some() {
            tags::catch_up(server, self);
            tags::release(server, self.tagging(), None);
            self.vacate();
        }
    }

    fn on_free(&self) {
        self.tagging().into_iter().for_each(tags::note_freed);
    }
}
