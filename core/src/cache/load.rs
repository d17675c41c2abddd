//! The leases granted on a key since it was last filled or invalidated.
//!
//! A key has one newest lease, which others wait for. Further leases can be granted *beside* it. Those of a *pass* nobody
//! waits for, and the key doesn't list: only the node that granted one can tell it from a lease that has been succeeded.
//! A *hedge* is one for a caller that wouldn't wait any longer. The key lists the latest, and others wait for those too.

#[cfg(test)]
mod tests;

use super::token::Token;
use crate::time::{Millis, Time};

/// How many extended leases a key remembers besides its newest. A forgotten one counts as never extended.
pub const MAX_EXTENDED: usize = 32;
/// How many live hedges a key lists. A forgotten one is like a lease of a pass.
pub const MAX_HEDGES: usize = 16;
const ADMITTED_BY_A_FAILURE: u8 = 2;
/// While few callers come, failures would otherwise save up a herd.
const MOST_ADMISSIONS: u8 = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Load {
    pub(super) secret: u64,
    pub(super) newest: u32,
    /// The end of the newest lease or, once that is aborted, of the back-off.
    pub(super) until: Time,
    pub(super) aborted: bool,
    pub(super) extended: bool,
    /// How many more callers may hedge at once, because loads have failed. It isn't stored or replicated, so that an
    /// `ABORT` alone needs no newer format. Without it, callers only wait as they would for a slow load.
    pub(super) admissions: u8,
    /// Boxed because it is rare, and a lease should cost little memory. Never empty.
    pub(super) others: Option<Box<Others>>,
}

/// What a key knows of its leases other than the newest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Others {
    /// The real ends of those that were extended or cut short, which their tokens can't tell.
    pub extended: Vec<(u32, Time)>,
    /// A key that has had a hedge has one too, for the sake of `leases_end`.
    pub pass: Option<Pass>,
    /// Oldest first.
    pub hedges: Vec<Hedge>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Hedge {
    pub id: u32,
    pub granted: Time,
    pub end: Time,
}

/// The live leases that others wait for.
#[derive(Clone, Copy, Debug)]
pub struct LiveLeases {
    pub count: u32,
    pub newest_granted: Time,
    pub first_end: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Pass {
    pub until: Time,
    /// The latest end of the leases granted beside the newest.
    pub leases_end: Time,
}

/// A lease about to be stored.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub secret: u64,
    pub token: Token,
}

/// A token that has come back with `ABORT` or `EXTEND`.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub token: Token,
    /// This node granted it beside the newest, and its lease is live.
    pub is_live_beside: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abort {
    Plain,
    Retry(Millis),
    Pass(Millis),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loading {
    Idle,
    Leased { until: Time },
    BackingOff { until: Time },
    Passing,
}

impl Others {
    pub fn boxed(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }

    fn note_end(&mut self, id: u32, end: Time) {
        self.extended.retain(|(other, _)| *other != id);
        self.extended.push((id, end));
        self.extended.drain(..self.extended.len().saturating_sub(MAX_EXTENDED));
    }

    /// Forgets the leases whose tokens no longer fill.
    fn tidy(&mut self, now: Time, late_fill: Millis) {
        self.extended.retain(|(_, end)| now < end.plus(late_fill));
        self.hedges.retain(|hedge| now < hedge.end);
        self.pass.take_if(|pass| pass.ends(late_fill) <= now);
    }
}

impl Pass {
    fn ends(self, late_fill: Millis) -> Time {
        self.until.max(self.leases_end.plus(late_fill))
    }
}

impl Load {
    pub fn granted(grant: Grant, previous: Option<Self>, late_fill: Millis) -> Self {
        let (Grant { secret, token }, now) = (grant, grant.token.granted());
        let (mut others, mut admissions) = (None, 0);
        if let Some(mut load) = previous {
            if load.state(now) == Loading::Passing {
                load.edit_pass(|pass| pass.leases_end = pass.leases_end.max(token.first_end()));
                return load;
            }
            admissions = load.admissions.saturating_sub(1);
            let mut kept = load.others.map(|others| *others).unwrap_or_default();
            if load.extended {
                kept.note_end(load.newest, load.until);
            }
            kept.tidy(now, late_fill);
            others = kept.boxed();
        }
        Self {
            secret,
            newest: token.id(),
            until: token.first_end(),
            aborted: false,
            extended: false,
            admissions,
            others,
        }
    }

    pub(super) fn with_hedge(mut self, token: Token) -> Self {
        let (granted, end) = (token.granted(), token.first_end());
        self.admissions = self.admissions.saturating_sub(1);
        self.edit_pass(|pass| pass.leases_end = pass.leases_end.max(end));
        let hedges = &mut self.others.get_or_insert_default().hedges;
        hedges.retain(|hedge| granted < hedge.end);
        hedges.push(Hedge { id: token.id(), granted, end });
        hedges.drain(..hedges.len().saturating_sub(MAX_HEDGES));
        self
    }

    pub(super) fn admit_after_failure(&mut self) {
        self.admissions = (self.admissions + ADMITTED_BY_A_FAILURE).min(MOST_ADMISSIONS);
    }

    pub fn admits_another(&self) -> bool {
        self.admissions > 0
    }

    pub(super) fn hedges(&self) -> &[Hedge] {
        self.others.as_ref().map_or(&[], |others| &others.hedges)
    }

    fn live_hedges(&self, now: Time) -> impl Iterator<Item = Hedge> {
        self.hedges().iter().copied().filter(move |hedge| now < hedge.end)
    }

    /// `granted` is when the newest lease that is no hedge was granted, as far as that is known.
    pub fn live_leases(&self, granted: Time, now: Time) -> Option<LiveLeases> {
        let newest = self.newest_is_live(now).then_some((granted, self.until));
        let all = self.live_hedges(now).map(|hedge| (hedge.granted, hedge.end)).chain(newest);
        all.map(|(newest_granted, first_end)| LiveLeases { count: 1, newest_granted, first_end }).reduce(
            |one, other| LiveLeases {
                count: one.count + other.count,
                newest_granted: one.newest_granted.max(other.newest_granted),
                first_end: one.first_end.min(other.first_end),
            },
        )
    }

    pub(super) fn extended_others(&self) -> &[(u32, Time)] {
        self.others.as_ref().map_or(&[], |others| &others.extended)
    }

    #[inline]
    pub(super) fn pass(&self) -> Option<Pass> {
        self.others.as_ref()?.pass
    }

    fn edit_pass(&mut self, edit: impl FnOnce(&mut Pass)) {
        edit(self.others.get_or_insert_default().pass.get_or_insert_default());
    }

    /// The newest token fills until after any back-off, so it must be the one that asked for that.
    fn make_newest(&mut self, token: Token) {
        if token.id() != self.newest {
            self.others.get_or_insert_default().note_end(self.newest, self.until);
            (self.newest, self.extended) = (token.id(), false);
        }
    }

    /// Its token's id and its end, if it is live and callers wait for it.
    pub fn awaited_lease(&self, now: Time) -> Option<(u32, Time)> {
        (self.newest_is_live(now) && self.state(now) != Loading::Passing).then_some((self.newest, self.until))
    }

    pub fn secret(&self) -> u64 {
        self.secret
    }

    pub fn state(&self, now: Time) -> Loading {
        match self.live_hedges(now).map(|hedge| hedge.end).fold(self.until, Time::max) {
            _ if self.pass().is_some_and(|pass| now < pass.until) => Loading::Passing,
            _ if self.aborted && now < self.until => Loading::BackingOff { until: self.until },
            until if now < until => Loading::Leased { until },
            _ => Loading::Idle,
        }
    }

    /// When the last of its tokens stops filling, and any pass is over.
    pub fn ends(&self, late_fill: Millis) -> Time {
        self.until.plus(late_fill).max(self.pass().map_or(Time(0), |pass| pass.ends(late_fill)))
    }

    pub fn heap_bytes(&self) -> usize {
        self.others.as_ref().map_or(0, |others| {
            size_of::<Others>() + size_of_val(&*others.extended) + size_of_val(&*others.hedges)
        })
    }

    fn is_newest(&self, token: Token) -> bool {
        token.id() == self.newest && token.is_signed_with(self.secret)
    }

    fn newest_is_live(&self, now: Time) -> bool {
        !self.aborted && now < self.until
    }

    pub fn is_own_beside(&self, Claim { token, is_live_beside }: Claim, now: Time) -> bool {
        (is_live_beside || self.live_hedges(now).any(|hedge| hedge.id == token.id()))
            && token.is_signed_with(self.secret)
    }

    fn lease_end(&self, token: Token) -> Time {
        if token.id() == self.newest {
            return self.until;
        }
        let extended = self.extended_others().iter().find(|(id, _)| *id == token.id());
        extended.map_or(token.first_end(), |(_, end)| *end)
    }

    /// `None` unless that lease is live.
    pub fn live_until(&self, claim: Claim, now: Time) -> Option<Time> {
        let is_live =
            self.is_newest(claim.token) && self.newest_is_live(now) || self.is_own_beside(claim, now);
        is_live.then(|| self.lease_end(claim.token)).filter(|end| now < *end)
    }

    pub fn accepts_fill(&self, token: Token, now: Time, late_fill: Millis) -> bool {
        token.is_signed_with(self.secret) && now < self.lease_end(token).plus(late_fill)
    }

    /// Returns whether it applied.
    pub fn abort(&mut self, claim: Claim, how: Abort, now: Time, late_fill: Millis) -> bool {
        if self.is_newest(claim.token) && !self.aborted && now < self.until.plus(late_fill) {
            (self.aborted, self.until) = (true, now);
        } else if !self.is_own_beside(claim, now) {
            return false;
        } else if let Some(others) = &mut self.others {
            others.hedges.retain(|hedge| hedge.id != claim.token.id());
        }
        match how {
            Abort::Plain => {}
            Abort::Retry(back_off) => {
                if self.pass().is_some() {
                    self.edit_pass(|pass| pass.until = Time(0));
                }
                // A straggler from a pass doesn't take the key from a caller that has leased it since.
                if !self.newest_is_live(now) {
                    self.make_newest(claim.token);
                    (self.aborted, self.until) = (true, now.plus(back_off));
                }
            }
            Abort::Pass(length) => {
                self.edit_pass(|pass| pass.until = now.plus(length));
                // The query works again, so no back-off is left for after the pass.
                if self.aborted {
                    self.until = self.until.min(now);
                }
            }
        }
        true
    }

    /// Returns whether it applied.
    pub fn extend(&mut self, claim: Claim, lease: Millis, now: Time, late_fill: Millis) -> bool {
        let end = now.plus(lease);
        if self.is_newest(claim.token) && self.newest_is_live(now) {
            (self.extended, self.until) = (true, end);
        } else if self.is_own_beside(claim, now) {
            self.edit_pass(|pass| pass.leases_end = pass.leases_end.max(end));
            let others = self.others.get_or_insert_default();
            others.note_end(claim.token.id(), end);
            others.hedges.iter_mut().filter(|it| it.id == claim.token.id()).for_each(|it| it.end = end);
            others.tidy(now, late_fill);
        } else {
            return false;
        }
        true
    }
}
