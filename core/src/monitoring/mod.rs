//! Counters and rankings.

pub mod footprint;
pub mod stats;
pub mod top;
