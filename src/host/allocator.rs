//! Rust's heap is the server's, so that `maxmemory` and `INFO memory` see it.
//!
//! Unlike `redis-module`'s allocator, this one reports a failure instead of ending the server, which lets a
//! huge filter be refused. Outside a server, as in unit tests, it uses the system's.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_void;

use redis_module::raw;

/// What the server's allocators guarantee for a size that is a multiple of it.
const MAX_ALIGN: usize = 16;

struct ServerHeap;

#[global_allocator]
static HEAP: ServerHeap = ServerHeap;

#[inline]
fn server_alloc(layout: Layout) -> Option<unsafe extern "C" fn(usize) -> *mut c_void> {
    // SAFETY: the pointer is written when the module loads, before its first allocation, and never changes.
    unsafe { raw::RedisModule_TryAlloc }.filter(|_| layout.align() <= MAX_ALIGN)
}

// SAFETY: `server_alloc` gives the same answer for a layout each time, so memory returns to the allocator
// that it came from. The server's allocator is thread-safe and meets alignments up to `MAX_ALIGN`.
unsafe impl GlobalAlloc for ServerHeap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller passes a layout that is not empty.
        unsafe {
            match server_alloc(layout) {
                Some(alloc) => alloc(layout.pad_to_align().size()).cast(),
                None => System.alloc(layout),
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as `alloc`; the bytes written are those just allocated.
        unsafe {
            // Where the server has it, a large empty filter costs no time until its pages are used.
            if let Some(calloc) = server_alloc(layout).and(raw::RedisModule_TryCalloc) {
                return calloc(1, layout.pad_to_align().size()).cast();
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
            match server_alloc(layout).and(raw::RedisModule_Free) {
                Some(free) => free(memory.cast()),
                None => System.dealloc(memory, layout),
            }
        }
    }
}
