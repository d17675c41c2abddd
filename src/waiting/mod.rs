//! The one way to wait. It knows nothing of what is waited for: a command supplies a [`Waitable`].
//!
//! A command that can't be answered blocks its client, which joins the line of its key. *Serving* a line
//! gives each waiter a turn, in arrival order, and stops at the first that must go on waiting. So one write
//! can answer them all, and answering one doesn't depend on how many follow. A grant is written before its
//! client is unblocked; the reply comes later and only replies. A waiter with a *patience* may stop waiting before
//! those ahead of it, so the first with each patience gets a turn too.
//!
//! A command serves the line of its own key and no other, because in a cluster the server assumes that a
//! command stays within its slot. Event callbacks must not write at all. Both *wake* a line or a waiter
//! instead: they mark it as due, and the timer serves it. Each run of the timer has four phases:
//!
//! 1. It takes back the grants that never reached their waiters, and wakes those lines.
//! 2. It serves the lines that are due, starting with the one whose head arrived first.
//! 3. It gives a turn to each waiter that is due, wherever it stands in its line: first those that were
//!    woken, then those whose time has run out. In that order, a waiter that can still be granted something
//!    is not timed out.
//! 4. It sends as many large answers as there is room for.
//!
//! Each phase, and the commands between two runs, have a budget. So the server is never held for long, however
//! many wait. Deadlines go by uptime, so a step of the wall clock doesn't move them.

mod answering;
mod budget;
mod copies;
mod large_answers;
mod lines;
mod offers;
mod queue;
mod serving;
mod undelivered;
mod waitable;
mod waking;

pub use copies::{Copied, ValueCopy};
pub use lines::{
    bytes, count, count_under, has_ahead, has_line, has_permit_queues, has_room, is_queued_for_permit,
    last_grant, last_ticket, line_length, line_of, note_grant,
};
pub use offers::{answer_badged, offer};
pub use queue::{Badge, Kind, LineId};
pub use serving::{after_write, block, on_client_gone, on_timer, serve_key};
pub use undelivered::keep_grants;
pub use waitable::{Attempt, Hold, Respond, Response, Turn, Waitable};
pub use waking::{arm_timer, on_key_changed, wake_all, wake_badged, wake_permit_queue};
