"""Watching a server as an operator does, and talking to it over a bare connection."""

import contextlib
import http.client
import json
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from support import wire
from support.stored import ADD
from transom.runtime.scheduler import DevicePool, Scheduler
from transom.runtime.scheduler.pool import default_opener

ADD_BODY = json.dumps(ADD).encode()


def host_scheduler():
    """A scheduler without the backends that take seconds to open."""
    return Scheduler(DevicePool({name: default_opener(name) for name in ("cpu", "reference")}))


def metric(client, name, **labels):
    """The sum of a metric's series that have these labels."""
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


@contextlib.contextmanager
def peak_above_idle(server):
    """Yields a function that gives how far the resident size has risen, at its highest."""
    warm = np.ones(1 << 18, np.uint8)
    assert server.http.post(wire.ADD, content=wire.packed(a=warm, b=warm)).status_code == 200
    idle = server.memory("VmRSS")
    with contextlib.suppress(OSError):  # forgets the peak of starting up
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    yield lambda: server.memory("VmHWM") - idle


def head(length=None, path="/v1/kernels/add/run", extra=""):
    """The start of a request, up to its body: `ADD_BODY`, unless `length` says otherwise."""
    length = len(ADD_BODY) if length is None else length
    fields = f"Host: localhost\r\nContent-Length: {length}\r\n{extra}"
    return f"POST {path} HTTP/1.1\r\n{fields}\r\n".encode()


def read_reply(connection):
    """The next reply's status, JSON and headers."""
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return reply.status, json.loads(reply.read()), reply.headers


def workers_of(process):
    """The children but for multiprocessing's resource tracker."""
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return [int(pid) for pid in children if b"spawn_main" in _command_of(pid)]


def _command_of(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    except (FileNotFoundError, ProcessLookupError):
        return b""
