//! The start and end of a load, which take and free its permit.

use rand::RngExt;

use super::state::STATE;
use crate::domain::cache::load::{Claim, Grant};
use crate::domain::cache::token::Token;
use crate::domain::limits::load_end::LoadEnd;
use crate::domain::limits::protection::{Applicant, MAX_SHARERS};
use crate::domain::tags::history::Origin;
use crate::domain::time::{Millis, Time};
use crate::host::{InServer, Str, server, timer};
use crate::waiting;

/// `secret` is that of the key's earlier leases, if it has any.
pub fn start(
    server: &InServer,
    applicant: &Applicant,
    secret: Option<u64>,
    lease: Millis,
    now: Time,
) -> Grant {
    let (grant, brings_permit) = STATE.with(server, |state| {
        let brings_permit = state.protection.brings_group_a_permit(applicant);
        let secret = secret.unwrap_or_else(|| state.random.random());
        (Grant { secret, token: state.protection.start_load(applicant, secret, lease, now) }, brings_permit)
    });
    // The group's other members can share the permit, so they needn't wait for one any longer.
    if let Some(group) = applicant.group.filter(|_| brings_permit && waiting::has_permit_queues(server)) {
        waiting::wake_labelled(server, group, MAX_SHARERS.into());
    }
    offer_free_permits(server);
    grant
}

pub fn claim(server: &InServer, token: Token, now: Time) -> Claim {
    Claim { token, is_live_in_pass: STATE.with(server, |state| state.protection.is_live_in_pass(token, now)) }
}

pub fn origin(server: &InServer, token: Token) -> Origin {
    STATE.with(server, |state| state.protection.origin(token))
}

pub fn extend(server: &InServer, token: Token, ends: Time) {
    STATE.with(server, |state| state.protection.extend_load(token, ends));
    // The lease may now end sooner.
    offer_free_permits(server);
}

pub fn end(server: &InServer, key: &Str, token: Token, end: LoadEnd, now: Time) {
    STATE.with(server, |state| {
        let scope = state.protection.policies.scope(key.bytes());
        state.protection.end_load(token, scope, end, now);
    });
    offer_free_permits(server);
}

/// Wakes the queues of the policies that have had a permit back.
#[inline]
pub fn offer_free_permits(server: &InServer) {
    if waiting::has_permit_queues(server) {
        let freed = STATE.with(server, |state| state.protection.policies.take_freed());
        freed.into_iter().for_each(|policy| waiting::wake_permit_queue(server, policy));
        watch_for_lease_ends(server);
    }
}

/// A lease that runs out frees its permit, and only the timer can notice that.
pub fn watch_for_lease_ends(server: &InServer) {
    timer::run_within(
        server,
        STATE.with(server, |state| state.protection.next_lease_end()).left(server::now()),
    );
}
