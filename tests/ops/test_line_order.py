"""Float sums along lines: their order, and that it follows from a term's index alone."""

import numpy as np
import pytest

from support.backends import TARGETS, run_on
from transom.ops.registry import KERNELS
from transom.ops.summation import line_sum
from transom.runtime.agreement import difference
from transom.runtime.arguments import build_request

EVERY_TARGET = pytest.mark.parametrize("target", TARGETS)
NOT_GLES = pytest.mark.parametrize("target", [each for each in TARGETS if each != "gles"])
LENGTHS = (1, 2, 3, 7, 8, 9, 17, 31, 32, 33, 63, 64, 65, 100, 129, 1000, 4096, 4097, 13_000, 37_001)


def run(target, kernel, *inputs, windows=None, **arguments):
    request = build_request(KERNELS[kernel], inputs, arguments)[0]
    return run_on(target, kernel, request, windows=windows)[0].numpy()


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def assert_same(got, want):
    assert difference(np.asarray(got), np.asarray(want)) is None


def padded(x, counts, value=0):
    return np.pad(x, [(0, count) for count in counts], constant_values=value)


def one_term_at_a_time(terms):
    blocks = np.zeros(16, np.float32)
    for block, start in enumerate(range(0, len(terms), 4096)):
        partials = np.zeros(32, np.float32)
        for index, term in enumerate(terms[start : start + 4096]):
            partials[index % 32] += term
        for half in (16, 8, 4, 2, 1):
            partials = partials[:half] + partials[half:]
        blocks[block] = partials[0]
    while len(blocks) > 1:
        blocks = blocks[::2] + blocks[1::2]
    return blocks[0]


def test_the_definition_has_the_order_that_it_describes():
    for length in (0, *LENGTHS):
        assert_same(line_sum(normal(length)), one_term_at_a_time(normal(length)))


@EVERY_TARGET
@pytest.mark.parametrize("inner", [1, 3, 12, 530])
def test_sums_along_rows_and_down_columns_have_that_order(target, inner):
    for length in (each for each in LENGTHS if each * inner < 600_000):
        x = normal(2, length, inner)
        assert_same(run(target, "reduce", x, op="sum", axis=1), line_sum(x, 1))


@EVERY_TARGET
def test_wide_columns_of_one_block_and_a_rest(target):
    x = normal(4096 + 515, 515)
    assert_same(run(target, "reduce", x, op="sum", axis=0), line_sum(x, 0))


@EVERY_TARGET
def test_hundreds_of_blocks_add_in_pairs(target):
    x = normal(4096 * 301 + 5)
    assert_same(run(target, "reduce", x, op="sum"), line_sum(x))


@EVERY_TARGET
@pytest.mark.parametrize("op", ["sum", "mean", "sum_square", "prod"])
def test_a_row_is_the_same_alone_and_in_its_batch(target, op):
    x = 1 + normal(9, 7000, 3) / 64
    batch = run(target, "reduce", x, op=op, axis=1)
    assert_same(batch, run("reference", "reduce", x, op=op, axis=1))
    assert_same(run(target, "reduce", x[4], op=op, axis=0), batch[4])
    assert_same(run(target, "reduce", x[4, :, 1].copy(), op=op), batch[4, 1])


@EVERY_TARGET
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("shape", "zeros"),
    [((5, 3, 70), (1, 0, 0)), ((1, 3, 70), (4200, 0, 3)), ((33, 2, 4000), (2, 0, 9000))],
)
def test_zeros_appended_to_any_summed_axis_change_nothing(target, dtype, shape, zeros):
    x = normal(*shape, dtype=dtype)
    for op in ("sum", "sum_square"):
        arguments = {"op": op, "axis": (0, 2), "out": "f32"}
        want = run("reference", "reduce", x, **arguments)
        for windows in (None, 3):
            got = run(target, "reduce", padded(x, zeros), **arguments, windows=windows)
            assert_same(got, want)


@EVERY_TARGET
def test_a_sum_of_negative_zeros_is_positive(target):
    for length in (1, 8, 64, 8192):
        for axis in (0, 1):
            total = run(target, "reduce", np.full((length, 8), -0.0, "f4"), op="sum", axis=axis)
            assert not np.signbit(total).any()


@EVERY_TARGET
def test_an_empty_sum_needs_no_room_for_its_other_axes(target):
    assert run(target, "reduce", np.empty((0, 2**30, 4), np.float32), op="sum") == 0


@NOT_GLES
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("mask", [-np.inf, -1e4])
def test_masked_padding_and_other_lines_change_no_softmax(target, log, mask):
    for length, more in ((5, 9), (20, 30), (77, 51), (1000, 4000), (9000, 30_000)):
        x = normal(3, length) * 3
        want = run("reference", "softmax", x[1], log=log)
        longer = padded(x, (0, more), mask)
        assert_same(run(target, "softmax", longer, log=log)[1, :length], want)
        assert_same(run(target, "softmax", longer.T.copy(), axis=0, log=log)[:length, 1], want)


@NOT_GLES
@pytest.mark.parametrize("shape", [(2, 7, 7, 9), (1, 40, 300, 2), (1, 700, 1, 5)])
@pytest.mark.parametrize("scale", [1, 2**-140, 2**125])
def test_a_global_average_sums_columns_and_then_across(target, shape, scale):
    x = np.abs(normal(*shape)) * np.float32(scale)
    safe = np.float32(2**-64 if scale > 1 else 1)
    sums = (x * safe).cumsum(1)[:, -1:].cumsum(2)[:, :, -1:]
    assert_same(run(target, "pool2d", x, op="average"), sums / np.float32(x[0, ..., 0].size) / safe)
