"""Where the cpu backend's products and convolutions change method, or could lose a bit."""

from types import SimpleNamespace

import numpy as np
import pytest

import transom
from support.backends import TARGETS, backend_of, run_on
from support.cpu import ISAS, careless_float_mode, launch
from support.samples import assert_matches_reference
from transom import Spec, Tensor, _native
from transom.backends.cpu import CpuDevice
from transom.backends.cpu.product_methods import available_methods
from transom.core.cache import DERIVED
from transom.ops.registry import KERNELS
from transom.runtime.agreement import difference_from_reference
from transom.runtime.arguments import build_request
from transom.runtime.scheduler import prepare_job


@pytest.fixture(params=[target for target in TARGETS if backend_of(target) == "cpu"])
def run(request):
    """Runs a kernel, by default checking the result against the reference."""

    def call(kernel, *inputs, check=True, **arguments):
        made, _ = build_request(KERNELS[kernel], inputs, arguments)
        outputs = run_on(request.param, kernel, made)
        if check:
            assert_matches_reference(kernel, made, outputs)
        return outputs[0].numpy()

    return call


@pytest.fixture(params=ISAS)
def isa(request):
    return request.param


@pytest.fixture
def traced(isa, monkeypatch):
    """Runs a kernel and checks the result, and gives it with the name of the method that ran."""
    make, ran = _native.Multiply, []

    def recording(target, method, *arguments):
        kernel = make(target, method, *arguments)
        return SimpleNamespace(run=lambda *operands: ran.append(method) or kernel.run(*operands))

    monkeypatch.setattr(_native, "Multiply", recording)

    def call(kernel, *inputs, **arguments):
        ran.clear()
        request, _ = build_request(KERNELS[kernel], inputs, arguments)
        outputs, _ = launch(CpuDevice(isa, 1), kernel, request)
        job = prepare_job(KERNELS[kernel], request)
        assert difference_from_reference(job.plan.call, job.arrays, outputs) is None
        [method] = ran
        return outputs[0], method

    return call


def methods_of(isa):
    return available_methods(_native.Target(isa, 1))


def require_method(isa, method):
    if method not in methods_of(isa):
        pytest.skip(f"{isa} has no {method}")


def random_bytes(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8).view(dtype)


def both_ways(tensor):
    return tensor, transom.constant(tensor)


SUITED = {
    "tiles": ("gemmlowp", (70, 20), (20, 30)),
    "compact_tiles": ("gemmlowp", (20, 20), (20, 30)),
    "amx_tiles": ("gemmlowp", (40, 100), (100, 50)),
    "few_rows": ("gemmlowp", (3, 20), (20, 40)),
    "strassen": ("gemmlowp", (50, 257), (257, 127)),
    "winograd2": ("conv2d", (1, 8, 8, 40), (8, 3, 3, 40)),
    "winograd4": ("conv2d", (1, 26, 26, 32), (8, 3, 3, 32)),
    "depthwise": ("depthwise_conv2d", (1, 8, 8, 16), (3, 3, 16)),
    "direct_depthwise": ("depthwise_conv2d", (1, 8, 8, 40), (3, 3, 40)),
    "float_tiles": ("gemm", (70, 20), (20, 30)),
    "float_few_rows": ("gemm", (3, 20), (20, 40)),
    "float_half_tiles": ("gemm", (3, 20), (20, 40)),
    "float_bf16_tiles": ("gemm", (3, 300), (300, 230)),
    "float_depthwise": ("depthwise_conv2d", (1, 8, 8, 16), (3, 3, 32)),
    "float_direct_depthwise": ("depthwise_conv2d", (1, 8, 8, 3), (3, 3, 3)),
    "float_line_depthwise": ("depthwise_conv2d", (1, 8, 8, 40), (3, 3, 40)),
}


@pytest.mark.parametrize(("isa", "method"), [(i, m) for i in ISAS for m in sorted(methods_of(i))])
def test_each_method_is_chosen_for_what_it_suits(traced, method):
    kernel, *shapes = SUITED[method]
    if method.startswith("float"):
        x, b = (random_bytes(*shape).astype(np.float32) for shape in shapes)
        b = b.astype(np.float16) if "half" in method else b
        assert traced(kernel, x, transom.constant(b) if "bf16" in method else b)[1] == method
        return
    x, b = (Tensor(random_bytes(*shape), "qasymm8", 1, 127) for shape in shapes)
    b = b if method == "few_rows" else transom.constant(b)
    for rounding in ("acl", "onnx"):
        out = Spec("qasymm8", scale=2048, zero_point=127)
        assert traced(kernel, x, b, out=out, rounding=rounding)[1] == method


@pytest.mark.parametrize(("rows", "columns"), [(1, 17), (9, 3), (66, 2)])
@pytest.mark.parametrize(("depth", "want"), [(33_025, 2_147_450_625), (33_026, -2_147_451_646)])
def test_a_sum_that_is_asked_for_as_s32_wraps(run, rows, columns, depth, want):
    a = Tensor(np.full((rows, depth), 255, np.uint8))
    for b in both_ways(Tensor(np.full((depth, columns), 255, np.uint8))):
        assert set(run("gemmlowp", a, b, out="s32", check=False).flat) == {want}


@pytest.mark.parametrize("shape", [(1, 64, 33), (7, 64, 33), (70, 64, 33), (181, 257, 129)])
@pytest.mark.parametrize("zero_point", [0, 127])
def test_the_lowest_values_multiply_exactly(run, shape, zero_point):
    rows, depth, columns = shape
    a, b = (
        Tensor(np.full(each, -128), "qasymm8_signed", 1, zero_point)
        for each in ((rows, depth), (depth, columns))
    )
    for given in both_ways(b):
        assert set(run("gemmlowp", a, given, check=False).flat) == {depth * (128 + zero_point) ** 2}


@pytest.mark.parametrize("depth", [16_384, 16_385])
def test_depths_around_the_most_that_amx_takes(traced, isa, depth):
    a = Tensor(random_bytes(17, depth), "qasymm8", 1, 3)
    for b in both_ways(Tensor(random_bytes(depth, 67), "qasymm8", 1, 250)):
        _, method = traced("gemmlowp", a, b)
        assert (method == "amx_tiles") == (isa == "amx" and depth == 16_384)


def test_no_depth_leaves_the_bias(run):
    a, bias = Tensor(np.empty((3, 0), np.uint8), "qasymm8", 1, 9), np.arange(20, dtype=np.int32)
    for b in both_ways(Tensor(np.empty((0, 20), np.uint8), "qasymm8", 1, 200)):
        assert run("gemmlowp", a, b, bias).tolist() == [bias.tolist()] * 3


def test_a_cached_plan_keeps_no_weights(run):
    a = random_bytes(5, 40)
    for step in range(3):
        for b in both_ways(Tensor(random_bytes(40, 24) + np.uint8(step))):
            run("gemmlowp", a, b)


def test_a_constant_is_packed_once_for_each_way_of_reading_it(run):
    b = transom.constant(Tensor(random_bytes(32, 32), "qasymm8", 1, 7))
    for zero_point in (0, 200):
        a = Tensor(random_bytes(3, 32), "qasymm8", 1, zero_point)
        for transpose_b in (False, True):
            known = set(DERIVED.entries)
            for _ in range(2):
                run("gemmlowp", a, b, transpose_b=transpose_b)
                assert len(set(DERIVED.entries) - known) == 1


@pytest.mark.parametrize(
    ("a_batch", "b_batch"),
    [
        ((2, 3, 2, 2), ()),
        ((2, 1, 3), (2, 1)),
        ((), (2, 1, 3)),
        ((2, 1, 2, 3, 1, 2), (1, 2, 1, 1, 2, 1)),
        ((3,), (1, 1, 1)),
    ],
)
def test_batch_axes_fold_in_any_pattern(run, a_batch, b_batch):
    for b in both_ways(Tensor(random_bytes(*b_batch, 18, 17))):
        run("gemmlowp", random_bytes(*a_batch, 3, 18), b)


@pytest.mark.parametrize("shift", [-2, 0, 1, 2, 9, 21, 22, 31])
@pytest.mark.parametrize("zero_point", [-128, 0, 127])
def test_ties_round_alike_on_the_short_and_the_long_way_out(run, shift, zero_point):
    """Every column is near a tie, in strips whose bias allows the short way and strips beyond."""
    ties = (np.arange(-160, 160, 5) * 2 + 1) * 2.0**shift
    bias = np.clip(ties, -(2**31), 2**31 - 1).astype(np.int32)
    out = Spec("qasymm8_signed", scale=2.0 ** (shift + 1), zero_point=zero_point)
    a = Tensor(np.arange(-3, 4)[:, None], "qasymm8_signed", 1)
    b = Tensor(np.ones((1, len(bias)), np.int8), "qsymm8", 1)
    for clamp in ({}, {"qmin": zero_point}):
        run("gemmlowp", a, b, bias, out=out, **clamp)


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("depth", [1, 8256, 8257])
def test_the_short_way_out_is_left_before_it_would_overflow(run, depth, sign):
    """The sums are as large as can be, and the strips' biases take them up to 2^29 and past it."""
    a = Tensor(np.full((1, depth), 255), "qasymm8", 1, 0)
    b = Tensor(np.full((depth, 64), 255 * (sign > 0)), "qasymm8", 1, 255 * (sign < 0))
    bias = sign * (2**29 - depth * 255 * 255 + np.repeat([-1, 0, 1, 99], 16)).astype(np.int32)
    for zero_point in (0, 255):
        run("gemmlowp", a, b, bias, out=Spec("qasymm8", scale=2.0**21 + 1, zero_point=zero_point))


@pytest.mark.parametrize(
    ("channels", "method"),
    [(57, "winograd4"), (58, "winograd2"), (917, "winograd2"), (918, "tiles")],
)
def test_winograd_is_left_before_it_would_lose_a_bit(traced, isa, channels, method):
    """With every product at 255 * 255, these lie on both sides of each scheme's limit."""
    require_method(isa, "winograd2")
    side = 16 if channels < 100 else 6
    x = Tensor(np.full((1, side, side, channels), 255), "qasymm8", 1, 0)
    weights = transom.constant(Tensor(np.full((2, 3, 3, channels), 255), "qasymm8", 1, 0))
    bias = np.full(2, 100 - 9 * channels * 255 * 255, np.int32)
    out, ran = traced("conv2d", x, weights, bias, padding=1, out=Spec("qasymm8", scale=1))
    assert ran.endswith(method)
    assert set(out[:, 1:-1, 1:-1].flat) == {100}


@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize(
    ("last", "method"),
    [
        (-0.0, "float_bf16_tiles"),
        (2.0**-133, "float_bf16_tiles"),
        (np.inf, "float_bf16_tiles"),
        (1 + 2.0**-7, "float_bf16_tiles"),
        (1 + 2.0**-8, "float_half_tiles"),
        (-65504, "float_half_tiles"),
        (1023 * 2.0**-24, "float_half_tiles"),
        (1023 * 2.0**-25, "float_tiles"),
        (65536 + 64, "float_tiles"),
        (1 + 2.0**-11, "float_tiles"),
    ],
)
def test_f32_weights_are_kept_in_16_bits_only_if_none_changes(traced, rows, last, method):
    x = random_bytes(rows, 300) / np.float32(7) + 1
    b = random_bytes(300, 230, dtype=np.int8) / np.float32(64)
    b[:, -1] = 0
    b[-1, -1] = last
    assert traced("gemm", x, transom.constant(b))[1] == method


def test_a_caller_that_flushes_subnormals_loses_no_weight_to_16_bits():
    x, b = np.full((1, 300), 2.0**100, np.float32), np.zeros((300, 230), np.float32)
    b[-1, -1] = 2.0**-135
    weights = transom.constant(b)
    with careless_float_mode():
        out = transom.gemm(x, weights, backend="cpu")
    assert out.numpy()[0, -1] == 2.0**-35


def test_winograd_takes_the_inputs_that_grow_most(traced, isa):
    require_method(isa, "winograd4")
    signs = np.resize([1, 1, -1, -1], 26)
    x = np.broadcast_to(np.where(np.outer(signs, signs) > 0, 255, 0)[..., None], (2, 26, 26, 35))
    weights = transom.constant(Tensor(random_bytes(5, 3, 3, 35), "qasymm8", 1, 255))
    planar = np.ascontiguousarray(x.transpose(0, 3, 1, 2), np.uint8).transpose(0, 2, 3, 1)
    for zero_point in (0, 255):
        image = Tensor(planar, "qasymm8", 1, zero_point)
        out = Spec("qasymm8", scale=55_000, zero_point=255 - zero_point)
        assert traced("conv2d", image, weights, out=out)[1] == "winograd4"


def test_winograd_does_groups_and_weights_that_are_no_constant(traced, isa):
    require_method(isa, "winograd4")
    x = Tensor(random_bytes(2, 25, 26, 72), "qasymm8", 0.1, 77)
    scales = np.linspace(0.01, 0.03, 38)
    weights = Tensor(
        random_bytes(38, 3, 3, 36, dtype=np.int8), "qsymm8_per_channel", scales, axis=0
    )
    out = Spec("qasymm8", scale=3, zero_point=120)
    assert traced("conv2d", x, weights, groups=2, padding=1, out=out)[1] == "winograd4"


@pytest.mark.parametrize("dilation", [1, 12])
@pytest.mark.parametrize(("kernel", "filters"), [("depthwise_conv2d", ()), ("conv2d", (19,))])
def test_a_float_filter_has_the_same_bits_in_any_layout(run, kernel, filters, dilation):
    random = np.random.default_rng(0)
    x, weights = (
        random.standard_normal(each, np.float32) for each in ((2, 30, 29, 37), (*filters, 3, 3, 37))
    )
    planar = np.ascontiguousarray(x.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)
    dense, strided = (
        run(kernel, image, weights, padding=1, dilation=dilation) for image in (x, planar)
    )
    assert dense.tobytes() == strided.tobytes()


def test_weights_that_would_pack_to_much_more_are_read_in_place(run):
    depth = 1 << 20
    a, b = (np.broadcast_to(np.uint8(1), shape) for shape in ((1, depth), (depth, 1)))
    before = DERIVED.weight
    assert run("gemmlowp", a, transom.constant(b), out="s32", check=False).tolist() == [[depth]]
    assert DERIVED.weight <= before
