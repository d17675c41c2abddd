//! The module's one timer.

use std::ffi::c_void;
use std::ptr::null_mut;

use redis_module::raw::{RedisModuleCtx, RedisModuleTimerID};

use super::{Ctx, Shared, events, guard, module, server};
use crate::domain::time::Time;

static ARMED: Shared<Option<(RedisModuleTimerID, Time)>> = Shared::new(None);

/// Makes the timer hook run no later than `time`. It is safe in any callback.
pub fn ring_by(time: Time) {
    if ARMED.with(|armed| armed.map_or(Time::NEVER, |(_, due)| due)) <= time {
        return;
    }
    let ctx = module::context();
    // SAFETY: the context lives as long as the module. A timer that has rung is no longer in `ARMED`, so it
    // is never stopped from inside its own callback.
    ARMED.with(|armed| unsafe {
        if let Some((id, _)) = armed.take() {
            api!(RedisModule_StopTimer)(ctx.0, id, null_mut());
        }
        let id = api!(RedisModule_CreateTimer)(ctx.0, time.since(server::now()), Some(on_ring), null_mut());
        *armed = Some((id, time));
    });
}

unsafe extern "C" fn on_ring(ctx: *mut RedisModuleCtx, _: *mut c_void) {
    guard(|| {
        ARMED.with(|armed| *armed = None);
        (events::hooks().timer)(&Ctx(ctx));
    });
}
