"""The network kernels' definitions where no conformance case reaches. The property tests hold
every backend to these references."""

import math

import numpy as np
import pytest

import transom
from support.samples import samples
from transom import Spec, Tensor

INF, NAN = math.inf, math.nan


def run(kernel, *inputs, **arguments):
    return transom.run(kernel, *inputs, **arguments, backend="reference")


def f32(values):
    return np.array(values, np.float32)


def assert_bits(got, want):
    """Equal, signed zeros included."""
    assert repr(got.tolist()) == repr(want)


@pytest.mark.parametrize("kernel", ["transpose", "reshape", "slice", "pad"])
def test_movement_is_numpys(kernel):
    for _, request in samples(kernel, 60, budget=200):
        tensor, params = request.inputs["x"], request.params
        x = tensor.numpy()
        if kernel == "transpose":
            want = x.transpose(params.get("axes"))
        elif kernel == "reshape":
            want = x.reshape(params["shape"])
        elif kernel == "slice":
            want = x[*map(slice, params["start"], params["stop"], params["step"]), ...]
        else:
            params = {"widths": params["widths"]}
            want = np.pad(x, params["widths"], constant_values=tensor.zero_point) if x.ndim else x
        np.testing.assert_array_equal(run(kernel, tensor, **params).numpy(), want, strict=True)


def test_one_number_serves_every_axis_and_a_short_list_the_first():
    x = np.arange(12, dtype=np.uint8).reshape(3, 4)
    assert np.array_equal(run("slice", x, start=1), x[1:, 1:])
    assert np.array_equal(run("slice", x, start=[1]), x[1:])
    assert np.array_equal(run("slice", x, stop=",2", step=[2**63 - 1]), x[:1, :2])
    for widths in (1, [1, 2], "[[0,1],[2,3]]"):
        expected = np.pad(x, [[0, 1], [2, 3]] if isinstance(widths, str) else widths)
        assert np.array_equal(run("pad", x, widths=widths), expected)


def test_a_border_keeps_every_bit_of_its_value():
    for value in (2**63 - 1, str(2**63 - 1)):
        assert run("pad", np.zeros(0, np.int64), widths=[1, 0], value=value).tolist() == [2**63 - 1]
    assert_bits(run("pad", f32([1]), widths=1, value=-0.0), [-0.0, 1.0, -0.0])
    quantized = Tensor([7], "qasymm8", 0.5, 10)
    assert run("pad", quantized, widths=[1, 0], value=2).tolist() == [14, 7]


def test_top_k_orders_ties_zeros_and_nan():
    x = f32([0.0, NAN, 5, -0.0, INF, 5, NAN, -INF])
    assert run("top_k", x, k=8).indices.tolist() == [1, 6, 4, 2, 5, 0, 3, 7]
    values, indices = run("top_k", x, k=3, largest=False)
    assert indices.tolist() == [7, 0, 3]
    assert_bits(values, [-INF, 0.0, -0.0])


def test_compare_follows_ieee_and_real_values():
    a, b = f32([NAN, 0.0, 1]), f32([NAN, -0.0, 2])
    masks = {op: run("compare", a, b, op=op).tolist() for op in ("eq", "ne", "le", "gt")}
    assert masks == {"eq": [0, 255, 0], "ne": [255, 0, 255], "le": [0, 255, 255], "gt": [0, 0, 0]}
    coarse, fine = Tensor([11], "qasymm8", 2, 10), Tensor([4], "qasymm8", 0.5)
    assert run("compare", coarse, fine, op="eq").tolist() == [255]


def test_minus_zero_is_below_zero():
    a, b = f32([0.0, -0.0]), f32([-0.0, 0.0])
    assert_bits(run("minimum", a, b), [-0.0, -0.0])
    assert_bits(run("maximum", a, b), [0.0, 0.0])
    assert_bits(run("activation", b, function="relu"), [0.0, 0.0])
    assert_bits(run("pool2d", f32([[-0.0, 0.0, -1, -0.0]]), op="max", size=[1, 2]), [[0.0, -0.0]])


def test_casts_saturate_at_every_width():
    x = f32([NAN, -INF, INF, -2.9, 2**63, 2**31])
    assert run("cast", x, out="s64").tolist() == [0, -(2**63), 2**63 - 1, -2, 2**63 - 1, 2**31]
    assert run("cast", x, out="u32", policy="wrap").tolist() == [
        0,
        0,
        2**32 - 1,
        0,
        2**32 - 1,
        2**31,
    ]


def test_groups_are_separate_convolutions():
    random = np.random.default_rng(0)
    x, weights = (f32(random.integers(-9, 9, shape)) for shape in ((2, 5, 6, 6), (4, 2, 3, 3)))
    halves = zip(np.split(x, 2, axis=3), np.split(weights, 2), strict=True)
    want = np.concatenate([run("conv2d", *half, padding=1) for half in halves], axis=3)
    assert np.array_equal(run("conv2d", x, weights, padding=1, groups=2), want)


def test_real_and_stored_clamps_apply_together():
    x = Tensor(np.uint8([0, 120, 255]).reshape(1, 1, 3, 1), "qasymm8", 1, 100)
    one, out = Tensor(np.ones((1, 1, 1, 1), np.int8), "qsymm8", 1), Spec("qasymm8", None, 0.5, 50)
    assert run("conv2d", x, one, min=-1, qmax=99, out=out).numpy().ravel().tolist() == [48, 90, 99]


def test_ceil_mode_drops_a_window_past_the_image():
    row = np.uint8([[1, 2, 3, 4, 5]])
    pooled = run("pool2d", row, op="max", size=[1, 2], padding=[0, 1], ceil_mode=True)
    assert pooled.tolist() == [[1, 3, 5]]


def test_a_window_far_larger_than_the_image_costs_only_its_cells():
    params = {"op": "average", "size": 10**6, "stride": 10**6, "padding": 10**6 - 1}
    assert transom.validate("pool2d", Spec("u8", (2, 2)), **params).cost["ops"] == 16
    assert run("pool2d", np.uint8([[1, 2], [3, 4]]), **params).tolist() == [[1, 2], [3, 4]]


IMAGE, FILTER, MATRIX = Spec("f32", (1, 8, 8, 4)), Spec("f32", (6, 3, 3, 4)), Spec("u8", (2, 3))


def q8(scale):
    return Spec("qasymm8", (2,), scale, 7)


@pytest.mark.parametrize(
    ("kernel", "inputs", "arguments", "words"),
    [
        ("conv2d", [Spec("f32", (1, 4, 8, 8)), FILTER], {}, "x is [N, H, W, C]"),
        ("conv2d", [IMAGE, FILTER], {"dilation": 4}, "spans 9"),
        ("conv2d", [IMAGE, FILTER], {"padding": [1, 1, 1]}, "[top, bottom, left, right]"),
        ("conv2d", [IMAGE, FILTER], {"padding": 2**31}, "to 1048576"),
        ("conv2d", [IMAGE, FILTER], {"stride": []}, "stride is empty"),
        ("conv2d", [IMAGE, FILTER], {"qmin": 0}, "quantized outputs"),
        ("conv2d", [IMAGE, Spec("f32", (6, 3, 3, 1))], {"groups": 4}, "multiple of groups"),
        ("conv2d", [IMAGE, Spec("f32", (6, 0, 3, 4))], {}, "no taps"),
        ("conv2d", [Spec("f32", (1, 2**31, 3, 4)), FILTER], {}, "too long"),
        ("depthwise_conv2d", [IMAGE, Spec("f32", (3, 3, 6))], {}, "[KH, KW, C * M]"),
        ("pool2d", [IMAGE], {"op": "max", "size": 2, "padding": 2}, "no cell"),
        ("pool2d", [Spec("u8", (0, 3))], {"op": "max"}, "no cell"),
        ("pool2d", [q8(1)], {"op": "max"}, "takes images"),
        ("resize", [MATRIX], {"size": [1, 10**9]}, "to 262144"),
        ("resize", [MATRIX], {"size": 4, "align_corners": True}, "sampling=top_left"),
        ("activation", [IMAGE], {"function": "relu", "max": 6}, "use clamp"),
        ("activation", [IMAGE], {"function": "clamp", "min": 1, "max": 0}, "swap"),
        ("activation", [q8(1e37)], {"function": "hard_swish"}, "overflow"),
        ("multiply", [q8(1e37), q8(1)], {}, "overflow"),
        ("quantize", [q8(1e38)], {"out": q8(1e38)}, "overflows"),
        ("quantize", [IMAGE], {}, "needs its output's dtype"),
        ("softmax", [IMAGE], {"beta": 0}, "above 0"),
        ("top_k", [MATRIX], {"k": 4}, "has 3 elements"),
        ("transpose", [MATRIX], {"axes": [0, 0]}, "each axis once"),
        ("reshape", [MATRIX], {"shape": [-1, -1]}, "one -1"),
        ("reshape", [MATRIX], {"shape": [4, -1]}, "6 elements"),
        ("reshape", [Spec("u8", (0,))], {"shape": [0, 2**40, 2**40]}, "2^56"),
        ("slice", [MATRIX], {"step": 0}, "step of 0"),
        ("slice", [MATRIX], {"start": [0, 0, 0]}, "one per axis"),
        ("pad", [MATRIX], {"widths": [1, 2, 3]}, "pairs"),
        ("pad", [MATRIX], {"widths": 1, "value": 256}, "0 to 255"),
        ("pad", [MATRIX], {"widths": 1, "value": NAN}, "0 to 255"),
        ("pad", [MATRIX], {"widths": 2**50}, "2^56"),
    ],
)
def test_refusals_name_the_cause(kernel, inputs, arguments, words):
    assert words in str(transom.validate(kernel, *inputs, **arguments).error)
