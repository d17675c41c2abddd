//! The options of cache reads and writes.

use super::options::{self, COUNTED, Given, scan};
use super::values::{self, conflict, is};
use crate::cache::fill::Condition;
use crate::cache::jitter::Jitter;
use crate::cache::load::Abort;
use crate::cache::token::Token;
use crate::error::{Result, invalid};
use crate::lag;
use crate::recent::patterns::{MAX_PATTERN_BYTES, Matched};
use crate::recent::stamp::{ChangeToken, Stamp};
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
    pub hedge: Option<Millis>,
    pub id: Option<&'a [u8]>,
    pub discard: Option<&'a [u8]>,
    pub details: bool,
    /// Without `BLOCK`: it would ask again with one, rather than load beyond the automatic limit.
    pub patient: bool,
    /// If the load that it waits for is voided, it would rather have that result than a lease.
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
        ("HEDGE", 1),
        ("ID", 1),
        ("GROUP", 1),
        ("PARENT", 1),
        ("DETAILS", 0),
        ("DISCARD", 1),
        ("PATIENT", 0),
        ("RELAY", 0),
    ];
    let [lease, block, refresh, caller, hedge, id, group, parent, details, discard, patient, relay] =
        scan(words, known)?;
    Ok(ReadOptions {
        lease: lease.parse(|text| values::lease("LEASE", text, longest_lease))?,
        block: options::block(&block, false)?,
        refresh: refresh.parse(|text| values::duration("REFRESH", text))?.unwrap_or_default(),
        caller: caller.parse(|text| values::id("CALLER", text))?,
        group: group.parse(|text| values::id("GROUP", text))?,
        parent: parent.parse(|text| values::token("PARENT", text))?,
        hedge: hedge.parse(|text| values::duration("HEDGE", text))?,
        id: id.parse(|text| values::id("ID", text))?,
        discard: discard.nth(0),
        details: details.is_set(),
        patient: patient.is_set(),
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

fn since(text: &[u8]) -> Result<Condition> {
    let condition = Stamp::from_text(text).map(Condition::Since);
    condition.or_else(|| Token::from_text(text).map(Condition::SinceLease)).ok_or_else(|| {
        invalid!("SINCE is malformed; send the stamp of a miss or the token of a lease, unchanged")
    })
}

#[inline(always)]
fn condition<W: AsRef<[u8]>>(
    [token, age, stamp]: [&Given<W>; 3],
    if_missing: bool,
    ex: &Given<W>,
) -> Result<Condition> {
    let age = age.parse(|text| values::duration_beside("AGE", text, ex.is_set()))?;
    let condition = match (token.nth(0), stamp.nth(0), if_missing) {
        (Some(_), _, true) => return Err(conflict("TOKEN", "NX")),
        (_, Some(_), true) => return Err(conflict("SINCE", "NX")),
        (Some(_), Some(_), _) => return Err(conflict("TOKEN", "SINCE")),
        (Some(text), ..) => match ChangeToken::from_text(text) {
            Some(change) => Condition::Closing(change),
            None => return Ok(Condition::WithToken(values::token("TOKEN", text)?, age)),
        },
        (None, Some(text), _) => since(text)?,
        (None, None, true) => Condition::IfMissing,
        (None, None, false) => Condition::Always,
    };
    age.map_or(Ok(condition), |_| {
        Err(invalid!("AGE counts from a lease's grant, and needs that lease's TOKEN"))
    })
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
        ("AGE", 1),
        ("SINCE", 1),
    ];
    let [ex, px, token, spread, stale, persist, nx, tagged, age, stamp] = scan(words, known)?;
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
        condition: condition([&token, &age, &stamp], nx.is_set(), &ex)?,
        tags: tags(&tagged)?,
    })
}

pub fn set_null(words: &[impl AsRef<[u8]>]) -> Result<Fill<'_>> {
    let known =
        [("EX", 1), ("PX", 1), ("TOKEN", 1), ("JITTER", 1), ("TAGS", COUNTED), ("AGE", 1), ("SINCE", 1)];
    let [ex, px, token, spread, tagged, age, stamp] = scan(words, known)?;
    let ttl = options::expiry(&ex, &px)?;
    Ok(Fill {
        ttl,
        jitter: jitter(&spread, &ex)?,
        stale: Millis::ZERO,
        condition: condition([&token, &age, &stamp], false, &ex)?,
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

fn soft<W: AsRef<[u8]>>(soft: &Given<W>) -> Result<Millis> {
    Ok(soft.parse(|text| values::duration("SOFT", text))?.unwrap_or_default())
}

fn within_longest_lag(name: &str, length: Millis) -> Result<Millis> {
    if length > lag::LONGEST { Err(invalid!("{name} is longer than the limit of 1h")) } else { Ok(length) }
}

fn lag<W: AsRef<[u8]>>(length: &Given<W>) -> Result<Millis> {
    within_longest_lag("LAG", length.parse(|text| values::duration("LAG", text))?.unwrap_or_default())
}

/// `SOFT` and `LAG`, each zero for none.
pub fn invalidate(words: &[impl AsRef<[u8]>]) -> Result<(Millis, Millis)> {
    let [stale, length] = scan(words, [("SOFT", 1), ("LAG", 1)])?;
    Ok((soft(&stale)?, lag(&length)?))
}

/// What `CACHE.CHANGING` or `CACHE.CHANGED` does to its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeEffect {
    /// With its `SOFT` or its `LAG`, or zero.
    Invalidate(Millis),
    Keep,
}

/// With how long the change stays open.
pub fn changing(length: &[u8], words: &[impl AsRef<[u8]>]) -> Result<(Millis, ChangeEffect)> {
    const NAME: &str = "the change's duration";
    let length = within_longest_lag(NAME, values::positive_duration(NAME, length)?)?;
    match scan(words, [("SOFT", 1), ("KEEP", 0)])? {
        [stale, keep] if !keep.is_set() => Ok((length, ChangeEffect::Invalidate(soft(&stale)?))),
        [stale, _] if stale.is_set() => Err(conflict("SOFT", "KEEP")),
        _ => Ok((length, ChangeEffect::Keep)),
    }
}

pub fn changed(token: &[u8], words: &[impl AsRef<[u8]>]) -> Result<(ChangeToken, ChangeEffect)> {
    let token = ChangeToken::from_text(token)
        .ok_or_else(|| invalid!("token is malformed; send the token that CACHE.CHANGING gave, unchanged"))?;
    match scan(words, [("LAG", 1), ("KEEP", 0)])? {
        [length, keep] if !keep.is_set() => Ok((token, ChangeEffect::Invalidate(lag(&length)?))),
        [length, _] if length.is_set() => Err(conflict("LAG", "KEEP")),
        _ if token.is_kept() => Ok((token, ChangeEffect::Keep)),
        _ => Err(invalid!("KEEP needs a change that was opened with KEEP")),
    }
}

pub fn void<'a>(pattern: &'a [u8], words: &[impl AsRef<[u8]>]) -> Result<(&'a [u8], Matched)> {
    let [tags] = scan(words, [("TAGS", 0)])?;
    Ok((
        values::at_most("the pattern", pattern, MAX_PATTERN_BYTES)?,
        if tags.is_set() { Matched::Tags } else { Matched::Keys },
    ))
}
