//! Settings given on the `loadmodule` line.
//!
//! `CONFIG REWRITE` writes that line back without its quotes. So arguments are split at spaces first, which
//! makes both forms mean the same, and a value that needs quoting is refused.

use std::collections::BTreeMap;
use std::ffi::CStr;

use crate::error::{Quoted, Result, invalid};

/// These take every word up to the next setting's name.
const LISTS: [&CStr; 2] = [c"policies", c"deny-callers"];

pub fn by_name<'a>(
    arguments: &[impl AsRef<[u8]>],
    known: &[&'a CStr],
) -> Result<BTreeMap<&'a CStr, Vec<u8>>> {
    let name_of = |word: &[u8]| {
        let word = word.to_ascii_lowercase();
        known
            .iter()
            .copied()
            .find(|name| name.to_bytes() == word.strip_prefix(b"cacheguard.").unwrap_or(&word))
    };
    let words = arguments.iter().flat_map(|argument| argument.as_ref().split(|byte| *byte == b' '));
    let mut words = words.filter(|word| !word.is_empty()).peekable();
    let mut given = BTreeMap::new();
    while let Some(word) = words.next() {
        let name = name_of(word)
            .ok_or_else(|| invalid!("unknown setting {}; the settings are {known:?}", Quoted(word)))?;
        let value = if LISTS.contains(&name) {
            std::iter::from_fn(|| words.next_if(|word| name_of(word).is_none()))
                .collect::<Vec<_>>()
                .join(&b' ')
        } else {
            words.next().ok_or_else(|| invalid!("{name:?} needs a value after it"))?.into()
        };
        if value.iter().any(|byte| byte.is_ascii_control() || b"'\"".contains(byte)) {
            return Err(invalid!(
                "CONFIG REWRITE would damage {} on the loadmodule line; give {name:?} a line of its own in \
                 redis.conf, with cacheguard. before it",
                Quoted(&value)
            ));
        }
        if given.insert(name, value).is_some() {
            return Err(invalid!("{name:?} is given twice; remove one"));
        }
    }
    Ok(given)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KNOWN: &[&CStr] = &[c"lease-ms", c"policies", c"deny-callers"];

    #[test]
    fn a_line_means_the_same_without_its_quotes() {
        let quoted = ["deny-callers", "", "POLICIES", " a: RATE  1; b:", "cacheguard.lease-ms", "5"];
        let bare: Vec<_> = quoted.iter().flat_map(|argument| argument.split_whitespace()).collect();
        let given = by_name(&quoted, KNOWN).unwrap();
        assert_eq!(given.values().collect::<Vec<_>>(), [&b""[..], b"5", b"a: RATE 1; b:"]);
        assert_eq!(by_name(&bare, KNOWN), Ok(given));
    }

    #[test]
    fn a_value_that_needs_quotes_is_refused() {
        for value in ["a FALLBACK 'x y'", "a\nb"] {
            assert!(
                by_name(&["policies", value], KNOWN).unwrap_err().to_string().contains("a line of its own")
            );
        }
    }
}
