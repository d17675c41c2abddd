//! The server's active defragmentation.

use std::alloc::Layout;
use std::mem::ManuallyDrop;

use cacheguard_core::relocation::Relocator;
use redis_module::raw::RedisModuleDefragCtx;

use super::allocator;

/// Made only in a type's `defrag` callback.
pub(super) struct Defrag(pub *mut RedisModuleDefragCtx);

impl Defrag {
    /// Where the allocation is afterwards.
    ///
    /// # Safety
    /// `memory` is the caller's own allocation with this layout, and nothing else points into it.
    pub unsafe fn moved<T>(&self, memory: *mut T, layout: Layout) -> *mut T {
        if layout.size() == 0 || !allocator::is_a_whole_block(layout) {
            return memory;
        }
        // SAFETY: the context is live, and the block is the server's. It returns null or a copy of the block.
        let moved = unsafe { api!(RedisModule_DefragAlloc)(self.0, memory.cast()) };
        if moved.is_null() { memory } else { moved.cast() }
    }
}

impl Relocator for Defrag {
    fn boxed<T>(&self, value: &mut Box<T>) {
        // SAFETY: the box is read out and written back, with nothing between that can panic on a server that
        // defragments.
        unsafe {
            let memory = Box::into_raw(std::ptr::read(value));
            std::ptr::write(value, Box::from_raw(self.moved(memory, Layout::new::<T>())));
        }
    }

    fn list<T>(&self, list: &mut Vec<T>) {
        let Ok(layout) = Layout::array::<T>(list.capacity()) else { return };
        let mut old = ManuallyDrop::new(std::mem::take(list));
        // SAFETY: the vector is rebuilt from its own parts, and the old one is never dropped.
        *list =
            unsafe { Vec::from_raw_parts(self.moved(old.as_mut_ptr(), layout), old.len(), old.capacity()) };
    }
}
