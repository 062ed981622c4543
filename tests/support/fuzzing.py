"""The whole application as a function of bytes, and valid requests for a fuzzer to start from.

A message is a line with the route's number in two characters and its query, a line with one
header, and the body.
"""

import asyncio
import contextlib
import gzip
import itertools
import json
import os
from types import SimpleNamespace

import httpx
import numpy as np

from support.graphs import classifier_graph, frames
from support.grpc_calls import INFER, request_of
from support.onnx_models import model_of, node
from support.pictures import SHOWN
from support.transformers import decoder, encoder, fused_encoder
from support.wire import npy, npz, packed
from transom import Error
from transom.formats import msgpack
from transom.formats.media import PICTURE_REPLIES
from transom.ops.registry import KERNELS
from transom.runtime.scheduler import DevicePool, Scheduler
from transom.runtime.scheduler.pool import default_opener
from transom_service.grpc.call import Call
from transom_service.grpc.methods import METHODS
from transom_service.http.app import create_app
from transom_service.inference.callers import ANYONE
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
    "/v1/graphs",
    "/v1/graphs/validate",
    "/v1/graphs/model/run",
    "/v1/graphs/model/validate",
    "/v2/models/add/infer",
    "/v2/models/model/infer",
    "/v2/repository/index",
    "/v1/kernels/add/validate",
    *(f"{method} /v1/graphs/alias" for method in ("PUT", "GET", "DELETE")),
    *(f"GET /v1/{listed}" for listed in ("graphs", "names", "tensors")),
    *(f"GRPC {path}" for path in METHODS),
    *(f"/v1/kernels/{name}/run" for name in KERNELS),
]
"""POST, unless another method is named."""


def message(route, body, query="", header=""):
    number = bytes(32 + digit for digit in divmod(ROUTES.index(route), 64))
    return number + f"{query}\n{header}\n".encode() + body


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
    high, low = (byte - 32 for byte in first[:2].ljust(2))
    method, _, path = ROUTES[(64 * high + low) % len(ROUTES)].rpartition(" ")
    if method == "GRPC":
        return await _call(app.state.service, path, body)
    name, _, value = header.partition(b":")
    headers = [(b"content-length", b"%d" % len(body))]
    if name.lower() not in (b"", b"content-length"):  # the HTTP parser vouches for the length
        headers.append((name.lower(), value.strip()))
    scope = {"type": "http", "method": method or "POST", "path": path, "query_string": first[2:]}
    incoming, sent = asyncio.Queue(), []
    incoming.put_nowait({"type": "http.request", "body": body})

    async def send(event):
        sent.append(event)

    await app({**scope, "headers": headers, "state": {}}, incoming.get, send)
    return sent[0]["status"], b"".join(event.get("body", b"") for event in sent[1:])


async def _call(service, path, body):
    """A gRPC method without its connection, which test_parsers.py damages apart."""

    async def read():
        return body

    rpc, relay = SimpleNamespace(read=read), SimpleNamespace(uploads={})
    call = Call(service, ANYONE, rpc, relay, 1, asyncio.Event())
    try:
        return 200, await METHODS[path](call)
    except Error as error:
        return error.status, json.dumps(error.to_problem()).encode()
    finally:
        call.lease.release()


def seeds():
    """Requests that all succeed in this order, in every format and on every route."""
    add, x = "/v1/kernels/add/run", np.arange(6, dtype=np.uint8).reshape(2, 3)
    for name, kernel in KERNELS.items():
        route = f"/v1/kernels/{name}/run"
        yield message(route, json.dumps(kernel.example).encode())
        yield message(route, msgpack.encode(kernel.example), header="Accept: application/x-npz")
    for (file, _), accept in zip(SHOWN.values(), itertools.cycle(PICTURE_REPLIES)):
        header = f"Accept: {accept}, application/x-npy;q=0.5"
        yield message("/v1/kernels/slice/run", file, "start=1,0", header)
    yield message("/v1/tensors", SHOWN["JPEG"][0], "mode=gray")
    raw = "x.dtype=u8&x.shape=2,2&x.strides=3,1", "Content-Type: application/octet-stream"
    yield message("/v1/kernels/transpose/run", x.tobytes(), *raw)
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
    for model in _onnx_seeds():  # naming one also runs it
        yield message("/v1/graphs/validate", model, header=_ONNX)
        yield message("/v1/graphs", model, "name=model", _ONNX)
    yield from _name_seeds()
    yield from _grpc_seeds(x)


_BOUNDARY = {"Content-Type": "multipart/form-data; boundary=cut"}
_ONNX = "Content-Type: application/onnx"


def _name_seeds():
    graph, image = classifier_graph(), frames(1)
    yield message("/v1/graphs", msgpack.encode(graph.to_dict()), "name=model")
    yield message("/v1/graphs/model/run", npy(image), "profile=true", "Accept: application/json")
    yield message("/v1/graphs/model/validate", b"", "image.shape=1,9,9,3")
    entry = {"name": "image", "datatype": "UINT8", "shape": [1, 1, 1, 3], "data": [1, 2, 3]}
    yield message("/v2/models/model/infer", json.dumps({"inputs": [entry]}).encode())
    yield message("/v2/repository/index", b'{"ready": true}')
    yield message("PUT /v1/graphs/alias", json.dumps({"id": graph.id}).encode())
    for route in ("GET /v1/graphs", "GET /v1/names", "GET /v1/tensors"):
        yield message(route, b"", "limit=1&after=a")
    yield message("GET /v1/graphs/alias", b"")
    yield message("DELETE /v1/graphs/alias", b"")


def _grpc_seeds(x):
    parameters = {"a.scale": 0.5, "b.scale": 0.25, "b.zero_point": 3, "priority": 1}
    raw = request_of("add", {"a": x, "b": x}, parameters).SerializeToString()
    typed = request_of("add", {"a": x / 2, "b": x / 4}, {"binary_data_output": False})
    typed.ClearField("raw_input_contents")
    typed.outputs.add(name="out")
    for entry in typed.inputs:
        entry.contents.fp64_contents.extend(x.ravel().tolist())
    named = request_of("model", {"image": frames(1)}).SerializeToString()
    for body in (raw, gzip.compress(raw, mtime=0), typed.SerializeToString(), named):
        yield message(f"GRPC {INFER}", body)
    for path in METHODS:
        if path != INFER:
            yield message(f"GRPC {path}", b"\x0a\x05model\x12\x011")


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
    yield model_of(
        floats, image, {**weights, "v": ones, "shape": np.array([-1, 4])}
    ).SerializeToString()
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
    yield model_of(
        integers, image, {**constants, "w": np.ones((2, 2, 1, 1), np.int8)}
    ).SerializeToString()
    yield from (encoder(), fused_encoder(), decoder(in_pieces=False))
