//! The commands: arguments in, rules from `domain`, keys through `host`, reply out.

mod bloom;
pub mod config;
mod grants;
mod guards;
mod lock;
mod policy;
mod read;
mod read_reply;
mod replay;
pub mod state;
pub mod stats;
pub mod table;
pub mod waiting;
mod write;
