//! Rust's heap is the server's, so that `maxmemory` and `INFO memory` see it.
//!
//! Unlike `redis-module`'s allocator, this one reports a failure instead of ending the server, which lets a
//! huge filter be refused. Outside a server, as in unit tests, it uses the system's.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_void;

use redis_module::raw;

/// All that a server guarantees: some builds put a word of their own in front of each block.
const WORD: usize = size_of::<usize>();

struct ServerHeap;

/// Whether memory with this layout starts where the server's block does.
#[inline]
pub(super) fn is_a_whole_block(layout: Layout) -> bool {
    layout.align() <= WORD
}

#[global_allocator]
static HEAP: ServerHeap = ServerHeap;

/// Meets a stricter alignment with a larger block, whose address is kept in the word before the result.
///
/// # Safety
/// `alloc` returns null, or a block of the size asked for that is aligned to a word.
#[inline]
unsafe fn aligned(layout: Layout, alloc: impl FnOnce(usize) -> *mut c_void) -> *mut u8 {
    if is_a_whole_block(layout) {
        return alloc(layout.size()).cast();
    }
    let block = alloc(layout.size() + layout.align()).cast::<u8>();
    if block.is_null() {
        return block;
    }
    // SAFETY: the offset is from one word to `align` bytes, so the word and the result lie in the block.
    unsafe {
        let memory = block.add(layout.align() - block.addr() % layout.align());
        memory.cast::<*mut u8>().sub(1).write(block);
        memory
    }
}

// SAFETY: the server's functions are looked up when the module loads, before its first allocation, and never
// change, so memory returns to the allocator that it came from. They are thread-safe.
unsafe impl GlobalAlloc for ServerHeap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller passes a layout that is not empty.
        unsafe {
            match raw::RedisModule_TryAlloc {
                Some(alloc) => aligned(layout, |size| alloc(size)),
                None => System.alloc(layout),
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as `alloc`; the bytes written are those just allocated.
        unsafe {
            // Where the server has it, a large empty filter costs no time until its pages are used.
            if let Some(calloc) = raw::RedisModule_TryCalloc {
                return aligned(layout, |size| calloc(1, size));
            }
            let memory = self.alloc(layout);
            if !memory.is_null() {
                memory.write_bytes(0, layout.size());
            }
            memory
        }
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller passes memory from `alloc`, with its layout.
        unsafe {
            // Redis 6 can free but not try to allocate, and must survive being refused.
            match raw::RedisModule_TryAlloc.and(raw::RedisModule_Free) {
                Some(free) if is_a_whole_block(layout) => free(memory.cast()),
                Some(free) => free(memory.cast::<*mut c_void>().sub(1).read()),
                None => System.dealloc(memory, layout),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_alignment_is_met_from_a_block_aligned_to_a_word() {
        let mut words = [0usize; 64];
        for (align, skipped) in
            [16, 32, 128].into_iter().flat_map(|align| (0..16).map(move |skipped| (align, skipped)))
        {
            let (block, mut size) = (words[skipped..].as_mut_ptr(), 0);
            let take = |wanted| {
                size = wanted;
                block.cast()
            };
            // SAFETY: the block is larger than any size asked for, and `aligned` wrote the word that is read.
            let (memory, kept) = unsafe {
                let memory = aligned(Layout::from_size_align(100, align).unwrap(), take);
                (memory, memory.cast::<*mut usize>().sub(1).read())
            };
            assert_eq!((memory.addr() % align, kept), (0, block));
            assert!(memory.addr() >= block.addr() + WORD && memory.addr() + 100 <= block.addr() + size);
        }
    }
}
