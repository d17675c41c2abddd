//! What runs without a command: the timer, housekeeping and server events.

use cacheguard_core::limits::protection::Protection;
use cacheguard_core::recent::Recent;

use super::cache::{awaited_loads, grant_log, overdue_changes};
use super::plain::{filter, strays};
use super::state::{RETIRED_AT_ONCE, STATE};
use super::{gates, loads, recent, slots, tags};
use crate::host::events::DatabaseChange;
use crate::host::settings::LOAD_RECORDS_MAX_BYTES;
use crate::host::{Ctx, InServer, Keyspace, Str, server, timer};
use crate::waiting;

pub fn on_timer(keys: &mut Keyspace) {
    let ctx = keys.ctx();
    STATE.with(ctx, |state| state.protection.expire_loads(server::now(), RETIRED_AT_ONCE));
    loads::judge_lapsed(keys);
    loads::follow_up(ctx);
    tags::sweep::on_timer(keys);
    overdue_changes::on_timer(keys);
    strays::on_timer(keys);
    slots::learn_if_due(ctx);
    gates::watch_bitmaps(ctx);
    waiting::on_timer(keys);
    go_on_retiring(ctx);
}

pub fn housekeeping(ctx: &Ctx) {
    // Not while the module loads, when the server may not yet be able to report on its memory.
    if !STATE.with(ctx, |state| std::mem::replace(&mut state.has_read_config, true)) {
        on_config_changed(ctx);
    }
    STATE.with(ctx, |state| state.pass_time(server::now()));
    grant_log::forget_unneeded(ctx);
    awaited_loads::forget_unneeded(ctx);
    tags::sweep::housekeeping(ctx);
    overdue_changes::housekeeping(ctx);
    strays::housekeeping(ctx);
    filter::housekeeping(ctx);
    slots::learn_if_due(ctx);
    recent::check_clock(ctx);
    gates::housekeeping(ctx);
    go_on_retiring(ctx);
    waiting::arm_timer(ctx);
}

fn go_on_retiring(server: &InServer) {
    loads::follow_up(server);
    let is_due =
        |protection: &Protection| protection.next_lease_end() <= server::now() || protection.has_lapsed();
    if STATE.with(server, |state| is_due(&state.protection)) {
        timer::run_at_once(server);
    }
}

pub fn on_config_changed(ctx: &Ctx) {
    let maxmemory = ctx.maxmemory();
    STATE.with(ctx, |state| state.protection.bound_records(LOAD_RECORDS_MAX_BYTES.get() as u64, maxmemory));
    tags::bound_history(ctx, maxmemory);
    recent::follow_setting(ctx);
    slots::learn(ctx);
    filter::follow_setting(ctx);
}

pub fn on_start(server: &InServer) {
    tags::bound_history(server, None);
    tags::distrust_the_past(server);
    recent::follow_setting(server);
    filter::follow_setting(server);
}

pub fn on_key_removed(server: &InServer, db: i32, key: &Str) {
    gates::on_key_removed(server, db, key);
}

pub fn on_database_changed(server: &InServer, change: DatabaseChange) {
    tags::on_database_changed(server, change);
    recent::on_database_changed(server, change);
    gates::on_database_changed(server, change);
    waiting::wake_all(server);
}

pub fn on_role_changed(server: &InServer) {
    STATE.with(server, |state| state.term.role_changes = state.term.role_changes.wrapping_add(1));
    recent::record(server, Recent::start_afresh);
    slots::expect_a_move(server);
}
