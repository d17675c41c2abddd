//! The Bloom filter as a server type.

use std::ffi::CStr;

use cacheguard_core::bloom::{Filter, dump};
use cacheguard_core::error::FormatError;
use cacheguard_core::relocation::Relocator;

use super::InServer;
use super::data_type::{DataType, Place, Rdb, Registration};
use super::filter_key::LOAD_COMMAND;

static REGISTRATION: Registration = Registration::new();

impl DataType for Filter {
    const NAME: &CStr = c"CGbloom--";

    fn registration() -> &'static Registration {
        &REGISTRATION
    }

    fn save(&self, _: &InServer, out: &mut impl FnMut(&[u8])) {
        out(&self.header());
        for chunk in self.chunks() {
            out(&[chunk.has_arrived.into()]);
            out(chunk.bits);
        }
    }

    fn load(input: &Rdb, _: &Place) -> Result<Self, FormatError> {
        Self::from_stream(&input.next()?, || {
            let has_arrived = input.next()? == [1];
            Ok((input.next()?, has_arrived))
        })
    }

    fn rewrite(&self, _: &InServer, emit: &mut impl FnMut(&CStr, &[&[u8]])) {
        let mut load =
            |iterator: i64, data: &[u8]| emit(LOAD_COMMAND, &[iterator.to_string().as_bytes(), data]);
        load(dump::HEADER_ITERATOR, &self.header());
        self.chunks_to_send().for_each(|chunk| load(chunk.iterator(), &self.sealed(&chunk)));
    }

    fn heap_bytes(&self) -> usize {
        self.heap_bytes()
    }

    fn relocate(&mut self, relocator: &impl Relocator) {
        self.relocate(relocator);
    }

    fn copy_to(&self, _: &Place) -> Option<Self> {
        self.try_clone()
    }
}
