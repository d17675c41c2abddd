//! The commands: arguments in, rules from `cacheguard_core`, keys through `host`, reply out.

pub mod background;
mod bloom;
mod cache;
pub mod config;
mod gates;
mod hello;
mod loads;
mod lock;
#[cfg(feature = "test-panics")]
mod panics;
mod plain;
mod policy;
mod recent;
mod replay;
mod slots;
pub mod state;
pub mod stats;
pub mod table;
mod tags;
mod void;
