//! What the checks need to know of a node.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::figures::{self, Figures};
use crate::followers::{self, Follower};
use crate::node::{Node, Words, with, words};
use crate::policies;
use crate::reply::{self, Answer, Fields};
use crate::text::Name;

const FILTER_TYPE: &str = "CGbloom--";
/// Only a scan of all keys finds the filters, and a large server shouldn't be kept at it.
pub const LONGEST_SCAN: Duration = Duration::from_secs(10);
/// How long a node whose gates have ever been unready is watched for more of that.
const GATE_WATCH: Duration = Duration::from_secs(1);

pub struct Facts {
    pub info: Fields,
    pub version: u32,
    pub figures: Figures,
    pub lease_ms: Option<u64>,
    pub lasting_denials: Vec<Name>,
    pub has_auto_limit: bool,
    pub has_locked: bool,
    pub gates: Gates,
    pub followers: Vec<Follower>,
}

#[derive(Default)]
pub struct Gates {
    pub unready: Vec<Name>,
    pub is_scan_unfinished: bool,
    pub is_passing_now: bool,
}

/// None without the module. With `not_gates`, the other filters are looked for.
pub fn gather(node: &mut Node, not_gates: Option<&Vec<Vec<u8>>>) -> Answer<Option<Facts>> {
    let Some(version) = node.module_version() else { return Ok(None) };
    let (figures, settings) = (figures::read(node)?, figures::settings(node));
    let commands = Fields::of_info(&node.ask(words("INFO commandstats"))?);
    let denials = policies::denials(node)?.into_iter().filter(|(_, end)| end.is_none());
    let followers = followers::read(node)?;
    let gates = match not_gates {
        Some(spared) if node.is_primary() => {
            inspect_gates(node, spared, figures.server.count("gate_unready"))?
        }
        _ => Gates::default(),
    };
    Ok(Some(Facts {
        info: node.info.clone(),
        version,
        figures,
        lease_ms: settings.number("cacheguard.lease-ms"),
        has_auto_limit: settings.get("cacheguard.auto-limit") == "yes",
        lasting_denials: denials.map(|(caller, _)| caller).collect(),
        has_locked: commands.0.contains_key("cmdstat_lock.acquire"),
        gates,
        followers,
    }))
}

fn inspect_gates(node: &mut Node, spared: &[Vec<u8>], passed_before: u64) -> Answer<Gates> {
    let (mut gates, deadline) = (Gates::default(), Instant::now() + LONGEST_SCAN);
    for (turn, database) in node.databases().into_iter().enumerate() {
        if (turn, database) != (0, 0) {
            node.ask(words(&format!("SELECT {database}")))?;
        }
        let mut cursor = "0".to_owned();
        while !gates.is_scan_unfinished {
            let page = node.ask(words(&format!("SCAN {cursor} COUNT 1000 TYPE {FILTER_TYPE}")))?;
            let [next, keys] = reply::list(&page) else { break };
            let keys: Words =
                reply::list(keys).iter().map(reply::bytes).filter(|key| !spared.contains(key)).collect();
            let questions: Vec<_> = keys.iter().map(|key| with("CACHE.BF.ISREADY", key)).collect();
            for (key, answer) in keys.into_iter().zip(node.ask_all(&questions)?) {
                match answer {
                    Ok(redis::Value::Int(0)) => gates.unready.push(Name(key)),
                    Err(refusal) if refusal.starts_with("NOPERM") => return Err(refusal),
                    // Any other error is of a key that has just moved.
                    _ => {}
                }
            }
            cursor = reply::text(next);
            if cursor == "0" {
                break;
            }
            gates.is_scan_unfinished = Instant::now() > deadline;
        }
    }
    if passed_before > 0 {
        sleep(GATE_WATCH);
        let passed = Fields::of_map(&node.ask(words("CACHE.STATS"))?).count("gate_unready");
        gates.is_passing_now = passed > passed_before;
    }
    Ok(gates)
}
