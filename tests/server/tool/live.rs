//! The live view, in a real terminal.

use std::process::Command;

use tempfile::TempDir;

use super::{HOSTILE, address};
use crate::harness::{Server, tool, wait_until};

/// A tmux of its own, which dropping it ends.
struct Terminal(TempDir);

impl Terminal {
    fn running(script: &str) -> Self {
        let terminal = Self(TempDir::new().unwrap());
        terminal.tmux(&["new-session", "-d", "-x", "140", "-y", "36", "sh", "-c", script]);
        terminal
    }

    fn tmux(&self, words: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        tmux.env("LC_ALL", "C.UTF-8").args(["-u", "-f", "/dev/null", "-S"]).arg(self.0.path().join("socket"));
        String::from_utf8(tmux.args(words).output().unwrap().stdout).unwrap()
    }

    fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        wait_until(&format!("the screen shows {text}"), || self.screen().contains(text));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.screen());
        }
        self.tmux(&["kill-server"]);
    }
}

fn watching(server: &Server) -> Terminal {
    let top = format!("{:?} top --interval 0.1 --timeout 60 --url {}", tool(), address(server));
    Terminal::running(&format!(
        "before=$(stty -g); {top}; echo ended $? $([ $before = $(stty -g) ] && echo restored); cat"
    ))
}

#[test]
fn it_follows_the_nodes_takes_keys_and_fits_any_size() {
    let primary = Server::start();
    let mut replica = primary.replica("");
    let mut client = primary.client();
    client.must_all((10..40).map(|number| format!("CACHE.POLICY SET p{number}: CONCURRENT {number}")));
    client.call(&[b"CACHE.GETORMARK", b"p10:cold", b"LEASE", b"9m", b"CALLER", HOSTILE.as_bytes()]);
    client.must("SET hot v; SET churned v; CACHE.INVALIDATE churned");
    let terminal = watching(&primary);
    for text in ["nodes 2/2 up", "1/10", "1-6 of 30", r"é\u{1b}[2J", "p10:cold"] {
        terminal.wait_for(text);
    }
    wait_until("the chart shows hits", || {
        client.must("CACHE.GET hot");
        let screen = terminal.screen();
        screen.contains("Hit ratio 100.0%") && screen.contains('█')
    });
    terminal.tmux(&["send-keys", "Down", "Tab", "Tab"]);
    for text in ["2-7 of 30", "Most invalidations", "churned"] {
        terminal.wait_for(text);
    }
    replica.kill();
    terminal.wait_for("nodes 1/2 up");
    for (width, height, text) in [("12", "3", "nodes 1/2"), ("80", "24", "down: ")] {
        terminal.tmux(&["resize-window", "-x", width, "-y", height]);
        terminal.wait_for(text);
    }
    terminal.tmux(&["send-keys", "q"]);
    terminal.wait_for("ended 0 restored");
    assert!(!terminal.screen().contains("Hot keys"));
}

#[test]
fn it_ends_at_once_while_a_node_is_silent() {
    let server = Server::start();
    let terminal = watching(&server);
    terminal.wait_for("nodes 1/1 up");
    server.signal("STOP");
    terminal.tmux(&["send-keys", "C-c"]);
    terminal.wait_for("ended 0 restored");
}

#[test]
fn it_ends_when_its_terminal_closes() {
    let server = Server::start();
    for hang_up in ["-", "''"] {
        let top = format!("{:?} top --interval 0.1 --timeout 60 --url {}", tool(), address(&server));
        let terminal = Terminal::running(&format!("trap {hang_up} HUP; exec {top}"));
        terminal.wait_for("nodes 1/1 up");
        drop(terminal);
        let mut client = server.client();
        wait_until("its connection has closed", || client.info("connected_clients") == "1");
    }
}
