"""What a worker changes while very many requests are open."""

import contextlib
import os
import subprocess
from pathlib import Path

import numpy as np

from support.monitoring import head
from support.server import serving_process, wait_until
from support.wire import ADD, packed
from transom.core.threads import thread_budget
from transom_service.server.crowd import CROWD, NICENESS


def test_the_threads_that_compute_give_way_to_the_loop():
    flags, frame = ("--threads=2", "--body-timeout-seconds=600"), np.ones(8 << 20, np.uint8)
    with (
        serving_process(*flags, stderr=subprocess.DEVNULL) as server,
        contextlib.ExitStack() as stack,
    ):
        assert server.http.post(ADD, content=packed(a=frame, b=frame)).status_code == 200
        pid = server.process.pid
        threads = [int(task.name) for task in Path(f"/proc/{pid}/task").iterdir()]

        def lowered():
            found = []
            for thread in threads:
                with contextlib.suppress(ProcessLookupError):
                    found += [thread] * (os.getpriority(os.PRIO_PROCESS, thread) == low)
            return found

        low = os.nice(0) + NICENESS
        assert lowered() == []
        for _ in range(CROWD + 1):
            stack.enter_context(server.connect()).sendall(head())
        wait_until(lambda: len(lowered()) == min(thread_budget(), 2), "the cpu's threads")
        assert pid not in lowered()
