"""A real Prometheus on loopback."""

import json
import subprocess
import urllib.parse
import urllib.request

from tests.support.sshd import free_port
from tests.support.tools import require
from tests.support.waiting import wait_for

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url):
    with _DIRECT.open(url, timeout=30) as response:
        return response.read().decode()


def promtool_complaints(page):
    checked = subprocess.run(
        [require("promtool"), "check", "metrics"], input=page, capture_output=True, text=True
    )
    return checked.stdout + checked.stderr + ("failed" if checked.returncode else "")


class Prometheus:
    """A context manager."""

    def __init__(self, folder, configuration):
        (folder / "prometheus.yml").write_text(configuration)
        self._address, log = f"127.0.0.1:{free_port()}", folder / "prometheus.log"
        with open(log, "w") as errors:
            self._process = subprocess.Popen(
                [
                    require("prometheus"),
                    f"--config.file={folder}/prometheus.yml",
                    f"--storage.tsdb.path={folder}/data",
                    f"--web.listen-address={self._address}",
                ],
                stderr=errors,
            )
        wait_for(lambda: "Server is ready" in log.read_text() or self._process.poll() is not None)
        assert self._process.poll() is None, log.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def query(self, expression):
        """Each series as its labels and its value."""
        words = urllib.parse.urlencode({"query": expression})
        answer = json.loads(fetch(f"http://{self._address}/api/v1/query?{words}"))
        assert (answer["status"], answer.get("warnings")) == ("success", None)
        return [(found["metric"], float(found["value"][1])) for found in answer["data"]["result"]]
