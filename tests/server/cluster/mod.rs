//! Slots that move while they are in use.

mod atomic;
mod promotion;
mod records;
mod resharding;
mod shares;

use crate::harness::{Client, Cluster, Reply, Server};
use crate::history::Session;

/// Hash tags in different slots of the first shard.
pub const TAGS: [&str; 4] = ["b", "f", "j", "n"];
/// The slots up to this one hold all the tags but `j`, so that one run of the timer writes on both sides of it.
pub const LAST_MOVED: i64 = 3500;

pub fn session(cluster: &Cluster) -> Session {
    let mut connection = cluster.connection();
    Box::new(move |text| {
        let mut command = redis::Cmd::new();
        text.split_whitespace().for_each(|word| _ = command.arg(word));
        Reply(command.query(&mut connection).unwrap_or_else(|error| panic!("{text}: {error}")))
    })
}

/// A lease, a lock and a `CONCURRENT` permit, each held for minutes and with two waiters, under one hash tag.
struct Contended {
    tag: String,
    token: String,
    fence: i64,
    waiters: Vec<Client>,
}

impl Contended {
    fn on(server: &Server, tag: &str) -> Self {
        let (mut client, tag) = (server.client(), format!("{{{tag}}}"));
        let token = client.lease(&format!("{tag}row LEASE 10m"));
        let fence = client.run(&format!("LOCK.ACQUIRE {tag}lock holder EX 600")).int();
        client.must(&format!("CACHE.POLICY SET {tag}limited CONCURRENT 1"));
        client.lease(&format!("{tag}limited:running LEASE 10m"));
        let commands = |name| {
            [
                format!("CACHE.GETORMARK {tag}row BLOCK 0"),
                format!("LOCK.ACQUIRE {tag}lock {name} EX 600 BLOCK 0"),
                format!("CACHE.GETORMARK {tag}limited:{name} BLOCK 0"),
            ]
        };
        let waiters =
            ["first", "second"].into_iter().flat_map(commands).map(|it| server.waiter(&it)).collect();
        Self { tag, token, fence, waiters }
    }

    /// The promise is a second. The rest is room for a busy machine, and far short of the lease and the lock.
    fn assert_waiters_are_sent_away(&mut self) {
        let start = std::time::Instant::now();
        for reply in self.waiters.iter_mut().map(Client::receive) {
            assert!(reply.is_error() && reply.to_string().starts_with("TRYAGAIN"), "a waiter got {reply}");
        }
        assert!(start.elapsed().as_secs() < 10, "the waiters were kept for {:?}", start.elapsed());
    }

    fn assert_still_held(&self, run: &mut Session) {
        let Self { tag, token, fence, .. } = self;
        assert_eq!(run(&format!("CACHE.GETORMARK {tag}row")).read().status, "wait");
        assert_eq!(run(&format!("CACHE.SETJ {tag}row v PERSIST TOKEN {token}")).int(), -1);
        assert_eq!(run(&format!("CACHE.GETORMARK {tag}row")).read().summary(), "hit v");
        assert!(run(&format!("LOCK.ACQUIRE {tag}lock first EX 600")).is_nil());
        assert_eq!(run(&format!("LOCK.RELEASE {tag}lock holder")).int(), 1);
        assert!(run(&format!("LOCK.ACQUIRE {tag}lock first EX 600")).int() > *fence);
    }
}
