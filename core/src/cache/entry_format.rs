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
//! label   born:i64 unswept:u8 count:u16 (length_less_one:u8 tag)*count
//! load    secret:u64 newest:u32 until:i64 flags:u8 count:u8 (id:u32 end:i64)*count [pass]
//! pass    until:i64 leases_end:i64            version 2, if its flag is set
//! ```
//!
//! In an RDB the header is followed by a value's bytes and, if it has a label, by its database as an `i32`.
//!
//! An entry is written in the oldest version that can hold it, so that an earlier release can read whatever
//! uses no newer option.

use bytes::{Buf, BufMut};

use super::entry::Entry;
use super::load::{Load, MAX_EXTENDED, Others, Pass};
use super::value::{Life, Value};
use crate::error::FormatError;
use crate::lag::Lag;
use crate::tags::label::Label;
use crate::time::{Millis, Time};

const VERSION: u8 = 3;

const NULL: u8 = 0;
const LOADING: u8 = 1;
const VALUE: u8 = 2;
const RELOADING: u8 = 3;
const LAGGING: u8 = 4;
const TAGGED: u8 = 5;

const ABORTED: u8 = 1;
const EXTENDED: u8 = 2;
const HAS_PASS: u8 = 4;

fn version_for(entry: &Entry, label: Option<&Label>) -> u8 {
    match label {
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

fn write_body(entry: &Entry, out: &mut Vec<u8>) {
    match entry {
        Entry::Lagging(lagging) => {
            out.put_u8(LAGGING);
            out.put_i64_le(lagging.0.until.0);
            out.put_i64_le(lagging.0.soft.0);
            return write_body(&lagging.1, out);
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
    let flags = [(load.aborted, ABORTED), (load.extended, EXTENDED), (load.pass().is_some(), HAS_PASS)];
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
}

/// A value comes back with empty bytes, for the caller to supply. So does its place in the index.
pub fn read_header(mut input: &[u8]) -> Result<(Entry, Option<Label<'_>>), FormatError> {
    let input = &mut input;
    let version = input.try_get_u8()?;
    FormatError::check_version(version, VERSION)?;
    let (mut label, mut lag) = (None, None);
    if let Some(rest) = input.strip_prefix(&[TAGGED]) {
        *input = rest;
        label = Some(Label::read(input)?);
    }
    if let Some(rest) = input.strip_prefix(&[LAGGING]) {
        *input = rest;
        lag = Some(Lag { until: read_time(input)?, soft: Millis(read_time(input)?.0) });
    }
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
    let entry = held.with_lag(lag);
    FormatError::unless(input.is_empty() && version == version_for(&entry, label.as_ref()))?;
    Ok((entry, label))
}

pub fn read_time(input: &mut &[u8]) -> Result<Time, FormatError> {
    let time = input.try_get_i64_le()?;
    FormatError::unless(time >= 0)?;
    Ok(Time(time))
}

fn read_load(input: &mut &[u8]) -> Result<Load, FormatError> {
    let (secret, newest, until) = (input.try_get_u64_le()?, input.try_get_u32_le()?, read_time(input)?);
    let (flags, count) = (input.try_get_u8()?, input.try_get_u8()?);
    FormatError::unless(flags & !(ABORTED | EXTENDED | HAS_PASS) == 0 && usize::from(count) <= MAX_EXTENDED)?;
    let extended = (0..count)
        .map(|_| Ok((input.try_get_u32_le()?, read_time(input)?)))
        .collect::<Result<Vec<_>, FormatError>>()?;
    let pass = match flags & HAS_PASS {
        0 => None,
        _ => Some(Pass { until: read_time(input)?, leases_end: read_time(input)? }),
    };
    Ok(Load {
        secret,
        newest,
        until,
        aborted: flags & ABORTED != 0,
        extended: flags & EXTENDED != 0,
        others: Others { extended, pass }.boxed(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::load::{Abort, Claim, Grant};
    use crate::cache::token::Token;
    use crate::tags::history::Stamp;

    fn samples() -> Vec<Entry> {
        let mut entries = vec![Entry::null(Time(9)), Entry::value(b"", Time(5), Time::NEVER)];
        for mut entry in entries.clone() {
            for now in [10, 30] {
                let token = Token::new(3, Time(now), Millis(10), 0);
                entry.lease(Grant { secret: 3, token }, Millis(1000));
                let claim = Claim { token, is_live_in_pass: false };
                assert!(entry.load_mut().unwrap().extend(claim, Millis(15), Time(now), Millis(1000)));
                let mut passing = entry.clone();
                assert!(passing.abort(claim, Abort::Pass(Millis(9)), Time(now), Millis(1000)));
                assert_eq!([&entry, &passing].map(|entry| header(entry, None)[0]), [1, 2]);
                entries.extend([entry.clone(), passing]);
            }
        }
        let lag = Lag::new(Millis(7), Millis(8), Time(1));
        entries.clone().into_iter().map(|entry| entry.with_lag(lag)).chain(entries).collect()
    }

    fn label(tags: &[&'static [u8]]) -> Option<Label<'static>> {
        Some(Label { born: Stamp(7), is_unswept: true, tags: tags.into() })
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
