//! `CACHE.PANIC`, which exists only in a build for tests.

use cacheguard_core::error::{Error, Result};
use cacheguard_core::syntax::values;
use cacheguard_core::time::{Millis, Time};

use crate::host::{Call, Keyspace, Str};
use crate::waiting::{self, Attempt, Badge, Hold, Kind, Turn, ValueCopy, Waitable};

/// Panics at its turn, or else as it is dropped, which ends that run of the timer.
struct Faulty {
    ends_timer: bool,
}

impl Waitable for Faulty {
    fn kind(&self) -> Kind {
        Kind { name: "faulty", watch: None }
    }

    fn badges(&self) -> Vec<Badge> {
        Vec::new()
    }

    fn heap_bytes(&self) -> usize {
        0
    }

    fn attempt(&self, _: &mut Keyspace, _: &Str, _: &Turn, _: &mut ValueCopy) -> Result<Attempt> {
        assert!(self.ends_timer, "on request");
        Ok(Attempt::Answered(Box::new(|reply| reply.ok())))
    }
}

impl Drop for Faulty {
    fn drop(&mut self) {
        assert!(!self.ends_timer, "on request");
    }
}

/// `CACHE.PANIC n` sends the first `n` of the five parts of the reply `[[1], 2, 3]`, and then panics.
/// `CACHE.PANIC WAITER` and `CACHE.PANIC TIMER` block, and panic in the timer.
pub fn panic(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [how] = arguments else { return Err(Error::Arity) };
    let Some(parts) = values::parse::<i64>(how.bytes()) else {
        let request = Faulty { ends_timer: values::is(how.bytes(), "TIMER") };
        waiting::block(call, how, request, Millis::FOREVER, Hold::Until(Time(0)));
        return Ok(());
    };
    for part in 0..parts.min(5) {
        match part {
            0 => call.reply.array(3),
            1 => call.reply.array(1),
            number => call.reply.integer(number - 1),
        }
    }
    panic!("on request")
}
