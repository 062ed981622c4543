"""Models of 576 MiB in one file and of 2.06 GiB with external data, by every way of loading one.

They are written here, and take up to 9 GiB of disk. `-s` prints the peaks.
The servers warm up, as by default, and the drivers' caches start empty.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from support.large_models import rows_and_result, write_chain
from support.server import serving_process
from support.wire import npy
from transom_client import Client

WIDTH = 4096
LAYER_BYTES = 4 * WIDTH * WIDTH
IN_PROCESS = """
import pathlib, sys, numpy, transom
from support.large_models import rows_and_result
graph = transom.load_onnx(sys.argv[1])
for count in (1, 8, 512):
    rows, result = rows_and_result(count, *map(int, sys.argv[2:]))
    assert numpy.array_equal(*graph.run({"v0": rows}).values(), result)
print(pathlib.Path("/proc/self/status").read_text())
"""


class Chain(NamedTuple):
    path: Path
    layers: int

    def check_peak(self, way, peak):
        ratio = peak / (self.layers * LAYER_BYTES)
        print(f"\n{self.layers * LAYER_BYTES >> 20} MiB, {way}: {peak >> 20} MiB, {ratio:.2f}x")
        assert ratio <= 1.5

    def check_served(self, way, server, graph):
        def run(count):
            rows, result = rows_and_result(count, self.layers, WIDTH)
            reply = server.http.post(f"/v1/graphs/{graph}/run", content=npy(rows))
            assert reply.content.endswith(result.tobytes())

        run(1)
        peak = server.memory("VmHWM")
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # restarts the peak
        before = server.memory("VmRSS")
        for count in (1, 8):
            run(count)
        later = server.memory("VmHWM")
        assert later - before < LAYER_BYTES / 2, "a layer was loaded or packed again"
        self.check_peak(way, max(peak, later))


@pytest.fixture(scope="module", params=[9, 33], ids=["one file", "external"])
def chain(request, tmp_path_factory):
    folder, layers = tmp_path_factory.mktemp("large"), request.param
    yield Chain(write_chain(folder / "net.onnx", layers, WIDTH, external=layers > 31), layers)
    shutil.rmtree(folder)


@pytest.fixture
def store(tmp_path):
    yield f"--store={tmp_path}"
    shutil.rmtree(tmp_path)


@pytest.fixture(autouse=True)
def _empty_caches(tmp_path_factory, monkeypatch):
    for name in ("XDG_CACHE_HOME", "POCL_CACHE_DIR", "MESA_SHADER_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path_factory.mktemp("cache")))


def test_in_process(chain):
    command = [sys.executable, "-c", IN_PROCESS, chain.path, str(chain.layers), str(WIDTH)]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    status = subprocess.check_output(command, env=environment, text=True)
    chain.check_peak("in process", int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10)


def test_by_name(chain):
    with serving_process("--warm-up", f"--graph=net={chain.path}") as server:
        chain.check_served("--graph", server, "net")


def test_through_curl_the_client_and_a_restart(chain, store):
    files = {file.name: file for file in chain.path.parent.iterdir()}
    files["model"] = files.pop(chain.path.name)
    form = [f"-F{name}=@{file}" for name, file in files.items()]
    with serving_process("--warm-up", store) as server, Client(server.url) as client:
        reply = subprocess.check_output(["curl", "-sSf", *form, f"{server.url}/v1/graphs"])
        graph = json.loads(reply)["id"]
        chain.check_served("curl", server, graph)
        remote = client.graph(chain.path)
        rows, result = rows_and_result(2, chain.layers, WIDTH)
        assert remote.id == graph
        assert np.array_equal(*remote.run({"v0": rows}).values(), result)
        chain.check_served("uploaded again by the client", server, graph)
    with serving_process("--warm-up", store) as server:
        chain.check_served("from the store", server, graph)
        server.http.put("/v1/graphs/net", json={"id": graph}).raise_for_status()
    with serving_process("--warm-up", store) as server:
        chain.check_served("by a stored name", server, "net")
