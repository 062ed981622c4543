"""What a body would cost to decode is known, and refused, before any of it is decoded."""

import itertools
import tracemalloc

import msgspec
import numpy as np
import pytest

from support.wire import ADD, assert_same, output, packed, problem
from transom.errors import BodyTooLargeError
from transom.formats import json, msgpack_census
from transom.formats.allowance import Allowance

MIB = 1 << 20
INFER = "/v2/models/add/infer"


def packed_list(count, item):
    data = msgspec.Raw(b"\xdd" + count.to_bytes(4) + item * count)
    return packed(a={"data": data}, b=1)


def json_list(count, item):
    return b'{"inputs": {"b": 1, "a": [%s]}}' % b",".join([item] * count)


@pytest.mark.parametrize(
    ("path", "write", "item"),
    [
        (ADD, packed_list, b"\x90"),
        (ADD, packed_list, b"\x80"),
        (ADD, packed_list, b"\x91\x01"),
        (ADD, json_list, b"[]"),
        (ADD, json_list, b"{}"),
        (INFER, json_list, b"[]"),
        ("/v1/tensors", packed_list, b"\x90"),
        ("/v1/graphs", packed_list, b"\x90"),
    ],
)
def test_millions_of_lists_are_refused(server, path, write, item):
    reply = server.http.post(path, content=write(2_100_000, item))
    assert reply.status_code == 413
    assert "more than 2,097,152 lists and maps" in reply.text


@pytest.mark.parametrize("item", [b"\x90", b"\x01", b"\xc4\x00", b"\xd9\x01x"])
def test_a_refused_body_becomes_no_objects(item):
    body = memoryview(packed_list(MIB, item))
    tracemalloc.start()
    try:
        with pytest.raises(BodyTooLargeError):
            msgpack_census.admit(body, Allowance(list_bytes=64 << 10))
        assert tracemalloc.get_traced_memory()[1] < len(body)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("value", [0x90, 0x9090, -0x6F70, 0x90909090, 1.7e-229, "\u0410" * 15])
def test_values_that_look_like_lists_do_not_count_as_lists(value):
    body = memoryview(msgspec.msgpack.encode([[value] * 9] * 3000))
    msgpack_census.admit(body, Allowance(list_bytes=len(body) + 64))


def test_the_census_keeps_its_place_after_every_kind_of_value():
    values = [None, True, -1, -100, 200, 2**15, 2**31, 2**63, 0.5, {}, [[]] * 16, [0] * 70_000]
    for size in (0, 1, 2, 4, 8, 16, 31, 200, 300, 70_000):
        values += "x" * size, b"\xc6" * size, msgspec.msgpack.Ext(1, b"\xc6" * size)
    start = msgspec.msgpack.encode(values) + b"\xca\xc6\xc6\xc6\xc6"
    msgpack_census.admit(memoryview(start), Allowance(list_bytes=MIB))
    with pytest.raises(BodyTooLargeError, match="lists and maps"):
        msgpack_census.admit(memoryview(start + b"\x90" * (MIB // 8)), Allowance(list_bytes=MIB))


def test_keys_with_equal_hashes_are_never_put_in_a_dict(server):
    keys = itertools.product((-1, -2), repeat=15)  # Python hashes -1 as it does -2
    pairs = b"".join(msgspec.msgpack.encode(key) + b"\0" for key in keys)
    colliding = msgspec.Raw(b"\xdf" + (1 << 15).to_bytes(4) + pairs)
    for a in (colliding, [[1], colliding], [[[colliding]]]):
        problem(server.http.post(ADD, content=packed(a=a, b=1)), "malformed_body", "as a key")


@pytest.mark.parametrize("encode", [json.encode, msgspec.msgpack.encode])
def test_an_image_may_be_nested_lists(server, encode):
    image = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)
    inputs = {"a": {"dtype": "u8", "data": image.tolist()}, "b": {"dtype": "u8", "data": 0}}
    assert_same(output(server.http.post(ADD, content=encode({"inputs": inputs}))), image)


def test_a_large_msgpack_numpy_array_may_have_our_fields_too(server):
    values = np.arange(100_000).astype(np.uint8)
    array = {b"nd": True, b"type": "|u1", b"shape": [len(values)], b"data": values.tobytes()}
    a = {**array, "dtype": "qasymm8", "scale": 0.5}
    reply = server.http.post("/v1/kernels/dequantize/run", content=packed(x=a))
    assert_same(output(reply), values * np.float32(0.5))


@pytest.mark.parametrize("ending", ["", "\U0001f600", "\\ud83d\\ude00", "\\u002b"])
def test_long_json_strings_take_no_more_than_was_reserved(ending):
    class Counting(Allowance):
        reserved = 0

        def reserve(self, nbytes):
            self.reserved += nbytes

    strings = ",".join([f'"{"A" * 3 * MIB}{ending}"'] * 3)
    body, allowance = memoryview(f"[{strings}]".encode()), Counting()
    tracemalloc.start()
    try:
        json.decode(body, allowance)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.5 < peak / allowance.reserved < 1.2
