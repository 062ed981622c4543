"""A query's bits follow from its own row, and the scores are never all held."""

import functools

import numpy as np
import pytest

import transom
from support.backends import TARGETS, backend_of, run_on
from transom.backends.opencl import script
from transom.backends.opencl.recorders import attention as recorder
from transom.core.request import Request
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.registry import KERNELS
from transom.runtime.agreement import difference
from transom.runtime.scheduler import prepare_job

on_every_target = pytest.mark.parametrize("target", [t for t in TARGETS if t != "gles"])


def normal(*shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def request(*operands, **params):
    return Request(
        dict(zip(("q", "k", "v", "mask"), map(transom.Tensor, operands), strict=False)), params
    )


def attend(target, *operands, **params):
    return run_on(target, "attention", request(*operands, **params))[0].numpy()


@functools.cache
def long_sums(queries, keys, depth, value_depth):
    operands = normal((1, queries, depth), (1, keys, depth), (1, keys, value_depth))
    return operands, attend("reference", *operands)


def assert_same(got, want):
    assert difference(got, want) is None, difference(got, want)


@on_every_target
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_cached_token_equals_the_same_token_in_one_pass(target, dtype):
    q, k, v = normal((4, 270, 16), (2, 270, 16), (2, 270, 5), dtype=dtype)
    v[:, -1] = np.inf  # which only the last token may see
    one_pass = attend(target, q, k, v, causal=True)
    assert np.isfinite(one_pass[:, :-1]).all()
    for at in (0, 31, 100, 256, 269):
        cached = attend(
            target, q[:, at, None], k[:, : at + 1], v[:, : at + 1], causal=True, offset=at
        )
        assert_same(cached[:, 0], one_pass[:, at])


@on_every_target
@pytest.mark.parametrize("excluded", [np.uint8(0), np.float32(-np.inf), np.float32(-3.4e38)])
def test_masked_keys_and_other_entries_change_no_bit(target, excluded):
    q, k, v = normal((2, 2, 50, 8), (2, 2, 300, 8), (2, 2, 300, 8))
    lengths = np.array([37, 257])
    is_kept = np.arange(300) < lengths[:, None, None, None]
    v[0, :, 40] = np.nan
    mask = np.where(is_kept, excluded.dtype.type(excluded == 0), excluded)
    padded = attend(target, q, k, v, mask)
    for entry, length in enumerate(lengths):
        alone = attend(target, q[entry], k[entry, :, :length], v[entry, :, :length])
        assert np.isfinite(alone).all()
        assert_same(padded[entry], alone)


@pytest.mark.parametrize("target", [t for t in TARGETS if t not in ("gles", "reference")])
@pytest.mark.parametrize(
    ("queries", "keys", "depth", "value_depth"),
    [(7, 5 * 4096 + 9, 2, 2), (60, 70, 530, 130), (2, 200, 64, 64)],
)
def test_sums_of_many_blocks_keep_their_order(target, queries, keys, depth, value_depth):
    (q, k, v), expected = long_sums(queries, keys, depth, value_depth)
    assert_same(attend(target, q, k, v), expected)
    assert_same(attend(target, q[:, :1], k, v), expected[:, :1])
    weights = np.exp(q.astype(np.float64) @ k.mT / np.sqrt(depth))
    np.testing.assert_allclose(expected, weights @ v / weights.sum(-1, keepdims=True), atol=5e-6)


@on_every_target
def test_views_of_projections_give_the_bits_of_dense_operands(target):
    q, k, v = (x.transpose(0, 2, 1, 3) for x in normal(*[(1, 64, 2, 32)] * 3))
    expected = attend(target, *map(np.ascontiguousarray, (q, k, v)))
    assert_same(attend(target, q, k, v), expected)
    assert_same(attend(target, q, np.ascontiguousarray(k.mT).mT, v), expected)


@on_every_target
@pytest.mark.parametrize("value_depth", [4, 16, 64])
def test_values_that_lie_as_a_panel_give_the_same_bits(target, value_depth):
    q, k, v = normal((1, 50, 2), (1, 260, 2), (1, 260, value_depth))
    room = np.empty(v.nbytes + 68, np.uint8)
    results = []
    for misalignment in (0, 4):
        placed = np.ndarray(v.shape, v.dtype, room, -room.ctypes.data % 64 + misalignment)
        placed[...] = v
        results.append(attend(target, q, k, placed))
    assert_same(*results)


@on_every_target
def test_a_query_without_keys_gives_zeros(target):
    q, k, v = normal((1, 3, 4), (1, 2, 4), (1, 2, 4))
    zeros = np.zeros((1, 3, 4), np.float32)
    assert_same(attend(target, q, k[:, :0], v[:, :0]), zeros)
    assert_same(attend(target, q, k, v * np.inf, np.zeros(2, np.uint8)), zeros)
    early = attend(target, q, k, v, causal=True, offset=-2)
    assert_same(early, np.concatenate([zeros[:, :2], v[:, :1]], axis=1))


@on_every_target
def test_a_mean_of_huge_values_is_finite(target):
    q, k, v = (
        np.zeros((1, 1, 1), "f4"),
        np.zeros((1, 64, 1), "f4"),
        np.full((1, 64, 1), 2.0**127, "f4"),
    )
    assert attend(target, q, k, v).item() == 2.0**127


@pytest.mark.parametrize("target", [t for t in TARGETS if backend_of(t) == "opencl"][:1])
def test_opencl_reuses_one_bounded_buffer_of_scores(target, monkeypatch):
    sizes, scratch = [], script.Script.scratch

    def counting(self, shape, dtype):
        sizes.append(np.prod(shape))
        return scratch(self, shape, dtype)

    monkeypatch.setattr(recorder, "SCORES_AT_ONCE", 7000)
    monkeypatch.setattr(script.Script, "scratch", counting)
    operands = normal((3, 99, 3), (3, 101, 3), (3, 101, 3))
    assert_same(attend(target, *operands, causal=True), attend("reference", *operands, causal=True))
    assert 0 < sum(sizes) <= 7000


@pytest.mark.parametrize("offset", [-9, -2, 0, 3, 9])
def test_only_the_scores_that_are_seen_count_as_work(offset):
    operands = normal((2, 5, 3), (2, 7, 3), (2, 7, 1))
    call = prepare_job(
        KERNELS["attention"], request(*operands, causal=True, offset=offset)
    ).plan.call
    assert call.operation.ops(call) == 2 * np.tri(5, 7, offset).sum() * 16 + 10


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ([(3, 4)] * 3, "axis of heads"),
        ([(1, 3, 4), (1, 3, 5), (1, 3, 4)], "differ in D"),
        ([(1, 3, 4), (1, 3, 4), (1, 2, 4)], "length of k and v"),
        ([(3, 3, 4), (2, 3, 4), (2, 3, 4)], "no multiple"),
        ([(1, 3, 4)] * 3 + [(2, 3, 3)], "does not broadcast"),
    ],
)
def test_a_wrong_shape_is_named(shapes, cause):
    with pytest.raises(IncompatibleShapesError, match=cause):
        transom.attention(*normal(*shapes))


def test_a_cap_must_be_positive():
    with pytest.raises(InvalidParamsError, match="softcap"):
        transom.attention(*normal(*[(1, 1, 1)] * 3), softcap=0)


@on_every_target
@pytest.mark.parametrize("count", [2, 3, 5, 12])
def test_one_query_of_grouped_heads_is_cut_into_windows(target, count):
    operands = normal((12, 1, 8), (3, 9, 8), (3, 9, 5), (12, 1, 9))
    [out] = run_on(target, "attention", request(*operands), windows=count)
    assert out.info.windows == count
    assert_same(out.numpy(), attend("reference", *operands))
