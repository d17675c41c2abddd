//! Scaling Bloom filters: a list of layers, each larger and stricter than the one before.

pub mod bitmaps;
pub mod build;
pub mod dump;
mod hashing;
mod layer;
pub mod sizing;
#[cfg(test)]
mod tests;
mod widening;

use std::collections::BTreeSet;

use super::relocation::Relocator;
use crate::cache::gate::Presence;
use crate::error::{Error, Result, invalid};
use build::{Build, Term};
pub use hashing::Seed;
use layer::{BATCH, Layer};
use sizing::{MAX_LAYERS, Params, Shape};

pub struct Filter {
    seed: Seed,
    error_rate: f64,
    /// Zero for a filter that doesn't scale.
    expansion: u32,
    pub build: Build,
    /// Never empty.
    layers: Vec<Layer>,
    /// The offsets of chunks that `LOADCHUNK` has yet to bring.
    missing: BTreeSet<u64>,
}

/// Asked before bits are allocated, with the bytes to be added and the filter's size after that.
pub type Allowance<'a> = &'a dyn Fn(u64, u64) -> Result<()>;

#[derive(Clone, Copy)]
pub struct Growth<'a> {
    pub allowance: Allowance<'a>,
    /// The add comes from a primary or the AOF, which sends it only if the filter grew by the plain sizing.
    pub is_replayed: bool,
}

const NO_MEMORY: Error = Error::exact("ERR Insufficient memory to create filter");

impl Filter {
    pub fn new(params: Params, seed: Seed, allowance: Allowance) -> Result<Self> {
        let Params { error_rate, expansion, .. } = params;
        let mut filter = Self::without_layers(seed, error_rate, expansion);
        filter.add_layer(widening::first_layer(params), allowance)?;
        Ok(filter)
    }

    fn without_layers(seed: Seed, error_rate: f64, expansion: u32) -> Self {
        let (build, layers, missing) = Default::default();
        Self { seed, error_rate, expansion, build, layers, missing }
    }

    fn layer_rate(&self, index: usize) -> f64 {
        sizing::layer_rate(self.error_rate, self.expansion, index)
    }

    fn plain_shape(&self, index: usize, capacity: u64) -> Shape {
        Shape::fitting(capacity, self.layer_rate(index))
    }

    /// Whether any layer from `first` on is wider than the plain sizing would make it.
    pub fn is_widened_from(&self, first: usize) -> bool {
        let is_wider =
            |(index, layer): (usize, &Layer)| layer.shape != self.plain_shape(index, layer.shape.capacity);
        self.layers.iter().enumerate().skip(first).any(is_wider)
    }

    fn add_layer(&mut self, shape: Shape, allowance: Allowance) -> Result<()> {
        allowance(shape.bytes, self.bit_bytes().saturating_add(shape.bytes))?;
        self.layers.push(Layer::empty(shape, 0, &self.seed).ok_or(NO_MEMORY)?);
        Ok(())
    }

    fn grow(&mut self, growth: Growth) -> Result<()> {
        if self.expansion == 0 {
            return Err(Error::exact("ERR non scaling filter is full"));
        }
        if self.layers.len() >= MAX_LAYERS {
            return Err(invalid!(
                "the filter has its limit of {MAX_LAYERS} sub-filters; rebuild it with a larger capacity"
            ));
        }
        let newest = self.layers.last().map_or(1, |layer| layer.shape.capacity);
        let index = self.layers.len();
        let mut shape = self.plain_shape(index, newest.saturating_mul(self.expansion.into()));
        let fits = |shape: Shape| self.bit_bytes().saturating_add(shape.bytes) <= widening::MAX_WIDENED_BYTES;
        if !growth.is_replayed && fits(shape) && self.is_widened_from(0) {
            shape = Some(widening::widened(shape, self.error_rate, self.expansion, index))
                .filter(|wider| fits(*wider))
                .unwrap_or(shape);
        }
        self.add_layer(shape, growth.allowance)
    }

    /// Adds items in order and records whether each was new. It stops at the first one that it refuses.
    pub fn add(
        &mut self,
        items: &[impl AsRef<[u8]>],
        were_new: &mut Vec<bool>,
        growth: Growth,
    ) -> Result<()> {
        self.add_in_batches(items, were_new, growth).inspect_err(|_| self.build = Build::default())
    }

    fn add_in_batches(
        &mut self,
        items: &[impl AsRef<[u8]>],
        were_new: &mut Vec<bool>,
        growth: Growth,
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
                    self.grow(growth)?;
                }
            }
        }
        Ok(())
    }

    /// As [`Self::add`], with none of a batch's set-up. `None` if the filter may have to grow or refuse.
    #[inline]
    pub fn add_if_room(&mut self, item: &[u8]) -> Option<bool> {
        let newest =
            self.layers.pop_if(|layer| layer.count < layer.shape.capacity && self.missing.is_empty())?;
        let probe = self.seed.probe(item);
        let is_in_older = self.layers.iter().rev().any(|layer| layer.has(probe));
        let (newest, is_new) = if is_in_older { (newest, false) } else { newest.add_one(probe) };
        self.layers.push(newest);
        Some(is_new)
    }

    /// An incomplete filter can rule nothing out.
    pub fn may_contain(&self, item: &[u8]) -> bool {
        let digest = self.seed.digest(item);
        !self.missing.is_empty() || self.layers.iter().rev().any(|layer| layer.contains(&digest))
    }

    /// The same answers as [`Self::may_contain`], with the memory reads of many items overlapped.
    /// `prefetch` asks the processor to fetch a byte, without waiting for it.
    pub fn may_contain_each(
        &self,
        items: &[impl AsRef<[u8]>],
        prefetch: impl Fn(&u8),
        mut answer: impl FnMut(bool),
    ) {
        if let ([layer], true) = (&self.layers[..], self.missing.is_empty())
            && layer.is_large()
        {
            return layer.has_each(items.iter().map(|item| self.seed.probe(item.as_ref())), prefetch, answer);
        }
        for batch in items.chunks(BATCH) {
            let found = layer::find_in_any(&self.layers, &self.seed.probes::<BATCH>(batch)[..batch.len()]);
            (0..batch.len()).for_each(|index| answer(found >> index & 1 == 1 || !self.missing.is_empty()));
        }
    }

    /// Whether gates trust it.
    pub fn is_ready(&self, term: Term) -> bool {
        self.build.is_marked(term) && self.missing.is_empty()
    }

    pub fn presence(&self, item: &[u8], term: Term) -> Presence {
        if self.is_ready(term) {
            Presence::from_membership(self.may_contain(item))
        } else {
            Presence::Unready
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
        Some(Self { layers, missing: self.missing.clone(), build: Build::default(), ..*self })
    }

    pub fn relocate(&mut self, relocator: &impl Relocator) {
        for _ in 0..self.layers.len() {
            // A layer can be edited only by value, so each goes from the front of the list to its back.
            let layer = self.layers.remove(0).relocated(relocator);
            self.layers.push(layer);
        }
        relocator.list(&mut self.layers);
    }
}
