//! A fault in the module costs one request, and never the server or the order of a client's replies.

use crate::harness::{Server, panicking_library};

#[test]
fn a_panic_at_any_point_of_a_reply_leaves_exactly_one_whole_reply() {
    let server = Server::loading(panicking_library(), "");
    let expected = ["E", "[E, E, E]", "[[E], E, E]", "[[1], E, E]", "[[1], 2, E]", "[[1], 2, 3]"];
    for mut client in [server.client(), server.client()] {
        for (parts, expected) in expected.into_iter().enumerate() {
            let replies = client.pipeline([&format!("CACHE.PANIC {parts}"), "PING"]);
            let text =
                format!("{replies:?}").replace("ERR cacheguard failed; the server's log has the cause", "E");
            assert_eq!(text, format!("[{expected}, PONG]"));
        }
    }
    assert_eq!(server.log().matches("on request").count(), 12);
}

#[test]
fn after_a_panic_in_the_timer_the_other_waiters_are_still_served() {
    let server = Server::loading(panicking_library(), "");
    let mut client = server.client();
    client.lease("k LEASE 9m");
    for (fault, answer) in [("WAITER", "ERR cacheguard failed"), ("TIMER", "OK")] {
        let mut waiter = server.sender("CACHE.GETORMARK k BLOCK 1s");
        assert!(client.run(&format!("CACHE.PANIC {fault}")).to_string().starts_with(answer), "{fault}");
        assert_eq!(waiter.receive().read().status, "wait");
    }
    assert_eq!(server.log().matches("on request").count(), 2);
}
