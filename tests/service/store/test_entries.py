"""The store's entries, in each kind of bucket."""

import fcntl
import hashlib
import os
import socket
import stat
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.s3 import BUCKET
from transom import Tensor, errors
from transom.core.ids import file_id, tensor_id
from transom.formats.allowance import Allowance
from transom_service.store.addresses import Address
from transom_service.store.directory import BoundedBucket, DirectoryBucket
from transom_service.store.entries import Entries, GraphHeader
from transom_service.store.s3 import S3Bucket

WEIGHTS = Tensor([[1, -2, 3]], "qsymm8_per_channel", [0.5, 0.25, 2.0], axis=1)
ANY_SIZE = Allowance()
AT_WEIGHTS = Address("tensor", tensor_id(WEIGHTS))


@pytest.fixture(params=["bounded", "directory", "s3"])
def replica(request, tmp_path):
    """Opens the same store as often as it is called."""
    if request.param == "s3":
        url = f"{request.getfixturevalue('s3_endpoint')}/{BUCKET}/{uuid.uuid4()}"
        return lambda: Entries(S3Bucket(url))
    if request.param == "bounded":
        return lambda: Entries(BoundedBucket(tmp_path, 1 << 20))
    return lambda: Entries(DirectoryBucket(tmp_path / "new" / "store"))


def write_graph(entries, source=b"graph", uses=(), inputs=None):
    header = GraphHeader(file_id(source), "msgpack", file_id(source), list(uses), inputs or {}, {})
    entries.write_graph(header, [source])
    return Address("graph", header.id)


def filler(value, size=4000):
    return Tensor(np.full(size, value, np.uint8))


def test_replicas_see_writes_and_deletes(replica):
    one, other = replica(), replica()
    assert one.write_tensor(WEIGHTS) == one.write_tensor(WEIGHTS) == AT_WEIGHTS.id
    read = other.read_tensor(AT_WEIGHTS.id, ANY_SIZE)
    assert (read.spec, read.tolist()) == (WEIGHTS.spec, WEIGHTS.tolist())
    assert not read.numpy().flags.writeable
    other.delete(AT_WEIGHTS, ANY_SIZE)
    for attempt in (
        lambda: one.read_tensor(AT_WEIGHTS.id, ANY_SIZE),
        lambda: one.delete(AT_WEIGHTS, ANY_SIZE),
    ):
        with pytest.raises(errors.UnknownRefError) as caught:
            attempt()
        assert caught.value.extensions == {"missing": [AT_WEIGHTS.id]}


def test_what_a_graph_uses_stays_until_the_graph_goes(replica):
    one, other = replica(), replica()
    one.write_tensor(WEIGHTS)
    inner = write_graph(one, b"inner", [AT_WEIGHTS])
    outer = write_graph(one, b"outer", [inner])
    for used, user in ((AT_WEIGHTS, inner), (inner, outer)):
        with pytest.raises(errors.InUseError) as caught:
            other.delete(used, ANY_SIZE)
        assert caught.value.extensions == {"used_by": [user.id]}
    for address in (outer, inner, AT_WEIGHTS):
        other.delete(address, ANY_SIZE)
    assert one.list_graphs() == {}


def test_a_graph_that_arrives_during_a_delete_keeps_its_tensor(replica, monkeypatch):
    deleter, poster = replica(), replica()
    poster.write_tensor(WEIGHTS)
    delete = deleter.bucket.delete
    monkeypatch.setattr(
        deleter.bucket, "delete", lambda key: (write_graph(poster, uses=[AT_WEIGHTS]), delete(key))
    )
    with pytest.raises(errors.InUseError):
        deleter.delete(AT_WEIGHTS, ANY_SIZE)
    assert poster.read_tensor(AT_WEIGHTS.id, ANY_SIZE).tolist() == WEIGHTS.tolist()


def test_a_graph_that_arrives_after_a_delete_is_refused(replica):
    with pytest.raises(errors.UnknownRefError):
        write_graph(replica(), uses=[AT_WEIGHTS])
    assert replica().list_graphs() == {}


def test_a_long_header_is_listed(replica):
    inputs = {f"input_{index}": {"dtype": "u8"} for index in range(2000)}
    graph = write_graph(replica(), inputs=inputs)
    assert replica().list_graphs()[graph.id].inputs == inputs


def test_damage_is_reported_and_an_upload_repairs_it(replica):
    entries = replica()
    entries.write_tensor(WEIGHTS)
    graph = write_graph(entries)
    foreign = bytes(entries.bucket.read(write_graph(entries, b"another").key))
    for address, read, write in (
        (AT_WEIGHTS, entries.read_tensor, lambda: entries.write_tensor(WEIGHTS)),
        (graph, entries.read_graph, lambda: write_graph(entries)),
    ):
        good = bytes(entries.bucket.read(address.key))
        flips = [good[:i] + bytes([good[i] ^ 1]) + good[i:][1:] for i in (0, 40, 90, 120, -1)]
        for bad in (*flips, b"", good[:-1], good + b"\0", foreign):
            entries.bucket.write(address.key, [bad])
            with pytest.raises(errors.DamagedEntryError, match=address.id):
                read(address.id, ANY_SIZE)
            assert graph.id in entries.list_graphs()
        write()
        assert entries.bucket.read(address.key) == good


def test_a_damaged_entry_can_be_deleted(replica):
    entries = replica()
    graph = write_graph(entries)
    entries.bucket.write(graph.key, [b"noise"])
    assert entries.list_graphs() == {graph.id: None}
    entries.delete(graph, ANY_SIZE)
    assert entries.list_graphs() == {}


@pytest.mark.parametrize("name", ["../../outside", "..", "", "a/b", "a\0b", "A" * 64, "a" * 9999])
def test_ids_that_look_like_paths_reach_no_file(tmp_path, name):
    (tmp_path / "outside").write_bytes(b"mine")
    entries = Entries(DirectoryBucket(tmp_path))
    entries.write_tensor(WEIGHTS)
    address = Address("tensor", name)
    for attempt in (
        lambda: entries.read_tensor(name, ANY_SIZE),
        lambda: entries.delete(address, ANY_SIZE),
        lambda: entries.require([address]),
    ):
        with pytest.raises(errors.UnknownRefError, match="64 hex digits"):
            attempt()
    assert (tmp_path / "outside").read_bytes() == b"mine"


def test_a_tensor_is_a_file_named_by_its_sha256(tmp_path):
    Entries(DirectoryBucket(tmp_path)).write_tensor(WEIGHTS)
    (path,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert path == tmp_path / "v1" / "tensors" / hashlib.sha256(path.read_bytes()).hexdigest()


def test_the_data_is_synced_before_its_name_and_the_name_before_the_reply(tmp_path, monkeypatch):
    entries, target, synced = Entries(DirectoryBucket(tmp_path)), tmp_path / AT_WEIGHTS.key, []
    entries.write_tensor(filler(0))

    def record(descriptor):
        synced.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), target.exists()))

    monkeypatch.setattr(os, "fsync", record)
    entries.write_tensor(WEIGHTS)
    assert synced == [(False, False), (True, True)]


def test_opening_sweeps_dead_writers_files_only(tmp_path):
    (tmp_path / "partial").mkdir()
    for name in ("dead", "live"):
        (tmp_path / "partial" / name).write_bytes(b"half")
    with (tmp_path / "partial" / "live").open("ab") as live:
        fcntl.flock(live, fcntl.LOCK_EX)
        DirectoryBucket(tmp_path)
    assert os.listdir(tmp_path / "partial") == ["live"]


def test_the_default_store_refuses_rather_than_drops(tmp_path):
    def attempt(value):
        try:
            return Entries(BoundedBucket(tmp_path, 5 * 8192)).write_tensor(filler(value))
        except errors.StoreFullError:
            return None

    with ThreadPoolExecutor(8) as writers:
        kept = {value: id_ for value, id_ in enumerate(writers.map(attempt, range(20))) if id_}
    assert len(kept) == 5
    entries = Entries(BoundedBucket(tmp_path, 5 * 8192))
    for value, stored in kept.items():
        assert entries.read_tensor(stored, ANY_SIZE).tolist() == filler(value).tolist()
        assert attempt(value) == stored
    assert attempt(99) is None
    entries.delete(Address("tensor", stored), ANY_SIZE)
    assert attempt(99) is not None
    assert attempt(100) is None


def test_the_bound_follows_files_that_are_copied_in_or_removed(tmp_path):
    Entries(BoundedBucket(tmp_path, 2 * 8192)).write_tensor(filler(0))
    copied = Entries(DirectoryBucket(tmp_path)).write_tensor(filler(1))
    entries = Entries(BoundedBucket(tmp_path, 2 * 8192))
    with pytest.raises(errors.StoreFullError, match="holds 16,384 of at most 16,384"):
        entries.write_tensor(filler(2))
    (tmp_path / Address("tensor", copied).key).unlink()
    assert entries.read_tensor(entries.write_tensor(filler(2)), ANY_SIZE).tolist()[0] == 2


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"])
def test_a_url_that_names_its_endpoint_wins_over_the_environment(
    s3_endpoint, monkeypatch, variable
):
    url = f"{s3_endpoint}/{BUCKET}/{variable}"
    with socket.socket() as deaf, monkeypatch.context() as patch:
        deaf.bind(("127.0.0.1", 0))
        patch.setenv(variable, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        patch.setenv("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "true")
        Entries(S3Bucket(url)).write_tensor(WEIGHTS)
    assert S3Bucket(url).size(AT_WEIGHTS.key) == 131


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"])
def test_an_s3_url_takes_its_endpoint_from_the_environment(s3_endpoint, monkeypatch, variable):
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    monkeypatch.setenv(variable, s3_endpoint)
    Entries(S3Bucket(f"s3://{BUCKET}/team/{variable}/")).write_tensor(WEIGHTS)
    assert S3Bucket(f"{s3_endpoint}/{BUCKET}").size(f"team/{variable}/{AT_WEIGHTS.key}") == 131


def test_object_storage_that_fails_is_unavailable(s3_endpoint):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for url in (f"http://127.0.0.1:{deaf.getsockname()[1]}/{BUCKET}", f"{s3_endpoint}/absent"):
            with pytest.raises(errors.StoreUnavailableError):
                Entries(S3Bucket(url)).write_tensor(WEIGHTS)


@pytest.mark.parametrize("url", ["ftp://127.0.0.1/b", "s3://", "http://key:secret@127.0.0.1/b"])
def test_a_bad_url_is_explained_without_repeating_it(s3_credentials, url):
    with pytest.raises(errors.InvalidParamsError) as caught:
        S3Bucket(url)
    assert "secret@" not in str(caught.value)
