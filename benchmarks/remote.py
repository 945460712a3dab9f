#!/usr/bin/env python3
"""What watching over ssh costs, through a real sshd on loopback, at a 1 s interval.

Name parts to run only those: agent, fleet, slow-link, counters.
It exits 1 if a target is missed.
"""

import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from glmon.model.clock import SECOND
from glmon.recording.reader import Recording
from glmon.trace.environment import tracing_environment
from tests.support import fine_plugin
from tests.support.slow_link import SlowLink
from tests.support.sshd import Sshd, open_ssh_feed, until
from tests.support.tmux import Tmux
from tests.support.tools import GLMON, require

SETTLE_S, SPAN_S = 5, 30
FLEETS = (2, 8, 32)
# IPv4 and TCP with timestamps, for each message and for its acknowledgement.
HEADER_BYTES = 2 * 52
SLOW_LINK_BYTES_PER_SECOND = 16_000
ENDLESS_LAUNCHES = """
import pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue = cl.CommandQueue(context)
kernel = cl.Kernel(cl.Program(context, "kernel void busy() {}").build(), "busy")
while True:
    for _ in range(100):
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
    queue.finish()
"""


def cpu_s(processes):
    """The scheduler's own count. Ticks are too coarse for a thousandth of a core."""
    total_ns = 0
    for process in processes:
        for task in Path(f"/proc/{process.pid}/task").iterdir():
            with suppress(OSError):
                total_ns += int((task / "schedstat").read_text().split()[0])
    return total_ns / SECOND


def percent_of_a_core(groups):
    time.sleep(SETTLE_S)
    before = {name: cpu_s(group) for name, group in groups.items()}
    time.sleep(SPAN_S)
    return {name: (cpu_s(group) - before[name]) / SPAN_S * 100 for name, group in groups.items()}


def started_in(terminal):
    return psutil.Process(terminal.pid).children(recursive=True)


def show(what, figure, limit=None):
    """Returns whether it is within its limit."""
    met = limit is None or figure <= limit
    target = "" if limit is None else f"  at most {limit:g}{'' if met else ': MISSED'}"
    print(f"{what:<56}{figure:9.3f}{target}", flush=True)
    return met


def agent():
    with ExitStack() as stack:
        htop = stack.enter_context(Tmux([require("htop"), "-d10"], 160, 48, {"HTOPRC": os.devnull}))
        agents, links = {}, {}
        for name, more in (("bare 3.9", []), ("with psutil", ["--ssh-python", sys.executable])):
            sshd = stack.enter_context(Sshd())
            links[name] = link = stack.enter_context(SlowLink(sshd.port))
            sshd.configure(f"Port {link.port}")
            command = [*GLMON, "record", sshd.folder / "recording", *sshd.options(), *more]
            recorder = stack.enter_context(Tmux(command))
            stack.callback(recorder.wait_for_exit)
            stack.callback(recorder.press, "C-c")
            recorder.wait_for("samples")
            agents[name] = sshd.agents()
        time.sleep(SETTLE_S)
        before = {name: (link.bytes, link.messages) for name, link in links.items()}
        percents = percent_of_a_core({"htop": started_in(htop), **agents})
        results = [show(f"htop, {len(psutil.pids())} processes: % of a core", percents["htop"])]
        for name, link in links.items():
            sent = link.bytes - before[name][0] + HEADER_BYTES * (link.messages - before[name][1])
            results += [
                show(f"agent, {name}: % of a core", percents[name]),
                show("  of htop's", percents[name] / percents["htop"], 0.25),
                show("  resident MiB", agents[name][0].memory_info().rss / 2**20, 20),
                show("  kB/s both ways, with headers", sent / (SETTLE_S + SPAN_S) / 1000, 1),
                show("  kB to connect", before[name][0] / 1000),
            ]
    return all(results)


def fleet():
    results, costs = [], {}
    for count in FLEETS:
        with Sshd() as sshd:
            path, hosts = sshd.folder / "recording", [f"host{n}" for n in range(count)]
            with Tmux([*GLMON, "--record", path, *sshd.options(*hosts)], 160, 48) as terminal:
                terminal.wait_for(f"{count} live", timeout_s=300)
                monitor, *clients = started_in(terminal)
                percents = percent_of_a_core({"glmon": [monitor], "ssh": clients})
                resident = monitor.memory_info().rss / 2**20
                terminal.press("q")
                terminal.wait_for_exit()
            costs[count] = sum(percents.values())
            results += [
                show(f"{count} hosts, recording: % of a core, glmon and ssh", costs[count]),
                show("  glmon's resident MiB", resident),
                show("  samples lost", samples_lost(path), 0),
            ]
    growth = costs[FLEETS[-1]] / costs[FLEETS[-2]]
    what = f"cost of {FLEETS[-1]} hosts over that of {FLEETS[-2]}"
    return all([*results, show(what, growth, FLEETS[-1] / FLEETS[-2])])


def samples_lost(path):
    """Gaps, and samples that had to cover for a missed one."""
    lost = 0
    with Recording(path) as recording:
        for timeline in recording.timelines:
            starts, ends, _ = timeline.readings("memory.used")
            lost += max(SPAN_S - len(ends), 0) + int((starts[1:] != ends[:-1]).sum())
            lost += int((ends - starts > 1.9 * SECOND).sum()) + timeline.losses().dropped_samples
    return lost


def slow_link():
    with Sshd() as sshd, SlowLink(sshd.port) as link:
        sshd.configure(f"Port {link.port}")
        link.bytes_per_second = SLOW_LINK_BYTES_PER_SECOND
        environment = {**os.environ, "GLMON_RING_DIR": str(sshd.rings)}
        environment |= tracing_environment(environment, timing="all")
        delays_s, launches, shed = [], 0, 0
        with open_ssh_feed(sshd, interval="1s") as feed:
            subprocess.Popen([sys.executable, "-c", ENDLESS_LAUNCHES], env=environment)
            for batch in feed:
                if batch.trace:
                    launches += sum(tally.launches for tally in batch.trace.tallies)
                    shed += batch.trace.shed
                if batch.sample and launches:
                    delays_s.append((feed.clock.now_ns() - batch.sample.end_ns) / SECOND)
                if len(delays_s) == SPAN_S:
                    break
    show(f"{SLOW_LINK_BYTES_PER_SECOND / 1000:g} kB/s link: launches a second", launches / SPAN_S)
    show("  share of them shed", shed / launches)
    show("  a sample's median delay, s", statistics.median(delays_s))
    return show("  its longest, s", max(delays_s), 1)


def counters():
    """Made-up counters from a plugin, on a fast link and on one that cannot carry them."""
    results = []
    for gpus, rate in (1, None), (8, None), (8, SLOW_LINK_BYTES_PER_SECOND):
        with fine_plugin.installed(gpus) as variables, ExitStack() as stack:
            sshd = stack.enter_context(Sshd(variables=variables))
            link = stack.enter_context(SlowLink(sshd.port))
            sshd.configure(f"Port {link.port}")
            feed = stack.enter_context(open_ssh_feed(sshd, interval="1s"))
            until(feed, lambda batch: batch.bursts)
            link.bytes_per_second, sent = rate, link.bytes
            delays_s, readings = [], 0
            for batch in feed:
                readings += sum(len(burst.values) for burst in batch.bursts)
                if batch.sample:
                    delays_s.append((feed.clock.now_ns() - batch.sample.end_ns) / SECOND)
                if len(delays_s) == SPAN_S:
                    break
            taken = SPAN_S * SECOND / fine_plugin.PERIOD_NS * fine_plugin.METRICS_A_GPU * gpus
            speed = f"{rate / 1000:g} kB/s" if rate else "fast"
            show(f"counters of {gpus}, {speed} link: kB/s", (link.bytes - sent) / SPAN_S / 1000)
            show("  readings received for each one taken", readings / taken)
            results.append(show("  a sample's longest delay, s", max(delays_s), 1))
    return all(results)


if __name__ == "__main__":
    parts = {"agent": agent, "fleet": fleet, "slow-link": slow_link, "counters": counters}
    results = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(results))
