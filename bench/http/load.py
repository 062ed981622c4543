"""Servers on loopback, and wrk to load them."""

from __future__ import annotations

import contextlib
import json
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import httpx

from bench.harness import Sample, SkipError, WrongResultError

CONNECTIONS = 8
_START_SECONDS = 120
_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open({body}, "rb"):read("*a")
{headers}
function done(run, latency)
  local e = run.errors
  print(run.requests, run.duration, e.connect + e.read + e.write + e.status + e.timeout,
        latency:percentile(50), latency:percentile(99))
end
"""


class Post(NamedTuple):
    """The one request that a server is sent, over and over."""

    url: str
    body: bytes
    headers: Mapping[str, str]

    def send(self) -> httpx.Response:
        return httpx.post(self.url, content=self.body, headers=self.headers, trust_env=False)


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


def _answers(http: httpx.Client, url: str) -> bool:
    try:
        return http.get(url).is_success
    except httpx.TransportError:
        return False


def wrk(post: Post, seconds: int, stem: Path) -> Callable[[], Sample]:
    """A function that loads the server for `seconds`. Its files are named after `stem`."""
    if shutil.which("wrk") is None:
        raise SkipError("wrk is not installed")
    body, script = stem.with_suffix(".body"), stem.with_suffix(".lua")
    body.write_bytes(post.body)
    headers = "\n".join(f'wrk.headers["{name}"] = "{text}"' for name, text in post.headers.items())
    script.write_text(_SCRIPT.format(body=json.dumps(str(body)), headers=headers))
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout=30s", f"-s{script}"]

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
