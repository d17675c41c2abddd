//! Each caller's `CALLERRATE` budget, in a table of fixed size.
//!
//! A caller's id picks a set of four accounts, and a new caller replaces the one that has spent least. So a
//! flood of new ids denies nobody, and doesn't push out the heavy callers that the limit is for.

use std::hash::{BuildHasher, RandomState};

use super::bucket::Bucket;
use super::policy::Limit;
use crate::time::{Millis, Time};

const SETS: usize = 4096;
const WAYS: usize = 4;

#[derive(Clone, Copy, Default)]
struct Account {
    id: u64,
    rate: u64,
    bucket: Bucket,
}

pub struct CallerBudgets {
    sets: Box<[[Account; WAYS]]>,
    hasher: RandomState,
}

impl Default for CallerBudgets {
    fn default() -> Self {
        Self { sets: vec![Default::default(); SETS].into(), hasher: RandomState::new() }
    }
}

impl CallerBudgets {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.sets)
    }

    fn neighbours(&mut self, limit: Limit, caller: &[u8]) -> (u64, &mut [Account; WAYS]) {
        let id = self.hasher.hash_one((limit.owner, caller));
        (id, &mut self.sets[id as usize % SETS])
    }

    pub fn delay(&mut self, limit: Limit, caller: &[u8], now: Time) -> Option<Millis> {
        let (id, neighbours) = self.neighbours(limit, caller);
        let account = neighbours.iter_mut().find(|account| account.id == id)?;
        account.bucket.forgive_beyond(limit.count);
        account.bucket.delay(limit.count, limit.count, now)
    }

    pub fn spend(&mut self, limit: Limit, caller: &[u8], now: Time) {
        let (id, neighbours) = self.neighbours(limit, caller);
        let ranks = neighbours.each_mut().map(|it| (it.id != id, it.bucket.spent(it.rate, now)));
        let account = &mut neighbours[(0..WAYS).min_by_key(|&way| ranks[way]).unwrap_or(0)];
        if account.id != id {
            *account = Account { id, ..Account::default() };
        }
        account.rate = limit.count;
        account.bucket.spend(limit.count, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::policy::PolicyId;

    #[test]
    fn a_flood_of_callers_denies_none_of_them_and_keeps_the_heavy_one() {
        let (mut budgets, limit) = (CallerBudgets::default(), Limit { owner: PolicyId(0), count: 5 });
        (0..5).for_each(|_| budgets.spend(limit, b"heavy", Time(0)));
        for caller in (0..200_000u32).map(u32::to_le_bytes) {
            assert_eq!(budgets.delay(limit, &caller, Time(0)), None);
            budgets.spend(limit, &caller, Time(0));
        }
        assert_eq!(budgets.delay(limit, b"heavy", Time(0)), Some(Millis(200)));
        assert_eq!(budgets.delay(Limit { owner: PolicyId(1), ..limit }, b"heavy", Time(0)), None);
    }
}
