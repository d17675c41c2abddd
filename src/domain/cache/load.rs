//! The leases granted on a key since it was last filled or invalidated.

use super::token::Token;
use crate::domain::time::{Millis, Time};

/// How many extended leases a key remembers besides its newest. A forgotten one counts as never extended.
pub const MAX_SUPERSEDED: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Load {
    pub(super) secret: u64,
    pub(super) newest: u32,
    /// The end of the newest lease or, once that is aborted, of the back-off.
    pub(super) until: Time,
    pub(super) aborted: bool,
    pub(super) extended: bool,
    /// Boxed because it is rare, and a lease should cost little memory.
    pub(super) superseded: Option<Box<Superseded>>,
}

/// The real ends of earlier leases that were extended, which their tokens can't tell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Superseded(pub Vec<(u32, Time)>);

/// A lease about to be stored.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub secret: u64,
    pub token: Token,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loading {
    Idle,
    Leased { until: Time },
    BackingOff { until: Time },
}

impl Load {
    pub fn granted(grant: Grant, previous: Option<Self>, late_fill: Millis) -> Self {
        let superseded = previous.and_then(|load| load.into_superseded(grant.token.granted(), late_fill));
        Self {
            secret: grant.secret,
            newest: grant.token.id(),
            until: grant.token.first_end(),
            aborted: false,
            extended: false,
            superseded,
        }
    }

    fn into_superseded(self, now: Time, late_fill: Millis) -> Option<Box<Superseded>> {
        let mut ends = self.superseded.map(|superseded| superseded.0).unwrap_or_default();
        if self.extended {
            ends.push((self.newest, self.until));
        }
        ends.retain(|(_, end)| now < end.plus(late_fill));
        ends.drain(..ends.len().saturating_sub(MAX_SUPERSEDED));
        (!ends.is_empty()).then(|| Box::new(Superseded(ends)))
    }

    pub(super) fn superseded(&self) -> &[(u32, Time)] {
        self.superseded.as_ref().map_or(&[], |superseded| &superseded.0)
    }

    pub fn secret(&self) -> u64 {
        self.secret
    }

    pub fn state(&self, now: Time) -> Loading {
        match (now < self.until, self.aborted) {
            (false, _) => Loading::Idle,
            (true, false) => Loading::Leased { until: self.until },
            (true, true) => Loading::BackingOff { until: self.until },
        }
    }

    /// When the last of its tokens stops filling.
    pub fn ends(&self, late_fill: Millis) -> Time {
        self.until.plus(late_fill)
    }

    fn is_newest(&self, token: Token) -> bool {
        token.id() == self.newest && token.is_signed_with(self.secret)
    }

    pub fn accepts_fill(&self, token: Token, now: Time, late_fill: Millis) -> bool {
        let lease_end = if token.id() == self.newest {
            self.until
        } else {
            let extended = self.superseded().iter().find(|(id, _)| *id == token.id());
            extended.map_or(token.first_end(), |(_, end)| *end)
        };
        token.is_signed_with(self.secret) && now < lease_end.plus(late_fill)
    }

    pub fn abort(&mut self, token: Token, retry: Millis, now: Time, late_fill: Millis) -> bool {
        let applies = self.is_newest(token) && !self.aborted && now < self.ends(late_fill);
        if applies {
            self.aborted = true;
            self.until = now.plus(retry);
        }
        applies
    }

    pub fn extend(&mut self, token: Token, lease: Millis, now: Time) -> bool {
        let applies = self.is_newest(token) && matches!(self.state(now), Loading::Leased { .. });
        if applies {
            self.extended = true;
            self.until = now.plus(lease);
        }
        applies
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATE: Millis = Millis(1000);

    fn lease(previous: Option<Load>, now: i64) -> (Load, Token) {
        let token = Token::new(7, Time(now), Millis(100), now as u32);
        (Load::granted(Grant { secret: 7, token }, previous, LATE), token)
    }

    #[test]
    fn each_token_fills_until_its_own_late_fill_ends() {
        let (load, first) = lease(None, 0);
        let (load, second) = lease(Some(load), 500);
        assert!(load.accepts_fill(first, Time(1099), LATE));
        assert!(!load.accepts_fill(first, Time(1100), LATE));
        assert!(load.accepts_fill(second, Time(1599), LATE));
        assert!(!load.accepts_fill(Token::new(8, Time(500), Millis(100), 500), Time(501), LATE));
    }

    #[test]
    fn an_extension_counts_after_the_lease_is_superseded() {
        let (mut load, first) = lease(None, 0);
        assert!(load.extend(first, Millis(5000), Time(50)));
        let (load, _) = lease(Some(load), 5500);
        assert!(load.accepts_fill(first, Time(6049), LATE));
        assert!(!load.accepts_fill(first, Time(6050), LATE));
    }

    #[test]
    fn only_the_newest_lease_aborts_and_only_once() {
        let (load, first) = lease(None, 0);
        let (mut load, second) = lease(Some(load), 200);
        assert!(!load.abort(first, Millis(0), Time(210), LATE));
        assert!(load.abort(second, Millis(50), Time(210), LATE));
        assert!(!load.abort(second, Millis(50), Time(211), LATE));
        assert_eq!(load.state(Time(259)), Loading::BackingOff { until: Time(260) });
        assert!(load.accepts_fill(first, Time(220), LATE) && load.accepts_fill(second, Time(220), LATE));
        assert!(!load.extend(second, Millis(100), Time(220)));
    }

    #[test]
    fn a_lapsed_lease_is_not_revived() {
        let (mut load, token) = lease(None, 0);
        assert!(!load.extend(token, Millis(100), Time(100)));
    }

    #[test]
    fn the_list_of_extended_leases_is_bounded() {
        let mut previous = None;
        for now in 0..200 {
            let (mut load, token) = lease(previous, now);
            assert!(load.extend(token, Millis(1), Time(now)));
            previous = Some(load);
        }
        assert_eq!(previous.unwrap().superseded().len(), MAX_SUPERSEDED);
    }
}
