//! Each release and this build, one after the other. An upgrade always works, and a rollback does while no newer
//! option is used.

use std::fs;
use std::path::Path;

use crate::filters::{count_true, load_chunk, scan_dump};
use crate::harness::{Chance, Client, Server, library, released_libraries};
use crate::history::{Workload, session};
use crate::replication::{write_what_the_first_release_can, write_what_the_last_release_can};

/// An upgrade from each release, and a rollback to it.
fn directions() -> impl Iterator<Item = (&'static Path, &'static Path)> {
    released_libraries().into_iter().flat_map(|release| [(release, library()), (library(), release)])
}

fn has_first_release(libraries: [&Path; 2]) -> bool {
    libraries.contains(&released_libraries()[0])
}

/// Replaces the library that the server loads at its next start.
fn install(server: &Server, library: &Path) {
    _ = fs::remove_file(server.path("module.so"));
    std::os::unix::fs::symlink(library, server.path("module.so")).unwrap();
}

fn started_with(library: &Path, config: &str) -> Server {
    let server = Server::stopped(&format!("loadmodule ./module.so null-ms 200000\n{config}"));
    install(&server, library);
    server.started()
}

/// What clients were given by one build, and bring to the other.
struct Promises {
    tokens: Vec<(&'static str, String)>,
    voided: String,
    fence: i64,
}

impl Promises {
    /// Also writes every kind of key that both libraries know.
    fn made_by(server: &Server, libraries: [&Path; 2]) -> Self {
        let mut client = server.client();
        client.must("CONFIG SET cacheguard.late-fill-ms 3600000");
        if has_first_release(libraries) {
            write_what_the_first_release_can(&mut client);
        } else {
            write_what_the_last_release_can(&mut client);
            client.must("CACHE.SETJ tagged v EX 500 TAGS 2 a b; CACHE.SETNULL tagged-null TAGS 1 a");
        }
        client.must("CACHE.SETJ windowed v EX 500 STALE 1h; CACHE.SETNULL null");
        client.must("CACHE.BF.RESERVE ids 1e-9 10; SET refreshed v EX 500; LOCK.ACQUIRE lock first EX 500");
        count_true(&mut client, "CACHE.BF.MADD ids", 0..1000);
        client.must("CACHE.BF.RESERVE gate 1e-12 10");

        let extended = client.lease("succeeded LEASE 9m");
        client.expect(&format!("CACHE.EXTEND succeeded {extended} 1ms"), "1");
        client.lease("succeeded LEASE 9m BLOCK 0");
        let voided = client.lease("promoted LEASE 9m");
        let [mut reader, mut locker] =
            ["CACHE.GETORMARK promoted LEASE 9m BLOCK 0", "LOCK.ACQUIRE lock second EX 500 BLOCK 0"]
                .map(|command| server.waiter(command));
        client.must("DEL promoted lock");
        let tokens = vec![
            ("succeeded", extended),
            ("promoted", reader.receive().read().token.unwrap()),
            ("refreshed", client.lease("refreshed REFRESH 1h LEASE 9m")),
        ];
        Self { tokens, voided, fence: locker.receive().int() }
    }

    fn assert_kept(&self, client: &mut Client) {
        client.must("CONFIG SET cacheguard.late-fill-ms 3600000");
        assert_eq!(client.read("promoted").status, "wait");
        if !client.run("CACHE.HELLO").is_error() {
            assert_eq!(format!("{:?}", client.pipeline(["GET windowed", "GET null"])), "[v, nil]");
        }
        client.expect(&format!("CACHE.SETJ promoted v PERSIST TOKEN {}", self.voided), "nil");
        for (key, token) in &self.tokens {
            client.expect(&format!("CACHE.SETJ {key} v PERSIST TOKEN {token}"), "-1");
        }
        client.expect("LOCK.ACQUIRE lock third EX 500", "nil");
        client.expect("LOCK.RELEASE lock second", "1");
        assert!(client.run("LOCK.ACQUIRE lock third EX 500").int() > self.fence);
        client.must("CACHE.BF.READY gate");
        client.expect("CACHE.GETORMARKIF ghost gate ghost", "[null, nil, nil, 0]");
        // An earlier release stores that mark, and this build doesn't.
        client.must("DEL gate");
        count_true(client, "CACHE.BF.MADD ids", 1000..5000);
        assert_eq!(count_true(client, "CACHE.BF.MEXISTS ids", 0..5000), 5000);
    }
}

#[test]
fn an_rdb_and_an_aof_open_whole() {
    const AOF: &str = "appendonly yes\nappendfsync always";
    type Save = fn(&mut Client);
    let ways: [(String, Save); 4] = [
        (String::new(), |client| drop(client.must("SAVE"))),
        (AOF.into(), |_| ()),
        (AOF.into(), Client::rewrite_aof),
        (format!("{AOF}\naof-use-rdb-preamble no"), Client::rewrite_aof),
    ];
    for (from, to) in directions() {
        for (config, save) in &ways {
            let mut server = started_with(from, config);
            let promises = Promises::made_by(&server, [from, to]);
            save(&mut server.client());
            let before = server.contents();
            install(&server, to);
            server.restart();
            assert_eq!(server.contents(), before, "{to:?} with {config}");
            promises.assert_kept(&mut server.client());
        }
    }
}

#[test]
fn dump_and_scandump_payloads_open_whole() {
    for (from, to) in directions() {
        let [source, target] = [from, to].map(|library| started_with(library, ""));
        let promises = Promises::made_by(&source, [from, to]);
        let (mut reader, mut writer) = (source.client(), target.client());
        for key in reader.run("KEYS *").list().iter().map(|key| key.text()).filter(|key| key != "ids") {
            let expires = reader.run_on_key(&format!("PEXPIRETIME {key}")).int().max(0).to_string();
            let dump = reader.run(&format!("DUMP {key}"));
            writer.call(&[b"RESTORE", key.as_bytes(), expires.as_bytes(), dump.bytes(), b"ABSTTL"]);
        }
        for chunk in scan_dump(&mut reader, "ids") {
            assert_eq!(load_chunk(&mut writer, "ids", &chunk), "OK");
        }
        assert_eq!(target.contents(), source.contents(), "{to:?}");
        promises.assert_kept(&mut writer);
    }
}

#[test]
fn a_mark_that_a_release_stored_or_replicated_is_ignored_and_its_items_stay() {
    for release in released_libraries() {
        let mut server = started_with(release, "appendonly yes\nappendfsync always");
        let streamed = server.replica("");
        server.client().must(
            "CACHE.BF.ADD gate real; CACHE.BF.READY gate; SETBIT bitmap 0 1;
             CACHE.BF.RESERVE full 1e-9 1 NONSCALING; CACHE.BF.READY full; CACHE.BF.MADD full a b",
        );
        let synced = server.replica("");
        server.wait_for_replica(&streamed);
        [&streamed, &synced].iter().for_each(|replica| drop(replica.client().must("REPLICAOF NO ONE")));
        install(&server, library());
        server.restart();
        for successor in [&server, &streamed, &synced] {
            let questions = [
                "CACHE.GATE gate lost",
                "CACHE.GATE bitmap 1",
                "CACHE.BF.EXISTS gate real",
                "CACHE.BF.EXISTS full a",
            ];
            assert_eq!(format!("{:?}", successor.client().pipeline(questions)), "[unready, unready, 1, 1]");
        }
    }
}

#[test]
fn a_rewritten_config_opens_whole() {
    for (from, to) in directions() {
        let mut server = started_with(from, "cacheguard.bf-names no");
        let mut client = server.client();
        client.must(
            "CONFIG SET cacheguard.lease-ms 77 cacheguard.bf-max-bytes 3mb; CACHE.DENY ADD it's;
             CACHE.POLICY SET a: RATE 9 BURST 3 CONCURRENT 2 CALLERRATE 1 IDRANGE -1 5; CACHE.POLICY SET b: NOLOAD",
        );
        client.call(&[b"CACHE.POLICY", b"SET", b"", b"FALLBACK", b"sold \"out\";\n\xff"]);
        let settings = |server: &Server| {
            let names = ["lease-ms", "null-ms", "bf-max-bytes", "bf-names", "policies", "deny-callers"];
            server.client_speaking(2).must_all(names.map(|name| format!("CONFIG GET cacheguard.{name}")))
        };
        let before = settings(&server);
        client.must("CONFIG REWRITE");
        install(&server, to);
        server.restart();
        assert_eq!(settings(&server), before, "{to:?}");
        assert_eq!(server.client().read("k").ms, 77);
    }
}

#[test]
fn a_replica_follows_and_takes_over_with_the_tokens_and_locks() {
    for (from, to) in directions() {
        let primary = started_with(from, "");
        let streamed = primary.replica_loading(to, "");
        let promises = Promises::made_by(&primary, [from, to]);
        let synced = primary.replica_loading(to, "");
        primary.assert_replica_matches(&streamed);
        primary.assert_replica_matches(&synced);

        synced.client().must("REPLICAOF NO ONE");
        promises.assert_kept(&mut synced.client());
        primary.client().must("FAILOVER");
        streamed.wait_for_replica(&primary);
        promises.assert_kept(&mut streamed.client());
        streamed.assert_replica_matches(&primary);
    }
}

#[test]
fn plain_commands_do_on_a_replica_what_they_did_on_a_primary_of_another_release() {
    let commands = [
        "EXPIRE k 9000",
        "PERSIST k",
        "SETNX k w",
        "SET k w XX",
        "SET k w KEEPTTL",
        "MSETNX k w",
        "APPEND k w",
    ];
    for (from, to) in directions() {
        let primary = started_with(from, "");
        let (replica, mut client) = (primary.replica_loading(to, ""), primary.client());
        for state in
            ["CACHE.SETJ k v EX 500 STALE 1h", "CACHE.SETNULL k", "SET k v; CACHE.INVALIDATE k SOFT 1h"]
        {
            for command in commands {
                client.must(state);
                client.run(command);
                primary.assert_replica_matches(&replica);
            }
        }
    }
}

#[test]
fn a_replica_follows_a_busy_primary() {
    for (from, to) in directions() {
        let primary = started_with(from, "");
        let replica = primary.replica_loading(to, "");
        let workload = Workload::of_released_options(&["a", "b", "c"]);
        workload.run(Chance::seeded(), || session(&primary), || workload.wait_for_progress(40));
        primary.assert_replica_matches(&replica);
    }
}

#[test]
fn the_first_release_refuses_a_key_that_is_passing_and_says_why() {
    let [source, target] = [library(), released_libraries()[0]].map(|library| started_with(library, ""));
    let mut client = source.client();
    let token = client.lease("k");
    let dump = client.must(&format!("CACHE.ABORT k {token} PASS 9m; DUMP k"));
    assert!(target.client().call(&[b"RESTORE", b"k", b"0", dump.bytes()]).is_error());
    assert!(target.log().contains("format version 2, which needs a newer cacheguard"));
}
