//! Reads every node in turn, and compares each reading with the one before.

use super::sample::{Sample, take};
use super::summary::{Summary, summarize};
use crate::fleet::{Fleet, Outcome};

pub struct Sampler {
    fleet: Fleet,
    prefix: Vec<u8>,
    last: Vec<Outcome<Sample>>,
}

impl Sampler {
    pub fn new(mut fleet: Fleet, prefix: Vec<u8>) -> Self {
        Self { last: fleet.each(|node| take(node, &prefix)), fleet, prefix }
    }

    /// Without rates, until there is a second reading.
    pub fn first(&self) -> Summary {
        summarize(&[], &self.last)
    }

    pub fn next(&mut self) -> Summary {
        self.fleet.discover();
        let now = self.fleet.each(|node| take(node, &self.prefix));
        let summary = summarize(&self.last, &now);
        self.last = now;
        summary
    }
}
