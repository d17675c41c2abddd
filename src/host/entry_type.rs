//! The entry as a server type.

use std::ffi::CStr;

use super::cache_key::SYNC_COMMAND;
use super::data_type::{DataType, Rdb, Registration};
use crate::domain::cache::change::{Change, Event};
use crate::domain::cache::entry::Entry;
use crate::domain::cache::entry_format;
use crate::domain::error::FormatError;
use crate::domain::relocation::Relocator;
use crate::domain::time::Time;

static REGISTRATION: Registration = Registration::new();

impl DataType for Entry {
    const NAME: &CStr = c"CGentry--";

    #[inline]
    fn registration() -> &'static Registration {
        &REGISTRATION
    }

    fn save(&self, out: &mut impl FnMut(&[u8])) {
        out(&entry_format::header(self));
        self.bytes().map(out);
    }

    fn load(input: &Rdb) -> Result<Self, FormatError> {
        let mut entry = entry_format::read_header(&input.next()?)?;
        if let Some(value) = entry.value_mut() {
            value.bytes = input.next()?.into();
        }
        Ok(entry)
    }

    fn rewrite(&self, emit: &mut impl FnMut(&CStr, &[&[u8]])) {
        // The server follows this with the key's TTL.
        let change = Change::encode(Event::Restore, Time::NEVER, self);
        let arguments: Vec<_> = [&*change].into_iter().chain(self.bytes()).collect();
        emit(SYNC_COMMAND, &arguments);
    }

    fn heap_bytes(&self) -> usize {
        self.heap_bytes()
    }

    fn relocate(&mut self, relocator: &impl Relocator) {
        self.relocate(relocator);
    }

    fn try_clone(&self) -> Option<Self> {
        Some(self.clone())
    }
}
