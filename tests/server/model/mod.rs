//! Random commands against a model written from the command reference, which shares no code with the module.
//!
//! No reply depends on the machine's speed. A duration is either half an hour or more, and outlasts the test, or
//! [`BRIEF`], and then the next command waits until the server's clock has passed it.

mod cache;
mod command;
mod filters;
mod generator;
mod keys;
mod locks;
mod protection;
mod records;
mod tags;

use std::collections::BTreeSet;

use crate::harness::{Chance, Client, Reply, Server, soak, wait_until};
use command::Command;
use generator::{BRIEF, Generator, KEYS, LIMITED_POLICY};
use keys::Model;

const STEPS_BETWEEN_COPIES: usize = 500;

struct Run {
    client: Client,
    model: Model,
    generator: Generator,
    /// The longest that a command took, which bounds how far each of the model's times is from the server's.
    /// A time left can rest on three of them.
    slack: i64,
    history: Vec<String>,
    outcomes: BTreeSet<String>,
}

/// A reply's words, of an error only its code.
fn words(reply: &Reply) -> Vec<String> {
    match &reply.0 {
        redis::Value::Array(_) | redis::Value::Map(_) => reply.list().iter().flat_map(words).collect(),
        redis::Value::ServerError(error) => vec![error.code().into()],
        redis::Value::BulkString(bytes) => vec![keys::show(bytes)],
        _ => reply.to_string().split(' ').map(String::from).collect(),
    }
}

impl Run {
    /// In `expected`, `~n` is a time left of about `n`, and `+` any number above 0.
    fn agrees(&self, expected: &str, actual: &[String]) -> bool {
        let word_agrees = |(expected, actual): (&str, &String)| match (expected, actual.parse::<i64>()) {
            ("+", Ok(number)) => number > 0,
            (_, Ok(number)) if expected.starts_with('~') => {
                (expected[1..].parse::<i64>().unwrap() - number).abs() <= 3 * (self.slack + 1)
            }
            _ => expected == actual,
        };
        expected.split_whitespace().count() == actual.len()
            && expected.split_whitespace().zip(actual).all(word_agrees)
    }

    fn check(&mut self, text: &str, in_transaction: bool) {
        let commands = if in_transaction {
            &["TIME", "MULTI", text, "EXEC", "TIME"][..]
        } else {
            &["TIME", text, "TIME"]
        };
        let replies = self.client.pipeline(commands);
        let (before, after) = (replies[0].time_in_ms(), replies.last().unwrap().time_in_ms());
        let actual = words(&replies[replies.len() - 2]);
        self.slack = self.slack.max(after - before);
        self.judge(text, before, &actual);
        if text.contains("INVALIDATETAG") {
            self.client.wait_for_stat("tags_unswept", 0);
        }
        // A lease that is brief or aborted may be followed by a brief time for late fills.
        let command = Command::parse(text);
        let is_brief = command.has(BRIEF)
            || command.name == "CACHE.ABORT"
            || command.has(&["TAGS"]) && actual == ["nil"];
        wait_until("it is over", || !is_brief || self.client.now_ms() > after + 2);
    }

    fn judge(&mut self, text: &str, now: i64, actual: &[String]) {
        self.history.push(format!("{text} -> {}", actual.join(" ")));
        let command = Command::parse(text);
        let expected = self.model.answer(&command, now, actual);
        assert!(self.agrees(&expected, actual), "expected {expected} after:\n{}", self.story(&command));
        let kind = expected.trim_start_matches("state ").split(' ').next().unwrap();
        self.outcomes.insert(format!("{} {kind}", command.name));
    }

    /// The last commands that bear on this one.
    fn story(&self, command: &Command) -> String {
        let names =
            [command.key(), "FLUSHALL", "CACHE.INVALIDATETAG", "CACHE.VOID", "CACHE.POLICY", "CACHE.DENY"];
        let bears = |line: &&String| line.split(' ').any(|word| names.contains(&word));
        let lines: Vec<_> = self.history.iter().filter(bears).cloned().collect();
        lines[lines.len().saturating_sub(40)..].join("\n")
    }

    /// A waiter arrives. Then one transaction invalidates its key, sends `fill`, and writes a later value.
    fn check_relay(&mut self, server: &Server, fill: &str) {
        let (key, token) = (Command::parse(fill).key(), Command::parse(fill).option("TOKEN").unwrap());
        let [must, may] = self.model.honours(key, token);
        let is_outdated = self.model.tags_refuse(&tags::of_fill(&Command::parse(fill)), token);
        let [must, may] = [must && !is_outdated, may && !is_outdated];
        let mut waiter = server.waiter(&format!("CACHE.GETORMARK {key} BLOCK 0"));
        let commands = [&format!("CACHE.INVALIDATE {key}"), fill, &format!("SET {key} later")];
        let now = self.client.now_ms();
        let replies = self.client.must(&format!("MULTI; {}; EXEC", commands.join(";"))).list();
        for (text, reply) in commands.into_iter().zip(replies) {
            self.judge(text, now, &words(&reply));
        }
        let answer = waiter.receive().to_string();
        let relayed = if fill.contains("SETNULL") { "[null, nil, nil, 0]" } else { "[hit, relayed, nil, 0]" };
        let is_right = if answer == relayed { may } else { !must && answer == "[hit, later, nil, -1]" };
        assert!(is_right, "the waiter got {answer} after:\n{}", self.story(&Command::parse(fill)));
        self.outcomes.insert(format!("relayed {}", answer == relayed));
    }

    fn step(&mut self, server: &Server) {
        if let Some(fill) = self.generator.fill_to_relay(&self.model) {
            self.check_relay(server, &fill);
        }
        let (text, in_transaction) = self.generator.next(&self.model);
        self.check(&text, in_transaction);
        let key = Command::parse(&text).key();
        if KEYS.contains(&key) {
            self.check(&format!("CACHE.INSPECT {key}"), false);
            self.check(&format!("PTTL {key}"), false);
        }
    }
}

/// Returns the kinds of reply that came up.
fn run_with(late_fill_ms: i64, chance: Chance) -> BTreeSet<String> {
    let primary = Server::with(&format!(
        "appendonly yes\nappendfsync no\nhz 100\ncacheguard.late-fill-ms {late_fill_ms}
         cacheguard.lease-ms {}\ncacheguard.lease-max-ms {}\ncacheguard.null-ms {}\ncacheguard.null-max-ms {}\ncacheguard.suspect-ms {}",
        cache::LEASE_MS,
        24 * command::HOUR,
        cache::NULL_MS,
        cache::NULL_MAX_MS,
        cache::SUSPECT_MS,
    ));
    let replica = primary.replica("");
    let (client, model, generator) = (primary.client(), Model::new(late_fill_ms), Generator::new(chance));
    let mut run = Run { client, model, generator, slack: 0, history: vec![], outcomes: BTreeSet::new() };
    run.check(LIMITED_POLICY, false);
    for (preamble, plain_commands) in [("yes", "yes"), ("no", "no"), ("yes", "no"), ("no", "yes")] {
        run.client.must(&format!("CONFIG SET cacheguard.plain-commands {plain_commands}"));
        run.model.has_plain_commands = plain_commands == "yes";
        (0..STEPS_BETWEEN_COPIES).for_each(|_| run.step(&primary));
        primary.assert_replica_matches(&replica);
        primary.assert_aof_matches();
        primary.assert_rdb_matches();
        // The next commands go to reloaded keys, on a new connection, and into the tail of a rewritten AOF.
        run.client = primary.client();
        run.client.must(&format!("DEBUG RELOAD; CONFIG SET aof-use-rdb-preamble {preamble}"));
        run.model.reload();
        run.client.rewrite_aof();
        primary.assert_aof_matches();
    }
    run.outcomes
}

#[test]
fn random_commands_agree_with_the_model_and_every_copy_with_the_primary() {
    let mut chance = Chance::seeded();
    let late_fill_times = [12 * command::HOUR, 1].repeat(soak() as usize);
    let outcomes: BTreeSet<_> = late_fill_times.iter().flat_map(|ms| run_with(*ms, chance.split())).collect();
    for status in ["hit", "null", "lease", "refresh", "stale", "wait", "shed", "denied"] {
        assert!(outcomes.contains(&format!("CACHE.GETORMARK {status}")), "no read got {status}");
    }
    for outcome in [
        "relayed true",
        "relayed false",
        "CACHE.INSPECT passing",
        "CACHE.BF.READY nil",
        "CACHE.EXPIREJ -1",
        "CACHE.INVALIDATETAG 1",
        "CACHE.CHANGED 1",
        "CACHE.CHANGED 0",
        &format!("CACHE.SETJ {}", cache::SUSPECT_MS),
    ] {
        assert!(outcomes.contains(outcome), "nothing ended in {outcome}");
    }
}
