"""Every way in which callers write the same request gives the same result."""

import base64
import gzip
import io
import json
import struct
import zipfile
import zlib

import msgpack
import msgpack_numpy
import msgspec
import numpy as np
import pytest

from support.wire import ADD, assert_same, fields, npy, npz, output, packed

A = np.array([[1, -2, 300], [4, 5, -600]], np.int16)
B = np.array([[10, 20, 30], [40, 50, 60]], np.int16)
LISTED = {"inputs": {k: {"dtype": "s16", "data": v.tolist()} for k, v in {"a": A, "b": B}.items()}}
TEXT = json.dumps(LISTED, indent=1)
CONCATENATE = "/v1/kernels/concatenate/run"


def with_a(a):
    return json.dumps({"inputs": {**LISTED["inputs"], "a": a}})


def handwritten(header, data, version=1, align=1):
    lead = b"\x93NUMPY" + bytes([version, 0])
    text = header.encode() + b" " * (-(len(header) + 11) % align) + b"\n"
    return lead + struct.pack("<H" if version == 1 else "<I", len(text)) + text + data


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def numpy_packed(document):
    return msgpack.packb(document, default=msgpack_numpy.encode)


def form(boundary=b"x", lead=b"", quote=b'"'):
    parts = [
        b"--%s\r\ncontent-disposition: form-data; name=%s\r\n\r\n%s\r\n"
        % (boundary, quote + name + quote, npy(array))
        for name, array in ((b"a", A), (b"b", B))
    ]
    return lead + b"".join(parts) + b"--%s--" % boundary


BASE64 = base64.b64encode(A.tobytes()).decode()
PADDED = np.pad(A, ((0, 0), (0, 2)), constant_values=77).tobytes()[:-4]
BODIES = {
    "msgpack": packed(a=A, b=B),
    "msgpack lists": msgspec.msgpack.encode(LISTED),
    "whole floats": packed(a=fields(A, shape=[2.0, 3.0]), b=B),
    "nils": packed({"params": None, "outputs": {"out": None}}, a=fields(A, scale=None), b=B),
    "empty sections as lists": packed({"params": [], "options": []}, a=A, b=B),
    "capitals": msgspec.msgpack.encode(
        {"Inputs": {"A": {k.title(): v for k, v in fields(A, dtype="S16").items()}, "B": fields(B)}}
    ),
    "stray spaces": packed({"params": {"policy": " Wrap "}}, a=fields(A, dtype="s16 "), b=B),
    "numpy's type name": packed(a=fields(A, dtype="int16"), b=fields(B, dtype="<i2")),
    "big-endian code": packed(a=fields(A, dtype=">i2", data=A.byteswap().tobytes()), b=B),
    "padded rows": packed(a=fields(A, data=PADDED, strides=[10, 2]), b=B),
    "msgpack-numpy": numpy_packed({"inputs": {"a": A, "b": np.asfortranarray(B)}}),
    "msgpack-numpy as data": numpy_packed(
        {"inputs": {"a": {"data": A, "shape": np.array(A.shape)}, "b": B}}
    ),
    "msgpack-numpy scalars": numpy_packed(
        {"inputs": {"a": A, "b": {"dtype": "s16", "data": [list(row) for row in B]}}}
        | {"options": {"windows": np.int64(2)}}
    ),
    "json": TEXT,
    "json flat": with_a({"dtype": "s16", "shape": [2, 3], "data": A.ravel().tolist()}),
    "json whole floats": with_a({"dtype": "s16", "data": A.astype(float).tolist()}),
    "base64": with_a({"dtype": "s16", "shape": [2, 3], "data": BASE64}),
    "base64 in lines": with_a(fields(A, data=f"{BASE64[:8]}\n{BASE64[8:]}\n")),
    "base64 for URLs": with_a(fields(A, data=BASE64.replace("/", "_").replace("+", "-"))),
    "json with a BOM": TEXT.encode("utf-8-sig"),
    "json with CRLF": "\r\n" + TEXT.replace("\n", "\r\n"),
    "json in UTF-16": TEXT.encode("utf-16"),
    "npz by name": npz(b=B, a=A),
    "npz in order": npz(A, B),
    "npz by both": npz(B, a=A),
    "npz compressed": npz(A, B, save=np.savez_compressed),
    "npz from macOS": zipped({"a.npy": npy(A), "__MACOSX/._a.npy": "x", "b.npy": npy(B)}),
}


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded"])
@pytest.mark.parametrize("name", BODIES)
def test_a_body_is_recognised_and_read(server, name, content_type):
    headers = {"content-type": content_type} if content_type else {}
    assert_same(output(server.http.post(ADD, content=BODIES[name], headers=headers)), A + B)


@pytest.mark.parametrize(("boundary", "lead", "quote"), [("x", b"", b'"'), ("--a:b", b"\r\n", b"")])
def test_a_form_is_read_by_its_declared_boundary(server, boundary, lead, quote):
    headers = {"content-type": f'multipart/form-data; boundary="{boundary}"'}
    body = form(boundary.encode(), lead, quote)
    assert_same(output(server.http.post(ADD, content=body, headers=headers)), A + B)


HEADER = "{'descr': '<i2', 'fortran_order': False, 'shape': (2, 3), }"
FILES = {
    "version 2": npy(A, version=(2, 0)),
    "version 3": npy(A, version=(3, 0)),
    "fortran order": npy(np.asfortranarray(A)),
    "big-endian": npy(A.astype(">i2")),
    "padded to 16": handwritten(HEADER, A.tobytes(), align=16),
    "unaligned": handwritten(HEADER + " ", A.tobytes(), version=2),
    "trailing comma": handwritten(HEADER.replace("3)", "3, )"), A.tobytes()),
    "python 2": handwritten(HEADER.replace("2, 3", "2L, 3L"), A.tobytes()),
    "own spacing": handwritten(
        '{ "shape":(2,3),"descr":"<i2","fortran_order":False }', A.tobytes()
    ),
}


@pytest.mark.filterwarnings("ignore:.*created on Python 2")
@pytest.mark.parametrize("name", FILES)
def test_an_npy_file_is_read(server, name):
    assert_same(output(server.http.post(ADD, files={"a": FILES[name], "b": npy(B)})), A + B)


def test_one_byte_types_may_have_a_byte_order(server):
    file = handwritten(HEADER.replace("<i2", "<u1"), bytes(range(6)))
    reply = server.http.post("/v1/kernels/reduce/run?op=max&axis=all", content=file)
    assert output(reply).ravel().tolist() == [5]


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("GZIP", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
        ("deflate", zlib.compress),
    ],
)
@pytest.mark.parametrize("size", [3, 1 << 20])
def test_a_compressed_body_is_inflated(server, encoding, compress, size):
    a = np.resize(A, size)
    body = compress(packed(a=a, b=a))
    reply = server.http.post(ADD, content=body, headers={"content-encoding": encoding})
    assert_same(output(reply), a + a)


@pytest.mark.parametrize("size", [100, 5_000, 300_001])
def test_every_size_of_body_is_read_alike(server, size):
    a, b = np.random.default_rng(size).random((2, size), np.float32)
    body = packed(a=a, b=b)
    mixed_keys = {**msgpack_numpy.encode(a), "dtype": "f32"}
    listed = {"dtype": "f32", "data": a.tolist()}
    encoded = fields(b, data=base64.b64encode(b).decode())
    for arguments in (
        {"content": body},
        {"content": iter([body[:77], body[77:]])},
        {"content": numpy_packed({"inputs": {"a": mixed_keys, "b": b}})},
        {"content": packed(a=listed, b=b)},
        {"json": {"inputs": {"a": listed, "b": encoded}}},
        {"content": npz(a, b)},
        {"files": {"a": npy(a), "b": npy(b)}},
    ):
        assert_same(output(server.http.post(ADD, **arguments)), a + b)


@pytest.mark.parametrize(
    ("array", "query", "storage", "note"),
    [
        (A.astype(np.float64), "?out=f32", np.float32, "float64 rounded to f32"),
        (A.astype(np.int64), "?out=s32", np.int32, "int64 converted to s32"),
        (A > 0, "", np.uint8, "bool converted to u8"),
        (A.astype(np.int64), "?a.dtype=s16&b.dtype=s16", np.int16, "int64 converted to s16"),
    ],
)
def test_conversions_are_made_and_noted(server, array, query, storage, note):
    listed = {"inputs": {"a": array.tolist(), "b": {"data": array.tolist()}}}
    reply = server.http.post(ADD + query, content=npz(array, array))
    assert_same(output(reply), array.astype(storage) * 2)
    assert json.loads(reply.headers["transom-info"])["notes"] == [f"a: {note}", f"b: {note}"]
    assert_same(output(server.http.post(ADD + query, json=listed)), array.astype(storage) * 2)


def test_non_finite_values_go_both_ways_in_json(server):
    body = '{"inputs": {"a": ["NaN", "Infinity", "-Infinity", NaN, -Infinity, 1], "b": 0.5}}'
    data = server.http.post(ADD, content=body).json()["outputs"]["out"]["data"]
    assert data == ["NaN", "Infinity", "-Infinity", "NaN", "-Infinity", 1.5]


def test_large_integers_in_lists_keep_every_digit(server):
    refused = server.http.post(
        "/v1/kernels/add/run?a.dtype=s64&out=s32", json={"inputs": {"a": [2**62 + 1, 1.0], "b": 1}}
    )
    assert str(2**62 + 1) in refused.json()["detail"]


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1,) * 8])
@pytest.mark.parametrize("accept", ["msgpack", "json", "x-npy", "x-npz"])
def test_scalars_and_empty_tensors_pass_through(server, shape, accept):
    a = np.ones(shape, np.float32)
    nils = fields(a, shape=list(shape) or None, data=a.tobytes() or None)  # as Go writes them
    for body in (packed(a=nils, b=a), npz(a, a)):
        reply = server.http.post(ADD, content=body, headers={"accept": f"application/{accept}"})
        assert_same(output(reply), a + a)


def test_the_query_string_carries_params_options_and_fields(server):
    stored = npy(np.array([130, 140], np.uint8))
    quantization = "dtype=qasymm8&{0}.scale=0.5&{0}.zero_point=128"
    query = "&".join(f"{name}.{quantization.format(name)}" for name in "ab")
    query += "&Out.Scale=1e+0&out.zero_point=3&BACKEND=reference&backend=reference"
    reply = server.http.post(f"{ADD}?{query}", files={"a": stored, "b": stored})
    assert output(reply).tolist() == [5, 15]
    spec = {"dtype": "qasymm8", "shape": [2], "scale": 1.0, "zero_point": 3}
    assert json.loads(reply.headers["transom-output"]) == spec
    assert json.loads(reply.headers["transom-info"])["backend"] == "reference"


def test_a_value_may_be_given_twice_in_different_spellings(server):
    a = fields(np.array([200], np.uint8), dtype="qasymm8", scale=float(np.float32(0.1)))
    body = packed({"params": {"policy": "saturate"}}, a=a, b=a)
    query = "?policy=SATURATE&a.scale=0.1&a.shape=1&a.dtype=QASYMM8&out.scale=0.2"
    assert output(server.http.post(ADD + query, content=body)).tolist() == [200]


@pytest.mark.parametrize("widths", ["[[1,0],[0,2]]", "%5B%5B1,+0%5D,%20%5B0,2%5D%5D"])
def test_a_list_in_the_query_string_may_be_json(server, widths):
    reply = server.http.post(f"/v1/kernels/pad/run?widths={widths}", content=npy(A))
    assert_same(output(reply), np.pad(A, [[1, 0], [0, 2]]))


def test_a_form_may_carry_params_as_text(server):
    full = npy(np.array([200], np.uint8))
    reply = server.http.post(ADD, files={"a": full, "b": full}, data={"policy": "wrap"})
    assert output(reply).tolist() == [144]


def test_a_variadic_input_keeps_its_order(server):
    arrays = [np.full(1, index, np.int16) for index in range(12)]
    for arguments in (
        {"content": npz(*arrays)},
        {"content": npz(**{f"tensors.{i}": arrays[i] for i in reversed(range(12))})},
        {"files": [("tensors", npy(array)) for array in arrays]},
        {"files": [("tensors[]", npy(array)) for array in arrays]},
        {"content": packed(tensors=[fields(array) for array in arrays])},
    ):
        reply = server.http.post(f"{CONCATENATE}?axis=0", **arguments)
        assert output(reply).tolist() == list(range(12))


def test_fields_may_name_one_tensor_of_a_variadic_input_or_all(server):
    files = [("tensors", npy(np.array([10], np.uint8)))] * 2
    query = "?axis=0&tensors.dtype=qasymm8&tensors.0.scale=1&tensors.1.scale=2&out.scale=1"
    assert output(server.http.post(CONCATENATE + query, files=files)).tolist() == [10, 20]
