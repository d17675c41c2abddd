//! Keeps a panic from reaching the server.

#[cold]
pub fn missing_function(name: &str) -> ! {
    panic!("the server lacks {name}")
}

/// Runs the body of a callback. A panic must not unwind into the server, so it is logged and gives `None`.
#[inline]
pub fn catch_panic<T>(body: impl FnOnce() -> T) -> Option<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).ok()
}
