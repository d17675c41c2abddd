//! The options of cache reads and writes.

use super::options::{self, Given, scan};
use super::values::{self, conflict, is};
use crate::domain::cache::fill::Condition;
use crate::domain::cache::jitter::Jitter;
use crate::domain::error::{Result, invalid};
use crate::domain::time::Millis;

#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions<'a> {
    pub lease: Option<Millis>,
    pub block: Option<Millis>,
    /// Zero for none.
    pub refresh: Millis,
    pub caller: Option<&'a [u8]>,
    pub group: Option<&'a [u8]>,
}

#[inline]
pub fn read(words: &[impl AsRef<[u8]>], longest_lease: Millis) -> Result<ReadOptions<'_>> {
    if words.is_empty() {
        return Ok(ReadOptions::default());
    }
    let [lease, block, refresh, caller, group] =
        scan(words, [("LEASE", 1), ("BLOCK", 1), ("REFRESH", 1), ("CALLER", 1), ("GROUP", 1)])?;
    Ok(ReadOptions {
        lease: lease.parse(|text| values::lease("LEASE", text, longest_lease))?,
        block: options::block(&block, false)?,
        refresh: refresh.parse(|text| values::duration("REFRESH", text))?.unwrap_or_default(),
        caller: caller.parse(|text| values::id("CALLER", text))?,
        group: group.parse(|text| values::id("GROUP", text))?,
    })
}

#[derive(Clone, Copy, Debug)]
pub struct Fill {
    /// `None` is `PERSIST` for a value, and the default for a null.
    pub ttl: Option<Millis>,
    pub jitter: Option<Jitter>,
    /// Zero for none.
    pub stale: Millis,
    pub condition: Condition,
}

fn jitter<W: AsRef<[u8]>>(jitter: &Given<W>, ex: &Given<W>) -> Result<Option<Jitter>> {
    jitter.parse(|text| values::jitter(text, ex.is_set()))
}

fn condition<W: AsRef<[u8]>>(token: &Given<W>, if_missing: bool) -> Result<Condition> {
    match (token.nth(0), if_missing) {
        (Some(_), true) => Err(conflict("TOKEN", "NX")),
        (Some(text), false) => values::token("TOKEN", text).map(Condition::WithToken),
        (None, true) => Ok(Condition::IfMissing),
        (None, false) => Ok(Condition::Always),
    }
}

pub fn set_value(words: &[impl AsRef<[u8]>]) -> Result<Fill> {
    let known = [("EX", 1), ("PX", 1), ("TOKEN", 1), ("JITTER", 1), ("STALE", 1), ("PERSIST", 0), ("NX", 0)];
    let [ex, px, token, spread, stale, persist, nx] = scan(words, known)?;
    let ttl = options::expiry(&ex, &px)?;
    if persist.is_set() {
        let timed = [("EX", &ex), ("PX", &px), ("JITTER", &spread), ("STALE", &stale)];
        if let Some((name, _)) = timed.iter().find(|(_, option)| option.is_set()) {
            return Err(conflict("PERSIST", name));
        }
    } else if ttl.is_none() {
        return Err(invalid!("a TTL is required; add EX seconds, PX ms or PERSIST"));
    }
    let window = |text| {
        if is(text, "forever") {
            Ok(Millis::FOREVER)
        } else {
            values::duration_beside("STALE", text, ex.is_set())
        }
    };
    Ok(Fill {
        ttl,
        jitter: jitter(&spread, &ex)?,
        stale: stale.parse(window)?.unwrap_or_default(),
        condition: condition(&token, nx.is_set())?,
    })
}

pub fn set_null(words: &[impl AsRef<[u8]>]) -> Result<Fill> {
    let [ex, px, token, spread] = scan(words, [("EX", 1), ("PX", 1), ("TOKEN", 1), ("JITTER", 1)])?;
    let ttl = options::expiry(&ex, &px)?;
    Ok(Fill { ttl, jitter: jitter(&spread, &ex)?, stale: Millis::ZERO, condition: condition(&token, false)? })
}

pub fn expire(words: &[impl AsRef<[u8]>]) -> Result<(Millis, Option<Jitter>)> {
    let [ex, px, spread] = scan(words, [("EX", 1), ("PX", 1), ("JITTER", 1)])?;
    Ok((options::required_expiry(&ex, &px)?, jitter(&spread, &ex)?))
}
