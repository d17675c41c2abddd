//! What a cache key holds when an ordinary string can't say it, and how that changes.

use super::load::{Grant, Load, Loading};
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

    /// Voids every token and keeps the value, as stale, no later than `until`.
    pub fn soften(&mut self, until: Time) {
        if let Self::Value(value) = self {
            value.ends = value.ends.min(until);
            // Not the present time: a replica or successor whose clock is behind must not see it as fresh again.
            value.fresh_until = Time(0);
            value.load = None;
        }
    }

    /// Moves the end of the fresh time; the stale window keeps its length.
    pub fn keep_fresh_until(&mut self, until: Time) {
        if let Self::Value(value) = self {
            if value.ends != Time::NEVER {
                value.ends = until.plus(value.ends.since(value.fresh_until));
            }
            value.fresh_until = until;
        }
    }

    pub fn heap_bytes(&self) -> usize {
        let value = self.bytes().map_or(0, |bytes| size_of::<Value>() + bytes.len());
        size_of::<Self>() + value + self.load().map_or(0, |load| size_of_val(load.superseded()))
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
    fn a_new_fresh_time_keeps_the_stale_window() {
        for (ends, moved) in [(Time(250), Time(1150)), (Time::NEVER, Time::NEVER)] {
            let mut entry = Entry::value(b"v", Time(100), ends);
            entry.keep_fresh_until(Time(1000));
            assert_eq!(entry, Entry::value(b"v", Time(1000), moved));
        }
    }
}
