//! Module-wide state without a lock of its own.

use std::cell::RefCell;

pub struct Shared<T>(RefCell<T>);

// SAFETY: the module starts no thread, and the server calls it only while holding its global lock. The
// exceptions, freeing a value in the background and INFO in a crash report, use no `Shared`.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    /// `body` must not touch keys: the server could call back into the module, which would panic here.
    #[inline]
    pub fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        body(&mut self.0.borrow_mut())
    }
}
