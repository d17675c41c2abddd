//! What a cache key holds when an ordinary string can't say it, and how that changes.

#[cfg(test)]
mod tests;

use super::caps::Caps;
use super::load::{Abort, Claim, Grant, Load, Loading};
use super::state::{Content, KeyState};
use super::value::{Life, Value};
use crate::lag::Lag;
use crate::relocation::Relocator;
use crate::tags::registry::Tagging;
use crate::time::{Millis, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Null {
        until: Time,
        tagging: Option<Tagging>,
    },
    Loading(Load),
    Value(Value, Option<Tagging>),
    /// Boxed because few values have a load at any time.
    Reloading(Box<(Value, Load)>, Option<Tagging>),
    /// With one of the other kinds. Boxed because it is rare.
    Capped(Box<(Caps, Entry)>),
}

// Nulls and leases are numerous; with the server's wrapper they must stay near an empty string's size.
const _: () = assert!(size_of::<Entry>() <= 32);

impl Entry {
    /// Stands in for a missing key: it says nothing at any time.
    pub const VACANT: Self = Self::null(Time(0));

    pub const fn null(until: Time) -> Self {
        Self::Null { until, tagging: None }
    }

    pub fn value(bytes: &[u8], fresh_until: Time, ends: Time) -> Self {
        Self::Value(Value::new(bytes, Life { fresh_until, ends }), None)
    }

    /// For an entry that has none. Only a value can be suspect.
    #[inline]
    pub fn with_caps(self, mut caps: Caps) -> Self {
        caps.is_suspect &= self.held_value().is_some();
        if caps.is_empty() { self } else { Self::Capped(Box::new((caps, self))) }
    }

    #[inline]
    pub fn caps(&self) -> &Caps {
        if let Self::Capped(capped) = self { &capped.0 } else { Caps::NONE }
    }

    /// What its lag and its open changes do to it. It may have ended.
    #[inline]
    pub fn lag(&self) -> Option<Lag> {
        if let Self::Capped(capped) = self { capped.0.first() } else { None }
    }

    /// The entry without its caps.
    pub fn held(&self) -> &Self {
        if let Self::Capped(capped) = self { &capped.1 } else { self }
    }

    fn held_mut(&mut self) -> &mut Self {
        if let Self::Capped(capped) = self { &mut capped.1 } else { self }
    }

    fn take_caps(&mut self) -> Caps {
        if let Self::Capped(capped) = self { std::mem::take(&mut capped.0) } else { Caps::default() }
    }

    pub fn set_caps(&mut self, caps: Caps) {
        *self = std::mem::replace(self.held_mut(), Self::VACANT).with_caps(caps);
    }

    #[inline]
    fn set_held(&mut self, held: Self) {
        *self = if matches!(self, Self::Capped(_)) { held.with_caps(self.take_caps()) } else { held };
    }

    pub fn add_lag(&mut self, lag: Option<Lag>) {
        let mut caps = self.take_caps();
        caps.add_lag(lag);
        self.set_caps(caps);
    }

    pub fn tagging(&self) -> Option<Tagging> {
        match self.held() {
            Self::Null { tagging, .. } | Self::Value(_, tagging) | Self::Reloading(_, tagging) => *tagging,
            Self::Loading(_) | Self::Capped(_) => None,
        }
    }

    /// Only a value or a null can have tags.
    pub fn set_tagging(&mut self, new: Option<Tagging>) {
        if let Self::Null { tagging, .. } | Self::Value(_, tagging) | Self::Reloading(_, tagging) =
            self.held_mut()
        {
            *tagging = new;
        }
    }

    /// Drops all but its lag and its open changes.
    pub fn vacate(&mut self) {
        self.set_held(Self::VACANT);
    }

    /// Carries out the invalidation of each lag or change that has ended.
    #[inline]
    pub fn settle(&mut self, now: Time) {
        let Self::Capped(capped) = self else { return };
        let Some(lag) = capped.0.ended(now) else { return };
        self.set_caps(self.caps().pending(now));
        if self.held_value().is_some() { self.soften(lag.stale_until()) } else { self.vacate() }
    }

    /// Whether it has nothing to serve and no token that could fill, now or later.
    pub fn is_spent(&self, now: Time, late_fill: Millis) -> bool {
        self.held().expires(late_fill).min(self.end_under_lag().unwrap_or(Time::NEVER)) <= now
    }

    /// When a lag leaves nothing of what it holds.
    fn end_under_lag(&self) -> Option<Time> {
        let lag = self.lag()?;
        Some(
            self.held_value()
                .map_or(lag.until, |value| value.life().ends.clamp(lag.until, lag.stale_until())),
        )
    }

    /// Whether its key counts as missing. A key can outlast its entry for a lag, or through a tag's invalidation.
    pub fn counts_as_missing(&self, now: Time, late_fill: Millis) -> bool {
        (self.lag().is_some() || self.tagging().is_some() || self.expires(late_fill) == Time(0))
            && self.is_spent(now, late_fill)
    }

    pub fn held_value(&self) -> Option<&Value> {
        match self.held() {
            Self::Value(value, _) => Some(value),
            Self::Reloading(both, _) => Some(&both.0),
            _ => None,
        }
    }

    pub fn value_mut(&mut self) -> Option<&mut Value> {
        match self.held_mut() {
            Self::Value(value, _) => Some(value),
            Self::Reloading(both, _) => Some(&mut both.0),
            _ => None,
        }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        self.held_value().map(Value::bytes)
    }

    /// Gives its value, if it has one, this load or none.
    pub fn set_reload(&mut self, load: Option<Load>) {
        let held = self.held_mut();
        let (value, tagging) = match std::mem::replace(held, Self::VACANT) {
            Self::Value(value, tagging) => (value, tagging),
            Self::Reloading(both, tagging) => (both.0, tagging),
            other => return *held = other,
        };
        *held = match load {
            Some(load) => Self::Reloading(Box::new((value, load)), tagging),
            None => Self::Value(value, tagging),
        };
    }

    pub fn load(&self) -> Option<&Load> {
        match self.held() {
            Self::Loading(load) => Some(load),
            Self::Reloading(both, _) => Some(&both.1),
            _ => None,
        }
    }

    /// As [`Self::load`], unless the end of a lag has voided its tokens.
    pub fn live_load(&self, now: Time) -> Option<&Load> {
        self.load().filter(|_| self.lag().is_none_or(|lag| now < lag.until))
    }

    pub fn load_mut(&mut self) -> Option<&mut Load> {
        match self.held_mut() {
            Self::Loading(load) => Some(load),
            Self::Reloading(both, _) => Some(&mut both.1),
            _ => None,
        }
    }

    #[inline]
    pub fn state(&self, now: Time) -> KeyState<'_> {
        match self {
            // Nearly every hit on an entry.
            Self::Value(value, _) => KeyState { content: Content::of(value, now), ..KeyState::ABSENT },
            _ => self.other_state(now),
        }
    }

    /// As [`Self::state`], for a hit that needs no more.
    #[inline(always)]
    pub fn fresh_bytes(&self, now: Time) -> Option<&[u8]> {
        let content = match self {
            Self::Value(value, _) => Content::of(value, now),
            _ => self.other_state(now).content,
        };
        let Content::Fresh { value, .. } = content else { return None };
        Some(value)
    }

    fn other_state(&self, now: Time) -> KeyState<'_> {
        let content = match self {
            Self::Null { until, .. } if now < *until => Content::Null { until: *until },
            Self::Capped(capped) => return capped.1.state(now).under(&capped.0, now),
            _ => self.held_value().map_or(Content::Nothing, |value| Content::of(value, now)),
        };
        KeyState {
            content,
            loading: self.load().map_or(Loading::Idle, |load| load.state(now)),
            is_capped: false,
        }
    }

    /// The latest of its deadlines, which becomes the key's TTL.
    pub fn expires(&self, late_fill: Millis) -> Time {
        if let Some((content_ends, last_end)) = self.end_under_lag().zip(self.caps().last_end(Time::NEVER)) {
            return content_ends.max(last_end);
        }
        let content_ends = match self {
            Self::Null { until, .. } => *until,
            _ => self.held_value().map_or(Time(0), |value| value.life().ends),
        };
        self.load().map_or(content_ends, |load| content_ends.max(load.ends(late_fill)))
    }

    fn has_value_at(&self, now: Time) -> bool {
        self.held_value().is_some_and(|value| now < value.life().ends)
    }

    pub fn lease(&mut self, grant: Grant, late_fill: Millis) {
        self.grant(grant, |previous| Load::granted(grant, previous, late_fill));
    }

    /// For a caller with `HEDGE`. The key's other leases and its back-off stay as they are.
    pub fn lease_beside(&mut self, grant: Grant, late_fill: Millis) {
        self.grant(grant, |previous| match previous {
            Some(load) => load.with_hedge(grant.token),
            None => Load::granted(grant, None, late_fill),
        });
    }

    fn grant(&mut self, Grant { token, .. }: Grant, next: impl FnOnce(Option<Load>) -> Load) {
        self.settle(token.granted());
        let load = next(self.load().cloned());
        if self.has_value_at(token.granted()) {
            self.set_reload(Some(load));
        } else {
            self.set_held(Self::Loading(load));
        }
    }

    /// Returns whether it applied.
    pub fn abort(&mut self, claim: Claim, how: Abort, now: Time, late_fill: Millis) -> bool {
        let has_value = self.has_value_at(now);
        let Some(load) = self.load_mut() else { return false };
        let applies = load.abort(claim, how, now, late_fill);
        match how {
            Abort::Retry(_) if applies && !has_value => load.admit_after_failure(),
            // Nothing will replace the old value, so it would be served for the whole of its stale window.
            Abort::Pass(_) if applies => {
                let load = load.clone();
                self.set_held(Self::Loading(load));
            }
            _ => {}
        }
        applies
    }

    fn change_life(&mut self, change: impl FnOnce(Life) -> Life) {
        if let Some(value) = self.value_mut() {
            value.set_life(change(value.life()));
        }
    }

    /// Makes its value end no later than `time`.
    pub fn cut_short(&mut self, time: Time) {
        self.change_life(|life| Life { fresh_until: life.fresh_until.min(time), ends: life.ends.min(time) });
    }

    /// Voids every token and keeps the value, as stale, no later than `until`.
    pub fn soften(&mut self, until: Time) {
        // Not the present time: a replica or successor whose clock is behind must not see it as fresh again.
        self.change_life(|life| Life { fresh_until: Time(0), ends: life.ends.min(until) });
        self.set_reload(None);
    }

    /// Moves the end of the fresh time; the stale window keeps its length. An endless fresh time has none.
    pub fn keep_fresh_until(&mut self, until: Time) {
        let is_suspect = self.caps().is_suspect;
        self.change_life(|Life { fresh_until, ends }| {
            let until = if is_suspect { until.min(fresh_until) } else { until };
            let window = if ends == fresh_until { Millis::ZERO } else { ends.left(fresh_until) };
            Life { fresh_until: until, ends: until.plus(window) }
        });
    }

    pub fn relocate(&mut self, relocator: &impl Relocator) {
        if let Self::Capped(capped) = self {
            relocator.boxed(capped);
            relocator.list(&mut capped.0.changes);
        }
        if let Self::Reloading(both, _) = self.held_mut() {
            relocator.boxed(both);
        }
        if let Some(value) = self.value_mut() {
            value.relocate(relocator);
        }
        if let Some(others) = self.load_mut().and_then(|load| load.others.as_mut()) {
            relocator.boxed(others);
            relocator.list(&mut others.extended);
            relocator.list(&mut others.hedges);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        let reload = if matches!(self.held(), Self::Reloading(..)) { size_of::<(Value, Load)>() } else { 0 };
        let caps =
            if self.caps().is_empty() { 0 } else { size_of::<(Caps, Self)>() + self.caps().heap_bytes() };
        let value = self.held_value().map_or(0, Value::heap_bytes);
        size_of::<Self>() + caps + reload + value + self.load().map_or(0, Load::heap_bytes)
    }
}
