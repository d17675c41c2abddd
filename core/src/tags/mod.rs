//! Tags: invalidating every key that depends on a row, without knowing the keys.
//!
//! An invalidation only takes two notes, so its cost doesn't depend on the number of keys:
//!
//! - The *index*, which leads from a tag to its keys and back, notes that the tag's keys are *unswept*. Whoever
//!   opens or saves such a key sees it *caught up*, as the invalidation has left it, though nobody has been told. The
//!   timer then *sweeps* the keys in slices, which replicates and announces each change. A replica only catches
//!   up, until its primary's sweep arrives.
//! - The *history* notes when it happened, for values that are not in the index yet: the fills of loads in
//!   flight, and values that arrive from elsewhere.

pub mod effect;
pub mod history;
mod index;
pub mod label;
mod member;
mod names;
pub mod registry;
mod slab;
