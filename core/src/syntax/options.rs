//! Named options: any order, any letter case, each at most once.

use super::values::{self, conflict, is};
use crate::error::{Quoted, Result, invalid};
use crate::time::Millis;

/// An option's name, and how many values follow it.
pub type Known = (&'static str, usize);

/// In place of a number of values: the first value says how many more follow.
pub const COUNTED: usize = usize::MAX;

/// What followed an option's name, if it was given.
pub struct Given<'a, W>(Option<&'a [W]>);

impl<'a, W: AsRef<[u8]>> Given<'a, W> {
    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    pub fn nth(&self, index: usize) -> Option<&'a [u8]> {
        self.0?.get(index).map(W::as_ref)
    }

    /// Of an option that is [`COUNTED`].
    pub fn counted(&self) -> &'a [W] {
        self.0.and_then(|values| values.get(1..)).unwrap_or_default()
    }

    #[inline]
    pub fn parse<T>(&self, parse: impl FnOnce(&'a [u8]) -> Result<T>) -> Result<Option<T>> {
        self.nth(0).map(parse).transpose()
    }
}

/// With the count itself.
fn counted_length(name: &str, words: &[impl AsRef<[u8]>]) -> Result<usize> {
    let [count, values @ ..] = words else { return Ok(1) };
    match values::parse::<usize>(count.as_ref()) {
        Some(count) if count <= values.len() => Ok(1 + count),
        Some(count) => Err(invalid!("{name} {count} is followed by fewer than {count} words")),
        None => {
            Err(invalid!("{name} takes a count first, as in {name} 2 a b, not {}", Quoted(count.as_ref())))
        }
    }
}

#[inline(always)]
pub fn scan<W: AsRef<[u8]>, const N: usize>(mut words: &[W], known: [Known; N]) -> Result<[Given<'_, W>; N]> {
    let mut given = [const { Given(None) }; N];
    while let Some((word, rest)) = words.split_first() {
        let word = word.as_ref();
        let Some(index) = known.iter().position(|(name, _)| is(word, name)) else {
            let names = known.map(|(name, _)| name).join(", ");
            return Err(invalid!("unknown option {}; the options are {names}", Quoted(word)));
        };
        let (name, count) = known[index];
        let count = if count == COUNTED { counted_length(name, rest)? } else { count };
        let Some((values, rest)) = rest.split_at_checked(count) else {
            return Err(invalid!(
                "{name} needs {} after it",
                if count == 1 { "a value" } else { "two values" }
            ));
        };
        if given[index].0.replace(values).is_some() {
            return Err(invalid!("{name} is given twice; remove one"));
        }
        words = rest;
    }
    Ok(given)
}

pub fn expiry<W: AsRef<[u8]>>(ex: &Given<W>, px: &Given<W>) -> Result<Option<Millis>> {
    match (ex.nth(0), px.nth(0)) {
        (Some(_), Some(_)) => Err(conflict("EX", "PX")),
        (Some(seconds), None) => values::ttl("EX", seconds, Millis(1000)).map(Some),
        (None, Some(ms)) => values::ttl("PX", ms, Millis(1)).map(Some),
        (None, None) => Ok(None),
    }
}

pub fn required_expiry<W: AsRef<[u8]>>(ex: &Given<W>, px: &Given<W>) -> Result<Millis> {
    expiry(ex, px)?.ok_or_else(|| invalid!("a TTL is required; add EX seconds or PX ms"))
}

/// `BLOCK 0` waits without limit.
pub fn block<W: AsRef<[u8]>>(block: &Given<W>, has_ex: bool) -> Result<Option<Millis>> {
    let limit = block.parse(|text| values::duration_beside("BLOCK", text, has_ex))?;
    Ok(limit.map(|limit| if limit == Millis::ZERO { Millis::FOREVER } else { limit }))
}
