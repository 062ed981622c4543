"""Three replicas that share a store, behind nginx with deploy/nginx.conf, lose no request."""

import contextlib
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from support.graphs import classifier_graph, frames
from support.programs import ROOT, running, tool
from support.server import free_port, serving_process, wait_until
from transom_client import Client, Ref

KEY = "replica-test-key"
CALLERS = 6
LONGEST_LOAD_SECONDS = 300
NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    log_format attempts '$upstream_addr|$upstream_status';
    access_log attempts.log attempts;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    include transom.conf;
}
"""


class Cluster:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self.ports = [free_port() for _ in range(3)]
        self.replicas = {}
        for port in self.ports:
            self.start(port)
        self.url = self._start_proxy()

    def start(self, port):
        log = self._stack.enter_context((self._folder / f"{port}.log").open("a"))
        store, keys = f"--store={self._folder / 'store'}", {"TRANSOM_API_KEYS": KEY}
        replica = serving_process(store, "--threads=1", port=port, env=keys, stdout=log, stderr=log)
        self.replicas[port] = self._stack.enter_context(replica)

    def _start_proxy(self):
        front, config = free_port(), (ROOT / "deploy/nginx.conf").read_text()
        for documented, port in enumerate([front, *self.ports], start=8000):
            config = config.replace(f"127.0.0.1:{documented}", f"127.0.0.1:{port}")
        (self._folder / "transom.conf").write_text(config)
        (self._folder / "nginx.conf").write_text(NGINX)
        command = ("nginx", "-p", self._folder, "-c", "nginx.conf", "-e", "stderr")
        self._stack.enter_context(running(*command, log=self._folder / "nginx.log"))
        url = f"http://127.0.0.1:{front}"

        def answers():
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"{url}/readyz").is_success

        wait_until(answers, "nginx")
        return url

    def attempts(self, port):
        """The status of each of nginx's attempts on a replica; 502 stands for no answer."""
        statuses = []
        for line in (self._folder / "attempts.log").read_text().splitlines():
            addresses, _, codes = (part.split(", ") for part in line.partition("|"))
            tried = zip(addresses, codes, strict=False)  # the last line may be half written
            statuses += [code for address, code in tried if address == f"127.0.0.1:{port}"]
        return statuses

    def wait_for_traffic(self, port):
        enough = self.attempts(port).count("200") + 20
        wait_until(lambda: self.attempts(port).count("200") >= enough, f"traffic on {port}")


@pytest.fixture
def cluster(tmp_path):
    tool("nginx")
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path, stack)


def call_until(stop, url, graph_id, seed):
    """Run the graph and a large add in turn, checking every reply. Returns how many there were."""
    image = frames(2, seed)
    scores = classifier_graph().run({"image": image})["scores"]
    a, b = np.random.default_rng(seed).integers(0, 256, (2, 720, 1280), np.uint8)
    deadline, count = time.monotonic() + LONGEST_LOAD_SECONDS, 0
    with Client(url, KEY) as client:
        graph = client.graph(graph_id)
        stored = Ref(client.constant(b).id)  # an id alone, so the client cannot send it again
        while not stop.is_set() and time.monotonic() < deadline:
            assert np.array_equal(graph.run({"image": image})["scores"], scores)
            assert np.array_equal(client.run("add", a, stored, policy="wrap"), a + b)
            count += 2
    return count


def test_a_graph_posted_to_one_replica_runs_on_all(cluster):
    graph, image = classifier_graph(), frames(3)
    expected = graph.run({"image": image})["scores"]
    with Client(cluster.replicas[cluster.ports[0]].url, KEY) as first:
        first.graph(graph)
    for replica in cluster.replicas.values():
        with Client(replica.url, KEY) as client:
            assert np.array_equal(client.graph(graph.id).run({"image": image})["scores"], expected)


def test_a_rolling_restart_and_a_kill_cost_no_request(cluster):
    with Client(cluster.replicas[cluster.ports[0]].url, KEY) as first:
        graph_id = first.graph(classifier_graph()).id
    stop = threading.Event()
    with ThreadPoolExecutor(CALLERS) as pool:
        callers = [pool.submit(call_until, stop, cluster.url, graph_id, i) for i in range(CALLERS)]
        try:
            for port in cluster.ports:
                cluster.wait_for_traffic(port)
                process = cluster.replicas[port].process
                process.terminate()
                assert process.wait(30) in (0, -signal.SIGTERM)
                cluster.start(port)
                cluster.wait_for_traffic(port)

            victim = cluster.ports[1]
            unanswered = cluster.attempts(victim).count("502")
            process = cluster.replicas[victim].process
            process.send_signal(signal.SIGSTOP)  # so that it dies with requests in hand
            time.sleep(0.5)
            process.kill()
            process.wait()
            cluster.start(victim)
            cluster.wait_for_traffic(victim)
            assert cluster.attempts(victim).count("502") > unanswered
        finally:
            stop.set()
            answered = sum(caller.result() for caller in callers)
    print(f"{answered} requests, all answered rightly")
