//! `CACHE.PANIC`, which exists only in a build for tests.

use crate::domain::error::{Error, Result};
use crate::host::{Call, Str};
use crate::syntax::values;

/// `CACHE.PANIC n` sends the first `n` of the five parts of the reply `[[1], 2, 3]`, and then panics.
pub fn panic(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [parts] = arguments else { return Err(Error::Arity) };
    for part in 0..values::count("n", parts.bytes(), 0)?.min(5) {
        match part {
            0 => call.reply.array(3),
            1 => call.reply.array(1),
            number => call.reply.integer(number as i64 - 1),
        }
    }
    panic!("on request")
}
