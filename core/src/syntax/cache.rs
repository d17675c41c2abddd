//! The options of cache reads and writes.

use super::options::{self, COUNTED, Given, scan};
use super::values::{self, conflict, is};
use crate::cache::fill::Condition;
use crate::cache::jitter::Jitter;
use crate::cache::load::Abort;
use crate::cache::token::Token;
use crate::error::{Result, invalid};
use crate::lag;
use crate::tags::label::{MAX_TAG_BYTES, MAX_TAGS};
use crate::time::Millis;

#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions<'a> {
    pub lease: Option<Millis>,
    pub block: Option<Millis>,
    /// Zero for none.
    pub refresh: Millis,
    pub caller: Option<&'a [u8]>,
    pub group: Option<&'a [u8]>,
    pub parent: Option<Token>,
    pub relay: bool,
}

#[inline]
pub fn read(words: &[impl AsRef<[u8]>], longest_lease: Millis) -> Result<ReadOptions<'_>> {
    if words.is_empty() {
        return Ok(ReadOptions::default());
    }
    let known = [
        ("LEASE", 1),
        ("BLOCK", 1),
        ("REFRESH", 1),
        ("CALLER", 1),
        ("GROUP", 1),
        ("RELAY", 0),
        ("PARENT", 1),
    ];
    let [lease, block, refresh, caller, group, relay, parent] = scan(words, known)?;
    Ok(ReadOptions {
        lease: lease.parse(|text| values::lease("LEASE", text, longest_lease))?,
        block: options::block(&block, false)?,
        refresh: refresh.parse(|text| values::duration("REFRESH", text))?.unwrap_or_default(),
        caller: caller.parse(|text| values::id("CALLER", text))?,
        group: group.parse(|text| values::id("GROUP", text))?,
        parent: parent.parse(|text| values::token("PARENT", text))?,
        relay: relay.is_set(),
    })
}

#[derive(Clone, Debug)]
pub struct Fill<'a> {
    /// `None` is `PERSIST` for a value, and the default for a null.
    pub ttl: Option<Millis>,
    pub jitter: Option<Jitter>,
    /// Zero for none.
    pub stale: Millis,
    pub condition: Condition,
    /// Sorted and distinct.
    pub tags: Vec<&'a [u8]>,
}

pub fn tag(text: &[u8]) -> Result<&[u8]> {
    if text.is_empty() {
        Err(invalid!("a tag can't be empty"))
    } else {
        values::at_most("a tag", text, MAX_TAG_BYTES)
    }
}

#[inline]
fn tags<'a, W: AsRef<[u8]>>(given: &Given<'a, W>) -> Result<Vec<&'a [u8]>> {
    if !given.is_set() {
        return Ok(Vec::new());
    }
    if given.counted().len() > MAX_TAGS {
        return Err(invalid!("TAGS takes at most {MAX_TAGS} tags; use one tag for many rows"));
    }
    let mut tags = given.counted().iter().map(|word| tag(word.as_ref())).collect::<Result<Vec<_>>>()?;
    tags.sort_unstable();
    tags.dedup();
    Ok(tags)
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

/// Either there is a TTL, or there is `PERSIST` and none of the `timed` options.
fn check_ttl<W: AsRef<[u8]>>(
    ttl: Option<Millis>,
    persist: &Given<W>,
    timed: &[(&str, &Given<W>)],
) -> Result<()> {
    match timed.iter().find(|(_, option)| option.is_set()) {
        Some((name, _)) if persist.is_set() => Err(conflict("PERSIST", name)),
        _ if ttl.is_none() && !persist.is_set() => {
            Err(invalid!("a TTL is required; add EX seconds, PX ms or PERSIST"))
        }
        _ => Ok(()),
    }
}

pub fn set_value(words: &[impl AsRef<[u8]>]) -> Result<Fill<'_>> {
    let known = [
        ("EX", 1),
        ("PX", 1),
        ("TOKEN", 1),
        ("JITTER", 1),
        ("STALE", 1),
        ("PERSIST", 0),
        ("NX", 0),
        ("TAGS", COUNTED),
    ];
    let [ex, px, token, spread, stale, persist, nx, tagged] = scan(words, known)?;
    let ttl = options::expiry(&ex, &px)?;
    check_ttl(ttl, &persist, &[("EX", &ex), ("PX", &px), ("JITTER", &spread), ("STALE", &stale)])?;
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
        tags: tags(&tagged)?,
    })
}

pub fn set_null(words: &[impl AsRef<[u8]>]) -> Result<Fill<'_>> {
    let known = [("EX", 1), ("PX", 1), ("TOKEN", 1), ("JITTER", 1), ("TAGS", COUNTED)];
    let [ex, px, token, spread, tagged] = scan(words, known)?;
    let ttl = options::expiry(&ex, &px)?;
    Ok(Fill {
        ttl,
        jitter: jitter(&spread, &ex)?,
        stale: Millis::ZERO,
        condition: condition(&token, false)?,
        tags: tags(&tagged)?,
    })
}

/// No TTL is `PERSIST`.
pub fn expire(words: &[impl AsRef<[u8]>]) -> Result<(Option<Millis>, Option<Jitter>)> {
    let [ex, px, spread, persist] = scan(words, [("EX", 1), ("PX", 1), ("JITTER", 1), ("PERSIST", 0)])?;
    let ttl = options::expiry(&ex, &px)?;
    check_ttl(ttl, &persist, &[("EX", &ex), ("PX", &px), ("JITTER", &spread)])?;
    Ok((ttl, jitter(&spread, &ex)?))
}

pub fn abort(words: &[impl AsRef<[u8]>], longest_lease: Millis) -> Result<Abort> {
    let [retry, pass] = scan(words, [("RETRY", 1), ("PASS", 1)])?;
    match (retry.nth(0), pass.nth(0)) {
        (Some(_), Some(_)) => Err(conflict("PASS", "RETRY")),
        (Some(text), None) => values::duration("RETRY", text).map(Abort::Retry),
        (None, Some(text)) => {
            values::within_lease("PASS", values::duration("PASS", text)?, longest_lease).map(Abort::Pass)
        }
        (None, None) => Ok(Abort::Plain),
    }
}

/// `SOFT` and `LAG`, each zero for none.
pub fn invalidate(words: &[impl AsRef<[u8]>]) -> Result<(Millis, Millis)> {
    let [soft, length] = scan(words, [("SOFT", 1), ("LAG", 1)])?;
    let soft = soft.parse(|text| values::duration("SOFT", text))?.unwrap_or_default();
    match length.parse(|text| values::duration("LAG", text))?.unwrap_or_default() {
        length if length > lag::LONGEST => Err(invalid!("LAG is longer than the limit of 1h")),
        length => Ok((soft, length)),
    }
}
