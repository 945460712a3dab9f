#!/usr/bin/env python3
"""CPU time of one sample, against psutil giving the same figures, and from 2 CPUs to 256.

Samples are spaced out, as in use, so each one finds the caches cold.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from glmon.agent.sampler import Sampler
from glmon.model.batch import Settings
from glmon.model.clock import Clock
from tests.support.machines import Tree

ROUNDS = 40
PAUSE_S = 0.05


def sampling(sysroot=None):
    settings = Settings(0, sysroot=sysroot)
    sampler = Sampler(settings, Clock())
    return lambda: sampler.sample(settings)


def with_psutil():
    psutil.cpu_times_percent()
    psutil.cpu_percent(percpu=True)
    psutil.cpu_freq(percpu=True)
    psutil.virtual_memory()
    psutil.sensors_temperatures()
    psutil.disk_io_counters()
    psutil.net_io_counters()


def tick(tree, cpus, count):
    names = ("", *range(cpus))
    tree.write(
        "proc/stat", "\n".join(f"cpu{n} {count} 9 {count} {count}0 9 0 9 0 0 0" for n in names)
    )


def synthetic(folder, cpus):
    tree = Tree(folder).cpu(0x8F, count=cpus, flags="aperfmperf")
    tree.write("proc/meminfo", "MemTotal: 9 kB\nMemAvailable: 8 kB")
    for cpu in range(cpus):
        policy = f"sys/devices/system/cpu/cpufreq/policy{cpu}"
        tree.folder(policy, affected_cpus=cpu, scaling_cur_freq=2_000_000)
    tick(tree, cpus, 1000)
    return tree


def main():
    with tempfile.TemporaryDirectory() as folder:
        trees = {cpus: synthetic(f"{folder}/{cpus}", cpus) for cpus in (2, 256)}
        subjects = {"psutil": with_psutil, "glmon": sampling()}
        subjects |= {f"{cpus} synthetic CPUs": sampling(str(tree)) for cpus, tree in trees.items()}
        costs = {name: [] for name in subjects}
        for count in range(1001, 1001 + ROUNDS):
            for cpus, tree in trees.items():
                tick(tree, cpus, count)
            for name, sample in subjects.items():
                began_s = time.process_time()
                sample()
                time.sleep(PAUSE_S)
                costs[name].append(time.process_time() - began_s)
    for name, seconds in costs.items():
        ratio = statistics.median(seconds) / statistics.median(costs["psutil"])
        print(f"{name:<20}{statistics.median(seconds) * 1e3:6.2f} ms  {ratio:5.2f} x psutil")


if __name__ == "__main__":
    main()
