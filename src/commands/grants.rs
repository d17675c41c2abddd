//! Takes back a lease or lock whose waiter left before it could be told, so the next needn't wait it out.

use std::collections::BTreeMap;

use super::{lock, write};
use crate::domain::queue::{Kind, Place, Ticket};
use crate::domain::time::Time;
use crate::domain::token::Token;
use crate::host::{Ctx, OwnedStr, Shared, Str, timer};

pub enum Undo {
    Lease(Token),
    /// With its owner.
    Lock(Box<[u8]>),
}

struct Unconfirmed {
    undo: Undo,
    is_orphan: bool,
}

/// Grants between their write and their reply, which is less than one turn of the event loop.
static UNCONFIRMED: Shared<BTreeMap<(Place, Ticket), Unconfirmed>> = Shared::new(BTreeMap::new());

/// Returns the receipt for the grant's reply.
pub fn remember(place: Place, ticket: Ticket, undo: Undo) -> Box<dyn FnOnce(bool)> {
    let id = (place, ticket);
    UNCONFIRMED.with(|grants| grants.insert(id.clone(), Unconfirmed { undo, is_orphan: false }));
    Box::new(move |was_sent| {
        UNCONFIRMED.with(|grants| match grants.get_mut(&id) {
            Some(grant) if !was_sent => {
                grant.is_orphan = true;
                timer::ring_by(Time::AT_ONCE);
            }
            _ => drop(grants.remove(&id)),
        });
    })
}

/// The lock was granted or changed again. Its owner may have retried on another connection, and now knows
/// that it holds the lock, so no earlier grant may be taken back.
pub fn confirm(ctx: &Ctx, key: &Str) {
    UNCONFIRMED.with(|grants| {
        if !grants.is_empty() {
            let place = Place { key: key.bytes().into(), db: ctx.db(), kind: Kind::Lock };
            let range = (place.clone(), Ticket(0))..=(place, Ticket(u64::MAX));
            let ids: Vec<_> = grants.range(range).map(|(id, _)| id.clone()).collect();
            ids.iter().for_each(|id| drop(grants.remove(id)));
        }
    });
}

/// Returns the lines to serve again. A grant that can't be taken back now ends with its TTL.
pub fn take_back_orphans(ctx: &Ctx) -> Vec<Place> {
    let orphans: BTreeMap<_, _> = UNCONFIRMED.with(|grants| {
        let orphans;
        (orphans, *grants) = std::mem::take(grants).into_iter().partition(|(_, grant)| grant.is_orphan);
        orphans
    });
    let take_back = |((place, _), grant): ((Place, Ticket), Unconfirmed)| {
        let key = OwnedStr::new(&place.key);
        ctx.select_db(place.db);
        ctx.check_key_is_served(&key).and_then(|()| ctx.check_timer_may_write()).ok()?;
        let undone = match grant.undo {
            Undo::Lease(token) => write::abort_lease(ctx, &key, token, 0),
            Undo::Lock(owner) => lock::if_held(ctx, &key, &owner, |key| key.take_back()),
        };
        undone.ok().map(|_| place)
    };
    orphans.into_iter().filter_map(take_back).collect()
}
