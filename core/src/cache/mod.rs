//! What a cache key holds, and how reads and writes are decided.

pub mod caps;
pub mod catch_up;
pub mod decision;
pub mod entry;
pub mod entry_format;
pub mod fill;
pub mod gate;
pub mod hedge;
pub mod invalidation;
pub mod jitter;
pub mod load;
pub mod relay;
pub mod repeats;
pub mod state;
pub mod step;
pub mod token;
pub mod update;
pub mod value;
