"""Base64 in JSON, as every kind of writer spells it, and in steps however long it is."""

import base64
import json
import tracemalloc

import numpy as np
import pytest

from transom.core.stopping import CHECKPOINT
from transom.errors import InvalidTensorError
from transom.formats import json_steps
from transom.formats.allowance import Allowance
from transom.formats.bodies import Body, read_request
from transom.ops.registry import KERNELS

MIB = 1 << 20
SPELLINGS = {
    "standard": lambda data: base64.b64encode(data).decode(),
    "for URLs": lambda data: base64.urlsafe_b64encode(data).decode().rstrip("="),
    "in lines": lambda data: json.dumps(base64.encodebytes(data).decode())[1:-1],
    "as PHP": lambda data: base64.b64encode(data).decode().replace("/", r"\/"),
    "as .NET": lambda data: base64.b64encode(data).decode().replace("+", r"\u002B"),
    "as Gson": lambda data: base64.b64encode(data).decode().replace("=", r"\u003d"),
}


def body_of(text, size, encoding="utf-8"):
    tensor = f'{{"dtype": "u8", "data": "{text}", "shape": [{size}]}}'
    return memoryview(f'{{"inputs": {{"a": {tensor}, "b": 1}}}}'.encode(encoding))


def read(body):
    request = read_request(KERNELS["add"], Body.of(body), [], Allowance()).request
    return request.inputs["a"].tobytes()


@pytest.fixture(params=["whole", "in steps"])
def either_way(request, monkeypatch):
    if request.param == "in steps":
        for name, value in (("WHOLE_BYTES", 0), ("_WINDOW", 13), ("LONGEST_TEXT_BYTES", 8)):
            monkeypatch.setattr(json_steps, name, value)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_bytes(either_way, spelling):
    for size in range(1, 130):
        data = np.random.default_rng(size).choice([0, 77, 0xFB, 0xFF], size).astype("u1").tobytes()
        assert read(body_of(SPELLINGS[spelling](data), size)) == data


@pytest.mark.parametrize(
    "text", ["////AAA=AAA=", "AAAAAAAAAAAAAA==AA", "AAAAAAAAA", "AAAA!AAAAAAA", "AAAAAAAAAAA\u00e9"]
)
def test_anything_else_is_refused(either_way, text):
    """Two padded texts in a row could otherwise give the right number of wrong bytes."""
    with pytest.raises(InvalidTensorError, match="not base64"):
        read(body_of(text, 7))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("spelling", ["standard", "in lines"])
def test_no_step_takes_all_of_a_long_string(spelling, encoding):
    """Whatever Python did with it in one go, holding its lock, would show as a large object."""
    data, steps = np.random.default_rng(0).bytes(12 * MIB), []
    body = body_of(SPELLINGS[spelling](data), len(data), encoding)
    token = CHECKPOINT.set(lambda: steps.append(None))
    tracemalloc.start()
    try:
        a = read_request(KERNELS["add"], Body.of(body), [], Allowance()).request.inputs["a"]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        CHECKPOINT.reset(token)
    assert a.tobytes() == data
    assert peak < 6 * MIB
    assert len(steps) > 256
