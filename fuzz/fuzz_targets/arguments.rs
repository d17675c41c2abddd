//! Command arguments: what is accepted must be usable, and what is refused must make a one-line error.

#![no_main]

use cacheguard_core::bloom::{Filter, Growth, Seed};
use cacheguard_core::cache::{gate, jitter};
use cacheguard_core::error::{Error, Result};
use cacheguard_core::syntax::{bloom, cache, load_arguments, lock, policy};
use cacheguard_core::time::Millis;

fn accepted<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| assert!(!error.to_string().contains(['\r', '\n', '\0']))).ok()
}

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    let words: &[_] = &line.split(|byte| *byte == b' ').collect::<Vec<_>>();
    accepted(cache::read(words, Millis(600_000)));
    accepted(cache::expire(words));
    accepted(cache::abort(words, Millis(600_000)));
    accepted(cache::invalidate(words));
    accepted(bloom::ready(words));
    accepted(lock::acquire(words));
    accepted(policy::options(words));
    accepted(load_arguments::by_name(words, &[c"ex", c"policies"]));
    accepted(gate::ask_bitmap(line, words[0]));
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
