//! What the clients of one key saw, and the rules that it must obey.
//!
//! A client knows only that its command ran between sending it and the reply. Each rule gives the server the
//! benefit of that doubt, so a slow machine can hide a fault but never invent one.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub sent: Instant,
    pub answered: Instant,
}

#[derive(Debug)]
pub struct Grant {
    pub asked: Span,
    /// It was not given up before then, and didn't run out.
    pub kept_until: Instant,
}

impl Grant {
    pub fn new(asked: Span, ms: u64) -> Self {
        // The server rounds its time down to a millisecond.
        Self { asked, kept_until: asked.sent + Duration::from_millis(ms - 1) }
    }
}

#[derive(Default)]
pub struct Record {
    pub leases: Vec<Grant>,
    /// Accepted fills and invalidations, either of which ends anyone's lease.
    pub writes: Vec<Span>,
    /// With their fencing numbers.
    pub locks: Vec<(i64, Grant)>,
}

impl Record {
    pub fn assert_one_lease_at_a_time(&mut self) {
        self.leases.sort_by_key(|lease| lease.asked.sent);
        let may_precede = |first: &Grant, second: &Grant| {
            let comes_between =
                |write: &Span| first.asked.sent <= write.answered && write.sent <= second.asked.answered;
            first.kept_until <= second.asked.answered
                || first.asked.sent <= second.asked.answered && self.writes.iter().any(comes_between)
        };
        for (index, one) in self.leases.iter().enumerate() {
            for other in self.leases[index + 1..].iter().take_while(|it| it.asked.sent < one.kept_until) {
                assert!(may_precede(one, other) || may_precede(other, one), "two leases: {one:?}, {other:?}");
            }
        }
    }

    pub fn assert_one_holder_at_a_time_in_fencing_order(&mut self) {
        self.locks.sort_by_key(|(fence, _)| *fence);
        for pair in self.locks.windows(2) {
            let ((first_fence, first), (second_fence, second)) = (&pair[0], &pair[1]);
            assert!(first_fence < second_fence, "one fencing number twice: {pair:?}");
            let first_ended = first.kept_until.max(first.asked.sent);
            assert!(first_ended <= second.asked.answered, "two holders: {pair:?}");
        }
    }
}
