//! Remembers a plain `DEL` that meets no entry, without handing it to `CACHE.PLAIN`, which would double its cost.
//!
//! That needs its sender's database, and to know that the server will let it run. Otherwise a `DEL` in another database, or
//! by somebody who may not send it, could make a write suspect.

use cacheguard_core::plain::commands::Word;
use cacheguard_core::plain::senders::{Sender, Senders};
use cacheguard_core::syntax::values;

use crate::commands::recent;
use crate::host::clients::ClientId;
use crate::host::command_filter::{self, Incoming};
use crate::host::{InServer, Shared, acl, server};

static SENDERS: Shared<Senders> = Shared::new(Senders::NONE);

enum Origin {
    Database(i32),
    /// The server is going to refuse the command.
    Forbidden,
    Unknown,
}

/// Returns false if it can't, and the command must be remembered when it runs.
#[inline]
pub(super) fn remember(server: &InServer, command: &Incoming) -> bool {
    let known = command.client().and_then(|client| SENDERS.with(server, |senders| senders.find(client.0)));
    let origin = match known {
        Some(Sender { db, may_delete_any_key: true }) => Origin::Database(db),
        _ => find_origin(server, command),
    };
    if let Origin::Database(db) = origin {
        recent::record(server, |recent, now| {
            (1..command.length()).for_each(|place| recent.note_key(db, command.word(place), now));
        });
    }
    !matches!(origin, Origin::Unknown)
}

#[inline(never)]
fn find_origin(server: &InServer, command: &Incoming) -> Origin {
    let with_sender = |client| Some((client, sender(server, client)?));
    let of_script = || {
        let caller = SENDERS.with(server, |senders| senders.script_caller());
        with_sender(ClientId(caller.filter(|_| server.server_flags().in_script())?))
    };
    match command.client().and_then(|own| with_sender(own).or_else(of_script)) {
        Some((_, Sender { db, may_delete_any_key: true })) => Origin::Database(db),
        Some((client, Sender { db, .. })) if command.is_allowed(server, client, db) => Origin::Database(db),
        Some(_) => Origin::Forbidden,
        None if SENDERS.with(server, |senders| senders.are_all_alike) => Origin::Database(0),
        None => Origin::Unknown,
    }
}

/// `None` for a client without a connection, such as a script's or another module's.
fn sender(server: &InServer, client: ClientId) -> Option<Sender> {
    SENDERS.with(server, |senders| senders.find(client.0)).or_else(|| {
        let session = client.session(server)?;
        let sender = Sender {
            db: session.db,
            may_delete_any_key: command_filter::may_delete_any_key(server, client, session.db),
        };
        // A transaction may have queued a `SELECT`, and it takes the usual name of that to see one.
        if !session.in_transaction
            && !acl::must_log_in(server, client)
            && SENDERS.with(server, |it| it.sees_selects)
        {
            SENDERS.with(server, |senders| senders.learn(client.0, sender));
        }
        Some(sender)
    })
}

/// For a command that may change what is known of a sender.
pub(super) fn take_note(server: &InServer, word: Word, command: &Incoming) {
    let client = command.client();
    let has_word = |wanted| (1..command.length()).any(|place| values::is(command.word(place), wanted));
    let in_script = || server.server_flags().in_script();
    SENDERS.with(server, |senders| match word {
        // While one script runs for long, the server refuses the others.
        Word::RunsScript | Word::EndsTransaction if client.is_some() && !in_script() => {
            senders.note_script(client.map(|client| client.0), server::is_paused());
        }
        Word::Selects | Word::LogsIn => {
            // A bare `HELLO 3` names no user.
            let names_a_user = values::is(command.word(0), "AUTH") || has_word("AUTH");
            senders.are_all_alike &=
                if word == Word::Selects { command.word(1) == b"0" } else { !names_a_user };
            if in_script() {
                senders.note_script(None, false);
            }
            client.into_iter().for_each(|client| senders.forget(client.0));
        }
        Word::ChangesUsers => senders.forget_all(),
        Word::Configures if has_word("SET") && has_word("requirepass") => senders.forget_all(),
        _ => {}
    });
}

/// The filter has just been turned on, and has seen nothing of the clients that are connected.
pub(super) fn start(server: &InServer, sees_selects: bool) {
    let has_clients = server.has_clients();
    SENDERS.with(server, |senders| senders.start(sees_selects, has_clients));
}

pub(super) fn housekeeping(server: &InServer) {
    SENDERS.with(server, |senders| senders.housekeeping(server::is_paused()));
}
