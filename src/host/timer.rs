//! The module's one timer.

use std::ffi::c_void;
use std::ptr::null_mut;

use redis_module::raw::{RedisModuleCtx, RedisModuleTimerID};

use super::{Ctx, InServer, Keyspace, Shared, events, guard, module, server};
use crate::domain::time::Time;

static ARMED: Shared<Option<(RedisModuleTimerID, Time)>> = Shared::new(None);

/// Makes the timer hook run no later than `time`. It is safe in any callback.
pub fn run_by(server: &InServer, time: Time) {
    if ARMED.with(server, |armed| armed.map_or(Time::NEVER, |(_, due)| due)) <= time {
        return;
    }
    let ctx = module::context(server);
    // SAFETY: the context lives as long as the module. A timer that has fired is no longer in `ARMED`, so it
    // is never stopped from inside its own callback.
    ARMED.with(server, |armed| unsafe {
        if let Some((id, _)) = armed.take() {
            api!(RedisModule_StopTimer)(ctx.0, id, null_mut());
        }
        let id =
            api!(RedisModule_CreateTimer)(ctx.0, time.since(server::now()).0, Some(on_timer), null_mut());
        *armed = Some((id, time));
    });
}

unsafe extern "C" fn on_timer(ctx: *mut RedisModuleCtx, _: *mut c_void) {
    guard(|| {
        let ctx = Ctx(ctx);
        ARMED.with(&ctx, |armed| *armed = None);
        // SAFETY: this is the timer's only one.
        (events::hooks().timer)(&mut unsafe { Keyspace::new(&ctx) });
    });
}
