"""Long lists are decoded in steps, to the same values and with the same refusals."""

import gc
import json
import random

import msgspec
import numpy as np
import pytest

from transom.core.long_list import LongList
from transom.core.stopping import CHECKPOINT
from transom.errors import Error, InvalidTensorError
from transom.formats import json_steps, lists, msgpack, msgpack_steps
from transom.formats.allowance import Allowance
from transom.formats.bodies import Body, read_document, read_request
from transom.ops.registry import KERNELS

ENCODERS = {"json": lambda value: json.dumps(value).encode(), "msgpack": msgspec.msgpack.encode}
WINDOW = 48


def decoded(encoded):
    return read_document(Body.of(memoryview(encoded)), Allowance())


def request(kernel, encoded):
    return read_request(KERNELS[kernel], Body.of(memoryview(encoded)), [], Allowance()).request


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | LongList):
        return list(map(plain, value))
    return type(value), value


def random_value(draw, depth):
    kind = draw.randrange(6 if depth else 3)
    if kind == 0:
        return draw.choice([0, -1, 200, -(2**40), 0.5, 1e300, True, None])
    if kind == 1:
        return "".join(draw.choices('a,"\\[]{}: \né\U0001f600', k=draw.choice([0, 3, 70])))
    if kind == 2:
        return np.full(draw.choice([(0,), (40,), (9, 3), (2, 30), (20, 0)]), 300).tolist()
    members = [random_value(draw, depth - 1) for _ in range(draw.randrange(6))]
    return members if kind == 3 else {f'k"{i},': each for i, each in enumerate(members)}


def outcome(encoded):
    try:
        return repr(plain(decoded(encoded)))
    except Error:
        return "refused"


@pytest.mark.parametrize("form", ENCODERS)
def test_steps_change_no_value_and_no_verdict(form, monkeypatch):
    draw, bodies = random.Random(0), []
    for _ in range(60):
        document = {"inputs": [random_value(draw, 3) for _ in range(3)]}
        spaced = json.dumps(document, indent=draw.choice([None, 1, 30]), ensure_ascii=False)
        bodies.append(body := spaced.encode() if form == "json" else ENCODERS[form](document))
        for at in draw.choices(range(12, len(body) + 1), k=8) if len(body) > 12 else ():
            stray = draw.choice([b"", b",", b"]", b"}", b'"', b"\\", b"1", b"\x91"])
            bodies += body[:at], body[:at] + stray + body[at + draw.randrange(2) :]
    whole = list(map(outcome, bodies))
    for module, name in ((json_steps, "_WINDOW"), (msgpack, "WINDOW_BYTES")):
        monkeypatch.setattr(module, name, WINDOW)
        monkeypatch.setattr(module, "WHOLE_BYTES", 0)
    monkeypatch.setattr(msgpack_steps, "WINDOW_BYTES", WINDOW)
    for body, expected in zip(bodies, whole, strict=True):
        assert outcome(body) == expected, body
    assert 0.2 < whole.count("refused") / len(whole) < 0.9


@pytest.mark.parametrize("form", ENCODERS)
@pytest.mark.parametrize("shape", [(700_000,), (200_000, 3), (3, 200_000), (300, 700, 3)])
def test_a_long_list_comes_in_steps_and_gives_the_collector_little_to_walk(form, shape):
    values = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    body = ENCODERS[form]({"inputs": {"a": {"dtype": "u8", "data": values.tolist()}, "b": 1}})
    assert np.array_equal(request("add", body).inputs["a"].numpy(), values)

    def walked():
        for _ in shape:  # a pass lets go of one level of tuples
            gc.collect()
        return sum(len(each) for each in gc.get_objects() if type(each) in (list, tuple))

    before, steps = walked(), []
    token = CHECKPOINT.set(lambda: steps.append(None))
    try:
        document = decoded(body)
    finally:
        CHECKPOINT.reset(token)
    assert len(steps) > len(body) // (64 << 10)
    assert walked() - before < values.size // 20
    assert len(document["inputs"]["a"]["data"]) == shape[0]


@pytest.mark.parametrize("form", ENCODERS)
def test_a_long_list_serves_wherever_a_list_does(form):
    count, encode = 100_000, ENCODERS[form]
    scales = (np.arange(count, dtype=np.float32) + 0.5).tolist()
    x = {"dtype": "qsymm8_per_channel", "axis": 0, "scale": scales, "data": [1] * count}
    assert list(request("dequantize", encode({"inputs": {"x": x}})).inputs["x"].scale) == scales
    listed = request("concatenate", encode({"inputs": {"tensors": [scales[:1000]] * 100}}))
    assert [each.shape for each in listed.inputs["tensors"]] == [(1000,)] * 100
    odd = request("add", encode({"inputs": {"a": ["nan", *scales], "b": 1}})).inputs["a"]
    assert np.isnan(odd.numpy()).tolist() == [True] + [False] * count
    for data, cause in (([*scales, None], "null"), ([scales, scales[1:]], "ragged")):
        with pytest.raises(InvalidTensorError, match=cause):
            request("add", encode({"inputs": {"a": data, "b": 1}}))


def test_a_key_is_found_twice_across_steps():
    numbers = b"[%s0]" % (b"0," * 300_000)
    with pytest.raises(Error, match="'a' is given twice"):
        decoded(b'{"a": %s, "a": 1}' % numbers)


def test_a_pause_of_the_collector_never_outlasts_two_threads(monkeypatch):
    other = lists.collector_paused()

    def ask_as_the_other_ends():
        answer = is_enabled()
        other.__exit__(None, None, None)
        return answer

    is_enabled, _ = gc.isenabled, other.__enter__()
    monkeypatch.setattr(gc, "isenabled", ask_as_the_other_ends)
    try:
        with lists.collector_paused():
            pass
        assert is_enabled()
    finally:
        gc.enable()
