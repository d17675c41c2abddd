//! A gate's mark, and asking a gate: `CACHE.BF.BUILD`, `CACHE.BF.READY`, `CACHE.BF.UNREADY`, `CACHE.BF.ISREADY` and `CACHE.GATE`.

use cacheguard_core::bloom::bitmaps::{BitmapName, Bitmaps};
use cacheguard_core::bloom::build::{Build, BuildToken};
use cacheguard_core::cache::gate::{self, Presence};
use cacheguard_core::error::{Error, Quoted, Result};
use cacheguard_core::limits::policy::Scope;
use cacheguard_core::monitoring::stats::Counter;
use cacheguard_core::recent::clock::Tick;
use cacheguard_core::syntax::bloom::{self, NewGate};
use cacheguard_core::time::{Millis, Time};

use super::bloom::{NOT_FOUND, create, term};
use super::slots;
use super::state::STATE;
use crate::host::events::{self, DatabaseChange, Watch};
use crate::host::filter_key::{FilterKey, Gate};
use crate::host::recent::RECENT;
use crate::host::{Call, Ctx, InServer, Keyspace, Read, Shared, Str, Write, server, timer};

const WARNING_INTERVAL: Millis = Millis(60_000);

static BITMAPS: Shared<Bitmaps> = Shared::new(Bitmaps::NONE);

/// `None` while the bitmap's slot is moving.
fn place(ctx: &Ctx, name: &Str) -> Option<(BitmapName, Tick)> {
    let arrived = RECENT.with(ctx, |recent| recent.slot_arrival(name.bytes()))?;
    Some((BitmapName::new(ctx.db(), name.bytes()), arrived))
}

fn is_marked(ctx: &Ctx, name: &Str) -> bool {
    place(ctx, name).is_some_and(|(name, arrived)| {
        BITMAPS.with(ctx, |all| all.find(name, arrived).is_some_and(|build| build.is_marked(term(ctx))))
    })
}

fn is_trusted(ctx: &Ctx, name: &Str, gate: &Gate) -> bool {
    match gate {
        Gate::Filter(filter) => filter.is_ready(term(ctx)),
        Gate::Bitmap(bits) => gate::has_bit(bits, 0) && is_marked(ctx, name),
        Gate::Missing => false,
    }
}

pub fn presence(keys: &mut Keyspace, name: &Str, item: &[u8], how: Read) -> Result<Presence> {
    let ctx = keys.ctx();
    match keys.filter(name, how).gate()? {
        Gate::Filter(filter) => Ok(filter.presence(item, term(ctx))),
        Gate::Bitmap(bits) => gate::ask_bitmap(bits, is_marked(ctx, name), item),
        Gate::Missing => Ok(Presence::Unready),
    }
}

pub fn report_unready(server: &InServer, gate: &Str, scope: Scope, now: Time) {
    let is_time_to_warn = STATE.with(server, |state| {
        state.protection.count(scope, Counter::GateUnready);
        let is_time = now.since(state.last_gate_warning) >= WARNING_INTERVAL;
        if is_time {
            state.last_gate_warning = now;
        }
        is_time
    });
    if is_time_to_warn {
        let gate = Quoted(gate.bytes());
        server::log_warning(&format!(
            "the gate {gate} is missing or not marked ready, so it passes everything; \
             build it again and mark it with CACHE.BF.READY"
        ));
    }
}

pub fn ask(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, item] = arguments else { return Err(Error::Arity) };
    let presence = presence(&mut call.keys, name, item.bytes(), Read::Counted)?;
    if presence == Presence::Unready {
        report_unready(call.ctx, name, None, server::now());
    }
    call.reply.bulk(presence.name());
    Ok(())
}

/// Creates a missing gate if it is asked to. Returns whether there is one.
fn provide(ctx: &Ctx, key: &mut FilterKey<Write>, new: Option<NewGate>) -> Result<bool> {
    match (key.gate()?, new) {
        (Gate::Filter(_), Some(NewGate::Bitmap)) | (Gate::Bitmap(_), Some(NewGate::Filter(_))) => {
            return Err(Error::WrongType);
        }
        (Gate::Filter(_) | Gate::Bitmap(_), _) => {}
        (Gate::Missing, None) => return Ok(false),
        (Gate::Missing, Some(NewGate::Filter(params))) => create(ctx, key, params)?,
        (Gate::Missing, Some(NewGate::Bitmap)) => {
            ctx.check_memory(ctx.flags()).map(|()| key.create_bitmap())?
        }
    }
    Ok(true)
}

pub fn build(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, options @ ..] = arguments else { return Err(Error::Arity) };
    let (ctx, (new, claim)) = (call.ctx, bloom::build(options)?);
    let is_renewal = claim.is_some_and(|claim| claim.token.is_some());
    // The key is closed again first, or the event of a bitmap's creation would end its build.
    if !call.keys.write_filter(name, |key| provide(ctx, key, new.filter(|_| !is_renewal)))? {
        return is_renewal.then(|| call.reply.nil()).ok_or(NOT_FOUND);
    }
    slots::learn(ctx);
    let token = call.keys.write_filter(name, |key| {
        let is_ready = is_trusted(ctx, name, &key.gate()?);
        let begin = |build: &mut Build| build.begin(claim, is_ready, term(ctx), server::uptime());
        // In a moving slot a bitmap's token will never hold, but its builder can get on and then try again.
        let (name, arrived) =
            place(ctx, name).unwrap_or((BitmapName::new(ctx.db(), name.bytes()), Tick::LONG_AGO));
        Ok::<_, Error>(match key.existing_mut() {
            Some(filter) => begin(&mut filter.build),
            None => BITMAPS.with(ctx, |all| begin(all.find_or_add(name, arrived))),
        })
    })?;
    watch_bitmaps(ctx);
    call.reply.optional_bulk(token.map(BuildToken::to_text));
    Ok(())
}

/// Returns whether the gate is now marked.
fn mark(ctx: &Ctx, name: &Str, key: &mut FilterKey<Write>, token: Option<BuildToken>) -> Result<bool> {
    let (gate, term) = (key.gate()?, term(ctx));
    let was_ready = is_trusted(ctx, name, &gate);
    let is_marked = match gate {
        Gate::Missing if token.is_none() => return Err(NOT_FOUND),
        // A replica that takes writes can lose adds as any other can.
        _ if !ctx.flags().is_primary() => false,
        Gate::Missing => false,
        Gate::Filter(filter) => match (filter.check_complete(), token) {
            (Ok(()), _) => key.existing_mut().is_some_and(|filter| filter.build.mark(token, term)),
            (Err(_), Some(_)) => false,
            (Err(incomplete), None) => return Err(incomplete),
        },
        Gate::Bitmap(_) => place(ctx, name).is_some_and(|(name, arrived)| {
            BITMAPS.with(ctx, |all| match token {
                Some(_) => all.find(name, arrived).is_some_and(|build| build.mark(token, term)),
                None => all.find_or_add(name, arrived).mark(token, term),
            })
        }),
    };
    if is_marked && !was_ready {
        key.note_ready();
    }
    Ok(is_marked)
}

pub fn ready(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name, options @ ..] = arguments else { return Err(Error::Arity) };
    let (ctx, token) = (call.ctx, bloom::ready(options)?);
    // The AOFs of earlier releases hold this command. The adds that followed it may have been lost.
    let is_marked = !ctx.flags().is_replayed() && {
        slots::learn(ctx);
        call.keys.write_filter(name, |key| mark(ctx, name, key, token))?
    };
    watch_bitmaps(ctx);
    if is_marked {
        call.reply.ok()
    } else {
        call.reply.nil()
    }
    Ok(())
}

pub fn unready(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name] = arguments else { return Err(Error::Arity) };
    let ctx = call.ctx;
    let was_ready = call.keys.write_filter(name, |key| {
        let was_ready = is_trusted(ctx, name, &key.gate()?);
        match key.existing_mut() {
            Some(filter) => filter.build = Build::default(),
            None => on_key_removed(ctx, ctx.db(), name),
        }
        if was_ready {
            key.note_unready();
        }
        Ok::<_, Error>(was_ready)
    })?;
    call.reply.integer(was_ready.into());
    Ok(())
}

pub fn is_ready(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [name] = arguments else { return Err(Error::Arity) };
    let key = call.keys.filter(name, Read::Unnoticed);
    call.reply.integer(is_trusted(call.ctx, name, &key.gate()?).into());
    Ok(())
}

/// Not for event callbacks.
pub fn watch_bitmaps(server: &InServer) {
    events::watch(server, Watch::Bitmaps, BITMAPS.with(server, |all| !all.is_empty()));
}

pub fn on_key_removed(server: &InServer, db: i32, key: &Str) {
    BITMAPS.with(server, |all| (!all.is_empty()).then(|| all.remove(BitmapName::new(db, key.bytes()))));
}

pub fn on_database_changed(server: &InServer, change: DatabaseChange) {
    BITMAPS.with(server, |all| match change {
        DatabaseChange::Flushing(db) => all.flush(db),
        DatabaseChange::Swapped(one, other) => [one, other].into_iter().for_each(|db| all.flush(Some(db))),
        DatabaseChange::Loading { .. } | DatabaseChange::Loaded => all.flush(None),
    });
}

/// Only the timer may drop a subscription. Redis 7.0 never does, so it is asked no more than now and then.
pub fn housekeeping(server: &InServer) {
    if events::is_watching(server, Watch::Bitmaps) && BITMAPS.with(server, |all| all.is_empty()) {
        timer::run_within(server, Millis(1000));
    }
}

pub fn bytes(server: &InServer) -> usize {
    BITMAPS.with(server, |all| all.bytes())
}
