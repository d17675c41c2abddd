//! Hints to the processor.

/// Asks it to fetch a byte into its cache, and goes on meanwhile.
#[inline]
pub fn prefetch(byte: &u8) {
    prefetch_at(byte);
}

/// The address need not be valid.
#[inline]
pub(super) fn prefetch_at(_address: *const u8) {
    // SAFETY: every x86-64 processor has the instruction, which changes nothing and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_address.cast());
    }
}
