//! From the facts to findings.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use super::facts::{Facts, LONGEST_SCAN};
use crate::address::Address;
use crate::fleet::Outcome;
use crate::followers::Follower;
use crate::policies::Policy;
use crate::reply::Fields;
use crate::text::shown;

const MOST_NAMED: usize = 10;
/// A loader that dies now and then is no fault in the set-up.
const MOST_EXPIRED_PERCENT: u64 = 1;

const LONGEST_FOLLOWER_LAG_SECONDS: f64 = 30.0;

type Nodes = [Outcome<Option<Facts>>];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    /// Otherwise it is only worth knowing.
    pub is_problem: bool,
    pub what: String,
    pub cure: &'static str,
}

fn problem(what: String, cure: &'static str) -> Finding {
    Finding { is_problem: true, what, cure }
}

fn note(what: String, cure: &'static str) -> Finding {
    Finding { is_problem: false, what, cure }
}

fn named(all: &[impl Display]) -> String {
    let names: Vec<_> = all.iter().take(MOST_NAMED).map(ToString::to_string).collect();
    match all.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

fn with_facts(nodes: &Nodes) -> impl Iterator<Item = (&Address, &Facts)> {
    nodes.iter().filter_map(|node| Some((&node.address, node.answer.as_ref().ok()?.as_ref()?)))
}

/// Nodes with the same finding share a line.
fn on_each<I: IntoIterator<Item = Finding>>(nodes: &Nodes, rule: impl Fn(&Facts) -> I) -> Vec<Finding> {
    let mut places = BTreeMap::<Finding, Vec<&Address>>::new();
    for (address, facts) in with_facts(nodes) {
        rule(facts).into_iter().for_each(|finding| places.entry(finding).or_default().push(address));
    }
    let placed = |(finding, places): (Finding, Vec<_>)| Finding {
        what: format!("on {}, {}", named(&places), finding.what),
        ..finding
    };
    places.into_iter().map(placed).collect()
}

/// Says which nodes have what, unless they all agree.
fn disagreement(nodes: &Nodes, aspect: impl Fn(&Facts) -> String) -> Option<String> {
    let mut camps = BTreeMap::<String, Vec<&Address>>::new();
    with_facts(nodes).for_each(|(address, facts)| camps.entry(aspect(facts)).or_default().push(address));
    let camps: Vec<_> = camps.iter().map(|(aspect, nodes)| format!("{aspect} on {}", named(nodes))).collect();
    (camps.len() > 1).then(|| camps.join("; "))
}

pub fn refusals(nodes: &Nodes) -> Vec<Finding> {
    let refusal = |node: &Outcome<_>| {
        let what = format!("{} could not be checked: {}", node.address, node.answer.as_ref().err()?);
        Some(problem(what, "Give this user the commands that docs/tool.md lists."))
    };
    nodes.iter().filter(|node| node.is_up).filter_map(refusal).collect()
}

pub fn nodes(nodes: &Nodes) -> Vec<Finding> {
    let absent = nodes.iter().filter_map(|Outcome { address, is_up, answer, .. }| match answer {
        Ok(Some(_)) => None,
        Ok(None) => Some(problem(
            format!("{address} lacks the module, so it can neither follow nor replace a node that has it"),
            "Add `loadmodule /path/to/libcacheguard.so` to its config file, and restart it.",
        )),
        Err(_) if *is_up => None,
        Err(reason) => Some(problem(
            format!("{address} is down: {reason}"),
            "Start it, or have the other nodes forget it. Its policies may then need to be set again.",
        )),
    });
    let version = |Facts { version, .. }: &Facts| {
        format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100)
    };
    let versions = disagreement(nodes, version).map(|camps| {
        problem(
            format!("the module's version is {camps}"),
            "Finish the upgrade, replicas first. An older node can't read all that a newer one writes.",
        )
    });
    absent.chain(refusals(nodes)).chain(versions).collect()
}

fn idle_policies(Facts { figures, has_auto_limit, .. }: &Facts) -> Vec<Finding> {
    let policies = || figures.prefixes.iter().map(|(policy, _)| policy);
    let limits =
        |policy: &Policy| policy.options.split(' ').any(|word| ["CONCURRENT", "RATE"].contains(&word));
    let unlimited = (!has_auto_limit && !policies().any(limits)).then(|| {
        note(
            "no policy limits loads, so a cold start or a mass expiry reaches the database in full".into(),
            "Set one, as with: cacheguard policy set '' CONCURRENT 64 LATENCY 100ms --save. docs/operations.md says how to choose.",
        )
    });
    let patterns =
        policies().filter(|policy| policy.prefix.0.ends_with(b"*")).map(|Policy { prefix, .. }| {
            note(
                format!("the prefix {prefix} is no pattern, and covers only keys with that *"),
                "Set it again without the *.",
            )
        });
    patterns.chain(unlimited).collect()
}

pub fn policies(nodes: &Nodes) -> Vec<Finding> {
    let prefixes: BTreeSet<_> =
        with_facts(nodes).flat_map(|(_, facts)| &facts.figures.prefixes).map(|(it, _)| &it.prefix).collect();
    let policies = prefixes.into_iter().filter_map(|prefix| {
        let camps = disagreement(nodes, |facts| match facts.figures.prefixes.iter().find(|(it, _)| it.prefix == *prefix) {
            Some((policy, _)) if policy.options.is_empty() => "without options".into(),
            Some((policy, _)) => policy.options.clone(),
            None => "missing".into(),
        })?;
        let cure = "Make them agree: cacheguard policy set PREFIX OPTIONS REPLACE --save, or policy del PREFIX --save.";
        Some(problem(format!("the policy of {prefix} is {camps}"), cure))
    });
    let denied: BTreeSet<_> = with_facts(nodes).flat_map(|(_, facts)| &facts.lasting_denials).collect();
    let denials = on_each(nodes, |facts| {
        let missing: Vec<_> =
            denied.iter().filter(|caller| facts.lasting_denials.binary_search(caller).is_err()).collect();
        let what = format!("these callers are not denied, though they are elsewhere: {}", named(&missing));
        (!missing.is_empty()).then(|| {
            problem(what, "Make them agree: cacheguard deny add CALLER --save, or deny del CALLER --save.")
        })
    });
    policies.chain(denials).chain(on_each(nodes, idle_policies)).collect()
}

pub fn eviction(nodes: &Nodes) -> Vec<Finding> {
    let has_locks = with_facts(nodes).any(|(_, facts)| facts.has_locked);
    on_each(nodes, |Facts { info, .. }| {
        let (policy, is_bounded) =
            (shown(info.get("maxmemory_policy").as_bytes()), info.count("maxmemory") > 0);
        let when = if is_bounded { "" } else { ", once maxmemory is set" };
        let leases = (policy.ends_with("-lfu") || policy == "volatile-ttl").then(|| Finding {
            is_problem: is_bounded,
            what: format!("{policy} evicts leases first, so that their fills are refused{when}"),
            cure: "Set maxmemory-policy to allkeys-lru or volatile-lru.",
        });
        let locks = (policy != "noeviction").then(|| Finding {
            is_problem: is_bounded && has_locks,
            what: format!("{policy} can evict a held lock{when}{}", if has_locks { "" } else { ". None has been taken since the last start or CONFIG RESETSTAT" }),
            cure: "Keep locks on a server with noeviction. If every write checks its fencing number, pass --skip eviction.",
        });
        leases.into_iter().chain(locks)
    })
}

pub fn gates(nodes: &Nodes) -> Vec<Finding> {
    on_each(nodes, |Facts { gates, figures, .. }| {
        let build = "Build it: CACHE.BF.BUILD, add every id, then CACHE.BF.READY with its TOKEN. The server's log names the gate.";
        let passed = figures.server.count("gate_unready");
        let unready = (!gates.unready.is_empty()).then(|| {
            let what = format!("these filters are not ready, so as gates they pass every id: {}", named(&gates.unready));
            problem(what, "Build each: CACHE.BF.BUILD, add every id, then CACHE.BF.READY with its TOKEN. Or pass --not-a-gate KEY.")
        });
        let passing = match gates.is_passing_now {
            true => Some(problem("misses are passing a gate that is missing or not ready".into(), build)),
            false => (passed > 0 && unready.is_none()).then(|| {
                note(format!("misses have passed a gate that was missing or not ready: {passed}, though none just now"), build)
            }),
        };
        let unfinished = gates.is_scan_unfinished.then(|| {
            let what = format!("the search for filters was stopped after {} s", LONGEST_SCAN.as_secs());
            note(what, "Ask each gate with CACHE.BF.ISREADY.")
        });
        [unready, passing, unfinished].into_iter().flatten()
    })
}

fn short_leases(stats: &Fields, lease_ms: Option<u64>, whose: &str) -> Option<Finding> {
    let cure = "Raise cacheguard.lease-ms, or the reads' LEASE, or have slow loaders send CACHE.EXTEND, as the libraries do.";
    let (expired, granted) = (stats.count("leases_expired"), stats.count("lease") + stats.count("refresh"));
    // Some may have been granted before the counters were reset.
    let granted = granted.max(expired);
    match (stats.number("load_ms_p99"), lease_ms) {
        // Without an expiry, the loaders extend their leases or ask for longer ones.
        (Some(p99), Some(lease)) if p99 >= lease => Some(Finding {
            is_problem: expired > 0,
            what: format!(
                "loads{whose} take up to {p99} ms, and the default lease is {lease} ms. Leases that ran out: {expired}"
            ),
            cure,
        }),
        _ if expired * 100 > granted * MOST_EXPIRED_PERCENT => Some(problem(
            format!("{expired} of {granted} leases{whose} ran out before their loads ended"),
            cure,
        )),
        _ => None,
    }
}

pub fn leases(nodes: &Nodes) -> Vec<Finding> {
    on_each(nodes, |Facts { figures, lease_ms, .. }| {
        let of_prefix =
            |(policy, stats): &(Policy, _)| short_leases(stats, *lease_ms, &format!(" of {}", policy.prefix));
        let by_prefix: Vec<_> = figures.prefixes.iter().filter_map(of_prefix).collect();
        let is_explained = by_prefix.iter().any(|finding| finding.is_problem);
        by_prefix.into_iter().chain(short_leases(&figures.server, *lease_ms, "").filter(|_| !is_explained))
    })
}

pub fn followers(nodes: &Nodes) -> Vec<Finding> {
    let findings = |follower: &Follower| {
        let Follower { name, lag_seconds, status, .. } = follower;
        let state = if !follower.is_running {
            let what = format!("{name} is not running, and has missed the changes of {lag_seconds:.0} s");
            Some(problem(what, "Start it. If it is gone for good, run cacheguard follow FILE --remove."))
        } else if let Some(cause) = &status.problem {
            let cause = shown(cause.replace('\n', " ").as_bytes());
            Some(problem(format!("{name} says: {cause}"), "Mend that, and it goes on by itself."))
        } else {
            let what = format!("{name} is {lag_seconds:.0} s behind the database");
            let cure = "Look for a very large transaction, or for a commit that waits for a standby.";
            (*lag_seconds > LONGEST_FOLLOWER_LAG_SECONDS).then(|| problem(what, cure))
        };
        let slot =
            status.slot.filter(|slot| slot.limit.is_some_and(|limit| slot.bytes > limit / 2)).map(|slot| {
                let what =
                    format!("the slot of {name} holds {} MB, over half of its limit", slot.bytes >> 20);
                problem(
                    what,
                    "Look for a transaction that has long been open, or raise max_slot_wal_keep_size.",
                )
            });
        state.into_iter().chain(slot)
    };
    with_facts(nodes).flat_map(|(_, facts)| &facts.followers).flat_map(findings).collect()
}
