//! The module's one timer.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;

use cacheguard_core::time::{Millis, Time};
use redis_module::raw::{RedisModuleCtx, RedisModuleTimerID};

use super::{Ctx, InServer, Keyspace, Shared, audience, catch_panic, server};

/// With the time at which it is due by the wall clock, which is what the server's timers go by.
static ARMED: Shared<Option<(RedisModuleTimerID, Time)>> = Shared::new(None);

static HOOK: OnceLock<fn(&mut Keyspace)> = OnceLock::new();

/// A timer this late has been thrown off by steps of the clock, or the server is very busy.
const OVERDUE: Millis = Millis(100);
const LONGEST_DELAY: Millis = Millis(24 * 3_600_000);

pub(super) fn start(hook: fn(&mut Keyspace)) {
    HOOK.get_or_init(|| hook);
}

/// Makes the timer hook run within `delay`. It is safe in any callback.
///
/// If the clock steps back, the server puts off the timer by as much. The next call of this mends that.
pub fn run_within(server: &InServer, delay: Millis) {
    let now = Time(server::clock_micros() / 1000);
    let time = now.plus(delay);
    let is_in_time = |(_, due): (_, Time)| due <= time && now.since(due) < OVERDUE;
    if time == Time::NEVER || ARMED.with(server, |armed| armed.is_some_and(is_in_time)) {
        return;
    }
    let ctx = Ctx::detached(server);
    // SAFETY: the context lives as long as the module. A timer that has fired is no longer in `ARMED`, so it
    // is never stopped from inside its own callback.
    ARMED.with(server, |armed| unsafe {
        // An overdue timer is replaced by one that fires at once, since its work is still to be done.
        let time = armed.map_or(time, |(_, due)| time.min(due.max(now)));
        if let Some((id, _)) = armed.take() {
            api!(RedisModule_StopTimer)(ctx.0, id, null_mut());
        }
        // The server counts in microseconds, which a delay of millions of years would overflow.
        let delay = time.since(now).min(LONGEST_DELAY);
        *armed = Some((
            api!(RedisModule_CreateTimer)(ctx.0, delay.0, Some(on_timer), null_mut()),
            now.plus(delay),
        ));
    });
}

pub fn run_at_once(server: &InServer) {
    run_within(server, Millis::ZERO);
}

unsafe extern "C" fn on_timer(ctx: *mut RedisModuleCtx, _: *mut c_void) {
    audience::set_in_timer(true);
    catch_panic(|| {
        let ctx = Ctx(ctx);
        ARMED.with(&ctx, |armed| *armed = None);
        // SAFETY: this is the timer's only one.
        HOOK.get().map(|hook| hook(&mut unsafe { Keyspace::new(&ctx) }))
    });
    audience::set_in_timer(false);
}
