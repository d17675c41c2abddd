//! Lets plain commands, such as `GET`, see an entry as a string or a missing key.
//!
//! 1. `filter` sees each command before the server does. If one of its keys may hold an entry by the time that it
//!    runs, `GET k` becomes `CACHE.PLAIN GET k`. Any other command is left alone.
//! 2. The server checks that subcommand as it would the plain one, since it has the same flags and keys. Only the
//!    login and the right to the command itself are left for the module to check.
//! 3. `run` has the server run the plain command, and mends its reply, or gives it a stand-in for each entry.
//!
//! The filter can't open keys, so it goes by a set of the entries' names. `strays` finds those that were renamed.
//! `deletions` remembers each `DEL` as an invalidation.

mod clock;
mod deletions;
pub mod filter;
mod run;
pub mod strays;
pub mod wrapper;
