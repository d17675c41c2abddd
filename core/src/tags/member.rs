//! The index's record of one key: its name, and a link for each of its tags, in one allocation.

use bytemuck::{Pod, Zeroable};

use super::history::Micros;
use super::names::TagId;

pub type MemberId = u32;

/// A key's place in the ring of the keys that carry one tag.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Link {
    pub tag: TagId,
    pub previous: MemberId,
    pub next: MemberId,
    /// The tag's epoch when the key was last swept, plus one if the key has joined in that epoch.
    pub epoch: u32,
}

const LINKS_START: usize = 3;
const LINK_WORDS: usize = size_of::<Link>() / size_of::<u32>();

/// A word that holds the number of links and the padding after the name; two for when the value was born;
/// the links, by tag; the name.
pub struct Member(Box<[u32]>);

impl Member {
    /// `links` are sorted by tag.
    pub fn new(key: &[u8], links: &[Link], born: Micros) -> Self {
        let (name_start, name_words) = (LINKS_START + links.len() * LINK_WORDS, key.len().div_ceil(4));
        let mut words = vec![0; name_start + name_words].into_boxed_slice();
        words[0] = (links.len() << 2 | (4 * name_words - key.len())) as u32;
        words[1..LINKS_START].copy_from_slice(&bytemuck::cast::<i64, [u32; 2]>(born.0));
        words[LINKS_START..name_start].copy_from_slice(bytemuck::cast_slice(links));
        bytemuck::cast_slice_mut(&mut words[name_start..])[..key.len()].copy_from_slice(key);
        Self(words)
    }

    fn name_start(&self) -> usize {
        LINKS_START + (self.0[0] >> 2) as usize * LINK_WORDS
    }

    pub fn born(&self) -> Micros {
        Micros(bytemuck::cast([self.0[1], self.0[2]]))
    }

    pub fn key(&self) -> &[u8] {
        let padded: &[u8] = bytemuck::cast_slice(&self.0[self.name_start()..]);
        &padded[..padded.len() - (self.0[0] & 3) as usize]
    }

    pub fn links(&self) -> &[Link] {
        bytemuck::cast_slice(&self.0[LINKS_START..self.name_start()])
    }

    pub fn links_mut(&mut self) -> &mut [Link] {
        let end = self.name_start();
        bytemuck::cast_slice_mut(&mut self.0[LINKS_START..end])
    }

    /// For a tag that the key carries.
    pub fn link(&mut self, tag: TagId) -> &mut Link {
        let links = self.links_mut();
        &mut links[links.partition_point(|link| link.tag < tag)]
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}
