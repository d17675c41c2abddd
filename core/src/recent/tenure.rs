//! Since when each slot of a cluster has been this node's. Before that, its keys' invalidations went elsewhere.

use super::point::Point;
use crate::slots::{SLOTS, slot_of};

/// Empty outside a cluster. A slot has `None` while it is elsewhere or moving.
#[derive(Default)]
pub(super) struct Tenure(Vec<Option<Point>>);

impl Tenure {
    pub fn update(&mut self, steady: impl Iterator<Item = u16>, now: Point) {
        let mut is_steady = [false; SLOTS as usize];
        steady.for_each(|slot| is_steady.get_mut(usize::from(slot)).into_iter().for_each(|it| *it = true));
        self.0.resize(is_steady.len(), None);
        for (start, is_steady) in self.0.iter_mut().zip(is_steady) {
            *start = start.or(Some(now)).filter(|_| is_steady);
        }
    }

    pub fn start(&self, key: &[u8]) -> Option<Point> {
        if self.0.is_empty() { Some(Point::LONG_AGO) } else { self.0[usize::from(slot_of(key))] }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}
