//! `policy` and `deny`: the server's commands, on every primary and replica.

use std::ffi::OsString;
use std::io::{Write, stdout};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use redis::Value;

use crate::fleet::Fleet;
use crate::node::{Node, Words, words};
use crate::policies;
use crate::reply::Answer;
use crate::text::aligned;

#[derive(Clone, Copy, ValueEnum)]
enum PolicyAction {
    Set,
    Del,
    List,
}

#[derive(Clone, Copy, ValueEnum)]
enum DenyAction {
    Add,
    Del,
    List,
}

const POLICY_OPTIONS: &str = "\
After `set PREFIX`:
  CONCURRENT n     at most n loads at once
  LATENCY d        find the limit, up to CONCURRENT, at which a load takes less than d
  RATE n           at most n loads a second
  BURST n          after a first burst of n
  CALLERRATE n     at most n loads a second for each caller
  BREAKER d        stop loads while they fail, but for one every d
  CLUSTERWIDE      the numbers are for the whole cluster
  IDRANGE min max  an id outside the range has no row
  FALLBACK value   what a caller gets that is shed
  NOLOAD           never load: a miss is a null
  REPLACE          drop the options that aren't named";

#[derive(clap::Args)]
#[command(after_help = POLICY_OPTIONS)]
pub struct PolicyOptions {
    #[arg(ignore_case = true)]
    action: PolicyAction,
    #[command(flatten)]
    rest: Rest,
}

#[derive(clap::Args)]
#[command(after_help = "After `add CALLER`:\n  FOR d  end the denial after d, such as 1h")]
pub struct DenyOptions {
    #[arg(ignore_case = true)]
    action: DenyAction,
    #[command(flatten)]
    rest: Rest,
}

#[derive(clap::Args)]
struct Rest {
    /// The prefix or the caller, then the options that the server's command takes
    #[arg(allow_negative_numbers = true)]
    words: Vec<OsString>,
    /// Then rewrite each node's config file, so that the change outlasts a restart
    #[arg(long)]
    save: bool,
}

pub fn policy(fleet: Fleet, PolicyOptions { action, rest }: PolicyOptions) -> Result<bool> {
    match action {
        PolicyAction::Set => {
            let is_pattern =
                rest.words.first().is_some_and(|prefix| prefix.as_encoded_bytes().contains(&b'*'));
            ensure!(!is_pattern, "a prefix is no pattern: leave out the *, or write '' for all keys");
            change(fleet, "CACHE.POLICY SET", "a prefix", rest)
        }
        PolicyAction::Del => change(fleet, "CACHE.POLICY DEL", "a prefix", rest),
        PolicyAction::List => list(fleet, &rest, |node| {
            Ok(policies::list(node)?.into_iter().map(|it| vec![it.prefix.to_string(), it.options]).collect())
        }),
    }
}

pub fn deny(fleet: Fleet, DenyOptions { action, rest }: DenyOptions) -> Result<bool> {
    match action {
        DenyAction::Add => {
            let ends = rest.words.iter().skip(1).any(|word| word.eq_ignore_ascii_case("FOR"));
            ensure!(!(ends && rest.save), "a denial with FOR is never saved: leave out FOR or --save");
            change(fleet, "CACHE.DENY ADD", "a caller", rest)
        }
        DenyAction::Del => change(fleet, "CACHE.DENY DEL", "a caller", rest),
        DenyAction::List => list(fleet, &rest, |node| {
            let left =
                |seconds: Option<u64>| seconds.map_or(String::new(), |seconds| format!("FOR {seconds}s"));
            Ok(policies::denials(node)?
                .into_iter()
                .map(|(caller, end)| vec![caller.to_string(), left(end)])
                .collect())
        }),
    }
}

fn change(fleet: Fleet, command: &str, subject: &str, Rest { words: given, save }: Rest) -> Result<bool> {
    ensure!(!given.is_empty(), "{subject} is missing");
    // The server would quote it, or store it, with its password.
    for word in given.iter().map(|word| word.to_string_lossy()) {
        let is_url = ["redis://", "rediss://"].iter().any(|scheme| word.starts_with(scheme));
        ensure!(!(is_url && word.contains('@')), "put --url before {word:?}");
    }
    let command: Words =
        words(command).into_iter().chain(given.into_iter().map(OsString::into_vec)).collect();
    report(fleet, |node| {
        let result = if node.ask(command.clone())? == Value::Int(0) { "it had none" } else { "done" };
        if save {
            node.ask(words("CONFIG REWRITE"))
                .map_err(|reason| format!("{result}, but not saved: {reason}"))?;
        }
        Ok(vec![vec![format!("{result}{}", if save { ", and saved" } else { "" })]])
    })
}

type Rows = Vec<Vec<String>>;

fn list(fleet: Fleet, rest: &Rest, read: impl Fn(&mut Node) -> Answer<Rows> + Sync) -> Result<bool> {
    ensure!(rest.words.is_empty() && !rest.save, "list takes nothing after it");
    report(fleet, |node| {
        read(node).map(|rows| if rows.is_empty() { vec![vec!["none".into()]] } else { rows })
    })
}

fn report(mut fleet: Fleet, work: impl Fn(&mut Node) -> Answer<Rows> + Sync) -> Result<bool> {
    fleet.enter()?;
    let outcomes = fleet.each(|node| node.require_module().and_then(|()| work(node)));
    let mut table = Vec::new();
    for outcome in &outcomes {
        let lines = match &outcome.answer {
            Ok(rows) => aligned(rows),
            Err(reason) => format!("{}: {reason}", if outcome.is_up { "failed" } else { "down" }),
        };
        table.extend(
            lines
                .lines()
                .map(|line| vec![outcome.address.to_string(), outcome.role.to_string(), line.into()]),
        );
    }
    write!(stdout(), "{}", aligned(&table))?;
    Ok(outcomes.iter().all(|outcome| outcome.answer.is_ok()))
}
