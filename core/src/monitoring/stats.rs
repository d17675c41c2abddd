//! Exact counters, and the recent hit ratio and load times, for the server or one policy.

use hdrhistogram::Histogram;

use crate::time::Millis;

macro_rules! counters {
    ($($counter:ident $name:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter { $($counter),* }
        const NAMES: &[&str] = &[$($name),*];
    };
}

// The statuses come first, up to `Miss`: their sum is the number of reads.
counters! {
    Hit "hit" Null "null" Lease "lease" Refresh "refresh" Stale "stale" Wait "wait" Shed "shed"
    Denied "denied" Miss "miss"
    ShedRate "shed_rate" ShedConcurrent "shed_concurrent" ShedBackoff "shed_backoff"
    Gated "gated" GateUnready "gate_unready"
    Fills "fills" FillsRefused "fills_refused" Aborts "aborts" LeasesExpired "leases_expired"
    Invalidations "invalidations" Relayed "relayed" ShedRecords "shed_records"
    TagInvalidations "tag_invalidations" ShedBreaker "shed_breaker" BreakerOpens "breaker_opens"
    FillsSuspect "fills_suspect" Unknowns "unknowns" Hedges "hedges"
}

impl Counter {
    #[inline]
    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }
}

pub const HISTORY_SECONDS: usize = 60;
const LONGEST_LOAD: u64 = 3_600_000;

#[derive(Clone, Copy, Default)]
struct Reads {
    served: u64,
    all: u64,
}

#[derive(Clone)]
pub struct Stats {
    counters: [u64; NAMES.len()],
    /// The totals when each recent second began, newest first. A read only has to bump its counter.
    /// Boxed, to keep the counters of many policies on few pages.
    history: Box<[Reads; HISTORY_SECONDS + 1]>,
    /// The current window and the one before it.
    load_times: [Option<Box<Histogram<u32>>>; 2],
}

impl Default for Stats {
    fn default() -> Self {
        Self {
            counters: Default::default(),
            history: [Reads::default(); HISTORY_SECONDS + 1].into(),
            load_times: [None, None],
        }
    }
}

fn merge(into: &mut Option<Box<Histogram<u32>>>, from: Option<&Histogram<u32>>) {
    match (into.as_mut(), from) {
        // All histograms have the same bounds, so adding can't fail.
        (Some(into), Some(from)) => drop(into.add(from)),
        (None, Some(from)) => *into = Some(Box::new(from.clone())),
        (_, None) => {}
    }
}

impl Stats {
    #[inline]
    pub fn count(&mut self, counter: Counter) {
        self.counters[counter as usize] += 1;
    }

    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> {
        NAMES.iter().copied().zip(self.counters)
    }

    fn reads(&self) -> Reads {
        use Counter::{Gated, Hit, Miss, Null, Refresh, Stale};
        let count = |counter: Counter| self.counters[counter as usize];
        Reads {
            served: (count(Hit) + count(Refresh) + count(Stale) + count(Null)).saturating_sub(count(Gated)),
            all: self.counters[..=Miss as usize].iter().sum(),
        }
    }

    pub fn pass_seconds(&mut self, seconds: usize) {
        let (seconds, reads) = (seconds.min(self.history.len()), self.reads());
        self.history.rotate_right(seconds);
        self.history[..seconds].fill(reads);
    }

    pub fn hit_percent(&self, seconds: usize) -> Option<f64> {
        let (now, then) = (self.reads(), self.history.get(seconds)?);
        let (served, all) = (now.served.saturating_sub(then.served), now.all.saturating_sub(then.all));
        (all > 0).then(|| (10_000.0 * served as f64 / all as f64).round() / 100.0)
    }

    pub fn record_load(&mut self, took: Millis) {
        let current = &mut self.load_times[0];
        if current.is_none() {
            *current = Histogram::new_with_max(LONGEST_LOAD, 2).ok().map(Box::new);
        }
        if let Some(histogram) = current {
            histogram.saturating_record(took.0 as u64);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        let counts: usize = self.load_times.iter().flatten().map(|times| times.distinct_values()).sum();
        size_of_val(&*self.history) + counts * size_of::<u32>()
    }

    pub fn start_window(&mut self) {
        self.load_times = [None, self.load_times[0].take()];
    }

    pub fn load_quantiles<const N: usize>(&self, quantiles: [f64; N]) -> [Option<u64>; N] {
        let mut recent = self.load_times[0].clone();
        merge(&mut recent, self.load_times[1].as_deref());
        quantiles.map(|quantile| recent.as_ref().map(|times| times.value_at_quantile(quantile)))
    }

    pub fn absorb(&mut self, other: &Self) {
        self.counters.iter_mut().zip(other.counters).for_each(|(own, other)| *own += other);
        for (own, other) in self.history.iter_mut().zip(other.history.iter()) {
            *own = Reads { served: own.served + other.served, all: own.all + other.all };
        }
        for (own, other) in self.load_times.iter_mut().zip(&other.load_times) {
            merge(own, other.as_deref());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hit_ratio_forgets_old_seconds_and_gated_nulls_are_not_hits() {
        let mut stats = Stats::default();
        assert_eq!(stats.hit_percent(10), None);
        [Counter::Null, Counter::Gated].into_iter().for_each(|counter| stats.count(counter));
        stats.pass_seconds(11);
        [Counter::Hit, Counter::Null].into_iter().for_each(|counter| stats.count(counter));
        assert_eq!((stats.hit_percent(10), stats.hit_percent(60)), (Some(100.0), Some(66.67)));
        stats.pass_seconds(1000);
        assert_eq!(stats.hit_percent(60), None);
    }

    #[test]
    fn load_times_last_two_windows() {
        let mut stats = Stats::default();
        (1..=100).for_each(|took| stats.record_load(Millis(took)));
        stats.start_window();
        assert_eq!(stats.load_quantiles([0.5, 0.99]), [Some(50), Some(99)]);
        stats.start_window();
        assert_eq!(stats.load_quantiles([0.5]), [None]);
    }
}
