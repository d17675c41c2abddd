//! Copies of values, which waiters' replies need because they are written after the key is closed.

use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Lets the waiters that are answered together share one copy of a value.
#[derive(Default)]
pub struct ValueCopy(Option<(*const [u8], Rc<Copied>)>);

/// A value on its way to waiters.
pub struct Copied(Box<[u8]>);

static COPIED_BYTES: AtomicUsize = AtomicUsize::new(0);

impl Copied {
    pub fn new(value: &[u8]) -> Rc<Self> {
        COPIED_BYTES.fetch_add(value.len(), Relaxed);
        Rc::new(Self(value.into()))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn total_bytes() -> usize {
        COPIED_BYTES.load(Relaxed)
    }
}

impl Drop for Copied {
    fn drop(&mut self) {
        COPIED_BYTES.fetch_sub(self.0.len(), Relaxed);
    }
}

impl ValueCopy {
    /// Values are told apart by their address, since comparing megabytes for each waiter would stall the
    /// server. So a `ValueCopy` must not be kept across a write.
    pub fn of(&mut self, value: &[u8]) -> Rc<Copied> {
        self.0.take_if(|(original, _)| !std::ptr::eq(*original, value));
        self.0.get_or_insert_with(|| (value, Copied::new(value))).1.clone()
    }
}
