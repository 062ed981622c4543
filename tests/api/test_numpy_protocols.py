"""Images as tensors, and tensors in NumPy's functions."""

import io

import numpy as np
import pytest
from PIL import Image

import transom
from transom import DType, Tensor

Q = Tensor([[1, 2], [3, 4]], "qasymm8", 0.5, 3)


def test_an_image_gives_its_colours():
    palette = Image.new("P", (1, 1), 1)
    palette.putpalette([0, 0, 0, 10, 20, 30])
    assert Tensor(palette).tolist() == [[[10, 20, 30]]]
    palette.info["transparency"] = 1
    assert Tensor(palette).tolist() == [[[10, 20, 30, 0]]]
    assert Tensor(Image.new("CMYK", (1, 1), (255, 0, 0, 0))).tolist() == [[[0, 255, 255]]]
    assert transom.reduce(Image.new("1", (2, 1), 1), op="max") == 255
    assert Tensor(Image.new("L", (1, 1), 7)).tolist() == [[7]]


@pytest.mark.parametrize(
    "use",
    [
        np.mean,
        np.std,
        np.median,
        lambda q: np.dot(np.eye(2), q),
        lambda q: np.array_equal(q, [[1, 2], [3, 4]]),
        lambda q: np.array_equal(q, Tensor(q, scale=1)),
        lambda q: np.concatenate([Tensor(np.eye(2)), q]),
        lambda q: q.sum(),
        lambda q: q.astype(float),
    ],
)
def test_stored_integers_never_pass_for_values(use):
    with pytest.raises(TypeError, match="dequantize"):
        use(Q)


def test_a_quantized_tensor_is_still_saved_measured_and_compared_with_its_like():
    np.save(file := io.BytesIO(), Q)
    assert np.load(io.BytesIO(file.getvalue())).tolist() == Q.tolist()
    assert np.shape(Q) == (2, 2)
    assert np.array_equal(Q, transom.slice(Q))
    assert not np.array_equal(Q, transom.transpose(Q))


def test_a_plain_result_has_numpy_s_members_and_functions():
    want = np.int32([[1, 2], [3, 4]])
    y = transom.add(want, 0)
    for use in (
        lambda a: a.T,
        lambda a: a.sum(axis=0),
        lambda a: a.astype(np.float32),
        lambda a: a.reshape(4),
        lambda a: np.mean(a, axis=1),
        lambda a: np.concatenate([a, a]),
        lambda a: np.where(a > 2, a, 0),
        np.transpose,
    ):
        np.testing.assert_array_equal(use(y), use(want), strict=True)


def test_a_plain_type_equals_numpy_s():
    for spelling in (np.int32, np.dtype("i4"), "int32", "s32"):
        assert [dtype for dtype in DType if dtype == spelling] == [DType.S32]
    assert Q.dtype != np.uint8
    assert not any(dtype == other for dtype in DType for other in (None, list, 4))
