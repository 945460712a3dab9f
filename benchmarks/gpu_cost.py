"""What sampling an NVIDIA GPU once a second costs, against nvidia-smi doing the same.

python benchmarks/gpu_cost.py [SECONDS]
"""

import subprocess
import sys
import time

import psutil

SAMPLER = """
import sys, time
from glmon.agent.sampler import Sampler
from glmon.model.batch import Settings
from glmon.model.clock import Clock

settings = Settings(0, disabled_providers=tuple(sys.argv[1:]))
sampler = Sampler(settings, Clock())
while True:
    time.sleep(1)
    sampler.sample(settings)
"""
QUERY = "utilization.gpu,clocks.gr,clocks.mem,power.draw,memory.used,temperature.gpu"
PEER = "nvidia-smi -l 1"
COMMANDS = {
    "sampler": [sys.executable, "-c", SAMPLER],
    "sampler without NVML": [sys.executable, "-c", SAMPLER, "nvml", "nvml-pcie"],
    PEER: ["nvidia-smi", f"--query-gpu={QUERY}", "--format=csv", "-l", "1"],
}


def cpu_seconds(pid):
    """From the process's CPU clock, since /proc counts only hundredths of a second."""
    return time.clock_gettime(~pid << 3 | 2)


def main(seconds):
    running = {name: subprocess.Popen(c, stdout=subprocess.DEVNULL) for name, c in COMMANDS.items()}
    try:
        time.sleep(3)
        before = {name: cpu_seconds(process.pid) for name, process in running.items()}
        time.sleep(seconds)
        used = {name: cpu_seconds(process.pid) - before[name] for name, process in running.items()}
        for name, process in running.items():
            mebibytes = psutil.Process(process.pid).memory_info().rss / 2**20
            print(
                f"{name:22}{used[name] / seconds:7.2%} of a core "
                f"({used[name] / used[PEER]:.1f} x nvidia-smi), {mebibytes:.0f} MiB"
            )
    finally:
        for process in running.values():
            process.kill()
            process.wait()


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 20)
