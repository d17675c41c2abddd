//! The text of the `policies` and `deny-callers` settings, and of memory sizes.
//!
//! ```text
//! goods: RATE 1000 FALLBACK 'sold out'; user: CONCURRENT 8; '' CALLERRATE 50
//! ```
//!
//! A word that starts with a quote runs to the matching quote and may hold `\xHH`, `\n`, `\r`, `\t` and
//! escaped quotes and backslashes. Any other word is taken as it stands.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::rc::Rc;

use super::{policy, values};
use crate::error::{Error, Quoted, Result, invalid};
use crate::limits::policy::Options;

type Words = Vec<Vec<u8>>;

fn unescape(text: &[u8]) -> Option<(u8, &[u8])> {
    match text {
        [b'x', high, low, rest @ ..] => {
            Some((const_hex::decode_to_array::<_, 1>([*high, *low]).ok()?[0], rest))
        }
        [b'n', rest @ ..] => Some((b'\n', rest)),
        [b'r', rest @ ..] => Some((b'\r', rest)),
        [b't', rest @ ..] => Some((b'\t', rest)),
        [byte @ (b'\\' | b'\'' | b'"'), rest @ ..] => Some((*byte, rest)),
        _ => None,
    }
}

fn quoted_word(quote: u8, start: &[u8]) -> Result<(Vec<u8>, &[u8])> {
    let (mut word, mut text) = (Vec::new(), start);
    loop {
        let byte;
        (byte, text) = match text {
            [] => return Err(invalid!("the quote before {} is not closed", Quoted(start))),
            [end, rest @ ..] if *end == quote => return Ok((word, rest)),
            [b'\\', rest @ ..] => unescape(rest)
                .ok_or_else(|| invalid!("unknown escape in {}; double a backslash", Quoted(start)))?,
            [byte, rest @ ..] => (*byte, rest),
        };
        word.push(byte);
    }
}

/// The lists of words between separators, without the empty ones.
fn split(mut text: &[u8], separators: &[u8]) -> Result<Vec<Words>> {
    let ends_word = |byte: &u8| byte.is_ascii_whitespace() || separators.contains(byte);
    let (mut lists, mut words) = (Vec::new(), Words::new());
    while let [first, rest @ ..] = text.trim_ascii_start() {
        if separators.contains(first) {
            lists.push(std::mem::take(&mut words));
            text = rest;
        } else if matches!(first, b'\'' | b'"') {
            let word;
            (word, text) = quoted_word(*first, rest)?;
            if !text.first().is_none_or(ends_word) {
                return Err(invalid!("a space must follow the quoted word {}", Quoted(&word)));
            }
            words.push(word);
        } else {
            let (word, after) = rest.split_at(rest.iter().position(ends_word).unwrap_or(rest.len()));
            words.push([&[*first], word].concat());
            text = after;
        }
    }
    lists.push(words);
    lists.retain(|words| !words.is_empty());
    Ok(lists)
}

fn word(bytes: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"'\"\\;,".contains(byte);
    let escaped = bytes.escape_ascii();
    if !bytes.is_empty() && bytes.iter().all(is_plain) { escaped.to_string() } else { format!("'{escaped}'") }
}

pub fn parse_policies(text: &[u8]) -> Result<Vec<(Rc<[u8]>, Options)>> {
    let mut seen = BTreeSet::new();
    let parse = |words: Words| {
        let prefix: Rc<[u8]> = policy::prefix(&words[0])?.into();
        let in_policy = |error: Error| invalid!("policy {}: {}", Quoted(&prefix), error.reason());
        let (options, _) = policy::options(&words[1..]).map_err(in_policy)?;
        options.check().map_err(in_policy)?;
        if !seen.insert(prefix.clone()) {
            return Err(in_policy(invalid!("the prefix is given twice; join its options")));
        }
        Ok((prefix, options))
    };
    split(text, b";")?.into_iter().map(parse).collect()
}

pub fn write_policies<'a>(policies: impl Iterator<Item = (&'a [u8], &'a Options)>) -> String {
    let write = |(prefix, options): (&[u8], &Options)| {
        let mut text = word(prefix);
        for (name, count) in options.limits() {
            _ = write!(text, " {} {count}", name.to_uppercase());
        }
        if let Some((min, max)) = options.id_range {
            _ = write!(text, " IDRANGE {min} {max}");
        }
        if let Some(fallback) = &options.fallback {
            _ = write!(text, " FALLBACK {}", word(fallback));
        }
        for (name, time) in options.durations() {
            _ = write!(text, " {} {time}ms", name.to_uppercase());
        }
        options.flags().fold(text, |text, name| text + " " + &name.to_uppercase())
    };
    policies.map(write).collect::<Vec<_>>().join("; ")
}

pub fn parse_callers(text: &[u8]) -> Result<Words> {
    let callers = split(text, b";,")?.concat();
    callers
        .iter()
        .try_for_each(|caller| values::id(&format!("caller {}", Quoted(caller)), caller).map(drop))?;
    Ok(callers)
}

pub fn write_callers<'a>(callers: impl Iterator<Item = &'a [u8]>) -> String {
    callers.map(word).collect::<Vec<_>>().join(" ")
}

/// A size as `redis.conf` writes it: `512mb`, `1g`, `4096`.
pub fn parse_bytes(text: &[u8]) -> Option<i64> {
    let (number, unit) = values::split_number(text)?;
    let unit = match &*unit.to_ascii_lowercase() {
        b"" | b"b" => 1,
        b"k" => 1000,
        b"kb" => 1 << 10,
        b"m" => 1_000_000,
        b"mb" => 1 << 20,
        b"g" => 1_000_000_000,
        b"gb" => 1 << 30,
        _ => return None,
    };
    number.checked_mul(unit)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn clean(text: &str) -> Result<String> {
        let policies = parse_policies(text.as_bytes())?;
        Ok(write_policies(policies.iter().map(|(prefix, options)| (&**prefix, options))))
    }

    #[test]
    fn what_people_type_reads_like_the_clean_form() {
        let typed = "  a:\trate  5\r\n fallback \"sold out\" ;; '' noload;b:;\r\n";
        assert_eq!(clean(typed).unwrap(), "a: RATE 5 FALLBACK 'sold out'; '' NOLOAD; b:");
        assert_eq!(parse_callers(b" a, b;c  'd,e' ").unwrap(), [&b"a"[..], b"b", b"c", b"d,e"]);
    }

    #[test]
    fn an_error_names_the_policy_and_the_option() {
        let cases = [
            ("a: RATE 1; b: BURST x", "policy 'b:': BURST must be"),
            ("a: RATE 1 b: RATE 2", "policy 'a:': unknown option 'b:'"),
            ("a:; a:", "given twice"),
            ("a: FALLBACK 'x", "not closed"),
        ];
        for (text, message) in cases {
            assert!(clean(text).unwrap_err().to_string().contains(message), "{text}");
        }
    }

    fn awkward() -> impl Strategy<Value = Vec<u8>> {
        prop::collection::vec(prop_oneof![any::<u8>(), prop::sample::select(&b" '\"\\;,\n"[..])], 0..8)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_bytes_survive(prefix in awkward(), fallback in awkward()) {
            let options = Options { fallback: Some(fallback.clone().into()), id_range: Some((-1, 5)), ..Options::default() };
            let text = write_policies([(&*prefix, &options)].into_iter());
            prop_assert_eq!(parse_policies(text.as_bytes()), Ok(vec![(prefix.clone().into(), options)]));
            let text = write_callers([&*prefix, &*fallback].into_iter());
            prop_assert_eq!(parse_callers(text.as_bytes()), Ok(vec![prefix, fallback]));
        }
    }
}
