//! The leases granted while waiters stood in their key's line. A token doesn't name its key, and an
//! invalidation drops the key's secret, so only this tells that a refused fill is meant for those waiters.

use std::collections::BTreeMap;

use cacheguard_core::cache::token::Token;
use cacheguard_core::monitoring::footprint;

use super::READERS;
use crate::host::blocking::Ticket;
use crate::host::{Ctx, InServer, Shared, Str};
use crate::waiting::{self, LineId};

/// Past this many, the oldest is forgotten, and its result is not relayed to those who came before it.
const MOST: usize = 16_384;

/// Each with its line, and the last ticket that had been issued by then.
static GRANTS: Shared<BTreeMap<Token, (LineId, Ticket)>> = Shared::new(BTreeMap::new());

#[inline]
pub fn note(ctx: &Ctx, key: &Str, token: Token, is_hedge: bool) {
    if let Some(line) = waiting::line_of(ctx, READERS, key) {
        // The key knows when a hedge was granted, but not when any other lease was.
        if !is_hedge {
            waiting::note_grant(ctx, line, token.granted());
        }
        let witnesses = (line, waiting::last_ticket(ctx));
        GRANTS.with(ctx, |grants| {
            grants.insert(token, witnesses);
            if grants.len() > MOST {
                grants.pop_first();
            }
        });
    }
}

/// The waiters in `line` up to this ticket were there when the token was granted.
pub fn last_witness(server: &InServer, line: LineId, token: Token) -> Option<Ticket> {
    GRANTS
        .with(server, |grants| grants.get(&token).filter(|(own, _)| *own == line).map(|(_, ticket)| *ticket))
}

/// The token has come back with its result.
#[inline]
pub fn forget(server: &InServer, token: Token) {
    GRANTS.with(server, |grants| grants.remove(&token));
}

/// Forgets some of the oldest, as far as their lines are gone.
pub fn forget_unneeded(server: &InServer) {
    GRANTS.with(server, |grants| {
        for _ in 0..2048 {
            let is_unneeded = |(line, _): &(LineId, Ticket)| !waiting::has_line(server, *line);
            let Some(oldest) = grants.first_entry().filter(|oldest| is_unneeded(oldest.get())) else { break };
            oldest.remove();
        }
    });
}

pub fn bytes(server: &InServer) -> usize {
    GRANTS.with(server, |grants| footprint::of_tree::<(Token, LineId, Ticket)>(grants.len()))
}
