"""The store of a server that is given none."""

import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.monitoring import host_scheduler
from support.server import serving, serving_process
from support.stored import (
    add_stored,
    adder,
    post_graph,
    refusal_of,
    run_stored_graph,
    store,
    values_of,
)
from support.wire import npy
from transom.errors import StoreUnavailableError


@pytest.fixture(autouse=True)
def data_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    return tmp_path / "data"


def test_uploads_outlast_a_kill_in_a_private_directory(data_home, tmp_path):
    with serving_process(env={"TRANSOM_STORE": "", "TMPDIR": str(tmp_path)}) as server:
        weights = store(server.http, [10])
        graph = post_graph(server.http, adder({"ref": weights}))
        server.process.kill()
    assert (data_home / "transom/v1/tensors" / weights).is_file()
    assert stat.S_IMODE((data_home / "transom").stat().st_mode) == 0o700
    with serving(host_scheduler(), store=None) as server:
        assert values_of(run_stored_graph(server.http, graph, [1])) == [11]


def test_two_servers_share_its_entries_and_its_bound():
    settings = {"store": None, "max_store_bytes": 5 * 4096}
    with (
        serving(host_scheduler(), **settings) as first,
        serving(host_scheduler(), **settings) as second,
        ThreadPoolExecutor(8) as callers,
    ):
        shared = store(first.http, [10])
        assert values_of(add_stored(second.http, shared, [1])) == [11]

        def upload(value):
            return (first, second)[value % 2].http.post("/v1/tensors", content=npy([value]))

        statuses = sorted(reply.status_code for reply in callers.map(upload, range(20, 32)))
        assert statuses == [200] * 4 + [507] * 8
        assert first.http.delete(f"/v1/tensors/{shared}").status_code == 204
        assert refusal_of(add_stored(second.http, shared, [1])) == (404, "unknown_ref")
        assert [upload(value).status_code for value in (41, 42)] == [200, 507]


def test_a_home_that_cannot_hold_it_is_named_and_the_hint_works(data_home):
    data_home.touch()
    with pytest.raises(StoreUnavailableError, match=str(data_home)) as caught, serving(store=None):
        pass
    with serving(host_scheduler(), store=caught.value.hint.split()[-1]) as server:
        assert values_of(add_stored(server.http, store(server.http, [10]), [1])) == [11]
