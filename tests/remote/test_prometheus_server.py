"""`glmon serve` and its clients."""

import re
import resource
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from tests.support.prometheus import Prometheus, fetch
from tests.support.tools import GLMON
from tests.support.waiting import wait_for

CHOOSING = """
scrape_configs:
  - job_name: glmon
    scrape_interval: 1s
    params:
      name[]: [glmon_up, glmon_cpu_busy_seconds_total, no_such_series]
    static_configs:
      - targets: ["{}"]
"""


class Server:
    def __init__(self, process, cleanup):
        self.address = re.search(r"http://(.*)/metrics", process.stderr.readline())[1]
        self.process, self._cleanup = psutil.Process(process.pid), cleanup
        wait_for(lambda: "glmon_cpu_busy" in self.page())

    def page(self):
        return fetch(f"http://{self.address}/metrics")

    def connect(self):
        client = socket.create_connection(self.address.split(":"), timeout=20)
        return self._cleanup.enter_context(client)

    @contextmanager
    def limited_to(self, descriptors):
        soft, hard = self.process.rlimit(resource.RLIMIT_NOFILE)
        self.process.rlimit(resource.RLIMIT_NOFILE, (descriptors, hard))
        yield
        self.process.rlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.fixture
def server():
    command = [*GLMON, "serve", "-i", "200ms", "--listen", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            with ExitStack() as cleanup:
                yield Server(process, cleanup)
        finally:
            process.terminate()
        assert (process.stderr.read(), process.wait()) == ("", 0)


def test_prometheus_gets_only_the_series_that_it_names(server, tmp_path):
    with Prometheus(tmp_path, CHOOSING.format(server.address)) as prometheus:
        wait_for(lambda: prometheus.query("up == 1"))
        found = {labels["__name__"] for labels, _ in prometheus.query('{__name__=~"glmon.*"}')}
    assert found == {"glmon_up", "glmon_cpu_busy_seconds_total"}


def test_clients_that_are_silent_or_never_finish_asking_are_dropped(server):
    silent, trickling = server.connect(), server.connect()
    trickling.sendall(b"GET /metrics HTTP/1.1\r\nPadding: ")

    def is_dropped():
        with suppress(ConnectionError):
            trickling.sendall(b"a")
            return False
        return True

    wait_for(is_dropped)
    assert silent.recv(1) == b""


def test_idle_clients_neither_shut_a_scrape_out_nor_use_up_its_descriptors(server):
    with server.limited_to(64):
        for _ in range(100):
            server.connect()
        assert "glmon_up" in server.page()
        assert server.process.num_fds() < 40


def test_it_waits_without_spinning_while_it_has_no_descriptor(server):
    with server.limited_to(3):
        client = server.connect()
        client.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        before_s = sum(server.process.cpu_times()[:2])
        time.sleep(1.5)
        assert sum(server.process.cpu_times()[:2]) - before_s < 0.2
    assert client.makefile("rb").readline() == b"HTTP/1.0 200 OK\r\n"
