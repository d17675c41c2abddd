//! Follows this node's share of the cluster's slots, for `CLUSTERWIDE`. No event tells of a change on every server.

use cacheguard_core::limits::share::Share;
use cacheguard_core::syntax::cluster_nodes;
use cacheguard_core::time::{Millis, Uptime};

use super::state::STATE;
use crate::host::{Ctx, Shared, server};
use crate::waiting;

const INTERVAL: Millis = Millis(1000);

static NEXT_LOOK: Shared<Uptime> = Shared::new(Uptime::AT_ONCE);

pub fn learn(ctx: &Ctx) {
    if !STATE.with(ctx, |state| state.protection.policies.needs_share()) {
        return;
    }
    NEXT_LOOK.with(ctx, |next| *next = server::uptime().plus(INTERVAL));
    let share =
        ctx.cluster_nodes().and_then(|reply| cluster_nodes::own_share(&reply)).unwrap_or(Share::WHOLE);
    if STATE.with(ctx, |state| state.protection.policies.set_share(share)) {
        waiting::wake_all(ctx);
    }
}

pub fn learn_if_due(ctx: &Ctx) {
    if NEXT_LOOK.with(ctx, |next| *next <= server::uptime()) {
        learn(ctx);
    }
}
