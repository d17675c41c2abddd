//! How the module hears of changes that its own commands didn't make.
//!
//! A keyspace subscription slows every matching command on the server, even if its callback does nothing.
//! So none is made until a waiter needs it, and each is dropped afterwards where the server allows that.
//! Waiters on a lease need none: the entry type's `unlink` callback reports changes to their keys.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleEvent, RedisModuleString};

use super::{Ctx, InServer, Shared, Str, audience, catch_panic, server};

/// They run in the middle of the server's own work, so they must not write to keys.
pub struct Listeners {
    pub key_changed: fn(&InServer, db: i32, key: &Str),
    /// Deleted, expired, evicted, renamed or replaced. It is called while such events are watched.
    pub key_removed: fn(&InServer, db: i32, key: &Str),
    pub database_changed: fn(&InServer, DatabaseChange),
    /// Runs several times a second.
    pub housekeeping: fn(&Ctx),
    pub config_changed: fn(&Ctx),
    /// The node has become a primary or a replica.
    pub role_changed: fn(&InServer),
}

#[derive(Clone, Copy)]
pub enum DatabaseChange {
    /// About to be emptied. `None` is all of them.
    Flushing(Option<i32>),
    Swapped(i32, i32),
    /// An RDB or AOF is about to replace the keys.
    Loading {
        from_primary: bool,
    },
    /// That has ended, or failed.
    Loaded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watch {
    /// For lock waiters: a string that is deleted, replaced, expired or evicted.
    Removals,
    /// For callers queued on a missing key: a key that comes into being.
    Creations,
    /// For bitmaps that are marked or being built: a string that is removed, or overwritten by any means.
    Bitmaps,
}

const REMOVALS: c_int =
    raw::REDISMODULE_NOTIFY_GENERIC | raw::REDISMODULE_NOTIFY_EXPIRED | raw::REDISMODULE_NOTIFY_EVICTED;

static LISTENERS: OnceLock<Listeners> = OnceLock::new();
static WATCHING: Shared<[bool; 3]> = Shared::new([false; 3]);

fn listeners() -> &'static Listeners {
    LISTENERS.get().expect("listeners are set while the module loads")
}

pub(super) fn start(ctx: &Ctx, listeners: Listeners) {
    LISTENERS.get_or_init(|| listeners);
    subscribe(ctx, raw::REDISMODULE_EVENT_FLUSHDB, Some(on_flush));
    subscribe(ctx, raw::REDISMODULE_EVENT_SWAPDB, Some(on_swap));
    subscribe(ctx, raw::REDISMODULE_EVENT_LOADING, Some(on_loading));
    subscribe(ctx, raw::REDISMODULE_EVENT_FORK_CHILD, Some(on_snapshot));
    subscribe(ctx, raw::REDISMODULE_EVENT_PERSISTENCE, Some(on_snapshot));
    subscribe(ctx, raw::REDISMODULE_EVENT_CRON_LOOP, Some(on_cron));
    subscribe(ctx, raw::REDISMODULE_EVENT_CONFIG, Some(on_config));
    subscribe(ctx, raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, Some(on_role));
}

/// Returns whether the server has the event. A `callback` of `None` unsubscribes.
fn subscribe(ctx: &Ctx, id: u64, callback: raw::RedisModuleEventCallback) -> bool {
    // SAFETY: the context is live, and the server checks the event.
    let status = unsafe {
        api!(RedisModule_SubscribeToServerEvent)(ctx.0, RedisModuleEvent { id, dataver: 1 }, callback)
    };
    status == raw::REDISMODULE_OK as c_int
}

/// Must not be called from an event's callback, where the server is walking its subscribers.
pub fn watch(server: &InServer, watch: Watch, wanted: bool) {
    WATCHING.with(server, |watching| {
        // The key event serves both, where the server has it.
        let is_shared = server::is_newer_than_7_0()
            && match watch {
                Watch::Removals => watching[Watch::Bitmaps as usize],
                Watch::Bitmaps => watching[Watch::Removals as usize],
                Watch::Creations => false,
            };
        let watching = &mut watching[watch as usize];
        if *watching != wanted && (is_shared || change_subscription(&Ctx::detached(server), watch, wanted)) {
            *watching = wanted;
        }
    });
}

pub fn is_watching(server: &InServer, watch: Watch) -> bool {
    WATCHING.with(server, |watching| watching[watch as usize])
}

fn change_subscription(ctx: &Ctx, watch: Watch, wanted: bool) -> bool {
    // Valkey 9.1 leaves a client in the wrong database after MOVE or COPY if a module hears GENERIC or NEW
    // events. It never needs the first, since it has the key event.
    let classes = match watch {
        Watch::Removals | Watch::Bitmaps
            if subscribe(ctx, raw::REDISMODULE_EVENT_KEY, wanted.then_some(on_key_event)) =>
        {
            return true;
        }
        Watch::Removals => REMOVALS,
        Watch::Bitmaps => REMOVALS | raw::REDISMODULE_NOTIFY_STRING,
        Watch::Creations if server::is_valkey() => raw::REDISMODULE_NOTIFY_STRING,
        Watch::Creations => raw::REDISMODULE_NOTIFY_NEW,
    };
    // SAFETY: the context is live, and both functions take a class mask and this kind of callback.
    unsafe {
        let change = if wanted {
            raw::RedisModule_SubscribeToKeyspaceEvents
        } else {
            raw::RedisModule_UnsubscribeFromKeyspaceEvents
        };
        change.is_some_and(|change| {
            change(ctx.0, classes, Some(on_keyspace_event)) == raw::REDISMODULE_OK as c_int
        })
    }
}

pub(super) fn key_changed(server: &InServer, db: i32, key: Option<&Str>) {
    if let Some(key) = key {
        (listeners().key_changed)(server, db, key);
    }
}

fn key_removed(server: &InServer, db: i32, key: Option<&Str>) {
    key.inspect(|key| (listeners().key_removed)(server, db, key));
    key_changed(server, db, key);
}

unsafe extern "C" fn on_keyspace_event(
    ctx: *mut RedisModuleCtx,
    class: c_int,
    event: *const c_char,
    key: *mut RedisModuleString,
) -> c_int {
    // SAFETY: the event's name and the key outlive this call.
    let (event, key) = unsafe { (CStr::from_ptr(event), Str::borrowed(key)) };
    let is_removal = event == c"set" || class & REMOVALS != 0 && ![c"expire", c"persist"].contains(&event);
    let tell = if is_removal { key_removed } else { key_changed };
    catch_panic(|| tell(&Ctx(ctx), Ctx(ctx).db(), key.as_ref()));
    raw::REDISMODULE_OK as c_int
}

unsafe extern "C" fn on_key_event(ctx: *mut RedisModuleCtx, _: RedisModuleEvent, _: u64, info: *mut c_void) {
    // SAFETY: the key event's data is a `RedisModuleKeyInfoV1` with an open key, whose name outlives this call.
    catch_panic(|| unsafe {
        let key = (*info.cast::<raw::RedisModuleKeyInfoV1>()).key;
        let name = Str::borrowed(api!(RedisModule_GetKeyNameFromModuleKey)(key));
        key_removed(&Ctx(ctx), api!(RedisModule_GetDbIdFromModuleKey)(key), name.as_ref());
    });
}

fn database_changed(ctx: *mut RedisModuleCtx, change: DatabaseChange) {
    catch_panic(|| (listeners().database_changed)(&Ctx(ctx), change));
}

unsafe extern "C" fn on_flush(ctx: *mut RedisModuleCtx, _: RedisModuleEvent, step: u64, info: *mut c_void) {
    if step == raw::REDISMODULE_SUBEVENT_FLUSHDB_START {
        // SAFETY: this is the type of the event's data.
        let db = unsafe { (*info.cast::<raw::RedisModuleFlushInfo>()).dbnum };
        database_changed(ctx, DatabaseChange::Flushing((db >= 0).then_some(db)));
    }
}

unsafe extern "C" fn on_swap(ctx: *mut RedisModuleCtx, _: RedisModuleEvent, _: u64, info: *mut c_void) {
    // SAFETY: this is the type of the event's data.
    let info = unsafe { &*info.cast::<raw::RedisModuleSwapDbInfo>() };
    database_changed(ctx, DatabaseChange::Swapped(info.dbnum_first, info.dbnum_second));
}

unsafe extern "C" fn on_loading(ctx: *mut RedisModuleCtx, _: RedisModuleEvent, step: u64, _: *mut c_void) {
    audience::expect_listeners();
    let is_over = step >= raw::REDISMODULE_SUBEVENT_LOADING_ENDED;
    let from_primary = step == raw::REDISMODULE_SUBEVENT_LOADING_REPL_START;
    database_changed(
        ctx,
        if is_over { DatabaseChange::Loaded } else { DatabaseChange::Loading { from_primary } },
    );
}

unsafe extern "C" fn on_snapshot(_: *mut RedisModuleCtx, _: RedisModuleEvent, _: u64, _: *mut c_void) {
    audience::expect_listeners();
}

unsafe extern "C" fn on_cron(ctx: *mut RedisModuleCtx, _: RedisModuleEvent, _: u64, _: *mut c_void) {
    catch_panic(|| Ctx(ctx).look_for_listeners());
    catch_panic(|| (listeners().housekeeping)(&Ctx(ctx)));
}

unsafe extern "C" fn on_config(ctx: *mut RedisModuleCtx, _: RedisModuleEvent, _: u64, _: *mut c_void) {
    audience::expect_listeners();
    catch_panic(|| (listeners().config_changed)(&Ctx(ctx)));
}

unsafe extern "C" fn on_role(ctx: *mut RedisModuleCtx, _: RedisModuleEvent, _: u64, _: *mut c_void) {
    audience::expect_listeners();
    catch_panic(|| (listeners().role_changed)(&Ctx(ctx)));
}
