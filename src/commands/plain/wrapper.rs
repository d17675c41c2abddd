//! Declares `CACHE.PLAIN`, with a subcommand for each plain command that this server has.

use std::ffi::{CStr, CString};

use cacheguard_core::error::Result;
use cacheguard_core::plain::commands::{Action, COMMANDS, PlainCommand, Rights};

use super::{filter, run};
use crate::host::command::{Command, EntryPoint, KeyUse, entry_point};
use crate::host::{Ctx, acl, server};

const SUMMARY: &CStr = c"Runs a plain command, to which an entry is a string or a missing key.";

fn flags(plain: &PlainCommand) -> &'static CStr {
    // It lets in every user, and `run` then checks the plain command's own ACL. An ACL rule for this command would
    // otherwise be needed beside each `+get`.
    let mut flags = vec!["no-auth", if plain.is_write() { "write" } else { "readonly" }];
    flags.extend(plain.needs_memory.then_some("deny-oom"));
    // The plain command shows there instead, unless the module answers for it.
    if !matches!(plain.action, Action::Get | Action::Length) {
        flags.extend(["no-monitor", "no-slowlog"]);
    }
    Box::leak(CString::new(flags.join(" ")).unwrap_or_default().into_boxed_c_str())
}

const WRAPPER: Command = Command {
    name: filter::WRAPPER,
    entry_point: EntryPoint::NONE,
    arity: -2,
    flags: c"",
    categories: c"",
    tips: None,
    summary: SUMMARY,
    arguments: &[],
    subcommands: &[],
    plain_keys: None,
};

fn subcommand(plain: &PlainCommand) -> Command {
    let usage = match plain.rights {
        Rights::Any => KeyUse::Name,
        Rights::Reading => KeyUse::Read,
        Rights::Writing => KeyUse::Update,
        Rights::Both => KeyUse::ReadAndUpdate,
    };
    Command {
        name: plain.name,
        entry_point: entry_point!(run::run),
        arity: plain.arity + plain.arity.signum(),
        flags: flags(plain),
        plain_keys: Some((plain.keys, usage)),
        ..WRAPPER
    }
}

pub fn register(ctx: &Ctx) -> Result<()> {
    if !acl::can_check_logins() {
        server::log_warning(
            "this server doesn't export authRequired, so plain commands give WRONGTYPE for entries",
        );
        return Ok(());
    }
    filter::learn_commands(ctx);
    let known = COMMANDS.iter().filter(|plain| ctx.has_command(plain.name));
    Command { subcommands: known.map(subcommand).collect::<Vec<_>>().leak(), ..WRAPPER }.register(ctx)
}
