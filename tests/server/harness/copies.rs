//! Checks that a replica, an AOF and an RDB hold what their primary holds.

use std::collections::BTreeMap;
use std::fs;

use super::ports::free_port;
use super::{Client, Server, library, wait_for};

/// The digest tells only whether a key expires, and sees of a module's type only what the module shows it.
#[derive(Debug, PartialEq)]
pub struct Contents {
    digest: String,
    /// Each key of database 0, with its expiry time and `DUMP`.
    keys: BTreeMap<String, (i64, String)>,
}

impl Contents {
    /// `None` if keys are expiring.
    fn of(server: &Server) -> Option<Self> {
        let mut client = server.client_speaking(2);
        client.run("READONLY");
        let (size, digest) = (client.run("DBSIZE").int(), client.digest());
        let describe = |client: &mut Client, key: String| {
            let look = format!("PEXPIRETIME {key}");
            let mut replies = client.pipeline([&look, &format!("DUMP {key}"), &format!("TYPE {key}")]);
            if replies[2].to_string() == "CGentry--" {
                replies[0] = client.run_on_key(&look);
            }
            let is_there = !replies[1].is_nil() && replies[0].int() != -2;
            is_there.then(|| (key, (replies[0].int(), replies[1].bytes().escape_ascii().to_string())))
        };
        let names = client.run("KEYS *").list();
        let keys: BTreeMap<_, _> = names.iter().filter_map(|key| describe(&mut client, key.text())).collect();
        (keys.len() as i64 == size).then_some(Self { digest, keys })
    }
}

impl Server {
    /// For a server on which nothing is about to expire.
    pub fn contents(&self) -> Contents {
        Contents::of(self).unwrap()
    }

    /// Tries again only if this server itself changed meanwhile.
    #[track_caller]
    fn assert_copied(&self, what: &str, mut copy: impl FnMut() -> Option<Contents>) {
        let (own, copy) = wait_for("the primary is still", || {
            // This deletes the expired keys. The server's own sampling can take minutes to find one among many.
            self.client().must("SCAN 0 COUNT 1000000000");
            let (before, copy) = (Contents::of(self)?, copy());
            (Contents::of(self)? == before).then_some((before, copy))
        });
        let copy = copy.unwrap_or_else(|| panic!("{what} has an expired key that the primary lacks"));
        for key in own.keys.keys().chain(copy.keys.keys()) {
            assert_eq!(own.keys.get(key), copy.keys.get(key), "{key} on the primary and in {what}");
        }
        assert_eq!(own.digest, copy.digest, "the digests of the primary and of {what}");
    }

    #[track_caller]
    pub fn assert_replica_matches(&self, replica: &Self) {
        self.assert_copied("the replica", || {
            self.wait_for_replica(replica);
            Contents::of(replica)
        });
    }

    /// Needs `appendonly yes`, and an `appendfsync` other than `everysec`, which may put off a write.
    #[track_caller]
    pub fn assert_aof_matches(&self) {
        self.assert_copied("the AOF", || {
            let copy = self.twin("appendonly yes");
            fs::create_dir(copy.path("appendonlydir")).unwrap();
            for file in fs::read_dir(self.path("appendonlydir")).unwrap().map(Result::unwrap) {
                // The server removes the files of an earlier rewrite in the background.
                _ = fs::copy(file.path(), copy.path("appendonlydir").join(file.file_name()));
            }
            Contents::of(&copy.started())
        });
    }

    #[track_caller]
    pub fn assert_rdb_matches(&self) {
        self.assert_copied("the RDB", || {
            let copy = self.twin("");
            self.client().must("SAVE");
            fs::copy(self.path("dump.rdb"), copy.path("dump.rdb")).unwrap();
            Contents::of(&copy.started())
        });
    }

    /// Not yet started. For a cluster node, it has the same slots but knows no other node.
    fn twin(&self, config: &str) -> Self {
        let config = format!("loadmodule {:?}\n{config}\n", library());
        if self.client().run("CLUSTER SAVECONFIG").is_error() {
            return Self::stopped(&config);
        }
        let twin = Self::stopped(&format!(
            "{config}cluster-enabled yes\ncluster-port {}\ncluster-allow-reads-when-down yes",
            free_port()
        ));
        let nodes = fs::read_to_string(self.path("nodes.conf")).unwrap();
        let myself = nodes.lines().find(|line| line.contains("myself")).unwrap();
        fs::write(twin.path("nodes.conf"), format!("{myself}\n")).unwrap();
        twin
    }
}
