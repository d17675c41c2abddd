//! `check`: finds what will hurt later.

mod facts;
mod rules;

use std::ffi::OsString;
use std::io::{Write, stdout};
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use clap::ValueEnum;

use crate::fleet::Fleet;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Topic {
    Nodes,
    Policies,
    Eviction,
    Gates,
    Leases,
    Followers,
}

#[derive(clap::Args)]
pub struct Options {
    /// Leave out a check whose risk you accept
    #[arg(long, value_name = "CHECK", value_delimiter = ',', ignore_case = true)]
    skip: Vec<Topic>,
    /// A filter that is not a gate, and so needn't be ready
    #[arg(long, value_name = "KEY")]
    not_a_gate: Vec<OsString>,
}

pub fn run(mut fleet: Fleet, Options { skip, not_a_gate }: Options) -> Result<bool> {
    fleet.enter()?;
    let spared: Vec<_> = not_a_gate.into_iter().map(OsString::into_vec).collect();
    let nodes = fleet.each(|node| facts::gather(node, (!skip.contains(&Topic::Gates)).then_some(&spared)));
    let checked = nodes.iter().filter(|node| matches!(node.answer, Ok(Some(_)))).count();
    let (mut output, mut problems) = (stdout(), 0);
    for topic in Topic::value_variants() {
        let is_skipped = skip.contains(topic);
        let (name, findings) = match topic {
            // The other checks would seem to have passed there.
            Topic::Nodes if is_skipped => ("nodes", rules::refusals(&nodes)),
            _ if is_skipped => continue,
            Topic::Nodes => ("nodes", rules::nodes(&nodes)),
            Topic::Policies => ("policies", rules::policies(&nodes)),
            Topic::Eviction => ("eviction", rules::eviction(&nodes)),
            Topic::Gates => ("gates", rules::gates(&nodes)),
            Topic::Leases => ("leases", rules::leases(&nodes)),
            Topic::Followers => ("followers", rules::followers(&nodes)),
        };
        if findings.is_empty() && checked > 0 && !is_skipped {
            writeln!(output, "ok       {name}")?;
        }
        for finding in findings {
            problems += usize::from(finding.is_problem);
            let kind = if finding.is_problem { "PROBLEM" } else { "note" };
            writeln!(output, "{kind:8} {name}: {}\n         {}", finding.what, finding.cure)?;
        }
    }
    writeln!(output, "\nNodes checked: {checked}. Problems: {problems}.")?;
    Ok(problems == 0 && checked > 0)
}
