//! What to do when the stream breaks though the database answers.

use std::time::{Duration, Instant};

const MOST_TRIES: u32 = 3;
/// It clears every table, so it mustn't go on without pause if no stream can be had at all.
const GIVEN_UP_AT_MOST_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Breaks {
    /// Why the stream is broken, if it is.
    pub cause: Option<String>,
    /// Where it last broke, and how often there.
    repeats: (u64, u32),
    given_up: Option<Instant>,
}

impl Breaks {
    /// Whether the log has something that will never be read.
    pub fn is_hopeless(&mut self, position: u64, now: Instant) -> bool {
        self.repeats =
            (position, if self.repeats.0 == position { self.repeats.1.saturating_add(1) } else { 1 });
        let is_hopeless =
            self.repeats.1 >= MOST_TRIES && self.given_up.is_none_or(|it| it + GIVEN_UP_AT_MOST_EVERY <= now);
        if is_hopeless {
            (self.repeats.1, self.given_up) = (0, Some(now));
        }
        is_hopeless
    }
}
