//! How far the follower has come, and how much of that it can say yet.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::source::Place;

/// An hour's, at one a second. Past that the latest is replaced, which only makes the answers more cautious.
const MOST_POINTS: usize = 3_700;

/// Adds a point. Then drops the earliest ones as far as they have passed, and gives the last of those.
fn pass<T>(points: &mut VecDeque<T>, point: T, has_passed: impl Fn(&T) -> bool) -> Option<T> {
    points.truncate(MOST_POINTS);
    points.push_back(point);
    let count = points.iter().take_while(|point| has_passed(point)).count();
    points.drain(..count).next_back()
}

pub struct Progress {
    pub sent: Place,
    /// The last place at which every primary was known to have had everything.
    pub checked: Place,
    /// The one to record.
    pub lasting: Place,
    lagging: VecDeque<(Instant, Place)>,
    recorded: VecDeque<(Instant, u64)>,
    /// Where the log ended, at these times.
    ends: VecDeque<(u64, u64)>,
}

impl Progress {
    pub fn at(start: Place) -> Self {
        let (sent, checked) = (start.clone(), start.clone());
        Self { sent, checked, lasting: start, lagging: [].into(), recorded: [].into(), ends: [].into() }
    }

    /// Redis forgets a tag's lag when it restarts, so a change counts only once its lag is over.
    pub fn check(&mut self, lag: Duration, now: Instant) {
        self.checked = self.sent.clone();
        if let Some((_, place)) =
            pass(&mut self.lagging, (now, self.sent.clone()), |(time, _)| *time + lag <= now)
        {
            self.lasting = place;
        }
    }

    /// Every primary has recorded the lasting place. Gives a position that may now be confirmed.
    pub fn note_recorded(&mut self, rewind: Duration, now: Instant) -> Option<u64> {
        Some(pass(&mut self.recorded, (now, self.lasting.position), |(time, _)| *time + rewind <= now)?.1)
    }

    /// Gives a time by which all that was committed has been sent.
    pub fn note_end(&mut self, end: u64, unix_ms: u64) -> Option<u64> {
        Some(pass(&mut self.ends, (unix_ms, end), |(_, end)| *end <= self.sent.position)?.0)
    }
}
