"""/v1/tensors, and refs in requests."""

import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest

import transom
from support.server import serving
from support.stored import add_stored, refusal_of, store, values_of
from support.wire import npy, npz
from transom import Tensor
from transom.core.ids import tensor_id
from transom.formats import msgpack
from transom_service.store.directory import DirectoryBucket

VALUES = np.array([[1, -2, 3], [4, 5, -6]], np.int8)
SCALES = [0.5, 0.25, 0.1]
WEIGHTS = Tensor(VALUES, "qsymm8_per_channel", SCALES, axis=1)
FIELDS = {"dtype": "qsymm8_per_channel", "shape": [2, 3], "scale": SCALES, "axis": -1}
QUERY = "?dtype=qsymm8_per_channel&scale=0.5,0.25,0.1&axis=1"


def test_every_way_to_send_a_tensor_gives_its_id(server):
    padded = np.pad(VALUES, [(0, 0), (0, 2)]).tobytes()
    uploads = [
        ("", {"json": {**FIELDS, "data": VALUES.tolist()}}),
        ("", {"content": msgspec.msgpack.encode({**FIELDS, "data": VALUES.tobytes()})}),
        ("", {"content": msgspec.msgpack.encode({**FIELDS, "data": padded, "strides": [5, 1]})}),
        (QUERY, {"content": npy(VALUES)}),
        (QUERY, {"content": npy(np.asfortranarray(VALUES.astype(">i8")))}),
        (QUERY, {"content": npz(arr_0=VALUES)}),
        (QUERY, {"content": npz(data=VALUES, scale=np.float32(SCALES))}),
        ("?axis=1", {"content": npz(data=VALUES, scale=np.array(SCALES))}),
        ("", {"files": {"data": npy(VALUES), "scale": npy(SCALES)}, "data": {"axis": "1"}}),
    ]
    for query, body in uploads:
        stored = server.http.post(f"/v1/tensors{query}", **body).json()
        assert (stored.get("id"), stored.get("spec")) == (
            tensor_id(WEIGHTS),
            WEIGHTS.spec.to_dict(),
        ), (query, stored)


def test_a_tensor_reads_back_in_every_format_as_it_can_be_uploaded(server):
    for tensor in (
        WEIGHTS,
        Tensor([3], "qasymm8", 0.1, 7),
        Tensor(np.nan),
        Tensor(np.zeros((0, 2))),
    ):
        server.http.post("/v1/tensors", content=msgpack.encode(tensor))
        path = f"/v1/tensors/{tensor_id(tensor)}"
        for accept in ("*/*", "application/msgpack", "application/x-npy", "application/x-npz"):
            reply = server.http.get(path, headers={"accept": accept})
            spec = json.loads(reply.headers.get("transom-output", "{}"))
            query = {k: v if k == "dtype" else json.dumps(v) for k, v in spec.items()}
            again = server.http.post("/v1/tensors", params=query, content=reply.content)
            assert again.json().get("id") == tensor_id(tensor), (accept, again.text)


def test_thousands_of_scales_stay_out_of_the_headers(server):
    scales = np.linspace(0.1, 1, 9000, dtype=np.float32)
    body = npz(data=np.zeros(9000, np.int8), scale=scales)
    stored = server.http.post("/v1/tensors?axis=0", content=body).json()["id"]
    reply = server.http.get(f"/v1/tensors/{stored}", headers={"accept": "application/x-npz"})
    assert "scale" not in json.loads(reply.headers["transom-output"])
    assert np.array_equal(np.load(io.BytesIO(reply.content))["scale"], scales)


def test_a_conversion_is_noted(server):
    stored = server.http.post("/v1/tensors", content=npy([0.1])).json()
    assert (stored["spec"]["dtype"], stored.get("notes")) == ("f64", None)
    stored = server.http.post("/v1/tensors?dtype=f32", content=npy([0.1])).json()
    assert stored["spec"]["dtype"] == "f32"
    assert "float64" in stored["notes"][0]


def test_bad_uploads_are_refused_and_store_nothing(tmp_path):
    with serving(store=str(tmp_path)) as server:
        for query, body, expected in [
            ("", b"", "malformed_body"),
            ("", npy(VALUES)[:-1], "malformed_body"),
            ("", b'{"dtype": "u8", "shape": [2]}', "invalid_tensor"),
            ("", b'{"ref": "%s"}' % (b"0" * 64), "invalid_tensor"),
            ("?dtype=qasymm8_signed", npy(VALUES), "invalid_tensor"),
            ("?dtype=u8", npy(VALUES), "invalid_tensor"),
            ("?scael=1", npy(VALUES), "unknown_field"),
            ("?data=1", npy(VALUES), "invalid_params"),
            ("?dtype=s8", b'{"dtype": "u8", "data": [1]}', "invalid_params"),
            ("", npz(data=VALUES, bias=VALUES), "unknown_field"),
            ("", npz(), "invalid_tensor"),
            ("", npz(data=VALUES, scale=SCALES), "invalid_tensor"),
        ]:
            reply = server.http.post(f"/v1/tensors{query}", content=body)
            assert refusal_of(reply)[1] == expected, (query, reply.text)
    assert not list(tmp_path.iterdir())


def test_a_ref_stands_wherever_a_tensor_does(server):
    one, two = store(server.http, [1, 2]), store(server.http, [30, 40])
    assert values_of(add_stored(server.http, two.upper(), [1, 1])) == [31, 41]
    listed = {"inputs": {"tensors": [{"ref": one}, {"dtype": "u8", "data": [9]}, {"ref": two}]}}
    reply = server.http.post("/v1/kernels/concatenate/run?axis=0", json=listed)
    assert reply.json()["outputs"]["out"]["data"] == [1, 2, 9, 30, 40]
    verdict = server.http.post("/v1/kernels/concatenate/validate?axis=0", json=listed).json()
    assert verdict["outputs"]["out"]["shape"] == [5]
    repeated = f"/v1/kernels/concatenate/run?tensors.ref={two}&tensors.ref={one}&tensors.ref={one}"
    reply = server.http.post(repeated, content=npy(np.array([9], np.uint8)))
    assert values_of(reply) == [30, 40, 1, 2, 1, 2, 9]


def test_every_missing_id_is_listed(server):
    here, gone = store(server.http, [1]), store(server.http, [2])
    assert values_of(add_stored(server.http, gone, [1])) == [3]
    assert server.http.delete(f"/v1/tensors/{gone}").status_code == 204
    body = {"inputs": {"tensors": [{"ref": each} for each in (gone, here, "0" * 64)]}}
    reply = server.http.post("/v1/kernels/concatenate/run", json=body)
    assert refusal_of(reply) == (404, "unknown_ref")
    assert reply.json()["missing"] == [gone, "0" * 64]
    verdict = server.http.post("/v1/kernels/concatenate/validate", json=body).json()
    assert verdict["error"] == reply.json()
    for method in ("GET", "DELETE"):
        assert refusal_of(server.http.request(method, f"/v1/tensors/{gone}")) == (
            404,
            "unknown_ref",
        )


@pytest.mark.parametrize("name", ["%2e%2e", "..%2f..%2fledger", "ledger", "%00", "%ff", "a" * 999])
def test_ids_that_look_like_paths_are_not_found(server, name):
    store(server.http, [1])
    for method, folder in ((m, f) for m in ("GET", "DELETE") for f in ("tensors", "graphs")):
        assert refusal_of(server.http.request(method, f"/v1/{folder}/{name}"))[0] == 404


def test_a_temporary_store_is_bounded_and_goes_with_its_server():
    with serving(max_store_bytes=8192) as server:
        kept = [store(server.http, [value]) for value in (1, 2)]
        assert refusal_of(server.http.post("/v1/tensors", content=npy(3))) == (507, "store_full")
        assert [values_of(add_stored(server.http, each, [1])) for each in kept] == [[2], [3]]
        root = server.service._directory.root
    assert not root.exists()


@pytest.fixture
def reads(monkeypatch):
    """The threads on which tensors are read."""
    threads, read = [], DirectoryBucket.read

    def record(bucket, key, *rest):
        if key.startswith("v1/tensors/"):
            threads.append(threading.current_thread().name)
        return read(bucket, key, *rest)

    monkeypatch.setattr(DirectoryBucket, "read", record)
    return threads


def test_a_tensor_is_loaded_once_off_the_event_loop_and_as_a_constant(tmp_path, reads):
    with serving(store=str(tmp_path)) as server, ThreadPoolExecutor(8) as callers:
        stored = store(server.http, np.ones(1 << 20))
        replies = callers.map(lambda _: add_stored(server.http, stored, [1]), range(16))
        assert {reply.status_code for reply in replies} == {200}
        loaded = server.service.library._cache.get(("tensor", stored)).value
    assert [name.partition("_")[0] for name in reads] == ["transom-store"]
    assert transom.constant(loaded) is loaded


def test_what_the_cache_drops_is_loaded_again(reads):
    with serving(cache_bytes=25_000 * 3 // 2) as server:
        ids = [store(server.http, np.full(10_000, value)) for value in range(3)]
        for value in (0, 1, 0, 2, 0, 1):
            assert values_of(add_stored(server.http, ids[value], [1]))[0] == value + 1
    assert len(reads) == 4


def test_refs_cannot_load_more_than_the_memory_budget(tmp_path):
    with serving(store=str(tmp_path), memory_budget=1 << 20) as server:
        refs = [{"ref": store(server.http, np.full(200_000, value))} for value in range(8)]
        reply = server.http.post("/v1/kernels/concatenate/run", json={"inputs": {"tensors": refs}})
        assert reply.status_code == 413
