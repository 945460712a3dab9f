"""A plugin that gives readings at the rate of a GPU's counters. It runs on a bare Python 3.9."""

import os
import tempfile
import zlib
from contextlib import contextmanager
from pathlib import Path

from glmon.model.metrics import Burst, Metric, Unit
from glmon.providers.base import Provider

PERIOD_NS = 1_500_000
METRICS_A_GPU = 10


def reading_at(time_ns, name):
    return float(zlib.crc32(f"{time_ns}{name}".encode()) % 4096)


class FinePlugin(Provider):
    name = "fine"

    def discover(self):
        self._ids = [f"fine.{n}" for n in range(int(os.environ["FINE_GPUS"]) * METRICS_A_GPU)]
        self._period = self.machine.clock.now_ns() // PERIOD_NS
        return [Metric(name, Unit.BYTES_PER_SECOND, name) for name in self._ids]

    def sample(self):
        return dict.fromkeys(self._ids, 2048.0)

    def bursts(self):
        first, self._period = self._period, self.machine.clock.now_ns() // PERIOD_NS
        times = tuple(range(first * PERIOD_NS, self._period * PERIOD_NS, PERIOD_NS))
        return [Burst(n, times, tuple(reading_at(t, n) for t in times)) for n in self._ids]


@contextmanager
def installed(gpus):
    """Gives the variables with which an agent finds it."""
    with tempfile.TemporaryDirectory() as name:
        (package := Path(name, "fine-1.dist-info")).mkdir()
        (package / "entry_points.txt").write_text("[glmon.providers]\nfine = fine:FinePlugin\n")
        Path(name, "fine.py").write_text(Path(__file__).read_text())
        yield f"PYTHONPATH={name} FINE_GPUS={gpus}"
