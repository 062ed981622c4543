"""`pip install` gives a working transom away from the checkout, by each way that users take."""

import contextlib
import io
import os
import platform
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image
from scikit_build_core.build import build_sdist

import transom
from deploy import wheels
from support.onnx_models import model_of, node, run_onnxruntime
from support.programs import ROOT, run, running, tool
from support.server import PATIENCE, free_port, wait_until

# With this folder inside the sources, ccache sees the same paths in every copy of them.
SAME_PATHS = "--config-settings=build-dir=build/native"
PINNED = f"--constraint={ROOT / 'constraints.txt'}"
PHOTO = ROOT / "examples/photos/dandelion.jpg"
# What another compiler, C++ library or ABI could change.
WHEEL_TESTS = [
    ROOT / "tests/conformance/test_in_process.py",
    ROOT / "tests/backends/cpu/test_pool.py",
    ROOT / "tests/runtime/test_prepared_calls.py",
]


class User:
    """Someone with a new virtual environment in `home`."""

    def __init__(self, home, python, **variables):
        run(python, "-m", "venv", home / "venv")
        self.home, self.programs = home, home / "venv/bin"
        inherited = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
        self.options = {"cwd": home, "env": {**inherited, "TMPDIR": str(home), **variables}}

    def runs(self, program, *arguments):
        return run(self.programs / program, *arguments, **self.options)

    def installs(self, url, *options):
        self.runs("pip", "install", "--no-compile", PINNED, *options, f"transom[onnx] @ {url}")

    @contextlib.contextmanager
    def serves(self):
        port, log = free_port(), self.home / "server.log"
        command = (self.programs / "transom", "serve", "--no-warm-up", f"--port={port}")
        with (
            running(*command, log=log, **self.options) as server,
            httpx.Client(
                base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE, trust_env=False
            ) as http,
        ):

            def is_ready():
                assert server.poll() is None, log.read_text()
                with contextlib.suppress(httpx.TransportError):
                    return http.get("/readyz").is_success

            wait_until(is_ready, "the server")
            yield http


def tracked_package_files():
    listed = subprocess.check_output(["git", "ls-files", "*/transom*/*"], cwd=ROOT, text=True)
    return {Path(*Path(line).parts[1:]) for line in listed.splitlines()}


def assert_it_works(user):
    [site] = user.home.glob("venv/lib/python*/site-packages")
    assert [name for name in tracked_package_files() if not (site / name).exists()] == []
    user.runs("python", "-c", "import transom_client")

    np.save(user.home / "a.npy", np.uint8([200, 3]))
    user.runs("transom", "run", "add", "a.npy", "a.npy", "backend=cpu", "-o", "sum.npy")
    assert np.load(user.home / "sum.npy").tolist() == [255, 6]

    with user.serves() as http:
        assert_it_resizes_a_picture(http)
        assert_it_runs_a_model(http)


def assert_it_resizes_a_picture(http):
    reply = http.post(
        "/v1/kernels/resize/run?size=240,320&interpolation=lanczos&fit=crop",
        files={"x": PHOTO.read_bytes()},
        headers={"Accept": "image/png"},
    )
    assert reply.status_code == 200, reply.text
    with Image.open(PHOTO) as photo:
        expected = transom.resize(photo, size=(240, 320), interpolation="lanczos", fit="crop")
    assert np.array_equal(Image.open(io.BytesIO(reply.content)), expected)


def assert_it_runs_a_model(http):
    """Its numbers are whole, so that every order of summing gives ONNX Runtime's result."""
    generator = np.random.default_rng(0)
    x, filters, weights = (
        generator.integers(-4, 5, shape).astype(np.float32)
        for shape in ((1, 3, 10, 10), (8, 3, 3, 3), (512, 10))
    )
    nodes = [
        node("Conv", "x filters", "sums"),
        node("Relu", "sums", "maps"),
        node("Flatten", "maps", "features"),
        node("Gemm", "features weights"),
    ]
    model = model_of(nodes, {"x": x}, {"filters": filters, "weights": weights}).SerializeToString()
    onnx = {"Content-Type": "application/onnx"}
    stored = http.post("/v1/graphs?name=net", content=model, headers=onnx)
    assert stored.is_success, stored.text
    np.save(body := io.BytesIO(), x)
    reply = http.post("/v1/graphs/net/run", content=body.getvalue())
    assert reply.status_code == 200, reply.text
    assert np.array_equal(np.load(io.BytesIO(reply.content)), *run_onnxruntime(model, {"x": x}))


@pytest.mark.parametrize("abi", wheels.PYTHONS)
def test_a_wheel_needs_no_compiler(tmp_path, abi):
    tool("micromamba")
    wheels.build(platform.machine(), abi, tmp_path)
    [wheel] = tmp_path.glob(f"transom-*-{abi}-manylinux_2_28_*.whl")
    user = User(tmp_path, wheels.python_for(abi), PATH=str(tmp_path / "venv/bin"))
    user.installs(wheel.as_uri(), "--only-binary=:all:")
    assert_it_works(user)
    user.runs("pip", "install", PINNED, "pytest", "pytest-timeout")
    # Some of these tests use PoCL, which needs `ld`.
    user.options["env"] |= {"PATH": os.environ["PATH"], "TRANSOM_TEST_TARGETS": "cpu,cpu/scalar"}
    print(user.runs("pytest", "-q", "-p", "no:cacheprovider", *WHEEL_TESTS).stdout)


def sdist(home):
    with contextlib.chdir(ROOT):
        return (home / build_sdist(str(home))).as_uri()


def git_url(home):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [sdist, git_url])
def test_the_sources_compile(tmp_path, source):
    user = User(tmp_path, sys.executable, CCACHE_BASEDIR=str(tmp_path), CCACHE_NOHASHDIR="true")
    user.installs(source(tmp_path), SAME_PATHS)
    assert_it_works(user)
