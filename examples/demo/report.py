"""Shows the runs as a table, and as a picture of queries a second over time."""

import math
from collections.abc import Iterator, Mapping
from html import escape

from .measure import STEP_SECONDS, Run

# By case, then by service.
Results = Mapping[str, Mapping[str, Run]]

TOLERATED_LAG_SECONDS = 0.1
COLUMNS = "{:<17}{:<12}{:>9}{:>9}{:>8}{:>8}{:>10}{:>8}{:>11}"
HEADINGS = ("Requests", "Queries", "Peak/s", "Failed", "Outdated", "p99 ms", "Write p99")
# Smaller differences in latency are within the noise.
TOLERATED_SLOWDOWN, TOLERATED_MS = 1.2, 10
COLOURS = ("#c2410c", "#0369a1")
WIDTH, HEADER, PANEL_WIDTH, PANEL_HEIGHT = 880, 66, 430, 240
PLOT_WIDTH, PLOT_HEIGHT = 370, 140


def table(results: Results) -> str:
    lines = [COLUMNS.format("Case", "Cache", *HEADINGS)]
    for case, runs in results.items():
        for service, run in runs.items():
            figures = (run.requests, len(run.query_times), f"{run.peak:.0f}")
            times = (
                "-" if math.isnan(ms) else f"{ms:.0f}" for ms in (run.p99_ms, run.write_p99_ms)
            )
            lines.append(COLUMNS.format(case, service, *figures, run.failed, run.outdated, *times))
    return "\n".join(lines)


def losses(results: Results) -> Iterator[str]:
    """Where the second service did worse than the first."""
    for case, runs in results.items():
        (_, plain), (name, guarded) = runs.items()
        counts = {
            "queries": (len(guarded.query_times), len(plain.query_times)),
            "failed requests": (guarded.failed, plain.failed),
            "outdated answers": (guarded.outdated, plain.outdated),
        }
        times = {
            "ms at p99": (guarded.p99_ms, plain.p99_ms),
            "ms for writes at p99": (guarded.write_p99_ms, plain.write_p99_ms),
        }
        for what, (own, other) in (counts | times).items():
            if own > (other * TOLERATED_SLOWDOWN + TOLERATED_MS if what in times else other):
                yield f"{case}: {name} did worse, with {own:.0f} {what} against {other:.0f}."


def warnings(results: Results) -> list[str]:
    return [
        f"{case}, {service}: requests were sent up to {run.lag * 1000:.0f} ms late. "
        "The machine was too busy to trust this row; try a lower --rate."
        for case, runs in results.items()
        for service, run in runs.items()
        if run.lag > TOLERATED_LAG_SECONDS
    ]


def picture(results: Results, conditions: str) -> str:
    runs = [run for case in results.values() for run in case.values()]
    # The panels share their scales, so that they can be compared by eye.
    top = max(1, math.ceil(max(run.peak for run in runs) / 100)) * 100
    seconds = max(len(run.queries_per_second) for run in runs) * STEP_SECONDS
    height = HEADER + PANEL_HEIGHT * math.ceil(len(results) / 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#374151">',
        "<title>Database queries a second, without and with cacheguard</title>",
        f'<rect width="{WIDTH}" height="{height}" fill="#ffffff"/>',
        _text(20, 30, "Database queries a second", 'font-size="18" font-weight="bold"'),
        _text(20, 50, conditions),
    ]
    for index, (case, case_runs) in enumerate(results.items()):
        x, y = 55 + index % 2 * PANEL_WIDTH, HEADER + 66 + index // 2 * PANEL_HEIGHT
        parts.append(f'<g transform="translate({x} {y})">')
        parts += [*_axes(top, seconds), *_curves(case, case_runs, top, seconds), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _axes(top: int, seconds: float) -> Iterator[str]:
    for rate in (0, top // 2, top):
        y = PLOT_HEIGHT * (1 - rate / top)
        yield f'<path d="M0 {y:.1f}H{PLOT_WIDTH}" stroke="#d1d5db"/>'
        yield _text(-6, y + 4, str(rate), 'text-anchor="end"')
    for second in range(0, int(seconds) + 1, math.ceil(seconds / 8)):
        x = PLOT_WIDTH * second / seconds
        yield _text(x, PLOT_HEIGHT + 17, f"{second} s", 'text-anchor="middle"')


def _curves(case: str, runs: Mapping[str, Run], top: int, seconds: float) -> Iterator[str]:
    yield _text(0, -46, case, 'font-size="14" font-weight="bold"')
    for index, (service, run) in enumerate(runs.items()):
        colour = COLOURS[index]
        summary = f"{len(run.query_times):,} queries, {run.failed:,} failed"
        if run.outdated:
            summary += f", {run.outdated:,} outdated"
        elif run.write_latencies:
            summary += f", writes' p99 {run.write_p99_ms:.0f} ms"
        yield _text(0, -28 + 16 * index, service, f'fill="{colour}" font-weight="bold"')
        yield _text(88, -28 + 16 * index, summary, f'fill="{colour}"')
        steps = "".join(
            f"V{PLOT_HEIGHT * (1 - rate / top):.1f}H{PLOT_WIDTH * end * STEP_SECONDS / seconds:.1f}"
            for end, rate in enumerate(run.queries_per_second, start=1)
        )
        yield (
            f'<path d="M0 {PLOT_HEIGHT}{steps}V{PLOT_HEIGHT}" stroke="{colour}" stroke-width="2" '
            f'fill="{colour}" fill-opacity="0.15"/>'
        )


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(words)}</text>'
