"""Bodies as callers write them, and checks on what comes back."""

import io

import msgspec
import numpy as np

from transom import Tensor

ADD = "/v1/kernels/add/run"


def fields(array, **more):
    """An array as a msgpack tensor."""
    return {**Tensor(array).spec.to_dict(), "data": array.tobytes(), **more}


def packed(sections=None, /, **inputs):
    """A msgpack request; arrays become tensors."""
    tensors = {k: fields(v) if isinstance(v, np.ndarray) else v for k, v in inputs.items()}
    return msgspec.msgpack.encode({"inputs": tensors, **(sections or {})})


def npy(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), **options)
    return file.getvalue()


def npz(*arrays, save=np.savez, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def output(reply, name="out"):
    """An output of a successful reply in any format, read without transom's own readers."""
    assert reply.status_code == 200, reply.text
    media_type = reply.headers["content-type"]
    if media_type.startswith("application/x-np"):
        loaded = np.load(io.BytesIO(reply.content))
        return loaded if media_type.endswith("npy") else loaded[name]
    is_json = media_type == "application/json"
    tensor = (reply.json() if is_json else msgspec.msgpack.decode(reply.content))["outputs"][name]
    storage = np.dtype(Tensor(0, tensor["dtype"], tensor.get("scale")).dtype)
    flat = np.array(tensor["data"], storage) if is_json else np.frombuffer(tensor["data"], storage)
    return flat.reshape(tensor["shape"])


def assert_same(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


def problem(reply, code, *words):
    """Check that a reply is the problem `code`, and that it says each of `words`."""
    assert reply.headers["content-type"] == "application/problem+json", reply.text[:500]
    body = reply.json()
    assert (body["code"], body["status"]) == (code, reply.status_code), body
    assert reply.headers["x-request-id"]
    for word in words:
        assert word in f"{body['detail']} {body.get('hint')}", body
    return body
