//! The indexes of all databases, and how an entry finds its place in them.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use super::effect::Effect;
use super::index::{self, Index};
use super::label::Label;
use super::member::MemberId;

/// The budget that freeing one part of a flushed index takes.
const COST_OF_A_PART: usize = 128;
/// A flushed index with no more keys and tags than this isn't kept for the timer.
const FREED_AT_ONCE: usize = 2048;
/// How many tags with keys left over are tried again at a time.
const RETRIED_AT_ONCE: usize = 4096;

/// An index keeps its id through `SWAPDB`, and a flushed database gets a new one.
type IndexId = NonZeroU32;

/// What a tagged entry keeps. Whoever drops the entry must hand this to [`Registry::leave`], once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tagging {
    index: IndexId,
    member: MemberId,
}

impl Tagging {
    /// Never 0.
    pub fn to_bits(self) -> u64 {
        u64::from(self.index.get()) << 32 | u64::from(self.member)
    }

    #[inline]
    pub fn from_bits(bits: u64) -> Option<Self> {
        Some(Self { index: IndexId::new((bits >> 32) as u32)?, member: bits as u32 })
    }
}

pub enum Missed {
    /// Oldest first.
    Invalidations(Vec<Effect>),
    Flush,
}

/// An unswept key: its database, its name, and a test for the entry that is meant.
pub struct Unswept {
    pub db: i32,
    pub key: Box<[u8]>,
    place: (IndexId, MemberId),
}

impl Unswept {
    pub fn is(&self, tagging: Tagging) -> bool {
        self.place == (tagging.index, tagging.member)
    }
}

#[derive(Default)]
pub struct Registry {
    indexes: BTreeMap<IndexId, (i32, Index)>,
    by_db: BTreeMap<i32, IndexId>,
    issued: u32,
    last_swept: Option<IndexId>,
    /// Those of flushed databases, which are freed in slices.
    flushed: Vec<Index>,
    /// Their entries that the server has yet to free.
    orphans: usize,
    may_be_behind: bool,
}

impl Registry {
    /// While this is false, no entry needs catching up.
    #[inline]
    pub fn may_be_behind(&self) -> bool {
        self.may_be_behind
    }

    fn index(&self, tagging: Tagging) -> Option<&Index> {
        self.indexes.get(&tagging.index).map(|(_, index)| index)
    }

    fn index_mut(&mut self, id: IndexId) -> Option<&mut Index> {
        self.indexes.get_mut(&id).map(|(_, index)| index)
    }

    /// `label` has at least one tag.
    pub fn join(&mut self, db: i32, key: &[u8], label: &Label) -> Tagging {
        let id = *self.by_db.entry(db).or_insert_with(|| {
            self.issued = self.issued.wrapping_add(1);
            IndexId::MIN.saturating_add(self.issued)
        });
        let (_, index) = self.indexes.entry(id).or_insert_with(|| (db, Index::default()));
        let tagging = Tagging { index: id, member: index.join(key, &label.tags, label.born) };
        if label.is_unswept {
            self.mark_unswept(tagging);
        }
        tagging
    }

    /// Returns the work that it took.
    pub fn leave(&mut self, tagging: Tagging) -> usize {
        match self.index_mut(tagging.index) {
            Some(index) => index::cost_of(index.leave(tagging.member)),
            None => {
                self.orphans = self.orphans.saturating_sub(1);
                0
            }
        }
    }

    pub fn mark_unswept(&mut self, tagging: Tagging) {
        self.may_be_behind = true;
        self.index_mut(tagging.index).into_iter().for_each(|index| index.mark_unswept(tagging.member));
    }

    pub fn mark_swept(&mut self, tagging: Tagging) {
        self.index_mut(tagging.index).into_iter().for_each(|index| index.mark_swept(tagging.member));
    }

    /// `None` if its database was flushed.
    pub fn label(&self, tagging: Tagging) -> Option<Label<'_>> {
        let index = self.index(tagging)?;
        let (is_unswept, tags) = (index.missed(tagging.member).is_some(), index.tags_of(tagging.member));
        Some(Label { born: index.born(tagging.member), is_unswept, tags })
    }

    pub fn db(&self, tagging: Tagging) -> Option<i32> {
        self.indexes.get(&tagging.index).map(|(db, _)| *db)
    }

    /// What has happened to the entry's tags since it was last swept, if anything has.
    pub fn missed(&self, tagging: Tagging) -> Option<Missed> {
        match self.index(tagging) {
            Some(index) => index.missed(tagging.member).map(Missed::Invalidations),
            None => Some(Missed::Flush),
        }
    }

    /// Returns the number of keys that have joined the tag since its last invalidation.
    pub fn invalidate(&mut self, db: i32, tag: &[u8], effect: Effect) -> u32 {
        let Some(index) = self.by_db.get(&db).copied().and_then(|id| self.index_mut(id)) else { return 0 };
        let count = index.invalidate(tag, effect);
        self.may_be_behind |= index.unswept_tags() > 0;
        count
    }

    /// No `db` is all of them.
    pub fn flush(&mut self, db: Option<i32>) {
        for db in db.map_or_else(|| self.by_db.keys().copied().collect(), |db| vec![db]) {
            let Some((_, index)) = self.by_db.remove(&db).and_then(|id| self.indexes.remove(&id)) else {
                continue;
            };
            self.orphans += index.keys();
            self.may_be_behind |= self.orphans > 0;
            if index.keys() + index.tags() > FREED_AT_ONCE {
                self.flushed.push(index);
            }
        }
    }

    pub fn swap(&mut self, one: i32, other: i32) {
        for (id, db) in [(self.by_db.remove(&one), other), (self.by_db.remove(&other), one)] {
            let Some(id) = id else { continue };
            self.by_db.insert(db, id);
            self.indexes.entry(id).and_modify(|(own, _)| *own = db);
        }
    }

    pub fn is_sweeping(&self) -> bool {
        self.may_be_behind && self.indexes.values().any(|(_, index)| index.is_sweeping())
    }

    /// Some unswept keys, or `None` if the sweep has been everywhere. The databases take turns.
    pub fn visit(&mut self, budget: &mut usize) -> Option<Vec<Unswept>> {
        let sweeping = self.indexes.iter().filter(|(_, (_, index))| index.is_sweeping()).map(|(id, _)| *id);
        let id = sweeping.min_by_key(|id| (Some(*id) <= self.last_swept, *id))?;
        self.last_swept = Some(id);
        let (db, index) = self.indexes.get_mut(&id)?;
        let members = index.visit(budget).into_iter();
        Some(members.map(|it| Unswept { db: *db, key: index.key(it).into(), place: (id, it) }).collect())
    }

    /// Has the sweep come back to the keys that it had to leave.
    pub fn retry(&mut self) {
        self.indexes.values_mut().for_each(|(_, index)| index.retry(RETRIED_AT_ONCE));
    }

    pub fn has_flushed(&self) -> bool {
        !self.flushed.is_empty()
    }

    /// Frees what is no longer used.
    pub fn tidy(&mut self, budget: &mut usize) {
        while let Some(index) = self.flushed.last_mut().filter(|_| *budget > 0) {
            *budget = budget.saturating_sub(COST_OF_A_PART);
            if !index.dismantle() {
                self.flushed.pop();
            }
        }
        let empty: Vec<_> =
            self.indexes.values().filter(|(_, index)| index.keys() == 0).map(|it| it.0).collect();
        empty.into_iter().for_each(|db| self.flush(Some(db)));
        self.may_be_behind = self.orphans > 0 || self.total(Index::unswept_tags) > 0;
    }

    fn total(&self, of: fn(&Index) -> usize) -> usize {
        self.indexes.values().map(|(_, index)| of(index)).sum()
    }

    pub fn gauges(&self) -> [(&'static str, usize); 3] {
        [
            ("tags", self.total(Index::tags)),
            ("tagged_keys", self.total(Index::keys)),
            ("tags_unswept", self.total(Index::unswept_tags)),
        ]
    }

    pub fn bytes(&self) -> usize {
        self.total(Index::bytes) + self.flushed.iter().map(Index::bytes).sum::<usize>()
    }
}
