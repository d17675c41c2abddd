//! When each name was last invalidated, in a table that never grows.
//!
//! A name's hash picks a bucket and gives a fingerprint. A bucket is in order, newest first, and a new name pushes out
//! its oldest. So whatever a bucket has lost is no newer than its last record.

use bytemuck::Zeroable;

use super::clock::Tick;
use super::point::{Answer, Point, Since};

/// With fewer, unlucky buckets would forget much sooner than most. With more, recording would cost more.
const WAYS: usize = 20;

/// All zeros is no record.
#[derive(Clone, Copy, Zeroable)]
struct Record {
    tick: i64,
    grants: u32,
    fingerprint: u32,
}

type Bucket = [Record; WAYS];

impl Record {
    fn follows(&self, since: Since) -> bool {
        self.fingerprint != 0 && since.is_before(Point { tick: Tick(self.tick), grants: self.grants.into() })
    }
}

#[derive(Default)]
pub(super) struct Table(Box<[Bucket]>);

fn buckets_in(bytes: usize) -> usize {
    (bytes / size_of::<Bucket>()).max(1)
}

impl Table {
    /// Its pages stay untouched until they are used.
    pub fn of_size(bytes: usize) -> Option<Self> {
        bytemuck::try_zeroed_slice_box(buckets_in(bytes)).ok().map(Self)
    }

    pub fn is_sized_for(&self, bytes: usize) -> bool {
        self.0.len() == buckets_in(bytes)
    }

    #[inline]
    fn locate(&self, hash: u64) -> (usize, u32) {
        ((((hash >> 32) * self.0.len() as u64) >> 32) as usize, (hash as u32).max(1))
    }

    #[inline]
    pub fn record(&mut self, hash: u64, Point { tick: Tick(tick), grants }: Point) {
        let (index, fingerprint) = self.locate(hash);
        let Some(bucket) = self.0.get_mut(index) else { return };
        let replaced = bucket.iter().position(|it| it.fingerprint == fingerprint).unwrap_or(WAYS - 1);
        // Only the end of a lag is recorded late, and so belongs anywhere but first.
        let Some(place) = bucket[..=replaced].iter().position(|it| it.tick <= tick || it.fingerprint == 0)
        else {
            return;
        };
        bucket.copy_within(place..replaced, place + 1);
        bucket[place] = Record { tick, grants: grants as u32, fingerprint };
    }

    pub fn ask(&self, hash: u64, since: Since) -> Answer {
        let (index, fingerprint) = self.locate(hash);
        let Some(bucket) = self.0.get(index) else { return Answer::Unknown };
        match bucket.iter().find(|it| it.fingerprint == fingerprint) {
            Some(record) => Answer::Yes.only_if(record.follows(since)),
            None => Answer::Unknown.only_if(bucket[WAYS - 1].follows(since)),
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}
