//! The mark that holds only while no add can have been lost.
//!
//! An add is lost if the filter refuses it, or if it goes to another copy of the filter: one that is then
//! replaced by a restart, a resync or a slot move, or one on a node that was primary for a while. So the mark
//! belongs to one filter in one process's memory, for one unbroken spell as a primary. It is never stored.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
}

const TOKEN_BYTES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BuildToken([u8; TOKEN_BYTES]);

impl Default for Build {
    fn default() -> Self {
        static BUILDS: AtomicU64 = AtomicU64::new(0);
        Self { number: BUILDS.fetch_add(1, Relaxed), marked_in: None }
    }
}

impl Build {
    pub fn token(&self, term: Term) -> BuildToken {
        let mut bytes = [0; TOKEN_BYTES];
        bytes[..8].copy_from_slice(&term.process.to_be_bytes());
        bytes[8..12].copy_from_slice(&term.role_changes.to_be_bytes());
        bytes[12..].copy_from_slice(&self.number.to_be_bytes());
        BuildToken(bytes)
    }

    /// Returns whether the token still holds.
    pub fn mark(&mut self, token: BuildToken, term: Term) -> bool {
        let holds = token == self.token(term);
        if holds {
            self.marked_in = Some(term);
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
        let token = BuildToken::from_text(build.token(term).to_text().as_bytes()).unwrap();
        assert!(!Build::default().mark(token, term) && !build.is_marked(term) && build.mark(token, term));
        for later in [Term { process: 2, ..term }, Term { role_changes: 2, ..term }] {
            assert!(!build.mark(token, later) && !build.is_marked(later));
        }
        assert!(build.is_marked(term));
    }
}
