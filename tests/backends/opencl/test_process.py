"""What only a fresh process shows: missing drivers, caches, thread limits, and Oclgrind."""

import os
import sys
import textwrap
from pathlib import Path

import pytest

from support.programs import ROOT, run, tool

PRELUDE = """
import os, pathlib
import numpy as np
import transom
from support.jobs import job_for
from transom.backends.opencl import open_devices
from transom.core.storage import to_host

def copy(device, *shape):
    x = np.ones(shape, np.uint8)
    out = device.allocate(shape, x.dtype)
    device.prepare(job_for("concatenate", [x]).plan.call).run([device.upload(x)], [out], [None])
    assert to_host(out).all()
"""


def environment(**settings):
    """Ours, without what opening OpenCL in this process has added."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("POCL_", "PYOPENCL_"))}
    path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    return inherited | {"PYTHONPATH": path} | {k: str(v) for k, v in settings.items()}


def run_python(program, **settings):
    source = PRELUDE + textwrap.dedent(program)
    return run(sys.executable, "-c", source, env=environment(**settings), timeout=300).stdout.split(
        "\n"
    )[:-1]


@pytest.fixture
def _pocl(device):
    if "Portable Computing Language" not in device.describe()["platform"]:
        pytest.skip("the first device is not PoCL's")


def test_without_a_platform_the_cpu_serves_and_the_reason_is_listed(tmp_path):
    program = """
        import pyopencl
        print(transom.devices()["unavailable"]["opencl"])
        print(transom.add([1], [2]).info.backend)
        """
    # pyopencl also looks for drivers in its own folder, unless it is told of another.
    empty = dict.fromkeys(("OCL_ICD_VENDORS", "PYOPENCL_HOME"), tmp_path)
    reason, backend = run_python(program, **empty, OCL_ICD_FILENAMES="")
    assert reason.startswith("no OpenCL platform was found")
    assert "pocl" in reason
    assert backend == "cpu"


@pytest.mark.usefixtures("_pocl")
def test_neither_a_new_shape_nor_a_new_process_compiles(tmp_path):
    program = """
        def compiled():
            found = pathlib.Path(os.environ["XDG_CACHE_HOME"]).rglob("*.so")
            return sorted((str(path), path.stat().st_mtime_ns) for path in found)

        device = open_devices()[0]
        for shape in [(3,), (77, 5), (3001, 3001)]:
            copy(device, *shape)
            print(compiled())
        """
    lines = [line for _ in range(2) for line in run_python(program, XDG_CACHE_HOME=tmp_path)]
    assert len(lines) == 6
    assert len(set(lines)) == 1
    assert lines[0].count("copy.so") == 1


def test_an_unwritable_cache_costs_no_device_and_leaves_nothing_behind(tmp_path):
    program = "copy(open_devices()[0], 5)"
    run_python(program, XDG_CACHE_HOME="/dev/null/cache", HOME="/dev/null", TMPDIR=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("_pocl")
def test_pocl_keeps_to_the_thread_budget():
    program = "print(open_devices()[0].describe()['compute_units'])"
    assert run_python(program, TRANSOM_THREADS=1) == ["1"]


def test_a_process_exits_with_work_queued_and_tensors_alive():
    program = """
        x = transom.Tensor(np.ones(1 << 22, np.uint8)).to("opencl:0")
        kept = [transom.add(x, x) for _ in range(9)]
        print(kept[0].device)
        """
    assert run_python(program) == ["opencl:0"]


def oclgrind_log(folder, *arguments):
    log, script = folder / "oclgrind.log", Path(__file__).with_name("under_oclgrind.py")
    command = [tool("oclgrind"), "--data-races", "--uniform-writes", "--log", log]
    run(*command, sys.executable, script, *arguments, env=environment(XDG_CACHE_HOME=folder))
    return log.read_text()


def test_oclgrind_finds_no_race_and_no_access_out_of_bounds(tmp_path):
    assert oclgrind_log(tmp_path) == ""


def test_oclgrind_does_find_a_buffer_that_is_one_element_short(tmp_path):
    assert "Invalid write" in oclgrind_log(tmp_path, "--short")
