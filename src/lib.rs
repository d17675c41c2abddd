//! cacheguard: a Redis module that keeps a database alive behind a cache. See `docs/architecture.md`.

mod commands;
mod domain;
mod host;
mod syntax;
mod waiting;

use commands::{background, config, state, stats, table};
use domain::error::Result;
use host::events::Hooks;
use host::{Ctx, Str};

fn register(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    state::initialize();
    host::settings::register(ctx, arguments, &config::SETTINGS)?;
    table::register(ctx, config::wants_bf_names(ctx))?;
    host::info::register(ctx, stats::info_fields);
    background::on_start(ctx);
    let hooks = Hooks {
        key_changed: waiting::on_key_changed,
        database_changed: background::on_database_changed,
        client_gone: waiting::on_client_gone,
        timer: background::on_timer,
        housekeeping: background::housekeeping,
        config_changed: background::on_config_changed,
        role_changed: background::on_role_changed,
    };
    host::module::start(ctx, hooks)
}
