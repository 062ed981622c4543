"""A device that copies operands within the host's memory is charged for that."""

import collections
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.backends import scheduler_for
from support.devices import Rigged
from support.monitoring import peak_above_idle
from support.onnx_models import model_of, node
from support.server import serving, serving_process
from support.stored import refusal_of
from support.wire import ADD, assert_same, output, packed
from transom.runtime.scheduler import DevicePool, Scheduler
from transom.runtime.scheduler.pool import default_opener
from transom.runtime.scheduler.route import Route
from transom_client import Client

MIB = 1 << 20


@pytest.fixture
def beside_a_gpu(monkeypatch):
    """A small budget, and a GPU in the host's memory that `auto` takes whenever it may."""
    gpu = Rigged(scheduler_for("opencl").pool.devices("opencl")[0], shares_cpu=False)
    scheduler = Scheduler(DevicePool({"cpu": default_opener("cpu"), "opencl": lambda: [gpu]}))
    scheduler.pool.open("opencl")
    monkeypatch.setattr("transom.runtime.scheduler.placement._SMALL_SECONDS", 0)
    monkeypatch.setattr("transom.runtime.scheduler.placement._RETRY_RATIO", np.inf)
    monkeypatch.setattr("transom.runtime.scheduler.placement._FIRST_RETRY", 10**6)
    monkeypatch.setattr(Route, "finish_seconds", lambda r: len(r.devices) + r.first.device.is_host)
    with serving(scheduler, memory_budget=32 * MIB) as server, Client(server.url) as client:
        yield server, client


def test_auto_keeps_to_the_cpu_when_the_copies_would_not_fit(beside_a_gpu):
    server, client = beside_a_gpu
    for size, backend in ((MIB, "opencl"), (5 * MIB, "cpu"), (8 * MIB, "cpu")):
        a = np.ones(size, np.uint8)
        assert client.validate("add", a, a)
        result = client.run("add", a, a)
        assert (result.info.backend, (result == 2).all()) == (backend, True)
    refused = server.http.post(f"{ADD}?backend=opencl", content=packed(a=a, b=a))
    assert refusal_of(refused)[1] == "output_too_large"
    assert "backend=cpu" in refused.json()["hint"]


def test_so_does_a_job_whose_sizes_follow_from_its_values(beside_a_gpu):
    server, client = beside_a_gpu
    model = model_of([node("Expand", "x shape")], {"x": [1], "shape": np.zeros(1, np.int64)})
    stored = server.http.post("/v1/graphs", content=model.SerializeToString()).json()["id"]
    for size, backend in ((MIB // 4, "opencl"), (5 * MIB, "cpu")):
        y = client.graph(stored).run({"x": np.float32([3]), "shape": np.array([size])})["y"]
        assert (y.info.backend, y.shape, (y == 3).all()) == (backend, (size,), True)


def test_jobs_on_opencl_stay_within_the_budget_and_the_devices_cache():
    budget, kept_by_device, statuses = 96 * MIB, 16 * MIB, collections.Counter()
    frames = [np.full(size * MIB, size, np.uint8) for size in (1, 4, 6, 9)]

    def call(index):
        a = frames[index % len(frames)]
        reply = server.http.post(f"{ADD}?backend=opencl", content=packed(a=a, b=a))
        statuses[reply.status_code] += 1
        if reply.is_success:
            assert_same(output(reply), a + a)

    with serving_process(f"--memory-budget={budget}", "--log-level=error") as server:
        call(0)  # which compiles
        with peak_above_idle(server) as peak:
            for index in range(len(frames)):
                call(index)
            assert set(statuses) == {200}
            with ThreadPoolExecutor(12) as callers:
                list(callers.map(call, range(48)))
            assert set(statuses) <= {200, 503}
            assert peak() <= budget + kept_by_device
