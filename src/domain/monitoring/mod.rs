//! Counters and rankings.

pub mod stats;
pub mod top;
