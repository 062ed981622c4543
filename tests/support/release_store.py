"""What the fixture of a store from release 0.1.0 holds, and the program that wrote it.

PYTHONPATH=tests python -m support.release_store PATH/OF/THAT/RELEASE/bin/transom
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np

from support.onnx_models import model_of, node
from support.server import PATIENCE, free_port, wait_until
from support.wire import packed

FIXTURE = Path(__file__).parents[1] / "service/store/release"

PLAIN = {"u8": "u1", "s8": "i1", "u16": "u2", "s16": "i2", "u32": "u4", "s32": "i4", "s64": "i8"}
TENSORS = {
    **{
        name: {"dtype": name, "data": [np.iinfo(t).min, np.iinfo(t).max]}
        for name, t in PLAIN.items()
    },
    "f16": {"dtype": "f16", "data": [0.5, -65504]},
    "f32": {"dtype": "f32", "data": [[0.1, 3e38]]},
    "float64": {"dtype": "float64", "data": [0.1, 1700000001]},
    "qasymm8": {"dtype": "qasymm8", "scale": 0.1, "zero_point": 128, "data": [0, 255]},
    "qasymm8_signed": {"dtype": "qasymm8_signed", "scale": 2, "zero_point": -3, "data": [-128, 9]},
    "qsymm8": {"dtype": "qsymm8", "scale": 0.5, "data": [-127, 127]},
    "qsymm16": {"dtype": "qsymm16", "scale": 0.001, "data": [-32768, 5]},
    "qasymm16": {"dtype": "qasymm16", "scale": 0.25, "zero_point": 7, "data": [0, 65535]},
    "per_channel": {"dtype": "qsymm8_per_channel", "scale": [0.5, 2], "axis": 1, "data": [[1, -2]]},
}


def ramp(dtype, *shape):
    """Values that are the same with any version of NumPy, and that spread over 8 bits."""
    return ((np.arange(np.prod(shape)) * 37 + 11) % 256).astype(dtype).reshape(shape)


def spec(dtype, *shape, **quantization):
    return {"dtype": dtype, "shape": list(shape), **quantization}


def step(output, kernel, inputs, out=None, **params):
    """A node. `inputs` reads like "a=x b=y", and the output is left to the default."""
    pairs = [pair.split("=") for pair in inputs.split()]
    reads = {key: name.split(",") if key == "tensors" else name for key, name in pairs}
    outputs = {"out": {"name": output, **(out or {})}}
    return {"kernel": kernel, "inputs": reads, "params": params, "outputs": outputs}


def case(inputs, *nodes, constants=None, hidden=()):
    """A description and its run. `inputs` are pairs of a spec and an array."""
    names = [output["name"] for each in nodes for output in each["outputs"].values()]
    description = {
        "inputs": {name: declared for name, (declared, _) in inputs.items()},
        "constants": constants or {},
        "nodes": list(nodes),
        "outputs": [name for name in names if name not in hidden],
    }
    return description, {name: array for name, (_, array) in inputs.items()}


def given(dtype, array, **quantization):
    return spec(dtype, *array.shape, **quantization), array


def descriptions(ids):
    """Pairs of a name and a case. `ids` has those of the tensors, and of the graphs so far."""
    fine = given("qasymm8", ramp("u1", 2, 8), scale=0.1, zero_point=3)
    coarse = given("qasymm8", ramp("u1", 2, 8)[::-1], scale=1.0, zero_point=128)
    binary = ("add", "subtract", "multiply", "minimum", "maximum")
    yield (
        "quantized",
        case(
            {"a": fine, "b": coarse},
            *(step(kernel, kernel, "a=a b=b") for kernel in binary),
            step("scaled", "add", "a=a b=b", {"scale": 0.5}),
            step("shifted", "add", "a=a b=b", {"zero_point": 100}),
            step("chained", "multiply", "a=add b=subtract"),
            step("leaky", "activation", "x=b", function="leaky_relu", alpha=3),
            step("clamped", "activation", "x=a", function="clamp", min=-9, max=-4),
            step("hard", "activation", "x=b", function="hard_sigmoid"),
            step("sigmoid", "activation", "x=a", function="sigmoid"),
            step("softmax", "softmax", "x=a"),
            step("joined", "concatenate", "tensors=a,b"),
            step("padded", "pad", "x=a", widths=1, value=-50),
            step("mask", "compare", "a=a b=b", op="lt"),
            step("real", "dequantize", "x=joined"),
            *(step(op, "reduce", "x=a", op=op, axis=1) for op in ("sum", "mean", "prod", "argmax")),
        ),
    )
    shorts = np.array([32767, -32768, 300, -7], np.int16)
    yield (
        "mixed integers",
        case(
            {"a": given("u8", np.array([255, 9, 200, 3], np.uint8)), "b": given("s16", shorts)},
            *(step(kernel, kernel, "a=a b=b") for kernel in binary[:3]),
            step("swapped", "add", "a=b b=a"),
            step("chained", "multiply", "a=add b=b"),
        ),
    )
    longs = np.array([[2**31 - 1, 2**31 - 1, 5], [-7, 3, -4]], np.int32)
    totals = ("sum", "sum_square", "prod", "mean", "max", "argmin")
    yield (
        "reductions",
        case(
            {"x": (spec("s32", None, None), longs), "y": given("u8", ramp("u1", 2, 13))},
            *(step(f"{x}_{op}", "reduce", f"x={x}", op=op, axis=1) for x in "xy" for op in totals),
            step("doubled", "add", "a=x_sum b=x_mean"),
            step("brighter", "add", "a=y_mean b=y_max"),
        ),
    )
    best = {"values": {"name": "best"}, "indices": {"name": "where"}}
    yield (
        "floats",
        case(
            {"x": given("f16", ramp("f2", 2, 9))},
            *(step(op, "reduce", "x=x", op=op, axis=1) for op in ("sum", "mean")),
            step("", "top_k", "x=x", k=2) | {"outputs": best},
            step("next", "add", "a=where b=where"),
        ),
    )
    yield (
        "open integral",
        case(
            {"x": (spec("u8", None, None), ramp("u1", 5, 7))},
            step("sums", "integral_image", "x=x"),
            step("twice", "add", "a=sums b=sums", policy="wrap"),
        ),
    )
    yield (
        "large integral",
        case(
            {"x": given("u8", np.broadcast_to(np.uint8(200), (4200, 4200)))},
            step("sums", "integral_image", "x=x"),
            step("corner", "slice", "x=sums", start=-2),
            hidden=["sums"],
        ),
    )
    deep = {
        "a": given("u8", np.full((1, 40_000), 255, np.uint8)),
        "b": (spec("u8", None, 2), np.tile(np.array([255, 1], np.uint8), (40_000, 1))),
    }
    zero_points = {"k": 40_000, "a_zero_point": 3, "b_zero_point": 5}
    yield (
        "deep product",
        case(
            deep,
            step("sums", "gemmlowp", "a=a b=b"),
            step("biased", "gemmlowp", "a=a b=b bias=bias"),
            step("rows", "gemmlowp_matrix_a_reduction", "a=a", scalar=1000),
            step("columns", "gemmlowp_matrix_b_reduction", "b=b"),
            step(
                "centred",
                "gemmlowp_offset_contribution",
                "mm=sums a_row_sums=rows b_col_sums=columns",
                **zero_points,
            ),
            step(
                "bytes",
                "gemmlowp_output_stage",
                "x=biased",
                {"dtype": "qasymm8", "scale": 1},
                multiplier=2**30,
                shift=16,
            ),
            constants={"bias": [7, -7]},
        ),
    )
    yield "deep product to f32", case(deep, step("y", "gemmlowp", "a=a b=b", {"dtype": "f32"}))
    planes, photo = ramp("u1", 3, 16, 20), ramp("u1", 20, 16, 3)
    filters = {"dtype": "f32", "shape": [1, 1, 1, 20], "data": [1] * 20}
    yield (
        "layouts",
        case(
            {
                "planes": given("u8", planes),
                "photo": given("u8", photo),
                "batch": given("f32", planes[None].astype(np.float32)),
            },
            step("resized", "resize", "x=planes", size=[2, 2]),
            step("pooled", "pool2d", "x=planes", op="max"),
            step("convolved", "conv2d", "x=batch weights=filters"),
            step("spread", "depthwise_conv2d", "x=batch weights=taps", stride=8),
            step("sums", "integral_image", "x=photo"),
            step("stacked", "depth_concatenate", "tensors=photo,photo"),
            step("corner", "slice", "x=stacked", step=[13, 4]),
            constants={"filters": filters, "taps": filters | {"shape": [1, 1, 20]}},
            hidden=["stacked"],
        ),
    )
    yield (
        "open layout",
        case(
            {"x": (spec("u8", None, None, None), planes)}, step("y", "resize", "x=x", size=[2, 2])
        ),
    )
    yield (
        "wide names",
        case(
            {
                "x": (spec("float64", 2), np.array([0.1, 1700000001], np.float32)),
                "y": (spec("<f8", None), np.array([1e-3, 3], np.float32)),
                "n": given("s32", np.array([2**31 - 2, 5], np.int32)),
            },
            step("listed", "add", "a=x b=fractions"),
            step("halved", "multiply", "a=y b=half"),
            step("wide", "add", "a=x b=doubles"),
            step("counted", "add", "a=n b=wholes"),
            step("tripled", "multiply", "a=n b=three"),
            step("long", "add", "a=n b=longs"),
            step("converted", "cast", "x=n", {"dtype": "float64"}),
            step("kept", "reshape", "x=longs", shape=[2, 1]),
            constants={
                "fractions": [0.1, 0.2],
                "half": 0.5,
                "doubles": {"dtype": "float64", "data": [0.3, 1]},
                "wholes": [5, 6],
                "three": 3,
                "longs": {"dtype": "int64", "data": [7, 8]},
            },
        ),
    )
    pair = given("qasymm8", np.array([250, 10], np.uint8), scale=0.1, zero_point=128)
    yield (
        "stored tensors",
        case(
            {"q": pair, "x": given("u8", np.array([1, 255], np.uint8))},
            step("sum", "add", "a=q b=qasymm8"),
            step("mixed", "add", "a=x b=s16"),
            step("square", "multiply", "a=float64 b=float64"),
            constants={name: {"ref": ids[name]} for name in ("qasymm8", "s16", "float64")},
        ),
    )
    inner = {"graph": ids["stored tensors"], "inputs": {"q": "q", "x": "x"}}
    yield (
        "nested",
        case(
            {"q": pair, "x": given("u8", np.array([1, 255], np.uint8))},
            inner | {"outputs": {"sum": {"name": "inner"}, "mixed": {"name": "mixed"}}},
            step("outer", "multiply", "a=inner b=q"),
        ),
    )


def models():
    """Pairs of a name and a case whose graph is an ONNX file."""
    image = ramp("f4", 1, 8, 3, 3) / 64 - 2  # in NHWC, its channels seem to come first
    nodes = [node("Conv", "x w", "c"), node("Relu", "c", "r"), node("GlobalAveragePool", "r")]
    weights = {"w": ramp("f4", 6, 8, 1, 1) / 128 - 1}
    yield "float model", (model_of(nodes, {"x": image}, weights), {"x": image})
    counts = np.array([[1, 2], [-7, 4]], np.int32)
    nodes = [node("Add", "x x", "s"), node("ReduceMean", "s", axes=[1])]
    yield "integer model", (model_of(nodes, {"x": counts}, opset=13), {"x": counts})
    column = np.array([[1], [5], [9]], np.uint8)
    constants = {"one": np.float32(1), "four": np.float32(4), "zero": np.uint8(0)}
    product = node("QLinearMatMul", "x one zero b one zero four zero")
    model = model_of([product], {"x": column}, constants | {"b": np.ones((1, 1), np.uint8)})
    yield "int8 model", (model, {"x": column})
    nodes = [node("Conv", "x w", kernel_shape=[3, 3])]  # the weights say otherwise, and count
    yield "loose model", (model_of(nodes, {"x": image}, weights), {"x": image})
    model = model_of([node("Add", "x c")], {"x": counts}, {"c": np.int64([5, 6])})
    yield "narrowing model", (model, {"x": counts})


def upload(http, graph):
    is_onnx = not isinstance(graph, dict)
    body = {"content": graph.SerializeToString()} if is_onnx else {"json": graph}
    return http.post("/v1/graphs", **body)


def run(http, graph_id, inputs):
    headers = {"accept": "application/json"}
    reply = http.post(f"/v1/graphs/{graph_id}/run", content=packed(**inputs), headers=headers)
    return json_of(reply)["outputs"]


def json_of(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()


def _fill(http):
    ids, replies = {}, {"tensors": {}, "runs": {}}
    for name, tensor in TENSORS.items():
        ids[name] = json_of(http.post("/v1/tensors", json=tensor))["id"]
        replies["tensors"][name] = json_of(http.get(f"/v1/tensors/{ids[name]}"))
    for cases in (descriptions(ids), models()):
        for name, (graph, inputs) in cases:
            ids[name] = json_of(upload(http, graph))["id"]
            replies["runs"][name] = run(http, ids[name], inputs)
    return {"ids": ids, "listing": json_of(http.get("/v1/graphs")), **replies}


def _write(program):
    shutil.rmtree(FIXTURE, ignore_errors=True)
    port = free_port()
    command = [program, "serve", "--no-warm-up", f"--port={port}", f"--store={FIXTURE}"]
    transport = httpx.HTTPTransport(retries=8)
    url = f"http://127.0.0.1:{port}"
    with (
        subprocess.Popen(command) as server,
        httpx.Client(base_url=url, transport=transport, timeout=PATIENCE) as http,
    ):
        try:
            wait_until(lambda: http.get("/readyz").is_success)
            (FIXTURE / "replies.json").write_text(json.dumps(_fill(http)) + "\n")
        finally:
            server.terminate()


if __name__ == "__main__":
    _write(sys.argv[1])
