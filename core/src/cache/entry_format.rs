//! The stored form of an entry, shared by RDB, AOF and replication. Numbers are little-endian.
//!
//! ```text
//! header  version:u8 kind:u8 body             a value's bytes travel beside the header
//! body    kind 0, null:     until:i64
//!         kind 1, loading:  load
//!         kind 2, value:    fresh_until:i64 ends:i64
//!         kind 3, value being reloaded: as 2, then load
//!         kind 4, lagging:  until:i64 soft:i64, then a lower kind and its body; version 2
//!         kind 5, tagged:   label, then a lower kind and its body, which holds a value or a null; version 3
//!         kind 6, capped:   is_suspect:u8 count:u8 (id:u64 until:i64 soft:i64)*count, of its open changes, then a kind
//!                           below 5 and its body; version 4. It comes after a label
//! label   born:i64 unswept:u8 count:u16 (length_less_one:u8 tag)*count
//! load    secret:u64 newest:u32 until:i64 flags:u8 count:u8 (id:u32 end:i64)*count [pass] [hedges]
//! pass    until:i64 leases_end:i64            version 2, if its flag is set
//! hedges  count:u8 (id:u32 granted:i64 end:i64)*count     version 4, if its flag is set
//! ```
//!
//! In an RDB the header is followed by a value's bytes and, if it has a label, by its database as an `i32`.
//!
//! An entry is written in the oldest version that can hold it, so that an earlier release can read whatever
//! uses no newer option.

use bytes::{Buf, BufMut};

use super::caps::{Caps, MAX_CHANGES, OpenChange};
use super::entry::Entry;
use super::load::{Hedge, Load, MAX_EXTENDED, MAX_HEDGES, Others, Pass};
use super::value::{Life, Value};
use crate::error::FormatError;
use crate::lag::Lag;
use crate::tags::label::Label;
use crate::time::{Millis, Time};

const VERSION: u8 = 4;

const NULL: u8 = 0;
const LOADING: u8 = 1;
const VALUE: u8 = 2;
const RELOADING: u8 = 3;
const LAGGING: u8 = 4;
const TAGGED: u8 = 5;
const CAPPED: u8 = 6;

const ABORTED: u8 = 1;
const EXTENDED: u8 = 2;
const HAS_PASS: u8 = 4;
const HAS_HEDGES: u8 = 8;

fn has_more_than_a_lag(caps: &Caps) -> bool {
    caps.is_suspect || !caps.changes.is_empty()
}

fn version_for(entry: &Entry, label: Option<&Label>) -> u8 {
    match label {
        _ if has_more_than_a_lag(entry.caps())
            || entry.load().is_some_and(|load| !load.hedges().is_empty()) =>
        {
            4
        }
        Some(_) => 3,
        None if entry.lag().is_some() || entry.load().is_some_and(|load| load.pass().is_some()) => 2,
        None => 1,
    }
}

pub fn write_header(entry: &Entry, label: Option<&Label>, out: &mut Vec<u8>) {
    out.put_u8(version_for(entry, label));
    if let Some(label) = label {
        out.put_u8(TAGGED);
        label.write(out);
    }
    write_body(entry, out);
}

fn write_lag(lag: Lag, out: &mut Vec<u8>) {
    out.put_i64_le(lag.until.0);
    out.put_i64_le(lag.soft.0);
}

fn write_caps(caps: &Caps, out: &mut Vec<u8>) {
    if has_more_than_a_lag(caps) {
        out.put_slice(&[CAPPED, caps.is_suspect.into(), caps.changes.len() as u8]);
        for change in &caps.changes {
            out.put_u64_le(change.id);
            write_lag(change.lag, out);
        }
    }
    if let Some(lag) = caps.lag {
        out.put_u8(LAGGING);
        write_lag(lag, out);
    }
}

fn write_body(entry: &Entry, out: &mut Vec<u8>) {
    match entry {
        Entry::Capped(capped) => {
            write_caps(&capped.0, out);
            return write_body(&capped.1, out);
        }
        Entry::Null { until, .. } => {
            out.put_u8(NULL);
            out.put_i64_le(until.0);
        }
        Entry::Loading(_) => out.put_u8(LOADING),
        Entry::Value(..) => out.put_u8(VALUE),
        Entry::Reloading(..) => out.put_u8(RELOADING),
    }
    if let Some(Life { fresh_until, ends }) = entry.held_value().map(Value::life) {
        out.put_i64_le(fresh_until.0);
        out.put_i64_le(ends.0);
    }
    if let Some(load) = entry.load() {
        write_load(load, out);
    }
}

pub fn header(entry: &Entry, label: Option<&Label>) -> Vec<u8> {
    let mut out = Vec::new();
    write_header(entry, label, &mut out);
    out
}

fn write_load(load: &Load, out: &mut Vec<u8>) {
    out.put_u64_le(load.secret);
    out.put_u32_le(load.newest);
    out.put_i64_le(load.until.0);
    let flags = [
        (load.aborted, ABORTED),
        (load.extended, EXTENDED),
        (load.pass().is_some(), HAS_PASS),
        (!load.hedges().is_empty(), HAS_HEDGES),
    ];
    out.put_u8(flags.into_iter().map(|(is_set, flag)| u8::from(is_set) * flag).sum());
    out.put_u8(load.extended_others().len() as u8);
    for (id, end) in load.extended_others() {
        out.put_u32_le(*id);
        out.put_i64_le(end.0);
    }
    if let Some(pass) = load.pass() {
        out.put_i64_le(pass.until.0);
        out.put_i64_le(pass.leases_end.0);
    }
    if !load.hedges().is_empty() {
        out.put_u8(load.hedges().len() as u8);
    }
    for hedge in load.hedges() {
        out.put_u32_le(hedge.id);
        out.put_i64_le(hedge.granted.0);
        out.put_i64_le(hedge.end.0);
    }
}

/// A value comes back with empty bytes, for the caller to supply. So does its place in the index.
pub fn read_header(mut input: &[u8]) -> Result<(Entry, Option<Label<'_>>), FormatError> {
    let input = &mut input;
    let version = input.try_get_u8()?;
    FormatError::check_version(version, VERSION)?;
    let label = skip_kind(input, TAGGED).then(|| Label::read(input)).transpose()?;
    let caps = read_caps(input)?;
    let held = match input.try_get_u8()? {
        NULL => Entry::null(read_time(input)?),
        LOADING if label.is_none() => Entry::Loading(read_load(input)?),
        kind @ (VALUE | RELOADING) => {
            let (fresh_until, ends) = (read_time(input)?, read_time(input)?);
            FormatError::unless(fresh_until <= ends)?;
            let mut entry = Entry::value(b"", fresh_until, ends);
            entry.set_reload((kind == RELOADING).then(|| read_load(input)).transpose()?);
            entry
        }
        _ => return Err(FormatError::Damaged),
    };
    FormatError::unless(!caps.is_suspect || held.bytes().is_some())?;
    let entry = held.with_caps(caps);
    FormatError::unless(input.is_empty() && version == version_for(&entry, label.as_ref()))?;
    Ok((entry, label))
}

/// Returns whether that kind came next.
fn skip_kind(input: &mut &[u8], kind: u8) -> bool {
    input.strip_prefix(&[kind]).inspect(|rest| *input = rest).is_some()
}

/// A count of at most `most`, and that many items.
fn read_list<T>(
    input: &mut &[u8],
    most: usize,
    read: impl Fn(&mut &[u8]) -> Result<T, FormatError>,
) -> Result<Vec<T>, FormatError> {
    let count = usize::from(input.try_get_u8()?);
    FormatError::unless(count <= most)?;
    (0..count).map(|_| read(input)).collect()
}

fn read_lag(input: &mut &[u8]) -> Result<Lag, FormatError> {
    Ok(Lag { until: read_time(input)?, soft: Millis(read_time(input)?.0) })
}

fn read_caps(input: &mut &[u8]) -> Result<Caps, FormatError> {
    let mut caps = Caps::default();
    if skip_kind(input, CAPPED) {
        let flag = input.try_get_u8()?;
        caps.is_suspect = flag == 1;
        caps.changes = read_list(input, MAX_CHANGES, |input| {
            Ok(OpenChange { id: input.try_get_u64_le()?, lag: read_lag(input)? })
        })?;
        FormatError::unless(flag <= 1 && has_more_than_a_lag(&caps))?;
    }
    caps.lag = skip_kind(input, LAGGING).then(|| read_lag(input)).transpose()?;
    Ok(caps)
}

pub fn read_time(input: &mut &[u8]) -> Result<Time, FormatError> {
    let time = input.try_get_i64_le()?;
    FormatError::unless(time >= 0)?;
    Ok(Time(time))
}

fn read_load(input: &mut &[u8]) -> Result<Load, FormatError> {
    let (secret, newest, until) = (input.try_get_u64_le()?, input.try_get_u32_le()?, read_time(input)?);
    let flags = input.try_get_u8()?;
    FormatError::unless(flags & !(ABORTED | EXTENDED | HAS_PASS | HAS_HEDGES) == 0)?;
    let extended = read_list(input, MAX_EXTENDED, |input| Ok((input.try_get_u32_le()?, read_time(input)?)))?;
    let pass = match flags & HAS_PASS {
        0 => None,
        _ => Some(Pass { until: read_time(input)?, leases_end: read_time(input)? }),
    };
    let read_hedge = |input: &mut &[u8]| {
        Ok(Hedge { id: input.try_get_u32_le()?, granted: read_time(input)?, end: read_time(input)? })
    };
    let hedges = if flags & HAS_HEDGES == 0 { Vec::new() } else { read_list(input, MAX_HEDGES, read_hedge)? };
    FormatError::unless(hedges.is_empty() == (flags & HAS_HEDGES == 0))?;
    Ok(Load {
        secret,
        newest,
        until,
        aborted: flags & ABORTED != 0,
        extended: flags & EXTENDED != 0,
        admissions: 0,
        others: Others { extended, pass, hedges }.boxed(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::load::{Abort, Claim, Grant};
    use crate::cache::token::Token;
    use crate::tags::history::Micros;

    fn samples() -> Vec<Entry> {
        let mut entries = vec![Entry::null(Time(9)), Entry::value(b"", Time(5), Time::NEVER)];
        for mut entry in entries.clone() {
            for now in [10, 30] {
                let token = Token::new(3, Time(now), Millis(10), 0);
                entry.lease(Grant { secret: 3, token }, Millis(1000));
                let claim = Claim { token, is_live_beside: false };
                assert!(entry.load_mut().unwrap().extend(claim, Millis(15), Time(now), Millis(1000)));
                let mut passing = entry.clone();
                assert!(passing.abort(claim, Abort::Pass(Millis(9)), Time(now), Millis(1000)));
                assert_eq!([&entry, &passing].map(|entry| header(entry, None)[0]), [1, 2]);
                let mut hedged = entry.clone();
                hedged.lease_beside(
                    Grant { secret: 3, token: Token::new(3, Time(now), Millis(9), 1) },
                    Millis(1000),
                );
                assert_eq!(header(&hedged, None)[0], 4);
                entries.extend([entry.clone(), passing, hedged]);
            }
        }
        let lag = Lag::new(Millis(7), Millis(8), Time(1));
        let changes = Vec::from_iter(lag.map(|lag| OpenChange { id: 5, lag }));
        let all_caps = [
            Caps::default(),
            Caps::of_lag(lag),
            Caps { is_suspect: true, ..Caps::default() },
            Caps { lag, changes, is_suspect: true },
        ];
        entries.iter().flat_map(|entry| all_caps.clone().map(|caps| entry.clone().with_caps(caps))).collect()
    }

    fn label(tags: &[&'static [u8]]) -> Option<Label<'static>> {
        Some(Label { born: Micros(7), is_unswept: true, tags: tags.into() })
    }

    fn labelled_samples() -> impl Iterator<Item = (Entry, Option<Label<'static>>)> {
        let tagged = samples().into_iter().filter(|entry| !matches!(entry.held(), Entry::Loading(_)));
        let untagged = samples().into_iter().map(|entry| (entry, None));
        tagged.map(|entry| (entry, label(&[b"a", &[b'b'; 256]]))).chain(untagged)
    }

    #[test]
    fn repeated_or_unsorted_tags_are_refused() {
        for label in [label(&[b"a", b"a"]), label(&[b"b", b"a"])] {
            assert_eq!(read_header(&header(&Entry::VACANT, label.as_ref())), Err(FormatError::Damaged));
        }
    }

    #[test]
    fn every_kind_survives() {
        for (entry, label) in labelled_samples() {
            assert_eq!(read_header(&header(&entry, label.as_ref())), Ok((entry, label)));
        }
    }

    #[test]
    fn a_cut_padded_or_newer_header_is_refused() {
        for mut bytes in labelled_samples().map(|(entry, label)| header(&entry, label.as_ref())) {
            for length in 0..bytes.len() {
                assert_eq!(read_header(&bytes[..length]), Err(FormatError::Damaged));
            }
            bytes.push(0);
            assert_eq!(read_header(&bytes), Err(FormatError::Damaged));
            bytes[0] = VERSION + 1;
            assert_eq!(read_header(&bytes), Err(FormatError::Newer(VERSION + 1)));
        }
    }
}
