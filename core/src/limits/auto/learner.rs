//! The limit of one kind of key. It learns how long the kind's loads take, and gives `LATENCY`'s controller its target.
//!
//! It judges *spans* of loads, by Little's law: the time that all loads have spent running, over the number that have
//! ended. That counts the slow loads which are still running, and isn't swayed by a mix of short and long queries.
//!
//! Loads that are slower than usual may be slowing each other, or the database may have changed. Only another number of
//! loads can tell which. So if a quarter as many are no faster, their time becomes the usual one. The controller's cuts make
//! that comparison by themselves. Where it rests instead, the limit is raised or lowered for a span now and then.

use crate::cache::hedge::Hedger;
use crate::cache::token::Token;
use crate::limits::applicant::Applicant;
use crate::limits::controller::Controller;
use crate::time::{Millis, Time};

/// Until the first span has ended. Loads that are started can't be taken back, so it is low.
const FIRST_LIMIT: u64 = 4;
const CEILING: u64 = 1 << 20;
const SHORTEST_SPAN: u64 = 16;
/// Shorter times are mostly the client's, and the clock has only whole milliseconds.
const SHORTEST_MS: f64 = 4.0;
/// These are times the usual time. A database does its most work while each query takes a little longer than on an idle one.
const TARGET: f64 = 2.5;
const AT_EASE: f64 = 1.5;
/// While loads are at ease and none is held, the limit is this many times the most that have run at once.
const HEADROOM: f64 = 4.0;
/// A limit that rests below this may come of a usual time that was learnt on a full database.
const DOUBTFUL_LIMIT: f64 = 24.0;
const SPANS_BETWEEN_DIPS: u32 = 64;
const SPANS_BETWEEN_RISES: u32 = 16;
const MOST_OVERRUN_SPANS: u32 = 6;
/// The share of its time that a load must lose, for fewer loads to count as faster.
const FASTER: f64 = 0.7;

#[derive(Default)]
struct Span {
    running_ms: f64,
    ended: u64,
    peak: u64,
    /// Loads that began beyond the limit, since their callers could wait no longer.
    overruns: u64,
    was_held: bool,
}

/// A number of loads at once, and the time that each took.
#[derive(Clone, Copy)]
struct Sample {
    loads: f64,
    ms: f64,
}

pub struct Learner {
    pub loads: u64,
    /// How many reads have found no permit.
    pub held: u64,
    pub usual_ms: Option<f64>,
    /// Of the last span.
    pub recent_ms: Option<f64>,
    controller: Controller,
    span: Span,
    changed: Time,
    last_end: Time,
    /// The loads that have passed the limit, less those that have ended since.
    spares: u32,
    /// The spans with the fewest and the most loads, since they were last at ease.
    extremes: Option<(Sample, Sample)>,
    /// The span before the limit was doubled to see what comes of it.
    before_rise: Option<Sample>,
    /// The limit to return to, while a span runs under a lower one to check the usual time.
    before_dip: Option<f64>,
    saturated_spans: u32,
    /// In a row.
    overrun_spans: u32,
}

impl Learner {
    pub fn new(now: Time) -> Self {
        let mut controller = Controller::new(Millis::FOREVER, CEILING);
        controller.set_limit(FIRST_LIMIT as f64);
        Self {
            loads: 0,
            held: 0,
            usual_ms: None,
            recent_ms: None,
            controller,
            span: Span::default(),
            changed: now,
            last_end: now,
            spares: 0,
            extremes: None,
            before_rise: None,
            before_dip: None,
            saturated_spans: 0,
            overrun_spans: 0,
        }
    }

    pub fn limit(&self) -> u64 {
        self.controller.limit()
    }

    pub fn free(&mut self, now: Time) -> u64 {
        self.controller.pass_time(now, self.loads);
        self.limit().saturating_sub(self.loads)
    }

    pub fn note_held(&mut self, is_newcomer: bool, now: Time) {
        self.held += u64::from(is_newcomer);
        self.span.was_held = true;
        self.controller.note_demand(now);
    }

    /// When a hedger may pass the limit, if no load ends meanwhile.
    ///
    /// Those that are running may be waiting for the database connection that it holds. Each further one waits twice as
    /// long, or slow queries would let every hedger in.
    pub fn spare_due(&self, hedger: Option<Hedger>, now: Time) -> Time {
        hedger.map_or(Time::NEVER, |hedger| {
            let quiet = Millis(hedger.patience.0.max(1).saturating_mul(1 << self.spares.min(30)));
            hedger.due(now).max(self.last_end.plus(quiet))
        })
    }

    pub fn start(&mut self, token: Token, applicant: &Applicant) {
        if self.loads >= self.limit() && applicant.parent.is_none() {
            self.spares = self.spares.saturating_add(applicant.would_queue.into());
            self.span.overruns += u64::from(!applicant.would_queue);
        }
        self.count_time(token.granted());
        if self.loads == 0 {
            self.last_end = token.granted();
        }
        self.loads += 1;
        self.span.peak = self.span.peak.max(self.loads);
        if self.usual_ms.is_some() {
            self.controller.start(token);
        }
    }

    /// Returns whether this ends a span in which its loads were held, and seemed to slow each other.
    ///
    /// If that `is_crowded` by another kind, slow loads are put down to it, and don't make the usual time longer.
    pub fn end(&mut self, token: Token, has_result: bool, is_crowded: bool, now: Time) -> bool {
        self.count_time(now);
        (self.loads, self.spares) = (self.loads.saturating_sub(1), self.spares.saturating_sub(1));
        self.last_end = now;
        self.controller.end(token, has_result, now);
        self.span.ended += u64::from(has_result);
        if self.span.ended < self.span.peak.max(SHORTEST_SPAN) {
            return false;
        }
        let span = std::mem::replace(&mut self.span, Span { peak: self.loads, ..Span::default() });
        let sample =
            Sample { loads: span.peak as f64, ms: (span.running_ms / span.ended as f64).max(SHORTEST_MS) };
        self.recent_ms = Some(sample.ms);
        match self.before_dip {
            Some(limit) => self.end_dip(sample, limit),
            None => self.learn(sample, &span, is_crowded),
        }
    }

    fn count_time(&mut self, now: Time) {
        self.span.running_ms += self.loads as f64 * now.since(self.changed).0 as f64;
        self.changed = now;
    }

    fn learn(&mut self, sample: Sample, span: &Span, is_crowded: bool) -> bool {
        let was_held = span.was_held;
        let is_overrun = was_held && 2 * span.overruns > span.ended;
        self.overrun_spans = if is_overrun { self.overrun_spans.saturating_add(1) } else { 0 };
        let (mut usual, limit) = (self.usual_ms.unwrap_or(sample.ms), self.limit() as f64);
        let slowness = sample.ms / usual;
        let is_far_from_limit = !was_held && 2.0 * sample.loads <= limit;
        if slowness < 1.0 || is_far_from_limit && !is_crowded {
            usual += (sample.ms - usual) * if was_held { 0.25 } else { 0.1 };
        }
        let mut least = 0.0;
        let is_saturated = was_held && (AT_EASE..=1.2 * TARGET).contains(&slowness);
        self.saturated_spans = self.saturated_spans.wrapping_add(is_saturated.into());
        let before_rise = self.before_rise.take();
        let in_vain = self.compare(sample);
        if slowness < AT_EASE {
            (least, self.extremes) = (sample.loads * if was_held { 2.0 } else { HEADROOM }, None);
        } else if self.overrun_spans >= MOST_OVERRUN_SPANS {
            // Most load anyway, so holding them only makes them late.
            (usual, least, self.extremes) = (sample.ms, sample.loads, None);
        } else if let Some(most) = in_vain.filter(|_| was_held && !is_crowded) {
            (usual, least, self.extremes) = (sample.ms, most.max(FIRST_LIMIT as f64), None);
        } else if is_saturated && in_vain.is_none() {
            let is_due = self.saturated_spans % SPANS_BETWEEN_RISES == SPANS_BETWEEN_RISES / 2;
            if before_rise.map_or(is_due, |before| FASTER * sample.ms < before.ms) {
                (least, self.before_rise) = (2.0 * sample.loads, Some(before_rise.unwrap_or(sample)));
            } else if !is_crowded && limit <= DOUBTFUL_LIMIT && self.saturated_spans % SPANS_BETWEEN_DIPS == 2
            {
                self.before_dip = Some(limit);
            }
        }
        self.aim(usual, if self.before_dip.is_some() { (self.limit() / 4).max(2) } else { CEILING });
        if least > limit {
            self.controller.set_limit(least);
        }
        was_held && slowness >= AT_EASE && in_vain.is_none()
    }

    /// If loads have been no faster when there were far fewer, returns the most that there were.
    fn compare(&mut self, sample: Sample) -> Option<f64> {
        let (fewest, most) = self.extremes.get_or_insert((sample, sample));
        if sample.loads <= fewest.loads {
            *fewest = sample;
        }
        if sample.loads >= most.loads {
            *most = sample;
        }
        let is_far = fewest.loads <= (most.loads / 4.0).max(1.0);
        (is_far && fewest.ms > FASTER * most.ms).then_some(most.loads)
    }

    fn end_dip(&mut self, sample: Sample, limit: f64) -> bool {
        // Unless the loads from before it have ended, or those that can't wait have come in their place.
        if sample.loads > 1.5 * self.limit() as f64 && self.loads <= self.limit() {
            return true;
        }
        let usual = self.usual_ms.unwrap_or(sample.ms);
        let share = Some(sample.ms / usual).filter(|share| *share < FASTER).unwrap_or(1.0);
        self.aim(share * usual, CEILING);
        self.controller.set_limit(share * limit);
        self.before_dip = None;
        true
    }

    fn aim(&mut self, usual_ms: f64, ceiling: u64) {
        self.usual_ms = Some(usual_ms);
        self.controller.reconfigure(Millis((TARGET * usual_ms) as i64), ceiling);
    }

    pub fn is_used(&self) -> bool {
        self.span.peak > 0 || self.usual_ms.is_some()
    }

    pub fn idle_for(&self, now: Time) -> Millis {
        if self.loads > 0 { Millis::ZERO } else { now.since(self.changed) }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.controller.bytes()
    }
}
