use super::*;
use crate::cache::token::Token;

const LATE: Millis = Millis(1000);

fn grant(now: i64, lease: i64) -> Grant {
    Grant { secret: 1, token: Token::new(1, Time(now), Millis(lease), 0) }
}

#[test]
fn an_old_value_ends_on_time_while_its_lease_lives_on() {
    let mut entry = Entry::value(b"v", Time(100), Time(200));
    entry.lease(grant(150, 500), LATE);
    assert_eq!(entry.state(Time(199)).content, Content::Stale { value: b"v", ends: Time(200) });
    let leased = Loading::Leased { until: Time(650) };
    assert_eq!(
        entry.state(Time(200)),
        KeyState { content: Content::Nothing, loading: leased, is_capped: false }
    );
    assert_eq!(entry.expires(LATE), Time(1650));
}

#[test]
fn a_lease_after_the_value_ended_drops_it_and_keeps_earlier_tokens() {
    let mut entry = Entry::value(b"v", Time(100), Time(200));
    let first = grant(150, 10);
    entry.lease(first, LATE);
    entry.lease(grant(300, 10), LATE);
    assert_eq!(entry.bytes(), None);
    assert!(entry.load().unwrap().accepts_fill(first.token, Time(301), LATE));
}

#[test]
fn softening_never_lengthens_a_life() {
    let mut entry = Entry::value(b"v", Time(100), Time(200));
    entry.lease(grant(50, 10), LATE);
    entry.soften(Time(10_000));
    assert_eq!(entry.state(Time(55)).content, Content::Stale { value: b"v", ends: Time(200) });
    assert_eq!(entry.load(), None);
}

#[test]
fn a_pass_drops_the_old_value_and_another_abort_keeps_it() {
    for (how, bytes) in [(Abort::Pass(Millis(5)), None), (Abort::Retry(Millis(5)), Some(&b"v"[..]))] {
        let (mut entry, grant) = (Entry::value(b"v", Time(100), Time(200)), grant(150, 10));
        entry.lease(grant, LATE);
        assert!(entry.abort(Claim { token: grant.token, is_live_beside: false }, how, Time(155), LATE));
        assert_eq!(entry.bytes(), bytes);
    }
}

#[test]
fn a_value_that_was_made_endless_gets_no_endless_stale_window() {
    let mut entry = Entry::value(b"v", Time(100), Time(200));
    [Time::NEVER, Time(500)].into_iter().for_each(|until| entry.keep_fresh_until(until));
    assert_eq!(entry, Entry::value(b"v", Time(500), Time(500)));
}

#[test]
fn a_new_fresh_time_keeps_the_stale_window() {
    for (ends, moved) in [(Time(250), Time(1150)), (Time::NEVER, Time::NEVER)] {
        let mut entry = Entry::value(b"v", Time(100), ends);
        entry.keep_fresh_until(Time(1000));
        assert_eq!(entry, Entry::value(b"v", Time(1000), moved));
    }
}
