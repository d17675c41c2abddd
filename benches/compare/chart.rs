//! The CPU cost of the three main operations, as an SVG bar chart with a column for each server.

use crate::method::Bench;

/// Each work, and what to call its peer that uses no script.
const WORKS: [(&str, &str); 3] =
    [("hit", "plain GET"), ("miss, then fill", "SET IFEQ"), ("lock and release", "DELEX, DELIFEQ")];
const LABELS: usize = 130;
const COLUMN: usize = 250;
const LONGEST_BAR: f64 = 190.0;
const BAR: usize = 22;
const GROUP: usize = 3 * BAR + 40;
const TOP: usize = 70;

/// The costs without a script, with cacheguard and with Lua.
fn costs(bench: &Bench, work: &str) -> [Option<f64>; 3] {
    let find = |lua| {
        bench
            .comparisons
            .iter()
            .find(|it| it.work == work && it.peer.contains("Lua") == lua && !it.peer.contains("memcached"))
    };
    [find(false).map(|it| it.theirs), find(true).map(|it| it.ours), find(true).map(|it| it.theirs)]
}

pub fn draw(benches: &[Bench]) -> String {
    let text = |x: usize, y: usize, style: &str, text: &str| {
        format!("<text x=\"{x}\" y=\"{y}\" {style}>{text}</text>\n")
    };
    let bold = "font-weight=\"bold\"";
    let mut body = text(
        16,
        26,
        "font-size=\"16\"",
        "Server CPU for each operation, in microseconds (shorter is better)",
    );
    for (column, bench) in benches.iter().enumerate() {
        body += &text(LABELS + column * COLUMN, TOP - 14, bold, &bench.name);
    }
    for (row, (work, native)) in WORKS.into_iter().enumerate() {
        let longest = benches.iter().flat_map(|bench| costs(bench, work)).flatten().fold(0.0, f64::max);
        body += &text(16, TOP + row * GROUP + 12, bold, work);
        for (place, (label, colour)) in
            [(native, "#9aa5b1"), ("cacheguard", "#1f6feb"), ("Lua", "#e08a1e")].iter().enumerate()
        {
            let y = TOP + row * GROUP + 20 + place * BAR;
            body += &text(LABELS - 8, y + 13, "text-anchor=\"end\"", label);
            for (column, bench) in benches.iter().enumerate() {
                let (x, cost) = (LABELS + column * COLUMN, costs(bench, work)[place]);
                let width = cost.map_or(0, |cost| (cost / longest * LONGEST_BAR) as usize);
                body += &format!(
                    "<rect x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"17\" fill=\"{colour}\"/>\n"
                );
                body +=
                    &text(x + width + 5, y + 13, "", &cost.map_or("n/a".into(), |cost| format!("{cost:.2}")));
            }
        }
    }
    let (width, height) = (LABELS + COLUMN * benches.len().max(2), TOP + GROUP * WORKS.len());
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" width=\"{width}\" \
         font-family=\"sans-serif\" font-size=\"13\" fill=\"#1f2328\">\n\
         <rect width=\"{width}\" height=\"{height}\" fill=\"white\"/>\n{body}</svg>\n"
    )
}
