//! What runs without a command: the timer, and housekeeping.

use super::loads;
use super::state::STATE;
use crate::host::{Ctx, Keyspace, server};
use crate::waiting;

pub fn on_timer(keys: &mut Keyspace) {
    let ctx = keys.ctx();
    STATE.with(ctx, |state| state.protection.expire_loads(server::now()));
    loads::offer_free_permits(ctx);
    waiting::on_timer(keys);
    loads::offer_free_permits(ctx);
}

pub fn housekeeping(ctx: &Ctx) {
    STATE.with(ctx, |state| state.pass_time(server::now()));
}
