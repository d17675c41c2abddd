//! Positions in the log, each with a time.

use std::collections::VecDeque;

/// An hour's, at one a second. Past that the latest is replaced, which only makes the answers more cautious.
const MOST: usize = 3_700;

pub struct Timeline<T>(VecDeque<(T, u64)>);

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Timeline<T> {
    pub fn push(&mut self, time: T, position: u64) {
        self.0.truncate(MOST);
        self.0.push_back((time, position));
    }

    /// Drops the earliest ones as far as they have passed, and gives the last of those.
    pub fn take_passed(&mut self, has_passed: impl Fn(&T, u64) -> bool) -> Option<(T, u64)> {
        let count = self.0.iter().take_while(|(time, position)| has_passed(time, *position)).count();
        self.0.drain(..count).next_back()
    }
}
