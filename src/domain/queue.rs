//! Who waits for what, in arrival order, and when each must be looked at again.
//!
//! Every waiter stands in its key's line. One held by `CONCURRENT` also stands in that policy's slot line,
//! with the same ticket, so it keeps its place when it moves between the two kinds of waiting.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::policy::PolicyId;
use super::time::Time;

/// Rises with arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Cache,
    Lock,
}

/// Names a key's line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub key: Rc<[u8]>,
    pub db: i32,
    pub kind: Kind,
}

/// Waiters that one grant concerns together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    Owner(Place, Rc<[u8]>),
    Group(Rc<[u8]>),
}

pub struct Waiter<T> {
    pub place: Place,
    pub deadline: Time,
    pub party: Option<Party>,
    pub payload: T,
}

struct Line {
    place: Place,
    tickets: BTreeSet<Ticket>,
    check_at: Time,
}

pub struct Queue<T> {
    waiters: BTreeMap<Ticket, Waiter<T>>,
    lines: HashMap<Rc<[u8]>, Vec<Line>>,
    slot_lines: BTreeMap<PolicyId, BTreeSet<Ticket>>,
    slot_wanted: BTreeMap<Ticket, PolicyId>,
    parties: BTreeMap<Party, BTreeSet<Ticket>>,
    nudged: BTreeSet<Ticket>,
    deadlines: BTreeSet<(Time, Ticket)>,
    checks: BTreeSet<(Time, Place)>,
    counts: [usize; 2],
    issued: u64,
}

fn leave_set<K: Ord>(sets: &mut BTreeMap<K, BTreeSet<Ticket>>, name: &K, ticket: Ticket) {
    if sets.get_mut(name).is_some_and(|set| set.remove(&ticket) && set.is_empty()) {
        sets.remove(name);
    }
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            waiters: BTreeMap::new(),
            lines: HashMap::new(),
            slot_lines: BTreeMap::new(),
            slot_wanted: BTreeMap::new(),
            parties: BTreeMap::new(),
            nudged: BTreeSet::new(),
            deadlines: BTreeSet::new(),
            checks: BTreeSet::new(),
            counts: [0; 2],
            issued: 0,
        }
    }
}

impl<T> Queue<T> {
    pub fn count(&self, kind: Kind) -> usize {
        self.counts[kind as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn get(&self, ticket: Ticket) -> Option<&Waiter<T>> {
        self.waiters.get(&ticket)
    }

    pub fn waiters(&self) -> impl Iterator<Item = &Waiter<T>> {
        self.waiters.values()
    }

    fn line(&self, kind: Kind, db: i32, key: &[u8]) -> Option<&Line> {
        self.lines.get(key)?.iter().find(|line| (line.place.kind, line.place.db) == (kind, db))
    }

    pub fn place(&self, kind: Kind, db: i32, key: &[u8]) -> Option<Place> {
        self.line(kind, db, key).map(|line| line.place.clone())
    }

    pub fn line_length(&self, place: &Place) -> usize {
        self.line(place.kind, place.db, &place.key).map_or(0, |line| line.tickets.len())
    }

    pub fn head(&self, place: &Place) -> Option<Ticket> {
        self.line(place.kind, place.db, &place.key)?.tickets.first().copied()
    }

    pub fn party(&self, party: &Party) -> Vec<Ticket> {
        self.parties.get(party).into_iter().flatten().copied().collect()
    }

    /// `waiter` is built from its own ticket. Its line is looked at no later than `check_at`.
    pub fn join(&mut self, check_at: Time, waiter: impl FnOnce(Ticket) -> Waiter<T>) -> Ticket {
        self.issued += 1;
        let (ticket, waiter) = (Ticket(self.issued), waiter(Ticket(self.issued)));
        let place = waiter.place.clone();
        let lines = self.lines.entry(place.key.clone()).or_default();
        let mut earlier_check = Time::NEVER;
        match lines.iter_mut().find(|line| line.place == place) {
            Some(line) => {
                line.tickets.insert(ticket);
                earlier_check = line.check_at;
            }
            None => lines.push(Line { place: place.clone(), tickets: [ticket].into(), check_at }),
        }
        self.check_line_at(&place, check_at.min(earlier_check));
        if let Some(party) = &waiter.party {
            self.parties.entry(party.clone()).or_default().insert(ticket);
        }
        self.deadlines.insert((waiter.deadline, ticket));
        self.counts[place.kind as usize] += 1;
        self.waiters.insert(ticket, waiter);
        ticket
    }

    pub fn leave(&mut self, ticket: Ticket) -> Option<Waiter<T>> {
        let waiter = self.waiters.remove(&ticket)?;
        let place = &waiter.place;
        self.want_slot(ticket, None);
        self.deadlines.remove(&(waiter.deadline, ticket));
        self.counts[place.kind as usize] -= 1;
        if let Some(party) = &waiter.party {
            leave_set(&mut self.parties, party, ticket);
        }
        if let Some(lines) = self.lines.get_mut(&place.key) {
            lines.retain_mut(|line| {
                let emptied = line.tickets.remove(&ticket) && line.tickets.is_empty();
                if emptied {
                    self.checks.remove(&(line.check_at, place.clone()));
                }
                !emptied
            });
            if lines.is_empty() {
                self.lines.remove(&place.key);
            }
        }
        if self.waiters.is_empty() {
            self.lines.shrink_to(1);
        }
        Some(waiter)
    }

    pub fn check_line_at(&mut self, place: &Place, time: Time) {
        if let Some(line) = self.lines.get_mut(&place.key).into_iter().flatten().find(|it| it.place == *place)
        {
            self.checks.remove(&(std::mem::replace(&mut line.check_at, time), place.clone()));
            self.checks.insert((time, place.clone()));
        }
    }

    pub fn touch(&mut self, place: &Place) {
        self.check_line_at(place, Time::AT_ONCE);
    }

    /// Returns whether anyone waits on the key.
    pub fn touch_key(&mut self, db: i32, key: &[u8]) -> bool {
        let places = [Kind::Cache, Kind::Lock].map(|kind| self.place(kind, db, key));
        places.iter().flatten().for_each(|place| self.touch(place));
        places.iter().any(Option::is_some)
    }

    /// Has each member tried again, wherever it stands in its line. Returns whether any is to be.
    pub fn nudge_party(&mut self, party: &Party) -> bool {
        self.nudged.extend(self.party(party));
        !self.nudged.is_empty()
    }

    pub fn take_nudged(&mut self) -> BTreeSet<Ticket> {
        std::mem::take(&mut self.nudged)
    }

    /// Returns whether anyone waits.
    pub fn touch_all(&mut self) -> bool {
        self.lines.values_mut().flatten().for_each(|line| line.check_at = Time::AT_ONCE);
        self.checks =
            std::mem::take(&mut self.checks).into_iter().map(|(_, place)| (Time::AT_ONCE, place)).collect();
        !self.is_empty()
    }

    /// The lines to look at now, the one with the longest waiter first.
    pub fn due_lines(&self, now: Time) -> Vec<Place> {
        let due = self.checks.iter().take_while(|(time, _)| *time <= now);
        let mut places: Vec<_> = due.map(|(_, place)| place.clone()).collect();
        places.sort_by_cached_key(|place| self.head(place));
        places
    }

    pub fn overdue(&self, now: Time) -> Vec<Ticket> {
        self.deadlines.iter().take_while(|(time, _)| *time <= now).map(|(_, ticket)| *ticket).collect()
    }

    pub fn next_due(&self) -> Time {
        let deadline = self.deadlines.first().map_or(Time::NEVER, |(time, _)| *time);
        deadline.min(self.checks.first().map_or(Time::NEVER, |(time, _)| *time))
    }

    pub fn want_slot(&mut self, ticket: Ticket, policy: Option<PolicyId>) {
        if let Some(earlier) = self.slot_wanted.remove(&ticket) {
            leave_set(&mut self.slot_lines, &earlier, ticket);
        }
        if let Some(policy) = policy {
            self.slot_wanted.insert(ticket, policy);
            self.slot_lines.entry(policy).or_default().insert(ticket);
        }
    }

    pub fn wants_slot(&self, ticket: Ticket) -> bool {
        self.slot_wanted.contains_key(&ticket)
    }

    pub fn has_slot_lines(&self) -> bool {
        !self.slot_lines.is_empty()
    }

    pub fn slot_lines(&self) -> Vec<PolicyId> {
        self.slot_lines.keys().copied().collect()
    }

    pub fn slot_head(&self, policy: PolicyId) -> Option<Ticket> {
        self.slot_lines.get(&policy)?.first().copied()
    }

    /// Whether `count` or more wait for a slot ahead of `ticket`, or of a newcomer who has none.
    pub fn has_ahead(&self, policy: PolicyId, ticket: Option<Ticket>, count: u64) -> bool {
        let Some(line) = self.slot_lines.get(&policy).filter(|line| line.len() as u64 >= count) else {
            return false;
        };
        ticket.is_none_or(|ticket| line.range(..ticket).take(count as usize).count() as u64 == count)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn place(key: u8, db: i32) -> Place {
        Place { key: [key].into(), db, kind: Kind::Cache }
    }

    fn join(queue: &mut Queue<()>, place: Place) -> Ticket {
        let party = Some(Party::Group(place.key.clone()));
        queue.join(Time(50), |_| Waiter { place, deadline: Time(100), party, payload: () })
    }

    #[test]
    fn a_touch_concerns_one_database_and_a_newcomer_does_not_undo_it() {
        let mut queue = Queue::default();
        join(&mut queue, place(1, 0));
        join(&mut queue, place(1, 3));
        assert!(queue.touch_key(3, &[1]) && !queue.touch_key(2, &[1]));
        join(&mut queue, place(1, 3));
        assert_eq!(queue.due_lines(Time(1)), [place(1, 3)]);
    }

    #[test]
    fn an_early_waiter_enters_the_slot_line_ahead_of_later_ones() {
        let (mut queue, policy) = (Queue::default(), PolicyId(0));
        let [early, late] = [1, 2].map(|key| join(&mut queue, place(key, 0)));
        queue.want_slot(late, Some(policy));
        assert!(!queue.has_ahead(policy, Some(early), 1) && queue.has_ahead(policy, None, 1));
        queue.want_slot(early, Some(policy));
        assert_eq!(queue.slot_head(policy), Some(early));
    }

    proptest! {
        #![proptest_config(crate::domain::seeded())]

        #[test]
        fn nothing_outlives_its_waiters(steps in prop::collection::vec((0..5, 0..3u8, 0..2, 1..40u64), 1..100)) {
            let mut queue = Queue::default();
            for (action, key, db, ticket) in steps {
                match action {
                    0 | 1 => drop(join(&mut queue, place(key, db))),
                    2 => drop(queue.leave(Ticket(ticket))),
                    3 if queue.get(Ticket(ticket)).is_some() => queue.want_slot(Ticket(ticket), Some(PolicyId(key.into()))),
                    3 => drop(queue.touch_all()),
                    _ => queue.check_line_at(&place(key, db), Time(ticket as i64)),
                }
            }
            queue.overdue(Time(100)).into_iter().for_each(|ticket| drop(queue.leave(ticket)));
            prop_assert_eq!(queue.next_due(), Time::NEVER);
            prop_assert!(queue.lines.is_empty() && queue.parties.is_empty() && queue.slot_wanted.is_empty());
            prop_assert!(!queue.has_slot_lines() && queue.count(Kind::Cache) == 0);
        }
    }
}
