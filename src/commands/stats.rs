//! `CACHE.STATS`, `CACHE.RESETSTATS`, `CACHE.TOP`, `CACHE.KINDS` and the figures of `INFO cacheguard`.

use cacheguard_core::error::{Error, Quoted, Result, invalid};
use cacheguard_core::monitoring::stats::Stats;
use cacheguard_core::monitoring::top::MAX_NAME_BYTES;
use cacheguard_core::syntax::{options, values};

use super::cache::{READERS, awaited_loads, grant_log, repeats};
use super::gates;
use super::lock::LOCKERS;
use super::state::{Ranking, STATE};
use crate::host::entry_names;
use crate::host::recent::RECENT;
use crate::host::tags::TAGS;
use crate::host::{Call, InServer, Str, server};
use crate::waiting::{self, Kind};

const DEFAULT_TOP_COUNT: u64 = 10;
const RANKINGS: [(&str, Ranking); 5] = [
    ("hits", Ranking::Hits),
    ("loads", Ranking::Loads),
    ("nulls", Ranking::Nulls),
    ("invalidations", Ranking::Invalidations),
    ("callers", Ranking::Callers),
];

enum Figure {
    Count(u64),
    Percent(f64),
    Word(&'static str),
}

type Figures = Vec<(&'static str, Option<Figure>)>;

fn figures(stats: &Stats, loads: u64, waiters: impl Fn(Kind) -> usize) -> Figures {
    let [p50, p99] = stats.load_quantiles([0.5, 0.99]);
    let gauges = [
        ("waiters", waiters(READERS) as u64),
        ("lock_waiters", waiters(LOCKERS) as u64),
        ("loads_in_flight", loads),
    ];
    let recent = [
        ("hit_percent_10s", stats.hit_percent(10).map(Figure::Percent)),
        ("hit_percent_60s", stats.hit_percent(60).map(Figure::Percent)),
        ("load_ms_p50", p50.map(Figure::Count)),
        ("load_ms_p99", p99.map(Figure::Count)),
    ];
    stats
        .counters()
        .chain(gauges)
        .map(|(name, count)| (name, Some(Figure::Count(count))))
        .chain(recent)
        .collect()
}

fn server_figures(server: &InServer) -> Figures {
    let mut figures = STATE.with(server, |state| {
        state.pass_time(server::now());
        figures(&state.protection.server_stats, state.protection.loads_in_flight(), |kind| {
            waiting::count(server, kind)
        })
    });
    let bytes = STATE.with(server, |state| state.bytes())
        + waiting::bytes(server)
        + grant_log::bytes(server)
        + awaited_loads::bytes(server)
        + repeats::bytes(server)
        + gates::bytes(server)
        + RECENT.with(server, |recent| recent.bytes());
    let kept = ("kept_changes", RECENT.with(server, |recent| recent.count_kept()));
    TAGS.with(server, |tags| {
        let memory = ("memory_bytes", bytes + tags.bytes() + entry_names::bytes(server));
        let gauges = [memory, kept].into_iter().chain(tags.registry.gauges());
        figures.extend(gauges.map(|(name, count)| (name, Some(Figure::Count(count as u64)))));
    });
    figures
}

/// A read is counted under its longest policy only, so the longer policies are added in here.
fn prefix_figures(server: &InServer, prefix: &[u8]) -> Result<Figures> {
    STATE.with(server, |state| {
        state.pass_time(server::now());
        let policies = &state.protection.policies;
        if policies.find(prefix).is_none() {
            return Err(invalid!(
                "no policy has the prefix {}; add it with CACHE.POLICY SET",
                Quoted(prefix)
            ));
        }
        let (mut stats, mut loads) = (Stats::default(), 0);
        for policy in policies.iter().filter(|policy| policy.prefix.starts_with(prefix)) {
            stats.absorb(&policy.stats);
            loads += policy.loads;
        }
        let mut figures = figures(&stats, loads, |kind| waiting::count_under(server, kind, prefix));
        let rules = policies.rules(policies.scope(prefix));
        let is_open =
            rules.breaker.and_then(|id| policies.get(id).breaker.as_ref()).is_some_and(|it| it.is_open());
        figures
            .push(("concurrent_limit", rules.concurrent.map(|limit| Figure::Count(policies.permits(limit)))));
        figures.push(("breaker", Some(Figure::Word(if is_open { "open" } else { "closed" }))));
        Ok(figures)
    })
}

pub fn stats(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let figures = match arguments {
        [] => server_figures(call.ctx),
        [prefix] => prefix_figures(call.ctx, prefix.bytes())?,
        _ => return Err(Error::Arity),
    };
    call.reply.map(figures.len());
    for (name, figure) in figures {
        call.reply.bulk(name);
        match figure {
            Some(Figure::Count(count)) => call.reply.integer(count as i64),
            Some(Figure::Percent(percent)) => call.reply.double(percent),
            Some(Figure::Word(word)) => call.reply.bulk(word),
            None => call.reply.nil(),
        }
    }
    Ok(())
}

/// `INFO` has no nil, so a figure without a value is left out.
pub fn info_fields(server: &InServer) -> Vec<(&'static str, String)> {
    let text = |figure| match figure {
        Figure::Count(count) => count.to_string(),
        Figure::Percent(percent) => percent.to_string(),
        Figure::Word(word) => word.into(),
    };
    server_figures(server).into_iter().filter_map(|(name, figure)| Some((name, text(figure?)))).collect()
}

pub fn reset(call: &mut Call, _: &[Str]) -> Result<()> {
    STATE.with(call.ctx, |state| {
        state.pass_time(server::now());
        state.reset_stats();
    });
    call.reply.ok();
    Ok(())
}

pub fn kinds(call: &mut Call, _: &[Str]) -> Result<()> {
    STATE.with(call.ctx, |state| {
        state.pass_time(server::now());
        let auto = &state.protection.policies.auto;
        let kinds = || auto.iter().filter(|(_, learner)| auto.is_on && learner.is_used());
        call.reply.array(kinds().count());
        for (name, learner) in kinds() {
            call.reply.map(6);
            call.reply.bulk("kind");
            call.reply.bulk(name);
            let whole = |ms: Option<f64>| ms.map(|ms| ms.round() as u64);
            for (field, number) in [
                ("limit", Some(learner.limit())),
                ("loads_in_flight", Some(learner.loads)),
                ("held", Some(learner.held)),
                ("usual_ms", whole(learner.usual_ms)),
                ("recent_ms", whole(learner.recent_ms)),
            ] {
                call.reply.bulk(field);
                match number {
                    Some(number) => call.reply.integer(number as i64),
                    None => call.reply.nil(),
                }
            }
        }
    });
    Ok(())
}

pub fn top(call: &mut Call, arguments: &[Str]) -> Result<()> {
    let [ranking, options @ ..] = arguments else { return Err(Error::Arity) };
    let Some((_, ranking)) = RANKINGS.iter().find(|(name, _)| values::is(ranking.bytes(), name)) else {
        let names = RANKINGS.map(|(name, _)| name).join(", ");
        return Err(invalid!("unknown ranking {}; the rankings are {names}", Quoted(ranking.bytes())));
    };
    let [count, prefix] = options::scan(options, [("COUNT", 1), ("PREFIX", 1)])?;
    let prefix = prefix.parse(|text| match text.len() {
        ..=MAX_NAME_BYTES => Ok(text),
        _ => Err(invalid!("PREFIX is longer than {MAX_NAME_BYTES} bytes, where names are cut")),
    })?;
    let count = count.parse(|text| values::count("COUNT", text, 1))?.unwrap_or(DEFAULT_TOP_COUNT);
    let list =
        STATE.with(call.ctx, |state| state.top(*ranking).list(count as usize, prefix.unwrap_or_default()));
    call.reply.array(list.len());
    for (name, count) in list {
        call.reply.array(2);
        call.reply.bulk(name);
        call.reply.integer(count as i64);
    }
    Ok(())
}
