"""The only code that `--sudo` runs as root.

It opens a fixed list of counters read-only, hands the descriptors over a socket and exits. It takes
no paths but that socket's, loads no plugins, and imports only the standard library, `perf_abi` and
`perf_events`, whose source is sent along with its own.
"""

from __future__ import annotations

import glob
import os
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress

from glmon.providers import perf_events
from glmon.providers.perf_abi import PMU_FOLDER, Event, Pmu, allow_many_descriptors, open_event

#: Linux passes at most 253 descriptors in a message.
CHUNK = 200
#: The message after the last chunk.
END = b"end"


def main() -> None:
    allow_many_descriptors()
    descriptors = open_counters()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.settimeout(30)
        connection.connect(sys.argv[1])
        send(connection, descriptors)


def open_counters() -> dict[str, int]:
    """By path or by `Event.key`. The providers explain whatever does not open."""
    descriptors = {}
    for path in glob.glob("/sys/class/powercap/intel-rapl*/energy_uj"):
        with suppress(OSError):
            descriptors[path.lstrip("/")] = os.open(path, os.O_RDONLY)
    pmus = [Pmu(_read_text, os.path.basename(path)) for path in glob.glob(f"/{PMU_FOLDER}/*")]
    for pmu, event in wanted_events(pmus):
        for cpu in pmu.cpus():
            with suppress(OSError):
                descriptors[event.key(cpu)] = open_event(event, cpu)
    return descriptors


def wanted_events(pmus: list[Pmu]) -> Iterator[tuple[Pmu, Event]]:
    for pmu in perf_events.core_pmus(pmus):
        for number in (perf_events.CYCLES, perf_events.INSTRUCTIONS, perf_events.CACHE_MISSES):
            yield pmu, perf_events.core_event(pmu, number)
    for traffic in perf_events.memory_traffic(pmus) or perf_events.fabric_traffic(pmus):
        yield traffic.pmu, traffic.event
    for pmu in pmus:
        yield from ((pmu, event) for name in _event_names(pmu) if (event := pmu.event(name)))


def send(connection: socket.socket, descriptors: Mapping[str, int]) -> None:
    """A chunk for each request: the kernel limits how many a user may have in flight."""
    keys = list(descriptors)
    for start in range(0, len(keys), CHUNK):
        chunk = keys[start : start + CHUNK]
        connection.recv(1)
        socket.send_fds(connection, ["\n".join(chunk).encode()], [descriptors[k] for k in chunk])
    connection.recv(1)
    connection.send(END)


def _event_names(pmu: Pmu) -> list[str]:
    # Not xe's: an open event would keep its GPU from ever sleeping.
    if pmu.name.startswith("i915"):
        listed = map(os.path.basename, glob.glob(f"/{pmu.folder}/events/*"))
        return [name for name in listed if "." not in name]
    return {"msr": list(perf_events.CLOCK_EVENTS), "power": list(perf_events.ENERGY_EVENTS)}.get(
        pmu.name, []
    )


def _read_text(path: str) -> str | None:
    try:
        with open("/" + path, encoding="ascii") as file:
            return file.read().strip()
    except (OSError, ValueError):
        return None


if __name__ == "__main__":
    main()
