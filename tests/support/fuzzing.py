"""The whole application as a function of bytes, and valid requests for a fuzzer to start from.

A message is a line with the route's number and query, a line with one header, and the body.
"""

import asyncio
import contextlib
import gzip
import json
import os

import httpx
import numpy as np

from support.graphs import classifier_graph
from support.onnx_models import model_of, node
from support.wire import npy, npz, packed
from transom.formats import msgpack
from transom.ops.registry import KERNELS
from transom.runtime.scheduler import DevicePool, Scheduler
from transom.runtime.scheduler.pool import default_opener
from transom_service.http.app import create_app
from transom_service.settings import TEMPORARY_STORE, Settings

SECONDS = float(os.environ.get("TRANSOM_FUZZ_SECONDS", "0"))
"""How long each hunt lasts. With 0, each takes a short form that is the same every time."""

SMALL_LIMITS = {
    "store": TEMPORARY_STORE,
    "max_body_bytes": 4 << 20,
    "max_output_bytes": 4 << 20,
    "max_ops": 10**8,
    "max_store_bytes": 16 << 20,
    "memory_budget": 256 << 20,
}
ROUTES = [
    "/v1/tensors",
    "/v1/graphs/validate",
    "/v2/models/add/infer",
    "/v1/kernels/add/validate",
    *(f"/v1/kernels/{name}/run" for name in KERNELS),
]


def message(route, body, query="", header=""):
    return bytes([32 + ROUTES.index(route)]) + f"{query}\n{header}\n".encode() + body


@contextlib.contextmanager
def application():
    """Gives a function that sends a message and returns the reply's status and body."""
    scheduler = Scheduler(DevicePool({"cpu": default_opener("cpu")}))
    app = create_app(Settings(warm_up=False, log_level="error", **SMALL_LIMITS), scheduler)
    with asyncio.Runner() as runner:
        lifetime = contextlib.AsyncExitStack()
        runner.run(lifetime.enter_async_context(app.state.service.running()))
        try:
            yield lambda data: runner.get_loop().run_until_complete(_exchange(app, data))
        finally:
            runner.run(lifetime.aclose())


def assert_survives(send, data):
    status, body = send(data)
    assert status < 500 or status == 507, (data, body)  # the store may fill up
    if status >= 400:
        assert json.loads(body).keys() & {"detail", "error"}, (data, body)
    return status


async def _exchange(app, data):
    first, header, body = [*data.split(b"\n", 2), b"", b""][:3]
    path = ROUTES[(first[0] - 32) % len(ROUTES) if first else 0]
    name, _, value = header.partition(b":")
    headers = [(b"content-length", b"%d" % len(body))]
    if name.lower() not in (b"", b"content-length"):  # the HTTP parser vouches for the length
        headers.append((name.lower(), value.strip()))
    scope = {"type": "http", "method": "POST", "path": path, "query_string": first[1:]}
    incoming, sent = asyncio.Queue(), []
    incoming.put_nowait({"type": "http.request", "body": body})

    async def send(event):
        sent.append(event)

    await app({**scope, "headers": headers, "state": {}}, incoming.get, send)
    return sent[0]["status"], b"".join(event.get("body", b"") for event in sent[1:])


def seeds():
    """Requests that all succeed, in every format and on every route."""
    add, x = "/v1/kernels/add/run", np.arange(6, dtype=np.uint8).reshape(2, 3)
    for name, kernel in KERNELS.items():
        route = f"/v1/kernels/{name}/run"
        yield message(route, json.dumps(kernel.example).encode())
        yield message(route, msgpack.encode(kernel.example), header="Accept: application/x-npz")
    pitched = {"dtype": "u8", "shape": [2, 2], "strides": [3, 1], "data": bytes(5)}
    of_numpy = {b"nd": True, b"type": "<f8", b"kind": b"", b"shape": [1], b"data": bytes(8)}
    form = httpx.Request("POST", "/", files={"a": npy(x), "b": npy(x)}, headers=_BOUNDARY)
    quantized = "&".join(f"{n}.dtype=qasymm8&{n}.scale=0.5&{n}.zero_point=3" for n in "ab")
    yield message(add, packed(a=x, b=x), "policy=wrap&out.dtype=s16&windows=2&backend=cpu")
    yield message(add, packed(a=pitched, b=pitched), header="Accept: application/json")
    yield message(add, packed(a=of_numpy, b=of_numpy), header="X-Request-ID: abc")
    yield message(add, gzip.compress(packed(a=x, b=x), mtime=0), header="Content-Encoding: gzip")
    # Past a few hundred bytes, and again past a few thousand, msgpack is read in other ways.
    rows = {"dtype": "f32", "data": [[0.5, 300, -1]] * 40}
    mixed = {**of_numpy, b"shape": [600, 1, 1], b"data": bytes(4800), "dtype": "f32"}
    yield message(add, packed(a=rows, b=mixed))
    yield message(add, npz(x, x), quantized)
    yield message(add, npz(a=x, b=x, save=np.savez_compressed))
    yield message(add, form.read(), header=f"Content-Type: {_BOUNDARY['Content-Type']}")
    yield message("/v1/kernels/add/validate", packed(a={"dtype": "u8", "shape": [3]}, b=x))
    yield message("/v1/kernels/pad/run", npy(x.T.astype(">i8")), "widths=[[1,0],[1,0]]")
    yield message("/v1/kernels/reduce/run", npy(x * 0.5, version=(3, 0)), "op=sum&axis=0,1")
    yield message("/v1/tensors", npy(x), "dtype=qasymm8&scale=0.5&zero_point=1")
    yield message("/v1/tensors", npz(data=x, scale=[1.0, 2.0]), "dtype=qsymm8_per_channel&axis=0")
    yield _open_inference_seed(x)
    yield message("/v1/graphs/validate", msgpack.encode(classifier_graph().to_dict()))
    for model in _onnx_seeds():
        yield message("/v1/graphs/validate", model.SerializeToString(), header=_ONNX)


_BOUNDARY = {"Content-Type": "multipart/form-data; boundary=cut"}
_ONNX = "Content-Type: application/onnx"


def _open_inference_seed(x):
    common = {"datatype": "UINT8", "shape": list(x.shape)}
    inputs = [
        {"name": "a", **common, "parameters": {"binary_data_size": x.nbytes}},
        {"name": "b", **common, "data": x.ravel().tolist()},
    ]
    outputs = [{"name": "out", "parameters": {"binary_data": True}}]
    head = json.dumps({"inputs": inputs, "outputs": outputs, "parameters": {"policy": "wrap"}})
    length = f"Inference-Header-Content-Length: {len(head)}"
    return message("/v2/models/add/infer", head.encode() + x.tobytes(), header=length)


def _onnx_seeds():
    image, ones = {"x": ["n", 2, 4, 4]}, np.ones(2, np.float32)
    floats = [
        node("Conv", "x w v", "c", pads=[1, 1, 1, 1], strides=[1, 1], group=1),
        node("BatchNormalization", "c v v v v", "b"),
        node("HardSwish", "b", "h"),
        node("MaxPool", "h", "p", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
        node("Concat", "p p", "j", axis=1),
        node("GlobalAveragePool", "j", "g"),
        node("Reshape", "g shape", "r"),
        node("Gemm", "r m v", "l", transB=1),
        node("Softmax", "l", axis=1),
    ]
    weights = {"w": np.ones((2, 2, 1, 1), np.float32), "m": np.ones((2, 4), np.float32)}
    yield model_of(floats, image, {**weights, "v": ones, "shape": np.array([-1, 4])})
    integers = [
        node("QuantizeLinear", "x s z", "q"),
        node("QLinearConv", "q s z w v wz s z", "k"),
        node("DequantizeLinear", "k s z", "d"),
        node("DequantizeLinear", "w v wz", "f", axis=0),
        node("Conv", "d f", "c"),
        node("Relu", "c", "r"),
        node("QuantizeLinear", "r s z", "o"),
        node("DequantizeLinear", "o s z", "t"),
        node("Transpose", "t", perm=[0, 2, 3, 1]),
    ]
    constants = {"s": np.float32(0.5), "z": np.uint8(3), "wz": np.zeros(2, np.int8), "v": ones}
    yield model_of(integers, image, {**constants, "w": np.ones((2, 2, 1, 1), np.int8)})
