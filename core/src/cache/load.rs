//! The leases granted on a key since it was last filled or invalidated.
//!
//! A key has one newest lease, which others wait for. During a *pass* it has any number of further leases,
//! which nobody waits for. The key doesn't list those: only the node that granted one can tell it from a
//! lease that has been succeeded.

#[cfg(test)]
mod tests;

use super::token::Token;
use crate::time::{Millis, Time};

/// How many extended leases a key remembers besides its newest. A forgotten one counts as never extended.
pub const MAX_EXTENDED: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Load {
    pub(super) secret: u64,
    pub(super) newest: u32,
    /// The end of the newest lease or, once that is aborted, of the back-off.
    pub(super) until: Time,
    pub(super) aborted: bool,
    pub(super) extended: bool,
    /// Boxed because it is rare, and a lease should cost little memory. Never empty.
    pub(super) others: Option<Box<Others>>,
}

/// What a key knows of its leases other than the newest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Others {
    /// The real ends of those that were extended or cut short, which their tokens can't tell.
    pub extended: Vec<(u32, Time)>,
    pub pass: Option<Pass>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Pass {
    pub until: Time,
    /// The latest end of the leases granted in it.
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
    /// This node granted it in a pass, and its lease is live.
    pub is_live_in_pass: bool,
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
        let mut others = None;
        if let Some(mut load) = previous {
            if load.state(now) == Loading::Passing {
                load.edit_pass(|pass| pass.leases_end = pass.leases_end.max(token.first_end()));
                return load;
            }
            let mut kept = load.others.map(|others| *others).unwrap_or_default();
            if load.extended {
                kept.note_end(load.newest, load.until);
            }
            kept.tidy(now, late_fill);
            others = kept.boxed();
        }
        Self { secret, newest: token.id(), until: token.first_end(), aborted: false, extended: false, others }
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

    pub fn secret(&self) -> u64 {
        self.secret
    }

    pub fn state(&self, now: Time) -> Loading {
        match (now < self.until, self.aborted) {
            _ if self.pass().is_some_and(|pass| now < pass.until) => Loading::Passing,
            (false, _) => Loading::Idle,
            (true, false) => Loading::Leased { until: self.until },
            (true, true) => Loading::BackingOff { until: self.until },
        }
    }

    /// When the last of its tokens stops filling, and any pass is over.
    pub fn ends(&self, late_fill: Millis) -> Time {
        self.until.plus(late_fill).max(self.pass().map_or(Time(0), |pass| pass.ends(late_fill)))
    }

    pub fn heap_bytes(&self) -> usize {
        self.others.as_ref().map_or(0, |others| size_of::<Others>() + size_of_val(&*others.extended))
    }

    fn is_newest(&self, token: Token) -> bool {
        token.id() == self.newest && token.is_signed_with(self.secret)
    }

    fn newest_is_live(&self, now: Time) -> bool {
        !self.aborted && now < self.until
    }

    pub fn is_own_in_pass(&self, claim: Claim) -> bool {
        claim.is_live_in_pass && claim.token.is_signed_with(self.secret)
    }

    pub fn accepts_fill(&self, token: Token, now: Time, late_fill: Millis) -> bool {
        let lease_end = if token.id() == self.newest {
            self.until
        } else {
            let extended = self.extended_others().iter().find(|(id, _)| *id == token.id());
            extended.map_or(token.first_end(), |(_, end)| *end)
        };
        token.is_signed_with(self.secret) && now < lease_end.plus(late_fill)
    }

    /// Returns whether it applied.
    pub fn abort(&mut self, claim: Claim, how: Abort, now: Time, late_fill: Millis) -> bool {
        if self.is_newest(claim.token) && !self.aborted && now < self.until.plus(late_fill) {
            (self.aborted, self.until) = (true, now);
        } else if !self.is_own_in_pass(claim) {
            return false;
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
        } else if self.is_own_in_pass(claim) {
            self.edit_pass(|pass| pass.leases_end = pass.leases_end.max(end));
            let others = self.others.get_or_insert_default();
            others.note_end(claim.token.id(), end);
            others.tidy(now, late_fill);
        } else {
            return false;
        }
        true
    }
}
