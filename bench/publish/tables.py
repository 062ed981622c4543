"""A run's results as a Markdown table, and such a table's rows."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bench.harness import OURS
from bench.report import duration

_OTHER_PEER = re.compile(r"(.+?) (\d+\.\d\d)(?:, |$)")


class Row(NamedTuple):
    case: str
    nbytes: int
    ratios: Mapping[str, float]

    def ratio(self, peer: str = "") -> float:
        """To the fastest of the peers whose name starts so."""
        return min(ratio for name, ratio in self.ratios.items() if name.startswith(peer))


def markdown(head: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def write(document: Mapping[str, Any]) -> str:
    facts = {**document["hardware"], **document["versions"]}
    cases = [case for case in document["cases"] if case["ratios"]]
    rows = [_cells(case) for case in cases]
    head = [column for column in rows[0] if any(row[column] for row in rows)]
    parts = (
        ", ".join(f"{key} {value}" for key, value in facts.items()) + ".",
        markdown(head, ([row[column] for column in head] for row in rows)),
        *_other_figures(cases),
    )
    return "\n\n".join(parts)


def parse(text: str) -> list[Row]:
    head, _, *lines = text.strip().split("\n\n")[1].splitlines()
    rows = []
    for line in lines:
        cells = dict(zip(_split(head), _split(line), strict=True))
        others = _OTHER_PEER.findall(cells.get("other peers", ""))
        ratios = {name: float(ratio) for name, ratio in [(cells["peer"], cells["ratio"]), *others]}
        nbytes = 1000 * int(cells.get("KB", "").replace(",", "") or 0)
        rows.append(Row(cells["case"], nbytes, ratios))
    return rows


def _split(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip("|").split("|")]


def _cells(case: Mapping[str, Any]) -> dict[str, str]:
    others = dict(case["ratios"])
    rival = next((name for name in others if name.startswith(case["against"])), next(iter(others)))
    target = "" if case["target"] is None else f"{case['target']:g}"
    return {
        "case": case["name"],
        "KB": f"{case['bytes'] // 1000:,}" if case["bytes"] else "",
        OURS: duration(case["contenders"][OURS]["median_seconds"]),
        "peer": rival,
        "ratio": f"{others.pop(rival):.2f}",
        "target": target + " **missed**" * (case["meets_target"] is False),
        "other peers": ", ".join(f"{name} {ratio:.2f}" for name, ratio in others.items()),
        "wrong peers": "; ".join(f"{name}: {how}" for name, how in case["excluded"].items()),
    }


def _other_figures(cases: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """A table for each run of cases whose contenders have the same figures beside their times."""

    def figures(case: Mapping[str, Any]) -> tuple[str, list[str]]:
        extras = {name: each["extras"] for name, each in case["contenders"].items()}
        return ", ".join(extras[OURS]).replace("_", " "), [name for name in extras if extras[name]]

    for (title, names), group in itertools.groupby(cases, figures):
        if title:
            rows = (
                [case["name"], *(_listed(case["contenders"][name]["extras"]) for name in names)]
                for case in group
            )
            yield markdown([title, *names], rows)


def _listed(extras: Mapping[str, float]) -> str:
    return ", ".join(f"{value:.{0 if value >= 100 else 1}f}" for value in extras.values())
