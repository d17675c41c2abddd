//! An entry behind the one pointer that the server keeps for it.
//!
//! An entry that is only a value is kept as that value's block, and the pointer's lowest bit says so. Any other is
//! boxed. Going from one form to the other copies none of the value, once it has room for its tags. Either keeps the hash of its key's name.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr;

use cacheguard_core::cache::entry::Entry;
use cacheguard_core::cache::value::{NAME_PLACE, Value};
use cacheguard_core::plain::names::NameHash;

use super::processor;

const IS_BLOCK: usize = 1;

pub(super) struct Boxed {
    pub entry: Entry,
    name: Option<NameHash>,
}

/// # Safety
/// As [`block`].
unsafe fn place_of_name(raw: *mut c_void) -> *mut Option<NameHash> {
    // SAFETY: both forms have room for it.
    unsafe {
        if is_boxed(raw) {
            &raw mut (*raw.cast::<Boxed>()).name
        } else {
            raw.map_addr(|address| address & !IS_BLOCK).byte_add(NAME_PLACE).cast()
        }
    }
}

/// # Safety
/// As [`block`].
pub(super) unsafe fn name(raw: *mut c_void) -> Option<NameHash> {
    // SAFETY: any four bytes are a valid hash or none.
    unsafe { place_of_name(raw).read_unaligned() }
}

/// # Safety
/// As [`block`], and it is not lent.
pub(super) unsafe fn replace_name(raw: *mut c_void, new: Option<NameHash>) -> Option<NameHash> {
    // SAFETY: nothing else refers to it.
    unsafe {
        let old = name(raw);
        place_of_name(raw).write_unaligned(new);
        old
    }
}

pub(super) fn into_raw(entry: Entry) -> *mut c_void {
    let entry = match entry {
        Entry::Value(value, tagging) => match value.into_block(tagging) {
            Ok(block) if block.as_ptr().addr() & IS_BLOCK == 0 => {
                return Box::into_raw(block).cast::<c_void>().map_addr(|address| address | IS_BLOCK);
            }
            Ok(block) => Entry::Value(Value::from_block(block).0, tagging),
            Err(value) => Entry::Value(value, tagging),
        },
        other => other,
    };
    Box::into_raw(Box::new(Boxed { entry, name: None })).cast()
}

/// Asks the processor for its header and a short value at once. Past its end that does no harm.
#[inline(always)]
pub(super) fn prefetch(raw: *mut c_void) {
    [0, 64, 127].into_iter().for_each(|offset| processor::prefetch_at(raw.cast::<u8>().wrapping_add(offset)));
}

#[inline]
pub(super) fn is_boxed(raw: *mut c_void) -> bool {
    raw.addr() & IS_BLOCK == 0
}

/// # Safety
/// `raw` came from [`into_raw`], and has not been freed. The same holds for every function here that takes one.
#[inline]
unsafe fn block(raw: *mut c_void) -> Option<*mut [u8]> {
    let start = raw.map_addr(|address| address & !IS_BLOCK).cast::<u8>();
    (!is_boxed(raw)).then(|| {
        // SAFETY: a block starts with its length.
        ptr::slice_from_raw_parts_mut(
            start,
            Value::length_of_block(unsafe { start.cast::<[u8; 4]>().read() }),
        )
    })
}

/// # Safety
/// As [`block`], and the result is the only owner.
#[inline]
pub(super) unsafe fn from_raw(raw: *mut c_void) -> Entry {
    // SAFETY: each form is taken back as the box that it was.
    unsafe {
        match block(raw) {
            Some(block) => {
                let (value, tagging) = Value::from_block(Box::from_raw(block));
                Entry::Value(value, tagging)
            }
            None => Box::from_raw(raw.cast::<Boxed>()).entry,
        }
    }
}

/// Makes a miss of it, without moving it.
///
/// # Safety
/// As [`block`], and it is not lent.
pub(super) unsafe fn end_in_place(raw: *mut c_void) {
    // SAFETY: nothing else refers to it.
    unsafe {
        match block(raw) {
            Some(block) => Value::end_block(&mut *block),
            None => (*raw.cast::<Boxed>()).entry.vacate(),
        }
    }
}

/// An entry that the server still owns.
pub(super) struct Lent(ManuallyDrop<Entry>);

impl Lent {
    /// # Safety
    /// As [`block`], and the entry is neither changed nor freed while the result is in use.
    #[inline]
    pub unsafe fn new(raw: *mut c_void) -> Self {
        // SAFETY: the result is a second owner in name only, since it is never dropped or changed.
        Self(ManuallyDrop::new(unsafe {
            if is_boxed(raw) { ptr::read(&raw const (*raw.cast::<Boxed>()).entry) } else { from_raw(raw) }
        }))
    }
}

impl Deref for Lent {
    type Target = Entry;

    #[inline]
    fn deref(&self) -> &Entry {
        &self.0
    }
}
