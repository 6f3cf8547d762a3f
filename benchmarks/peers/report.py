"""The figures as a table, as a chart and against the targets."""

import contextlib

from benchmarks.peers.contestants import FLOOR, INLINE, OURS

ROWS = {
    "cpu200": ("CPU-ms a run, 200 at once", ".1f"),
    "cpu1000": ("CPU-ms a run, 1,000 at once", ".1f"),
    "p99_200": ("p99 seconds, 200 at once", ".2f"),
    "p99_1000": ("p99 seconds, 1,000 at once", ".1f"),
    "tokens": ("Prompt tokens a run", ",d"),
    "prefix": ("Prefix kept", ".0%"),
    "added": ("A lone run: ms added a step", ".1f"),
    "lone": ("A lone run: CPU-ms", ".0f"),
    "start": ("Seconds to start", ".1f"),
    "memory": ("Idle MB", ",d"),
}
# A figure of one contestant over the same figure of another, and the least that it should be.
TARGETS = [
    ("cpu1000", "LangGraph + SQLite", OURS, 5),
    ("cpu1000", "LangGraph", OURS, 1),
    ("cpu200", "LangGraph + SQLite", OURS, 1.5),
    ("cpu200", "CrewAI", OURS, 8),
    ("p99_200", FLOOR, OURS, 1 / 1.5),
    ("tokens", "CrewAI", OURS, 1),
    *((key, "LangGraph + SQLite", INLINE, 1) for key in ("start", "memory", "lone", "added")),
]


def table(found):
    yield f"| | {' | '.join(found)} |"
    yield "|---" * (len(found) + 1) + "|"
    for key, (title, form) in ROWS.items():
        cells = [format(each[key], form) if key in each else "not run" for each in found.values()]
        yield f"| {title} | {' | '.join(cells)} |"


def targets(found):
    for key, over, under, least in TARGETS:
        with contextlib.suppress(KeyError):  # One of the two was left out.
            ratio = found[over][key] / found[under][key]
            verdict = "met" if ratio >= least else "MISSED"
            yield f"{ROWS[key][0]}, {over} / {under}: {ratio:.2f} (least {least:.2f}, {verdict})"


def rates(found, at_once):
    """The floor is left out, since it would dwarf the rest."""
    key = f"cpu{at_once}"
    return {name: 1000 / each[key] for name, each in found.items() if key in each and name != FLOOR}


def bars(found):
    for at_once in (200, 1000):
        yield f"Runs per CPU-second, {at_once:,} at once"
        for name, rate in (all_rates := rates(found, at_once)).items():
            yield f"{name:>20} {'█' * round(50 * rate / max(all_rates.values()))} {rate:.0f}"


def chart(found):
    parts, y = [], 0
    most = max(rate for at_once in (200, 1000) for rate in rates(found, at_once).values())
    for at_once in (200, 1000):
        title = f"Runs per CPU-second, {at_once:,} at once"
        parts.append(f'<text x="16" y="{(y := y + 36)}" font-weight="600">{title}</text>')
        for name, rate in rates(found, at_once).items():
            y, width = y + 26, round(400 * rate / most)
            colour = "#4f46e5" if name in (OURS, INLINE) else "#9ca3af"
            parts += [
                f'<text x="170" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="180" y="{y - 14}" width="{width}" height="18" fill="{colour}"/>',
                f'<text x="{186 + width}" y="{y}">{rate:.0f}</text>',
            ]
    frame = f'xmlns="http://www.w3.org/2000/svg" width="630" height="{y + 20}"'
    style = 'font-family="sans-serif" font-size="14" fill="#1f2937"'
    ground = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([f"<svg {frame} {style}>", ground, *parts, "</svg>\n"])
