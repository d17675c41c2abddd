//! cacheguard: a Redis module that keeps a database alive behind a cache. See `docs/architecture.md`.

mod commands;
mod host;
mod waiting;

use cacheguard_core::error::Result;

use commands::{background, config, state, stats, table};
use host::events::Listeners;
use host::module::Hooks;
use host::{Ctx, Str};

host::module::export!(register);

fn register(ctx: &Ctx, arguments: &[Str]) -> Result<()> {
    state::initialize();
    host::settings::register(ctx, arguments, &config::SETTINGS)?;
    table::register(ctx, config::wants_bf_names(ctx))?;
    host::info::register(ctx, stats::info_fields);
    let listeners = Listeners {
        key_changed: waiting::on_key_changed,
        key_removed: background::on_key_removed,
        database_changed: background::on_database_changed,
        housekeeping: background::housekeeping,
        config_changed: background::on_config_changed,
        role_changed: background::on_role_changed,
    };
    host::module::start(
        ctx,
        Hooks { timer: background::on_timer, client_gone: waiting::on_client_gone, listeners },
    )?;
    background::on_start(ctx);
    Ok(())
}
