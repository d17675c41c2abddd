//! Nobody gains or loses a permission.

use crate::harness::Server;

const ATTEMPTS: [&str; 7] = [
    "GET k",
    "DEL k",
    "APPEND k x",
    "GET other",
    "CACHE.PLAIN GET k",
    "CACHE.PLAIN DEL other",
    "CACHE.HELLO",
];

#[test]
fn a_client_that_has_not_logged_in_gets_nothing() {
    for lock_out in ["CONFIG SET requirepass secret", "ACL SETUSER default off"] {
        let server = Server::start();
        let mut admin = server.client_speaking(2);
        admin.must(&format!("CACHE.SETJ k v EX 500 STALE 1h; SET other v; {lock_out}"));
        let before = admin.digest();
        // On Redis 7.0 one open transaction has every client's commands wrapped.
        admin.must("MULTI");
        let mut stranger = server.client_speaking(2);
        ATTEMPTS.iter().for_each(|command| stranger.expect_error(command, "NOAUTH"));
        assert_eq!(admin.must("GET k; EXEC").to_string(), "[v]");
        assert_eq!(admin.digest(), before);
        admin.must("ACL SETUSER default on nopass");
    }
}

#[test]
fn a_rule_for_the_plain_command_is_all_that_counts() {
    let server = Server::start();
    let mut admin = server.client();
    admin.must(
        "CACHE.SETJ k v EX 500 STALE 1h; CACHE.SETJ secret v EX 500 STALE 1h; CONFIG SET requirepass secret;
         ACL SETUSER reader on nopass ~k +get -cache.plain; ACL SETUSER wrapper on nopass ~* +cache.plain",
    );
    let before = admin.digest();
    let mut client = server.client_speaking(2);
    assert_eq!(client.must("AUTH reader any; CACHE.HELLO; GET k").text(), "v");
    for command in ["GET secret", "STRLEN k", "DEL k", "CACHE.PLAIN GET secret", "CACHE.PLAIN GETDEL k"] {
        client.expect_error(command, "NOPERM");
    }
    client.must("AUTH wrapper any");
    for command in ["GET k", "TTL k", "MGET k", "GETRANGE k 0 1", "UNLINK k", "EXPIRE k 1"] {
        client.expect_error(&format!("CACHE.PLAIN {command}"), "NOPERM");
    }
    assert!(admin.run("ACL LOG").to_string().contains("unlink"));
    assert_eq!(admin.digest(), before);
    admin.must("ACL SETUSER default nopass");
}

#[test]
fn a_user_of_some_databases_sees_the_entries_of_those_alone() {
    let server = Server::start();
    let mut admin = server.client();
    // Only Valkey has such users.
    if admin.run("ACL SETUSER confined on nopass ~* +@all db=3").is_error() {
        return;
    }
    admin.must("CACHE.SETJ k secret EX 500 STALE 1h; SELECT 3; CACHE.SETJ k v EX 500 STALE 1h");
    let mut client = server.client_speaking(2);
    client.must("AUTH confined any");
    for command in ["GET k", "MGET k", "DEL k", "GETRANGE k 0 1", "CACHE.PLAIN GET k"] {
        client.expect_error(command, "NOPERM");
    }
    assert_eq!(client.must("SELECT 3; APPEND k w; GET k").text(), "vw");
}

#[test]
fn a_read_stays_a_read_and_a_write_a_write() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.SETJ k v EX 500 STALE 1h");
    let mut read_only = |command: &str| {
        client
            .call(&[b"EVAL_RO", format!("return redis.call('{command}', 'k')").as_bytes(), b"0"])
            .to_string()
    };
    assert_eq!([read_only("GET"), read_only("BITCOUNT")], ["v", "5"]);
    assert!(read_only("DEL").contains("not allowed from read-only scripts"));
}

#[test]
fn each_wrapper_has_the_arity_keys_and_flags_of_its_plain_command() {
    let server = Server::start();
    let mut client = server.client_speaking(2);
    let names = client.run("COMMAND LIST FILTERBY PATTERN cache.plain|*").list();
    assert!(names.len() >= 39);
    for wrapper in names.iter().map(|name| name.text()) {
        let plain = &wrapper["cache.plain|".len()..];
        let [own, native] =
            [&*wrapper, plain].map(|name| client.run(&format!("COMMAND INFO {name}")).list()[0].list());
        let arity = native[1].int();
        assert_eq!(own[1].int(), arity + arity.signum(), "{plain}");
        for flag in ["write", "readonly", "denyoom"] {
            assert_eq!(
                own[2].to_string().contains(flag),
                native[2].to_string().contains(flag),
                "{plain} {flag}"
            );
        }
        let words =
            ["2", "b", "c", "d", "e", "f"][..if arity > 0 { arity as usize - 1 } else { 6 }].join(" ");
        let [own, native] =
            ["cache.plain ", ""].map(|front| client.run(&format!("COMMAND GETKEYS {front}{plain} {words}")));
        assert_eq!(own, native, "{plain}");
    }
}
