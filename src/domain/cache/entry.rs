//! What a cache key holds when an ordinary string can't say it, and how that changes.

use super::load::{Abort, Claim, Grant, Load, Loading};
use crate::domain::relocation::Relocator;
use crate::domain::time::{Millis, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Null { until: Time },
    Loading(Load),
    Value(Box<Value>),
}

// Nulls and leases are numerous; with the server's wrapper they must stay near an empty string's size.
const _: () = assert!(size_of::<Entry>() <= 32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    pub bytes: Box<[u8]>,
    pub fresh_until: Time,
    pub ends: Time,
    pub load: Option<Load>,
}

/// A key as a reader sees it at one instant, whichever way it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyState<'a> {
    pub content: Content<'a>,
    pub loading: Loading,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content<'a> {
    Nothing,
    Null { until: Time },
    Fresh { value: &'a [u8], until: Time, ends: Time },
    Stale { value: &'a [u8], ends: Time },
}

impl<'a> KeyState<'a> {
    pub const ABSENT: Self = Self { content: Content::Nothing, loading: Loading::Idle };

    pub fn of_string(value: &'a [u8], expires: Time) -> Self {
        Self { content: Content::Fresh { value, until: expires, ends: expires }, loading: Loading::Idle }
    }
}

impl Entry {
    /// Stands in for a missing key: it says nothing at any time.
    pub const VACANT: Self = Self::Null { until: Time(0) };

    pub fn value(bytes: &[u8], fresh_until: Time, ends: Time) -> Self {
        Self::Value(Box::new(Value { bytes: bytes.into(), fresh_until, ends, load: None }))
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Value(value) => Some(&value.bytes),
            _ => None,
        }
    }

    pub fn load(&self) -> Option<&Load> {
        match self {
            Self::Null { .. } => None,
            Self::Loading(load) => Some(load),
            Self::Value(value) => value.load.as_ref(),
        }
    }

    pub fn load_mut(&mut self) -> Option<&mut Load> {
        match self {
            Self::Null { .. } => None,
            Self::Loading(load) => Some(load),
            Self::Value(value) => value.load.as_mut(),
        }
    }

    pub fn state(&self, now: Time) -> KeyState<'_> {
        let content = match self {
            Self::Null { until } if now < *until => Content::Null { until: *until },
            Self::Value(value) if now < value.fresh_until => {
                Content::Fresh { value: &value.bytes, until: value.fresh_until, ends: value.ends }
            }
            Self::Value(value) if now < value.ends => {
                Content::Stale { value: &value.bytes, ends: value.ends }
            }
            _ => Content::Nothing,
        };
        KeyState { content, loading: self.load().map_or(Loading::Idle, |load| load.state(now)) }
    }

    /// The latest of its deadlines, which becomes the key's TTL.
    pub fn expires(&self, late_fill: Millis) -> Time {
        let content_ends = match self {
            Self::Null { until } => *until,
            Self::Loading(_) => Time(0),
            Self::Value(value) => value.ends,
        };
        self.load().map_or(content_ends, |load| content_ends.max(load.ends(late_fill)))
    }

    pub fn lease(&mut self, grant: Grant, late_fill: Millis) {
        let previous = self.load().cloned();
        let load = Load::granted(grant, previous, late_fill);
        match self {
            Self::Value(value) if grant.token.granted() < value.ends => value.load = Some(load),
            _ => *self = Self::Loading(load),
        }
    }

    /// Returns whether it applied.
    pub fn abort(&mut self, claim: Claim, how: Abort, now: Time, late_fill: Millis) -> bool {
        let applies = self.load_mut().is_some_and(|load| load.abort(claim, how, now, late_fill));
        // Nothing will replace the old value, so it would be served for the whole of its stale window.
        if let (true, Abort::Pass(_), Some(load)) = (applies, how, self.load()) {
            *self = Self::Loading(load.clone());
        }
        applies
    }

    /// Makes its value end no later than `time`.
    pub fn cut_short(&mut self, time: Time) {
        if let Self::Value(value) = self {
            (value.fresh_until, value.ends) = (value.fresh_until.min(time), value.ends.min(time));
        }
    }

    /// Voids every token and keeps the value, as stale, no later than `until`.
    pub fn soften(&mut self, until: Time) {
        if let Self::Value(value) = self {
            value.ends = value.ends.min(until);
            // Not the present time: a replica or successor whose clock is behind must not see it as fresh again.
            value.fresh_until = Time(0);
            value.load = None;
        }
    }

    /// Moves the end of the fresh time; the stale window keeps its length. An endless fresh time has none.
    pub fn keep_fresh_until(&mut self, until: Time) {
        if let Self::Value(value) = self {
            let window = if value.ends == value.fresh_until {
                Millis::ZERO
            } else {
                value.ends.left(value.fresh_until)
            };
            (value.fresh_until, value.ends) = (until, until.plus(window));
        }
    }

    pub fn relocate(&mut self, relocator: &impl Relocator) {
        if let Self::Value(value) = self {
            relocator.boxed(value);
            relocator.slice(&mut value.bytes);
        }
        if let Some(others) = self.load_mut().and_then(|load| load.others.as_mut()) {
            relocator.boxed(others);
            relocator.list(&mut others.extended);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        let value = self.bytes().map_or(0, |bytes| size_of::<Value>() + bytes.len());
        size_of::<Self>() + value + self.load().map_or(0, Load::heap_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::cache::token::Token;

    const LATE: Millis = Millis(1000);

    fn grant(now: i64, lease: i64) -> Grant {
        Grant { secret: 1, token: Token::new(1, Time(now), Millis(lease), 0) }
    }

    #[test]
    fn an_old_value_ends_on_time_while_its_lease_lives_on() {
        let mut entry = Entry::value(b"v", Time(100), Time(200));
        entry.lease(grant(150, 500), LATE);
        assert_eq!(entry.state(Time(199)).content, Content::Stale { value: b"v", ends: Time(200) });
        let leased = Loading::Leased { until: Time(650) };
        assert_eq!(entry.state(Time(200)), KeyState { content: Content::Nothing, loading: leased });
        assert_eq!(entry.expires(LATE), Time(1650));
    }

    #[test]
    fn a_lease_after_the_value_ended_drops_it_and_keeps_earlier_tokens() {
        let mut entry = Entry::value(b"v", Time(100), Time(200));
        let first = grant(150, 10);
        entry.lease(first, LATE);
        entry.lease(grant(300, 10), LATE);
        assert_eq!(entry.bytes(), None);
        assert!(entry.load().unwrap().accepts_fill(first.token, Time(301), LATE));
    }

    #[test]
    fn softening_never_lengthens_a_life() {
        let mut entry = Entry::value(b"v", Time(100), Time(200));
        entry.lease(grant(50, 10), LATE);
        entry.soften(Time(10_000));
        assert_eq!(entry.state(Time(55)).content, Content::Stale { value: b"v", ends: Time(200) });
        assert_eq!(entry.load(), None);
    }

    #[test]
    fn a_pass_drops_the_old_value_and_another_abort_keeps_it() {
        for (how, bytes) in [(Abort::Pass(Millis(5)), None), (Abort::Retry(Millis(5)), Some(&b"v"[..]))] {
            let (mut entry, grant) = (Entry::value(b"v", Time(100), Time(200)), grant(150, 10));
            entry.lease(grant, LATE);
            assert!(entry.abort(Claim { token: grant.token, is_live_in_pass: false }, how, Time(155), LATE));
            assert_eq!(entry.bytes(), bytes);
        }
    }

    #[test]
    fn a_value_that_was_made_endless_gets_no_endless_stale_window() {
        let mut entry = Entry::value(b"v", Time(100), Time(200));
        [Time::NEVER, Time(500)].into_iter().for_each(|until| entry.keep_fresh_until(until));
        assert_eq!(entry, Entry::value(b"v", Time(500), Time(500)));
    }

    #[test]
    fn a_new_fresh_time_keeps_the_stale_window() {
        for (ends, moved) in [(Time(250), Time(1150)), (Time::NEVER, Time::NEVER)] {
            let mut entry = Entry::value(b"v", Time(100), ends);
            entry.keep_fresh_until(Time(1000));
            assert_eq!(entry, Entry::value(b"v", Time(1000), moved));
        }
    }
}
