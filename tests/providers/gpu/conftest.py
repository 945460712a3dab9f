import time

import pytest

from glmon.model.clock import SECOND
from glmon.providers.gpu.nvidia import sample_buffers
from glmon.providers.gpu.nvidia.library import CONTROL_NODE
from glmon.providers.registry import built_in_providers
from glmon.providers.sysroot import Sysroot
from tests.support import machines
from tests.support.clocks import ManualClock
from tests.support.machines import Watch
from tests.support.nvml import FakeNvml

GPU_PROVIDERS = [kind for kind in built_in_providers(linux=True) if ".gpu." in kind.__module__]


class LiveTree(Sysroot):
    """A tree that passes for the running machine, as NVML is used on no other."""

    def __init__(self, folder):
        super().__init__(folder)
        self.live = True

    def locate(self, path):
        return f"{self.folder}/{path}"


@pytest.fixture
def clock(monkeypatch):
    """The watch's clock, and a wall clock that moves with it unless a test sets that apart."""
    clock = ManualClock()
    clock.wall_offset_ns = 1_700_000_000 * SECOND
    monkeypatch.setattr(time, "time_ns", lambda: clock.time_ns + clock.wall_offset_ns)
    return clock


@pytest.fixture
def start(tree, clock, monkeypatch):
    """Starts a watch on stand-ins for NVIDIA GPUs."""
    monkeypatch.setattr(machines, "Sysroot", LiveTree)
    monkeypatch.setattr(sample_buffers, "FETCH_PERIOD_S", 3600)
    tree.write(CONTROL_NODE, "")

    def start(*gpus, start_error=0, **settings):
        nvml = FakeNvml(monkeypatch, *gpus)
        nvml.clock, nvml.start_error = clock, start_error
        watch = Watch(tree, providers=GPU_PROVIDERS, clock=clock, **settings)
        watch.nvml = nvml
        return watch

    return start
