//! Estimates of the memory that a collection takes, apart from what its elements point to.

/// A B-tree that is filled in order, as most here are, leaves its nodes half empty.
pub const fn of_tree<T>(length: usize) -> usize {
    2 * length * size_of::<T>()
}

pub const fn of_table<T>(capacity: usize) -> usize {
    capacity * (size_of::<T>() + 1) * 8 / 7
}

/// Of an `Rc<[u8]>`, with its two counts.
pub const fn of_shared(bytes: &[u8]) -> usize {
    2 * size_of::<usize>() + bytes.len()
}
