"""Every composition on the page for ACL's users, against NumPy."""

import ast
import re

import numpy as np
import pytest

import transom
from transom.api.acl import equivalents, find_equivalents
from transom.ops.registry import KERNELS

ROWS = {row.functions[0]: row for row in equivalents()}
RANDOM = np.random.default_rng(0)
N, H, W, C = 2, 4, 6, 12
SIZES = {"n": N, "h": H, "w": W, "c": C}


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


X, Y, GAMMA, BETA, MEAN, BIAS = normal(N, H, W, C), normal(N, H, W, C), *normal(4, C)
VARIANCE, FILTERS, MATRIX = np.abs(normal(C)), normal(C, 3, 3, 5), normal(5, H * W * C)
FACTOR = GAMMA / np.sqrt(VARIANCE + 1e-3)
STATISTICS = {"gamma": GAMMA, "beta": BETA, "mean": MEAN, "variance": VARIANCE, "epsilon": 1e-3}
P, Q = RANDOM.integers(0, 3, (2, 40), np.uint8) * np.uint8(100)
CORNERS = RANDOM.uniform(0, 60, (30, 2)).astype(np.float32)
ANCHORS, DELTAS, SCORES = np.hstack([CORNERS, CORNERS + 30]), normal(30, 4) / 4, normal(30, 5)
TARGETS = RANDOM.integers(0, 5, 30)
BLOCKS = [(i, j) for i in range(2) for j in range(2)]
MARGINS = {"block": 2, "top": 1, "bottom": 1, "left": 0, "right": 2}


def decode(anchors, deltas, offset):
    size = anchors[:, 2:] - anchors[:, :2] + offset
    centre, reach = anchors[:, :2] + size * (0.5 + deltas[:, :2]), np.exp(deltas[:, 2:]) * size / 2
    return np.hstack([centre - reach, centre + reach - offset])


def suppress(boxes, scores, k, threshold):
    def overlap(a, b):
        common = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
        return common / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - common)

    kept = []
    for at in np.argsort(-scores):
        if all(overlap(boxes[at], boxes[other]) <= threshold for other in kept):
            kept.append(at)
    return kept[:k]


def detections():
    boxes, best = decode(ANCHORS, DELTAS / [10, 10, 5, 5], 0), SCORES.max(1)
    kept = suppress(boxes, best, 20, 0.3)
    given = {"anchors": ANCHORS, "deltas": DELTAS, "scores": SCORES, "k": 20, "threshold": 0.3}
    return given, (boxes[kept], SCORES.argmax(1)[kept], best[kept])


def proposals():
    shifts, base, scores = np.tile(CORNERS[:10], 2), ANCHORS[:3] / 2, SCORES[:, 0]
    at = np.argsort(-scores)[:20]
    boxes = decode((shifts[:, None] + base).reshape(-1, 4)[at], DELTAS[at], 1).clip(0, 79)
    given = {"shifts": shifts, "base_anchors": base, "scores": scores, "deltas": DELTAS}
    given |= {"candidates": 20, "k": 15, "threshold": 0.2, "h": 80, "w": 80}
    return given, boxes[suppress(boxes + np.array([0, 0, 1, 1]), scores[at], 15, 0.2)]


def unpooling():
    values, indices = transom.argmax_pool2d(X, size=2)
    largest = np.asarray(values).repeat(2, 1).repeat(2, 2)
    return {"values": values, "indices": indices}, np.where(largest == X, X, 0)


def local_response():
    squares = np.pad(X * X, [(0, 0)] * 3 + [(2, 2)])
    mean = sum(squares[..., at : at + C] for at in range(5)) / 5
    return {"size": 5, "alpha": 0.3, "kappa": 2.0, "beta": 0.75}, X / (2 + 0.3 * mean) ** 0.75


def space_to_batch():
    padded = np.pad(X, [(0, 0), (1, 1), (0, 2), (0, 0)])
    return np.concatenate([padded[:, i::2, j::2] for i, j in BLOCKS])


def space_to_depth():
    return np.concatenate([X[:, i::2, j::2] for i, j in BLOCKS], -1)


def rnn():
    x, weights, recurrent, h = normal(N, 5), normal(C, 5), normal(C, C), normal(N, C)
    given = {"x": x, "weights": weights, "recurrent": recurrent, "bias": BIAS, "h": h}
    return given, np.tanh(x @ weights.T + h @ recurrent + BIAS)


def fft():
    spectrum = np.fft.fft2(X[..., 0] + 1j * X[..., 1])
    return {"x": X[..., :2]}, np.stack([spectrum.real, spectrum.imag], -1)


def crop_resize():
    boxes = np.float32([[1 / 3, 0, 1, 0.4]])
    return {"boxes": boxes, "images": np.int32([1]), "size": 3}, X[1:, 1:, :3]


def warp():
    image, swapped = RANDOM.integers(0, 256, (H, W), np.uint8), np.float32([0, 1, 1, 0, 2, 1])
    given = {"x": image, "matrix": swapped, "size": (W - 2, H - 1)}
    return given | {"interpolation": "bilinear", "border": "constant"}, image[1:, 2:].T


def spots():
    """A dark picture, and the places of its bright pixels as (column, row)."""
    image, places = np.zeros((30, 40), np.uint8), np.int32([[25, 8], [9, 15], [30, 21]])
    image[places[:, 1], places[:, 0]] = 200
    return image, places


def fast_corners():
    image, places = spots()
    return {"x": image, "threshold": 20, "limit": 3}, (places, np.full(3, 199), np.array(3))


def harris_corners():
    image, places = spots()
    given = {
        "x": image,
        "block": 3,
        "size": 3,
        "k": 0.04,
        "limit": 3,
        "threshold": 0,
        "distance": 5,
    }
    squares = 12 * (200 / (255 * 3 * 4)) ** 2
    return given, (places[::-1], np.full(3, squares**2 - 0.04 * (2 * squares) ** 2), np.array(3))


def hog_gradient():
    image = np.uint8([[0, 0, 0], [10, 0, 40], [0, 30, 0]])
    lengths = np.array([[0, 0, 0], [0, 42, 0], [0, 0, 0]])
    return {"x": image, "signed": False}, (lengths, np.array([[0, 0, 0], [0, 45, 0], [0, 0, 0]]))


def hog_detector():
    image = RANDOM.integers(0, 256, (48, 64), np.uint8)
    window = np.asarray(transom.hog(image))[1:4, 2:4]
    energy = (window**2).sum()
    given = {"x": image, "weights": window[np.newaxis], "bias": np.float32([1 - energy])}
    return given | {"limit": 1, "threshold": 0.999}, (
        np.array([[[2, 1]]]),
        np.ones((1, 1)),
        np.ones(1),
    )


def extreme_places():
    image, places = spots()
    return {"x": image, "limit": 3}, (np.int32([[0, 0], [1, 0], [2, 0]]), places)


def filtered(down, across, **given):
    """The arguments of a filter of a picture, and its sums."""
    image = np.random.default_rng(1).integers(0, 256, (H, W), np.uint8)
    cells = np.lib.stride_tricks.sliding_window_view(
        np.pad(image, len(down) // 2, "edge"), (len(down),) * 2
    )
    return given | {"x": image, "border": "replicate"}, cells @ across @ down


def convolution():
    weights = np.outer([1, 2, 1], [-3, -2, 1]).astype(np.int16)
    given, sums = filtered([1, 2, 1], [-3, -2, 1], weights=weights, scale=0, dtype="s16")
    return given, np.trunc(sums / 16)


def gradients():
    given, across = filtered([1, 2, 1], [-1, 0, 1], size=3)
    return given, (across, filtered([-1, 0, 1], [1, 2, 1])[1])


def pyramid_level(finish, **given):
    given, sums = filtered([1, 4, 6, 4, 1], [1, 4, 6, 4, 1], **given)
    return given, finish(given["x"], sums // 256)


def reconstruction():
    small, level = (np.int16(100 * each) for each in (X[0, :2, :3, 0], Y[0, ..., 0]))
    return {"x": small, "level": level}, small.repeat(2, 0).repeat(2, 1) + level


CASES = {
    "NEConvolutionRectangle": convolution,
    "NESobel3x3": gradients,
    "NEGaussianPyramidOrb": lambda: pyramid_level(lambda _, v: v[1::2, 1::2], size=(2, 3)),
    "NELaplacianPyramid": lambda: pyramid_level(np.subtract),
    "NELaplacianReconstruct": reconstruction,
    "NEPixelWiseMultiplication": lambda: ({"scale": 0.25}, X * Y / 4),
    "NEElementwiseSquaredDiff": lambda: ({}, (X - Y) ** 2),
    "NEAddMulAdd": lambda: (STATISTICS, ((X + Y) * GAMMA + BETA).clip(0)),
    "NEAccumulateSquared": lambda: (
        {"x": P, "total": Q.astype(np.int16), "shift": 0},
        (Q + P.astype(int) ** 2).clip(max=32767),
    ),
    "NEChannelExtract": lambda: ({"channel": 2}, X[..., 2]),
    "NEChannelCombine": lambda: ({"planes": [P, Q]}, np.stack([P, Q], -1)),
    "NEMeanStdDev": lambda: ({"x": P[: H * W]}, (P[: H * W].mean(), P[: H * W].std())),
    "NELogicalAnd": lambda: ({"a": P, "b": Q}, np.logical_and(P, Q)),
    "NELogicalOr": lambda: ({"a": P, "b": Q}, np.logical_or(P, Q)),
    "NELogicalNot": lambda: ({"a": P}, np.logical_not(P)),
    "NEActivationLayer(LINEAR)": lambda: ({"alpha": 1.5, "beta": 2}, 1.5 * X + 2),
    "NEActivationLayer(TANH)": lambda: ({"alpha": 1.5, "beta": 2}, 1.5 * np.tanh(2 * X)),
    "NEFFT2D": fft,
    "CPPTopKV": lambda: (
        {"scores": SCORES, "targets": TARGETS, "k": 2},
        (np.argsort(-SCORES)[:, :2] == TARGETS[:, None]).any(1),
    ),
    "NEBatchNormalizationLayer": lambda: (STATISTICS, (X - MEAN) * FACTOR + BETA),
    "NEFuseBatchNormalization": lambda: (
        STATISTICS | {"weights": FILTERS, "bias": BIAS},
        ((FILTERS.T * FACTOR).T, (BIAS - MEAN) * FACTOR + BETA),
    ),
    "CLNormalizePlanarYUVLayer": lambda: ({"mean": MEAN, "deviation": GAMMA}, (X - MEAN) / GAMMA),
    "NENormalizationLayer": local_response,
    "NEFullyConnectedLayer": lambda: (
        {"weights": MATRIX, "bias": BIAS[:5]},
        X.reshape(N, -1) @ MATRIX.T + BIAS[:5],
    ),
    "NERNNLayer": rnn,
    "NEPoolingLayer(L2)": lambda: (
        {"size": 2},
        np.sqrt(sum(X[:, i::2, j::2] ** 2 for i, j in BLOCKS) / 4),
    ),
    "NEMaxUnpoolingLayer": unpooling,
    "NEWarpAffine": warp,
    "NEFastCorners": fast_corners,
    "NEHarrisCorners": harris_corners,
    "NEHOGGradient": hog_gradient,
    "NEHOGDetector": hog_detector,
    "NEMinMaxLocation": extreme_places,
    "NECropResize": crop_resize,
    "CLCrop": lambda: (
        {"x": X[0], "top": -1, "left": 2, "bottom": 2, "right": 7, "value": 9},
        np.pad(X[0], [(1, 0), (0, 2), (0, 0)], constant_values=9)[:4, 2:],
    ),
    "NEBoundingBoxTransform": lambda: (
        {"anchors": ANCHORS, "deltas": DELTAS, "h": 50, "w": 70},
        decode(ANCHORS, DELTAS, 1).clip(0, [69, 49, 69, 49]),
    ),
    "NEDetectionPostProcessLayer": detections,
    "NEGenerateProposalsLayer": proposals,
    "NESplit": lambda: ({"size": 1}, np.split(X, N)),
    "NEUnstack": lambda: ({"axis": 2}, list(np.moveaxis(X, 2, 0))),
    "NEStackLayer": lambda: ({"tensors": [X, Y], "axis": 1}, np.stack([X, Y], 1)),
    "NEFill": lambda: ({"value": 7, "dtype": "s16", "shape": [2, 3]}, np.full((2, 3), 7)),
    "NERange": lambda: ({"count": 9, "start": 2, "step": -0.5}, np.arange(2, -2.5, -0.5)),
    "NEChannelShuffleLayer": lambda: (
        {"groups": 3},
        X[..., [at % 3 * 4 + at // 3 for at in range(C)]],
    ),
    "NESpaceToDepthLayer": lambda: ({"block": 2}, space_to_depth()),
    "NEDepthToSpaceLayer": lambda: ({"x": space_to_depth(), "block": 2, "h": 2, "w": 3}, X),
    "NESpaceToBatchLayer": lambda: (MARGINS, space_to_batch()),
    "NEBatchToSpaceLayer": lambda: (MARGINS | {"x": space_to_batch(), "h": 3, "w": 4}, X),
    "NEActivationLayer(SQUARE)": lambda: ({}, X**2),
    "NEFlattenLayer": lambda: ({}, X.reshape(N, -1)),
    "NEReverse": lambda: ({}, X[:, ::-1]),
}


def test_every_composition_has_a_case():
    assert {name for name, row in ROWS.items() if len(row.kernels) > 1} <= CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_a_composition_gives_numpys_result(name):
    given, want = CASES[name]()
    scope = {kernel: getattr(transom, kernel) for kernel in KERNELS}
    scope |= {"x": X, "a": X, "b": Y} | SIZES | given
    *steps, last = ast.parse(ROWS[name].code).body
    exec(compile(ast.Module(steps, []), name, "exec"), scope)
    got = eval(compile(ast.Expression(last.value), name, "eval"), scope)
    pairs = zip(got, want, strict=True) if isinstance(want, tuple | list) else [(got, want)]
    for result, expected in pairs:
        assert result.shape == expected.shape
        np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ROWS)
def test_every_call_names_what_its_kernel_takes(name):
    calls = [node for node in ast.walk(ast.parse(ROWS[name].code)) if isinstance(node, ast.Call)]
    for call in (each for each in calls if each.func.id not in ("int", "max", "min", "range")):
        kernel = KERNELS[call.func.id]
        assert sum(not each.optional for each in kernel.inputs) <= len(call.args)
        assert len(call.args) <= len(kernel.inputs)
        values = {each.arg: each.value for each in call.keywords if each.arg != "out"}
        params = {param.name: param for param in kernel.params}
        assert values.keys() <= params.keys()
        for key in (key for key in values if isinstance(values[key], ast.Constant)):
            params[key].parse(values[key].value)


def test_the_functions_that_the_kernels_cite_are_listed():
    cited = {f for k in KERNELS.values() for f in re.findall(r"\b(?:NE|CL|CPP)\w+", k.acl.function)}
    assert {function for function in cited if not find_equivalents(function)} == set()


@pytest.mark.parametrize("name", ["NEGather", "CLGather", "negatherlayer", "NEGatherKernel"])
def test_a_function_is_found_under_any_of_its_names(name):
    assert [row.kernels for row in find_equivalents(name)] == [["gather"]]
