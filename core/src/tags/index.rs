//! The tagged keys of one database, and which of them have yet to be swept.
//!
//! The keys of a tag form a ring, so one joins or leaves in constant time. Each invalidation starts a new *epoch*
//! of the tag, and a key whose link has an older one is unswept. The sweep walks around the ring.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::effect::Effect;
use super::history::Micros;
use super::member::{Link, Member, MemberId};
use super::names::{Names, TagId};
use super::slab::Slab;

/// Epochs are even, which leaves a link's lowest bit for [`JOINED`].
const EPOCH_STEP: u32 = 2;
const JOINED: u32 = 1;
/// Past this many invalidations of a tag during one sweep, the oldest count as one.
const MOST_EFFECTS: usize = 16;
/// The sweep looks at this many keys of a tag and then at another's, so that a large tag delays no small one.
const STEPS_A_VISIT: usize = 32;

#[derive(Clone, Copy, Default)]
struct Ring {
    /// Where the sweep goes on. Keys join just behind it.
    head: MemberId,
    length: u32,
    /// The keys that have joined in this epoch.
    joined: u32,
    epoch: u32,
}

impl Ring {
    /// How many invalidations the link has missed.
    fn age(self, link: Link) -> usize {
        (self.epoch.wrapping_sub(link.epoch & !JOINED) / EPOCH_STEP) as usize
    }
}

#[derive(Default)]
struct Backlog {
    /// Newest first.
    effects: VecDeque<Effect>,
    unswept: u32,
    /// Until the sweep has been around the ring. Zero before it sets out.
    steps_left: u32,
}

#[derive(Default)]
pub struct Index {
    tags: Names<Ring>,
    members: Slab<Member>,
    member_bytes: usize,
    backlogs: BTreeMap<TagId, Backlog>,
    /// The tags with a backlog, other than those whose keys could not all be swept in the last round.
    sweeping: BTreeSet<TagId>,
    last_visited: TagId,
}

impl Index {
    pub fn keys(&self) -> usize {
        self.members.count()
    }

    pub fn tags(&self) -> usize {
        self.tags.count()
    }

    pub fn unswept_tags(&self) -> usize {
        self.backlogs.len()
    }

    /// `tags` are distinct, and at least one.
    pub fn join(&mut self, key: &[u8], tags: &[&[u8]], born: Micros) -> MemberId {
        let link_to = |name: &&[u8]| {
            let tag = self.tags.find_or_add(name, Ring::default());
            Link { tag, previous: 0, next: 0, epoch: self.tags[tag].epoch | JOINED }
        };
        let mut links: Vec<_> = tags.iter().map(link_to).collect();
        links.sort_unstable_by_key(|link| link.tag);
        let id = self.members.insert(Member::new(key, &links, born));
        self.member_bytes += self.members[id].heap_bytes();
        for (place, Link { tag, .. }) in links.into_iter().enumerate() {
            let ring = &mut self.tags[tag];
            let (previous, next) = if ring.length == 0 {
                ring.head = id;
                (id, id)
            } else {
                let last = std::mem::replace(&mut self.members[ring.head].link(tag).previous, id);
                self.members[last].link(tag).next = id;
                (last, ring.head)
            };
            (ring.length, ring.joined) = (ring.length + 1, ring.joined + 1);
            let link = &mut self.members[id].links_mut()[place];
            (link.previous, link.next) = (previous, next);
        }
        id
    }

    /// Returns the number of its tags.
    pub fn leave(&mut self, id: MemberId) -> usize {
        self.mark_swept(id);
        let Some(member) = self.members.remove(id) else { return 0 };
        self.member_bytes -= member.heap_bytes();
        for &Link { tag, previous, next, epoch } in member.links() {
            let ring = &mut self.tags[tag];
            if ring.length == 1 {
                self.tags.remove(tag);
                continue;
            }
            (ring.length, ring.joined) = (ring.length - 1, ring.joined - (epoch & JOINED));
            if ring.head == id {
                ring.head = next;
            }
            self.members[previous].link(tag).next = next;
            self.members[next].link(tag).previous = previous;
        }
        member.links().len()
    }

    pub fn key(&self, id: MemberId) -> &[u8] {
        self.members[id].key()
    }

    pub fn born(&self, id: MemberId) -> Micros {
        self.members[id].born()
    }

    /// Sorted, so that every node writes them alike.
    pub fn tags_of(&self, id: MemberId) -> Vec<&[u8]> {
        let mut names: Vec<_> =
            self.members[id].links().iter().map(|link| self.tags.name(link.tag)).collect();
        names.sort_unstable();
        names
    }

    /// Returns the number of keys that have joined the tag since its last invalidation.
    pub fn invalidate(&mut self, name: &[u8], effect: Effect) -> u32 {
        let Some(tag) = self.tags.find(name) else { return 0 };
        let (ring, backlog) = (&mut self.tags[tag], self.backlogs.entry(tag).or_default());
        ring.epoch = ring.epoch.wrapping_add(EPOCH_STEP);
        (backlog.unswept, backlog.steps_left) = (ring.length, 0);
        if let Some(oldest) = backlog.effects.remove(MOST_EFFECTS - 1) {
            backlog.effects[MOST_EFFECTS - 2].absorb(oldest);
        }
        backlog.effects.reserve_exact(1);
        backlog.effects.push_front(effect);
        self.sweeping.insert(tag);
        std::mem::take(&mut ring.joined)
    }

    /// For a key whose entry has changed without anyone being told.
    pub fn mark_unswept(&mut self, id: MemberId) {
        let link = &mut self.members[id].links_mut()[0];
        let (ring, backlog) = (&mut self.tags[link.tag], self.backlogs.entry(link.tag).or_default());
        if ring.age(*link) == 0 {
            ring.joined -= link.epoch & JOINED;
            link.epoch = ring.epoch.wrapping_sub(EPOCH_STEP);
            (backlog.unswept, backlog.steps_left) = (backlog.unswept + 1, 0);
            self.sweeping.insert(link.tag);
        }
    }

    pub fn mark_swept(&mut self, id: MemberId) {
        if self.backlogs.is_empty() {
            return;
        }
        for link in self.members[id].links_mut() {
            let ring = self.tags[link.tag];
            if ring.age(*link) == 0 {
                continue;
            }
            link.epoch = ring.epoch;
            let Some(backlog) = self.backlogs.get_mut(&link.tag) else { continue };
            backlog.unswept -= 1;
            if backlog.unswept == 0 {
                self.backlogs.remove(&link.tag);
                self.sweeping.remove(&link.tag);
            }
        }
    }

    /// The invalidations that an unswept key has missed, oldest first.
    pub fn missed(&self, id: MemberId) -> Option<Vec<Effect>> {
        let mut missed = None;
        for link in self.backlogs.first_key_value().map_or(&[][..], |_| self.members[id].links()) {
            let age = self.tags[link.tag].age(*link);
            if let Some(backlog) = (age > 0).then(|| self.backlogs.get(&link.tag)).flatten() {
                missed.get_or_insert_with(Vec::new).extend(backlog.effects.iter().take(age));
            }
        }
        missed.iter_mut().for_each(|effects| effects.sort_unstable_by_key(|effect: &Effect| effect.micros));
        missed
    }

    pub fn is_sweeping(&self) -> bool {
        !self.sweeping.is_empty()
    }

    /// Walks on around the next tag's ring, and returns the unswept keys that it passed. One that the caller
    /// can't sweep now comes again after [`Self::retry`].
    pub fn visit(&mut self, budget: &mut usize) -> Vec<MemberId> {
        let later = self.sweeping.range(self.last_visited.saturating_add(1)..).next();
        let Some(&tag) = later.or(self.sweeping.first()) else { return Vec::new() };
        self.last_visited = tag;
        let (ring, backlog, mut unswept) =
            (&mut self.tags[tag], self.backlogs.entry(tag).or_default(), Vec::new());
        if !(1..=ring.length).contains(&backlog.steps_left) {
            backlog.steps_left = ring.length;
        }
        for _ in 0..STEPS_A_VISIT {
            let member = &mut self.members[ring.head];
            let link = *member.link(tag);
            let is_unswept = ring.age(link) > 0;
            *budget = budget.saturating_sub(if is_unswept { cost_of(member.links().len()) } else { 1 });
            unswept.extend(is_unswept.then_some(ring.head));
            (ring.head, backlog.steps_left) = (link.next, backlog.steps_left - 1);
            if backlog.steps_left == 0 {
                self.sweeping.remove(&tag);
            }
            if backlog.steps_left == 0 || *budget == 0 {
                break;
            }
        }
        unswept
    }

    /// Sweeps again up to `most` of the tags that have keys left over. It does nothing during a sweep.
    pub fn retry(&mut self, most: usize) {
        if self.sweeping.is_empty() {
            let (later, earlier) = (self.last_visited.saturating_add(1).., ..=self.last_visited);
            let tags = self.backlogs.range(later).chain(self.backlogs.range(earlier));
            self.sweeping = tags.map(|(tag, _)| *tag).take(most).collect();
        }
    }

    /// Frees a part of an index that is no longer used. Returns false if nothing was left.
    pub fn dismantle(&mut self) -> bool {
        let has_backlogs = (0..128).all(|_| {
            self.sweeping.pop_first();
            self.backlogs.pop_first().is_some()
        });
        has_backlogs || self.members.dismantle() || self.tags.dismantle()
    }

    pub fn bytes(&self) -> usize {
        let backlogs = self.backlogs.len() * (2 * size_of::<(TagId, Backlog)>() + size_of::<Effect>());
        size_of::<Self>() + self.tags.bytes() + self.members.bytes() + self.member_bytes + backlogs
    }
}

/// The work of sweeping or forgetting a key with this many tags, where looking at a key is 1.
pub fn cost_of(tags: usize) -> usize {
    8 + tags
}
