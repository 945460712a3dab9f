"""The size of a traced GPU's last level of cache, which its OpenCL driver does not give."""

import subprocess

import pytest

from glmon.model.events import Device
from tests.support.gpus import radeon
from tests.support.machines import Watch
from tests.support.nvml import FakeGpu
from tests.support.tools import require

CUDA = """
#include <string.h>
int cuInit(unsigned flags) { return flags; }
int cuDeviceGetByPCIBusId(int *gpu, const char *id) { *gpu = 3; return strcmp(id, "0000:3b:00.0"); }
int cuDeviceGetAttribute(int *size, int what, int gpu) { *size = 50 << 20; return what + gpu - 41; }
"""


def cache_once_traced(watch, device):
    assert watch.platform.gpus[0].cache_bytes is None
    watch.sampler.note_traced([device])
    watch.step()
    return device.memories(watch.platform)


def test_nvidias_comes_from_cuda(start, tmp_path, monkeypatch):
    build = [require("cc"), "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=CUDA, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    device = Device("NVIDIA H100", bus_address="0000:3b:00.0", cache_bytes=4_325_376)
    assert cache_once_traced(start(FakeGpu()), device) == {"cache": 50 << 20}


@pytest.mark.parametrize(
    ("levels", "kibibytes"), [((16, 4096, 131_072), 131_072), ((16, 2048), 2048)]
)
def test_amds_comes_from_the_compute_drivers_topology(tree, levels, kibibytes):
    radeon(tree, 3, 0)
    node = "sys/class/kfd/kfd/topology/nodes/1"
    tree.folder(node, gpu_id=4242, properties=f"domain 0\nlocation_id {3 << 8}")
    for index, size in enumerate(levels):
        tree.write(f"{node}/caches/{index}/properties", f"level {index + 1}\nsize {size}")
    device = Device("gfx1030", bus_address="0000:03:00.0", cache_bytes=16 << 10)
    assert cache_once_traced(Watch(tree), device) == {"cache": kibibytes << 10}
