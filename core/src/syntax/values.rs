//! Single arguments. Each error names the argument and says what it takes.

use std::str::FromStr;

use crate::cache::jitter::Jitter;
use crate::cache::token::Token;
use crate::error::{Error, Quoted, Result, invalid};
use crate::time::Millis;

pub const MAX_ID_BYTES: usize = 256;

const UNITS: [(&str, Millis); 5] = [
    ("ms", Millis(1)),
    ("s", Millis(1000)),
    ("m", Millis(60_000)),
    ("h", Millis(3_600_000)),
    ("d", Millis(86_400_000)),
];

pub fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

#[inline(always)]
pub fn is(text: &[u8], word: &str) -> bool {
    text.eq_ignore_ascii_case(word.as_bytes())
}

/// The leading digits as a number, which saturates, and what follows them.
pub fn split_number(text: &[u8]) -> Option<(i64, &[u8])> {
    let (digits, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let add_digit = |sum: i64, digit: &u8| sum.saturating_mul(10).saturating_add((digit - b'0').into());
    (!digits.is_empty()).then(|| (digits.iter().fold(0, add_digit), rest))
}

fn scaled(name: &str, number: i64, unit: Millis) -> Result<Millis> {
    let too_long = || invalid!("{name} is too large; the limit is {} ms", Millis::LONGEST);
    number
        .checked_mul(unit.0)
        .map(Millis)
        .filter(|duration| *duration <= Millis::LONGEST)
        .ok_or_else(too_long)
}

pub fn integer(name: &str, text: &[u8]) -> Result<i64> {
    parse(text).ok_or_else(|| invalid!("{name} must be a 64-bit integer, not {}", Quoted(text)))
}

pub fn count(name: &str, text: &[u8], least: u64) -> Result<u64> {
    let count =
        parse::<i64>(text).and_then(|count| u64::try_from(count).ok()).filter(|count| *count >= least);
    count
        .ok_or_else(|| invalid!("{name} must be a whole number from {least} to 2^63-1, not {}", Quoted(text)))
}

/// The value of `EX` or `PX`, which takes no unit.
pub fn ttl(name: &str, text: &[u8], unit: Millis) -> Result<Millis> {
    match split_number(text) {
        Some((number @ 1.., [])) => scaled(name, number, unit),
        _ => Err(invalid!("{name} must be a whole number above 0, without a unit, not {}", Quoted(text))),
    }
}

pub fn duration(name: &str, text: &[u8]) -> Result<Millis> {
    let unit_of = |suffix: &[u8]| UNITS.iter().find(|(unit, _)| suffix.is_empty() || is(suffix, unit));
    match split_number(text).and_then(|(number, suffix)| Some((number, unit_of(suffix)?.1))) {
        Some((number, unit)) => scaled(name, number, unit),
        None => Err(invalid!(
            "{name} must be a duration of 0 or more, such as 250ms, 2s, 5m, 1h or 7d, not {}",
            Quoted(text)
        )),
    }
}

pub fn positive_duration(name: &str, text: &[u8]) -> Result<Millis> {
    match duration(name, text)? {
        Millis::ZERO => Err(invalid!("{name} must be above 0")),
        duration => Ok(duration),
    }
}

/// Beside `EX`, a reader can't tell whether a bare number means seconds or milliseconds.
pub fn duration_beside(name: &str, text: &[u8], has_ex: bool) -> Result<Millis> {
    match split_number(text) {
        Some((number @ 1.., [])) if has_ex && Millis(number) <= Millis::LONGEST => {
            Err(invalid!("{name} {number} is ambiguous beside EX; give it a unit: {number}s or {number}ms"))
        }
        _ => duration(name, text),
    }
}

pub fn jitter(text: &[u8], has_ex: bool) -> Result<Jitter> {
    match split_number(text) {
        Some((i64::MAX, b"%")) => Err(invalid!("JITTER is too large; use a smaller one")),
        Some((percent, b"%")) => Ok(Jitter::Percent(percent)),
        _ if text.ends_with(b"%") => {
            Err(invalid!("JITTER must be a whole percentage such as 10%, not {}", Quoted(text)))
        }
        _ => duration_beside("JITTER", text, has_ex).map(Jitter::Fixed),
    }
}

pub fn lease(name: &str, text: &[u8], longest: Millis) -> Result<Millis> {
    within_lease(name, positive_duration(name, text)?, longest)
}

pub fn within_lease(name: &str, duration: Millis, longest: Millis) -> Result<Millis> {
    match duration {
        lease if lease > longest => {
            Err(invalid!("{name} is longer than lease-max-ms ({longest}); shorten it, or raise that setting"))
        }
        lease => Ok(lease),
    }
}

pub fn token(name: &str, text: &[u8]) -> Result<Token> {
    Token::from_text(text)
        .ok_or_else(|| invalid!("{name} is malformed; send the token that came with the lease, unchanged"))
}

pub fn at_most<'a>(name: &str, text: &'a [u8], limit: usize) -> Result<&'a [u8]> {
    if text.len() > limit {
        return Err(invalid!("{name} is longer than the limit of {limit} bytes"));
    }
    Ok(text)
}

/// The id of a caller, a group or a read.
pub fn id<'a>(name: &str, text: &'a [u8]) -> Result<&'a [u8]> {
    at_most(name, text, MAX_ID_BYTES)
}

pub fn conflict(one: &str, other: &str) -> Error {
    invalid!("{one} and {other} can't be used together; remove one")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_each_unit_in_any_case() {
        let parsed = ["7", "250ms", "2S", "5m", "1H", "7d", "0"].map(|text| duration("D", text.as_bytes()));
        assert_eq!(parsed, [7, 250, 2000, 300_000, 3_600_000, 604_800_000, 0].map(Millis).map(Ok));
    }

    #[test]
    fn anything_else_is_an_error_that_names_the_argument() {
        for text in ["", "s", "-1", "+1", "1.5s", "1 s", "1w", "1e3", "9223372036854775807", "99999999999d"] {
            assert!(duration("STALE", text.as_bytes()).unwrap_err().to_string().contains("STALE"), "{text}");
        }
    }

    #[test]
    fn a_bare_number_is_ambiguous_only_beside_ex() {
        assert!(jitter(b"60", true).unwrap_err().to_string().contains("60s or 60ms"));
        assert_eq!(
            [jitter(b"60", false), jitter(b"0", true)],
            [60, 0].map(|ms| Ok(Jitter::Fixed(Millis(ms))))
        );
    }
}
