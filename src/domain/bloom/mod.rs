//! Scaling Bloom filters: a list of layers, each larger and stricter than the one before.

pub mod dump;
mod hashing;
mod layer;
pub mod sizing;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use crate::domain::cache::gate::Verdict;
use crate::domain::error::{Error, Result, invalid};
pub use hashing::Seed;
use layer::{BATCH, Layer};
use sizing::{MAX_LAYERS, Params, Shape};

pub struct Filter {
    seed: Seed,
    error_rate: f64,
    /// Zero for a filter that doesn't scale.
    expansion: u32,
    ready: bool,
    /// Never empty.
    layers: Vec<Layer>,
    /// The offsets of chunks that `LOADCHUNK` has yet to bring.
    missing: BTreeSet<u64>,
}

/// Asked before bits are allocated, with the bytes to be added and the filter's size after that.
pub type Allowance<'a> = &'a dyn Fn(u64, u64) -> Result<()>;

const NO_MEMORY: Error = Error::exact("ERR Insufficient memory to create filter");

impl Filter {
    pub fn new(params: Params, seed: Seed, allowance: Allowance) -> Result<Self> {
        let Params { error_rate, capacity, expansion } = params;
        let mut filter =
            Self { seed, error_rate, expansion, ready: false, layers: Vec::new(), missing: BTreeSet::new() };
        filter.add_layer(capacity, allowance)?;
        Ok(filter)
    }

    fn layer_rate(&self, index: usize) -> f64 {
        sizing::layer_rate(self.error_rate, self.expansion, index)
    }

    fn add_layer(&mut self, capacity: u64, allowance: Allowance) -> Result<()> {
        let shape = Shape::fitting(capacity, self.layer_rate(self.layers.len()));
        allowance(shape.bytes, self.bit_bytes().saturating_add(shape.bytes))?;
        self.layers.push(Layer::empty(shape, 0, &self.seed).ok_or(NO_MEMORY)?);
        Ok(())
    }

    fn grow(&mut self, allowance: Allowance) -> Result<()> {
        if self.expansion == 0 {
            return Err(Error::exact("ERR non scaling filter is full"));
        }
        if self.layers.len() >= MAX_LAYERS {
            return Err(invalid!(
                "the filter has its limit of {MAX_LAYERS} sub-filters; rebuild it with a larger capacity"
            ));
        }
        let newest = self.layers.last().map_or(1, |layer| layer.shape.capacity);
        self.add_layer(newest.saturating_mul(self.expansion.into()), allowance)
    }

    /// Adds items in order and records whether each was new. It stops at the first one that it refuses.
    pub fn add(
        &mut self,
        items: &[impl AsRef<[u8]>],
        were_new: &mut Vec<bool>,
        allowance: Allowance,
    ) -> Result<()> {
        self.check_complete()?;
        for batch in items.chunks(BATCH) {
            let probes = self.seed.probes::<BATCH>(batch);
            let mut probes = &probes[..batch.len()];
            while !probes.is_empty() {
                let Some(newest) = self.layers.pop() else { break };
                let in_older = layer::find_in_any(&self.layers, probes);
                let before = were_new.len();
                self.layers.push(newest.add_while_room(probes, in_older, were_new));
                probes = &probes[were_new.len() - before..];
                if !probes.is_empty() {
                    self.grow(allowance)?;
                }
            }
        }
        Ok(())
    }

    /// An incomplete filter can rule nothing out.
    pub fn may_contain(&self, item: &[u8]) -> bool {
        let digest = self.seed.digest(item);
        !self.missing.is_empty() || self.layers.iter().rev().any(|layer| layer.contains(&digest))
    }

    /// The same answers as [`Self::may_contain`], with the memory reads of many items overlapped.
    pub fn may_contain_each(&self, items: &[impl AsRef<[u8]>], mut answer: impl FnMut(bool)) {
        for batch in items.chunks(BATCH) {
            let found = layer::find_in_any(&self.layers, &self.seed.probes::<BATCH>(batch)[..batch.len()]);
            (0..batch.len()).for_each(|index| answer(found >> index & 1 == 1 || !self.missing.is_empty()));
        }
    }

    pub fn verdict(&self, item: &[u8]) -> Verdict {
        if self.ready && self.missing.is_empty() {
            Verdict::from_membership(self.may_contain(item))
        } else {
            Verdict::Unready
        }
    }

    pub fn check_complete(&self) -> Result<()> {
        if !self.missing.is_empty() {
            return Err(invalid!(
                "the filter is incomplete; send its other chunks with LOADCHUNK, or delete it"
            ));
        }
        Ok(())
    }

    /// Returns whether the mark changed.
    pub fn set_ready(&mut self, ready: bool) -> bool {
        std::mem::replace(&mut self.ready, ready) != ready
    }

    pub fn count(&self) -> u64 {
        self.layers.iter().map(|layer| layer.count).sum()
    }

    pub fn capacity(&self) -> u64 {
        self.layers.iter().map(|layer| layer.shape.capacity).sum()
    }

    pub fn expansion(&self) -> Option<u32> {
        (self.expansion > 0).then_some(self.expansion)
    }

    /// Each layer's shape, item count and error rate.
    pub fn layers(&self) -> impl ExactSizeIterator<Item = (Shape, u64, f64)> {
        self.layers
            .iter()
            .enumerate()
            .map(|(index, layer)| (layer.shape, layer.count, self.layer_rate(index)))
    }

    pub fn bit_bytes(&self) -> u64 {
        self.layers.iter().map(|layer| layer.shape.bytes).sum()
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.layers.len() * layer::OVERHEAD + self.bit_bytes() as usize
    }

    pub fn try_clone(&self) -> Option<Self> {
        let layers = self.layers.iter().map(Layer::try_clone).collect::<Option<_>>()?;
        Some(Self { layers, missing: self.missing.clone(), ..*self })
    }
}
