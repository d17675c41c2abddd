//! The live answers to the questions that the decision table asks.

use cacheguard_core::cache::decision::{Guards, Refusal};
use cacheguard_core::cache::gate::{self, Presence};
use cacheguard_core::cache::hedge::Hedger;
use cacheguard_core::error::Result;
use cacheguard_core::limits::policy::Scope;
use cacheguard_core::limits::protection::Applicant;
use cacheguard_core::syntax::cache::ReadOptions;
use cacheguard_core::time::Millis;

use super::READERS;
use crate::commands::gates;
use crate::commands::state::STATE;
use crate::host::{Ctx, Keyspace, Read, Str};
use crate::waiting::{self, Turn};

/// The gate's key, and the item to look for.
pub type Gate<'a> = (&'a Str, &'a [u8]);

#[derive(Clone, Copy)]
pub struct LiveGuards<'a> {
    pub ctx: &'a Ctx,
    pub options: &'a ReadOptions<'a>,
    pub key: &'a [u8],
    pub scope: Scope,
    pub turn: &'a Turn,
    pub hedger: Option<Hedger>,
    pub is_beside: bool,
}

impl LiveGuards<'_> {
    pub fn applicant(&self) -> Applicant<'_> {
        let ReadOptions { caller, group, parent, .. } = *self.options;
        let is_queued = !self.turn.is_last
            && self.turn.ticket.is_some_and(|ticket| waiting::is_queued_for_permit(self.ctx, ticket));
        Applicant {
            db: self.ctx.db(),
            key: self.key,
            scope: self.scope,
            caller,
            group,
            parent,
            is_beside: self.is_beside,
            is_queued,
            hedger: self.hedger,
            would_queue: STATE.with(self.ctx, |state| state.protection.policies.auto.is_on)
                && self.would_queue(),
        }
    }

    fn would_queue(&self) -> bool {
        let ReadOptions { patient, block, hedge, relay, .. } = *self.options;
        match block {
            // It came for another's load. It may give up at a time of its own, which would turn the queue into a refusal.
            Some(_) if relay && hedge.is_none() && !patient => false,
            Some(_) => self.may_wait(),
            None => patient && hedge.is_none() && self.ctx.flags().may_block(),
        }
    }

    /// The caller asked to block and has time left, and there is room for it.
    pub fn may_wait(&self) -> bool {
        let Self { ctx, options, turn, .. } = *self;
        match turn.ticket {
            Some(_) => !turn.is_last,
            None => options.block.is_some() && ctx.flags().may_block() && waiting::has_room(ctx, READERS),
        }
    }

    /// Asks the policy's id range, and then the read's gate.
    pub fn presence(&self, keys: &mut Keyspace, gate: Option<Gate>) -> Result<Presence> {
        let range = STATE.with(self.ctx, |state| state.protection.policies.rules(self.scope).id_range);
        if range.is_some_and(|range| gate::is_outside_range(&self.key[range.offset..], range.bounds)) {
            return Ok(Presence::CannotExist);
        }
        match gate {
            None => Ok(Presence::MayExist),
            // The gate has the name of the cache key, which has just missed.
            Some((gate, _)) if gate.bytes() == self.key => Ok(Presence::Unready),
            // A gate must look recently used, or an evicting server would drop it first.
            Some((gate, item)) => gates::presence(keys, gate, item, Read::OnTheSide),
        }
    }
}

impl Guards for LiveGuards<'_> {
    #[inline]
    fn denial(&mut self) -> Option<Millis> {
        let caller = self.options.caller?;
        STATE.with(self.ctx, |state| state.denials.left(caller, self.turn.now))
    }

    fn never_loads(&mut self) -> bool {
        STATE.with(self.ctx, |state| state.protection.policies.rules(self.scope).no_load)
    }

    fn refusal(&mut self) -> Option<Refusal> {
        let queued_ahead = |queue, count| waiting::has_ahead(self.ctx, queue, self.turn.ticket, count);
        let applicant = &self.applicant();
        STATE.with(self.ctx, |state| state.protection.refusal(applicant, self.turn.now, queued_ahead))
    }

    fn may_store_lease(&mut self) -> Result<()> {
        self.turn.check_may_write(self.ctx)?;
        self.ctx.check_memory(self.ctx.flags())
    }
}
