//! Takes back a grant whose waiter left before it could be told, so that the next needn't wait it out.

use std::collections::BTreeMap;

use super::queue::{Kind, LineKey};
use super::waitable::Undo;
use crate::domain::time::Time;
use crate::host::blocking::{Receipt, Ticket};
use crate::host::{Ctx, InServer, Keyspace, OwnedStr, Shared, Str, timer};

struct Grant {
    undo: Undo,
    waiter_has_gone: bool,
}

/// Grants between their write and their reply, which is less than one turn of the event loop.
static GRANTS: Shared<BTreeMap<(LineKey, Ticket), Grant>> = Shared::new(BTreeMap::new());

pub(super) fn remember(server: &InServer, line: LineKey, ticket: Ticket, undo: Undo) -> Receipt {
    let id = (line, ticket);
    GRANTS.with(server, |grants| grants.insert(id.clone(), Grant { undo, waiter_has_gone: false }));
    Box::new(move |server, was_sent| {
        GRANTS.with(server, |grants| match grants.get_mut(&id) {
            Some(grant) if !was_sent => {
                grant.waiter_has_gone = true;
                timer::run_by(server, Time::AT_ONCE);
            }
            _ => drop(grants.remove(&id)),
        });
    })
}

/// No grant made so far on this key will be taken back, whether it is delivered or not.
pub fn keep_grants(ctx: &Ctx, kind: Kind, key: &Str) {
    GRANTS.with(ctx, |grants| {
        if !grants.is_empty() {
            let line = LineKey { kind, db: ctx.db(), key: key.bytes().into() };
            let range = (line.clone(), Ticket(0))..=(line, Ticket(u64::MAX));
            let ids: Vec<_> = grants.range(range).map(|(id, _)| id.clone()).collect();
            ids.iter().for_each(|id| drop(grants.remove(id)));
        }
    });
}

/// Returns the lines to serve again. A grant that can't be taken back now ends with its TTL.
pub(super) fn take_back(keys: &mut Keyspace) -> Vec<LineKey> {
    let ctx = keys.ctx();
    let undelivered: BTreeMap<_, _> = GRANTS.with(ctx, |grants| {
        let undelivered;
        (undelivered, *grants) = std::mem::take(grants).into_iter().partition(|(_, it)| it.waiter_has_gone);
        undelivered
    });
    let undo = |((line, _), grant): ((LineKey, Ticket), Grant)| {
        let key = OwnedStr::new(&line.key);
        keys.select_db(line.db);
        keys.check_key_is_served(&key).and_then(|()| ctx.check_timer_may_write()).ok()?;
        (grant.undo)(keys, &key).ok().map(|()| line)
    };
    undelivered.into_iter().filter_map(undo).collect()
}
