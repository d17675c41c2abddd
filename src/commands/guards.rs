//! The live answers to the questions that the decision table asks.

use super::read::Read;
use super::state::STATE;
use super::waiting::{self, Turn};
use crate::domain::decision::{Guards, Refusal};
use crate::domain::error::Result;
use crate::domain::gate::{self, Verdict};
use crate::domain::policy::Scope;
use crate::domain::protection::Applicant;
use crate::domain::time::Millis;
use crate::host::filter_key::FilterKey;
use crate::host::{Access, Ctx};
use crate::syntax::cache::ReadOptions;

pub struct LiveGuards<'a> {
    pub ctx: &'a Ctx,
    pub read: &'a Read<'a>,
    pub key: &'a [u8],
    pub scope: Scope,
    pub turn: &'a Turn,
    pub gate_was_unready: bool,
}

impl LiveGuards<'_> {
    pub fn applicant(&self) -> Applicant<'_> {
        let ReadOptions { caller, group, .. } = self.read.options;
        let is_queued = !self.turn.is_last && self.turn.ticket.is_some_and(waiting::is_queued_for_slot);
        Applicant { scope: self.scope, caller, group, is_queued }
    }
}

impl Guards for LiveGuards<'_> {
    #[inline]
    fn denial(&mut self) -> Option<Millis> {
        let caller = self.read.options.caller?;
        STATE.with(|state| state.denials.left(caller, self.turn.now))
    }

    fn never_loads(&mut self) -> bool {
        STATE.with(|state| state.protection.policies.rules(self.scope).no_load)
    }

    fn row_cannot_exist(&mut self) -> Result<bool> {
        let range = STATE.with(|state| state.protection.policies.rules(self.scope).id_range);
        if range.is_some_and(|range| gate::is_outside_range(&self.key[range.offset..], range.bounds)) {
            return Ok(true);
        }
        let verdict = match self.read.gate {
            None => return Ok(false),
            // The key is open and holds no gate. Opening it again could expire it under the first handle.
            Some((gate, _)) if gate.bytes() == self.key => Verdict::Unready,
            Some((gate, item)) => {
                // A gate must look recently used, or an evicting server would drop it first.
                FilterKey::open(self.ctx, gate, Access::Read).verdict(item)?
            }
        };
        self.gate_was_unready = verdict == Verdict::Unready;
        Ok(verdict == Verdict::CannotExist)
    }

    fn refusal(&mut self) -> Option<Refusal> {
        let queued_ahead = |policy, count| waiting::has_ahead(policy, self.turn.ticket, count);
        STATE.with(|state| state.protection.refusal(self.applicant(), self.turn.now, queued_ahead))
    }

    fn may_store_lease(&mut self) -> Result<()> {
        self.turn.check_may_write(self.ctx)?;
        self.ctx.check_memory(self.ctx.flags())
    }
}
