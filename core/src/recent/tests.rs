use std::collections::BTreeMap;

use proptest::prelude::*;

use super::Answer::{No, Unknown, Yes};
use super::*;
use crate::slots::slot_of;

const DEFAULT_BYTES: usize = 4 << 20;
/// The wall clock at tick 0, in milliseconds.
const EPOCH: i64 = 1_700_000_000_000;

/// Its clock stands still unless a test moves it.
struct Node {
    recent: Recent,
    now: Now,
}

impl Node {
    fn of_size(bytes: usize) -> Self {
        let reading = Reading { before: Tick(0), wall: EPOCH * 1000, after: Tick(0) };
        let mut node = Self { recent: Recent::new(1, 2, reading), now: Now { tick: Tick(0), grants: 0 } };
        assert!(node.recent.resize(bytes, node.now));
        node.pass(1000);
        node
    }

    fn pass(&mut self, ms: i64) {
        self.now.tick.0 += ms * 1000;
    }

    fn time(&self) -> Time {
        Time(EPOCH + self.now.tick.0 / 1000)
    }

    fn stamp(&mut self) -> Option<Since> {
        let stamp = self.recent.stamp(self.now.tick);
        self.recent.since_stamp(stamp)
    }

    fn lease(&mut self, age: i64) -> Option<Since> {
        self.now.grants += 1;
        Some(self.recent.since_lease(self.time(), self.now.grants, Millis(age)))
    }

    fn invalidate(&mut self, key: &str) {
        self.recent.note_key(0, key.as_bytes(), self.now);
    }

    fn ask(&self, key: &str, since: Option<Since>) -> Answer {
        self.recent.ask(question(key), since)
    }
}

fn question(key: &str) -> Question<'_> {
    Question { db: 0, key: key.as_bytes(), tags: &[], tag_lags: LagEnds::default() }
}

#[test]
fn an_age_reaches_back_from_the_grant_but_not_past_the_start() {
    let mut node = Node::of_size(DEFAULT_BYTES);
    node.invalidate("k");
    node.pass(50);
    let spans = [0, 50, 51, 1050, 1051].map(|age| node.lease(age));
    assert_eq!(spans.map(|since| node.ask("k", since)), [No, No, Yes, Yes, Yes]);
    assert_eq!(spans.map(|since| node.ask("other", since)), [No, No, No, No, Unknown]);
}

#[test]
fn keys_tags_and_databases_are_kept_apart() {
    let mut node = Node::of_size(DEFAULT_BYTES);
    let since = node.stamp();
    node.recent.note_tag(0, b"name", node.now);
    node.recent.note_key(1, b"name", node.now);
    node.recent.note_pattern(2, patterns::Matched::Keys, b"n*", node.now);
    node.recent.note_flush(Some(3), node.now);
    let in_db = |db| node.recent.ask(Question { db, ..question("name") }, since);
    assert_eq!([0, 1, 2, 3, 4].map(in_db), [No, Yes, Yes, Yes, No]);
    assert_eq!(node.recent.ask(Question { tags: &[b"other", b"name"], ..question("k") }, since), Yes);
}

#[test]
fn short_names_that_differ_in_a_bit_are_kept_apart_too() {
    let mut node = Node::of_size(DEFAULT_BYTES);
    let since = node.stamp();
    node.recent.note_tag(0, b"c:2", node.now);
    assert!(
        (0..=u8::MAX)
            .all(|last| node.recent.ask(Question { key: &[b'c', b':', last], ..question("") }, since) == No)
    );
}

#[test]
fn the_end_of_a_lag_counts_at_its_own_time_however_late_it_is_noted() {
    let mut node = Node::of_size(1);
    let before = [node.stamp(), node.lease(0)];
    node.pass(1);
    let (ended, after) = (node.time(), [node.stamp(), node.lease(0)]);
    node.pass(500);
    node.invalidate("newer");
    node.recent.note_end_of_lag(0, b"k", ended);
    assert_eq!([before, after].map(|both| both.map(|since| node.ask("k", since))), [[Yes; 2], [No; 2]]);
}

#[test]
fn a_forgotten_pattern_and_one_that_is_too_hard_are_unknown() {
    let mut node = Node::of_size(DEFAULT_BYTES);
    let first = node.stamp();
    (0..999).for_each(|_| node.recent.note_pattern(0, patterns::Matched::Keys, b"repeated:*", node.now));
    assert_eq!(node.ask("k", first), No);
    let second = node.stamp();
    (0..256).for_each(|id| {
        node.recent.note_pattern(0, patterns::Matched::Keys, format!("{id}:*").as_bytes(), node.now)
    });
    assert_eq!([node.ask("k", first), node.ask("k", second), node.ask("0:k", first)], [Unknown, No, Yes]);
    node.recent.note_pattern(0, patterns::Matched::Keys, b"*aaaaaaaaab", node.now);
    assert_eq!(node.ask(&"a".repeat(5000), second), Unknown);
}

#[test]
fn a_slot_is_known_only_since_it_came_to_rest_here() {
    let mut node = Node::of_size(DEFAULT_BYTES);
    let [stays, moves] = ["stays", "moves"].map(|key| slot_of(key.as_bytes()));
    node.recent.note_slots([stays, moves].into_iter(), node.now);
    let early = node.stamp();
    node.recent.note_slots([stays].into_iter(), node.now);
    let meanwhile = node.stamp();
    assert_eq!(node.ask("moves", meanwhile), Unknown);
    node.recent.note_slots([stays, moves].into_iter(), node.now);
    let late = node.stamp();
    assert_eq!([early, meanwhile, late].map(|since| node.ask("moves", since)), [Unknown, Unknown, No]);
    assert_eq!(node.ask("stays", early), No);
}

#[test]
fn what_a_node_recorded_as_a_replica_does_not_count() {
    let mut node = Node::of_size(DEFAULT_BYTES);
    let moments = [node.stamp(), node.lease(0)];
    node.invalidate("expired");
    node.recent.note_flush(None, node.now);
    node.recent.start_afresh(node.now);
    node.pass(1);
    node.invalidate("deleted");
    assert_eq!(
        moments.map(|since| ["expired", "deleted"].map(|key| node.ask(key, since))),
        [[Unknown, Yes]; 2]
    );
}

#[test]
fn a_step_of_the_wall_clock_makes_earlier_tokens_unknown_and_an_interruption_does_not() {
    let mut node = Node::of_size(DEFAULT_BYTES);
    let (since, tick) = (node.lease(0), node.now.tick);
    let wall = EPOCH * 1000 + tick.0;
    node.recent.check_clock(Reading { before: tick, wall: wall + 80_000, after: Tick(tick.0 + 90_000) }, 1);
    assert_eq!(node.ask("k", since), No);
    node.recent.check_clock(Reading { before: tick, wall: wall - 80_000, after: tick }, 1);
    assert_eq!(node.ask("k", since), Unknown);
}

#[test]
fn only_what_no_fill_has_stored_since_a_change_is_unconditional() {
    let mut node = Node::of_size(DEFAULT_BYTES);
    let verdicts = |node: &Node| {
        [Some(&b"row"[..]), Some(b"lock"), None].map(|it| node.recent.is_unconditional(0, b"k", it))
    };
    assert_eq!(verdicts(&node), [false; 3]);
    node.invalidate("k");
    node.recent.note_change(0, b"k");
    node.recent.note_write(0, b"k", Some(b"row"), true);
    node.recent.note_swap([1, 2], node.now);
    assert_eq!(verdicts(&node), [false, true, true]);
    node.pass(1);
    node.recent.start_afresh(node.now);
    assert_eq!(verdicts(&node), [false; 3]);
}

#[test]
fn at_ten_thousand_invalidations_a_second_under_a_thousandth_of_ten_seconds_is_unknown() {
    let mut node = Node::of_size(DEFAULT_BYTES);
    let mut since = None;
    for id in 0..600_000 {
        since = if id == 500_000 { node.stamp() } else { since };
        node.now.tick.0 += 100;
        node.invalidate(&format!("row:{id}"));
    }
    let answers = Vec::from_iter((0..200_000).map(|id| node.ask(&format!("other:{id}"), since)));
    assert!(!answers.contains(&Yes));
    assert!(answers.iter().filter(|it| **it == Unknown).count() < answers.len() / 1000);
    assert!((500_000..600_000).all(|id| node.ask(&format!("row:{id}"), since) != No));
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// In a table of two buckets, with a clock that mostly stands still.
    #[test]
    fn an_answer_is_right_or_unknown(steps in prop::collection::vec((0..8u8, 0..60i64), 1..200)) {
        let (mut node, mut moments, mut invalidated) = (Node::of_size(640), Vec::new(), BTreeMap::new());
        for (step, (action, key)) in steps.into_iter().enumerate() {
            match action {
                0 => moments.push((step, node.stamp())),
                1 => moments.push((step, node.lease(0))),
                2 => node.now.tick.0 += key,
                _ => {
                    node.invalidate(&key.to_string());
                    invalidated.insert(key, step);
                }
            }
        }
        for (step, since) in moments {
            let later = invalidated.values().filter(|at| **at > step).count();
            for key in 0..60 {
                let truth = Yes.only_if(invalidated.get(&key).is_some_and(|at| *at > step));
                let answer = node.ask(&key.to_string(), since);
                prop_assert!(answer == truth || answer == Unknown && later >= 20);
            }
        }
    }
}
