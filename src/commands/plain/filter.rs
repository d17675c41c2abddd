//! Picks the commands that may meet an entry. It runs for every command on the server.

use std::ffi::CStr;

use cacheguard_core::plain::commands::{Action, KeyPlaces, PlainCommand, Word, Words};
use cacheguard_core::plain::moving_slots::{self, MovingSlots};
use cacheguard_core::plain::transactions::Transactions;
use cacheguard_core::recent::Recent;
use cacheguard_core::syntax::values;

use super::{clock, deletions, strays};
use crate::commands::{recent, slots};
use crate::host::clients::ClientId;
use crate::host::command_filter::{self, Incoming, Inspector};
use crate::host::{Ctx, InServer, Shared, acl, entry_names, server};

pub const WRAPPER: &CStr = c"cache.plain";
const CLIENTS_CHECKED_AT_ONCE: usize = 64;

struct Filter {
    is_wanted: bool,
    words: Words,
    transactions: Transactions,
    moving_slots: MovingSlots,
}

static FILTER: Shared<Filter> = Shared::new(Filter {
    is_wanted: true,
    words: Words::NONE,
    transactions: Transactions::NONE,
    moving_slots: MovingSlots::NONE,
});

impl Inspector for Filter {
    #[inline(always)]
    fn inspect(server: &InServer, command: &mut Incoming) {
        let name = command.word(0);
        match FILTER.with(server, |filter| filter.words.find(name)) {
            None => {}
            Some(Word::Plain(plain)) if needs_the_wrapper(server, plain, command) => {
                wrap(server, plain, command)
            }
            Some(Word::Plain(_)) => {}
            Some(other) => take_note(server, other, command),
        }
    }
}

#[inline(never)]
fn take_note(server: &InServer, word: Word, command: &Incoming) {
    deletions::take_note(server, word, command);
    match word {
        Word::BeginsTransaction => FILTER.with(server, |filter| filter.transactions.begin(sender(command))),
        // A command that waits out a pause comes here again, and must not end two anonymous transactions.
        Word::EndsTransaction if sender(command).is_none() && server::is_paused() => clock::restart(server),
        Word::EndsTransaction => {
            clock::restart(server);
            FILTER.with(server, |filter| filter.transactions.end(sender(command)));
        }
        Word::RunsScript => clock::restart(server),
        Word::Cluster => {
            FILTER.with(server, |filter| {
                filter.moving_slots.follow([1, 2, 3].map(|place| command.word(place)))
            });
            if moving_slots::may_move(command.word(1)) {
                slots::expect_a_move(server);
            }
            // Valkey raises no event for this flush.
            if values::is(command.word(1), "FLUSHSLOT") && !command.is_forbidden(server) {
                recent::record(server, Recent::note_gap);
            }
        }
        Word::Renames => strays::expect_at(server, command.word(2)),
        Word::Moves => strays::expect_at(server, command.word(1)),
        Word::Plain(_) | Word::Selects | Word::LogsIn | Word::ChangesUsers | Word::Configures => {}
    }
}

fn sender(command: &Incoming) -> Option<u64> {
    command.client().map(|client| client.0)
}

#[inline(always)]
fn needs_the_wrapper(server: &InServer, plain: &PlainCommand, command: &Incoming) -> bool {
    let (length, word) = (command.length(), |place| command.word(place));
    if !plain.takes(length) || plain.replaces_anything(length, word) {
        return false;
    }
    let names_one = match plain.keys {
        KeyPlaces::One => entry_names::may_include(server, word(1)),
        KeyPlaces::All if length == 2 => entry_names::may_include(server, word(1)),
        _ => names_one_among_several(server, plain, command),
    };
    // A command that is queued, or waits out a pause, runs when its keys may have changed.
    names_one
        || !FILTER.with(server, |filter| filter.transactions.are_none()) && is_queued(server, plain, command)
        || server::is_paused()
        || plain.action_with(length) == Action::Delete && !deletions::remember(server, command)
}

#[inline(never)]
fn names_one_among_several(server: &InServer, plain: &PlainCommand, command: &Incoming) -> bool {
    let word = |place| command.word(place);
    plain.key_places(command.length(), word).any(|place| entry_names::may_include(server, word(place)))
}

/// Not in a moving slot. No key is created there, and the server would refuse a wrapped command whose key an earlier
/// one of the transaction had deleted.
#[inline(never)]
fn is_queued(server: &InServer, plain: &PlainCommand, command: &Incoming) -> bool {
    let word = |place| command.word(place);
    FILTER.with(server, |Filter { transactions, moving_slots, .. }| {
        transactions.may_include(sender(command))
            && !plain
                .key_places(command.length(), word)
                .next()
                .is_some_and(|place| moving_slots.include(word(place)))
    }) && !server.server_flags().in_transaction()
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
    let is_needed = is_wanted(server) && acl::can_check_logins();
    if is_needed && !command_filter::is_on(server) {
        deletions::start(server, FILTER.with(server, |filter| filter.words.find(b"select").is_some()));
    }
    command_filter::turn::<Filter>(server, is_needed);
}

/// Forgets the transactions that ended unseen: by a lost connection, a `RESET`, or a `MULTI` that was refused.
pub fn housekeeping(ctx: &Ctx) {
    clock::restart(ctx);
    deletions::housekeeping(ctx);
    FILTER.with(ctx, |Filter { transactions, .. }| {
        for client in transactions.next_to_check(CLIENTS_CHECKED_AT_ONCE) {
            if !ClientId(client).session(ctx).is_some_and(|session| session.in_transaction) {
                transactions.end(Some(client));
            }
        }
    });
    let is_due = FILTER.with(ctx, |filter| filter.transactions.is_recount_due(server::uptime()));
    if let Some(count) = is_due.then(|| ctx.count_transactions()).flatten() {
        FILTER.with(ctx, |filter| filter.transactions.set_anonymous(count));
    }
}
