"""Results as tables, for the terminal and for the page, and as a chart."""

import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from .running import Result

START, END = "<!-- benchmarks:start -->", "<!-- benchmarks:end -->"

FORMATS = {
    "rate": "{:,.0f}/s",
    "pss": "{:,.0f} MB",
    "cpu": "{:,.0f} µs CPU",
    "growth": "{:+.1f} MB after the first fifth",
    "p50": "p50 {:,.2f} ms",
    "p99": "p99 {:,.2f} ms",
    "seconds": "{:.2f} s",
    "idle": "{:.1f}% CPU",
    "requests": "{:.1f} requests/s",
    "calls": "{:.2f} calls a message",
}
"""For every figure but the rate, less is better."""


class Comparison(NamedTuple):
    figure: str
    subject: Result
    rival: Result
    ratio: float


def median(lane: Result, figure: str) -> float:
    return float(statistics.median(run[figure] for run in lane["runs"]))


def _shown(lane: Result, figure: str) -> str:
    return FORMATS[figure].format(median(lane, figure))


def _lanes(row: Result, role: str, figure: str) -> list[Result]:
    return [
        lane for lane in row["lanes"] if lane["role"] == role and lane["runs"] and figure in lane["runs"][0]
    ]


def compare(row: Result, subject: Result, figure: str) -> Comparison | None:
    rivals = _lanes(row, "rival", figure)
    if not rivals:
        return None
    rival = (max if figure == "rate" else min)(rivals, key=lambda lane: median(lane, figure))
    ratio = median(subject, figure) / median(rival, figure)
    return Comparison(figure, subject, rival, ratio if figure == "rate" else 1 / ratio)


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def _summary_lines(row: Result, subject: Result, title: str) -> Iterator[list[str]]:
    if not subject["runs"]:
        yield [title, subject["problem"]]
        return
    figures = subject["runs"][0]
    # A peer that broke might have been the fastest.
    unsure = " (a rival failed)" if any(lane.get("failed") for lane in row["lanes"]) else ""
    compared = [figure for figure in row["targets"] if figure in figures]
    for figure in compared or ([] if row["ceilings"] else figures):
        line = [title, _shown(subject, figure), "", "", "", ""]
        line[3] = "".join(_shown(limit, figure) for limit in _lanes(row, "limit", figure))
        if found := compare(row, subject, figure):
            mark = " †" if found.rival["caveat"] else ""
            line[2] = f"{found.rival['label']}{mark}: {_shown(found.rival, figure)}"
            line[4] = f"{found.ratio:.{2 if found.ratio >= 0.1 else 3}f}x"
            if target := row["targets"].get(figure):
                line[5] = f"{target:g}x, {_verdict(found.ratio >= target)}{unsure}"
        yield line
    for figure, ceiling in row["ceilings"].items():
        goal = f"under {FORMATS[figure].format(ceiling)}, {_verdict(median(subject, figure) <= ceiling)}"
        yield [title, _shown(subject, figure), "", "", "", goal]


def _title(row: Result, subject: Result) -> str:
    title, label = row["title"], subject["label"]
    return str(title) if label.startswith("Messenger") or label in title else f"{title}: {label}"


def _table(lines: list[list[str]], headers: list[str]) -> str:
    """Without the columns that are empty."""
    used = [index for index in range(len(headers)) if any(line[index] for line in lines)]
    kept = [[line[index] for index in used] for line in (headers, *lines)]
    return tabulate(kept[1:], kept[0], "github", disable_numparse=True)


def summary(rows: Mapping[str, Result], against: str) -> str:
    lines = []
    for row in rows.values():
        subjects = [lane for lane in row["lanes"] if lane["role"] == "subject"]
        for subject in subjects:
            lines += [(line + [""] * 4)[:6] for line in _summary_lines(row, subject, _title(row, subject))]
    headers = ["Work", "Messenger", against, "Limit", "Ratio", "Target"]
    return _table(lines, headers)


def details(row: Result) -> str:
    lines = []
    for lane in row["lanes"]:
        shown, spread = lane.get("problem", ""), ""
        if lane["runs"]:
            figures = list(lane["runs"][0])
            shown = ", ".join(_shown(lane, figure) for figure in figures)
            values = [run[figures[0]] for run in lane["runs"]]
            ends = dict.fromkeys(FORMATS[figures[0]].format(value) for value in (min(values), max(values)))
            spread = " to ".join(ends)
        setup = f"`{lane['setup']}`" if lane["setup"] else ""
        lines.append([lane["label"], shown, spread, setup, f"† {lane['caveat']}" if lane["caveat"] else ""])
    return _table(lines, ["Entrant", "Median", "Range", "Worker's setup", "Note"])


def write_chart(rows: Mapping[str, Result], file: Path) -> None:
    import pygal

    found = [
        (_title(row, subject).replace("`", ""), comparison)
        for row in reversed(list(rows.values()))
        for subject in _lanes(row, "subject", "rate")
        if (comparison := compare(row, subject, "rate"))
    ]
    chart = pygal.HorizontalBar(
        title="Messages a second, each pair scaled to its longer bar",
        style=pygal.style.Style(
            background="white",
            font_family="DejaVu Sans, Verdana, sans-serif",
            colors=("#b0b7c3", "#6ea8fe"),
            value_font_size=11,
        ),
        width=960,
        height=120 + 44 * len(found),
        js=[],
        css=[*pygal.Config.css.value, "inline:.text-overlay .series text.value { text-anchor: start }"],
        print_values=True,
        print_values_position="top",
        range=(0, 1.35),
        show_x_labels=False,
        show_y_guides=False,
        legend_at_bottom=True,
        truncate_label=-1,
    )
    chart.x_labels = [title for title, _ in found]

    def bar(length: float, text: str) -> dict[str, object]:
        return {"value": min(1, length), "formatter": lambda _: text}

    rivals = [bar(1 / each.ratio, f"{each.rival['label']} {_shown(each.rival, 'rate')}") for _, each in found]
    chart.add("Fastest rival", rivals)
    chart.add(
        "Messenger",
        [bar(each.ratio, f"{_shown(each.subject, 'rate')}, {each.ratio:.1f}x") for _, each in found],
    )
    chart.render_to_file(str(file))


def write_page(race: Mapping[str, Result], profile: Mapping[str, Result], page: Path) -> None:
    """Replaces what lies between the markers, which a new page is given."""
    text = page.read_text() if page.exists() else f"# Benchmarks\n\n{START}\n{END}\n"
    before, _, rest = text.partition(START)
    if END not in rest:
        raise ValueError(f"{page} needs the lines {START} and {END}")
    parts = []
    if race:
        write_chart(race, page.with_suffix(".svg"))
        parts += ["## Against other queues", f"![Messenger beside its fastest rival]({page.stem}.svg)"]
        parts += [summary(race, "Best rival"), "† has no at-least-once mode on this broker."]
    if profile:
        parts += ["## Messenger alone", summary(profile, "Beside")]
    rows = [*race.values(), *profile.values()]
    parts += [
        "## Every entrant",
        "MB is the PSS of a worker's whole process tree; CPU is its time for a message.",
    ]
    for row in race.values():
        parts += [f"### {row['title']}", details(row)]
    versions = dict.fromkeys(pair for row in rows for pair in row["versions"].items())
    parts += ["## Versions and hardware", tabulate(list(versions), ["Part", "Versions"], "github")]
    parts += [f"Measured {conditions}." for conditions in dict.fromkeys(row["conditions"] for row in rows)]
    page.write_text("\n\n".join([before + START, *parts, END + rest.partition(END)[2]]))
