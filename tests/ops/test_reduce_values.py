"""reduce and top_k against exact arithmetic."""

import math

import numpy as np
import pytest

import transom
from support.backends import TARGETS, run_on
from transom import DType, Tensor
from transom.core.request import OutputRequest, Request
from transom.errors import IncompatibleShapesError, OutOfRangeError

LOW, HIGH = DType.S64.bounds
INTEGERS = ["u1", "i1", "u2", "i2", "u4", "i4", "i8"]


@pytest.fixture(params=TARGETS)
def run(request):
    def call(x, kernel="reduce", out=None, **params):
        x = x if isinstance(x, Tensor) else Tensor(x)
        if request.param == "gles" and (x.dtype.itemsize == 8 or kernel != "reduce"):
            pytest.skip("gles has neither 64-bit inputs nor top_k")
        outputs = {"out": out} if out else {}
        results = run_on(request.param, kernel, Request({"x": x}, params, outputs))
        return results[-1].numpy()

    return call


def extreme_rows(dtype, length):
    limits, random = np.iinfo(dtype), np.random.default_rng(length)
    shifts = random.integers(0, limits.bits, (12, 1)).astype(dtype)
    x = random.integers(limits.min, limits.max, (12, length), dtype, endpoint=True) >> shifts
    x[:4] = np.array([limits.min, limits.max, 0, 1], dtype)[:, None]
    x[2, -1] = 1
    return x


@pytest.mark.parametrize("dtype", INTEGERS)
def test_totals_are_exact_or_refused(run, dtype):
    exact = {"sum": sum, "sum_square": lambda row: sum(v * v for v in row), "prod": math.prod}
    for op, function in exact.items():
        for row in (*extreme_rows(dtype, 2), *extreme_rows(dtype, 37)):
            if LOW <= (want := function(row.tolist())) <= HIGH:
                got = run(row, op=op)
                assert (got.dtype, got.item()) == (np.int64, want)
            else:
                with pytest.raises(OutOfRangeError, match=f"the {op} of x does not fit s64"):
                    run(row, op=op)


@pytest.mark.parametrize(
    ("op", "dtype", "values", "want"),
    [
        ("sum", "i8", [HIGH, HIGH, LOW, LOW, 7], 5),
        ("sum", "i8", [LOW, -1, 1], LOW),
        ("sum", "i8", [HIGH, 1], None),
        ("sum", "i8", [LOW, -1], None),
        ("sum", "i8", [2**62] * 4, None),
        ("prod", "u1", [255] * 99 + [0], 0),
        ("prod", "i1", [2] * 63 + [-1], LOW),
        ("prod", "i1", [2] * 63, None),
        ("prod", "i1", [2] * 64, None),
        ("prod", "i4", [49, 73, 127, 337, 92737, 649657], HIGH),
        ("prod", "i4", [-49, 73, 127, 337, 92737, 649658], None),
        ("sum_square", "i4", [-(2**31), 2**31 - 1, 65535], 2**63 - 131070),
        ("sum_square", "i4", [-(2**31)] * 2, None),
        ("sum_square", "i4", [-(2**31)] * 4, None),
    ],
)
@pytest.mark.parametrize("length", [100, 70_000])
def test_totals_at_the_limits(run, op, dtype, values, want, length):
    x = np.full(length, op == "prod", dtype)
    x[:: length // 100][: len(values)] = values
    if want is None:
        with pytest.raises(OutOfRangeError):
            run(x, op=op)
    else:
        assert run(x, op=op).item() == want


@pytest.mark.parametrize("dtype", INTEGERS)
def test_an_integer_mean_is_the_nearest_float(run, dtype):
    narrow = np.dtype(dtype).itemsize <= 2
    for length in (1, 3, 1001, 70_001):
        x = extreme_rows(dtype, length)
        want = np.array([sum(row) / length for row in x.tolist()], "f4" if narrow else "f8")
        np.testing.assert_array_equal(run(x, op="mean", axis=1), want, strict=True)
        np.testing.assert_array_equal(run(x.T.copy(), op="mean", axis=0), want, strict=True)


@pytest.mark.parametrize("dtype", ["i2", "i4"])
def test_the_mean_of_millions(run, dtype):
    x = np.zeros((3, 2**21 + 3), dtype)
    x[0, 5], x[1], x[2, ::3] = -1, np.iinfo(dtype).max, -32767
    got = run(x, op="mean", axis=1)
    want = [int(total) / x.shape[1] for total in x.sum(axis=1, dtype="i8")]
    np.testing.assert_array_equal(got, np.array(want, got.dtype))


def test_a_named_type_wraps_or_truncates(run):
    def named(values, dtype, op, out):
        return run(np.array(values, dtype), op=op, out=OutputRequest(out)).item()

    assert named([2**31 - 1, 1], "i4", "sum", DType.S32) == -(2**31)
    assert named([2] * 64, "u1", "prod", DType.S64) == 0
    assert named([1, 2], "u1", "mean", DType.U8) == 1
    assert named([LOW, LOW + 1], "i8", "mean", DType.S64) == LOW + 1


def test_quantized_totals_are_not_clipped(run):
    x = Tensor(np.array([210, 255, 2], "u1"), DType.QASYMM8, 0.5, 10)
    assert run(x, op="sum").item() == 100 + 122.5 - 4
    assert run(x, op="prod").item() == 100 * 122.5 * -4
    assert run(x, op="sum", out=OutputRequest(scale=0.5, zero_point=10)).item() == 255
    with_zero = Tensor(np.array([255] * 99 + [10], "u1"), DType.QASYMM8, 0.5, 10)
    assert run(with_zero, op="prod").item() == 0


def test_f16_does_not_overflow_on_the_way(run):
    x = np.array([60000] * 50 + [-60000] * 49, "f2")
    assert run(x, op="sum").item() == run(x[:50], op="mean").item() == 60000


def test_empty_axes(run):
    x = np.zeros((2, 0), "i4")
    assert run(x, op="sum", axis=1).tolist() == [0, 0]
    assert run(x, op="prod", axis=1).tolist() == [1, 1]
    with pytest.raises(IncompatibleShapesError, match="no elements"):
        run(x, op="mean", axis=1)


@pytest.mark.parametrize(
    "ascending",
    [
        np.array([0, 2**31 - 1, 2**31, 2**32 - 1], "u4"),
        np.array([LOW, LOW + 1, HIGH - 1, HIGH], "i8"),
        np.array([-1e308, -1e307, 1e308, np.nextafter(1e308, np.inf)]),
    ],
    ids=["u32", "s64", "f64"],
)
def test_wide_values_are_ordered_exactly(run, ascending):
    x = ascending[[2, 1, 3, 0, 3, 0]]
    assert [run(x, op=op).item() for op in ("min", "max")] == ascending[[0, 3]].tolist()
    assert [run(x, op=op).item() for op in ("argmin", "argmax")] == [3, 2]
    assert run(x, "top_k", k=6).tolist() == [2, 4, 0, 1, 3, 5]
    assert run(x, "top_k", k=6, largest=False).tolist() == [3, 5, 1, 0, 2, 4]


def test_a_sum_of_f16_is_not_held_to_its_range():
    assert transom.reduce(np.ones((300, 300), np.float16), op="sum") == 90_000
