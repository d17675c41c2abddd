//! Sends large answers a few at a time.
//!
//! The server copies a reply into each client's buffer, and counts that against `maxmemory`. A fill of 8 MB
//! for 100 waiters would take 800 MB at once, and evict other keys to find it. So their answers are decided
//! together and share one copy of the value here, and each is sent, in arrival order, when earlier ones have left the server.

use std::collections::{BTreeMap, BTreeSet};

use cacheguard_core::monitoring::footprint;
use cacheguard_core::time::{Millis, Uptime};

use super::queue::Kind;
use crate::host::blocking::{Answer, BlockedClient, Reply, Ticket};
use crate::host::clients::ClientId;
use crate::host::{Ctx, InServer, Shared, server, timer};

/// A smaller answer fits into its socket's buffer, and leaves the server in the turn in which it is written.
pub const LARGE: usize = 64 * 1024;
/// No more is sent while this much is on its way.
const WINDOW: usize = 16 << 20;
/// How long a client that doesn't read holds up the others, and how long once their `BLOCK` has run out.
const PATIENCE: Millis = Millis(250);
const PATIENCE_WHEN_LATE: Millis = Millis(50);

struct Parcel {
    client: BlockedClient,
    reply: Reply,
    bytes: usize,
    deadline: Uptime,
    kind: Kind,
}

struct Sending {
    client: ClientId,
    bytes: usize,
    since: Uptime,
}

struct LargeAnswers {
    parcels: BTreeMap<Ticket, Parcel>,
    by_deadline: BTreeSet<(Uptime, Ticket)>,
    counts: BTreeMap<Kind, usize>,
    sending: Vec<Sending>,
}

static LARGE_ANSWERS: Shared<LargeAnswers> = Shared::new(LargeAnswers {
    parcels: BTreeMap::new(),
    by_deadline: BTreeSet::new(),
    counts: BTreeMap::new(),
    sending: Vec::new(),
});

impl LargeAnswers {
    fn remove(&mut self, ticket: Ticket) -> Option<Parcel> {
        let parcel = self.parcels.remove(&ticket)?;
        self.by_deadline.remove(&(parcel.deadline, ticket));
        self.counts.entry(parcel.kind).and_modify(|count| *count -= 1);
        Some(parcel)
    }

    fn next_to_send(&mut self, now: Uptime) -> Option<Parcel> {
        let (&(deadline, _), (&ticket, _)) = self.by_deadline.first().zip(self.parcels.first_key_value())?;
        let patience = if deadline <= now { PATIENCE_WHEN_LATE } else { PATIENCE };
        self.sending.retain(|sending| now < sending.since.plus(patience));
        if self.is_window_full() {
            return None;
        }
        let parcel = self.remove(ticket)?;
        self.sending.push(Sending { client: parcel.client.id, bytes: parcel.bytes, since: now });
        Some(parcel)
    }

    fn is_window_full(&self) -> bool {
        self.sending.iter().map(|sending| sending.bytes).sum::<usize>() >= WINDOW
    }
}

pub fn post(
    server: &InServer,
    (kind, ticket, deadline): (Kind, Ticket, Uptime),
    client: BlockedClient,
    reply: Reply,
    bytes: usize,
) {
    LARGE_ANSWERS.with(server, |large_answers| {
        large_answers.by_deadline.insert((deadline, ticket));
        large_answers.parcels.insert(ticket, Parcel { client, reply, bytes, deadline, kind });
        *large_answers.counts.entry(kind).or_default() += 1;
    });
    timer::run_at_once(server);
}

pub fn discard(server: &InServer, ticket: Ticket) {
    drop(LARGE_ANSWERS.with(server, |large_answers| large_answers.remove(ticket)));
}

/// Only the timer calls this, so what an earlier call sent is in its client's buffer by now.
pub fn send_some(ctx: &Ctx) {
    let clients = LARGE_ANSWERS.with(ctx, |large_answers| {
        let is_blocked = !large_answers.parcels.is_empty() && large_answers.is_window_full();
        is_blocked.then(|| large_answers.sending.iter().map(|sending| sending.client).collect::<Vec<_>>())
    });
    if let Some(clients) = clients {
        let unsent: BTreeSet<_> = ctx.clients_with_unsent_replies(&clients).into_iter().collect();
        LARGE_ANSWERS.with(ctx, |large_answers| {
            large_answers.sending.retain(|sending| unsent.contains(&sending.client))
        });
    }
    let now = server::uptime();
    while let Some(Parcel { client, reply, .. }) =
        LARGE_ANSWERS.with(ctx, |large_answers| large_answers.next_to_send(now))
    {
        client.answer(Answer { reply, receipt: None });
    }
}

pub fn count(server: &InServer, kind: Kind) -> usize {
    LARGE_ANSWERS.with(server, |large_answers| large_answers.counts.get(&kind).copied().unwrap_or(0))
}

pub fn is_empty(server: &InServer) -> bool {
    LARGE_ANSWERS.with(server, |large_answers| large_answers.parcels.is_empty())
}

/// Without the values, which [`super::Copied`] counts.
pub fn bytes(server: &InServer) -> usize {
    LARGE_ANSWERS.with(server, |large_answers| {
        footprint::of_tree::<(Parcel, [Ticket; 3])>(large_answers.parcels.len())
    })
}
