//! Follows which of the cluster's slots this node has. No event tells of a change on every server, so it asks each
//! second, and sooner after a command that can move one.

use cacheguard_core::limits::share::Share;
use cacheguard_core::syntax::cluster_nodes::OwnSlots;
use cacheguard_core::time::{Millis, Uptime};

use super::recent;
use super::state::STATE;
use crate::host::{Ctx, InServer, Shared, server, timer};
use crate::waiting;

const INTERVAL: Millis = Millis(1000);
/// Such a command can take effect some time after it was sent.
const INTERVAL_AFTER_A_MOVE: Millis = Millis(50);

struct Schedule {
    next: Uptime,
    last_move: Option<Uptime>,
}

static SCHEDULE: Shared<Schedule> = Shared::new(Schedule { next: Uptime::AT_ONCE, last_move: None });

pub fn learn(ctx: &Ctx) {
    let now = server::uptime();
    SCHEDULE.with(ctx, |Schedule { next, last_move }| {
        let is_moving = last_move.is_some_and(|time| now < time.plus(INTERVAL));
        *next = now.plus(if is_moving { INTERVAL_AFTER_A_MOVE } else { INTERVAL });
    });
    let slots = ctx.cluster_nodes().and_then(|reply| OwnSlots::parse(&reply));
    if let Some(slots) = &slots {
        recent::record(ctx, |recent, now| recent.note_slots(slots.steady(), now));
    }
    let share = slots.map_or(Share::WHOLE, |slots| slots.share());
    if STATE.with(ctx, |state| state.protection.policies.set_share(share)) {
        waiting::wake_all(ctx);
    }
}

pub fn learn_if_due(ctx: &Ctx) {
    if SCHEDULE.with(ctx, |schedule| schedule.next <= server::uptime()) {
        learn(ctx);
    }
}

/// So that a slot that leaves and comes back is seen to be away, however quick that is.
pub fn expect_a_move(server: &InServer) {
    let last_move = Some(server::uptime());
    SCHEDULE.with(server, |schedule| *schedule = Schedule { next: Uptime::AT_ONCE, last_move });
    timer::run_at_once(server);
}
