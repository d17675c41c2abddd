//! Command arguments: what is accepted must be usable, and what is refused must make a one-line error.

#![no_main]

use cacheguard_core::bloom::{Filter, Growth, Seed};
use cacheguard_core::cache::fill::Condition;
use cacheguard_core::cache::{gate, jitter};
use cacheguard_core::error::{Error, Result};
use cacheguard_core::recent::clock::{Reading, Tick};
use cacheguard_core::recent::{Answer, Now, Question, Recent};
use cacheguard_core::syntax::{bloom, cache, load_arguments, lock, policy};
use cacheguard_core::time::Millis;

fn accepted<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| assert!(!error.to_string().contains(['\r', '\n', '\0']))).ok()
}

/// The first word is a pattern and the last a key. Whatever stamp or token a write names can be asked about.
fn ask_the_records(line: &[u8], words: &[&[u8]]) {
    let (tick, key) = (Tick(5), words[words.len() - 1]);
    let (now, mut recent) =
        (Now { tick, grants: 1 }, Recent::new(1, 2, Reading { before: tick, wall: 1 << 50, after: tick }));
    recent.resize(1024, now);
    let own = recent.stamp(tick);
    for (pattern, matched) in accepted(cache::void(words[0], &words[1..]))
        .into_iter()
        .chain(accepted(cache::void(words[0], &words[..0])))
    {
        recent.note_pattern(0, matched, pattern, now);
    }
    let question = Question { db: 0, key, tags: words, tag_lags: Default::default() };
    let is_literal = line == key && line.len() < 1000 && line.iter().all(u8::is_ascii_alphanumeric);
    assert!(recent.ask(question, recent.since_stamp(own)) == Answer::Yes || !is_literal);
    let since = match accepted(cache::set_null(words)).map(|fill| fill.condition) {
        Some(Condition::WithToken(token, Some(age))) => {
            Some(recent.since_lease(token.granted(), token.serial().into(), age))
        }
        Some(Condition::SinceLease(token)) => {
            Some(recent.since_lease(token.granted(), token.serial().into(), Millis::ZERO))
        }
        Some(Condition::Since(stamp)) => recent.since_stamp(stamp),
        Some(Condition::Closing(change)) => recent.since_stamp(change.opened),
        _ => None,
    };
    recent.ask(question, since);
}

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    let words: &[_] = &line.split(|byte| *byte == b' ').collect::<Vec<_>>();
    accepted(cache::read(words, Millis(600_000)));
    accepted(cache::expire(words));
    accepted(cache::abort(words, Millis(600_000)));
    accepted(cache::invalidate(words));
    accepted(cache::changing(words[0], &words[1..]));
    accepted(cache::changed(words[0], &words[1..]));
    accepted(bloom::ready(words));
    accepted(bloom::build(words));
    ask_the_records(line, words);
    accepted(lock::acquire(words));
    accepted(policy::options(words));
    accepted(load_arguments::by_name(words, &[c"ex", c"policies"]));
    accepted(gate::ask_bitmap(line, true, words[0]));
    gate::is_outside_range(line, (-5, 5));

    for fill in [cache::set_value(words), cache::set_null(words)].into_iter().filter_map(accepted) {
        let Some((ttl, spread)) = fill.ttl.zip(fill.jitter) else { continue };
        assert!((Millis(1)..=Millis::LONGEST).contains(&ttl));
        if let Some(range) = accepted(jitter::spread(ttl, spread)) {
            assert!(!range.is_empty() && !jitter::capped(range, Millis(300_000)).is_empty());
        }
    }
    let inserted = accepted(bloom::insert(words)).and_then(|(params, _)| params);
    let small = |_, total| if total < 1 << 16 { Ok(()) } else { Err(Error::OutOfMemory) };
    for params in accepted(bloom::reserve(words)).into_iter().chain(inserted) {
        if let Some(mut filter) = accepted(Filter::new(params, Seed([7; 32]), &small)) {
            accepted(filter.add(words, &mut Vec::new(), Growth { allowance: &small, is_replayed: false }));
            assert!(Filter::from_header(&filter.header(), &small).is_ok());
        }
    }
});
