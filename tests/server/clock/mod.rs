//! A wall clock that steps back. The step is an hour, so a wait that follows the clock is a hang.

use std::process::Command;

use crate::harness::{Client, Server, library, project_dir, wait_until};

/// Its clock steps at its first `SAVE`.
fn server() -> Server {
    let mut server = Server::stopped(&format!("loadmodule {:?}", library()));
    let (source, shim) = (project_dir().join("tests/server/clock/step_back.c"), server.path("step_back.so"));
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"]).args([&shim, &source]);
    assert!(compiler.status().unwrap().success());
    server.preload = Some(shim);
    server.started()
}

/// Valkey sees it a moment late.
fn wait_for_the_step(client: &mut Client, before: i64) {
    wait_until("the clock has stepped", || client.now_ms() < before - 3_000_000);
}

#[test]
fn a_step_while_the_timer_is_due_delays_no_waiter() {
    let server = server();
    let mut client = server.client();
    client.must("CACHE.GETORMARK k LEASE 9m");
    let mut woken = server.waiter("CACHE.GETORMARK k LEASE 9m BLOCK 0");
    let before = client.now_ms();
    client.must("DEL k; SAVE");
    wait_for_the_step(&mut client, before);
    assert_eq!(woken.receive().read().status, "lease");
    assert_eq!(client.read("k BLOCK 100ms").status, "wait");
}

#[test]
fn a_wait_that_began_before_a_step_ends_on_time() {
    let server = server();
    let mut client = server.client();
    client.must("CACHE.GETORMARK k LEASE 9m; SET lock holder");
    let [mut reader, mut locker] = ["CACHE.GETORMARK k BLOCK 1s", "LOCK.ACQUIRE lock me EX 9 BLOCK 1s"]
        .map(|command| server.sender(command));
    client.must("SAVE");
    assert_eq!(reader.receive().read().status, "wait");
    assert!(locker.receive().is_nil());
}

#[test]
fn after_a_step_an_earlier_token_is_suspect_and_stamps_and_later_tokens_are_exact() {
    let server = server();
    let mut client = server.client();
    let (token, before) = (client.lease("early LEASE 9m"), crate::suspects::stamp(&mut client, "any"));
    let time = client.now_ms();
    client.must("SAVE; DEL deleted");
    wait_for_the_step(&mut client, time);
    client.expect(&format!("CACHE.SETJ early v PERSIST TOKEN {token} AGE 0"), "100");
    client.expect(&format!("CACHE.SETJ deleted v PERSIST SINCE {before}"), "100");
    client.expect(&format!("CACHE.SETJ other v PERSIST SINCE {before}"), "-1");
    client.let_pass(200);
    let token = client.lease("deleted");
    client.expect(&format!("CACHE.SETJ deleted v PERSIST TOKEN {token} AGE 50"), "-1");
}
