//! Plain commands: the server's own, such as `GET`, to which an entry is a string or a missing key.

pub mod commands;
pub mod moving_slots;
pub mod names;
pub mod senders;
pub mod transactions;
pub mod view;
