"""Starting, forking and leaving a process that uses the driver."""

import os
import subprocess
import sys
import textwrap

PRELUDE = """
import os, sys, threading
import numpy as np
import transom
from transom.core.devices import UnavailableError
from transom.backends.gles import open_devices
"""


def run_python(program, **environment):
    """What the program prints, having checked that it ends by itself and without complaint."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c"]
    finished = subprocess.run(
        [*command, PRELUDE + textwrap.dedent(program)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert finished.returncode == 0, finished.stderr
    assert "Traceback" not in finished.stderr
    return finished.stdout.splitlines()


def test_a_process_exits_with_work_queued_and_tensors_alive():
    assert run_python("""
        x = transom.Tensor(np.ones(1 << 20, np.uint8)).to("gles:0")
        kept = [transom.add(x, x) for _ in range(9)]
        print(kept[0].device)
        """) == ["gles:0"]


def test_a_fork_is_refused_at_once_and_the_parent_carries_on():
    lines = run_python("""
        x = transom.Tensor([1, 2], "u8").to("gles:0")
        if os.fork() == 0:
            for attempt in (x.numpy, open_devices):
                try:
                    attempt()
                except (RuntimeError, UnavailableError) as error:
                    print(error)
            del x
            print(transom.add([1], [2]).tolist())
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]), transom.add(x, x).tolist())
        """)
    assert ["after fork" in line for line in lines[:2]] == [True, True]
    assert lines[2:] == ["[3]", "7 [2, 4]"]


def test_egl_without_a_driver_gives_the_reason_and_leaves_no_thread(tmp_path):
    program = """
        try:
            open_devices()
        except UnavailableError as error:
            print(error, threading.active_count())
        """
    lines = run_python(program, __EGL_VENDOR_LIBRARY_FILENAMES=str(tmp_path / "absent.json"))
    assert lines == ["EGL is installed, but no driver offers a device 1"]


def test_looking_for_a_gpu_loads_no_software_renderer():
    """Mesa would export its LLVM to every library that is loaded later."""
    lines = run_python("""
        import ctypes
        from transom.runtime.scheduler import default_scheduler
        default_scheduler().pool.find_accelerators()
        print(hasattr(ctypes.CDLL(None), "LLVMContextCreate"))
        print(open_devices()[0].shares_cpu)
        """)
    assert lines != ["True", "True"]
