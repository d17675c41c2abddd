//! A node's statistics, for the server and for each policy's prefix.

use crate::node::{Node, with, words};
use crate::policies::{self, Policy};
use crate::reply::{self, Answer, Fields};
use crate::text::Name;

/// The replies that a read can get.
pub const STATUSES: [&str; 9] =
    ["hit", "null", "lease", "refresh", "stale", "wait", "shed", "denied", "miss"];

pub struct Figures {
    pub server: Fields,
    pub prefixes: Vec<(Policy, Fields)>,
    /// Of the automatic limit.
    pub kinds: Vec<(Name, Fields)>,
}

pub fn read(node: &mut Node) -> Answer<Figures> {
    node.require_module()?;
    let server = Fields::of_map(&node.ask(words("CACHE.STATS"))?);
    let policies = policies::list(node)?;
    let questions: Vec<_> = policies.iter().map(|policy| with("CACHE.STATS", &policy.prefix.0)).collect();
    // A policy may have been removed since it was listed.
    let prefixes = policies.into_iter().zip(node.ask_all(&questions)?);
    let prefixes = prefixes.filter_map(|(policy, stats)| Some((policy, Fields::of_map(&stats.ok()?))));
    let prefixes = prefixes.collect();
    // An older module lacks the command, and an older ACL doesn't allow it.
    let kinds = node.ask_all(&[words("CACHE.KINDS")])?.into_iter().flatten().collect::<Vec<_>>();
    let kind = |map| Some((Name(reply::bytes(reply::list(map).get(1)?)), Fields::of_map(map)));
    Ok(Figures { server, prefixes, kinds: kinds.iter().flat_map(reply::list).filter_map(kind).collect() })
}

/// The module's own. None are given to a user that may not run `CONFIG GET`.
pub fn settings(node: &mut Node) -> Fields {
    let reply =
        node.ask(words("CONFIG GET cacheguard.lease-ms cacheguard.max-waiters cacheguard.auto-limit"));
    reply.map(|map| Fields::of_map(&map)).unwrap_or_default()
}
