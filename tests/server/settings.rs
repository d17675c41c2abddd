//! Settings in `redis.conf`, as `loadmodule` arguments and through `CONFIG`.

use std::fs;

use crate::harness::{Client, Server, library, project_dir};

fn setting(client: &mut Client, name: &str) -> String {
    client.run(&format!("CONFIG GET cacheguard.{name}")).list()[1].text()
}

fn all_settings(client: &mut Client) -> Vec<String> {
    let pairs = client.run("CONFIG GET cacheguard.*").list();
    let mut lines: Vec<_> = pairs.chunks(2).map(|pair| format!("{} {}", pair[0], pair[1])).collect();
    lines.sort();
    lines
}

#[test]
fn the_example_file_shows_every_setting_with_its_default() {
    let example = fs::read_to_string(project_dir().join("redis.conf.example")).unwrap();
    let lines: Vec<_> = example.lines().filter(|line| line.starts_with("cacheguard.")).collect();
    let defaults = all_settings(&mut Server::start().client());
    assert_eq!(lines.len(), defaults.len());
    assert_eq!(all_settings(&mut Server::with(&lines.join("\r\n")).client()), defaults);

    let samples: Vec<_> = example.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
    let server = Server::with(&samples.join("\n"));
    let lists = server.client().pipeline(["CACHE.POLICY LIST", "CACHE.DENY LIST"]);
    assert_eq!((lists[0].list().len(), lists[1].list().len()), (3, 2));
}

#[test]
fn redis_conf_wins_over_arguments_and_config_set_over_both() {
    let load =
        format!("loadmodule {:?} LEASE-MS 5000 null-ms 700 bf-max-bytes 1MB policies 'a: rate 1'", library());
    let mut server =
        Server::stopped(&format!("{load}\ncacheguard.null-ms 900\ncacheguard.jitter-percent 0")).started();
    let mut client = server.client();
    assert_eq!((client.read("a").ms, client.run("CACHE.SETNULL b").int()), (5000, 900));
    assert_eq!(setting(&mut client, "policies"), "a: RATE 1");
    client.must("CONFIG SET cacheguard.lease-ms 3000 cacheguard.null-ms 700; CACHE.POLICY DEL a:");
    assert_eq!(client.read("c").ms, 3000);

    let before = all_settings(&mut client);
    client.must("CONFIG REWRITE");
    server.restart();
    assert_eq!(all_settings(&mut server.client()), before);
}

#[test]
fn a_bad_setting_stops_start_up_with_a_message_that_names_it() {
    let cases = [
        (
            "\ncacheguard.policies \"goods: RATE 5; user: CONCURRENT many\"",
            "policy 'user:': CONCURRENT must be",
        ),
        ("\ncacheguard.policies \"goods: RATES 5\"", "policy 'goods:': unknown option 'RATES'"),
        ("\ncacheguard.bf-names maybe", "bf-names must be auto, yes or no"),
        ("\ncacheguard.lease-ms 0", "lease-ms"),
        (" lease-ms 5s", "\"lease-ms\" must be a number"),
        (" lease-ms", "needs a value"),
        (" lease 5000", "unknown setting 'lease'"),
    ];
    for (rest, message) in cases {
        let log = Server::stopped(&format!("loadmodule {:?}{rest}", library())).try_restart().unwrap_err();
        assert!(log.contains(message), "{rest}: {log}");
    }
}

#[test]
fn a_failed_module_load_leaves_the_server_working() {
    let server = Server::stopped("enable-module-command yes").started();
    let mut client = server.client();
    let mut load = |value: &[u8]| {
        client.call(&[b"MODULE", b"LOAD", library().as_os_str().as_encoded_bytes(), b"lease-ms", value])
    };
    assert!(load(b"never").is_error());
    assert!(!load(b"1234").is_error());
    assert!(load(b"99").is_error());
    assert_eq!(client.read("k").ms, 1234);
    client.expect_error("MODULE UNLOAD cacheguard", "data types");
}

#[test]
fn a_bad_config_set_changes_nothing() {
    let server = Server::with("cacheguard.policies \"a: RATE 1\"");
    let mut client = server.client();
    let reply = client.call(&[b"CONFIG", b"SET", b"cacheguard.policies", b"b: RATE 2; c: BURST"]);
    assert!(reply.to_string().contains("policy 'c:': BURST needs a value"), "{reply}");
    assert_eq!(setting(&mut client, "policies"), "a: RATE 1");
}

#[test]
fn any_bytes_survive_a_rewrite_and_add_no_line_to_info_or_the_log() {
    let mut server = Server::start();
    let mut client = server.client();
    let long = [b'\xfe'; 256];
    for text in
        [&b"a\r\nforged:1\r\n"[..], b"it's \"x\", y; z\\", b"\xff\0#", b"", b" ", b"%s%n", b"RATE", &long]
    {
        assert!(!client.call(&[b"CACHE.POLICY", b"SET", text, b"FALLBACK", &text.repeat(256)]).is_error());
        assert!(!client.call(&[b"CACHE.DENY", b"ADD", text]).is_error());
        assert!(!client.call(&[b"CACHE.GETORMARKIF", &[text, b"k"].concat(), text, b"1"]).is_error());
    }
    let forges = |text: String| text.lines().any(|line| line.starts_with("forged"));
    assert!(!forges(client.run("INFO everything").text()) && !forges(server.log()));
    assert!(server.log().contains(r"the gate 'a\r\nforged:1\r\n' is missing"));

    let lists =
        |server: &Server| server.client_speaking(2).pipeline(["CACHE.POLICY LIST", "CACHE.DENY LIST"]);
    let before = lists(&server);
    client.must("CACHE.DENY ADD brief FOR 1h");
    for _ in 0..2 {
        server.client().must("CONFIG REWRITE; CONFIG REWRITE");
        server.restart();
        assert!(lists(&server) == before);
    }
}

#[test]
fn a_failed_load_leaves_no_setting_behind_for_the_next() {
    let server = Server::stopped("enable-module-command yes").started();
    let mut client = server.client();
    let call = |client: &mut Client, rest: &str| {
        let words: Vec<_> = rest.split_whitespace().map(str::as_bytes).collect();
        client.call(&[&[b"MODULE", b"LOADEX", library().as_os_str().as_encoded_bytes()][..], &words].concat())
    };
    let options =
        "CONFIG cacheguard.lease-ms 77 CONFIG cacheguard.policies a CONFIG cacheguard.bf-names maybe";
    assert!(call(&mut client, options).is_error());
    assert!(!call(&mut client, "").is_error());
    assert_eq!(all_settings(&mut client), all_settings(&mut Server::start().client()));
}
