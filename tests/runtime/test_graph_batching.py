"""Waiting runs of one graph share a launch."""

import numpy as np

from support.devices import PATIENCE_SECONDS
from support.graphs import classifier_graph, frames
from support.jobs import occupy
from transom import Tensor
from transom.core.request import Request
from transom.runtime.scheduler import prepare_job


def test_each_caller_of_a_batched_graph_gets_its_own_result(rig):
    scheduler, device = rig()
    graph, gate = classifier_graph(), occupy(scheduler, device)
    inputs = [{"image": Tensor(frames(1, seed))} for seed in range(7)]
    requests = [Request(each, options={"backend": "opencl"}) for each in inputs]
    futures = [scheduler.submit(prepare_job(graph.kernel, request)) for request in requests]
    gate.opened.set()
    results = [future.result(PATIENCE_SECONDS) for future in futures]
    assert max(outputs[0].info.batch_size for outputs in results) > 1
    for request, outputs in zip(requests, results, strict=True):
        alone = scheduler.run(prepare_job(graph.kernel, request))
        assert all(np.array_equal(a, b) for a, b in zip(outputs, alone, strict=True))
