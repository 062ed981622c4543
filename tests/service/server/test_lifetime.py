"""A server from its start to its exit: readiness, logs, workers and the drain."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import pytest

from support.devices import Rigged
from support.monitoring import ADD_BODY, head, metric, read_reply, workers_of
from support.server import PATIENCE, serving, serving_process, wait_until
from support.stored import (
    ADD,
    add_stored,
    adder,
    post_graph,
    refusal_of,
    run_stored_graph,
    store,
    values_of,
)
from transom.backends.reference import ReferenceDevice
from transom.core.threads import thread_budget
from transom.errors import DeviceFailedError
from transom.runtime.scheduler import DevicePool, Scheduler
from transom_service.inference.service import Service
from transom_service.run_directory import run_directory
from transom_service.settings import TEMPORARY_STORE, Settings


def test_readiness_waits_for_the_devices_and_liveness_does_not():
    warmed = threading.Event()

    class Slow(ReferenceDevice):
        def warm_up(self):
            warmed.wait(PATIENCE)

    scheduler = Scheduler(DevicePool({"reference": lambda: [Slow()]}))
    with serving(scheduler, warm_up=True) as server:
        probes = (
            "/healthz",
            "/v2/health/live",
            "/readyz",
            "/v2/health/ready",
            "/v2/models/add/ready",
        )
        statuses = [server.http.get(path).status_code for path in probes]
        warmed.set()
        assert statuses == [200, 200, 503, 503, 503]
        wait_until(lambda: {server.http.get(path).status_code for path in probes} == {200})


def test_the_log_is_json_lines_with_request_ids_and_without_keys(tmp_path):
    log, key = tmp_path / "log", {"authorization": "Bearer hunter2"}
    with (
        log.open("w") as stderr,
        serving_process(env={"TRANSOM_NAMED_KEYS": "ci=hunter2"}, stderr=stderr) as server,
    ):
        ran = server.http.post("/v1/kernels/add/run", json=ADD, headers=key)
        odd = server.http.get('/a%0A{"level":"forged"}%ff?secret=hunter2')
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert server.url in lines[0]["message"]
    requests = {line["request_id"]: line for line in lines if line["message"] == "request"}
    first, second = (requests.pop(reply.headers["x-request-id"]) for reply in (ran, odd))
    assert (first["path"], first["status"]) == ("/v1/kernels/add/run", 200)
    assert (first["key"], second.get("key")) == ("ci", None)
    assert first["backend"] == ran.json()["info"]["backend"]
    assert (second["level"], second["code"], second["path"][:3]) == ("info", "unauthorized", "/a\n")
    assert not requests, "probes are not logged"
    assert "hunter2" not in log.read_text()
    assert server.process.returncode == 0


ENDLESS_DRAIN = "--drain-seconds=600", "--body-timeout-seconds=600"


@contextlib.contextmanager
def accepted(server, length=None):
    """A connection whose request the server has taken, and whose body it now awaits."""
    with server.connect() as connection:
        connection.sendall(head(length, extra="Expect: 100-continue\r\n"))
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        yield connection


def test_sigterm_fails_readiness_and_finishes_what_was_accepted(tmp_path):
    inputs = {name: {"data": list(range(1000))} for name in "ab"}
    slow = json.dumps({"inputs": inputs, "options": {"backend": "reference", "windows": 1000}})
    with (
        serving_process("--workers=2", *ENDLESS_DRAIN, env={"TMPDIR": str(tmp_path)}) as server,
        accepted(server) as arriving,
        contextlib.ExitStack() as stack,
    ):
        jobs = [stack.enter_context(accepted(server, len(slow))) for _ in range(4)]
        for job in jobs:
            job.sendall(slow.encode())
        server.process.terminate()
        for path, status in (("/readyz", 503), ("/v2", 503), ("/healthz", 200)):
            wait_until(lambda path=path, status=status: answers(server, path) == status, path)
        for job in jobs:
            assert read_reply(job)[1]["outputs"]["out"]["data"] == list(range(0, 2000, 2))
        arriving.sendall(ADD_BODY)
        assert read_reply(arriving)[0] == 200
        assert server.process.wait(PATIENCE) == 0
    assert not list(tmp_path.iterdir())


def test_a_second_ctrl_c_ends_the_drain():
    with (
        serving_process(*ENDLESS_DRAIN) as server,
        accepted(server) as arriving,
        accepted(server) as stalled,
    ):
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: answers(server, "/readyz") == 503, "readiness to fail")
        arriving.sendall(ADD_BODY)
        status, _, headers = read_reply(arriving)
        assert (status, headers["connection"]) == (200, "close")
        server.process.send_signal(signal.SIGINT)
        status, problem, headers = read_reply(stalled)
        assert (status, problem["code"], headers["retry-after"]) == (503, "draining", "1")
        assert server.process.wait(PATIENCE) == 0


def answers(server, path):
    """The status on a new connection, or None if a worker that was just leaving took it."""
    try:
        return httpx.get(
            server.url + path, trust_env=False, verify=False, timeout=PATIENCE
        ).status_code
    except httpx.TransportError:
        return None


def test_the_drain_has_a_deadline_and_a_log_that_nobody_reads_stops_nothing():
    with (
        serving_process("--drain-seconds=0.3", stderr=subprocess.PIPE, pipesize=4096) as server,
        contextlib.ExitStack() as stack,
    ):
        assert {server.http.get("/" + "a" * 200).status_code for _ in range(30)} == {404}
        stalled = stack.enter_context(accepted(server))
        server.process.terminate()
        assert read_reply(stalled)[1]["code"] == "draining"
        assert server.process.wait(PATIENCE) == 0


@contextlib.contextmanager
def only(worker, server):
    """A client whose requests go to this worker, since the others are paused."""
    others = [pid for pid in workers_of(server.process) if pid != worker]
    try:
        for pid in others:
            os.kill(pid, signal.SIGSTOP)
            wait_until(lambda pid=pid: state_of(pid) == "T")
        with httpx.Client(
            base_url=server.url, timeout=PATIENCE, trust_env=False, verify=False
        ) as http:
            yield http
    finally:
        for pid in others:
            os.kill(pid, signal.SIGCONT)


def state_of(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def test_workers_share_threads_store_and_metrics_and_outlive_each_other(tmp_path, monkeypatch):
    with serving_process("--workers=2", env={"TMPDIR": str(tmp_path)}) as server:
        first, second = workers_of(server.process)
        with only(first, server) as http:
            weights, spare = store(http, [10]), store(http, [20])
            graph = post_graph(http, adder({"ref": weights}))
            assert values_of(add_stored(http, spare, [1])) == [21]
        with only(second, server) as http:
            assert values_of(run_stored_graph(http, graph, [1])) == [11]
            assert http.delete(f"/v1/tensors/{spare}").status_code == 204
            assert metric(http, "transom_compute_seconds_count") == 2
        with only(first, server) as http:
            assert refusal_of(add_stored(http, spare, [1])) == (404, "unknown_ref")
        share = b"TRANSOM_THREADS=%d" % max(thread_budget() // 2, 1)
        for pid in (first, second):
            assert share in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")

        with only(first, server) as http, accepted(server):
            assert metric(http, "transom_requests_in_flight") >= 2
            os.kill(first, signal.SIGKILL)
        wait_until(lambda: set(workers_of(server.process)) - {first, second}, "a replacement")
        assert answers(server, "/readyz") == 200
        [third] = set(workers_of(server.process)) - {first, second}
        with only(third, server) as http:
            assert values_of(run_stored_graph(http, graph, [2])) == [12]
            assert metric(http, "transom_compute_seconds_count") == 3
        wait_until(
            lambda: metric(server.http, "transom_requests_in_flight") == 1, "only the scrape"
        )

        server.process.kill()
        wait_until(lambda: {state_of(second), state_of(third)} <= {None, "Z"}, "orphans to go")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with run_directory() as living, run_directory() as other:
        assert set(tmp_path.iterdir()) == {living.root, other.root}


@pytest.mark.parametrize(
    ("flags", "environment", "expected"),
    [
        (["--workers=2", "--graph=net=absent.json"], {}, "absent.json"),
        ([], {"TRANSOM_ISA": "mmx"}, "TRANSOM_ISA"),
    ],
)
def test_a_server_that_cannot_get_ready_exits_and_says_why(flags, environment, expected):
    command = [sys.executable, "-m", "transom_service", "serve", "--port=0", *flags]
    ended = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=PATIENCE
    )
    assert ended.returncode == 1
    assert expected in ended.stderr
    assert "Traceback" not in ended.stderr


def test_a_worker_that_dies_before_it_is_warm_ends_the_server():
    command = [sys.executable, "-m", "transom_service", "serve", "--port=0", "--workers=2"]
    with subprocess.Popen([*command, "--no-warm-up"], stderr=subprocess.PIPE) as process:
        try:
            wait_until(lambda: workers_of(process), "a worker")
            os.kill(workers_of(process)[0], signal.SIGKILL)
            assert process.wait(PATIENCE) == 1
        finally:
            process.kill()
        assert b"ended with status -9" in process.stderr.read()


def test_a_hangup_ends_the_workers_as_it_does_a_single_process(tmp_path):
    def expect_hangups():  # the tests may run under nohup
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    environment = {"TMPDIR": str(tmp_path)}
    with serving_process("--workers=2", env=environment, preexec_fn=expect_hangups) as server:
        workers = workers_of(server.process)
        server.process.send_signal(signal.SIGHUP)
        assert server.process.wait(PATIENCE) == -signal.SIGHUP
        wait_until(lambda: set(map(state_of, workers)) <= {None, "Z"}, "the workers to go")


def test_with_workers_a_pooled_connection_is_sent_to_connect_again():
    with serving_process("--workers=2") as server:
        wait_until(lambda: server.http.get("/healthz").headers.get("connection") == "close")
        assert server.http.get("/healthz").status_code == 200


@pytest.mark.parametrize("is_gpu", [True, False])
def test_a_server_that_requires_a_gpu_is_ready_only_with_one(is_gpu):
    device = Rigged(ReferenceDevice(), id="opencl:0", backend="opencl", shares_cpu=not is_gpu)
    settings = Settings(require_gpu=True, warm_up=False, store=TEMPORARY_STORE)
    service = Service(settings, Scheduler(DevicePool({"opencl": lambda: [device]})))

    async def start():
        async with service.running():
            return service.ready

    if is_gpu:
        assert asyncio.run(start())
    else:
        with pytest.raises(DeviceFailedError, match="opencl:0: it is the CPU; gles: it is turned"):
            asyncio.run(start())
