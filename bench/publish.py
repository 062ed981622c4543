"""Puts results on the performance page: `python -m bench.publish [NAME=]FILE.json ...`.

A file replaces the table of its suite, or the one called NAME. The chart follows the tables.
"""

from __future__ import annotations

import html
import json
import math
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.harness import OURS
from bench.report import duration

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
CHARTED = ("kernels", "models")
"""The tables whose cases with a target go into the chart, a row for each kernel or model."""
_HEAD = "| case | transom | peer | ratio | target | other peers |\n|---|--:|---|--:|---|---|"
_LEFT, _OCTAVE, _PITCH, _LOWEST, _HIGHEST = 170, 80, 22, -2, 5


def table(document: Mapping[str, Any]) -> str:
    facts = {**document["hardware"], **document["versions"]}
    lines = [", ".join(f"{key} {value}" for key, value in facts.items()) + ".", "", _HEAD]
    cases = [case for case in document["cases"] if case["ratios"]]
    return "\n".join([*lines, *map(_row, cases), *_other_figures(cases)])


def _other_figures(cases: Sequence[Mapping[str, Any]]) -> list[str]:
    """A second table, with a column for each contender, if any has figures beside its time."""
    rows = {
        case["name"]: {name: each["extras"] for name, each in case["contenders"].items()}
        for case in cases
        if case["contenders"][OURS]["extras"]
    }
    if not rows:
        return []
    first = next(iter(rows.values()))
    names, title = list(first), ", ".join(first[OURS]).replace("_", " ")
    return [
        "",
        f"| {title} | {' | '.join(names)} |",
        "|---" * (1 + len(names)) + "|",
        *(
            f"| {case} | {' | '.join(_figures(row.get(name, {})) for name in names)} |"
            for case, row in rows.items()
        ),
    ]


def _figures(extras: Mapping[str, float]) -> str:
    return ", ".join(f"{value:.{0 if value >= 100 else 1}f}" for value in extras.values())


def _row(case: Mapping[str, Any]) -> str:
    ratios = case["ratios"]
    rival = next((name for name in ratios if name.startswith(case["against"])), next(iter(ratios)))
    target = "" if case["target"] is None else f"{case['target']:g}"
    others = ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items() if name != rival)
    wrong = (f"{name} is wrong: {how}" for name, how in case["excluded"].items())
    cells = (
        case["name"],
        duration(case["contenders"][OURS]["median_seconds"]),
        rival,
        f"{ratios[rival]:.2f}",
        target + " **missed**" * (case["meets_target"] is False),
        "; ".join(filter(None, (others, *wrong))),
    )
    return f"| {' | '.join(cells)} |"


def _section(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- {re.escape(name)} -->\n).*?(?=<!-- end -->)", re.S)


def charted_ratios(page: str) -> dict[str, list[float]]:
    groups: dict[str, list[float]] = {}
    for name in CHARTED:
        for line in _section(name).findall(page)[0].splitlines()[4:]:
            case, _, _, ratio, target, _ = (cell.strip() for cell in line.strip("|").split("|"))
            if target and "tiny call" not in case:
                label = case.split()[0] if name == "kernels" else case.partition(",")[0]
                groups.setdefault(label, []).append(float(ratio))
    return groups


def chart(groups: Mapping[str, list[float]]) -> Iterator[str]:
    """An SVG with a dot for each case, on a logarithmic axis."""

    def x(ratio: float) -> float:
        return _LEFT + _OCTAVE * (min(max(math.log2(ratio), _LOWEST), _HIGHEST) - _LOWEST)

    width, bottom = x(2.0**_HIGHEST) + 30, 40 + _PITCH * len(groups)
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
    )
    yield f'<text x="{_LEFT}" y="20">Speed relative to the peer, per case from 1 MB up</text>'
    for ratio in (2.0**power for power in range(_LOWEST, _HIGHEST + 1)):
        colour = "#333" if ratio == 1 else "#ddd"
        yield f'<path d="M{x(ratio):.0f} 32V{bottom}" stroke="{colour}"/>'
        yield f'<text x="{x(ratio):.0f}" y="{bottom + 16}" text-anchor="middle">{ratio:g}x</text>'
    for index, (label, ratios) in enumerate(groups.items()):
        y = 48 + _PITCH * index
        yield f'<text x="{_LEFT - 12}" y="{y + 4}" text-anchor="end">{html.escape(label)}</text>'
        for ratio in ratios:
            colour = "#1f6fb2" if ratio >= 1 else "#d9480f"
            yield f'<circle cx="{x(ratio):.1f}" cy="{y}" r="4" fill="{colour}" opacity=".7"/>'
    yield "</svg>\n"


def main() -> None:
    page = PAGE.read_text()
    for argument in sys.argv[1:]:
        name, _, path = argument.rpartition("=")
        document = json.loads(Path(path).read_text())
        found = _section(name or document["suite"]).search(page)
        if found is None:
            sys.exit(f"{PAGE.name} has no table called {name or document['suite']}")
        page = f"{page[: found.start()]}{table(document)}\n{page[found.end() :]}"
    PAGE.write_text(page)
    PAGE.with_suffix(".svg").write_text("\n".join(chart(charted_ratios(page))))


if __name__ == "__main__":
    main()
