"""Content ids: the documented vectors, and what must and must not change an id."""

import hashlib

import numpy as np
import pytest

from support.programs import ROOT
from support.samples import scatter
from transom import DType, Tensor
from transom.core.ids import canonical_form, is_id, parse_canonical_form, tensor_id
from transom.core.tensor import wrap
from transom.ops.sampling import Sampler

VECTORS = {
    "cafbc9ee8da279cd8f5ee4e7db87bee066030ea359230aee280921eec539ab85": Tensor([1, 2, 3], "u8"),
    "dcdbee575ac25b7ec76f1fa46e06eb94ba8e86f1e2284890d1ad1e43dbedb1ca": Tensor(-0.0, "f32"),
    "d390efdb71ad6cfbaa4af0b898d75134f615b68bd132d80d8acb669b85413e6d": Tensor(
        [[0, 255]], "qasymm8", 0.1, 128
    ),
    "1b0288ba2e07424040390a8fb9a238b26b6a791c404879a91a64f8e7a4bc22b3": Tensor(
        [[1, -2]], "qsymm8_per_channel", [0.5, 0.25], axis=-1
    ),
}


@pytest.mark.parametrize("expected", VECTORS)
def test_ids_never_change(expected):
    assert tensor_id(VECTORS[expected]) == expected
    assert expected in (ROOT / "docs" / "storage.md").read_text()


def test_the_form_is_as_documented():
    numbers = [128, -1, 2, 1, 1, 2]  # zero point, axis, rank, scale count, shape
    header = b"transom tensor 1" + b"qasymm8".ljust(24, b"\0")
    header += b"".join(number.to_bytes(8, "little", signed=True) for number in numbers)
    form = (header + bytes.fromhex("cdcccc3d")).ljust(128, b"\0") + bytes([0, 255])
    assert tensor_id(Tensor([[0, 255]], "qasymm8", 0.1, 128)) == hashlib.sha256(form).hexdigest()


@pytest.mark.parametrize("dtype", DType)
def test_the_form_reads_back_and_ignores_strides(dtype):
    for seed in range(20):
        draw = Sampler(seed, budget=200)
        tensor = draw.tensor(dtype, draw.shape(2 if dtype is DType.QSYMM8_PER_CHANNEL else None))
        spec, data = parse_canonical_form(memoryview(b"".join(canonical_form(tensor))))
        assert (spec, data.tobytes()) == (tensor.spec, tensor.numpy().tobytes())
        assert tensor_id(wrap(spec, scatter(draw, data))) == tensor_id(tensor)


def test_every_field_counts():
    zeros = np.zeros((2, 2), np.int8)
    tensors = [
        Tensor(zeros),
        Tensor(zeros + 1),
        Tensor(zeros.reshape(4)),
        Tensor(zeros.view(np.uint8)),
        Tensor(zeros, "qasymm8_signed", 1.0),
        Tensor(zeros, "qasymm8_signed", 2.0),
        Tensor(zeros, "qasymm8_signed", 1.0, 1),
        Tensor(zeros, "qsymm8_per_channel", [1.0, 2.0], axis=0),
        Tensor(zeros, "qsymm8_per_channel", [1.0, 2.0], axis=1),
    ]
    assert len(set(map(tensor_id, tensors))) == len(tensors)


@pytest.mark.parametrize("text", ["", "a" * 63, "a" * 64 + "\n", "../" + "a" * 61, "g" * 64, 7])
def test_what_is_no_id(text):
    assert not is_id(text)
