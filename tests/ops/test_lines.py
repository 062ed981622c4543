"""The corners of normalize, cumsum and quantize_dynamic."""

import numpy as np
import pytest

import transom
from support.backends import TARGETS, run_on
from transom.errors import IncompatibleShapesError, InvalidParamsError, OutOfRangeError
from transom.ops.registry import KERNELS
from transom.runtime.agreement import difference
from transom.runtime.arguments import build_request

ON_TARGETS = pytest.mark.parametrize("target", [each for each in TARGETS if each != "gles"])
DIRECTIONS = pytest.mark.parametrize(
    ("exclusive", "reverse"), [(False, False), (True, False), (False, True), (True, True)]
)


def run(target, kernel, *inputs, **arguments):
    return run_on(target, kernel, build_request(KERNELS[kernel], inputs, arguments)[0])


def values(*arguments, **named):
    return run(*arguments, **named)[0].numpy()


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@ON_TARGETS
@pytest.mark.parametrize("op", ["layer", "rms", "l2"])
@pytest.mark.parametrize("length", [5, 77, 9000])
def test_one_pass_and_the_steps_of_normalize_give_the_same_bits(target, op, length):
    x, weights = normal(3, length), normal(1, length)
    [whole] = run(target, "normalize", x, weights, op=op)
    [steps] = run(target, "normalize", x, weights.repeat(3, 0), op=op)
    assert "reduce" in steps.info.implementation
    assert "reduce" not in whole.info.implementation
    assert difference(whole.numpy(), steps.numpy()) is None
    assert (
        difference(values(target, "normalize", x[1], weights[0], op=op), whole.numpy()[1]) is None
    )


@ON_TARGETS
def test_zeros_appended_change_no_l2_norm(target):
    x = normal(2, 5, 40)
    for axis, zeros in (((2,), (0, 0, 5000)), ((1, 2), (0, 70, 3))):
        longer = values(target, "normalize", np.pad(x, [(0, n) for n in zeros]), op="l2", axis=axis)
        want = values("reference", "normalize", x, op="l2", axis=axis)
        assert difference(longer[:, :5, :40], want) is None


@ON_TARGETS
@pytest.mark.parametrize("op", ["layer", "rms", "l2"])
@pytest.mark.parametrize("length", [3, 40])
def test_a_line_whose_sums_overflow_has_its_true_values(target, op, length):
    x = normal(6, length) * np.float32([1e25, 1, 5e37, 1, 1, 1e-3])[:, None]
    x[3], x[4, 0] = 2.0**127, np.inf
    with np.errstate(invalid="ignore"):
        centred = x - (op == "layer") * x.mean(1, np.float64, keepdims=True)
        squares = (centred**2).sum(1, keepdims=True)
        want = centred / np.sqrt(squares if op == "l2" else squares / length + 1e-5)
    want[4] = np.nan
    out = values(target, "normalize", x, op=op)
    np.testing.assert_allclose(out, want, atol=1e-5)
    assert difference(out[1::4], values(target, "normalize", x[1::4], op=op)) is None


@ON_TARGETS
def test_sums_that_overflow_across_several_axes_are_refused(target):
    with pytest.raises(OutOfRangeError, match="overflows f32"):
        values(target, "normalize", normal(2, 2, 40) * np.float32(1e25), axis=(1, 2))


def test_normalize_names_what_is_wrong():
    with pytest.raises(IncompatibleShapesError, match=r"bias of shape \[2, 1, 4\]"):
        transom.normalize(normal(3, 4), bias=normal(2, 1, 4))
    with pytest.raises(InvalidParamsError, match="epsilon"):
        transom.normalize(normal(3, 4), epsilon=-1)
    with pytest.raises(InvalidParamsError, match="needs an axis"):
        transom.normalize(np.float32(1), axis="all")


@ON_TARGETS
@DIRECTIONS
def test_a_running_sum_ignores_other_lines_and_appended_zeros(target, exclusive, reverse):
    flags = {"exclusive": exclusive, "reverse": reverse}
    for length, more in ((7, 30), (100, 4000), (9001, 4000)):
        x = normal(length, 35)
        want = values("reference", "cumsum", x[:, 3], **flags)
        longer = np.pad(x, [(0, more), (0, 0)])
        down = values(target, "cumsum", longer, axis=0, **flags)
        along = values(target, "cumsum", longer.T[:4].copy(), **flags)
        assert difference(down[:length, 3], want) is None
        assert difference(along[3, :length], want) is None


@ON_TARGETS
def test_running_sums_of_probabilities_never_fall(target):
    x = np.exp(normal(50_257) * 8)
    sums = values(target, "cumsum", x)
    assert (np.diff(sums) >= 0).all()
    assert np.array_equal(values(target, "cumsum", x, exclusive=True)[1:], sums[:-1])


@ON_TARGETS
@DIRECTIONS
def test_only_an_s64_sum_that_is_a_result_has_to_fit(target, exclusive, reverse):
    flags, step = {"exclusive": exclusive, "reverse": reverse}, -1 if reverse else 1
    fits = np.int64([2**63 - 1, -(2**63), 2**62, 2**62, 5])[: 4 + exclusive]
    sums = values(target, "cumsum", fits[::step], **flags)[::step]
    assert sums[exclusive:].tolist() == [2**63 - 1, -1, 2**62 - 1, 2**63 - 1]
    too_much = np.int64([2**62, 2**62, -5, 0])[::step]
    with pytest.raises(OutOfRangeError, match="does not fit s64"):
        run(target, "cumsum", too_much, **flags)
    assert values(target, "cumsum", too_much, **flags, out="s64")[::step][1 + exclusive] == -(2**63)


@ON_TARGETS
@pytest.mark.parametrize(
    ("x", "want"),
    [
        ([-1, np.inf, np.nan, -np.inf, 254, 0.5, 1.5], ([0, 255, 1, 0, 255, 1, 3], 1, 1)),
        ([np.nan, np.inf], ([0, 255], 1, 0)),
        ([], ([], 1, 0)),
        ([-255 * 2.0**120, 255 * 2.0**120], ([0, 255], 2.0**121, 128)),
    ],
)
def test_a_dynamic_scale_fits_the_finite_values(target, x, want):
    outputs = run(target, "quantize_dynamic", np.float32(x))
    assert tuple(each.tolist() for each in outputs) == want


def test_callers_never_share_a_dynamic_scale():
    kernel = KERNELS["quantize_dynamic"]
    call = kernel.bind([transom.Tensor(normal(4, 8)).spec], *kernel.parse({}, {}))
    assert kernel.stack(call, 2, [False]) is None
    assert len(kernel.windows(call, 4)) == 1


@ON_TARGETS
def test_running_sums_of_f16_are_f32_unless_named(target):
    x = np.float16([60000, 60000])
    assert values(target, "cumsum", x).tolist() == [60000, 120000]
    assert values(target, "cumsum", x, out="f16").tolist() == [60000, np.inf]
