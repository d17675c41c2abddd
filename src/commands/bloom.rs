//! `CACHE.BF.*`, which also answer as `BF.*`. Replies and error texts are RedisBloom's.

use std::ffi::CStr;

use cacheguard_core::bloom::build::Term;
use cacheguard_core::bloom::dump::{BAD_DATA, HEADER_ITERATOR};
use cacheguard_core::bloom::sizing::Params;
use cacheguard_core::bloom::{Filter, Growth, Seed};
use cacheguard_core::error::{Error, Result, invalid};
use cacheguard_core::syntax::{bloom, values};
use rand::RngExt;

use super::state::STATE;
use crate::host::filter_key::FilterKey;
use crate::host::settings::BF_MAX_BYTES;
use crate::host::{Call, Ctx, Read, Str, Write, processor};

pub(super) const NOT_FOUND: Error = Error::exact("ERR not found");

/// A replica or an AOF replay must take whatever the primary accepted, whatever its own limits.
fn allowance(ctx: &Ctx) -> impl Fn(u64, u64) -> Result<()> {
    |new_bytes, total_bytes| {
        let limit = BF_MAX_BYTES.get() as u64;
        if ctx.flags().is_replayed() {
            Ok(())
        } else if total_bytes > limit {
            Err(invalid!("the filter would take {total_bytes} bytes, more than bf-max-bytes ({limit})"))
        } else {
            ctx.check_room_for(new_bytes, total_bytes)
        }
    }
}

pub(super) fn term(ctx: &Ctx) -> Term {
    STATE.with(ctx, |state| state.term)
}

pub(super) fn create(ctx: &Ctx, key: &mut FilterKey<Write>, params: Params) -> Result<()> {
    let seed = Seed(STATE.with(ctx, |state| state.random.random()));
    key.create(Filter::new(params, seed, &allowance(ctx))?);
    Ok(())
}

pub fn reserve(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, words @ ..] = arguments else { return Err(Error::Arity) };
    let params = bloom::reserve(words)?;
    call.keys.write_filter(name, |key| match key.filter()? {
        Some(_) => Err(Error::exact("ERR item exists")),
        None => create(call.ctx, key, params),
    })?;
    call.reply.ok();
    Ok(())
}

/// Whether each item was new, up to the one that the filter refused, and that refusal.
fn add_items(
    call: &mut Call,
    name: &Str,
    params: Option<Params>,
    items: &[Str],
) -> Result<(Vec<bool>, Result<()>)> {
    call.keys.write_filter(name, |key| {
        if key.filter()?.is_none() {
            create(call.ctx, key, params.ok_or(NOT_FOUND)?)?;
        }
        let mut were_new = Vec::with_capacity(items.len());
        let filter = key.filter_mut()?.ok_or(NOT_FOUND)?;
        let was_ready = filter.is_ready(term(call.ctx));
        let (layers, is_replayed) = (filter.layers().len(), call.ctx.flags().is_replayed());
        let outcome =
            filter.add(items, &mut were_new, Growth { allowance: &allowance(call.ctx), is_replayed });
        if filter.is_widened_from(layers) {
            key.publish_whole();
        } else if were_new.contains(&true) {
            key.publish_added(&items[..were_new.len()]);
        }
        if outcome.is_err() && was_ready {
            key.note_unready();
        }
        Ok((were_new, outcome))
    })
}

fn add_and_reply(call: &mut Call, name: &Str, params: Option<Params>, items: &[Str]) -> Result<()> {
    let (were_new, outcome) = add_items(call, name, params, items)?;
    call.reply.array(were_new.len() + usize::from(outcome.is_err()));
    were_new.into_iter().for_each(|was_new| call.reply.bool(was_new));
    // A refusal becomes the array's last element.
    outcome
}

pub fn add(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, item] = arguments else { return Err(Error::Arity) };
    if let Some(was_new) = call.keys.write_filter(name, |key| key.add_if_room(item)) {
        call.reply.bool(was_new);
        return Ok(());
    }
    let (were_new, outcome) = add_items(call, name, Some(Params::default()), &arguments[1..])?;
    outcome.map(|()| call.reply.bool(were_new == [true]))
}

pub fn add_many(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, items @ ..] = arguments else { return Err(Error::Arity) };
    add_and_reply(call, name, Some(Params::default()), items)
}

pub fn insert(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, words @ ..] = arguments else { return Err(Error::Arity) };
    let (params, items) = bloom::insert(words)?;
    add_and_reply(call, name, params, items)
}

pub fn exists(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, item] = arguments else { return Err(Error::Arity) };
    let key = call.keys.filter(name, Read::Counted);
    call.reply.bool(key.filter()?.is_some_and(|filter| filter.may_contain(item.bytes())));
    Ok(())
}

pub fn exists_many(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, items @ ..] = arguments else { return Err(Error::Arity) };
    let key = call.keys.filter(name, Read::Counted);
    let filter = key.filter()?;
    call.reply.array(items.len());
    match filter {
        Some(filter) => {
            filter.may_contain_each(items, processor::prefetch, |present| call.reply.bool(present))
        }
        None => items.iter().for_each(|_| call.reply.bool(false)),
    }
    Ok(())
}

pub fn card(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name] = arguments else { return Err(Error::Arity) };
    call.reply.integer(call.keys.filter(name, Read::Counted).filter()?.map_or(0, Filter::count) as i64);
    Ok(())
}

pub fn info(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let ([name, selector @ ..], ..=2) = (arguments, arguments.len()) else { return Err(Error::Arity) };
    let key = call.keys.filter(name, Read::Counted);
    let filter = key.filter()?.ok_or(NOT_FOUND)?;
    let mut fields: Vec<(&str, &CStr, Option<u64>)> = vec![
        ("CAPACITY", c"Capacity", Some(filter.capacity())),
        ("SIZE", c"Size", Some(filter.heap_bytes() as u64)),
        ("FILTERS", c"Number of filters", Some(filter.layers().len() as u64)),
        ("ITEMS", c"Number of items inserted", Some(filter.count())),
        ("EXPANSION", c"Expansion rate", filter.expansion().map(u64::from)),
    ];
    fields.retain(|(field, ..)| selector.iter().all(|selector| values::is(selector.bytes(), field)));
    let has_labels = selector.is_empty() || call.reply.speaks_resp3();
    match fields.len() {
        0 => return Err(Error::exact("Invalid information value")),
        length if has_labels => call.reply.map(length),
        length => call.reply.array(length),
    }
    for (_, label, value) in fields {
        if has_labels {
            call.reply.simple(label);
        }
        call.reply.optional_integer(value.map(|value| value as i64));
    }
    Ok(())
}

pub fn debug(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name] = arguments else { return Err(Error::Arity) };
    let key = call.keys.filter(name, Read::Counted);
    let filter = key.filter()?.ok_or(NOT_FOUND)?;
    call.reply.array(1 + filter.layers().len());
    call.reply.bulk(format!("size:{}", filter.count()));
    for (shape, count, rate) in filter.layers() {
        let (bytes, bits, hashes, capacity) = (shape.bytes, shape.bytes * 8, shape.hashes, shape.capacity);
        call.reply.bulk(format!(
            "bytes:{bytes} bits:{bits} hashes:{hashes} hashwidth:64 capacity:{capacity} size:{count} ratio:{rate:?}"
        ));
    }
    Ok(())
}

pub fn scan_dump(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, iterator] = arguments else { return Err(Error::Arity) };
    let key = call.keys.filter(name, Read::Counted);
    let filter = key.filter()?.ok_or(NOT_FOUND)?;
    let iterator = values::parse(iterator.bytes()).ok_or(Error::exact("Second argument must be numeric"))?;
    let (next, data) = filter.dump_after(iterator)?.unwrap_or_default();
    call.reply.array(2);
    call.reply.integer(next);
    call.reply.bulk(data);
    Ok(())
}

pub fn load_chunk(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, iterator, data] = arguments else { return Err(Error::Arity) };
    let iterator =
        values::parse(iterator.bytes()).ok_or(Error::exact("ERR Second argument must be numeric"))?;
    call.keys.write_filter(name, |key| {
        match (key.filter_mut()?, iterator) {
            (None, HEADER_ITERATOR) => key.create(Filter::from_header(data.bytes(), &allowance(call.ctx))?),
            (None, _) => return Err(NOT_FOUND),
            (Some(_), HEADER_ITERATOR) => return Err(BAD_DATA),
            (Some(filter), _) => {
                filter.load_chunk(iterator, data.bytes())?;
                key.publish_chunk(iterator, data.bytes());
            }
        }
        Ok(())
    })?;
    call.reply.ok();
    Ok(())
}
