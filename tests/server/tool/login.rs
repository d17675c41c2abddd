//! Passwords, users and TLS.

use std::fs;
use std::io::{self, Write};
use std::net::{Shutdown, TcpListener};
use std::path::Path;
use std::process::Command;
use std::thread;

use tempfile::TempDir;

use super::{Run, address, command};
use crate::harness::{Client, Sentinel, Server, free_port, project_dir, wait_until};

const PASSWORD: &str = "s3cr3t/p@ss";

fn run_secretly(url: &str, words: &str, password: &str) -> Run {
    let run = Run::of(command(url, words).env("CACHEGUARD_PASSWORD", password));
    assert!(!run.printed.contains("s3cr3t"), "{}", run.printed);
    run
}

#[test]
fn the_password_comes_from_the_url_or_the_environment_and_is_never_printed() {
    let server = Server::with(&format!("requirepass {PASSWORD}"));
    let (host, url) = (address(&server), format!("redis://:s3cr3t%2Fp%40ss@{}", address(&server)));
    run_secretly(&url, "check", "").expect(0, &["Problems: 0"]);
    run_secretly(&host, "check", &format!("{PASSWORD}\r\n")).expect(0, &["Problems: 0"]);
    run_secretly(&host, "check", "").expect(2, &["CACHEGUARD_PASSWORD"]);
    run_secretly(&host, "check", "s3cr3t-but-wrong").expect(2, &["WRONGPASS"]);
    for mistaken in [format!("redis://:{PASSWORD}@{host}"), format!("http://:s3cr3t@{host}")] {
        run_secretly(&mistaken, "check", "").expect(2, &["%2F"]);
    }
    for misplaced in [
        url.clone(),
        format!("top {url}"),
        format!("top --interval {url}"),
        format!("exporter --listen {url}"),
        format!("exporter --listen redis://:s3cr3t\"@{host}"),
        format!("policy set k: {url}"),
    ] {
        run_secretly(&host, &misplaced, "").expect(2, &["***"]);
    }
    assert!(!Run::of(command(&host, "top --help").env("CACHEGUARD_URL", &url)).printed.contains("s3cr3t"));
    // Its error would quote the arguments.
    let without_auth = Server::with("rename-command AUTH \"\"");
    run_secretly(&address(&without_auth), "check", PASSWORD).expect(2, &["refused AUTH"]);
}

#[test]
fn a_server_that_is_full_is_not_taken_for_one_without_a_password() {
    let server = Server::start();
    let mut only = server.client();
    only.must("CONFIG SET maxclients 1");
    let run = run_secretly(&address(&server), "check", PASSWORD).expect(2, &[]);
    assert!(!run.printed.contains("password"), "{}", run.printed);
}

#[test]
fn protected_mode_is_named_with_or_without_a_password() {
    for password in ["", PASSWORD] {
        // A real server never refuses loopback.
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let refuser = thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            stream.write_all(b"-DENIED Redis is running in protected mode\r\n").unwrap();
            stream.shutdown(Shutdown::Write).unwrap();
            io::copy(&mut stream, &mut io::sink())
        });
        run_secretly(&host, "check", password).expect(2, &["DENIED", "protected mode"]);
        assert!(refuser.join().unwrap().unwrap() > 0);
    }
}

#[test]
fn the_users_in_the_docs_can_do_what_the_docs_say() {
    let page = fs::read_to_string(project_dir().join("docs/tool.md")).unwrap();
    let users: Vec<_> = page.lines().filter(|line| line.starts_with("user ")).collect();
    let server = Server::with(&users.join("\n"));
    server.client().must("CACHE.BF.ADD f x; CACHE.BF.READY f; SELECT 1; SET k v");
    let run_as =
        |user, words| run_secretly(&address(&server), &format!("{words} --user {user}"), "change-me");
    for words in ["top --once --interval 0.05", "check", "policy list", "deny list"] {
        run_as("watcher", words).expect(0, &[]);
    }
    for words in ["policy set k: --save", "policy del k:", "deny add x", "deny del x"] {
        run_as("watcher", words).expect(1, &["failed: NOPERM"]);
        run_as("operator", words).expect(0, &["done"]);
    }
}

#[test]
fn a_sentinel_may_have_no_password_or_one_of_its_own() {
    let primary = Server::start();
    let replica = primary.replica("");
    let sentinel = Sentinel::watching(&primary);
    for server in [&primary, &replica] {
        server.client().must(&format!("CONFIG SET requirepass {PASSWORD}"));
    }
    let url = format!("127.0.0.1:{}", sentinel.port);
    run_secretly(&url, "check", PASSWORD).expect(0, &["Nodes checked: 2"]);
    Client::connect(sentinel.port, 2).must("ACL SETUSER default >own");
    let mut check = command(&url, "check");
    Run::of(check.env("CACHEGUARD_PASSWORD", PASSWORD)).expect(2, &["WRONGPASS"]);
    Run::of(check.env("CACHEGUARD_SENTINEL_PASSWORD", "wrong")).expect(2, &["CACHEGUARD_SENTINEL_PASSWORD"]);
    Run::of(check.env("CACHEGUARD_SENTINEL_PASSWORD", "own")).expect(0, &["Nodes checked: 2"]);
}

/// The paths of a new certificate for 127.0.0.1, which signs itself, and of its key.
pub fn certificate(folder: &Path) -> [String; 2] {
    let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out cert
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    // OpenSSL's own config would mark it as an authority's, which a server may not use.
    fs::write(folder.join("config"), "[req]\ndistinguished_name=name\n[name]").unwrap();
    let mut openssl = Command::new("openssl");
    openssl.args(request.split_whitespace()).args(["-config", "config"]).current_dir(folder);
    assert!(openssl.output().unwrap().status.success());
    ["cert", "key"].map(|name| folder.join(name).display().to_string())
}

#[test]
fn tls_reaches_every_node_and_checks_its_certificate() {
    let folder = TempDir::new().unwrap();
    let [cert, key] = certificate(folder.path());
    let ports = [free_port(), free_port()];
    let tls = |port| {
        format!(
            "tls-port {port}\ntls-cert-file {cert}\ntls-key-file {key}\ntls-ca-cert-file {cert}\ntls-replication yes"
        )
    };
    let _primary = Server::with(&tls(ports[0]));
    let replica = Server::with(&format!("{}\nreplicaof 127.0.0.1 {}", tls(ports[1]), ports[0]));
    wait_until("the replica is linked", || replica.client().info("master_link_status") == "up");

    let url = format!("rediss://127.0.0.1:{}", ports[0]);
    let check = |url: &str, options: &str| {
        Run::of(&mut command(url, &format!("check --cert {cert} --key {key}{options}")))
    };
    check(&url, &format!(" --cacert {cert}")).expect(0, &["Nodes checked: 2"]);
    check(&url, "").expect(2, &["certificate"]);
    check(&url.replace("rediss", "redis"), "").expect(2, &["rediss://"]);
}

#[test]
fn a_certificate_that_signs_itself_is_trusted_if_it_is_the_one_that_was_given() {
    let folder = TempDir::new().unwrap();
    let [cert, other] = ["cert", "other"].map(|name| {
        let request =
            format!("req -x509 -newkey rsa:2048 -nodes -subj /CN=redis -keyout {name}.key -out {name}");
        assert!(
            Command::new("openssl")
                .args(request.split(' '))
                .current_dir(&folder)
                .output()
                .unwrap()
                .status
                .success()
        );
        folder.path().join(name).display().to_string()
    });
    let port = free_port();
    let _server = Server::with(&format!(
        "tls-port {port}\ntls-cert-file {cert}\ntls-key-file {cert}.key\ntls-auth-clients no"
    ));
    let check = |trusted| {
        Run::of(&mut command(&format!("rediss://127.0.0.1:{port}"), &format!("check --cacert {trusted}")))
    };
    check(&cert).expect(0, &["Nodes checked: 1"]);
    check(&other).expect(2, &["certificate"]);
}

#[test]
fn a_sidecar_keeps_to_its_own_node() {
    let primary = Server::with("unixsocket socket");
    let replica = primary.replica("");
    let socket = primary.path("socket").display().to_string();
    Run::of(&mut command(&address(&replica), "check --alone")).expect(0, &["Nodes checked: 1"]);
    for url in [socket.clone(), format!("unix://{socket}")] {
        Run::of(&mut command(&url, "policy set k: RATE 1")).expect(0, &[&format!("{socket} primary done")]);
    }
    replica.client().expect("CACHE.POLICY LIST", "[]");
}
