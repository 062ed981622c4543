"""Results as a table and as JSON."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any

from bench.harness import LARGE_BYTES, OURS, Result

_ROW = "{:<{width}}  {:>9}  {:>10}  {:<18} {:>9}  {:>6}  {:<12} {}"


def heading(width: int) -> str:
    columns = ("case", OURS, "rate", "fastest peer", "its time", "ratio", "target", "other peers")
    return _ROW.format(*columns, width=width)


def row(result: Result, width: int) -> str:
    ratios = result.ratios
    fastest = next(iter(ratios), None)
    lines = [
        _ROW.format(
            result.case.name,
            duration(result.seconds(OURS)),
            _rate(result),
            fastest or "none",
            duration(result.seconds(fastest)) if fastest else "",
            f"{ratios[fastest]:.2f}" if fastest else "",
            _target(result),
            ", ".join(f"{name} {ratio:.2f}" for name, ratio in list(ratios.items())[1:]),
            width=width,
        ).rstrip()
    ]
    for name in result.samples:
        if extras := result.extras(name):
            lines.append(f"  {name}: " + ", ".join(f"{k} {v:.4g}" for k, v in extras.items()))
    lines += [f"  {name} is left out: {why}" for name, why in result.excluded.items()]
    if result.note:
        lines.append(f"  {result.note}")
    return "\n".join(lines)


def summarize(results: Sequence[Result]) -> dict[str, Any]:
    large = {
        result.case.name: result.ratio
        for result in results
        if result.nbytes >= LARGE_BYTES and result.ratio is not None
    }
    return {
        "large_cases": len(large),
        "geometric_mean": statistics.geometric_mean(large.values()) if large else None,
        "lowest": min(large.items(), key=lambda pair: pair[1], default=None),
        "missed": [result.case.name for result in results if result.meets_target is False],
    }


def summary_lines(summary: dict[str, Any]) -> list[str]:
    lines = ["ratio: a peer's median time over transom's; above 1, transom is ahead"]
    if summary["large_cases"]:
        name, lowest = summary["lowest"]
        lines.append(
            f"{summary['large_cases']} cases from {LARGE_BYTES // 1000} KB up: geometric mean"
            f" {summary['geometric_mean']:.2f}, lowest {lowest:.2f} ({name})"
        )
    return [*lines, f"targets missed: {len(summary['missed'])}"]


def record(result: Result) -> dict[str, Any]:
    return {
        "name": result.case.name,
        "implementation": result.implementation,
        "bytes": result.nbytes,
        "operations": result.operations,
        "ratio": result.ratio,
        "ratios": result.ratios,
        "target": result.case.target,
        "against": result.rival or "",
        "meets_target": result.meets_target,
        "excluded": result.excluded,
        "note": result.note,
        "contenders": {
            name: {
                "median_seconds": result.seconds(name),
                "seconds": [sample.seconds for sample in samples],
                "extras": result.extras(name),
            }
            for name, samples in result.samples.items()
        },
    }


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds * 1e6:.2f} us"


def _rate(result: Result) -> str:
    per_second = 1 / result.seconds(OURS)
    if result.operations:
        return f"{result.operations * per_second / 1e9:.0f} GOP/s"
    if result.nbytes:
        return f"{result.nbytes * per_second / 1e9:.1f} GB/s"
    return f"{per_second:.0f}/s"


def _target(result: Result) -> str:
    case = result.case
    if case.target is None:
        return ""
    verdict = {True: "met", False: "MISSED", None: "not judged"}[result.meets_target]
    rival = f" x {result.rival}" if case.against and result.rival else ""
    return f"{case.target:g}{rival} {verdict}"
