//! The nodes' figures as metrics. A prefix's have names of their own, so that no sum counts a read twice.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

use crate::figures::{Figures, STATUSES};
use crate::fleet::Outcome;
use crate::followers::Follower;
use crate::peers::Role;
use crate::reply::Fields;
use crate::text::shown;

const SHED_REASONS: [&str; 5] = ["rate", "concurrent", "backoff", "breaker", "records"];

/// Each has the name of its field in `CACHE.STATS`.
const COUNTERS: [(&str, &str); 13] = [
    ("breaker_opens", "Times that a breaker has opened"),
    ("relayed", "Reads that were answered from a refused fill"),
    ("gated", "Nulls that came from a gate"),
    ("gate_unready", "Misses that passed a gate because it was not ready"),
    ("fills", "Loads whose result was stored"),
    ("fills_refused", "Loads whose result was refused"),
    ("fills_suspect", "Writes that may hold a row from before an invalidation, and so live briefly"),
    ("unknowns", "Writes for which the node didn't know whether an invalidation had come"),
    ("hedges", "Leases that were granted beside another, or during a back-off"),
    ("aborts", "Loads that were given up"),
    ("leases_expired", "Leases that ran out"),
    ("invalidations", "Invalidations of a key"),
    ("tag_invalidations", "Invalidations of a tag"),
];

const GAUGES: [(&str, &str); 9] = [
    ("waiters", "Readers that wait for a value or a permit"),
    ("lock_waiters", "Callers that wait for a lock"),
    ("loads_in_flight", "Loads with a live lease"),
    ("kept_changes", "Open changes that have left their keys as they were"),
    ("concurrent_limit", "The permits that this node has for the prefix"),
    ("memory_bytes", "Memory that the module holds outside keys"),
    ("tags", "Distinct tags"),
    ("tagged_keys", "Keys that carry a tag"),
    ("tags_unswept", "Invalidated tags whose sweep is unfinished"),
];

/// The field, the metric and its help.
const TIMES: [(&str, &str, &str); 2] = [
    ("load_ms_p50", "load_p50_seconds", "The median time from lease to fill, over about a minute"),
    (
        "load_ms_p99",
        "load_p99_seconds",
        "The 99th percentile of the time from lease to fill, over about a minute",
    ),
];

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
struct Metrics {
    registry: Registry,
    counters: BTreeMap<String, Family<Labels, Counter>>,
    gauges: BTreeMap<String, Family<Labels, Gauge<f64, AtomicU64>>>,
}

impl Metrics {
    fn count(&mut self, name: String, help: &str, labels: &Labels, value: Option<u64>) {
        let Some(value) = value else { return };
        let family = self.counters.entry(name).or_insert_with_key(|name| {
            let family = Family::default();
            self.registry.register(format!("cacheguard_{name}"), help, family.clone());
            family
        });
        family.get_or_create(labels).inc_by(value);
    }

    fn gauge(&mut self, name: impl Into<String>, help: &str, labels: &Labels, value: Option<f64>) {
        let Some(value) = value else { return };
        let family = self.gauges.entry(name.into()).or_insert_with_key(|name| {
            let family = Family::default();
            self.registry.register(format!("cacheguard_{name}"), help, family.clone());
            family
        });
        family.get_or_create(labels).set(value);
    }

    fn add_kind(&mut self, labels: &Labels, fields: &Fields) {
        let number = |name| fields.number(name).map(|count| count as f64);
        self.count(
            "kind_held".into(),
            "Reads that the automatic limit has held back",
            labels,
            fields.number("held"),
        );
        for (name, help, value) in [
            ("kind_limit", "The automatic limit on a kind's loads", number("limit")),
            ("kind_loads_in_flight", "A kind's loads with a live lease", number("loads_in_flight")),
            (
                "kind_usual_load_seconds",
                "How long a kind's loads take when they don't slow each other",
                seconds(fields, "usual_ms"),
            ),
            (
                "kind_recent_load_seconds",
                "How long its latest loads have taken",
                seconds(fields, "recent_ms"),
            ),
        ] {
            self.gauge(name, help, labels, value);
        }
    }

    /// Without a node's label, so that its series outlast a failover.
    fn add_follower(&mut self, Follower { name, is_running, lag_seconds, status }: &Follower) {
        let (labels, slot) = (&vec![("follower", name.clone())], status.slot);
        for (name, help, value) in [
            (
                "follower_up",
                "Whether it is running and has no problem",
                flag(*is_running && status.problem.is_none()),
            ),
            ("follower_lag_seconds", "Changes older than this are out of the cache", Some(*lag_seconds)),
            ("follower_slot_bytes", "The log that PostgreSQL keeps for it", slot.map(|it| it.bytes as f64)),
            (
                "follower_slot_limit_bytes",
                "The most that it will keep",
                slot.and_then(|it| Some(it.limit? as f64)),
            ),
        ] {
            self.gauge(name, help, labels, value);
        }
        self.count("follower_changes".into(), "Changed rows that it has read", labels, Some(status.changes));
        self.count("follower_gaps".into(), "Times that it has cleared a table", labels, Some(status.gaps));
    }

    fn add_stats(&mut self, scope: &str, labels: &Labels, stats: &Fields) {
        let and = |label, value: &str| [&labels[..], &[(label, value.to_owned())]].concat();
        for status in STATUSES {
            self.count(
                format!("{scope}reads"),
                "Reads, by their reply",
                &and("status", status),
                stats.number(status),
            );
        }
        for reason in SHED_REASONS {
            let count = stats.number(&format!("shed_{reason}"));
            self.count(
                format!("{scope}shed"),
                "Loads that were shed, by the cause",
                &and("reason", reason),
                count,
            );
        }
        for (name, help) in COUNTERS {
            self.count(format!("{scope}{name}"), help, labels, stats.number(name));
        }
        for (name, help) in GAUGES {
            self.gauge(format!("{scope}{name}"), help, labels, stats.number(name).map(|count| count as f64));
        }
        for (field, name, help) in TIMES {
            self.gauge(format!("{scope}{name}"), help, labels, seconds(stats, field));
        }
    }
}

fn seconds(fields: &Fields, name: &str) -> Option<f64> {
    fields.number(name).map(|ms| ms as f64 / 1000.0)
}

fn flag(is_set: bool) -> Option<f64> {
    Some(is_set.into())
}

pub fn encode(nodes: &[Outcome<(Figures, Fields, Vec<Follower>)>]) -> Result<String, fmt::Error> {
    let mut metrics = Metrics::default();
    for Outcome { address, role, answer, .. } in nodes {
        let node = vec![("node", address.to_string())];
        metrics.gauge(
            "up",
            "Whether the node answered with the module's figures",
            &node,
            flag(answer.is_ok()),
        );
        let Ok((figures, settings, followers)) = answer else { continue };
        metrics.gauge("primary", "Whether the node is a primary", &node, flag(*role == Role::Primary));
        metrics.gauge("lease_seconds", "The default lease", &node, seconds(settings, "cacheguard.lease-ms"));
        let most = settings.number("cacheguard.max-waiters").map(|count| count as f64);
        metrics.gauge("max_waiters", "The most readers that may wait", &node, most);
        metrics.add_stats("", &node, &figures.server);
        for (policy, stats) in &figures.prefixes {
            let labels = [&node[..], &[("prefix", shown(&policy.prefix.0))]].concat();
            metrics.add_stats("prefix_", &labels, stats);
            // A demoted primary grants no probe, so its breaker would stay open for good.
            let is_open = flag(*role == Role::Primary && stats.get("breaker") == "open");
            metrics.gauge("prefix_breaker_open", "Whether the prefix's breaker is open", &labels, is_open);
        }
        followers.iter().for_each(|follower| metrics.add_follower(follower));
        for (kind, fields) in &figures.kinds {
            metrics.add_kind(&[&node[..], &[("kind", shown(&kind.0))]].concat(), fields);
        }
    }
    let mut text = String::new();
    prometheus_client::encoding::prometheus_text::encode(&mut text, &metrics.registry)?;
    Ok(text)
}
