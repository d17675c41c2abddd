//! The arguments of filter commands. They follow RedisBloom, in its error texts and in letting the last of
//! a repeated option win, so that its clients run unchanged.

use super::options::{Given, scan};
use super::values::{self, conflict, is, parse};
use crate::bloom::build::{BuildToken, Claim};
use crate::bloom::sizing::{MAX_CAPACITY, MAX_ERROR_RATE, MAX_EXPANSION, MIN_ERROR_RATE, Params};
use crate::error::{Error, Quoted, Result, invalid};

fn error_rate(text: &[u8]) -> Result<f64> {
    let rate = parse::<f64>(text).filter(|rate| !rate.is_nan()).ok_or(Error::exact("ERR bad error rate"))?;
    if rate <= 0.0 || rate >= 1.0 {
        return Err(Error::exact("ERR error rate must be in the range (0.000000, 1.000000)"));
    }
    if rate < MIN_ERROR_RATE {
        return Err(invalid!("could not create filter: the error rate must be at least {MIN_ERROR_RATE:e}"));
    }
    Ok(rate.min(MAX_ERROR_RATE))
}

fn bounded(name: &str, text: &[u8], least: u64, most: u64) -> Result<u64> {
    let number = parse::<i64>(text).ok_or_else(|| invalid!("bad {name}"))?;
    let number = u64::try_from(number).ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| invalid!("{name} must be in the range [{least}, {most}]"))
}

fn capacity(text: &[u8]) -> Result<u64> {
    bounded("capacity", text, 1, MAX_CAPACITY)
}

fn expansion(text: &[u8]) -> Result<u32> {
    bounded("expansion", text, 0, MAX_EXPANSION.into()).map(|expansion| expansion as u32)
}

/// `words` are those after the key.
pub fn reserve(words: &[impl AsRef<[u8]>]) -> Result<Params> {
    let ([rate, size, options @ ..], ..=5) = (words, words.len()) else { return Err(Error::Arity) };
    let (error_rate, capacity) = (error_rate(rate.as_ref())?, capacity(size.as_ref())?);
    let (mut options, mut given, mut scales) = (options.iter().map(AsRef::as_ref), None, true);
    while let Some(option) = options.next() {
        if is(option, "EXPANSION") {
            given = Some(expansion(options.next().ok_or(Error::exact("ERR no expansion"))?)?);
        } else if is(option, "NONSCALING") {
            scales = false;
        } else {
            return Err(invalid!("unknown option {}; the options are EXPANSION, NONSCALING", Quoted(option)));
        }
    }
    let expansion = match (scales, given) {
        (true, _) => given.unwrap_or(Params::default().expansion),
        (false, None | Some(0)) => 0,
        (false, Some(_)) => return Err(Error::exact("Nonscaling filters cannot expand")),
    };
    Ok(Params { error_rate, capacity, expansion })
}

/// How to create a missing filter, unless `NOCREATE` forbids it, and the items.
pub fn insert<W: AsRef<[u8]>>(words: &[W]) -> Result<(Option<Params>, &[W])> {
    let (mut words, mut params, mut creates, mut scales) = (words.iter(), Params::default(), true, true);
    loop {
        let mut next = || words.next().map(W::as_ref).ok_or(Error::Arity);
        match next()? {
            option if is(option, "ITEMS") => break,
            option if is(option, "NOCREATE") => creates = false,
            option if is(option, "NONSCALING") => scales = false,
            option if is(option, "ERROR") => {
                params.error_rate = error_rate(next()?).or(Err(Error::exact("Bad error rate")))?;
            }
            option if is(option, "CAPACITY") => {
                params.capacity = capacity(next()?).or(Err(Error::exact("Bad capacity")))?;
            }
            option if is(option, "EXPANSION") => {
                params.expansion = expansion(next()?).or(Err(Error::exact("Bad expansion")))?;
            }
            _ => return Err(Error::exact("Unknown argument received")),
        }
    }
    if !scales {
        params.expansion = 0;
    }
    match words.as_slice() {
        [] => Err(Error::Arity),
        items => Ok((creates.then_some(params), items)),
    }
}

fn build_token<W: AsRef<[u8]>>(token: &Given<W>) -> Result<Option<BuildToken>> {
    let malformed = || invalid!("TOKEN is malformed; send the token that CACHE.BF.BUILD gave, unchanged");
    token.parse(|text| BuildToken::from_text(text).ok_or_else(malformed))
}

/// The token of `CACHE.BF.READY`, if it has one.
pub fn ready(words: &[impl AsRef<[u8]>]) -> Result<Option<BuildToken>> {
    let [token] = scan(words, [("TOKEN", 1)])?;
    build_token(&token)
}

/// What `CACHE.BF.BUILD` makes of a missing key.
#[derive(Clone, Copy, Debug)]
pub enum NewGate {
    Filter(Params),
    Bitmap,
}

pub fn build(words: &[impl AsRef<[u8]>]) -> Result<(Option<NewGate>, Option<Claim>)> {
    let known = [("CAPACITY", 1), ("ERROR", 1), ("BITMAP", 0), ("CLAIM", 1), ("TOKEN", 1)];
    let [size, rate, bitmap, claim, token] = scan(words, known)?;
    let (size, rate, token) = (size.parse(capacity)?, rate.parse(error_rate)?, build_token(&token)?);
    let usual = Params::default();
    let new = match (size, rate, bitmap.is_set()) {
        (Some(_), _, true) => return Err(conflict("BITMAP", "CAPACITY")),
        (None, Some(_), _) => return Err(invalid!("ERROR is for a new filter, and needs CAPACITY too")),
        (Some(capacity), _, _) => {
            Some(NewGate::Filter(Params { capacity, error_rate: rate.unwrap_or(usual.error_rate), ..usual }))
        }
        (None, None, is_bitmap) => is_bitmap.then_some(NewGate::Bitmap),
    };
    match claim.parse(|text| values::duration("CLAIM", text))? {
        None if token.is_some() => Err(invalid!("TOKEN moves the end of a claim, and needs CLAIM too")),
        length => Ok((new, length.map(|length| Claim { length, token }))),
    }
}
