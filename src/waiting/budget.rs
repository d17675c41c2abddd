//! How much work is done for waiters in one turn of the event loop. What is left over stays due, and the
//! timer goes on with it in the next turn, after the server has heard its other clients.

use crate::host::{InServer, Shared, timer};

/// For each phase of the timer.
pub const TIMER_SLICE: usize = 512;
/// For all the commands between two runs of the timer.
const COMMAND_SLICE: usize = 1024;
/// A command can always hand something over: to one waiter, and find that the next must wait.
const FREE_FOR_A_COMMAND: usize = 2;
/// Copying this much of a value into a reply counts as one more waiter.
const BYTES_A_TURN: usize = 4096;

static LEFT_FOR_COMMANDS: Shared<usize> = Shared::new(COMMAND_SLICE);

/// The turns that may still be given.
pub struct Budget(usize);

impl Budget {
    /// Runs one phase of the timer.
    pub fn of_timer<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        work(&mut Self(TIMER_SLICE))
    }

    pub fn of_command<T>(server: &InServer, work: impl FnOnce(&mut Self) -> T) -> T {
        let before = LEFT_FOR_COMMANDS.with(server, |left| *left);
        let mut budget = Self(before + FREE_FOR_A_COMMAND);
        let result = work(&mut budget);
        if budget.0 < before {
            LEFT_FOR_COMMANDS.with(server, |left| *left = budget.0);
            // Its next run renews the budget.
            timer::run_at_once(server);
        }
        result
    }

    pub fn renew_for_commands(server: &InServer) {
        LEFT_FOR_COMMANDS.with(server, |left| *left = COMMAND_SLICE);
    }

    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }

    pub fn spend_turn(&mut self) {
        self.0 = self.0.saturating_sub(1);
    }

    pub fn spend_bytes(&mut self, bytes: usize) {
        self.0 = self.0.saturating_sub(bytes / BYTES_A_TURN);
    }
}
