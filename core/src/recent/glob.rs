//! The patterns of `SCAN`, matched with a bound on the work.

/// Whether a class such as `[^a-c]` has the byte, and what follows the class. `pattern` starts after the bracket.
fn match_class(pattern: &[u8], byte: u8) -> (bool, &[u8]) {
    let (is_negated, mut rest) = pattern.strip_prefix(b"^").map_or((false, pattern), |rest| (true, rest));
    let mut has_byte = false;
    loop {
        let (matches, after) = match rest {
            [b'\\', escaped, after @ ..] => (*escaped == byte, after),
            [] | [b']', ..] => return (has_byte != is_negated, rest.get(1..).unwrap_or_default()),
            // The server compares these as C's `char`, which is signed on x86 and not on ARM. Either order counts here.
            [one, b'-', other, after @ ..] => {
                let is_between = |place: fn(u8) -> i16| {
                    (place(*one).min(place(*other))..=place(*one).max(place(*other))).contains(&place(byte))
                };
                let orders = [is_between(i16::from), is_between(|byte| (byte as i8).into())];
                (if is_negated { orders == [true; 2] } else { orders.contains(&true) }, after)
            }
            [literal, after @ ..] => (*literal == byte, after),
        };
        (has_byte, rest) = (has_byte || matches, after);
    }
}

/// Whether the first element, which is no star, matches the byte, and what follows that element.
fn match_one(pattern: &[u8], byte: u8) -> (bool, &[u8]) {
    match pattern {
        [] => (false, pattern),
        [b'?', rest @ ..] => (true, rest),
        [b'[', rest @ ..] => match_class(rest, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    }
}

/// `None` if the budget runs out. Each byte of the pattern that is looked at spends one.
pub fn matches(mut pattern: &[u8], mut text: &[u8], budget: &mut usize) -> Option<bool> {
    // What follows the latest star, and the text that it was last tried on. Earlier stars needn't be tried again.
    let mut retry = None;
    loop {
        *budget = budget.checked_sub(1)?;
        match (pattern, text) {
            ([b'*'], _) | ([], []) => return Some(true),
            ([b'*', rest @ ..], _) => (pattern, retry) = (rest, Some((rest, text))),
            (_, []) => return Some(false),
            (_, [byte, after @ ..]) => {
                let (is_match, rest) = match_one(pattern, *byte);
                *budget = budget.checked_sub((pattern.len() - rest.len()).saturating_sub(1))?;
                (pattern, text) = match retry {
                    _ if is_match => (rest, after),
                    Some((after_star, [_, shorter @ ..])) => *retry.insert((after_star, shorter)),
                    _ => return Some(false),
                };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_element_matches_as_in_scan() {
        for (pattern, yes, no) in [
            ("user:*", "user:", "users"),
            ("*:7", "a:7:7", "a:7:"),
            ("a*b*c", "abcbc", "acb"),
            ("h?t", "hat", "ht"),
            ("[c-a]x", "bx", "dx"),
            ("[^ab]", "c", "a"),
            (r"\*[\]]", "*]", "a]"),
            ("[ab", "b", "["),
            ("a\\", "a\\", "a"),
        ] {
            let answers = [yes, no].map(|text| matches(pattern.as_bytes(), text.as_bytes(), &mut 99));
            assert_eq!(answers, [Some(true), Some(false)], "{pattern}");
        }
    }

    #[test]
    fn a_hard_pattern_runs_out_of_budget() {
        let pattern = format!("*{}b", "a".repeat(500));
        assert_eq!(matches(pattern.as_bytes(), &[b'a'; 100_000], &mut 10_000), None);
    }
}
