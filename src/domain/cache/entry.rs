//! What a cache key holds when an ordinary string can't say it, and how that changes.

#[cfg(test)]
mod tests;

use super::lag::Lag;
use super::load::{Abort, Claim, Grant, Load, Loading};
use crate::domain::relocation::Relocator;
use crate::domain::tags::registry::Tagging;
use crate::domain::time::{Millis, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Null {
        until: Time,
        tagging: Option<Tagging>,
    },
    Loading(Load),
    Value(Box<Value>, Option<Tagging>),
    /// With one of the other kinds. Boxed because it is rare.
    Lagging(Box<(Lag, Entry)>),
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
    /// A lag ends its fresh time, and would end that of any value loaded now.
    pub is_capped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content<'a> {
    Nothing,
    Null { until: Time },
    Fresh { value: &'a [u8], until: Time, ends: Time },
    Stale { value: &'a [u8], ends: Time },
}

impl<'a> KeyState<'a> {
    pub const ABSENT: Self = Self { content: Content::Nothing, loading: Loading::Idle, is_capped: false };

    pub fn of_string(value: &'a [u8], expires: Time) -> Self {
        Self { content: Content::Fresh { value, until: expires, ends: expires }, ..Self::ABSENT }
    }
}

impl Entry {
    /// Stands in for a missing key: it says nothing at any time.
    pub const VACANT: Self = Self::null(Time(0));

    pub const fn null(until: Time) -> Self {
        Self::Null { until, tagging: None }
    }

    pub fn value(bytes: &[u8], fresh_until: Time, ends: Time) -> Self {
        Self::Value(Box::new(Value { bytes: bytes.into(), fresh_until, ends, load: None }), None)
    }

    /// For an entry that has no lag.
    pub fn with_lag(self, lag: Option<Lag>) -> Self {
        match lag {
            Some(lag) => Self::Lagging(Box::new((lag, self))),
            None => self,
        }
    }

    /// It may have ended.
    pub fn lag(&self) -> Option<Lag> {
        if let Self::Lagging(lagging) = self { Some(lagging.0) } else { None }
    }

    /// The entry without its lag.
    pub fn held(&self) -> &Self {
        if let Self::Lagging(lagging) = self { &lagging.1 } else { self }
    }

    fn held_mut(&mut self) -> &mut Self {
        if let Self::Lagging(lagging) = self { &mut lagging.1 } else { self }
    }

    pub fn set_lag(&mut self, lag: Option<Lag>) {
        *self = std::mem::replace(self.held_mut(), Self::VACANT).with_lag(lag);
    }

    pub fn tagging(&self) -> Option<Tagging> {
        match self.held() {
            Self::Null { tagging, .. } | Self::Value(_, tagging) => *tagging,
            Self::Loading(_) | Self::Lagging(_) => None,
        }
    }

    /// Only a value or a null can have tags.
    pub fn set_tagging(&mut self, new: Option<Tagging>) {
        if let Self::Null { tagging, .. } | Self::Value(_, tagging) = self.held_mut() {
            *tagging = new;
        }
    }

    /// Drops all but its lag.
    pub fn vacate(&mut self) {
        *self.held_mut() = Self::VACANT;
    }

    /// Carries out the invalidation of a lag that has ended.
    pub fn settle(&mut self, now: Time) {
        let Some(lag) = self.lag().filter(|lag| lag.until <= now) else { return };
        self.set_lag(None);
        match self {
            Self::Value(..) => self.soften(lag.stale_until()),
            _ => *self = Self::VACANT,
        }
    }

    /// Whether it has nothing to serve and no token that could fill, now or later.
    pub fn is_spent(&self, now: Time, late_fill: Millis) -> bool {
        self.held().expires(late_fill).min(self.expires(late_fill)) <= now
    }

    /// Whether its key counts as missing. A key can outlast its entry for a lag, or through a tag's invalidation.
    pub fn counts_as_missing(&self, now: Time, late_fill: Millis) -> bool {
        (self.lag().is_some() || self.tagging().is_some() || *self == Self::VACANT)
            && self.is_spent(now, late_fill)
    }

    pub fn value_mut(&mut self) -> Option<&mut Value> {
        if let Self::Value(value, _) = self.held_mut() { Some(value) } else { None }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        if let Self::Value(value, _) = self.held() { Some(&value.bytes) } else { None }
    }

    pub fn load(&self) -> Option<&Load> {
        match self {
            Self::Null { .. } => None,
            Self::Loading(load) => Some(load),
            Self::Value(value, _) => value.load.as_ref(),
            Self::Lagging(lagging) => lagging.1.load(),
        }
    }

    /// As [`Self::load`], unless the end of a lag has voided its tokens.
    pub fn live_load(&self, now: Time) -> Option<&Load> {
        self.load().filter(|_| self.lag().is_none_or(|lag| now < lag.until))
    }

    pub fn load_mut(&mut self) -> Option<&mut Load> {
        match self {
            Self::Null { .. } => None,
            Self::Loading(load) => Some(load),
            Self::Value(value, _) => value.load.as_mut(),
            Self::Lagging(lagging) => lagging.1.load_mut(),
        }
    }

    pub fn state(&self, now: Time) -> KeyState<'_> {
        let content = match self {
            Self::Null { until, .. } if now < *until => Content::Null { until: *until },
            Self::Value(value, _) if now < value.fresh_until => {
                Content::Fresh { value: &value.bytes, until: value.fresh_until, ends: value.ends }
            }
            Self::Value(value, _) if now < value.ends => {
                Content::Stale { value: &value.bytes, ends: value.ends }
            }
            Self::Lagging(lagging) => return lagging.0.applied_to(lagging.1.state(now), now),
            _ => Content::Nothing,
        };
        KeyState {
            content,
            loading: self.load().map_or(Loading::Idle, |load| load.state(now)),
            is_capped: false,
        }
    }

    /// The latest of its deadlines, which becomes the key's TTL.
    pub fn expires(&self, late_fill: Millis) -> Time {
        let content_ends = match self {
            Self::Null { until, .. } => *until,
            Self::Loading(_) => Time(0),
            Self::Value(value, _) => value.ends,
            Self::Lagging(lagging) => match &**lagging {
                (lag, Self::Value(value, _)) => return value.ends.clamp(lag.until, lag.stale_until()),
                (lag, _) => return lag.until,
            },
        };
        self.load().map_or(content_ends, |load| content_ends.max(load.ends(late_fill)))
    }

    pub fn lease(&mut self, grant: Grant, late_fill: Millis) {
        self.settle(grant.token.granted());
        let load = Load::granted(grant, self.load().cloned(), late_fill);
        match self.held_mut() {
            Self::Value(value, _) if grant.token.granted() < value.ends => value.load = Some(load),
            held => *held = Self::Loading(load),
        }
    }

    /// Returns whether it applied.
    pub fn abort(&mut self, claim: Claim, how: Abort, now: Time, late_fill: Millis) -> bool {
        let applies = self.load_mut().is_some_and(|load| load.abort(claim, how, now, late_fill));
        // Nothing will replace the old value, so it would be served for the whole of its stale window.
        if let (true, Abort::Pass(_), Some(load)) = (applies, how, self.load()) {
            *self.held_mut() = Self::Loading(load.clone());
        }
        applies
    }

    /// Makes its value end no later than `time`.
    pub fn cut_short(&mut self, time: Time) {
        if let Some(value) = self.value_mut() {
            (value.fresh_until, value.ends) = (value.fresh_until.min(time), value.ends.min(time));
        }
    }

    /// Voids every token and keeps the value, as stale, no later than `until`.
    pub fn soften(&mut self, until: Time) {
        if let Some(value) = self.value_mut() {
            value.ends = value.ends.min(until);
            // Not the present time: a replica or successor whose clock is behind must not see it as fresh again.
            value.fresh_until = Time(0);
            value.load = None;
        }
    }

    /// Moves the end of the fresh time; the stale window keeps its length. An endless fresh time has none.
    pub fn keep_fresh_until(&mut self, until: Time) {
        if let Some(value) = self.value_mut() {
            let window = if value.ends == value.fresh_until {
                Millis::ZERO
            } else {
                value.ends.left(value.fresh_until)
            };
            (value.fresh_until, value.ends) = (until, until.plus(window));
        }
    }

    pub fn relocate(&mut self, relocator: &impl Relocator) {
        if let Self::Lagging(lagging) = self {
            relocator.boxed(lagging);
        }
        if let Self::Value(value, _) = self.held_mut() {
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
        let lag = self.lag().map_or(0, |_| size_of::<(Lag, Self)>());
        size_of::<Self>() + lag + value + self.load().map_or(0, Load::heap_bytes)
    }
}
