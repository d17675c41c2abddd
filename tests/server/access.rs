//! ACLs, and what the server tells clients about the commands.

use std::fs;

use crate::harness::{Client, Server, project_dir};

fn user(server: &Server, rules: &str) -> Client {
    let mut client = server.client();
    client.must(&format!("ACL SETUSER tested reset on nopass {rules}; AUTH tested any"));
    client
}

const ADMINISTRATION: [&str; 5] =
    ["CACHE.POLICY SET p", "CACHE.POLICY DEL p", "CACHE.DENY ADD x", "CACHE.DENY DEL x", "CACHE.RESETSTATS"];

#[test]
fn the_documented_application_user_can_do_its_work_and_no_more() {
    let page = fs::read_to_string(project_dir().join("docs/operations.md")).unwrap();
    let rule = page.lines().find(|line| line.starts_with("user app ")).unwrap();
    let server = Server::with(rule);
    let mut client = server.client();
    client.must("AUTH app change-me");
    let token = client.lease("goods:1");
    client.must(&format!(
        "CACHE.EXTEND goods:1 {token} 1s; CACHE.ABORT goods:1 {token}; CACHE.SETJ goods:1 v EX 9; CACHE.GET goods:1;
         CACHE.EXPIREJ goods:1 EX 9; CACHE.INSPECT goods:1; CACHE.INVALIDATE goods:1; CACHE.SETNULL goods:1;
         CACHE.BF.ADD goods:ids 2; CACHE.BF.MADD goods:ids 3; CACHE.BF.ISREADY goods:ids; CACHE.GETORMARKIF goods:2 goods:ids 2;
         CACHE.CHANGING goods:3 1s; CACHE.VOID goods:*; CACHE.GATE goods:ids 2;
         LOCK.ACQUIRE lock:a me EX 9; LOCK.EXTEND lock:a me EX 9; LOCK.INFO lock:a; LOCK.RELEASE lock:a me"
    ));
    for command in
        ADMINISTRATION.into_iter().chain(["CACHE.TOP hits", "CACHE.GETORMARK secret", "CLIENT PAUSE 1"])
    {
        client.expect_error(command, "NOPERM");
    }
}

#[test]
fn key_patterns_cover_every_key_and_its_use() {
    let server = Server::start();
    let mut client = user(&server, "+@all ~own:* %R~readable:* %W~writable:*");
    client
        .must("CACHE.GETORMARKIF own:1 readable:gate 1; CACHE.GET readable:1; CACHE.SETJ writable:1 v EX 9");
    let refused = [
        "CACHE.GETORMARKIF own:1 secret 1",
        "CACHE.GETORMARKIF secret own:gate 1",
        "CACHE.GETORMARK readable:1",
        "CACHE.GETORMARK writable:1",
        "CACHE.GET writable:1",
        "CACHE.INVALIDATE readable:1",
        "CACHE.CHANGING readable:1 1s",
        "CACHE.VOID *",
        "CACHE.GATE writable:1 1",
        "CACHE.BF.BUILD readable:gate BITMAP",
        "CACHE.BF.ADD readable:gate 1",
        "LOCK.INFO writable:1",
        "LOCK.RELEASE readable:1 me",
    ];
    refused.iter().for_each(|command| client.expect_error(command, "NOPERM"));
}

#[test]
fn categories_apply_where_the_server_has_them_for_modules() {
    let server = Server::start();
    if server.client().version() == (7, 0) {
        return user(&server, "+@read ~*").expect_error("CACHE.GET k", "NOPERM");
    }
    let mut reader = user(&server, "+@read ~*");
    reader.must("CACHE.GET k; CACHE.INSPECT k; LOCK.INFO k; CACHE.BF.EXISTS k x");
    ["CACHE.GETORMARK k", "LOCK.RELEASE k me"]
        .iter()
        .for_each(|command| reader.expect_error(command, "NOPERM"));
    let mut application = user(&server, "+@all -@admin ~*");
    application.must("CACHE.GETORMARK k; CACHE.STATS");
    ADMINISTRATION.iter().for_each(|command| application.expect_error(command, "NOPERM"));
}

#[test]
fn a_limited_users_waiters_are_granted_like_any_other() {
    let server = Server::start();
    let mut client = server.client();
    client.must("CACHE.GETORMARK k LEASE 9m");
    let limited = user(&server, "+cache.getormark +client|id ~k");
    let mut waiter = server.blocked(limited, "CACHE.GETORMARK k BLOCK 0");
    client.must("ACL SETUSER default -@all +del +acl|log +shutdown; DEL k");
    assert_eq!(waiter.receive().read().status, "lease");
    client.expect("ACL LOG", "[]");
}

#[test]
fn replication_commands_are_refused_to_clients() {
    let server = Server::start();
    let replica = server.replica("replica-read-only no");
    for mut client in [server.client(), replica.client()] {
        for command in [
            "CACHE.SYNC k x",
            "CACHE.SYNCPLAIN k",
            "CACHE.SYNCTAG t 1 1 0 0",
            "LOCK.SYNC k me 1 1",
            "CACHE.PROBE",
            "CACHE.PROBEKEY k",
        ] {
            client.expect_error(command, "internal");
            let script = format!("return redis.call('{}')", command.replace(' ', "', '"));
            assert!(client.call(&[b"EVAL", script.as_bytes(), b"0"]).to_string().contains("internal"));
            assert!(client.must(&format!("MULTI; {command}; EXEC")).to_string().contains("internal"));
        }
    }
}

#[test]
fn every_command_has_docs_and_fixed_keys() {
    let server = Server::start();
    let mut client = server.client();
    let reference = ["commands", "details", "filters"]
        .map(|page| fs::read_to_string(project_dir().join(format!("docs/{page}.md"))));
    let reference = reference.map(Result::unwrap).concat();
    let names = client.run("COMMAND LIST FILTERBY MODULE cacheguard").list();
    assert!(names.len() > 30);
    for name in names
        .iter()
        .map(|name| name.text())
        .filter(|name| !name.starts_with("bf.") && !name.starts_with("cache.plain|"))
    {
        assert!(!client.run(&format!("COMMAND DOCS {name}")).field(&name).field("summary").text().is_empty());
        let flags = client.run(&format!("COMMAND INFO {name}")).list()[0].list()[2].to_string();
        assert!(!flags.contains("movablekeys"), "{name}");
        let is_administration =
            ADMINISTRATION.iter().any(|it| it.starts_with(&name.to_uppercase().replace('|', " ")));
        assert!(
            flags.contains("admin") == is_administration || ["cache.policy", "cache.deny"].contains(&&*name),
            "{name}"
        );
        assert!(reference.contains(&name.to_uppercase().replace('|', " ")), "{name} is not in the docs");
    }
    client.expect("COMMAND GETKEYS CACHE.GETORMARKIF key gate item CALLER gate", "[key, gate]");
}
