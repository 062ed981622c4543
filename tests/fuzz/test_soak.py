"""Mixed, bad, slow and vanishing callers at once, with every reply checked."""

import functools
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import httpx
import numpy as np
import pytest

from support.fuzzing import SECONDS
from support.grpc_calls import (
    DATA,
    PREFACE,
    arrays_of,
    channel_to,
    connect,
    frame,
    inferring,
    opening,
    prefixed,
    request_of,
)
from support.mutations import mutate
from support.onnx_models import model_of, node
from support.pictures import opened, saved
from support.samples import SEED, assert_matches_reference
from support.server import PATIENCE, serving_process, wait_until
from support.stored import add_stored, adder, post_graph, run_stored_graph, store
from support.wire import ADD, assert_same, npy, npz, output, packed, problem
from transom import Error, Tensor
from transom.backends.reference import evaluate
from transom.errors import OutOfRangeError
from transom.ops.registry import KERNELS
from transom.ops.sampling import Sampler
from transom.runtime.planner import Limits
from transom.runtime.scheduler import prepare_job
from transom_client import Client

CALLERS = 6
FEWEST_TURNS = 10
LIMITS = Limits(output_bytes=32 << 20, ops=10**9)
FLAGS = (
    f"--max-output-bytes={LIMITS.output_bytes}",
    f"--max-ops={LIMITS.ops}",
    "--memory-budget=384MiB",
    "--log-level=error",
)


class Caller:
    """Each method is one kind of visit. Its data is its own, so another's bytes would show."""

    def __init__(self, server, http, client, channel, seed):
        self.server, self.http, self.client, self.infer = server, http, client, inferring(channel)
        self.draw, self.name = Sampler([SEED, seed]), f"caller-{seed}"
        # In turn, so that a run of a few minutes has met them all.
        self.kernels = itertools.cycle(self.draw.random.permutation(list(KERNELS)).tolist())

    def any_kernel(self, bend=False):
        draw, name = self.draw, next(self.kernels)
        kernel, draw.budget = KERNELS[name], draw.choice((50, 3000, 3000, 60_000))
        request = kernel.sample(draw, draw.choice(kernel.types))
        if bend:
            bent = mutate(draw, kernel, request).inputs
            # To the client, an empty list is a tensor without elements and not a missing input.
            given = {k: v for k, v in bent.items() if not isinstance(v, list) or v}
            request = replace(request, inputs=given)
        wanted = request.outputs
        options = {
            "windows": draw.choice((None, None, 3)),
            "priority": draw.choice(("high", "low")),
        }
        call = functools.partial(
            self.client.run, name, **request.inputs, **request.params, **wanted, **options
        )
        try:
            job = prepare_job(kernel, request, LIMITS)
        except Error:
            with pytest.raises(Error) as refusal:
                call()
            assert refusal.value.status < 500, refusal.value
            return
        try:
            result = call()
        except OutOfRangeError:  # for its values, so the reference has to refuse them too
            with pytest.raises(OutOfRangeError):
                evaluate(job.plan.call, job.arrays)
            return
        assert_matches_reference(name, request, [result] if isinstance(result, Tensor) else result)

    def bent_kernel(self):
        self.any_kernel(bend=True)

    def any_format(self):
        a, b, want = self._frames(self.draw.choice((40, 40, 700)))
        small = {"a": {"dtype": "u8", "data": a.tolist()}, "b": {"dtype": "u8", "data": b.tolist()}}
        body = self.draw.choice(
            (
                {"content": packed(a=a, b=b)},
                {"content": npz(a, b)},
                {"files": {"a": npy(a), "b": npy(b)}},
                {"json": {"inputs": small}},
            )
        )
        assert_same(output(self.http.post(ADD, **body)), want)

    def open_inference(self):
        a, b, want = self._frames(40)
        inputs = [
            {"name": name, "datatype": "UINT8", "shape": x.shape, "data": x.ravel().tolist()}
            for name, x in (("a", a), ("b", b))
        ]
        reply = self.http.post("/v2/models/add/infer", json={"inputs": inputs})
        assert reply.json()["outputs"][0]["data"] == want.ravel().tolist()

    def over_grpc(self):
        a, b, want = self._frames(self.draw.choice((40, 40, 1500)))
        compression = self.draw.choice((None, None, grpc.Compression.Gzip))
        reply = self.infer(request_of("add", {"a": a, "b": b}), PATIENCE, compression=compression)
        assert_same(arrays_of(reply)[0], want)

    def vanishing_from_grpc(self):
        """Leaves with the message half sent, or cancels at any moment."""
        a, b, _ = self._frames(1500)
        request = request_of("add", {"a": a, "b": b}, {"windows": 8})
        if self.draw.chance(0.5):
            start = prefixed(request.SerializeToString()[:9], request.ByteSize())
            with connect(self.server, PREFACE + opening(1) + frame(DATA, 0, 1, start)) as bare:
                assert bare.recv(1)
        else:
            call = self.infer.future(request)
            time.sleep(self.draw.integer(0, 20) / 1000)
            call.cancel()

    def picture(self):
        shape = self.draw.integer(2, 300), self.draw.integer(1, 300), 3
        pixels = self.draw.random.integers(0, 256, shape, np.uint8)
        file = saved(pixels, self.draw.choice(("PNG", "JPEG", "WEBP", "TIFF", "BMP")))
        reply = self.http.post(
            "/v1/kernels/slice/run?start=1,0", content=file, headers={"accept": "image/png"}
        )
        assert_same(
            np.asarray(opened(reply.raise_for_status().content)), np.asarray(opened(file))[1:]
        )

    def named_models(self):
        """Moves a name to a second ONNX model and back, runs it both ways, and removes all."""
        size, path, models = self.draw.integer(8, 100), f"/v1/graphs/{self.name}", []
        for weights in self.draw.random.integers(-9, 9, (2, size, size)).astype(np.float32):
            nodes = [node("MatMul", "x w", "p"), node("Relu", "p")]
            model = model_of(nodes, {"x": ["n", size]}, {"w": weights}).SerializeToString()
            reply = self.http.post("/v1/graphs", params={"name": self.name}, content=model)
            models.append((reply.raise_for_status().json()["id"], weights))
        for graph, weights in models:
            self.http.put(path, json={"id": graph}).raise_for_status()
            shape = self.draw.integer(1, 40), size
            x = self.draw.random.integers(-9, 9, shape).astype(np.float32)  # so that sums are exact
            want = np.maximum(x @ weights, 0)
            assert_same(output(self.http.post(f"{path}/run", content=npy(x))), want)
            assert_same(arrays_of(self.infer(request_of(self.name, {"x": x}), PATIENCE))[0], want)
        for each in (self.name, *(graph for graph, _ in models)):
            assert self.http.delete(f"/v1/graphs/{each}").status_code == 204

    def stored(self):
        """Uploads a tensor and a graph that uses it, runs both, and removes them."""
        a, b = self.draw.random.integers(0, 256, (2, self.draw.integer(64, 300_000)), np.uint8)
        tensor = store(self.http, b)
        graph = post_graph(self.http, adder({"ref": tensor}))
        for reply in (add_stored(self.http, tensor, a), run_stored_graph(self.http, graph, a)):
            assert_same(output(reply), a + np.minimum(b, ~a))
        for path in (f"/v1/graphs/{graph}", f"/v1/tensors/{tensor}"):
            assert self.http.delete(path).status_code == 204

    def truncated(self):
        a, b, _ = self._frames(300)
        body = packed(a=a, b=b)
        problem(
            self.http.post(ADD, content=body[: self.draw.integer(1, len(body) - 1)]),
            "malformed_body",
        )

    def slow_reader(self):
        a, b, want = self._frames(2500)
        with self.http.stream("POST", ADD, content=npz(a, b)) as reply:
            pieces = []
            for piece in reply.iter_bytes(1 << 20):
                pieces.append(piece)
                time.sleep(0.02)
        assert_same(
            output(
                httpx.Response(reply.status_code, headers=reply.headers, content=b"".join(pieces))
            ),
            want,
        )

    def vanishing(self):
        """Leaves during the upload, during the job, or with the reply half read."""
        a, b, _ = self._frames(1500)
        body = packed(a=a, b=b)
        head = f"POST {ADD}?windows=8 HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Content-Length: {len(body)}\r\n\r\n"
        with self.server.connect() as connection:
            whole = self.draw.chance(0.6)
            connection.sendall(head.encode() + body[: None if whole else len(body) // 2])
            if whole and self.draw.chance(0.5):
                assert connection.recv(12) == b"HTTP/1.1 200"

    def _frames(self, side):
        shape = 2, self.draw.integer(1, side), self.draw.integer(1, side)
        a, b = self.draw.random.integers(0, 256, shape, np.uint8)
        return a, b, a + np.minimum(b, ~a)


VISITS = (
    *[Caller.any_kernel] * 8,
    *[Caller.bent_kernel, Caller.any_format, Caller.over_grpc] * 2,
    Caller.open_inference,
    Caller.vanishing_from_grpc,
    Caller.picture,
    Caller.named_models,
    Caller.stored,
    Caller.truncated,
    Caller.slow_reader,
    Caller.vanishing,
)


def visit(server, seed, seconds):
    deadline = time.monotonic() + seconds
    with (
        httpx.Client(base_url=server.url, timeout=PATIENCE, trust_env=False, verify=False) as http,
        Client(server.url) as client,
        channel_to(server) as channel,
    ):
        caller = Caller(server, http, client, channel, seed)
        turns = 0
        while time.monotonic() < deadline or turns < FEWEST_TURNS:
            caller.draw.choice(VISITS)(caller)
            turns += 1
    return turns


def test_soak():
    with serving_process(*FLAGS, grpc=True) as server, ThreadPoolExecutor(CALLERS) as callers:

        def descriptors():
            return len(os.listdir(f"/proc/{server.process.pid}/fd"))

        at_rest, resident = descriptors(), []
        for quarter in range(4):
            seeds = range(quarter * CALLERS, (quarter + 1) * CALLERS)
            visits = sum(callers.map(lambda seed: visit(server, seed, SECONDS / 4), seeds))
            wait_until(lambda: descriptors() <= at_rest + 4, "connections to close")
            resident.append(server.memory("VmRSS") >> 20)
            print(f"{visits} visits, then {resident[-1]} MiB and {descriptors()} descriptors")
        assert 'status="500"' not in server.http.get("/metrics").text
    # Caches and pools fill at first. The short form ends before they have, so it gets their size.
    assert resident[3] - resident[1] < (64 if SECONDS else 384), resident
