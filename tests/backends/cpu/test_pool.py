"""The native thread pool under concurrent callers, across a fork, and at rest."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.cpu import ISAS, eager_device, launch
from transom import Tensor
from transom.core.request import Request

PRELUDE = """
    import os, time
    import numpy as np
    from transom import _native as native

    target, u8 = native.Target("scalar", 4), native.Type.U8
    add = native.Map(target, native.RowOperation(target, "linear", [u8] * 3, [1, 1, 0], [], b""))
    ones = np.ones(1 << 20, np.uint8)

    def add_in_parallel():
        out = np.zeros_like(ones)
        assert add.run([ones, ones], [out], []) > 1 and (out == 2).all()

    def workers():
        tasks = (f"/proc/self/task/{task}" for task in os.listdir("/proc/self/task"))
        return [task for task in tasks if open(task + "/comm").read() == "transom-cpu\\n"]

    def wait_until(condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)
"""

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run_script(body):
    script = textwrap.dedent(PRELUDE) + textwrap.dedent(body)
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120, env=environment)


def test_concurrent_callers_each_get_their_own_result():
    devices = [eager_device(ISAS[-1], threads) for threads in (2, 3, 7)]

    def call(number):
        x = np.full(70_000 + number, number, np.int32)
        request = Request({"a": Tensor(x), "b": Tensor(x)})
        [out], windows = launch(devices[number % len(devices)], "add", request)
        return windows > 1 and np.array_equal(out, 2 * x)

    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(call, range(600)))


@on_linux
def test_a_child_forked_during_a_job_starts_workers_of_its_own():
    run_script("""
        import threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
        stop = threading.Event()

        def keep_busy():
            while not stop.is_set():
                add_in_parallel()

        threading.Thread(target=keep_busy, daemon=True).start()
        wait_until(workers)
        for _ in range(3):
            if (child := os.fork()) == 0:
                add_in_parallel()
                wait_until(lambda: len(workers()) == 3)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        stop.set()
    """)


def test_exiting_while_a_daemon_thread_is_in_a_kernel_is_clean():
    run_script("""
        import threading
        started, out = threading.Event(), np.empty_like(ones)

        def keep_busy():
            while add.run([ones, ones], [out], []):
                started.set()

        threading.Thread(target=keep_busy, daemon=True).start()
        started.wait()
    """)


@on_linux
def test_workers_start_on_demand_and_sleep_when_idle():
    run_script("""
        assert not workers()
        add_in_parallel()
        wait_until(lambda: len(workers()) == 3)

        def activity():
            lines = [line for task in workers() for line in open(task + "/status")]
            return [line for line in lines if line.startswith("State") or "switches" in line]

        def stays_asleep():
            before = activity()
            time.sleep(0.2)
            return activity() == before and sum("sleeping" in line for line in before) == 3

        wait_until(stays_asleep)
    """)
