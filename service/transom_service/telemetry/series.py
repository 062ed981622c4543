"""Prometheus series as cells of a memory-mapped file, one file per worker.

Every label's values are listed in advance. That bounds the series, gives all workers the same
layout, so that a scrape just adds their files up, and makes counting one unlocked addition.
"""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from prometheus_client import Metric, generate_latest

from transom_service.run_directory import map_zeros

_CELL_BYTES = 8


@dataclass(frozen=True, slots=True)
class Family:
    """A metric. A histogram's series has a cell per bound, one for the rest and one for the sum."""

    kind: Literal["counter", "gauge", "histogram"]
    name: str
    doc: str
    labels: tuple[str, ...]
    bounds: Sequence[float]
    cell_of: dict[tuple[Any, ...], int]
    """The first cell of each series, by its labels' values."""
    shows_zeros: bool


class Series:
    """Families are added first. After `open`, one thread alone writes the cells."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._families: list[Family] = []
        self._cell_count = 0

    def add(
        self,
        kind: Literal["counter", "gauge", "histogram"],
        name: str,
        doc: str,
        labels: Mapping[str, Sequence[Any]] | None = None,
        bounds: Sequence[float] = (),
        shows_zeros: bool = False,
    ) -> Family:
        labels, width = labels or {}, len(bounds) + 2 if kind == "histogram" else 1
        combinations = list(itertools.product(*labels.values()))
        cell_of = dict(zip(combinations, itertools.count(self._cell_count, width)))
        self._cell_count += width * len(combinations)
        family = Family(kind, name, doc, tuple(labels), bounds, cell_of, shows_zeros or not labels)
        self._families.append(family)
        return family

    def open(self, path: Path) -> memoryview[float]:
        """This worker's cells. A worker that replaces a dead one counts on from where it was."""
        self._folder = path.parent
        self._cells = map_zeros(path, self._cell_count * _CELL_BYTES).cast("d")
        return self._cells

    def observer(self, histogram: Family) -> Callable[[str, float], None]:
        """A function that adds a value to a histogram with one label, as quickly as can be."""
        cells, bounds, to_sum = self._cells, histogram.bounds, len(histogram.bounds) + 1
        first_cells = {label: cell for (label,), cell in histogram.cell_of.items()}

        def observe(label: str, value: float) -> None:
            first = first_cells[label]
            cells[first + bisect_left(bounds, value)] += 1.0
            cells[first + to_sum] += value

        return observe

    def render(self) -> bytes:
        """The sum over all workers, in Prometheus's text format."""
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        totals = np.zeros(self._cell_count)
        for path in self._folder.iterdir():
            cells = np.fromfile(path)
            totals[: len(cells)] += cells  # short while its worker starts
        values = totals.tolist()
        for family in self._families:
            metric = Metric(f"{self._namespace}_{family.name}", family.doc, family.kind)
            for key, cell in family.cell_of.items():
                _add_samples(metric, family, key, values, cell)
            yield metric


def _add_samples(
    metric: Metric, family: Family, key: tuple[Any, ...], values: list[float], cell: int
) -> None:
    counts = values[cell : cell + len(family.bounds) + 1]
    if not any(counts) and not family.shows_zeros:
        return
    labels = dict(zip(family.labels, map(str, key), strict=True))
    if family.kind != "histogram":
        metric.add_sample(metric.name + "_total" * (family.kind == "counter"), labels, counts[0])
        return
    for bound, count in zip(
        [*(repr(float(bound)) for bound in family.bounds), "+Inf"],
        itertools.accumulate(counts),
        strict=True,
    ):
        metric.add_sample(f"{metric.name}_bucket", {**labels, "le": bound}, count)
    metric.add_sample(f"{metric.name}_count", labels, sum(counts))
    metric.add_sample(f"{metric.name}_sum", labels, values[cell + len(counts)])
