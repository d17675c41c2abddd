//! cacheguard beside its alternatives, on each server named as an argument. `docs/performance.md` has the
//! method. `PEER_BLOOM` is the path of RedisBloom, and `ONLY` runs the parts whose names start so, such as `hits,tags`.

mod cache;
mod chart;
mod filters;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/server/harness/mod.rs"]
mod harness;
mod instructions;
mod locks;
mod memcached;
mod memory;
mod method;
mod plain;
mod report;
mod tags;
mod unpipelined;
mod waiting;
mod wire;

use std::path::Path;

use method::Bench;

type Part = (&'static str, fn(&mut Bench));

const PARTS: [Part; 21] = [
    ("read", cache::cheapest_hits),
    ("hits", cache::hits),
    ("miss, then fill", cache::miss_then_fill),
    ("with a replica and an AOF", cache::with_copies),
    ("larger hits", cache::larger_hits),
    ("not pipelined", unpipelined::hits),
    ("lock and release", locks::uncontended),
    ("fill to answer", waiting::fill_to_answer),
    ("contended lock", locks::contended),
    ("filters", filters::beside_redisbloom),
    ("plain commands", plain::beside_no_module),
    ("ten million entries", plain::ten_million_entries),
    ("memory", memory::of_entries),
    ("tags: hits", tags::hits),
    ("tags: memory", tags::memory),
    ("tags: deletions", tags::after_deletions),
    ("tags: growth", tags::growth),
    ("tags: a million keys", tags::a_million_keys),
    ("more policies", cache::more_policies),
    ("more waiters", waiting::more_waiters),
    ("instructions", instructions::count),
];

fn main() {
    let only = std::env::var("ONLY").unwrap_or_default();
    let mut results = Vec::new();
    for program in std::env::args().skip(1).filter(|argument| !argument.starts_with("--")) {
        let mut bench = Bench::on(program.into());
        let is_chosen = |(name, _): &&Part| only.split(',').any(|start| name.starts_with(start.trim()));
        for (name, part) in PARTS.iter().filter(is_chosen) {
            eprintln!("{}: {name}", bench.name);
            part(&mut bench);
        }
        results.push(bench);
    }
    println!("\n{}", report::table(&results));
    let chart = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("performance.svg");
    std::fs::write(&chart, chart::draw(&results)).unwrap();
    println!("The chart is {}", chart.display());
}
