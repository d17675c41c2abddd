//! The results as a Markdown table. Each ratio is our figure divided by the peer's.

use crate::method::Bench;

#[derive(Clone, Copy)]
pub enum Target {
    /// Times the peer's cost.
    AtMost(f64),
    /// Times less than the peer's cost.
    Cheaper(f64),
    AtMostMore(f64),
    /// Whatever the peer takes.
    Under(f64),
    More,
    Reported,
}

pub struct Comparison {
    pub work: String,
    pub peer: String,
    pub ours: f64,
    pub theirs: f64,
    pub unit: &'static str,
    pub target: Target,
}

impl Comparison {
    fn target_text(&self) -> String {
        match self.target {
            Target::AtMost(ratio) => format!("≤ {ratio}×"),
            Target::Cheaper(ratio) => format!("≤ {:.2}×", 1.0 / ratio),
            Target::AtMostMore(extra) => format!("≤ +{extra} {}", self.unit),
            Target::Under(most) => format!("< {most} {}", self.unit),
            Target::More => "> 1×".into(),
            Target::Reported => String::new(),
        }
    }

    fn cell(&self) -> String {
        let Self { ours, theirs, unit, .. } = *self;
        let (ratio, times) = (ours / theirs, format!("{:.2}×", ours / theirs));
        let (result, is_met) = match self.target {
            Target::AtMost(most) => (times, ratio <= most),
            Target::Cheaper(least) => (times, 1.0 / ratio >= least),
            Target::AtMostMore(most) => (format!("{:+.0} {unit}", ours - theirs), ours - theirs <= most),
            Target::Under(most) => (times, ours < most),
            Target::More => (times, ratio > 1.0),
            Target::Reported => (times, true),
        };
        let digits = if theirs < 20.0 { 2 } else { usize::from(ours < 20.0) };
        format!(
            "{result}{} ({})",
            if is_met { "" } else { " **missed**" },
            format!("{ours:.digits$} / {theirs:.digits$} {unit}").trim_end()
        )
    }
}

pub fn table(benches: &[Bench]) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let names = benches.iter().map(|bench| bench.name.clone());
    let mut text = line(["Work", "Beside", "Target"].map(String::from).into_iter().chain(names).collect());
    text += &line(vec!["---".into(); 3 + benches.len()]);
    let fullest = benches.iter().max_by_key(|bench| bench.comparisons.len());
    for Comparison { work, peer, .. } in fullest.into_iter().flat_map(|bench| &bench.comparisons) {
        let found: Vec<_> = benches
            .iter()
            .map(|bench| bench.comparisons.iter().find(|it| (&it.work, &it.peer) == (work, peer)))
            .collect();
        let mut targets: Vec<_> = found.iter().flatten().map(|it| it.target_text()).collect();
        targets.dedup();
        let cells = found.iter().map(|it| it.map_or("n/a".into(), Comparison::cell));
        text += &line([work.clone(), peer.clone(), targets.join("; ")].into_iter().chain(cells).collect());
    }
    text
}
