//! A policy as `CACHE.POLICY SET` and the `policies` setting both write it.

use super::options::{Given, scan};
use super::values;
use crate::error::{Result, invalid};
use crate::limits::policy::{MAX_FALLBACK_BYTES, MAX_PREFIX_BYTES, Options};

pub fn prefix(text: &[u8]) -> Result<&[u8]> {
    values::at_most("prefix", text, MAX_PREFIX_BYTES)
}

fn id_range<W: AsRef<[u8]>>(range: &Given<W>) -> Result<Option<(i64, i64)>> {
    let Some((min, max)) = range.nth(0).zip(range.nth(1)) else { return Ok(None) };
    match (values::integer("IDRANGE min", min)?, values::integer("IDRANGE max", max)?) {
        (min, max) if min > max => Err(invalid!("IDRANGE min {min} is above max {max}; swap them")),
        bounds => Ok(Some(bounds)),
    }
}

/// The options, and whether `REPLACE` was among them.
pub fn options(words: &[impl AsRef<[u8]>]) -> Result<(Options, bool)> {
    let known = [
        ("RATE", 1),
        ("BURST", 1),
        ("CONCURRENT", 1),
        ("CALLERRATE", 1),
        ("IDRANGE", 2),
        ("FALLBACK", 1),
        ("NOLOAD", 0),
        ("LATENCY", 1),
        ("BREAKER", 1),
        ("CLUSTERWIDE", 0),
        ("REPLACE", 0),
    ];
    let [
        rate,
        burst,
        concurrent,
        caller_rate,
        range,
        fallback,
        no_load,
        latency,
        breaker,
        cluster_wide,
        replace,
    ] = scan(words, known)?;
    let options = Options {
        rate: rate.parse(|text| values::count("RATE", text, 0))?,
        burst: burst.parse(|text| values::count("BURST", text, 0))?,
        concurrent: concurrent.parse(|text| values::count("CONCURRENT", text, 0))?,
        caller_rate: caller_rate.parse(|text| values::count("CALLERRATE", text, 0))?,
        id_range: id_range(&range)?,
        fallback: fallback
            .parse(|text| values::at_most("FALLBACK", text, MAX_FALLBACK_BYTES))?
            .map(Into::into),
        no_load: no_load.is_set(),
        latency: latency.parse(|text| values::positive_duration("LATENCY", text))?,
        breaker: breaker.parse(|text| values::positive_duration("BREAKER", text))?,
        cluster_wide: cluster_wide.is_set(),
    };
    Ok((options, replace.is_set()))
}
