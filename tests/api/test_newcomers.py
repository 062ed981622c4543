"""What people try first is refused in their own terms, with a way out that works."""

import io
import re
from pathlib import Path

import numpy as np
import pytest

import transom
from support.pictures import GRAY, RGB, opened, saved
from transom.formats.media import Format
from transom.formats.pictures import refusal

EDGES = np.uint8([[0, 0, 50, 50, 0, 0]] * 3)


def refused(call, *inputs, **arguments):
    with pytest.raises(transom.Error) as caught:
        call(*inputs, **arguments)
    return f"{caught.value.detail}: {caught.value.hint}"


def as_picture(hint, x):
    if "function=abs" in hint:
        x = transom.unary(x, function="abs")
    if divisor := re.search(r"divide it by (\d+)", hint):
        x = transom.divide(x, int(divisor[1]))
    assert re.search(r"cast \w+ to u8", hint)
    return transom.cast(x, out="u8")


def test_hints_bring_16_bits_to_the_same_picture():
    deep = GRAY.astype(np.uint16) * 257
    for hint in (
        refused(transom.canny, deep, low=50, high=150),
        refused(transom.blur, deep, size=3, out="u8"),
        refusal(transom.Tensor(np.dstack([deep] * 3)), Format.PNG).hint,
    ):
        assert np.array_equal(as_picture(hint, deep), GRAY)


def test_hints_bring_a_gradient_to_a_picture_of_both_edges():
    gradient = transom.sobel(EDGES, dx=1)
    for hint in (
        refused(transom.sobel, EDGES, dx=1, out="u8"),
        refused(transom.equalize_histogram, gradient),
        refusal(gradient, Format.PNG).hint,
    ):
        assert as_picture(hint, gradient).tolist()[1] == [0, 200, 200, 200, 200, 0]


@pytest.mark.parametrize(
    ("value", "way"),
    [
        ("cat.jpg", "PIL.Image.open"),
        (Path("cat.jpg"), "PIL.Image.open"),
        (io.BytesIO(), "PIL.Image.open"),
        (saved(RGB), "io.BytesIO"),
        ("hello world", "tokenizer"),
        (["hello", "world"], "tokenizer"),
        (opened(saved(RGB)[:-60]), "get it whole"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_is_no_tensor(value, way):
    assert way in refused(transom.blur, value, size=3)


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("gaussian_blur", "blur with kind=gaussian"),
        ("relu", "activation with function=relu"),
        ("bilateral_blur", "'blur'"),
        ("qqq", ", ".join(sorted(transom.ops.registry.KERNELS))),
    ],
    ids=lambda each: each[:20],
)
def test_an_unknown_kernel(name, way):
    assert way in refused(transom.run, name)


def test_a_model_says_all_that_it_lacks_and_how_to_prepare_a_picture():
    build = transom.GraphBuilder()
    a, b = (build.input(name, transom.Spec("f32", (1, 3, 8, 8))) for name in "ab")
    graph = build.finish({"y": build.add(a, b)})
    assert "inputs a, b are missing" in refused(graph.run, {})
    assert "channels first, and add a batch axis" in refused(graph.run, {"a": RGB, "b": RGB})


@pytest.mark.parametrize("shape", [(24,), (4, 4, 3)])
def test_nv12_states_its_shape(shape):
    frame = np.zeros(shape, np.uint8)
    assert "[3H/2, W]" in refused(transom.convert_color, frame, source="nv12", target="rgb")
