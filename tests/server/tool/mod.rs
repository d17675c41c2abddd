//! The operator's tool, run as a program.

mod broadcast;
mod check;
mod discovery;
mod follow;
mod live;
mod login;
mod prometheus;
mod top;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::harness::{Client, Server, tool};

/// It would clear a terminal, end a label, begin a metric and turn text around.
const HOSTILE: &str = "é\x1b[2J\"\\\n}x 1\u{9b}\u{202e}";
const HOSTILE_SHOWN: &str = r#"é\u{1b}[2J"\\\n}x 1\u{9b}\u{202e}"#;

fn address(server: &Server) -> String {
    format!("127.0.0.1:{}", server.port)
}

/// Its words are split at spaces. No node is given up for dead just because the machine is busy.
fn command(url: &str, words: &str) -> Command {
    let mut command = Command::new(tool());
    command.env_clear().args(["--url", url]).args(words.split(' '));
    if !words.contains("--timeout") {
        command.arg("--timeout=60");
    }
    command
}

#[derive(Debug)]
struct Run {
    code: i32,
    /// Both streams.
    printed: String,
}

impl Run {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            !printed.contains(|it: char| it != '\n' && it.is_control() || it == '\u{202e}'),
            "{printed:?}"
        );
        Self { code: output.status.code().unwrap(), printed }
    }

    /// Each part is looked for with the columns' padding taken out.
    #[track_caller]
    fn expect(self, code: i32, parts: &[&str]) -> Self {
        let squeezed = self.printed.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        let missing = parts.iter().find(|part| !squeezed.contains(**part));
        assert_eq!((self.code, missing), (code, None), "{}", self.printed);
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.printed).expect(&self.printed)
    }
}

fn run(server: &Server, words: &str) -> Run {
    Run::of(&mut command(&address(server), words))
}

fn open_breaker(client: &mut Client, prefix: &str) {
    for number in 10..20 {
        let token = client.lease(&format!("{prefix}{number}"));
        client.must(&format!("CACHE.ABORT {prefix}{number} {token} RETRY 1s"));
    }
}

/// Dropping it ends the process.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        self.0.wait().unwrap();
    }
}

struct Exporter {
    address: String,
    _process: Running,
}

impl Exporter {
    fn start(url: &str, options: &str) -> Self {
        let mut command = command(url, format!("exporter --listen 0 {options}").trim_end());
        let mut process = Running(command.stdout(Stdio::piped()).spawn().unwrap());
        let line = BufReader::new(process.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { address: line.split('/').nth(2).unwrap().into(), _process: process }
    }

    fn metrics(&self) -> String {
        ureq::get(format!("http://{}/metrics", self.address))
            .call()
            .unwrap()
            .body_mut()
            .read_to_string()
            .unwrap()
    }

    fn value(&self, metric: &str, server: &Server) -> Option<f64> {
        let name = format!("cacheguard_{metric}{{node=\"{}\"}} ", address(server));
        self.metrics().lines().find_map(|line| line.strip_prefix(&name)?.parse().ok())
    }
}
