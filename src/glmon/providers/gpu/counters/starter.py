"""The root process that `--sudo --counters` leaves behind, to start helpers as they are needed.

Agents restart and the counters are turned off and on, and the password is asked for only once. A
request is a vendor's name and two descriptors: never a path or code. It ends when every holder of
its socket has gone.
"""

from __future__ import annotations

import os
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress

#: Of its socket, among the descriptors that the opener hands over.
KEY = "counters' starter"


def leave_behind(vendors: Sequence[str], search_path: Sequence[str]) -> int:
    """Returns its socket."""
    near, far = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    # sudo may close a terminal of its own before the new process has left that.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if os.fork():
        far.close()
        return near.detach()
    try:
        near.close()
        os.setsid()
        os.chdir("/")
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nothing, stream)
        _serve(far, vendors, search_path)
    finally:
        os._exit(0)


def _serve(requests: socket.socket, vendors: Sequence[str], search_path: Sequence[str]) -> None:
    helpers: dict[str, int] = {}
    while True:
        name, descriptors, _, _ = socket.recv_fds(requests, 32, 2)
        if not name:
            break
        vendor = name.decode("ascii", "replace")
        if vendor in vendors and len(descriptors) == 2:
            # One for each vendor, whatever is asked.
            _end(helpers.pop(vendor, None))
            helpers[vendor] = os.fork()
            if not helpers[vendor]:
                from glmon.providers.gpu.counters.helper import serve

                requests.close()
                serve(vendor, search_path, *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    for pid in helpers.values():
        _end(pid)


def _end(pid: int | None) -> None:
    """It has not been waited for yet, so the number is still its own."""
    if pid:
        os.kill(pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)
