"""The benchmark harness judges results and reckons ratios rightly. Nothing here is timed."""

import contextlib
import itertools
import json

import numpy as np
import pytest

from bench import runner
from bench.harness import (
    LARGE_BYTES,
    QUALIFYING_ROUNDS,
    Case,
    Match,
    Measured,
    Sample,
    SkipError,
    Timed,
    WrongResultError,
    measure,
)

RIGHT = np.arange(4.0)


def taking(*seconds):
    cycle = itertools.cycle(seconds)
    return Measured(lambda: Sample(next(cycle)))


def test_the_ratio_is_of_medians_and_to_the_fastest_peer():
    match = Match(taking(2, 2, 50), {"slow": taking(6), "fast": taking(0.1, 3, 3)})
    result = measure(Case("case", lambda: match, target=2), rounds=3)
    assert list(result.ratios.items()) == [("fast", 1.5), ("slow", 3)]
    assert (result.ratio, result.meets_target) == (1.5, False)


def test_a_named_rival_is_judged_at_its_fastest_and_never_dropped():
    peers = {"quick": taking(1), "lib": taking(40), "lib.other": taking(9), "idle": taking(8)}
    case = Case("case", lambda: Match(taking(1), peers), target=10, against="lib")
    result = measure(case, rounds=7)
    assert (result.rival, result.meets_target) == ("lib.other", False)
    turns = {name: len(samples) for name, samples in result.samples.items()}
    assert turns == {"transom": 7, "quick": 7, "lib.other": 7} | dict.fromkeys(
        ("lib", "idle"), QUALIFYING_ROUNDS
    )


@pytest.mark.parametrize(("single_calls", "expected"), [(False, "abbaab"), (True, "ababab")])
def test_contenders_take_turns(single_calls, expected):
    order = []

    def logging(name):
        return Measured(lambda: order.append(name) or Sample(1))

    match = Match(logging("a"), {"b": logging("b")})
    measure(Case("case", lambda: match, single_calls=single_calls), rounds=3)
    assert "".join(order) == expected


@pytest.mark.parametrize(
    ("own", "nbytes", "target"), [(None, LARGE_BYTES, 0.9), (None, 100, None), (2, LARGE_BYTES, 2)]
)
def test_a_large_case_without_a_target_gets_the_common_one(own, nbytes, target):
    case = Case("case", lambda: Match(taking(1), {}, nbytes=nbytes), own, target_if_large=0.9)
    assert measure(case, rounds=1).case.target == target


@pytest.mark.parametrize("wrong", [RIGHT + 1e-9, RIGHT[None], RIGHT * np.nan])
def test_a_wrong_peer_is_left_out_and_a_wrong_transom_is_an_error(wrong):
    good, bad = Timed(lambda: RIGHT), Timed(lambda: wrong)
    result = measure(Case("case", lambda: Match(good, {"peer": bad}, RIGHT), target=1), rounds=1)
    assert (list(result.excluded), result.ratio, result.meets_target) == (["peer"], None, None)
    with pytest.raises(WrongResultError):
        measure(Case("case", lambda: Match(bad, {"peer": good}, RIGHT)))


def test_a_wrong_peer_is_reported_with_its_mean_error():
    match = Match(Timed(lambda: np.zeros(4)), {"peer": Timed(lambda: [0, 0, 1.5, -0.5])}, [0.0] * 4)
    result = measure(Case("case", lambda: match), rounds=1)
    assert result.excluded == {"peer": "2 of 4 values differ, with a mean error of 0.5"}


def test_the_faster_of_several_named_rivals_is_judged():
    peers = {"lib, default": taking(1), "lib, exact": taking(3), "other": taking(2)}
    case = Case("case", lambda: Match(taking(1), peers), 1.5, ("lib, exact", "other"))
    result = measure(case, rounds=1)
    assert (result.rival, result.meets_target) == ("other", True)


def test_a_result_cannot_go_unchecked_by_oversight():
    with pytest.raises(ValueError, match="expected"):
        measure(Case("case", lambda: Match(Timed(lambda: RIGHT), {})))


def test_a_run_reports_every_outcome(tmp_path, capsys):
    closed = []

    @contextlib.contextmanager
    def scoring(ratio, nbytes):
        yield Match(taking(1), {"peer": taking(ratio)}, nbytes=nbytes)
        closed.append(ratio)

    def impossible():
        raise SkipError("no such device")

    cases = [
        Case("ahead", lambda: scoring(8, LARGE_BYTES), target=1),
        Case("behind", lambda: scoring(0.5, LARGE_BYTES), target=1),
        Case("small", lambda: scoring(0.01, 100)),
        Case("absent", impossible),
        Case("broken", lambda: Match(Timed(lambda: RIGHT + 1), {}, RIGHT)),
    ]
    assert not runner.run("kernels", cases, 1, tmp_path / "report.json")
    written = json.loads((tmp_path / "report.json").read_text())
    assert written["summary"] == {
        "large_cases": 2,
        "geometric_mean": pytest.approx(2),
        "lowest": ["behind", 0.5],
        "missed": ["behind"],
    }
    assert (list(written["skipped"]), list(written["wrong"])) == (["absent"], ["broken"])
    assert written["hardware"]["cpu"] in capsys.readouterr().out
    assert closed == [8, 0.5, 0.01]


def test_a_filter_needs_all_its_words_and_filters_are_alternatives():
    names = [case.name for case in runner.select("kernels", ["integral 128", "tiny"])]
    assert names == ["add u8 4x4 tiny call", "integral_image 128x128"]
