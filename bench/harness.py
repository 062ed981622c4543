"""Timing transom beside its peers: results checked first, then turns taken in rounds."""

from __future__ import annotations

import contextlib
import functools
import gc
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bench.machine import wait_for_idle_threads

OURS = "transom"
TURN_SECONDS = 0.015
"""A turn repeats a call for about this long, so that threads and caches are as in steady use."""
LARGE_BYTES = 256_000
"""A case that moves less than this times the call itself more than the kernel."""
QUALIFYING_ROUNDS = 3
OUTCLASSED = 4
"""A peer this many times slower than the fastest peer stops after the qualifying rounds."""


class WrongResultError(Exception):
    """transom's result is not the expected one, so its time means nothing."""


class SkipError(Exception):
    """The case cannot run on this machine; the message says why."""


class Sample(NamedTuple):
    seconds: float
    """For one call or request."""
    extras: Mapping[str, float] = {}
    """Other figures, such as latency percentiles; their medians are reported."""


@dataclass(frozen=True)
class Timed:
    """A contender that is a call, which the harness times."""

    call: Callable[[], Any]
    read: Callable[[Any], Any] | None = np.asarray
    """Makes the call's result comparable, untimed. None for a yardstick that has no result."""
    wait: Callable[[], object] = lambda: None
    """Waits for queued work; timed, once a turn."""
    atol: float = 0
    rtol: float = 0


@dataclass(frozen=True)
class Measured:
    """A contender that takes its own sample, as a load generator does, and checks its results."""

    sample: Callable[[], Sample]


Contender: TypeAlias = Timed | Measured


@dataclass(frozen=True)
class Match:
    """transom and its peers, set up on the same data."""

    ours: Contender
    peers: Mapping[str, Contender]
    expected: Any = None
    """What every `Timed` result has to be. A peer that gives anything else is left out."""
    nbytes: int = 0
    """Read and written by one call."""
    operations: int = 0
    note: str = ""


@dataclass(frozen=True)
class Case:
    name: str
    set_up: Callable[[], Match | contextlib.AbstractContextManager[Match]]
    target: float | None = None
    """The ratio aimed at, to the fastest of the peers whose name starts with `against`."""
    against: str | tuple[str, ...] = ""
    rounds: int = 15
    target_if_large: float | None = None
    """Stands in for `target` if the match moves `LARGE_BYTES` or more."""
    single_calls: bool = False
    """A turn is one call with no pause before it, as among other work in a caller's loop."""


@dataclass
class Result:
    case: Case
    nbytes: int
    operations: int
    note: str
    implementation: str = ""
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    excluded: dict[str, str] = field(default_factory=dict)
    """Peers whose result was wrong, and how."""

    def seconds(self, name: str) -> float:
        return statistics.median(sample.seconds for sample in self.samples[name])

    def extras(self, name: str) -> dict[str, float]:
        samples = self.samples[name]
        return {
            key: statistics.median(sample.extras[key] for sample in samples)
            for key in samples[0].extras
        }

    @property
    def ratios(self) -> dict[str, float]:
        """Each peer's median time over ours, the fastest peer first. Above 1, transom is ahead."""
        peers = sorted(self.samples.keys() - {OURS}, key=self.seconds)
        return {name: self.seconds(name) / self.seconds(OURS) for name in peers}

    @property
    def ratio(self) -> float | None:
        return min(self.ratios.values(), default=None)

    @property
    def rival(self) -> str | None:
        """The peer that the target is judged against."""
        return next((name for name in self.ratios if name.startswith(self.case.against)), None)

    @property
    def meets_target(self) -> bool | None:
        if self.rival is None or self.case.target is None:
            return None
        return self.ratios[self.rival] >= self.case.target


def measure(case: Case, rounds: int | None = None) -> Result:
    with contextlib.ExitStack() as stack:
        made = case.set_up()
        match = made if isinstance(made, Match) else stack.enter_context(made)
        if case.target is None and match.nbytes >= LARGE_BYTES:
            case = replace(case, target=case.target_if_large)
        result = Result(case, match.nbytes, match.operations, match.note)
        timer = _single_timer if case.single_calls else _timer
        samplers = {
            name: contender.sample if isinstance(contender, Measured) else timer(contender)
            for name, contender in _check(match, result).items()
        }
        gc.collect()
        _take_turns(samplers, rounds or case.rounds, result)
    return result


def _check(match: Match, result: Result) -> dict[str, Contender]:
    """The contenders whose result is right."""
    admitted = {}
    for name, contender in {OURS: match.ours, **match.peers}.items():
        problem = None
        if isinstance(contender, Timed):
            returned = contender.call()
            contender.wait()
            if name == OURS and (info := getattr(returned, "info", None)):
                result.implementation = info.implementation
            if contender.read is not None:
                problem = _difference(contender, contender.read(returned), match.expected)
        if problem is None:
            admitted[name] = contender
        elif name == OURS:
            raise WrongResultError(problem)
        else:
            result.excluded[name] = problem
    return admitted


def _difference(contender: Timed, values: Any, expected: Any) -> str | None:
    if expected is None:
        raise ValueError("a match with a result to read needs `expected`")
    got, want = np.asarray(values), np.asarray(expected)
    if got.shape != want.shape:
        return f"the shape is {got.shape}, not {want.shape}"
    if contender.atol or contender.rtol:
        same = np.isclose(got, want, contender.rtol, contender.atol, equal_nan=True)
    else:
        same = (got == want) | ((got != got) & (want != want))
    wrong = same.size - np.count_nonzero(same)
    if not wrong:
        return None
    problem = f"{wrong:,} of {same.size:,} values differ"
    if want.dtype.kind == "f":
        with np.errstate(all="ignore"):
            problem += f", with a mean error of {np.abs(got - want).mean(dtype=float):.2g}"
    return problem


def _seconds_per_call(contender: Timed, count: int) -> float:
    call, wait = contender.call, contender.wait
    started = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - started) / count


def _single_timer(contender: Timed) -> Callable[[], Sample]:
    return lambda: Sample(_seconds_per_call(contender, 1))


def _timer(contender: Timed) -> Callable[[], Sample]:
    seconds_per_call = functools.partial(_seconds_per_call, contender)
    seconds_per_call(1)  # a GPU's first call after a pause is slow, which would shorten every turn
    count = 1
    while (each := seconds_per_call(count)) * count < TURN_SECONDS / 4:
        count *= 4
    count = max(1, round(TURN_SECONDS / each))

    def sample() -> Sample:
        if each < TURN_SECONDS:
            seconds_per_call(1)  # wakes its threads and brings its data back into the caches
        return Sample(seconds_per_call(count))

    return sample


def _take_turns(samplers: Mapping[str, Callable[[], Sample]], rounds: int, result: Result) -> None:
    names, is_single = list(samplers), result.case.single_calls
    for index in range(rounds):
        if index == QUALIFYING_ROUNDS and result.ratio is not None:
            limit, kept = OUTCLASSED * result.ratio, (OURS, result.rival)
            names = [name for name in names if name in kept or result.ratios[name] < limit]
        # Nobody always follows the same contender's traffic, and no single call follows its own.
        first = 0 if is_single else index % len(names)
        for name in names[first:] + names[:first]:
            if not is_single:
                wait_for_idle_threads()
            result.samples.setdefault(name, []).append(samplers[name]())
