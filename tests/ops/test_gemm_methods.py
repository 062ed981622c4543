"""Each native method of computing a product, called directly and between guard pages.

Requests reach most methods only when they are large, so here each gets sizes around its own tiles,
slabs and blocks, whether or not it would be chosen for them.
"""

import zlib

import numpy as np
import pytest

from support.backends import TARGETS, backend_of, scheduler_for
from support.guard import guarded
from support.samples import EFFORT, SEED, scatter
from transom import _native
from transom.backends.cpu.launches import storage
from transom.backends.cpu.product_methods import available_methods
from transom.core.dtypes import BY_STORAGE
from transom.ops.sampling import Sampler

ALWAYS_PACKED = ("strassen", "winograd2", "winograd4")
STAGED = ("depthwise", "float_depthwise")
INTEGER_TILES = ("tiles", "compact_tiles", "amx_tiles")


def methods(wanted):
    """Pairs of a test target and a method of its ISA for which `wanted` holds."""
    return [
        pytest.param(target, method, id=f"{method}-{target}")
        for target in TARGETS
        if backend_of(target) == "cpu"
        for method in sorted(available_methods(native_target(target)))
        if wanted(method)
    ]


def native_target(target, threads=1):
    return _native.Target(scheduler_for(target).pool.devices("cpu")[0].describe()["isa"], threads)


def draws(method, count):
    for index in range(max(round(count * EFFORT), 2)):
        yield Sampler([SEED, zlib.crc32(method.encode()), index])


def operand(draw, method, shape):
    """Stored values, their encoding and their meaning. Floats are whole, so sums are exact."""
    if method.startswith("float"):
        values = draw.random.integers(-9, 10, shape).astype(np.float32)
        return values, _native.Encoding(0, 0), values.astype(np.int32)
    flip, zero = draw.choice((0, 128)), draw.choice((0, 128, 255, draw.integer(0, 255)))
    values = draw.random.integers(0, 256, shape, np.uint8)
    if draw.chance(0.3):
        values = np.where(values < 128, 0, 255).astype(np.uint8)
    return values ^ np.uint8(flip), _native.Encoding(flip, zero), values - np.int32(zero)


def multiply(draw, target, method, config, x, b, out_shape):
    """The sums, with every operand against a guard page. `b` is [K, N] in either order."""
    target, at_end = native_target(target, draw.choice((1, 1, 3))), draw.chance(0.7)
    config.output = _native.Type.F32 if x.dtype == np.float32 else _native.Type.S32
    if "half" in method:
        b, config.weight_encoding = b.astype(np.float16), _native.Encoding(0, 0, is_half=True)
    b = guarded(b, at_end) if b.flags.c_contiguous else guarded(b.T, at_end).T
    packed = method in ALWAYS_PACKED or (method.endswith("tiles") and draw.chance(0.5))
    if packed:
        packer = _native.Pack(target, method, config)
        panels = guarded(np.empty((1, packer.packed_bytes(*b.shape)), np.uint8), at_end)
        packer.run([b], [panels], ())
        b = panels
    out = guarded(np.full(out_shape, -7, np.float32 if x.dtype == np.float32 else np.int32), at_end)
    _native.Multiply(target, method, config, packed).run([guarded(x, at_end), b], [out], ())
    return out


def patches(x, taps):
    """[N, OH, OW, KH, KW, C], for (count, stride, dilation, padding) along each axis."""
    padded = np.pad(x, [(0, 0), *((padding, padding) for *_, padding in taps), (0, 0)])
    extents = [(count - 1) * dilation + 1 for count, _, dilation, _ in taps]
    windows = np.lib.stride_tricks.sliding_window_view(padded, extents, (1, 2))
    (_, down, dy, _), (_, across, dx, _) = taps
    return np.moveaxis(windows[:, ::down, ::across, :, ::dy, ::dx], 3, -1)


def image_for(draw, taps, channels, side):
    least = [max((count - 1) * gap + 1 - 2 * padding, 1) for count, _, gap, padding in taps]
    return (draw.integer(1, 2), *(size + draw.size(side) - 1 for size in least), channels)


@pytest.mark.parametrize(
    ("target", "method"), methods(lambda name: "winograd" not in name and "depthwise" not in name)
)
def test_matrices_around_every_edge(target, method):
    edges = {
        0: (95, 97, 265, 271),
        1: (319, 641, 769, 1025, 1543, 4097, 4109),
        2: (257, 513, 2063, 4099),
    }
    for draw in draws(method, 80):
        long_axes = draw.random.permutation(3)[: draw.choice((0, 0, 0, 1, 1, 2))]
        sizes = [draw.integer(1, 3 if len(long_axes) > 1 else most) for most in (26, 70, 70)]
        for axis in long_axes:
            sizes[axis] = draw.choice(edges[axis])
        transposed = draw.chance(0.5)
        if method.endswith("few_rows"):
            sizes[2 - transposed] = max(sizes[2 - transposed], 32)
        rows, depth, columns = sizes
        config = _native.ProductConfig()
        a, config.input_encoding, real_a = operand(draw, method, (rows, depth))
        b, config.weight_encoding, real_b = operand(draw, method, (depth, columns))
        b = np.asfortranarray(b) if transposed else b
        got = multiply(draw, target, method, config, a, b, (rows, columns))
        assert np.array_equal(got, real_a @ real_b), sizes


@pytest.mark.parametrize(("target", "method"), methods(lambda name: "depthwise" not in name))
def test_patches_are_gathered_around_every_edge(target, method):
    for draw in draws(method, 40):
        taps = [(draw.integer(1, 4), draw.size(3), draw.size(2), draw.integer(0, 4)) for _ in "yx"]
        channels, columns = draw.size(100), draw.integer(32, 66)
        if method == "float_few_rows":
            taps = [(1, *others) for _, *others in taps]
        elif method.startswith("float") and draw.chance(0.15):
            channels = draw.integer(250, 300)
        if method.startswith("winograd"):
            least = 32 if native_target(target).isa == "avx512-vnni" else 16  # a vector of words
            taps = [(3, 1, 1, padding) for *_, padding in taps]
            channels = draw.integer(least, least + 40)
        config = _native.ProductConfig()
        config.vertical, config.horizontal = (_native.Taps(*axis) for axis in taps)
        x, config.input_encoding, real_x = operand(
            draw, method, image_for(draw, taps, channels, 16)
        )
        depth = taps[0][0] * taps[1][0] * channels
        b, config.weight_encoding, real_b = operand(draw, method, (depth, columns))
        rows = patches(real_x, taps)
        want = rows.reshape(*rows.shape[:3], depth) @ real_b
        got = multiply(draw, target, method, config, x, b, want.shape)
        assert np.array_equal(got, want), (x.shape, taps, columns)


def set_factors(draw, config, multipliers, shifts):
    """As a fixed-point stage, or as one in floats with the same scales."""
    config.in_floats = config.output == _native.Type.F32 or draw.chance(0.5)
    if config.in_floats:
        offsets = draw.random.normal(0, draw.choice((0, 9)), len(shifts))
        multipliers, shifts = np.float32([multipliers / 2.0 ** (31 + shifts), offsets]).view("i4")
    config.factors, config.terms = multipliers.tolist(), shifts.tolist()


def draw_stage(draw, config, columns):
    """Gives the config an output stage, and returns the output's dtype and any bias."""
    dtype = draw.choice((*[np.uint8, np.int8] * 3, np.int32, np.int64, np.float32))
    config.output = storage(BY_STORAGE[np.dtype(dtype)])
    count, is_extreme = draw.choice((1, columns)), draw.chance(0.25)
    # Half makes many ties.
    multipliers = draw.random.choice((1 << 30, (1 << 31) - 1, draw.integer(0, 1 << 30)), count)
    shifts = draw.random.integers(*((-3, 36) if is_extreme else (1, 13)), count)
    set_factors(draw, config, multipliers, shifts)
    if np.dtype(dtype).itemsize == 1:
        least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
        config.zero_point = draw.integer(least, greatest)
        config.low = draw.choice((least, config.zero_point))
        config.high = draw.choice((greatest, draw.integer(config.low, greatest)))
    limit = 1 << (31 if is_extreme else 12)
    bias = draw.random.integers(-limit, limit, columns, np.int32)
    return dtype, draw.choice(([], [guarded(bias, True)], [bias[::-1]]))


@pytest.mark.parametrize(("target", "method"), methods(lambda name: name in INTEGER_TILES))
def test_every_output_stage_gives_the_scalar_bytes(target, method):
    for draw in draws(method, 100):
        rows, depth, columns = draw.integer(1, 70), draw.size(200), draw.integer(1, 100)
        config = _native.ProductConfig()
        a, config.input_encoding, _ = operand(draw, method, (rows, depth))
        b, config.weight_encoding, _ = operand(draw, method, (depth, columns))
        dtype, bias = draw_stage(draw, config, columns)
        spacing = draw.choice((1, 1, 1, 2))
        got, want = (guarded(np.full((rows, columns * spacing), 7, dtype), True) for _ in "ab")
        runs = (native_target(target), method, got), (_native.Target("scalar", 1), "tiles", want)
        for isa, name, out in runs:
            kernel = _native.Multiply(isa, name, config, False)
            kernel.run([a, b, *bias], [out[:, ::spacing]], ())
        assert np.array_equal(got, want), (rows, depth, columns, dtype)


@pytest.mark.parametrize(("target", "method"), methods(lambda name: name in STAGED))
def test_depthwise_filters_of_every_size(target, method):
    for draw in draws(method, 60):
        taps = [(draw.size(5), draw.size(3), draw.size(2), draw.integer(0, 3)) for _ in "yx"]
        side = 36
        if draw.chance(0.3):  # too large to stage at once
            taps = [draw.choice(((17, 1, 1, 8), (3, 1, 250, 240), (2, 40, 1, 0))) for _ in "yx"]
            side = 6
        multiplier = draw.choice((1, 1, 1, 3, 20))
        channels = draw.size(max(36 // multiplier, 2))
        config = _native.ProductConfig()
        config.vertical, config.horizontal = (_native.Taps(*axis) for axis in taps)
        shape, filter_shape = image_for(draw, taps, channels, side), (taps[0][0], taps[1][0])
        x, config.input_encoding, real_x = operand(draw, method, shape)
        b, config.weight_encoding, real_b = operand(
            draw, method, (*filter_shape, channels, multiplier)
        )
        sums = np.einsum("nhwyxc,yxcm->nhwcm", patches(real_x, taps), real_b)
        want = sums.reshape(*sums.shape[:3], -1)
        got = multiply(draw, target, method, config, x, b.reshape(-1, want.shape[3]), want.shape)
        assert np.array_equal(got, want), (shape, taps, multiplier)


def random_stage(draw, config, channels):
    """Sets an output stage and gives its bias. A few channels are past what the short way takes."""
    signed, count = draw.chance(0.5), draw.choice((1, channels))
    rare = draw.random.random((2, channels)) < draw.choice((0, 0.02))
    shifts = np.where(rare[0], draw.choice((-1, 0, 22, 31)), draw.random.integers(6, 12, channels))
    config.output = _native.Type.S8 if signed else _native.Type.U8
    set_factors(draw, config, draw.random.integers(1 << 30, 1 << 31, count), shifts[:count])
    ends = draw.choice(((0, 255), sorted(draw.integer(0, 255) for _ in "lh")))
    config.zero_point, config.low, config.high = (
        each - 128 * signed for each in (draw.integer(0, 255), *ends)
    )
    bias = draw.random.integers(-9999, 9999, channels)
    return np.where(rare[1], draw.choice((2**31 - 1, -(2**31), 2**29)), bias).astype(np.int32)


@pytest.mark.parametrize(
    ("target", "method"), methods(lambda name: "depthwise" in name and name not in STAGED)
)
def test_other_depthwise_methods_have_the_staged_ones_bits(target, method):
    for draw in draws(method, 120):
        sides = draw.choice(((3, 3), (3, 3), (draw.size(5), draw.size(5)), (16, 16)))
        if "line" in method and sides == (16, 16):
            sides = draw.choice(((5, 5), (11, 11)))
        taps = [
            (side, draw.choice((1, 1, 2, 3)), draw.size(2), draw.integer(0, 4)) for side in sides
        ]
        if sides == (3, 3) and draw.chance(0.5):  # as networks have it
            taps[1] = (3, draw.integer(1, 2), 1, draw.integer(0, 2))
        channels = draw.choice((1, 3, draw.integer(2, 33), draw.integer(31, 100), 257, 290))
        channels = max(channels, 16) if "line" in method else channels
        images, height, width, _ = image_for(draw, taps, channels, 4)
        shape = (images, height, width + draw.integer(0, 600 // channels + 5), channels)
        config = _native.ProductConfig()
        config.vertical, config.horizontal = (_native.Taps(*axis) for axis in taps)
        x, config.input_encoding, _ = operand(draw, method, shape)
        b, config.weight_encoding, _ = operand(draw, method, (sides[0] * sides[1], channels))
        if method.startswith("float"):
            x, bias = x / np.float32(7), b[0] / np.float32(3)  # so that the order of a sum shows
            config.output, config.least, config.greatest = _native.Type.F32, -20, 25
        else:
            bias = random_stage(draw, config, channels)
            if draw.chance(0.5):  # then the weights fit in signed bytes
                config.weight_encoding = _native.Encoding(draw.choice((0, 128)), 128)
        inputs = [x, b, bias][: draw.choice((2, 3, 3))]
        want = np.zeros((*patches(x, taps).shape[:3], channels), x.dtype)
        staged = _native.Multiply(
            native_target(target), STAGED[method.startswith("float")], config, False
        )
        staged.run(inputs, [want], ())

        at_end, scattering = draw.chance(0.5), 0 if "line" in method else 0.2
        *inputs, got = (
            scatter(draw, each) if draw.chance(scattering) else guarded(each, at_end)
            for each in (*inputs, np.zeros_like(want))
        )
        threaded = native_target(target, draw.choice((1, 3)))
        _native.Multiply(threaded, method, config, False).run(inputs, [got], ())
        assert got.tobytes() == want.tobytes(), (shape, taps)


@pytest.mark.parametrize(
    ("method", "inputs", "out", "complaint"),
    [
        ("tiles", [("u1", 2, 3), ("u1", 4, 5)], ("i4", 2, 5), "b has the wrong shape"),
        ("tiles", [("u1", 2, 3), ("u1", 3, 5)], ("i4", 2, 6), "b has the wrong shape"),
        ("tiles", [("u1", 2, 3), ("u1", 3, 5)], ("u1", 2, 5), "wrong type"),
        ("tiles", [("u1", 2, 3), ("f4", 3, 5)], ("i4", 2, 5), "wrong type"),
        ("tiles", [("u1", 2, 3), ("u1", 3, 5), ("i4", 4)], ("i4", 2, 5), "bias"),
        ("tiles", [("u1", 2, 3), ("u1", 2, 3, 5)], ("i4", 3, 1, 1, 2, 5), "broadcast"),
        ("tiles", [("u1", 1, 1, 2, 3), ("u1", 3, 5)], ("i4", 2, 1, 2, 5), "images"),
        ("depthwise", [("u1", 2, 3), ("u1", 1, 5)], ("i4", 2, 5), "no multiple"),
    ],
)
def test_gemm_operands_that_do_not_fit_are_refused(method, inputs, out, complaint):
    kernel = _native.Multiply(_native.Target("scalar", 1), method, _native.ProductConfig(), False)
    *given, result = (np.zeros(shape, dtype) for dtype, *shape in (*inputs, out))
    with pytest.raises(ValueError, match=complaint):
        kernel.run(given, [result], ())
