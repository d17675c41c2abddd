//! Module-wide state without a lock of its own.

use std::cell::RefCell;
use std::marker::PhantomData;

/// Proof that the server has called this code and holds its global lock. A [`super::Ctx`] derefs to it.
///
/// It is only ever lent, and a reference to it can't be sent to another thread or kept in a static.
pub struct InServer(PhantomData<*const ()>);

impl InServer {
    /// # Safety
    /// The result is used only within a callback that runs under the server's global lock. Freeing a value
    /// in the background, and `INFO` in a crash report, are callbacks that don't.
    #[inline]
    pub(super) unsafe fn assume<'a>() -> &'a Self {
        &Self(PhantomData)
    }
}

pub struct Shared<T>(RefCell<T>);

// SAFETY: the contents are reached only with an `InServer`, so by one thread at a time.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    /// `body` must not use keys: the server could call back into the module, which would panic here.
    #[inline(always)]
    pub fn with<R>(&self, _: &InServer, body: impl FnOnce(&mut T) -> R) -> R {
        body(&mut self.0.borrow_mut())
    }
}
