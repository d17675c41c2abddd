//! `check`.

use super::{HOSTILE, HOSTILE_SHOWN, address, run};
use crate::harness::{Server, project_dir, released_libraries, wait_until};

#[test]
fn a_sound_deployment_passes_and_nothing_is_changed() {
    let primary =
        Server::with("maxmemory 1gb\nmaxmemory-policy allkeys-lru\ncacheguard.policies \"k: RATE 5\"");
    let _replica = primary.replica("cacheguard.policies \"k: rate 5\"");
    let mut client = primary.client();
    client.must("CACHE.BF.ADD ids 1; CACHE.BF.READY ids; CACHE.DENY ADD brief FOR 1h");
    let before = client.digest();
    run(&primary, "check")
        .expect(0, &["ok nodes", "ok policies", "ok gates", "ok leases", "Nodes checked: 2"]);
    assert_eq!(client.digest(), before);
}

#[test]
fn a_node_without_the_module_or_with_another_version() {
    let primary = Server::start();
    let older = primary.replica_loading(released_libraries()[0], "");
    let bare = Server::stopped(&format!("replicaof 127.0.0.1 {}", primary.port)).started();
    primary.wait_for_replica(&bare);
    let versions =
        format!("0.1.0 on {}; {} on {}", address(&older), env!("CARGO_PKG_VERSION"), address(&primary));
    run(&primary, "check")
        .expect(1, &[&format!("{} lacks the module", address(&bare)), "loadmodule", &versions]);
    run(&bare, "top --once --interval 0.05")
        .expect(1, &["nodes 3/3 up", "up, but the cacheguard module is not loaded"]);
}

#[test]
fn policies_and_denials_that_differ() {
    let primary = Server::start();
    let replica = primary.replica("cacheguard.policies \"k: RATE 6\"");
    primary.client().must("CACHE.POLICY SET k: RATE 5; CACHE.DENY ADD scraper");
    primary.client().call(&[b"CACHE.POLICY", b"SET", HOSTILE.as_bytes()]);
    let rates = format!("k: is RATE 5 on {}; RATE 6 on {}", address(&primary), address(&replica));
    let missing = format!("{HOSTILE_SHOWN} is missing on {}", address(&replica));
    run(&primary, "check")
        .expect(1, &[&rates, &missing, "elsewhere: scraper", "REPLACE --save", "Problems: 3"]);
    run(&primary, "check --skip Policies").expect(0, &[]);
}

#[test]
fn eviction_that_drops_leases_or_locks() {
    let server = Server::with("maxmemory-policy volatile-ttl");
    let mut client = server.client();
    run(&server, "check").expect(0, &["note eviction", "once maxmemory is set"]);
    client.must("CONFIG SET maxmemory 1gb");
    run(&server, "check").expect(1, &["volatile-ttl evicts leases first", "allkeys-lru"]);
    client.must("CONFIG SET maxmemory-policy allkeys-lru");
    run(&server, "check").expect(0, &["None has been taken since"]);
    client.must("LOCK.ACQUIRE job me EX 60");
    run(&server, "check").expect(1, &["allkeys-lru can evict a held lock", "noeviction"]);
}

#[test]
fn a_filter_that_is_not_ready_in_any_database() {
    let server = Server::start();
    server.client().must("DEBUG POPULATE 5000; CACHE.BF.ADD ids 1; SELECT 3; CACHE.BF.ADD seen 1");
    run(&server, "check").expect(1, &["pass every id: ids, seen", "CACHE.BF.READY"]);
    run(&server, "check --not-a-gate seen --not-a-gate ids").expect(0, &["ok gates"]);
}

#[test]
fn a_gate_that_is_missing_while_reads_ask_it() {
    let server = Server::start();
    let mut client = server.client();
    let mut miss = || client.must("DEL k; CACHE.GETORMARKIF k missing 1");
    miss();
    run(&server, "check --skip leases").expect(0, &["note gates", "none just now"]);
    std::thread::scope(|scope| {
        let check = scope.spawn(|| run(&server, "check --skip leases"));
        wait_until("the check ends", || !miss().is_error() && check.is_finished());
        check.join().unwrap().expect(1, &["are passing a gate that is missing"]);
    });
}

#[test]
fn leases_that_are_shorter_than_their_loads() {
    let server = Server::with("cacheguard.lease-ms 50\ncacheguard.policies k:");
    let mut client = server.client();
    let token = client.lease("k:1 LEASE 1m");
    client.let_pass(60);
    client.must(&format!("CACHE.SETJ k:1 v EX 60 TOKEN {token}"));
    run(&server, "check").expect(0, &["note leases", "Leases that ran out: 0"]);
    client.lease("k:2");
    client.wait_for_stat("leases_expired", 1);
    run(&server, "check")
        .expect(1, &["loads of k: take up to", "the default lease is 50 ms", "CACHE.EXTEND"]);
    client.must("CONFIG SET cacheguard.lease-ms 600000");
    run(&server, "check").expect(1, &["1 of 2 leases of k: ran out"]);
}

#[test]
fn a_node_that_could_not_be_checked_is_a_problem_whatever_is_skipped() {
    let server = Server::with("user default on nopass ~* +@all -cache.stats");
    run(&server, "check --skip nodes").expect(1, &["could not be checked: NOPERM"]);
    run(&Server::stopped("").started(), "check --skip nodes").expect(1, &["Nodes checked: 0"]);
}

#[test]
fn leases_from_before_a_reset_count_as_granted_when_they_run_out() {
    let server = Server::start();
    let mut client = server.client();
    client.must("MULTI; CACHE.GETORMARK k LEASE 50ms; CACHE.RESETSTATS; EXEC");
    client.wait_for_stat("leases_expired", 1);
    run(&server, "check").expect(1, &["1 of 1 leases ran out"]);
}

#[test]
fn no_limit_at_all_and_a_prefix_that_looks_like_a_pattern() {
    let server = Server::start();
    run(&server, "policy set goods:* RATE 1").expect(2, &["no pattern"]);
    server.client().expect("CACHE.POLICY LIST", "[]");
    run(&server, "check").expect(0, &["no policy limits loads"]);
    server.client().must("CONFIG SET cacheguard.auto-limit yes");
    run(&server, "check").expect(0, &["ok policies"]);
    server.client().must("CACHE.POLICY SET goods:* RATE 1");
    run(&server, "check").expect(0, &["goods:* is no pattern"]);
}

#[test]
fn its_help_has_every_option_of_a_policy_and_its_manual_every_command() {
    let (server, read) = (Server::start(), |path| std::fs::read_to_string(project_dir().join(path)).unwrap());
    let page = read("docs/commands.md");
    let syntax =
        page.split_once("CACHE.POLICY SET prefix").unwrap().1.split_once("CACHE.POLICY DEL").unwrap().0;
    let options: Vec<_> = syntax.split(['[', ']']).map(str::trim).filter(|it| !it.is_empty()).collect();
    assert!(options.len() > 9);
    run(&server, "policy --help").expect(0, &options);
    let help = run(&server, "--help").printed;
    let commands =
        help.split_once("Commands:\n").unwrap().1.lines().map_while(|line| line.split_whitespace().next());
    for command in commands.filter(|it| *it != "help") {
        assert!(read("cli/cacheguard.1").contains(&format!(".B {command}\n")), "{command}");
    }
}
