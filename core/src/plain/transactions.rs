//! The clients that are between `MULTI` and `EXEC`, as far as the commands that they sent can tell.
//!
//! It may count too many, since the server can refuse a `MULTI`, and a client can leave. That only costs time.

use std::collections::BTreeSet;

use crate::time::{Millis, Uptime};

const FIRST_PAUSE: Millis = Millis(500);
const LONGEST_PAUSE: Millis = Millis(32_000);

/// A client is `None` on Redis 7.0, which doesn't say who sent a command. Any open transaction then counts for all.
pub struct Transactions {
    clients: BTreeSet<u64>,
    last_checked: u64,
    anonymous: usize,
    /// When to count the anonymous ones, and the pause before that. `None` since they were last none.
    recount: Option<(Uptime, Millis)>,
}

impl Transactions {
    pub const NONE: Self = Self { clients: BTreeSet::new(), last_checked: 0, anonymous: 0, recount: None };

    #[inline]
    pub fn are_none(&self) -> bool {
        self.anonymous == 0 && self.clients.is_empty()
    }

    pub fn may_include(&self, client: Option<u64>) -> bool {
        client.map_or(self.anonymous > 0, |client| self.clients.contains(&client))
    }

    pub fn begin(&mut self, client: Option<u64>) {
        match client {
            Some(client) => _ = self.clients.insert(client),
            None => self.anonymous += 1,
        }
    }

    pub fn end(&mut self, client: Option<u64>) {
        match client {
            Some(client) => _ = self.clients.remove(&client),
            None => self.set_anonymous(self.anonymous.saturating_sub(1)),
        }
    }

    /// Some clients to ask the server about. They take turns.
    pub fn next_to_check(&mut self, most: usize) -> Vec<u64> {
        let next: Vec<_> = self.clients.range(self.last_checked + 1..).take(most).copied().collect();
        self.last_checked = next.last().copied().filter(|_| next.len() == most).unwrap_or(0);
        next
    }

    /// Counting takes a look at every client, so it is done less and less often while some stay open.
    pub fn is_recount_due(&mut self, now: Uptime) -> bool {
        let (is_due, pause) = match self.recount {
            _ if self.anonymous == 0 => return false,
            Some((due, _)) if now < due => return false,
            Some((_, pause)) => (true, Millis(2 * pause.0).min(LONGEST_PAUSE)),
            None => (false, FIRST_PAUSE),
        };
        self.recount = Some((now.plus(pause), pause));
        is_due
    }

    pub fn set_anonymous(&mut self, count: usize) {
        self.anonymous = count;
        self.recount = self.recount.filter(|_| count > 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_client_counts_only_for_itself_and_each_is_checked_in_turn() {
        let mut open = Transactions::NONE;
        [1, 2, 3, 3].into_iter().for_each(|client| open.begin(Some(client)));
        assert_eq!([2, 2, 2].map(|most| open.next_to_check(most)), [vec![1, 2], vec![3], vec![1, 2]]);
        open.end(Some(3));
        assert_eq!([2, 3].map(|client| open.may_include(Some(client))), [true, false]);
    }

    #[test]
    fn anonymous_ones_are_counted_again_only_if_some_have_stayed_open() {
        let mut open = Transactions::NONE;
        open.begin(None);
        let due = [1, 500, 501, 1500, 1501].map(|now| open.is_recount_due(Uptime(now)));
        assert_eq!(due, [false, false, true, false, true]);
        [None, None].into_iter().for_each(|client| open.end(client));
        assert!(open.are_none() && !open.is_recount_due(Uptime(9000)));
        open.begin(None);
        assert!(open.may_include(None) && !open.is_recount_due(Uptime(9000)));
    }
}
