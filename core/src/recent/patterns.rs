//! The latest patterns of `CACHE.VOID`.

use std::collections::VecDeque;

use super::glob;
use super::point::{Answer, Point, Since};

pub const MAX_PATTERN_BYTES: usize = 1024;
const MOST: usize = 256;
/// For one question. Most patterns start with a prefix, and are done with in a few steps.
const MATCHING_BUDGET: usize = 20_000;

/// What a pattern is matched with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matched {
    Keys,
    Tags,
}

struct Voided {
    db: i32,
    matched: Matched,
    pattern: Box<[u8]>,
    point: Point,
}

#[derive(Default)]
pub(super) struct Patterns {
    /// Newest first.
    kept: VecDeque<Voided>,
    last_forgotten: Option<Point>,
}

impl Patterns {
    pub fn record(&mut self, db: i32, matched: Matched, pattern: &[u8], point: Point) {
        self.kept.retain(|it| it.db != db || it.matched != matched || *it.pattern != *pattern);
        if self.kept.len() == MOST {
            self.last_forgotten = self.kept.pop_back().map(|it| it.point);
        }
        self.kept.push_front(Voided { db, matched, pattern: pattern.into(), point });
    }

    pub fn ask(&self, db: i32, key: &[u8], tags: &[&[u8]], since: Since) -> Answer {
        let mut budget = MATCHING_BUDGET;
        let later = self.kept.iter().take_while(|it| since.is_before(it.point)).filter(|it| it.db == db);
        let answer = |it: &Voided| {
            let names = if it.matched == Matched::Tags { tags } else { &[key] };
            let of_name = |name: &&[u8]| match glob::matches(&it.pattern, name, &mut budget) {
                Some(matches) => Answer::Yes.only_if(matches),
                None => Answer::Unknown,
            };
            names.iter().map(of_name).fold(Answer::No, Answer::max)
        };
        let of_forgotten = Answer::Unknown.only_if(self.last_forgotten.is_some_and(|it| since.is_before(it)));
        later.map(answer).fold(of_forgotten, Answer::max)
    }

    pub fn bytes(&self) -> usize {
        self.kept.capacity() * size_of::<Voided>()
            + self.kept.iter().map(|it| it.pattern.len()).sum::<usize>()
    }
}
