"""Deletes: what they cost, how they race with uploads, and the index behind them."""

import collections
import contextlib
import errno
import os
import shutil
import time
import types
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.release_store import FIXTURE
from support.s3 import BUCKET
from transom import Tensor, errors
from transom.core.ids import file_id
from transom.formats.allowance import Allowance
from transom_service.store import directory, index
from transom_service.store.addresses import Address
from transom_service.store.directory import BoundedBucket, DirectoryBucket
from transom_service.store.entries import MOST_LISTED_USERS, Entries, GraphHeader
from transom_service.store.s3 import S3Bucket

ANY_SIZE = Allowance()
ACCESSES = ("size", "read", "write", "delete", "list", "names", "mark", "unmark")


@pytest.fixture(params=["directory", "s3"])
def replica(request, tmp_path):
    if request.param == "s3":
        url = f"{request.getfixturevalue('s3_endpoint')}/{BUCKET}/{uuid.uuid4()}"
        return lambda: Entries(S3Bucket(url))
    return lambda: Entries(DirectoryBucket(tmp_path))


def tensor(entries, value=0):
    return Address("tensor", entries.write_tensor(Tensor([value], "s32")))


def graph(entries, uses, source=b"graph"):
    header = GraphHeader(file_id(source), "msgpack", file_id(source), uses, {}, {})
    entries.write_graph(header, [source])
    return Address("graph", header.id)


def unindexed_graph(entries, uses, source=b"graph"):
    """As a release without an index stores one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(entries.index, "add", lambda _: None)
        return graph(entries, uses, source)


def before_each_access(entries, act):
    def hooked(name, method):
        return lambda *arguments: (act(name, *arguments[:1]), method(*arguments))[1]

    for name in ACCESSES:
        setattr(entries.bucket, name, hooked(name, getattr(entries.bucket, name)))
    return entries


def succeeds(work):
    try:
        work()
    except (errors.InUseError, errors.UnknownRefError, errors.UnknownGraphError):
        return False
    return True


def users_of(entries, address):
    with pytest.raises(errors.InUseError) as caught:
        entries.delete(address, ANY_SIZE)
    return caught.value.extensions["used_by"]


@pytest.mark.parametrize("user", ["graph", "name"])
@pytest.mark.parametrize("interrupted", ["upload", "delete"])
def test_wherever_a_delete_and_an_upload_meet_only_one_succeeds(tmp_path, interrupted, user):
    def race(step):
        """One side does all its work just before the other's access number `step`."""
        sides = {side: Entries(DirectoryBucket(tmp_path / str(step))) for side in works}
        other = next(side for side in works if side != interrupted)
        used = tensor(sides[other]) if user == "graph" else graph(sides[other], [])
        outcomes, accesses = {}, iter(range(1000))

        def act(*_):
            if next(accesses) == step:
                outcomes[other] = succeeds(lambda: works[other](sides[other], used))

        hooked = before_each_access(sides[interrupted], act)
        outcomes[interrupted] = succeeds(lambda: works[interrupted](hooked, used))
        if other not in outcomes:
            return None
        check = sides[other]
        is_stored = bool(check.list_graphs() if user == "graph" else check.bindings.read_all())
        assert outcomes["upload"] == is_stored == (not outcomes["delete"]), step
        assert is_stored == (not check.missing([used])), step
        assert not list(check.bucket.names("index/claims"))
        return is_stored

    works = {
        "upload": lambda e, used: graph(e, [used]) if user == "graph" else e.bind("net", used.id),
        "delete": lambda e, used: e.delete(used, ANY_SIZE),
    }
    steps = iter(range(1000))
    assert set(iter(lambda: race(next(steps)), None)) == {True, False}


def test_threads_that_race_leave_no_graph_without_its_tensor(replica):
    one, other = replica(), replica()
    with ThreadPoolExecutor(2) as threads:
        for value in range(10):
            used, source = tensor(one, value), bytes([value])
            upload = threads.submit(succeeds, lambda u=used, s=source: graph(one, [u], s))
            delete = threads.submit(succeeds, lambda u=used: other.delete(u, ANY_SIZE))
            assert not (upload.result() & delete.result())
            assert (file_id(source) in one.list_graphs()) == upload.result()
            assert bool(one.missing([used])) == delete.result()


def test_a_refused_upload_spares_the_entry_that_it_would_replace(replica):
    entries = replica()
    stored = graph(entries, [])
    with pytest.raises(errors.UnknownRefError):
        graph(entries, [Address("tensor", "0" * 64)])
    assert entries.read_graph(stored.id, ANY_SIZE)[0].uses == []


def test_a_dead_servers_claim_lapses(replica, monkeypatch):
    entries = replica()
    used = tensor(entries)
    with entries.index.claim([used]):
        assert users_of(replica(), used) == []
        later = time.time() + index.CLAIM_SECONDS + 1
        with monkeypatch.context() as patch:
            patch.setattr(index, "time", types.SimpleNamespace(time=lambda: later))
            replica().delete(used, ANY_SIZE)
        assert not list(entries.bucket.names("index/claims"))


def test_an_upload_that_outlasts_its_claim_takes_itself_back(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "CLAIM_SECONDS", -2)
    deleter = Entries(DirectoryBucket(tmp_path))
    used = tensor(deleter)

    def act(name, key):
        if name == "write" and key.startswith("v1/graphs"):
            deleter.delete(used, ANY_SIZE)

    with pytest.raises(errors.UnknownRefError):
        graph(before_each_access(Entries(DirectoryBucket(tmp_path)), act), [used])
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_delete_does_the_same_work_in_a_store_of_any_size(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def accesses(count):
        entries, log = Entries(DirectoryBucket(tmp_path / str(count))), []
        shared, own = tensor(entries, 1), tensor(entries, 2)
        for number in range(count):
            graph(entries, [shared], b"%d" % number)
        user = graph(entries, [own])
        entries.index.catch_up()
        before_each_access(entries, lambda *access: log.append(access))
        assert len(users_of(entries, shared)) == MOST_LISTED_USERS
        for address in (user, own):
            entries.delete(address, ANY_SIZE)
        assert not [key for _, key in log if key in ("v1/graphs", "v1/tensors")]
        return len(log)

    assert accesses(MOST_LISTED_USERS + 1) == accesses(3 * MOST_LISTED_USERS)


def test_replicas_that_start_together_index_an_old_store(replica):
    entries = replica()
    for path in (FIXTURE / "v1").glob("*/*"):
        entries.bucket.write(str(path.relative_to(FIXTURE)), [path.read_bytes()])
    expected = collections.defaultdict(list)
    for graph_id, header in entries.list_graphs().items():
        for used in header.uses:
            expected[used].append(graph_id)
    assert {used.kind for used in expected} == {"tensor", "graph"}
    with ThreadPoolExecutor(3) as threads:
        found = threads.map(
            lambda e: {at: users_of(e, at) for at in expected}, [replica() for _ in "abc"]
        )
        assert list(found) == [expected] * 3


def test_indexing_survives_a_crash_at_any_point(tmp_path, monkeypatch):
    entries = Entries(DirectoryBucket(tmp_path))
    used = [tensor(entries, value) for value in range(2)]
    users = sorted(unindexed_graph(entries, used, source).id for source in (b"one", b"two"))

    class CrashError(Exception):
        pass

    def crash_at(step):
        def act(*_):
            if next(steps) == step:
                raise CrashError

        steps, touch = iter(range(1000)), directory._touch
        with monkeypatch.context() as patch, contextlib.suppress(CrashError):
            patch.setattr(directory, "_touch", lambda path: (act(), touch(path)))
            before_each_access(Entries(DirectoryBucket(tmp_path)), act).index.catch_up()
            return False
        return True

    step = 0
    while crash_at(step):
        restarted = Entries(DirectoryBucket(tmp_path))
        assert [users_of(restarted, each) for each in used] == [users] * 2
        shutil.rmtree(tmp_path / "index")
        step += 1
    assert step > 8


def test_catching_up_reads_only_what_has_come_or_changed(replica, monkeypatch):
    monkeypatch.setattr(directory, "_COARSEST_TICK_NS", 0)
    old, reads = replica(), []
    used = tensor(old)
    unindexed_graph(old, [], b"same")
    unindexed_graph(old, [], b"changed")
    replica().index.catch_up()
    later = sorted(unindexed_graph(old, [used], source).id for source in (b"changed", b"new"))
    new = before_each_access(replica(), lambda name, key: name == "read" and reads.append(key))
    new.index.catch_up()
    assert sorted(key[-64:] for key in reads if key.startswith("v1/")) == later
    assert users_of(new, used) == later


def test_a_full_disk_without_an_index_can_still_be_emptied(tmp_path, monkeypatch):
    def no_room(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    entries = Entries(DirectoryBucket(tmp_path))
    used = tensor(entries)
    user = unindexed_graph(entries, [used])
    monkeypatch.setattr(directory, "_touch", no_room)
    assert users_of(entries, used) == [user.id]
    for address in (user, used):
        entries.delete(address, ANY_SIZE)
    assert entries.missing([user, used]) == [user, used]


def test_the_index_takes_none_of_a_bounded_stores_room(tmp_path):
    entries = Entries(BoundedBucket(tmp_path, 3 * 4096))
    user = graph(entries, [tensor(entries)])
    entries.index.catch_up()
    assert [entries.bind("net", user.id) for _ in range(2)] == [None, user.id]
    with pytest.raises(errors.StoreFullError):
        entries.bind("other", user.id)
