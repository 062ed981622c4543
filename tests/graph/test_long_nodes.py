"""A graph that cannot be cut into rows still gives its device back soon after it is stopped."""

import numpy as np
import pytest

import transom
from support.backends import backend_of, scheduler_for
from support.devices import Rigged
from support.graphs import GRAPH_TARGETS, classifier_graph, frames, run_graph
from transom import GraphBuilder, Spec, Tensor
from transom.core.request import Request
from transom.errors import DeadlineExceededError, InvalidParamsError
from transom.runtime.scheduler import DevicePool, Scheduler, prepare_job


@pytest.mark.parametrize("target", GRAPH_TARGETS)
def test_windows_of_a_node_change_no_bit(target, monkeypatch):
    inputs = {"image": frames(1)}
    whole = run_graph(target, classifier_graph(), inputs)
    monkeypatch.setattr("transom.backends.deadlines._LARGEST_WINDOW_ELEMENTS", 150)
    for name, result in run_graph(target, classifier_graph(), inputs).items():
        np.testing.assert_array_equal(result, whole[name])


@pytest.mark.parametrize("target", GRAPH_TARGETS)
def test_a_cancelled_job_stops_inside_its_only_node(target, monkeypatch):
    monkeypatch.setattr("transom.backends.deadlines.STEP_SECONDS", 1e-8)
    backend = backend_of(target)
    device = Rigged(scheduler_for(target).pool.devices(backend)[0])
    scheduler = Scheduler(DevicePool({backend: lambda: [device]}))
    scheduler.pool.open(backend)
    build, square = GraphBuilder(), np.ones((100, 100), np.float32)
    x = build.input("x", Spec("f32", square.shape))
    graph = build.finish({"y": build.gemm(x, x)})
    job = prepare_job(graph.kernel, Request({"x": Tensor(square)}, options={"backend": backend}))
    device.launched.clear()
    device.before_launch = lambda call: job.cancel()
    with pytest.raises(DeadlineExceededError):
        scheduler.run(job)
    scheduler.close()
    [piece] = device.launched
    assert piece.output.size < square.size / 4


def test_one_line_is_never_sorted_for_long():
    with pytest.raises(InvalidParamsError, match="from 0 to 4194304"):
        transom.top_k(np.broadcast_to(np.uint8(1), 1 << 27), k=1 << 27)
