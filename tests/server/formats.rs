//! What a release stored opens whole in every later one; what is damaged or newer is refused.
//!
//! Never change a file in `tests/fixtures`. A new format version gets a folder of its own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::filters::count_true;
use crate::harness::{Client, Server, library, project_dir, redis_cli};

/// Of entries. Filters and settings have only the first.
const VERSIONS: [u8; 4] = [1, 2, 3, 4];

fn fixture(version: u8, name: &str) -> PathBuf {
    project_dir().join(format!("tests/fixtures/format-{version}/{name}"))
}

/// A server that starts from a fixture, saved under the name that it looks for.
fn started_from(fixture: PathBuf, saved_as: &str, config: &str) -> Server {
    let server = Server::stopped(&format!("loadmodule {:?}\n{config}", library()));
    fs::copy(fixture, server.path(saved_as)).unwrap();
    server.started()
}

fn fed_with(commands: PathBuf) -> Server {
    let (server, mut cli) = (Server::start(), Command::new(redis_cli()));
    cli.args(["-p", &server.port.to_string(), "--pipe"]).stdin(fs::File::open(commands).unwrap());
    assert!(cli.output().unwrap().status.success());
    server
}

fn check_filter(client: &mut Client) {
    assert_eq!(count_true(client, "CACHE.BF.MEXISTS filter", 0..1000), 1000);
    // It was stored with a mark.
    client.expect("CACHE.BF.ISREADY filter", "0");
    client.must("CACHE.BF.READY filter");
    client.expect("CACHE.GETORMARKIF row filter made-up", "[null, nil, nil, 0]");
}

fn check_format_1(client: &mut Client) {
    let seen =
        ["fresh", "stale", "null", "backoff"].map(|key| client.run(&format!("CACHE.GET {key}")).read());
    assert_eq!(seen.map(|read| read.summary()), ["hit new", "stale old", "null", "miss"]);
    assert_eq!(client.read("backoff").status, "shed");
    client.expect("GET lock", "owner");
    check_filter(client);
}

/// These were written by a server whose clock was a hundred years ahead, so that their passes and lags last.
fn check_format_2(client: &mut Client) {
    let states = ["passing", "extended", "backoff"]
        .map(|key| client.run(&format!("CACHE.INSPECT {key}")).field("state").text());
    assert_eq!(states, ["passing", "passing", "backoff"]);
    let lags =
        ["lag", "lagging-value", "lagging-lease"].map(|key| client.run(&format!("CACHE.INSPECT {key}")));
    assert_eq!(lags.each_ref().map(|seen| seen.field("state").text()), ["absent", "fresh", "stale"]);
    assert!(lags.iter().all(|seen| seen.field("lag_ms").int() > 0));
    assert_eq!(lags[1].field("stale_ms").int(), 60_000);
}

/// Written like those, and before the sweep had reached `removed` and `unswept`.
fn check_format_3(client: &mut Client) {
    let seen = ["value", "null", "refreshing", "lagging", "unswept", "removed"].map(|key| {
        let key = client.run(&format!("CACHE.INSPECT {key}"));
        format!("{} {}", key.field("state"), key.field("tags"))
    });
    assert_eq!(seen, ["fresh [a, b]", "null [a]", "fresh [r]", "fresh [l]", "stale [s]", "absent []"]);
    assert!(client.run("CACHE.INSPECT lagging").field("lag_ms").int() > 0);
    client.wait_for_stat("tagged_keys", 5);
    client.wait_for_stat("tags_unswept", 0);
    client.expect("CACHE.INVALIDATETAG a", "2");
}

/// Written like those.
fn check_format_4(client: &mut Client) {
    let seen = ["changing", "filled", "suspect", "hedged"].map(|key| {
        let key = client.run(&format!("CACHE.INSPECT {key}"));
        format!("{} {} {}", key.field("state"), key.field("changes"), key.field("tags"))
    });
    assert_eq!(seen, ["absent 2 []", "fresh 1 [t]", "fresh 0 []", "loading 0 []"]);
    assert_ne!(client.run("CACHE.EXPIREJ suspect PERSIST").int(), -1);
    let change = fs::read_to_string(fixture(4, "change.txt")).unwrap();
    client.expect(&format!("CACHE.CHANGED closed {change}"), "1");
}

fn check_data(version: u8, server: Server) {
    let client = &mut server.client();
    [check_format_1, check_format_2, check_format_3, check_format_4][usize::from(version) - 1](client);
    for line in fs::read_to_string(fixture(version, "expiries.txt")).unwrap().lines() {
        let (key, time) = line.split_once(' ').unwrap();
        assert_eq!(client.run_on_key(&format!("PEXPIRETIME {key}")).to_string(), time, "{key}");
    }
    // The first fixtures were written with this setting, so that their tokens never stop filling.
    client.must("CONFIG SET cacheguard.late-fill-ms 1000000000000000");
    for line in fs::read_to_string(fixture(version, "tokens.txt")).unwrap().lines() {
        let (key, token) = line.split_once(' ').unwrap();
        assert!(!client.must(&format!("CACHE.SETJ {key} v PERSIST TOKEN {token}")).is_nil(), "{key}");
    }
}

#[test]
fn an_rdb_of_each_format_loads() {
    for version in VERSIONS {
        check_data(version, started_from(fixture(version, "dump.rdb"), "dump.rdb", ""));
    }
}

#[test]
fn an_aof_of_each_format_loads_as_logged_and_as_rewritten() {
    for version in VERSIONS {
        for name in ["logged.aof", "rewritten.aof"] {
            check_data(version, started_from(fixture(version, name), "appendonly.aof", "appendonly yes"));
        }
    }
}

#[test]
fn dump_and_scandump_payloads_of_each_format_load() {
    for version in VERSIONS {
        check_data(version, fed_with(fixture(version, "restore.resp")));
    }
    check_filter(&mut fed_with(fixture(1, "loadchunk.resp")).client());
}

#[test]
fn a_rewritten_config_of_format_1_loads() {
    let server = Server::with(&fs::read_to_string(fixture(1, "rewritten.conf")).unwrap());
    let mut client = server.client();
    client.expect(
        "CACHE.POLICY LIST",
        "[[prefix, , callerrate, 50], [prefix, flag:, noload, 1], \
         [prefix, goods:, rate, 1000, burst, 20, concurrent, 8, idrange, [-1, 99], fallback, it's \"out\";\n\u{fffd}]]",
    );
    client.expect("CACHE.DENY LIST", "[[203.0.113.7, -1], [a, b, -1]]");
    assert_eq!(client.read("k").ms, 5000);
}

/// `DUMP` payloads of each kind of entry and of a filter, which `RESTORE` will take without a checksum.
fn payloads(client: &mut Client) -> Vec<Vec<u8>> {
    client.must("DEBUG SET-SKIP-CHECKSUM-VALIDATION 1; CONFIG SET rdbcompression no");
    client.must(
        "CACHE.SETNULL a; CACHE.GETORMARK b; SET c v EX 500; CACHE.GETORMARK c REFRESH 1h; CACHE.BF.ADD d x;
         CACHE.SETJ e v EX 500 TAGS 2 one two",
    );
    ["a", "b", "c", "d", "e"].map(|key| client.run(&format!("DUMP {key}")).bytes().to_vec()).into()
}

/// The type's id comes first in a payload, and ends in the format version.
const ID_END: usize = 10;
const FOOTER: usize = 10;

#[test]
fn a_truncated_or_newer_payload_is_an_error() {
    let server = Server::start();
    let mut client = server.client();
    for payload in payloads(&mut client) {
        let (body, footer) = payload.split_at(payload.len() - FOOTER);
        let mut newer = payload.clone();
        newer[ID_END - 1] += 1;
        // The server reads on into the footer, so the last few cuts only replace bytes.
        let truncated =
            (ID_END..body.len().saturating_sub(FOOTER + 1)).map(|length| [&body[..length], footer].concat());
        for damaged in truncated.chain([newer]) {
            assert!(client.call(&[b"RESTORE", b"k", b"0", &damaged]).is_error());
        }
        assert!(!client.call(&[b"RESTORE", b"k", b"0", &payload]).is_error());
        client.must("DEL k");
    }
    assert!(server.log().contains("format version 2, which needs a newer cacheguard"));
}

#[test]
fn the_removal_script_leaves_data_that_loads_without_the_module() {
    let mut server = Server::with("appendonly yes\nappendfsync always");
    let mut client = server.client();
    for db in [0, 12] {
        client.must(&format!(
            "SELECT {db}; CACHE.SETJ value v EX 500; LOCK.ACQUIRE lock me EX 500; RPUSH list x"
        ));
        client.must_all((0..3000).map(|id| format!("CACHE.SETNULL null:{id}")));
        client
            .must("CACHE.BF.ADD filter x; CACHE.SETJ stale v EX 9 STALE forever; CACHE.SETNULL expired PX 1");
        for key in [&b"odd \"key\"\n\xff\\"[..], b"", b"1) \"x"] {
            assert_eq!(client.call(&[b"CACHE.GETORMARK", key]).read().status, "lease");
        }
    }
    let mut script = Command::new(project_dir().join("scripts/remove-keys.sh"));
    let output =
        script.env("REDIS_CLI", redis_cli()).args(["-p", &server.port.to_string()]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    client.rewrite_aof();
    let digest = client.must("SAVE; DEBUG DIGEST").text();
    for config in ["appendonly yes", "appendonly no"] {
        server.configure(config);
        server.restart();
        let mut client = server.client();
        assert_eq!((client.digest(), client.run("DBSIZE").int()), (digest.clone(), 3));
    }
}
