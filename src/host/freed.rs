//! What is left to do for entries that the server freed without unlinking them, as a flush does, perhaps on another
//! thread.

use std::sync::Mutex;

pub const PART: usize = 128;

/// In parts, so that neither thread copies a long list while it has the lock.
pub struct Freed<T>(Mutex<Vec<Vec<T>>>);

impl<T> Freed<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn push(&self, item: T) {
        let Ok(mut parts) = self.0.lock() else { return };
        match parts.last_mut().filter(|part| part.len() < PART) {
            Some(part) => part.push(item),
            None => parts.push(vec![item]),
        }
    }

    pub fn take_part(&self) -> Option<Vec<T>> {
        let mut parts = self.0.lock().ok()?;
        let part = parts.pop();
        if parts.is_empty() {
            parts.shrink_to_fit();
        }
        part
    }

    pub fn bytes(&self) -> usize {
        self.0.lock().map_or(0, |parts| parts.len() * (size_of::<Vec<T>>() + PART * size_of::<T>()))
    }
}
