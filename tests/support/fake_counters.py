"""Takes the place of `counters/libraries.py` in a helper process, and so of a vendor's library.

A test steers it through files in a folder, where it also notes each process that loads it.
"""

import json
import os
import signal
import time
import zlib
from pathlib import Path

from glmon.model.clock import MILLISECOND, boot_ns
from glmon.model.metrics import Reason, Unavailable
from glmon.providers.gpu import families
from glmon.providers.gpu.counters.stream import CounterReading, ObstacleError

PERIOD_NS = 1_500_000
SPECS = (
    *(families.MEMORY_READ, families.MEMORY_WRITE, families.L2_BANDWIDTH, families.EU_ACTIVE),
    *(families.ISSUE_ACTIVE, families.TENSOR_ACTIVE, families.FP64_ACTIVE),
    *(families.INTEGER_ACTIVE, families.L1_ACTIVE),
)
WRITE_RATE, IDLE_RATE, EU_PERCENT = 2.0**30, 5e7, 37.0
BUSY = Unavailable(Reason.DRIVER, "another profiler has the counters")
BROKEN = Unavailable(Reason.FAILED, "the GPU's sampling broke down")
FOR_ROOT = Unavailable(Reason.PERMISSION, "for root", remedy="Use --sudo.", needs_sudo=True)
_OTHERS = (WRITE_RATE, 3e9, EU_PERCENT, 11.1, 22.2, 3.3, 4.4, 5.5)

FOLDER = None


def read_rate(period):
    """Bytes a second in the period of that number, counted from the machine's start."""
    return 1e9 * (1 + period * 7919 % 1000)


def bytes_read(start_ns, end_ns):
    periods = range(start_ns // PERIOD_NS, end_ns // PERIOD_NS + 1)
    spans = ((min(end_ns, (n + 1) * PERIOD_NS) - max(start_ns, n * PERIOD_NS), n) for n in periods)
    return sum(ns * read_rate(n) for ns, n in spans) / 1e9


class Controls:
    """The test's side. `patch` is `monkeypatch.setattr`, or `setattr`."""

    def __init__(self, folder, patch):
        from glmon.agent import counter_process

        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        source = Path(__file__).read_text() + f"\nFOLDER = Path({str(folder)!r})\n"
        files = counter_process._helper_files()
        files["glmon/providers/gpu/counters/libraries.py"] = zlib.compress(source.encode())
        patch(counter_process, "_helper_files", lambda: files)

    def set(self, fault):
        (self.folder / fault).touch()

    def clear(self, fault):
        (self.folder / fault).unlink()

    @property
    def helpers(self):
        """Every one so far, oldest first."""
        return [json.loads(path.read_text()) for path in sorted(self.folder.glob("*.json"))]

    @property
    def running(self):
        return [helper for helper in self.helpers if is_running(helper["pid"])]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def prepare(_vendor, _search_path):
    return [str(path) for path in FOLDER.glob("libcupti.so")]


def load_library(vendor, search_path):
    libraries = [
        path.read_text() for folder in search_path for path in Path(folder).glob("libcupti.so")
    ]
    facts = {"pid": os.getpid(), "parent": os.getppid(), "user": os.geteuid(), "vendor": vendor}
    draft = FOLDER / f"draft{os.getpid()}"
    draft.write_text(json.dumps({**facts, "environment": dict(os.environ), "libraries": libraries}))
    draft.rename(FOLDER / f"{boot_ns():020}.json")
    return _Library()


def _has(fault):
    return (FOLDER / fault).exists()


class _Library:
    def open(self, gpu):
        while _has("slow-start"):
            time.sleep(0.01)
        if _has(f"busy{gpu.number}"):
            raise ObstacleError(BUSY)
        if _has("for-root") and os.geteuid():
            raise ObstacleError(FOR_ROOT)
        return _Stream(gpu)


class _Stream:
    def __init__(self, gpu):
        self.metrics = [spec.metric(gpu.number) for spec in SPECS]
        self._period = boot_ns() // PERIOD_NS

    def keep_up(self):
        return 1000 * MILLISECOND

    def read(self, *, last=False):
        if _has("crash"):
            os.kill(os.getpid(), signal.SIGABRT)
        if _has("hang"):
            os.kill(os.getpid(), signal.SIGSTOP)
        if _has("break"):
            (FOLDER / "break").unlink()
            raise ObstacleError(BROKEN)
        periods = range(self._period, boot_ns() // PERIOD_NS)
        if _has("idle"):
            return self._read_idle(periods) if last else []
        self._period = periods.stop
        return [
            CounterReading(n * PERIOD_NS, (n + 1) * PERIOD_NS, (read_rate(n), *_OTHERS))
            for n in periods
        ]

    def _read_idle(self, periods):
        with (FOLDER / "idle").open("a") as log:
            log.write(".")
        self._period = periods.stop
        values = (IDLE_RATE, *[0] * len(_OTHERS))
        return [CounterReading(periods.start * PERIOD_NS, periods.stop * PERIOD_NS, values)]

    def close(self):
        pass
