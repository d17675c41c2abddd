//! The stored form of a filter: a header, then its bits in chunks. Numbers are little-endian.
//!
//! ```text
//! header  "CGBF" version:u8 mark:u8 expansion:u32 error_rate:f64 seed:32 layers:u8
//!         (capacity:u64 count:u64 bytes:u64 hashes:u32)*layers checksum:u64
//! chunk   up to CHUNK_BYTES of one layer, then checksum:u64 of those bytes, their offset and the seed
//! ```
//!
//! `mark` is written as 0. A 1 is read and ignored: a stored mark can't know of the adds that came after it.
//!
//! `SCANDUMP`, the AOF and replication send these as they are, and no chunks for a filter without items: a
//! header alone creates an empty one. An RDB has its own checksum and holds the header and every chunk's
//! bits, so that a short payload can't make the server fill a large allocation.

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::build::Build;
use super::layer::Layer;
use super::sizing::{MAX_ERROR_RATE, MAX_EXPANSION, MAX_LAYERS, MIN_ERROR_RATE, Shape};
use super::{Allowance, Filter, NO_MEMORY, Seed};
use crate::error::{Error, FormatError, Result, invalid};

const VERSION: u8 = 1;
pub const BAD_DATA: Error = Error::exact("ERR received bad data");
/// The iterator that goes with the header. A chunk's is this plus the offset of its end.
pub const HEADER_ITERATOR: i64 = 1;

const MAGIC: &[u8] = b"CGBF";
const CHUNK_BYTES: u64 = 1 << 20;

/// A run of one layer's bits.
pub struct Chunk<'a> {
    offset: u64,
    pub bits: &'a [u8],
    pub has_arrived: bool,
}

impl Chunk<'_> {
    pub fn iterator(&self) -> i64 {
        HEADER_ITERATOR + self.offset as i64 + self.bits.len() as i64
    }
}

/// The offset and length of each chunk of a layer.
fn spans(Shape { bytes, .. }: Shape) -> impl Iterator<Item = (u64, usize)> {
    (0..bytes)
        .step_by(CHUNK_BYTES as usize)
        .map(move |start| (start, CHUNK_BYTES.min(bytes - start) as usize))
}

/// RedisBloom's header is 20 bytes and 53 for each sub-filter.
fn is_from_redisbloom(header: &[u8]) -> bool {
    !header.starts_with(MAGIC) && header.len() > 20 && (header.len() - 20).is_multiple_of(53)
}

/// A filter without layers, and the shape and count of each that it should have.
fn read_header(header: &[u8]) -> Result<(Filter, Vec<(Shape, u64)>), FormatError> {
    let (checked, checksum) = header.split_last_chunk().ok_or(FormatError::Damaged)?;
    let input = &mut checked.strip_prefix(MAGIC).ok_or(FormatError::Damaged)?;
    FormatError::check_version(input.try_get_u8()?, VERSION)?;
    FormatError::unless(xxh3_64(checked) == u64::from_le_bytes(*checksum))?;

    let (mark, expansion, error_rate) =
        (input.try_get_u8()?, input.try_get_u32_le()?, input.try_get_f64_le()?);
    let mut seed = Seed([0; 32]);
    input.try_copy_to_slice(&mut seed.0)?;
    let layer_count = usize::from(input.try_get_u8()?);
    FormatError::unless(
        mark <= 1
            && expansion <= MAX_EXPANSION
            && (MIN_ERROR_RATE..=MAX_ERROR_RATE).contains(&error_rate)
            && (1..=if expansion == 0 { 1 } else { MAX_LAYERS }).contains(&layer_count),
    )?;
    let mut layers = Vec::new();
    for _ in 0..layer_count {
        let (capacity, count) = (input.try_get_u64_le()?, input.try_get_u64_le()?);
        let shape = Shape { capacity, bytes: input.try_get_u64_le()?, hashes: input.try_get_u32_le()? };
        FormatError::unless(shape.is_sound() && count <= capacity && (count > 0 || layer_count == 1))?;
        layers.push((shape, count));
    }
    FormatError::unless(input.is_empty())?;
    Ok((Filter::without_layers(seed, error_rate, expansion), layers))
}

impl Filter {
    pub fn header(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        out.put_u8(VERSION);
        out.put_u8(0);
        out.put_u32_le(self.expansion);
        out.put_f64_le(self.error_rate);
        out.put_slice(&self.seed.0);
        out.put_u8(self.layers.len() as u8);
        for layer in &self.layers {
            out.put_u64_le(layer.shape.capacity);
            out.put_u64_le(layer.count);
            out.put_u64_le(layer.shape.bytes);
            out.put_u32_le(layer.shape.hashes);
        }
        out.put_u64_le(xxh3_64(&out));
        out
    }

    /// Each layer with the offset at which its bits start.
    fn placed_layers(&self) -> impl Iterator<Item = (u64, &Layer)> {
        self.layers.iter().scan(0, |end, layer| {
            let start = *end;
            *end += layer.shape.bytes;
            Some((start, layer))
        })
    }

    pub fn chunks(&self) -> impl Iterator<Item = Chunk<'_>> {
        self.placed_layers().flat_map(move |(layer_start, layer)| {
            spans(layer.shape).map(move |(start, length)| Chunk {
                offset: layer_start + start,
                bits: &layer.bits()[start as usize..][..length],
                has_arrived: !self.missing.contains(&(layer_start + start)),
            })
        })
    }

    pub fn chunks_to_send(&self) -> impl Iterator<Item = Chunk<'_>> {
        let has_items = self.count() > 0;
        self.chunks().filter(move |chunk| has_items && chunk.has_arrived)
    }

    fn checksum(&self, offset: u64, bits: &[u8]) -> [u8; 8] {
        xxh3_64_with_seed(bits, self.seed.words()[1] ^ offset).to_le_bytes()
    }

    pub fn sealed(&self, chunk: &Chunk) -> Vec<u8> {
        [chunk.bits, &self.checksum(chunk.offset, chunk.bits)].concat()
    }

    /// What `SCANDUMP` answers after `iterator`; `None` at the end.
    pub fn dump_after(&self, iterator: i64) -> Result<Option<(i64, Vec<u8>)>> {
        self.check_complete()?;
        if iterator == 0 {
            return Ok(Some((HEADER_ITERATOR, self.header())));
        }
        let next = self.chunks_to_send().find(|chunk| iterator > 0 && chunk.iterator() > iterator);
        Ok(next.map(|chunk| (chunk.iterator(), self.sealed(&chunk))))
    }

    /// A filter that waits for its chunks.
    pub fn from_header(header: &[u8], allowance: Allowance) -> Result<Self> {
        let (mut filter, layers) = read_header(header).map_err(|error| match error {
            FormatError::Damaged if is_from_redisbloom(header) => invalid!(
                "received bad data: this is a RedisBloom dump, whose format differs; add the items again"
            ),
            FormatError::Damaged => BAD_DATA,
            other => other.into(),
        })?;
        let bytes = layers.iter().map(|(shape, _)| shape.bytes).sum();
        allowance(bytes, bytes)?;
        for (shape, count) in layers {
            filter.layers.push(Layer::empty(shape, count, &filter.seed).ok_or(NO_MEMORY)?);
        }
        filter.missing = filter.chunks_to_send().map(|chunk| chunk.offset).collect();
        Ok(filter)
    }

    /// Chunks may come in any order, or twice: their bits are only ever added.
    pub fn load_chunk(&mut self, iterator: i64, sealed: &[u8]) -> Result<()> {
        let (bits, checksum) =
            sealed.split_last_chunk().filter(|_| iterator > HEADER_ITERATOR).ok_or(BAD_DATA)?;
        let offset = ((iterator - HEADER_ITERATOR) as u64).checked_sub(bits.len() as u64).ok_or(BAD_DATA)?;
        let (index, (layer_start, layer)) = (self.placed_layers().enumerate())
            .find(|(_, (start, layer))| offset < start + layer.shape.bytes)
            .ok_or(Error::exact("ERR invalid offset - no link found"))?;
        let start = offset - layer_start;
        if bits.len() as u64 > layer.shape.bytes - start {
            return Err(Error::exact("ERR invalid chunk - Too big for current filter"));
        }
        let is_whole = spans(layer.shape).any(|span| span == (start, bits.len()));
        if !is_whole || *checksum != self.checksum(offset, bits) {
            return Err(BAD_DATA);
        }
        let layer = self.layers.remove(index).edit_bits(|own, count| {
            // The filter may have been empty when its header was dumped, and not when this chunk was.
            *count = (*count).max(1);
            own[start as usize..].iter_mut().zip(bits).for_each(|(own, loaded)| *own |= loaded);
        });
        self.layers.insert(index, layer);
        self.missing.remove(&offset);
        self.build = Build::default();
        Ok(())
    }

    /// Reads a filter whose chunks follow in order. `next_chunk` gives one's bits, and whether it had arrived.
    pub fn from_stream<B: AsRef<[u8]>>(
        header: &[u8],
        mut next_chunk: impl FnMut() -> Result<(B, bool), FormatError>,
    ) -> Result<Self, FormatError> {
        let (mut filter, layers) = read_header(header)?;
        for (shape, count) in layers {
            let mut storage = Layer::reserve_storage(shape).ok_or(FormatError::TooLarge)?;
            for (start, length) in spans(shape) {
                let (bits, has_arrived) = next_chunk()?;
                FormatError::unless(bits.as_ref().len() == length)?;
                storage.extend_from_slice(bits.as_ref());
                if !has_arrived {
                    filter.missing.insert(filter.bit_bytes() + start);
                }
            }
            let layer = Layer::from_storage(storage, shape, count, &filter.seed);
            filter.layers.push(layer.ok_or(FormatError::TooLarge)?);
        }
        Ok(filter)
    }
}
