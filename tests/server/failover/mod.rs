//! A primary that is paused, demoted, stopped or killed while clients wait on it.

mod crashes;
mod databases;
mod demotion;
mod pauses;

use crate::harness::{Client, Server};

const LAPSE_MS: i64 = 200;

/// A primary and its replica. A lease on `row`, the lock `lock` and the one `CONCURRENT` permit of `limited:` are
/// each held for minutes, with one waiter that has no time limit.
struct Scene {
    primary: Server,
    replica: Server,
    client: Client,
    token: String,
    permit_token: String,
    fence: i64,
    reader: Client,
    locker: Client,
    queued: Client,
}

impl Scene {
    fn new() -> Self {
        let primary = Server::unswept(
            "appendonly yes\nappendfsync always\nshutdown-timeout 600\nrepl-diskless-sync no",
        );
        let (replica, mut client) = (primary.replica(""), primary.client());
        client.must("CACHE.POLICY SET limited: CONCURRENT 1");
        let [token, permit_token] = ["row", "limited:1"].map(|key| client.lease(&format!("{key} LEASE 10m")));
        let fence = client.run("LOCK.ACQUIRE lock holder EX 600").int();
        let reader = primary.waiter("CACHE.GETORMARK row LEASE 10m BLOCK 0");
        let locker = primary.waiter("LOCK.ACQUIRE lock heir EX 600 BLOCK 0");
        let queued = primary.waiter("CACHE.GETORMARK limited:2 LEASE 10m BLOCK 0");
        primary.wait_for_replica(&replica);
        Self { primary, replica, client, token, permit_token, fence, reader, locker, queued }
    }

    fn waiters(&mut self) -> [&mut Client; 3] {
        [&mut self.reader, &mut self.locker, &mut self.queued]
    }

    /// Runs `command` just before all that is held runs out, in the same turn of the server's event loop.
    /// Returns the connection, on which its reply is next.
    fn lapse_after(&mut self, command: &str) -> Client {
        let mut client = self.primary.client();
        client.send_all([
            &format!("CACHE.EXTEND row {} {LAPSE_MS}", self.token),
            &format!("CACHE.EXTEND limited:1 {} {LAPSE_MS}", self.permit_token),
            &format!("LOCK.EXTEND lock holder PX {LAPSE_MS}"),
            command,
        ]);
        assert_eq!([(); 3].map(|()| client.receive().int()), [1; 3]);
        client
    }

    /// Waits until it has all run out, and the module's timer has had several chances to act on that.
    fn wait_for_lapse(&mut self) {
        self.client.let_pass(2 * LAPSE_MS);
        assert_eq!(self.client.run("CACHE.INSPECT row").field("state").text(), "absent");
        self.client.expect("LOCK.INFO lock", "nil");
    }

    fn assert_all_still_wait(&mut self) {
        assert_eq!(self.client.stat("lease"), 2);
        let clients = self.client.run("CLIENT LIST").text();
        let waits =
            |line: &&str| ["cmd=cache.getormark", "cmd=lock.acquire"].iter().any(|it| line.contains(it));
        assert_eq!(clients.lines().filter(waits).filter(|line| line.contains(" flags=b")).count(), 3);
    }

    fn assert_all_are_granted(&mut self) {
        assert!(self.locker.receive().int() > self.fence);
        let tokens = [&mut self.reader, &mut self.queued].map(|it| it.receive().read().token.unwrap());
        self.primary.assert_replica_matches(&self.replica);
        self.primary.assert_aof_matches();
        for (key, token) in ["row", "limited:2"].into_iter().zip(tokens) {
            self.client.expect(&format!("CACHE.SETJ {key} v PERSIST TOKEN {token}"), "-1");
        }
        self.client.expect("LOCK.RELEASE lock heir", "1");
    }

    fn assert_all_are_sent_away(&mut self) {
        self.waiters().into_iter().for_each(Client::expect_to_be_sent_away);
    }

    /// The lease and the lock hold on this server, which serves its own waiters when they end.
    fn assert_carried_over_to(&self, server: &Server) {
        let mut client = server.client();
        let mut reader = server.waiter("CACHE.GETORMARK row BLOCK 0");
        let mut locker = server.waiter("LOCK.ACQUIRE lock heir EX 600 BLOCK 0");
        client.expect(&format!("CACHE.SETJ row v PERSIST TOKEN {}", self.token), "-1");
        assert_eq!(reader.receive().read().summary(), "hit v");
        client.expect("LOCK.EXTEND lock holder PX 20", "1");
        assert!(locker.receive().int() > self.fence);
    }

    /// So that `FAILOVER` and `SHUTDOWN` stay paused, waiting for it.
    fn hold_replica_back(&mut self) {
        self.replica.client().must("CLIENT PAUSE 600000 WRITE");
        self.client.must("SET unreplicated v");
    }
}
