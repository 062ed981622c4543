"""NVIDIA Triton, whose Python backend calls OpenCV.

The `nvidia-pytriton` wheel holds the server. It needs NumPy 1, so it goes into an environment of
its own, with `opencv-python-headless`, and TRITON_PYTHON names that environment's interpreter.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench.http.load import Post, started
from transom.core.dtypes import HostArray

_CONFIG = """
backend: "python"
input [{name: "a" data_type: TYPE_UINT8 dims: [-1, -1]},
       {name: "b" data_type: TYPE_UINT8 dims: [-1, -1]}]
output [{name: "out" data_type: TYPE_UINT8 dims: [-1, -1]}]
instance_group [{kind: KIND_CPU count: %d}]
"""
_MODEL = """
import cv2
import triton_python_backend_utils as backend

cv2.setNumThreads(1)  # there is an instance for each core


class TritonPythonModel:
    def execute(self, requests):
        return [self.add(request) for request in requests]

    def add(self, request):
        a, b = (backend.get_input_tensor_by_name(request, name).as_numpy() for name in "ab")
        return backend.InferenceResponse([backend.Tensor("out", cv2.add(a, b))])
"""
_PROBE = """
import sysconfig
print(sysconfig.get_path("platlib"), sysconfig.get_config_var("LIBDIR"),
      sysconfig.get_python_version(), sep="\\n")
"""


def interpreter() -> str | None:
    return os.environ.get("TRITON_PYTHON")


@contextlib.contextmanager
def serving(python: str, folder: Path, instances: int) -> Iterator[str]:
    probed = subprocess.check_output([python, "-c", _PROBE], text=True)
    packages, libraries, version = probed.splitlines()
    root, model = Path(packages, "pytriton", "tritonserver"), folder / "models" / "add"
    (model / "1").mkdir(parents=True)
    (model / "config.pbtxt").write_text(_CONFIG % instances)
    (model / "1" / "model.py").write_text(_MODEL)
    backend = shutil.copytree(root / "backends" / "python", folder / "backends" / "python")
    shutil.copy(root / "python_backend_stubs" / version / "triton_python_backend_stub", backend)
    search = [Path(packages, "nvidia_pytriton.libs"), libraries]
    # The backend takes its packages from the first Python on the path.
    path = f"{Path(python).absolute().parent}:{os.environ['PATH']}"
    env = {"PATH": path, "LD_LIBRARY_PATH": ":".join(map(str, search))}
    command = [
        root / "bin" / "tritonserver",
        f"--model-repository={model.parent}",
        f"--backend-directory={backend.parent}",
        "--http-address=127.0.0.1",
        "--allow-grpc=false",
        "--allow-metrics=false",
    ]
    ready = "/v2/models/add/ready"
    with started(lambda port: [*command, f"--http-port={port}"], ready, os.environ | env) as url:
        yield url


def add_request(url: str, a: HostArray, b: HostArray) -> Post:
    """The sum in the binary form of Triton's protocol, which is its quickest over HTTP."""
    described = {
        "shape": a.shape,
        "datatype": "UINT8",
        "parameters": {"binary_data_size": a.nbytes},
    }
    inputs = [{"name": name, **described} for name in "ab"]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))}
    return Post(f"{url}/v2/models/add/infer", head + a.tobytes() + b.tobytes(), headers)
