//! `policy` and `deny`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::{HOSTILE, HOSTILE_SHOWN, Run, address, command, run};
use crate::harness::Server;

#[test]
fn a_change_reaches_every_node_and_outlasts_a_restart_only_if_it_is_saved() {
    let primary = Server::start();
    let mut replica = primary.replica("");
    let results = |text| {
        [format!("{} primary {text}", address(&primary)), format!("{} replica {text}", address(&replica))]
    };
    let ([first, second], [none, _]) = (results("done, and saved"), results("it had none"));
    run(&replica, "policy SET k: rate 5 IDRANGE -9 9 LATENCY 1s CONCURRENT 2 --save")
        .expect(0, &[&first, &second]);
    run(&primary, "deny --save Add scraper").expect(0, &[&first, &second]);
    run(&primary, "policy set unsaved:").expect(0, &[]);
    run(&primary, "deny add brief FOR 1h").expect(0, &[]);
    run(&primary, "policy del missing:").expect(0, &[&none]);
    replica.restart();

    let policies = run(&replica, "policy list")
        .expect(0, &["replica k: RATE 5 CONCURRENT 2 IDRANGE -9 9 LATENCY 1000ms"]);
    assert_eq!(policies.printed.matches("unsaved:").count(), 1);
    run(&replica, "deny list").expect(0, &["primary brief FOR 3", "replica scraper"]);
    run(&replica, "deny del scraper").expect(0, &[]);
    replica.client().expect("CACHE.DENY LIST", "[]");
}

#[test]
fn each_node_has_its_own_result() {
    let primary = Server::with("rename-command CONFIG \"\"");
    let bare = Server::stopped(&format!("replicaof 127.0.0.1 {}", primary.port)).started();
    primary.wait_for_replica(&bare);
    let results =
        ["primary failed: done, but not saved: ERR", "replica failed: the cacheguard module is not loaded"];
    run(&primary, "policy set k: --save").expect(1, &results);
}

#[test]
fn a_mistake_changes_nothing() {
    let server = Server::start();
    run(&server, "policy set k: RATE fast --save").expect(1, &["failed: ERR", "RATE"]);
    run(&server, "policy set").expect(2, &["a prefix is missing"]);
    run(&server, "policy list --save").expect(2, &["list takes nothing"]);
    run(&server, "deny add x for 1h --save").expect(2, &["never saved"]);
    server.client().expect("CACHE.POLICY LIST", "[]");
    server.client().expect("CACHE.DENY LIST", "[]");
}

#[test]
fn any_bytes_go_to_the_server_and_come_back_as_text() {
    let server = Server::start();
    let url = address(&server);
    Run::of(command(&url, "policy set").args([HOSTILE, "FALLBACK", HOSTILE])).expect(0, &[]);
    Run::of(command(&url, "deny add").arg(OsStr::from_bytes(b"\xff\r"))).expect(0, &[]);
    assert_eq!(server.client().run("CACHE.POLICY LIST").list()[0].field("prefix").text(), HOSTILE);
    run(&server, "policy list").expect(0, &[&format!("{HOSTILE_SHOWN} FALLBACK '{HOSTILE_SHOWN}'")]);
    run(&server, "deny list").expect(0, &[r"primary \xff\r"]);
    Run::of(command(&url, "policy set k:").arg(HOSTILE)).expect(1, &["unknown option"]);
}
