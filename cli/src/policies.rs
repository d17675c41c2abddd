//! A node's policies and denials.

use crate::node::{Node, words};
use crate::reply::{self, Answer};
use crate::text::{Name, shown};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Policy {
    pub prefix: Name,
    /// As `CACHE.POLICY SET` takes them.
    pub options: String,
}

fn option(name: &str, value: &redis::Value) -> String {
    let (word, value) = (shown(name.to_uppercase().as_bytes()), shown(&reply::bytes(value)));
    match name {
        "noload" | "clusterwide" => word,
        "latency" | "breaker" => format!("{word} {value}ms"),
        "fallback" => format!("{word} '{value}'"),
        _ => format!("{word} {value}"),
    }
}

/// In the order of their prefixes.
pub fn list(node: &mut Node) -> Answer<Vec<Policy>> {
    let policy = |map| {
        let mut fields = reply::pairs(map);
        let prefix = Name(reply::bytes(fields.next()?.1));
        let options: Vec<_> = fields.map(|(name, value)| option(&name, value)).collect();
        Some(Policy { prefix, options: options.join(" ") })
    };
    let reply = node.ask(words("CACHE.POLICY LIST"))?;
    let mut policies: Vec<_> = reply::list(&reply).iter().filter_map(policy).collect();
    policies.sort();
    Ok(policies)
}

/// Each caller, with the seconds that are left if its denial ends.
pub fn denials(node: &mut Node) -> Answer<Vec<(Name, Option<u64>)>> {
    let denial = |pair| {
        let [caller, ms] = reply::list(pair) else { return None };
        Some((Name(reply::bytes(caller)), reply::text(ms).parse().ok().map(|ms: u64| ms.div_ceil(1000))))
    };
    let reply = node.ask(words("CACHE.DENY LIST"))?;
    let mut denials: Vec<_> = reply::list(&reply).iter().filter_map(denial).collect();
    denials.sort();
    Ok(denials)
}
