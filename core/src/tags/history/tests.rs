use super::*;
use crate::time::Millis;

const TAG: &[&[u8]] = &[b"t"];

fn invalidate(history: &mut History, tag: &[u8], (now, grants): (i64, u64), lag: i64) {
    let mark = Mark { micros: history.tick(now * 1000), grants };
    history.invalidate((0, tag), mark, Time(now), Lag::new(Millis(lag), Millis::ZERO, Time(now)));
}

fn own(granted: i64, ordinal: u64) -> Origin {
    Origin { granted: Time(granted), ordinal: Some(ordinal) }
}

fn foreign(granted: i64) -> Origin {
    Origin { granted: Time(granted), ordinal: None }
}

fn accepts(history: &History, origin: Origin, now: i64) -> bool {
    history.judge(0, TAG, origin, Time(now)).is_ok()
}

#[test]
fn a_token_of_this_node_is_ordered_exactly_and_any_other_by_whole_milliseconds() {
    let mut history = History::default();
    invalidate(&mut history, b"t", (100, 5), 0);
    let origins = [own(100, 5), own(100, 6), own(900, 5), own(3, 6), foreign(100), foreign(101)];
    assert_eq!(origins.map(|it| accepts(&history, it, 200)), [false, true, false, true, false, true]);
    assert!(history.judge(1, TAG, own(100, 5), Time(200)).is_ok());
}

#[test]
fn what_is_forgotten_refuses_older_tokens_and_drops_no_value() {
    let mut history = History { most: 10, ..History::default() };
    invalidate(&mut history, b"t", (100, 5), 0);
    (1..=25).for_each(|it| invalidate(&mut history, &[it], (100 + i64::from(it), 5 + u64::from(it)), 0));
    assert!(history.records.iter().all(|half| half.len() <= 10));
    assert_eq!([own(99, 5), own(115, 21)].map(|it| accepts(&history, it, 200)), [false, true]);
    assert_eq!(history.admit(0, TAG, Micros(0), None), Admission::Admitted(None));
}

#[test]
fn the_end_of_a_lag_is_an_invalidation_whether_or_not_it_has_been_retired() {
    let mut history = History::default();
    invalidate(&mut history, b"t", (100, 5), 50);
    assert!(accepts(&history, own(149, 6), 149));
    assert_eq!([149, 150].map(|now| history.lag(0, TAG, Time(now)).is_some()), [true, false]);
    for _ in 0..2 {
        assert_eq!([own(149, 6), own(150, 7)].map(|it| accepts(&history, it, 150)), [false, true]);
        assert!(!history.retire_lags(Time(150), 7, 1));
    }
    assert!(history.lags.is_empty());
}

#[test]
fn a_value_from_elsewhere_is_outdated_by_a_later_invalidation_and_capped_by_a_lag() {
    let (mut history, lag) = (History::default(), Lag::new(Millis(50), Millis::ZERO, Time(100)));
    invalidate(&mut history, b"t", (100, 5), 50);
    let born = history.judge(0, TAG, own(100, 6), Time(100)).unwrap();
    assert_eq!(history.admit(0, TAG, Micros(100_000), lag), Admission::Outdated);
    assert_eq!(history.admit(0, TAG, born, None), Admission::Admitted(lag));
    history.retire_lags(Time(150), 6, 1);
    assert_eq!(
        [None, lag].map(|own| history.admit(0, TAG, born, own)),
        [Admission::Outdated, Admission::Admitted(lag)]
    );
}

#[test]
fn only_a_waiter_that_came_before_the_first_invalidation_may_have_the_result() {
    let mut history = History::default();
    let entitled = |history: &History, moment| {
        history.judge(0, TAG, own(90, 1), Time(100)).unwrap_err().came_after(moment)
    };
    let first = history.moment(100_000);
    invalidate(&mut history, b"other", (100, 1), 0);
    let second = history.moment(100_000);
    invalidate(&mut history, b"t", (100, 1), 0);
    let third = history.moment(100_000);
    assert_eq!([first, second, third].map(|it| entitled(&history, it)), [true, true, false]);
    invalidate(&mut history, b"t", (100, 1), 0);
    assert_eq!([first, third].map(|it| entitled(&history, it)), [true, false]);
}

#[test]
fn a_replica_that_is_behind_keeps_the_end_of_a_lag_through_earlier_invalidations() {
    let mut history = History::default();
    invalidate(&mut history, b"t", (100, 0), 50);
    history.retire_lags(Time(900), 0, 1);
    for at in [101, 102] {
        history.invalidate((0, b"t"), Mark { micros: Micros(at * 1000), grants: 0 }, Time(at), None);
    }
    assert_eq!([149, 150].map(|granted| accepts(&history, foreign(granted), 900)), [false, true]);
}

#[test]
fn a_long_lag_of_one_tag_does_not_hide_the_end_of_anothers() {
    let mut history = History::default();
    invalidate(&mut history, b"long", (100, 0), 9000);
    invalidate(&mut history, b"short", (100, 0), 50);
    assert_eq!(history.lag(0, &[b"long", b"short"], Time(120)).unwrap().until, Time(150));
}
