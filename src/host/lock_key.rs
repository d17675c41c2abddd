//! A lock: an ordinary string that holds its owner.

use cacheguard_core::error::Result;
use cacheguard_core::time::Time;

use super::key::Key;
use super::{Str, Write, plain_writes, replication};

pub struct LockKey<'a, A>(pub(super) Key<'a, A>);

impl<A> LockKey<'_, A> {
    pub fn owner(&self) -> Result<Option<&[u8]>> {
        self.0.string()
    }

    /// The owner, and when the lock expires.
    pub fn holder(&self) -> Result<Option<(&[u8], Time)>> {
        Ok(self.owner()?.map(|owner| (owner, self.0.expires())))
    }
}

impl LockKey<'_, Write> {
    pub fn grant(self, owner: &Str, expires: Time, fence: i64) {
        let mut key = self.0;
        key.set_string(owner, expires);
        // SAFETY: the format takes the two strings and two integers that follow it.
        key.ctx.must_replicate().then(|| unsafe {
            let (replicate, command) = (api!(RedisModule_Replicate), replication::LOCK_COMMAND.as_ptr());
            replicate(key.ctx.0, command, c"ssll".as_ptr(), key.name.raw(), owner.raw(), expires.0, fence)
        });
        key.announce(plain_writes::notices_of_set(expires));
    }

    pub fn extend(self, expires: Time) {
        self.0.expire_at(expires);
    }

    pub fn take_back(self) {
        self.0.delete();
    }

    /// Only for `LOCK.RELEASE`, which has the same effect on any copy of the key. Passing it on as it came
    /// spares the server building a `DEL`, a tenth of the cost of taking and releasing a lock.
    pub fn release(self) {
        let mut key = self.0;
        key.remove();
        key.ctx.replicate_verbatim();
        key.announce(&[plain_writes::DELETED]);
    }
}
