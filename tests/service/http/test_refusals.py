"""Bad input gets a 4xx that names the cause and the way out, the same from validate and run."""

import gzip
import io
import json
import pickle
import random
import zipfile
import zlib

import msgspec
import numpy as np
import pytest

from support.wire import ADD, fields, npy, npz, packed, problem

A = np.arange(6, dtype=np.uint8).reshape(2, 3)
FLOATS = A.astype(np.float32)
GOOD = packed(a=A, b=A)
LARGE = np.zeros(100_000, np.uint8)


def with_a(**changes):
    return packed(a=fields(A, **changes), b=A)


def listing(data, **more):
    return json.dumps({"inputs": {"a": {"data": data, **more}, "b": 1}})


def spliced(raw, b=A):
    """A request in which a's data is these msgpack bytes."""
    return packed(a=fields(A, data=msgspec.Raw(raw)), b=b)


def zipped(count, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for index in range(count):
            archive.writestr(f"arr_{index}.npy", npy(A) if count < 9 else b"")
    return file.getvalue()


def form(*parts):
    head = b'--x\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n'
    named = [(n, b'; filename="f"' if len(content) > 9 else b"", content) for n, content in parts]
    return b"".join(head % (n, file) + content + b"\r\n" for n, file, content in named) + b"--x--"


def headers_for(body):
    is_form = body[:3] == b"--x"
    return {"content-type": "multipart/form-data; boundary=x"} if is_form else {}


def retyped(old, new):
    return npy(A).replace(old, new.ljust(len(old)))


PICKLED = {b"nd": True, b"type": "|O", b"kind": b"O", b"shape": [1], b"data": pickle.dumps(1)}
COLUMN, ROW = np.zeros((65536, 1), np.uint8), np.zeros((1, 65536), np.uint8)

# Each is a body, a query string, the problem's code, and words that it has to say.
REFUSALS = {
    "empty": (b"", "", "malformed_body", "empty"),
    "an image": (b"GIF89a", "", "malformed_body", "save the picture as JPEG"),
    "a file's name": (b"a.npy", "", "malformed_body", "--data-binary @FILE"),
    "unlabelled gzip": (gzip.compress(GOOD), "", "malformed_body", "Content-Encoding"),
    "truncated msgpack": (GOOD[:-3], "", "malformed_body", "truncated", "--data-binary"),
    "truncated large msgpack": (packed(a=LARGE, b=A)[:-9], "", "malformed_body", "truncated"),
    "two msgpack values": (GOOD + GOOD, "", "malformed_body", "exactly one"),
    "truncated json": (listing([1])[:-1], "", "malformed_body", "line 1"),
    "truncated npy": (npy(A)[:-1], "", "malformed_body", "5 bytes", "takes 6"),
    "npy cut at a zero": (npy(A)[:7], "", "malformed_body", "--data-binary"),
    "overlong npy": (npy(A) + b"x", "", "malformed_body", "too long"),
    "truncated npz": (npz(A, A)[:-30], "", "malformed_body", "truncated"),
    "damaged npz": (npz(A, A).replace(A.tobytes(), b"xxxxxx"), "", "malformed_body", "CRC"),
    "bzip2 npz": (zipped(2, zipfile.ZIP_BZIP2), "", "malformed_body", "deflate"),
    "truncated form": (form((b"a", npy(A)))[:-5], "", "malformed_body", "truncated"),
    "form without its boundary": (b"--y\r\n", "", "malformed_body", "boundary", "curl -F"),
    "form with no npy": (form((b"a", b"1,2,3\n4,5,6")), "", "malformed_body", "a: ", "numpy.save"),
    "code as a header": (retyped(b"False", b"id(1)"), "", "malformed_body", "header"),
    "huge header": (b"\x93NUMPY\2\0\xff\xff\xff\xff", "", "malformed_body", "10,000"),
    "nested json": ('{"inputs":' + "[" * 10**5 + "]" * 10**5 + "}", "", "malformed_body", "nested"),
    "nested msgpack": (spliced(b"\x91" * 5000 + b"\1"), "", "malformed_body", "nested"),
    "nested maps": (spliced(b"\x81\xa1k" * 5000 + b"\1"), "", "malformed_body", "nested"),
    "a list that lies": (spliced(b"\xdd\xff\xff\xff\xff"), "", "malformed_body", "truncated"),
    "bytes in a str": (spliced(b"\xa2\xff\xfe"), "", "malformed_body", "use bin"),
    "ascii in a str": (with_a(data="abcdef"), "", "malformed_body", "use bin"),
    "a long str": (with_a(data="a" * 70_000), "", "malformed_body", "use bin"),
    "undefined": (spliced(b"\xd4\0\0", LARGE), "", "malformed_body", "ext type 0", "undefined"),
    "records": (b"\xd4\x72\x40\x91\xa1a\1", "", "malformed_body", "0x72", "useRecords"),
    "struct as array": (b"\x92\x80\x80", "", "malformed_body", "to_vec_named", "serde_bytes"),
    "tensor as array": (packed(a=["u8", [1], b"x"], b=A), "", "invalid_tensor", "to_vec_named"),
    "bytes as ints": (
        listing([0] * 8, dtype="f32", shape=[2]),
        "",
        "invalid_tensor",
        "serde_bytes",
    ),
    "ArrayBuffer": (with_a(data={}), "", "invalid_tensor", "Uint8Array"),
    "pickled npy": (npy(np.array([{}]), allow_pickle=True), "", "invalid_tensor", "unpickled"),
    "pickled msgpack": (packed(a=PICKLED, b=A), "", "invalid_tensor", "unpickled"),
    "bfloat16": (retyped(b"|u1", b"<V2"), "", "invalid_tensor", "bfloat16"),
    "complex": (npy(A.astype(complex)), "", "invalid_tensor", "<c16"),
    "short data": (with_a(data=b"12345"), "", "invalid_tensor", "a: ", "5 bytes", "takes 6"),
    "overflowing shape": (with_a(shape=[2**32] * 2, data=b""), "", "invalid_tensor", "2^56"),
    "negative size": (with_a(shape=[-1, 2]), "", "invalid_tensor", "-1"),
    "boolean size": (with_a(shape=[True], data=b"x"), "", "invalid_tensor", "True"),
    "open size": (with_a(shape=[None, 3]), "", "invalid_tensor", "every dimension"),
    "no shape": (with_a(shape=None), "", "invalid_tensor", "needs a shape"),
    "rank 9": (listing([[[[[[[[[1]]]]]]]]]), "", "invalid_tensor", "8"),
    "i8": (with_a(dtype="i8"), "", "invalid_tensor", "ambiguous", "s8"),
    "negative stride": (with_a(strides=[-3, 1]), "", "invalid_tensor", "not negative"),
    "stride past the end": (with_a(strides=[4, 1]), "", "invalid_tensor", "reach 7"),
    "ragged": (listing([[1, 2], [3]]), "", "invalid_tensor", "ragged"),
    "null value": (listing([1.5, None]), "", "invalid_tensor", "null", '"NaN"'),
    "quoted number": (listing(["1"]), "", "invalid_tensor", "without quotes"),
    "not base64": (listing("1,2", dtype="u8", shape=[2]), "", "invalid_tensor", "base64"),
    "other nesting": (listing([[1, 2]], shape=[2, 1]), "", "invalid_tensor", "[1, 2]"),
    "too large": (listing([1, 256], dtype="u8"), "", "invalid_tensor", "256", "[1]"),
    "fraction": (listing([1.5], dtype="s32"), "", "invalid_tensor", "1.5"),
    "past 64 bits": (listing([2**70]), "", "invalid_tensor", str(2**70)),
    "past 32 bits": (listing([2**40]), "out=s32", "unsupported_types", str(2**40)),
    "floats as quantized": (
        npz(FLOATS, A),
        "a.dtype=qasymm8&a.scale=1",
        "invalid_tensor",
        "quantize",
    ),
    "no scale": (with_a(dtype="qasymm8"), "", "invalid_tensor", "needs a scale"),
    "zero scale": (with_a(dtype="qasymm8", scale=0), "", "invalid_tensor", "positive"),
    "NaN scale": (with_a(dtype="qasymm8"), "a.scale=nan", "invalid_tensor", "positive"),
    "ref and data": (GOOD, "a.ref=" + "0" * 64, "invalid_tensor", "ref alone"),
    "a path as a ref": (npy(A), "b.ref=../../x", "unknown_ref", "64 hex digits"),
    "unknown ref": (npy(A), "b.ref=" + "0" * 64, "unknown_ref"),
    "one of two inputs": (npy(A), "", "invalid_params", "b is missing", "multipart"),
    "three of two inputs": (npz(A, A, A), "", "invalid_params", "takes a, b"),
    "a gap in arr_N": (npz(A, arr_2=A), "", "invalid_params", "arr_0"),
    "a file twice": (form((b"a", npy(A)), (b"a", npy(A))), "", "invalid_params", "twice"),
    "a key twice": ('{"inputs": {"a": 1, "a": 2, "b": 3}}', "", "invalid_params", "twice"),
    "a param twice": (GOOD, "policy=wrap&policy=saturate", "invalid_params", "twice"),
    "a field twice": (GOOD, "a.dtype=s16", "invalid_params", "a.dtype", "twice"),
    "a bad choice": (GOOD, "policy=warp", "invalid_params", "'wrap'"),
    "too many windows": (GOOD, "windows=1000000000", "invalid_params", "4096"),
    "misspelt key": (GOOD, "polcy=wrap", "unknown_field", "'policy'"),
    "misspelt field": (with_a(zeroPoint=1), "", "unknown_field", "'zero_point'"),
    "misspelt input": (npz(a=A, bb=A), "", "unknown_field", "'b'"),
    "misspelt section": ('{"input": {}}', "", "unknown_field", "'inputs'"),
    "misplaced param": (packed({"policy": "wrap"}, a=A, b=A), "", "unknown_field", "under params"),
    "a form without @": (form((b"a", b"a.npy")), "", "unknown_field", "NAME=@FILE"),
    "a lone surrogate": ('{"inputs": {"\\ud800": 1}}', "", "unknown_field", "ud800"),
    "types": (packed(a=FLOATS, b=A), "", "unsupported_types", "(f32, u8)", "cast b to f32"),
    "shapes": (packed(a=A, b=A.T), "", "incompatible_shapes", "[2, 3]", "[3, 2]"),
    "no such device": (GOOD, "device=cpu:9", "unsupported_backend", "cpu:9"),
    "a huge result": (packed(a=COLUMN, b=ROW), "", "output_too_large", "4,294,967,296"),
    "one byte as a huge tensor": (with_a(shape=[2**40], strides=[0]), "", "body_too_large"),
    "many members": (zipped(3000), "", "body_too_large", "2,048"),
    "a huge directory": (zipped(20_000), "", "body_too_large", "2,048"),
    "many parts": (form(*[(b"policy", b"wrap")] * 3000), "", "body_too_large", "2,048"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_run_and_validate_refuse_in_the_same_words(server, name):
    body, query, code, *words = REFUSALS[name]
    sent = {"content": body, "headers": headers_for(body)}
    refusal = problem(server.http.post(f"{ADD}?{query}", **sent), code, *words)
    verdict = server.http.post(f"/v1/kernels/add/validate?{query}", **sent)
    if code in ("malformed_body", "body_too_large"):
        assert problem(verdict, code) == refusal
    else:
        assert (verdict.status_code, verdict.json()) == (200, {"valid": False, "error": refusal})
    assert server.http.post(ADD, content=GOOD).status_code == 200


@pytest.mark.parametrize(
    ("headers", "code", "word"),
    [
        ({"content-type": "image/gif"}, "unsupported_encoding", "save the picture as JPEG"),
        ({"content-type": "text/csv"}, "unsupported_encoding", "application/x-npy"),
        ({"content-type": "application/json"}, "malformed_body", "look like application/msgpack"),
        ({"content-type": "multipart/form-data"}, "malformed_body", "boundary"),
        ({"content-encoding": "br"}, "unsupported_encoding", "gzip"),
        ({"content-encoding": "gzip"}, "malformed_body", "compress"),
        ({"accept": "text/html"}, "not_acceptable", "application/msgpack"),
    ],
)
def test_wrong_headers_are_named(server, headers, code, word):
    problem(server.http.post(ADD, content=GOOD, headers=headers), code, word)


def test_deflate_needs_its_header(server):
    bare, headers = zlib.compress(GOOD, wbits=-15), {"content-encoding": "deflate"}
    problem(server.http.post(ADD, content=bare, headers=headers), "malformed_body", "its header")


def test_wrong_paths_and_methods_are_problems_too(server):
    problem(server.http.post("/v1/kernels/ad/run", content=GOOD), "unknown_kernel", "'add'")
    problem(server.http.get("/v1/kernels/gemlowp"), "unknown_kernel", "'gemmlowp'")
    problem(server.http.get("/v1/device"), "not_found", "/v1/devices")
    problem(server.http.post(f"{ADD}/", content=GOOD), "not_found", "/v1/kernels/{name}/run")
    problem(server.http.get("/docs/oauth2-redirect"), "not_found")
    reply = server.http.get(ADD)
    problem(reply, "method_not_allowed", "POST")
    assert reply.headers["allow"] == "POST"


def test_a_spec_validates_but_does_not_run(server):
    spec = {"dtype": "u8", "shape": [2, 3]}
    problem(server.http.post(ADD, content=packed(a=spec, b=A)), "invalid_tensor", "no data")


def test_a_variadic_input_has_no_gaps_and_a_limit(server):
    path = "/v1/kernels/concatenate/run?axis=0"
    problem(server.http.post(f"{path}&tensors.5.scale=1", content=npz(A)), "invalid_params", "gaps")
    many = packed(tensors=[fields(A)] * 1025)
    problem(server.http.post(path, content=many), "invalid_params", "1024")


def test_damaged_bodies_never_give_a_500(server):
    draw = random.Random(0)
    seeds = [GOOD, listing([[1.5]]).encode(), npy(A), npz(A, A, save=np.savez_compressed)]
    seeds += [form((b"a", npy(A)), (b"b", npy(A))), packed(a=PICKLED, b=LARGE[:9000])]
    for _ in range(400):
        body = bytearray(draw.choice(seeds))
        for _ in range(draw.randint(1, 3)):
            position = draw.randrange(min(len(body), 400))
            body[position : position + draw.choice((0, 1, 1, 1, 2))] = draw.randbytes(1)
        reply = server.http.post(ADD, content=bytes(body), headers=headers_for(body))
        assert reply.status_code < 500, body
