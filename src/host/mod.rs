//! The server's module API, made safe. All of the crate's `unsafe` is here.
//!
//! It calls `redis-module`'s raw bindings: the crate's wrappers allocate for each argument and reply, have no
//! panic guard, and can't block a client with callbacks. Most `SAFETY` comments rest on three facts:
//! the server calls in with its global lock held, the pointers it passes are valid during that call, and
//! the handles made from them here can't outlive it or leave the thread.

#![allow(unsafe_code)]

/// A function that every supported server has. `load` refuses older ones.
macro_rules! api {
    ($name:ident) => {
        match redis_module::raw::$name {
            Some(function) => function,
            None => $crate::host::panics::missing_function(stringify!($name)),
        }
    };
}

pub mod acl;
mod allocator;
mod audience;
pub mod blocking;
pub mod cache_key;
pub mod checks;
pub mod clients;
pub mod command;
pub mod command_filter;
mod context;
mod data_type;
mod defrag;
pub mod entry_names;
mod entry_type;
pub mod events;
pub mod filter_key;
mod filter_type;
mod freed;
pub mod info;
mod key;
mod keyspace;
pub mod lock_key;
pub mod module;
pub mod native;
mod panics;
mod plain_writes;
pub mod processor;
pub mod recent;
pub mod replication;
mod reply;
pub mod scan;
pub mod server;
pub mod settings;
mod shared;
mod stored_entry;
mod string;
pub mod tags;
pub mod timer;

pub use context::{Ctx, Flags};
pub use key::{Read, Write};
pub use keyspace::{Call, Keyspace};
pub use panics::catch_panic;
pub use reply::{INTERNAL_ERROR, Replier};
pub use shared::{InServer, Shared};
pub use string::{OwnedStr, Str};

const OK: std::ffi::c_int = redis_module::raw::REDISMODULE_OK as std::ffi::c_int;
