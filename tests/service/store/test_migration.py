"""A store that release 0.1.0 wrote opens whole, and gives the replies that the release gave."""

import json
import shutil
import uuid

import msgspec
import numpy as np
import pytest

from support.monitoring import host_scheduler
from support.release_store import FIXTURE, TENSORS, descriptions, json_of, models, run, upload
from support.s3 import BUCKET
from support.server import serving
from support.stored import refusal_of
from transom.formats.allowance import Allowance
from transom.graph import parse_graph
from transom_service.store.directory import DirectoryBucket
from transom_service.store.entries import Entries
from transom_service.store.migration import REVISION
from transom_service.store.s3 import S3Bucket

RELEASED = json.loads((FIXTURE / "replies.json").read_text())
IDS = RELEASED["ids"]
CASES = dict([*descriptions(IDS), *models()])
CORRECTED = {
    "deep product to f32": [[float(np.float32(2_601_000_000)), 10_200_000]],
    "int8 model": [[0], [1], [2]],
}
"""The release wrapped the one's sum, and rounded the other's twice."""
NEED_OLD_TYPES = ("padded", "chained", "doubled", "brighter", "centred", "x_prod", "y_prod")
"""Nodes that are refused after today's wider defaults, or that would clip or wrap."""


def files_of(folder):
    paths = (path for path in (folder / "v1").rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "store")


@pytest.fixture
def http(folder):
    with serving(host_scheduler(), store=str(folder)) as server:
        yield server.http


def assert_runs_as_released(http, name):
    expected = RELEASED["runs"][name]
    if name in CORRECTED:
        assert expected["y"]["data"] != CORRECTED[name]
        expected = {"y": expected["y"] | {"data": CORRECTED[name]}}
    assert run(http, IDS[name], CASES[name][1]) == expected


def test_everything_is_listed_described_and_read_as_it_was(http):
    assert json_of(http.get("/v1/graphs")) == RELEASED["listing"]
    assert len(RELEASED["listing"]["graphs"]) == len(CASES)
    for listed in RELEASED["listing"]["graphs"]:
        assert json_of(http.get(f"/v1/graphs/{listed['id']}")) == listed
    for name, tensor in RELEASED["tensors"].items():
        assert json_of(http.get(f"/v1/tensors/{IDS[name]}")) == tensor


def test_a_tensor_gets_the_id_that_it_had_unless_it_is_now_f64(http):
    ids = {name: json_of(http.post("/v1/tensors", json=t))["id"] for name, t in TENSORS.items()}
    assert [name for name in ids if ids[name] != IDS[name]] == ["float64"]


@pytest.mark.parametrize("name", CASES)
def test_a_graph_keeps_its_types_and_results(http, folder, name):
    assert_runs_as_released(http, name)
    assert files_of(folder) == files_of(FIXTURE)


def test_the_same_files_open_in_a_bucket(s3_endpoint):
    url = f"{s3_endpoint}/{BUCKET}/{uuid.uuid4()}"
    bucket = S3Bucket(url)
    for key, content in files_of(FIXTURE).items():
        bucket.write(key, [content])
    with serving(host_scheduler(), store=url) as server:
        assert json_of(server.http.get("/v1/graphs")) == RELEASED["listing"]
        assert_runs_as_released(server.http, "nested")


def test_uploading_everything_again_changes_no_entry(http, folder):
    replies = {name: upload(http, graph) for name, (graph, _) in CASES.items()}
    for name in ("layouts", "quantized", "mixed integers", "reductions"):
        assert refusal_of(replies.pop(name))[1] == "invalid_graph"
    same = {name for name, reply in replies.items() if json_of(reply)["id"] == IDS[name]}
    assert {"open layout", "float model", "int8 model"} <= same
    assert "stored tensors" not in same  # today's defaults make another graph of it
    assert files_of(folder).items() >= files_of(FIXTURE).items()
    for name in ("open layout", "quantized"):
        assert_runs_as_released(http, name)


def test_an_upload_repairs_a_damaged_entry(http, folder):
    entry = folder / "v1/graphs" / IDS["int8 model"]
    entry.write_bytes(entry.read_bytes()[:-1])
    assert json_of(upload(http, CASES["int8 model"][0]))["id"] == IDS["int8 model"]
    assert_runs_as_released(http, "int8 model")


def test_a_new_graph_that_nests_an_old_one_gets_its_types(folder):
    old, inputs = CASES["quantized"]
    ports = {name: name for name in old["outputs"]}
    inner = {"graph": IDS["quantized"], "inputs": {"a": "a", "b": "b"}, "outputs": ports}
    wrapper = old | {"nodes": [inner], "outputs": old["outputs"][::-1]}
    with serving(host_scheduler(), store=str(folder)) as server:
        new = json_of(upload(server.http, wrapper))["id"]
    with serving(host_scheduler(), store=str(folder)) as server:
        assert new != IDS["quantized"]
        assert run(server.http, new, inputs) == RELEASED["runs"]["quantized"]


def test_what_an_old_graph_uses_goes_only_after_it(http):
    tensor = f"/v1/tensors/{IDS['qasymm8']}"
    inner, outer = (f"/v1/graphs/{IDS[name]}" for name in ("stored tensors", "nested"))
    for path in (tensor, inner):
        assert refusal_of(http.delete(path)) == (409, "in_use")
    assert [http.delete(path).status_code for path in (outer, inner, tensor)] == [204] * 3


@pytest.mark.parametrize("name", ["quantized", "mixed integers", "reductions", "deep product"])
def test_a_new_entry_leaves_no_type_to_a_default(tmp_path, name):
    description, inputs = CASES[name]
    nodes = [n for n in description["nodes"] if n["outputs"]["out"]["name"] not in NEED_OLD_TYPES]
    outputs = [n["outputs"]["out"]["name"] for n in nodes]
    description = description | {"nodes": nodes, "outputs": outputs}
    with serving(host_scheduler(), store=str(tmp_path)) as server:
        new = json_of(upload(server.http, description))["id"]
        fresh = run(server.http, new, inputs)
    header, source = Entries(DirectoryBucket(tmp_path)).read_graph(new, Allowance())
    assert header.revision == REVISION
    stored = msgspec.msgpack.decode(source)
    assert parse_graph(stored).id == new
    for output in (each for node in stored["nodes"] for each in node["outputs"].values()):
        made = header.outputs[output.pop("name")]
        assert output == {key: made[key] for key in made if key != "shape"}
    with serving(host_scheduler(), store=str(tmp_path)) as server:
        assert run(server.http, new, inputs) == fresh
