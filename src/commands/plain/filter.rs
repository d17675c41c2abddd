//! Picks the commands that may meet an entry. It runs for every command on the server.

use std::ffi::CStr;

use cacheguard_core::plain::commands::{KeyPlaces, PlainCommand, Word, Words};
use cacheguard_core::plain::transactions::Transactions;

use super::strays;
use crate::host::clients::ClientId;
use crate::host::command_filter::{self, Incoming, Inspector};
use crate::host::{Ctx, InServer, Shared, acl, entry_names, server};

pub const WRAPPER: &CStr = c"cache.plain";
const CLIENTS_CHECKED_AT_ONCE: usize = 64;

struct Filter {
    is_wanted: bool,
    words: Words,
    transactions: Transactions,
}

static FILTER: Shared<Filter> =
    Shared::new(Filter { is_wanted: true, words: Words::NONE, transactions: Transactions::NONE });

impl Inspector for Filter {
    #[inline(always)]
    fn inspect(server: &InServer, command: &mut Incoming) {
        let name = command.word(0);
        match FILTER.with(server, |filter| filter.words.find(name)) {
            None => {}
            Some(Word::Plain(plain)) if may_meet_an_entry(server, plain, command) => {
                wrap(server, plain, command)
            }
            Some(Word::Plain(_)) => {}
            Some(other) => take_note(server, other, command),
        }
    }
}

#[inline(never)]
fn take_note(server: &InServer, word: Word, command: &Incoming) {
    match word {
        Word::BeginsTransaction => FILTER.with(server, |filter| filter.transactions.begin(sender(command))),
        Word::EndsTransaction => FILTER.with(server, |filter| filter.transactions.end(sender(command))),
        Word::Renames => strays::expect_at(server, command.word(2)),
        Word::Moves => strays::expect_at(server, command.word(1)),
        Word::Plain(_) => {}
    }
}

fn sender(command: &Incoming) -> Option<u64> {
    command.client().map(|client| client.0)
}

#[inline(always)]
fn may_meet_an_entry(server: &InServer, plain: &PlainCommand, command: &Incoming) -> bool {
    let (length, word) = (command.length(), |place| command.word(place));
    if !plain.takes(length) || plain.replaces_anything(length, word) {
        return false;
    }
    let names_one = match plain.keys {
        KeyPlaces::One => entry_names::may_include(server, word(1)),
        _ => names_one_among_several(server, plain, command),
    };
    // A command that is queued, or waits out a pause, runs when its keys may have changed.
    names_one
        || !FILTER.with(server, |filter| filter.transactions.are_none()) && is_queued(server, command)
        || server::is_paused()
}

#[inline(never)]
fn names_one_among_several(server: &InServer, plain: &PlainCommand, command: &Incoming) -> bool {
    let word = |place| command.word(place);
    plain.key_places(command.length(), word).any(|place| entry_names::may_include(server, word(place)))
}

#[inline(never)]
fn is_queued(server: &InServer, command: &Incoming) -> bool {
    FILTER.with(server, |filter| filter.transactions.may_include(sender(command)))
        && !server.server_flags().in_transaction()
}

#[cold]
fn wrap(server: &InServer, plain: &PlainCommand, command: &mut Incoming) {
    // Such a write is the primary's, and must do here what it did there. A refusal is best left to the server.
    let is_left_alone = plain.key_places(command.length(), |place| command.word(place)).len() == 0
        || plain.is_write() && server.server_flags().is_read_only()
        || command.is_forbidden(server);
    if !is_left_alone {
        command.put_in_front(WRAPPER);
    }
}

pub fn find(server: &InServer, name: &[u8]) -> Option<&'static PlainCommand> {
    let Word::Plain(plain) = FILTER.with(server, |filter| filter.words.find(name))? else { return None };
    Some(plain)
}

pub fn learn_commands(ctx: &Ctx) {
    let words = Words::new(|name| ctx.has_command(name));
    FILTER.with(ctx, |filter| filter.words = words);
}

pub fn is_wanted(server: &InServer) -> bool {
    FILTER.with(server, |filter| filter.is_wanted)
}

pub fn set_wanted(server: &InServer, is_wanted: bool) {
    FILTER.with(server, |filter| filter.is_wanted = is_wanted);
}

pub fn follow_setting(server: &InServer) {
    command_filter::turn::<Filter>(server, is_wanted(server) && acl::can_check_logins());
}

/// Forgets the transactions that ended unseen: by a lost connection, a `RESET`, or a `MULTI` that was refused.
pub fn housekeeping(ctx: &Ctx) {
    FILTER.with(ctx, |Filter { transactions, .. }| {
        for client in transactions.next_to_check(CLIENTS_CHECKED_AT_ONCE) {
            if !ClientId(client).is_in_transaction(ctx) {
                transactions.end(Some(client));
            }
        }
    });
    let is_due = FILTER.with(ctx, |filter| filter.transactions.is_recount_due(server::uptime()));
    if let Some(count) = is_due.then(|| ctx.count_transactions()).flatten() {
        FILTER.with(ctx, |filter| filter.transactions.set_anonymous(count));
    }
}
