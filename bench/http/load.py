"""Servers on loopback, and wrk to load them."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import httpx

from bench.harness import Sample, SkipError, WrongResultError

CONNECTIONS = 8
_START_SECONDS = 120
_HTTP = httpx.Client(timeout=30, trust_env=False)
"""Making a client takes tens of milliseconds."""
_ONE_BODY = 'wrk.body = file:read("*a")'
"""wrk copies what a `request` function returns, which would show beside a large body."""
_BODIES_IN_TURN = """
local requests, last = {}, 0
function init()
  for index, size in ipairs({%s}) do
    requests[index] = wrk.format(nil, nil, nil, file:read(size))
  end
end
function request()
  last = last %% #requests + 1
  return requests[last]
end
"""
_SCRIPT = """
wrk.method = "POST"
local file = io.open({path}, "rb")
{headers}
{bodies}
function done(run, latency)
  local e = run.errors
  print(run.requests, run.duration, e.connect + e.read + e.write + e.status + e.timeout,
        latency:percentile(50), latency:percentile(99))
end
"""


class Post(NamedTuple):
    """A request that a server is sent, over and over."""

    url: str
    body: bytes
    headers: Mapping[str, str]

    def send(self) -> httpx.Response:
        return _HTTP.post(
            self.url, content=self.body, headers={**self.headers, "Connection": "close"}
        )


@contextlib.contextmanager
def started(
    command: Callable[[int], Sequence[object]],
    ready_path: str,
    env: Mapping[str, str] | None = None,
) -> Iterator[str]:
    """The URL of a server that `command` starts on a given port, once `ready_path` answers 200."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url, words = f"http://127.0.0.1:{port}", [str(word) for word in command(port)]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(words, env=env, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            with httpx.Client(trust_env=False) as http:
                while not _answers(http, url + ready_path):
                    if server.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise RuntimeError(f"{' '.join(words)} did not start:\n{log.read()}")
                    time.sleep(0.1)
            yield url
        finally:
            server.terminate()


def transom_server(env: Mapping[str, str] | None = None) -> contextlib.AbstractContextManager[str]:
    """The URL of `transom serve` with its default settings."""
    command = [sys.executable, "-m", "transom_service", "serve", "--store=:temporary:"]
    return started(lambda port: [*command, f"--port={port}"], "/readyz", env)


@functools.cache
def shared_server() -> str:
    """The URL of one such server that lasts for the run, since warming up takes seconds."""
    atexit.register((stack := contextlib.ExitStack()).close)
    return stack.enter_context(transom_server())


def peer_server(module: str, *arguments: object) -> contextlib.AbstractContextManager[str]:
    """The URL of a FastAPI server whose module takes a port and these arguments."""
    return started(lambda port: [sys.executable, "-m", module, port, *arguments], "/docs")


def _answers(http: httpx.Client, url: str) -> bool:
    try:
        return http.get(url).is_success
    except httpx.TransportError:
        return False


def wrk(
    post: Post,
    seconds: int,
    stem: Path,
    bodies: Sequence[bytes] = (),
    connections: int = CONNECTIONS,
) -> Callable[[], Sample]:
    """A function that loads the server for `seconds`. Its files are named after `stem`.

    Any `bodies` are sent in turn, in place of the post's own.
    """
    if shutil.which("wrk") is None:
        raise SkipError("wrk is not installed")
    body, script = stem.with_suffix(".body"), stem.with_suffix(".lua")
    body.write_bytes(b"".join(bodies) or post.body)
    headers = "\n".join(f'wrk.headers["{name}"] = "{text}"' for name, text in post.headers.items())
    sending = _BODIES_IN_TURN % ",".join(str(len(each)) for each in bodies) if bodies else _ONE_BODY
    script.write_text(_SCRIPT.format(path=json.dumps(str(body)), headers=headers, bodies=sending))
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"-s{script}"]

    def sample() -> Sample:
        post.send()  # its answer shows that the server is through with any earlier load
        report = subprocess.check_output([*command, post.url], text=True)
        post.send()
        requests, micros, errors, p50, p99 = map(float, report.splitlines()[-1].split())
        if errors or not requests:
            raise WrongResultError(f"{errors:.0f} of {requests:.0f} requests to {post.url} failed")
        rate = requests / micros * 1e6
        return Sample(1 / rate, {"requests_per_s": rate, "p50_ms": p50 / 1e3, "p99_ms": p99 / 1e3})

    return sample
