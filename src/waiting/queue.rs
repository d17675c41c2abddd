//! Who waits for what, in arrival order, and when each is due.
//!
//! Every waiter stands in its key's line. One that needs a permit also stands in that policy's queue, with
//! the same ticket, so it keeps its place when it moves between the two kinds of waiting.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use crate::domain::limits::policy::PolicyId;
use crate::domain::time::Time;
use crate::host::blocking::Ticket;
use crate::host::events::Watch;

/// Each kind of waiter has lines of its own, and counts separately against `max-waiters`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub name: &'static str,
    /// The events that it needs in order to hear of changes to its key.
    pub watch: Option<Watch>,
}

/// A name under which some waiters can be found together.
pub enum Label {
    InLine(Rc<[u8]>),
    Anywhere(Rc<[u8]>),
}

type LabelKey = (Option<LineId>, Rc<[u8]>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineKey {
    pub key: Rc<[u8]>,
    pub db: i32,
    pub kind: Kind,
}

/// The ticket of the waiter that began the line, so it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineId(Ticket);

pub struct Waiter<T> {
    pub line: LineId,
    pub deadline: Time,
    /// The policy in whose queue it stands.
    pub permit: Option<PolicyId>,
    pub payload: T,
    /// Its deadline, or earlier if it has been woken.
    due: Time,
    labels: Vec<LabelKey>,
}

struct Line {
    name: LineKey,
    tickets: BTreeSet<Ticket>,
    due: Time,
}

pub struct Queue<T> {
    waiters: BTreeMap<Ticket, Waiter<T>>,
    lines: BTreeMap<LineId, Line>,
    lines_by_key: HashMap<Rc<[u8]>, Vec<LineId>>,
    permit_queues: BTreeMap<PolicyId, BTreeSet<Ticket>>,
    labelled: BTreeMap<LabelKey, BTreeSet<Ticket>>,
    due_waiters: BTreeSet<(Time, Ticket)>,
    due_lines: BTreeSet<(Time, LineId)>,
    counts: BTreeMap<Kind, usize>,
    issued: u64,
}

fn leave_set<K: Ord>(sets: &mut BTreeMap<K, BTreeSet<Ticket>>, name: &K, ticket: Ticket) {
    if sets.get_mut(name).is_some_and(|set| set.remove(&ticket) && set.is_empty()) {
        sets.remove(name);
    }
}

fn reschedule<K: Ord + Copy>(schedule: &mut BTreeSet<(Time, K)>, id: K, due: &mut Time, time: Time) {
    if *due != time {
        schedule.remove(&(std::mem::replace(due, time), id));
        schedule.insert((time, id));
    }
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            waiters: BTreeMap::new(),
            lines: BTreeMap::new(),
            lines_by_key: HashMap::new(),
            permit_queues: BTreeMap::new(),
            labelled: BTreeMap::new(),
            due_waiters: BTreeSet::new(),
            due_lines: BTreeSet::new(),
            counts: BTreeMap::new(),
            issued: 0,
        }
    }
}

impl<T> Queue<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    #[inline]
    pub fn count(&self, kind: Kind) -> usize {
        self.counts.get(&kind).copied().unwrap_or(0)
    }

    pub fn count_under(&self, kind: Kind, prefix: &[u8]) -> usize {
        let counts = |line: &&Line| line.name.kind == kind && line.name.key.starts_with(prefix);
        self.lines.values().filter(counts).map(|line| line.tickets.len()).sum()
    }

    /// The kinds that have waiters.
    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.counts.keys()
    }

    pub fn get(&self, ticket: Ticket) -> Option<&Waiter<T>> {
        self.waiters.get(&ticket)
    }

    fn lines_on(&self, db: i32, key: &[u8]) -> impl Iterator<Item = (LineId, Kind)> {
        let ids = self.lines_by_key.get(key).into_iter().flatten();
        ids.filter_map(move |id| self.line_key(*id).filter(|name| name.db == db).map(|name| (*id, name.kind)))
    }

    pub fn find(&self, kind: Kind, db: i32, key: &[u8]) -> Option<LineId> {
        self.lines_on(db, key).find_map(|(id, own)| (own == kind).then_some(id))
    }

    pub fn line_key(&self, line: LineId) -> Option<&LineKey> {
        self.lines.get(&line).map(|line| &line.name)
    }

    pub fn line_length(&self, line: LineId) -> usize {
        self.lines.get(&line).map_or(0, |line| line.tickets.len())
    }

    pub fn head(&self, line: LineId) -> Option<Ticket> {
        self.lines.get(&line)?.tickets.first().copied()
    }

    /// In arrival order. `line` is `None` for a [`Label::Anywhere`].
    pub fn labelled(&self, line: Option<LineId>, label: &[u8]) -> impl Iterator<Item = Ticket> {
        self.labelled.get(&(line, label.into())).into_iter().flatten().copied()
    }

    /// The waiter's line is served no later than `line_due`.
    pub fn join(
        &mut self,
        name: LineKey,
        line_due: Time,
        deadline: Time,
        labels: Vec<Label>,
        payload: impl FnOnce(Ticket) -> T,
    ) -> Ticket {
        self.issued += 1;
        let (ticket, payload) = (Ticket(self.issued), payload(Ticket(self.issued)));
        *self.counts.entry(name.kind).or_default() += 1;
        let id = self.find(name.kind, name.db, &name.key).unwrap_or(LineId(ticket));
        let line = self.lines.entry(id).or_insert_with(|| {
            self.lines_by_key.entry(name.key.clone()).or_default().push(id);
            self.due_lines.insert((line_due, id));
            Line { name, tickets: BTreeSet::new(), due: line_due }
        });
        line.tickets.insert(ticket);
        let line_due = line_due.min(line.due);
        self.serve_line_at(id, line_due);

        let key_of = |label| match label {
            Label::InLine(text) => (Some(id), text),
            Label::Anywhere(text) => (None, text),
        };
        let labels: Vec<_> = labels.into_iter().map(key_of).collect();
        for label in &labels {
            self.labelled.entry(label.clone()).or_default().insert(ticket);
        }
        self.due_waiters.insert((deadline, ticket));
        self.waiters
            .insert(ticket, Waiter { line: id, deadline, permit: None, payload, due: deadline, labels });
        ticket
    }

    pub fn leave(&mut self, ticket: Ticket) -> Option<Waiter<T>> {
        self.want_permit(ticket, None);
        let waiter = self.waiters.remove(&ticket)?;
        self.due_waiters.remove(&(waiter.due, ticket));
        waiter.labels.iter().for_each(|label| leave_set(&mut self.labelled, label, ticket));
        let line = self.lines.get_mut(&waiter.line)?;
        line.tickets.remove(&ticket);
        let count = self.counts.get_mut(&line.name.kind)?;
        *count -= 1;
        if *count == 0 {
            self.counts.remove(&line.name.kind);
        }
        if line.tickets.is_empty() {
            self.remove_line(waiter.line);
        }
        Some(waiter)
    }

    fn remove_line(&mut self, id: LineId) {
        let Some(line) = self.lines.remove(&id) else { return };
        self.due_lines.remove(&(line.due, id));
        if let Some(ids) = self.lines_by_key.get_mut(&line.name.key) {
            ids.retain(|other| *other != id);
            if ids.is_empty() {
                self.lines_by_key.remove(&line.name.key);
            }
        }
        if self.lines.is_empty() {
            self.lines_by_key.shrink_to(1);
        }
    }

    pub fn serve_line_at(&mut self, id: LineId, time: Time) {
        if let Some(line) = self.lines.get_mut(&id) {
            reschedule(&mut self.due_lines, id, &mut line.due, time);
        }
    }

    pub fn wake_key(&mut self, db: i32, key: &[u8]) {
        let lines: Vec<_> = self.lines_on(db, key).collect();
        lines.into_iter().for_each(|(id, _)| self.serve_line_at(id, Time::AT_ONCE));
    }

    /// Makes a waiter due no later than `time`, wherever it stands in its line.
    pub fn wake_waiter(&mut self, ticket: Ticket, time: Time) {
        if let Some(waiter) = self.waiters.get_mut(&ticket).filter(|waiter| time < waiter.due) {
            reschedule(&mut self.due_waiters, ticket, &mut waiter.due, time);
        }
    }

    /// The waiter is having a turn, so it is not due again before its deadline unless it is woken.
    pub fn note_turn(&mut self, ticket: Ticket) {
        if let Some(waiter) = self.waiters.get_mut(&ticket) {
            reschedule(&mut self.due_waiters, ticket, &mut waiter.due, waiter.deadline);
        }
    }

    pub fn wake_all(&mut self) {
        self.lines.values_mut().for_each(|line| line.due = Time::AT_ONCE);
        self.due_lines = self.lines.keys().map(|id| (Time::AT_ONCE, *id)).collect();
        let policies: Vec<_> = self.permit_queues.keys().copied().collect();
        policies.into_iter().for_each(|policy| self.wake_permit_queue(policy));
    }

    /// The one with the longest waiter first.
    pub fn due_lines(&self, now: Time) -> Vec<LineId> {
        let due = self.due_lines.iter().take_while(|(time, _)| *time <= now);
        let mut lines: Vec<_> = due.map(|(_, line)| *line).collect();
        lines.sort_by_cached_key(|line| self.head(*line));
        lines
    }

    pub fn first_due_waiter(&self, now: Time) -> Option<(LineId, Ticket)> {
        let (_, ticket) = self.due_waiters.first().filter(|(time, _)| *time <= now)?;
        Some((self.get(*ticket)?.line, *ticket))
    }

    pub fn next_due(&self) -> Time {
        let waiter = self.due_waiters.first().map_or(Time::NEVER, |(time, _)| *time);
        waiter.min(self.due_lines.first().map_or(Time::NEVER, |(time, _)| *time))
    }

    /// Moves a waiter into a policy's queue, or out of any. When the first leaves a queue, the next is woken.
    pub fn want_permit(&mut self, ticket: Ticket, policy: Option<PolicyId>) {
        let Some(waiter) = self.waiters.get_mut(&ticket).filter(|waiter| waiter.permit != policy) else {
            return;
        };
        if let Some(earlier) = std::mem::replace(&mut waiter.permit, policy) {
            let was_first = self.first_for_permit(earlier) == Some(ticket);
            leave_set(&mut self.permit_queues, &earlier, ticket);
            if was_first {
                self.wake_permit_queue(earlier);
            }
        }
        if let Some(policy) = policy {
            self.permit_queues.entry(policy).or_default().insert(ticket);
        }
    }

    fn first_for_permit(&self, policy: PolicyId) -> Option<Ticket> {
        self.permit_queues.get(&policy)?.first().copied()
    }

    pub fn wake_permit_queue(&mut self, policy: PolicyId) {
        if let Some(first) = self.first_for_permit(policy) {
            self.wake_waiter(first, Time::AT_ONCE);
        }
    }

    #[inline]
    pub fn has_permit_queues(&self) -> bool {
        !self.permit_queues.is_empty()
    }

    pub fn has_ahead(&self, policy: PolicyId, ticket: Option<Ticket>, count: u64) -> bool {
        let Some(queue) = self.permit_queues.get(&policy).filter(|queue| queue.len() as u64 >= count) else {
            return false;
        };
        ticket.is_none_or(|ticket| queue.range(..ticket).take(count as usize).count() as u64 == count)
    }
}
