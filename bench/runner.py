"""Running a suite's cases and reporting on them."""

from __future__ import annotations

import importlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bench import machine, report
from bench.harness import Case, SkipError, WrongResultError, measure


def select(suite: str, filters: Sequence[str]) -> list[Case]:
    """The suite's cases whose name holds every word of some filter."""
    return [
        case
        for case in importlib.import_module(f"bench.{suite}").cases()
        if any(all(word in case.name for word in words.split()) for words in filters or [""])
    ]


def run(suite: str, cases: Sequence[Case], rounds: int | None, path: Path) -> bool:
    """Print the table and write the JSON. False if transom gave a wrong result."""
    more_hardware = getattr(importlib.import_module(f"bench.{suite}"), "hardware", dict)
    hardware = {**machine.describe(), **more_hardware()}
    width = max(len(case.name) for case in cases)
    print(_listed(hardware), "", report.heading(width), sep="\n", flush=True)

    results, skipped, wrong = [], {}, {}
    for case in cases:
        try:
            results.append(measure(case, rounds))
            line = report.row(results[-1], width)
        except SkipError as error:
            skipped[case.name] = str(error)
            line = f"{case.name:<{width}}  skipped: {error}"
        except WrongResultError as error:
            wrong[case.name] = str(error)
            line = f"{case.name:<{width}}  WRONG: {error}"
        print(line, flush=True)

    summary, versions = report.summarize(results), machine.versions()
    document = {
        "suite": suite,
        "hardware": hardware,
        "versions": versions,
        "summary": summary,
        "cases": [report.record(result) for result in results],
        "skipped": skipped,
        "wrong": wrong,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=1) + "\n")
    print("", *report.summary_lines(summary), _listed(versions), f"written to {path}", sep="\n")
    return not wrong


def _listed(facts: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in facts.items())
