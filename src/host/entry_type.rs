//! The entry as a server type.

use std::alloc::Layout;
use std::ffi::{CStr, c_void};

use cacheguard_core::cache::entry::Entry;
use cacheguard_core::cache::entry_format;
use cacheguard_core::cache::update::{Event, Update};
use cacheguard_core::cache::value::Value;
use cacheguard_core::error::FormatError;
use cacheguard_core::relocation::Relocator;
use cacheguard_core::tags::label::Label;
use cacheguard_core::time::Time;

use super::data_type::{DataType, Place, Rdb, Registration};
use super::defrag::Defrag;
use super::replication::SYNC_COMMAND;
use super::stored_entry::{self, Boxed, Lent};
use super::tags::{self, TAGS};
use super::{InServer, entry_names, recent};

static REGISTRATION: Registration = Registration::new();

fn received(mut entry: Entry, label: Option<Label>, db: i32, Place { server, key, .. }: &Place) -> Entry {
    match (label, key) {
        (None, _) => {}
        (Some(label), Some(key)) => {
            TAGS.with(server, |tags| tags.receive((db, key.bytes()), &mut entry, &label))
        }
        (Some(_), None) => entry.vacate(),
    }
    entry
}

/// Lends the entry as it is to be stored, caught up, and its label.
fn as_stored<T>(server: &InServer, entry: &Entry, body: impl FnOnce(&Entry, Option<&Label>) -> T) -> T {
    let caught_up = tags::caught_up(server, entry);
    let entry = caught_up.as_ref().unwrap_or(entry);
    tags::with_label(server, entry, |label| body(entry, label.as_ref()))
}

impl DataType for Entry {
    const NAME: &CStr = c"CGentry--";

    #[inline]
    fn registration() -> &'static Registration {
        &REGISTRATION
    }

    fn save(&self, server: &InServer, out: &mut impl FnMut(&[u8])) {
        as_stored(server, self, |entry, label| {
            out(&entry_format::header(entry, label));
            entry.bytes().map(&mut *out);
        });
        if let Some(db) = self.tagging().and_then(|it| TAGS.with(server, |tags| tags.registry.db(it))) {
            out(&db.to_le_bytes());
        }
    }

    fn load(input: &Rdb, place: &Place) -> Result<Self, FormatError> {
        let header = input.next()?;
        let (mut entry, label) = entry_format::read_header(&header)?;
        FormatError::unless(label.as_ref().is_none_or(|label| !label.tags.is_empty()))?;
        if let Some(value) = entry.value_mut() {
            *value = Value::new(&input.next()?, value.life());
        }
        let mut db = place.db;
        if label.is_some() {
            let saved_in = i32::from_le_bytes(input.next()?.try_into().map_err(|_| FormatError::Damaged)?);
            // Under `repl-diskless-load swapdb`, Redis 7.0 and 7.2 say that every key is for database 0.
            if db == 0 && TAGS.with(place.server, |tags| tags.is_syncing) {
                db = saved_in;
            }
        }
        Ok(received(entry, label, db, place))
    }

    fn rewrite(&self, server: &InServer, emit: &mut impl FnMut(&CStr, &[&[u8]])) {
        as_stored(server, self, |entry, label| {
            // The server follows this with the key's TTL.
            let update = Update::encode(Event::Restore, Time::NEVER, entry, label);
            emit(SYNC_COMMAND, &[&*update].into_iter().chain(entry.bytes()).collect::<Vec<_>>());
        });
    }

    fn heap_bytes(&self) -> usize {
        if let Self::Value(value, _) = self {
            value.heap_bytes()
        } else {
            self.heap_bytes() + size_of::<Boxed>() - size_of::<Self>()
        }
    }

    fn relocate(&mut self, relocator: &impl Relocator) {
        self.relocate(relocator);
    }

    fn copy_to(&self, place: &Place) -> Option<Self> {
        let (mut copy, header) =
            as_stored(place.server, self, |entry, label| (entry.clone(), entry_format::header(entry, label)));
        copy.set_tagging(None);
        Some(received(copy, entry_format::read_header(&header).ok()?.1, place.db, place))
    }

    fn into_raw(self) -> *mut c_void {
        stored_entry::into_raw(self)
    }

    unsafe fn from_raw(raw: *mut c_void) -> Self {
        // SAFETY: the caller's promise is the same.
        unsafe { stored_entry::from_raw(raw) }
    }

    unsafe fn lend<R>(raw: *mut c_void, body: impl FnOnce(&Self) -> R) -> R {
        // SAFETY: the caller's promise is the same.
        body(&*unsafe { Lent::new(raw) })
    }

    unsafe fn relocate_raw(raw: *mut c_void, defrag: &Defrag) -> *mut c_void {
        // SAFETY: the caller's promise is the same. Nothing between taking it apart and storing it can panic.
        unsafe {
            if stored_entry::is_boxed(raw) {
                (*raw.cast::<Boxed>()).entry.relocate(defrag);
                return defrag.moved(raw, Layout::new::<Boxed>());
            }
            let name = stored_entry::name(raw);
            let mut entry = Self::from_raw(raw);
            entry.relocate(defrag);
            let moved = entry.into_raw();
            stored_entry::replace_name(moved, name);
            moved
        }
    }

    unsafe fn on_link(raw: *mut c_void, server: &InServer, key: &[u8]) {
        // SAFETY: the caller's promise is the same.
        unsafe { entry_names::add(raw, server, key) }
    }

    unsafe fn on_replace(new: *mut c_void, old: *mut c_void) {
        // SAFETY: the caller's promise is the same.
        unsafe { stored_entry::replace_name(new, stored_entry::name(old)) };
    }

    /// The server doesn't say where a renamed value goes, so its tags could no longer find it.
    unsafe fn on_unlink(raw: *mut c_void, place @ Place { server, .. }: &Place) {
        // SAFETY: the loan is over before the entry is changed.
        unsafe {
            Self::lend(raw, |entry| recent::note_ended_lag(server, entry, || (place.db, place.name())));
            entry_names::note_unlinked(raw, server);
            if let Some(tagging) = Self::lend(raw, Self::tagging) {
                tags::release(server, Some(tagging), None);
                stored_entry::end_in_place(raw);
            }
        }
    }

    unsafe fn on_free(raw: *mut c_void) {
        // SAFETY: the caller's promise is the same.
        let (name, tagging) = unsafe { (stored_entry::name(raw), Self::lend(raw, Self::tagging)) };
        entry_names::note_freed(name);
        tagging.into_iter().for_each(tags::note_freed);
    }
}
