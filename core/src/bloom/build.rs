//! The mark of a gate, which holds only while no add can have been lost.
//!
//! An add is lost if the filter refuses it, or if it goes to another copy of the filter: one that is then
//! replaced by a restart, a resync or a slot move, or one on a node that was primary for a while. So the mark
//! belongs to one filter in one process's memory, for one unbroken spell as a primary. It is never stored.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::time::{Millis, Uptime};

/// One process's spell in one role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    /// Drawn at random when the module loads.
    pub process: u64,
    pub role_changes: u32,
}

/// A stretch of a filter's life in which it has taken every add. A new one is unmarked, and honours no
/// earlier token.
#[derive(Debug)]
pub struct Build {
    number: u64,
    marked_in: Option<Term>,
    /// Until when one caller is its builder.
    claim: Option<(Term, Uptime)>,
    /// How many builders it has had. A token names its own, so that an earlier one can't end a later one's claim.
    builders: u16,
}

/// `CLAIM`, and the token of a builder that moves the end of its own.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub length: Millis,
    pub token: Option<BuildToken>,
}

const TOKEN_BYTES: usize = 20;
/// The rest says which builder it is for.
const BUILD_BYTES: usize = TOKEN_BYTES - size_of::<u16>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BuildToken([u8; TOKEN_BYTES]);

impl Default for Build {
    fn default() -> Self {
        static BUILDS: AtomicU64 = AtomicU64::new(0);
        Self { number: BUILDS.fetch_add(1, Relaxed), marked_in: None, claim: None, builders: 0 }
    }
}

impl Build {
    pub fn token(&self, term: Term) -> BuildToken {
        let mut bytes = [0; TOKEN_BYTES];
        bytes[..8].copy_from_slice(&term.process.to_be_bytes());
        bytes[8..12].copy_from_slice(&term.role_changes.to_be_bytes());
        bytes[12..].copy_from_slice(&(self.number << u16::BITS | u64::from(self.builders)).to_be_bytes());
        BuildToken(bytes)
    }

    /// The reply of `BUILD`. A claim is refused if the gate is ready or has another builder.
    pub fn begin(
        &mut self,
        claim: Option<Claim>,
        is_ready: bool,
        term: Term,
        now: Uptime,
    ) -> Option<BuildToken> {
        let Some(Claim { length, token }) = claim else { return Some(self.token(term)) };
        let is_taken = self.claim.is_some_and(|(claimed_in, end)| claimed_in == term && now < end);
        if is_ready || token.map_or(is_taken, |token| token != self.token(term)) {
            return None;
        }
        self.builders = self.builders.wrapping_add(token.is_none().into());
        self.claim = Some((term, now.plus(length)));
        Some(self.token(term))
    }

    /// Returns whether the token, if there is one, still holds.
    pub fn mark(&mut self, token: Option<BuildToken>, term: Term) -> bool {
        let holds = token.is_none_or(|token| token.0[..BUILD_BYTES] == self.token(term).0[..BUILD_BYTES]);
        if holds {
            (self.marked_in, self.claim) = (Some(term), None);
        }
        holds
    }

    pub fn is_marked(&self, term: Term) -> bool {
        self.marked_in == Some(term)
    }
}

impl BuildToken {
    pub fn to_text(self) -> String {
        const_hex::encode(self.0)
    }

    pub fn from_text(text: &[u8]) -> Option<Self> {
        let text: &[u8; 2 * TOKEN_BYTES] = text.try_into().ok()?;
        const_hex::decode_to_array(text).ok().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_and_a_mark_hold_for_one_build_in_one_term_of_one_process() {
        let term = Term { process: 1, role_changes: 0 };
        let mut build = Build::default();
        let token = BuildToken::from_text(build.token(term).to_text().as_bytes());
        assert!(!Build::default().mark(token, term) && !build.is_marked(term) && build.mark(token, term));
        for later in [Term { process: 2, ..term }, Term { role_changes: 2, ..term }] {
            assert!(!build.mark(token, later) && !build.is_marked(later));
        }
        assert!(build.is_marked(term));
    }

    #[test]
    fn one_caller_is_the_builder_until_its_claim_ends() {
        let (mut build, term) = (Build::default(), Term { process: 1, role_changes: 0 });
        let mut claim =
            |token, now| build.begin(Some(Claim { length: Millis(10), token }), false, term, Uptime(now));
        let token = claim(None, 1);
        assert!(token.is_some() && claim(None, 10).is_none() && claim(token, 10) == token);
        assert!(claim(None, 19).is_none() && claim(None, 20).is_some() && claim(token, 21).is_none());
        assert!(build.mark(token, term));
    }
}
