"""Plain calls that once gave a wrong answer without a word, in Python and over HTTP."""

import functools
import math
from types import SimpleNamespace

import numpy as np
import pytest

import transom
import transom_client
from support.onnx_models import model_of, node
from transom import Tensor
from transom.graph import import_onnx
from transom.ops.registry import KERNELS


@pytest.fixture(params=["python", "http"])
def client(request, server):
    with transom_client.Client(server.url) as remote:
        yield remote if request.param == "http" else None


@pytest.fixture
def api(client):
    run = (client or transom).run
    return SimpleNamespace(**{name: functools.partial(run, name) for name in KERNELS})


def reals(tensor):
    return transom.dequantize(tensor).numpy() if tensor.dtype.is_quantized else tensor.numpy()


def test_a_result_acts_as_its_value(api):
    assert not api.compare(1, 2, op="gt")
    assert api.reduce(np.array([3, 255], np.uint8), op="max") == 255


def test_integer_totals_are_exact(api):
    assert api.reduce(np.full((3000, 4000), 200), op="sum") == 2_400_000_000
    assert api.multiply(50000, 50000) == 2_500_000_000
    longs = np.full(3, 2**30, np.int32)
    for op, total in (("sum", 3 * 2**30), ("sum_square", 3 * 2**60)):
        result = api.reduce(longs, op=op)
        assert (result.dtype, result.tolist()) == ("s64", total)


def test_a_mean_is_a_float(api):
    assert api.reduce(np.array([True, False, False, False]), op="mean") == 0.25
    assert api.reduce([1, 2], op="mean") == 1.5


def test_the_mean_of_a_json_list_is_a_float(server):
    body = {"inputs": {"x": [1, 2]}, "params": {"op": "mean"}}
    reply = server.http.post("/v1/kernels/reduce/run", json=body)
    assert reply.json()["outputs"]["out"]["data"] == 1.5


def test_f64_is_not_rounded_to_f32(api):
    assert api.cast(np.array([1700000001.0]), out="s32").tolist() == [1700000001]
    assert api.add(np.array([1e300]), np.array([-1e300])).tolist() == [0]


def test_a_large_integral_image_does_not_wrap(client):
    build = transom.GraphBuilder()  # so that the reply is one pixel
    sums = build.integral_image(build.input("x", transom.Spec("u8", (4000, 6000))))
    graph = build.finish({"last": build.slice(sums, start=-1)})
    runner = client.graph(graph) if client else graph
    assert runner.run({"x": np.full((4000, 6000), 200, np.uint8)})["last"] == 4_800_000_000


def test_a_deep_product_does_not_wrap(api):
    row = np.full((1, 40_000), 255, np.uint8)
    assert api.gemmlowp(row, row.T) == 2_601_000_000
    assert api.gemmlowp(row, row.T, out="f32") == np.float32(2_601_000_000)
    image = Tensor(row.reshape(1, 1, 1, -1), "qasymm8", 1)
    out = transom.Spec("qasymm8", scale=2_601_000_000 / 200)
    assert api.conv2d(image, image, out=out).tolist() == [[[[200]]]]


def test_a_quantized_output_holds_the_whole_range(api):
    ten = Tensor([100], "qasymm8", 0.1)
    assert reals(api.multiply(ten, ten)) == pytest.approx([100], abs=25.5**2 / 255 / 2)
    fine, coarse = Tensor([200], "qasymm8", 0.01), Tensor([200], "qasymm8", 1)
    assert reals(api.concatenate([fine, coarse])).tolist() == [2, 200]
    assert reals(api.reduce(Tensor([200] * 10, "qasymm8", 0.5), op="sum")) == 1000


def test_channels_at_the_other_end_are_refused_or_named(api):
    photo = np.broadcast_to(np.array([1, 2, 3], np.uint8), (300, 451, 3))
    planes = photo.transpose(2, 0, 1)
    for call in (
        lambda: api.resize(planes, size=8),
        lambda: api.integral_image(photo),
        lambda: api.depth_concatenate([photo, photo]),
    ):
        with pytest.raises(transom.Error, match="layout"):
            call()
    assert np.array_equal(api.resize(planes, size=8, layout="chw"), planes[:, :8, :8])
    assert api.integral_image(photo, layout="hwc")[-1, -1].tolist() == [135300, 270600, 405900]
    assert np.array_equal(api.depth_concatenate([photo] * 2, layout="hwc"), np.tile(photo, 2))


def test_resize_reads_the_right_pixels(api):
    row = np.arange(14, dtype=np.uint8)[None]
    assert api.resize(row, size=[1, 23], interpolation="nearest")[0, 11] == 7
    image = [[1, math.inf], [3, 4]]
    assert api.resize(np.array(image, np.float32), size=2).tolist() == image


def test_real_zero_survives_any_change_of_scale(api):
    out = transom.Spec("qasymm8", scale=1e-9, zero_point=100)
    assert api.quantize(Tensor([60, 61, 62], "qasymm8", 3, 61), out=out).tolist() == [0, 100, 255]


def test_a_model_computes_onnxs_arithmetic(client, tmp_path):
    def run(nodes, x, **constants):
        path = tmp_path / "model.onnx"
        path.write_bytes(model_of(nodes, {"x": x}, constants).SerializeToString())
        graph = client.graph(path) if client else import_onnx(path.read_bytes())
        return graph.run({"x": x})["y"].numpy()

    units = {"one": np.float32(1), "zero": np.uint8(0), "b": np.ones((1, 1), np.uint8)}
    product = node("QLinearMatMul", "x one zero b one zero four zero")
    column = np.array([[1], [5], [9]], np.uint8)
    assert run([product], column, four=np.float32(4), **units).tolist() == [[0], [1], [2]]

    bias, units["b"] = np.array([0.4, -0.45], np.float32), np.ones((1, 2), np.uint8)
    layer = [node("DequantizeLinear", f"{name} one zero", name.upper()) for name in "xb"]
    assert np.array_equal(
        run([*layer, node("Gemm", "X B c")], 0 * column, c=bias, **units)[0], bias
    )

    ones = np.ones((1, 1), np.float32)
    assert run([node("Gemm", "x x c", beta=0.0)], ones, c=ones * math.inf) == 1


def test_a_refusal_s_hint_is_about_its_own_cause(server):
    path = "/v1/kernels/add/run"
    problem = server.http.post(path, json={"a": [1], "b": [2]}).json()
    assert ("'a'" in problem["detail"], problem["hint"]) == (True, "put 'a' under inputs")
    problem = server.http.post(path, files={"a": b"GIF89a" + bytes(9)}).json()
    assert "save the picture as" in problem["hint"]
    for origin, verb in (("null", "serve the page"), ("https://example.com", "add its origin")):
        assert server.http.post(path, headers={"origin": origin}).json()["hint"].startswith(verb)
