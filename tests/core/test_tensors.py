"""Types, specs and tensors, from what callers really pass."""

import pickle

import numpy as np
import pytest

import transom
from transom import DType, Spec, Tensor
from transom.core import memory
from transom.core.cache import DERIVED, BoundedCache, Memo


def test_a_dtype_equals_its_name_and_converts_to_its_storage():
    assert DType.U8 == "u8"
    assert not isinstance(DType.U8, str)
    assert np.dtype(DType.U8) == np.uint8
    assert np.dtype(DType.QSYMM16) == np.int16


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("U8", "u8"),
        ("uint8", "u8"),
        ("<u1", "u8"),
        (">f4", "f32"),
        ("<i8", "s64"),
        (np.int16, "s16"),
    ],
)
def test_dtypes_go_by_many_names(name, dtype):
    assert Spec(name).dtype == dtype


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("i8",), "ambiguous"),
        (("qasym8",), "did you mean 'qasymm8'"),
        (("u8", [-1, 2]), "holds -1"),
        (("u8", [True]), "holds True"),
        (("u8", [2**32, 2**32]), "2\\^56"),
        (("u8", [0, 2**62, 2**62]), "2\\^56"),
        (("u8", [1] * 9), "rank 9"),
        (("u8", [1], 0.5), "not quantized"),
        *((("qasymm8", [1], scale), "positive, normal") for scale in (0, -1, 1e-40, 1e39, np.nan)),
        (("qasymm8", [1], 1, 256), "outside"),
        (("qsymm8", [1], 1, 1), "symmetric"),
        (("qsymm8_per_channel", [2, 3], [1, 1], 0, 1), "one scale per channel"),
    ],
)
def test_bad_specs_are_refused(arguments, words):
    with pytest.raises(transom.Error, match=words):
        Spec(*arguments)


def test_scales_round_to_f32():
    assert Spec("qasymm8", scale=0.1).scale == float(np.float32(0.1))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (np.array([0, 256]), "u8"),
        (np.array([0, -1], np.int8), "u8"),
        (np.array([0, 2**63], np.uint64), None),
        (np.array([0, 2**24 + 1]), "f32"),
        (np.array([0, 0.5]), "s32"),
        (np.array([0, np.nan], np.float32), "u8"),
        (np.array([0, 2.0**31], np.float32), "s32"),
        (np.array([0, 2.0**63]), "s64"),
        (np.array([0, 0.1], np.float32), "f16"),
    ],
)
def test_a_conversion_that_changes_a_value_is_refused(values, dtype):
    with pytest.raises(transom.Error, match=r"at index \[1\] does not fit"):
        Tensor(values, dtype)


def test_real_values_are_not_mistaken_for_quantized_ones():
    with pytest.raises(transom.Error, match="quantize kernel"):
        Tensor(np.ones(2, np.float32), "qasymm8", 1)


def test_other_byte_orders_and_booleans_convert():
    assert Tensor(np.array([1, 258], ">i2")).tolist() == [1, 258]
    assert Tensor(np.array([True, False])).dtype == "u8"


def test_tensors_survive_pickling():
    tensor = transom.constant(Tensor([[1, 2]], "qsymm8_per_channel", [0.5, 2], axis=-1))
    copy = pickle.loads(pickle.dumps(tensor))
    assert (copy.spec, copy.tolist(), copy._memo) == (tensor.spec, [[1, 2]], None)


def test_a_pooled_block_is_reused_only_after_its_last_view():
    pool = memory.HostPool(idle_limit_bytes=1 << 20)
    block = pool.take(200_000)
    address, view = block.ctypes.data, memoryview(block[10:20].reshape(2, 5))
    del block
    other = pool.take(200_000)
    assert other.ctypes.data != address
    del view
    assert pool.take(200_000).ctypes.data == address


def test_a_cache_forgets_its_least_recently_used():
    cache = BoundedCache(capacity=4)
    for key in "ab":
        cache.put(key, key, 2)
    cache.get("a")
    cache.put("c", "c", 2)
    cache.put("huge", "huge", 5)
    assert [cache.get(key) for key in ("a", "b", "c", "huge")] == ["a", None, "c", None]


def test_what_was_derived_from_a_constant_goes_with_it():
    memo = Memo()
    derived = memo.get("packed", lambda: np.zeros(1 << 20, np.uint8))
    assert memo.get("packed", lambda: None) is derived
    weight = DERIVED.weight
    del memo
    Memo().get("packed", lambda: np.zeros(1, np.uint8))
    assert DERIVED.weight < weight
