"""The code that `--sudo`, or the systemd unit, runs as root.

It opens a fixed list of counters read-only, hands the descriptors over a socket and exits. It takes
no paths but that socket's, loads no plugins, and imports only the standard library, `perf_abi` and
`perf_events`, which go with it.
With `--counters` too, `--sudo` also has it leave `providers/gpu/counters/starter.py` running.

Its arguments are the socket and the names of disabled providers. With none, its input is a
connected socket, as systemd gives it.
"""

from __future__ import annotations

import glob
import os
import socket
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress

from glmon.providers import perf_events
from glmon.providers.perf_abi import PMU_FOLDER, Pmu, allow_many_descriptors, open_event

#: Linux passes at most 253 descriptors in a message.
CHUNK = 200
#: The message after the last chunk.
END = b"end"


def main(starter: str | None = None) -> None:
    """`starter` is a program, which only `--sudo --counters` gives. It adds to `descriptors`."""
    descriptors: dict[str, int] = {}
    if starter:
        # First, so that the process which it leaves behind holds no counter.
        exec(starter, {"descriptors": descriptors})
    allow_many_descriptors()
    descriptors |= open_counters(disabled=sys.argv[2:])
    given = None if sys.argv[1:] else 0
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, fileno=given) as connection:
        connection.settimeout(30)
        if given is None:
            connection.connect(sys.argv[1])
        send(connection, descriptors)


def open_counters(disabled: Collection[str]) -> dict[str, int]:
    """By path or by `Event.key`. The providers explain whatever does not open."""
    descriptors = {}
    if "powercap" not in disabled:
        for path in glob.glob("/sys/class/powercap/intel-rapl*/energy_uj"):
            with suppress(OSError):
                descriptors[path.lstrip("/")] = os.open(path, os.O_RDONLY)
    pmus = [Pmu(_read_text, os.path.basename(path)) for path in glob.glob(f"/{PMU_FOLDER}/*")]
    for event, cpu in perf_events.wanted_counters(pmus, _read_text, disabled):
        with suppress(OSError):
            descriptors[event.key(cpu)] = open_event(event, cpu)
    return descriptors


def send(connection: socket.socket, descriptors: Mapping[str, int]) -> None:
    """A chunk for each request: the kernel limits how many a user may have in flight."""
    keys = list(descriptors)
    for start in range(0, len(keys), CHUNK):
        chunk = keys[start : start + CHUNK]
        connection.recv(1)
        socket.send_fds(connection, ["\n".join(chunk).encode()], [descriptors[k] for k in chunk])
    connection.recv(1)
    connection.send(END)


def _read_text(path: str) -> str | None:
    try:
        with open("/" + path, encoding="ascii", errors="replace") as file:
            return file.read().strip()
    except OSError:
        return None


if __name__ == "__main__":
    main()
