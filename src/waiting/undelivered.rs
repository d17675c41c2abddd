//! Takes back a grant whose waiter left before it could be told, so that the next needn't wait it out.

use std::collections::BTreeMap;

use super::budget::TIMER_SLICE;
use super::queue::{Kind, LineKey};
use super::waitable::Undo;
use crate::host::blocking::{Receipt, Ticket};
use crate::host::{Ctx, InServer, Keyspace, OwnedStr, Shared, Str, timer};

type Grants = BTreeMap<(LineKey, Ticket), Undo>;

/// Grants between their write and their reply, which is less than one turn of the event loop.
static UNSENT: Shared<Grants> = Shared::new(BTreeMap::new());
/// Those whose waiter had gone by then.
static UNDELIVERED: Shared<Grants> = Shared::new(BTreeMap::new());

pub(super) fn remember(server: &InServer, line: LineKey, ticket: Ticket, undo: Undo) -> Receipt {
    let id = (line, ticket);
    UNSENT.with(server, |grants| grants.insert(id.clone(), undo));
    Box::new(move |server, was_sent| {
        if let Some(undo) = UNSENT.with(server, |grants| grants.remove(&id)).filter(|_| !was_sent) {
            UNDELIVERED.with(server, |grants| grants.insert(id, undo));
            timer::run_at_once(server);
        }
    })
}

pub(super) fn are_pending(server: &InServer) -> bool {
    UNDELIVERED.with(server, |grants| !grants.is_empty())
}

/// No grant made so far on this key will be taken back, whether it is delivered or not.
pub fn keep_grants(ctx: &Ctx, kind: Kind, key: &Str) {
    for grants in [&UNSENT, &UNDELIVERED] {
        grants.with(ctx, |grants| {
            if !grants.is_empty() {
                let line = LineKey { kind, db: ctx.db(), key: key.bytes().into() };
                let range = (line.clone(), Ticket(0))..=(line, Ticket(u64::MAX));
                let ids: Vec<_> = grants.range(range).map(|(id, _)| id.clone()).collect();
                ids.iter().for_each(|id| drop(grants.remove(id)));
            }
        });
    }
}

/// Returns the lines to serve again. A grant that can't be taken back now ends with its TTL.
pub(super) fn take_back(keys: &mut Keyspace) -> Vec<LineKey> {
    let ctx = keys.ctx();
    let undo = |((line, _), undo): ((LineKey, Ticket), Undo)| {
        let key = OwnedStr::new(&line.key);
        keys.select_db(line.db);
        keys.check_key_is_served(&key).and_then(|()| ctx.check_timer_may_write()).ok()?;
        undo(keys, &key).ok().map(|()| line)
    };
    std::iter::from_fn(|| UNDELIVERED.with(ctx, BTreeMap::pop_first))
        .take(TIMER_SLICE)
        .filter_map(undo)
        .collect()
}
