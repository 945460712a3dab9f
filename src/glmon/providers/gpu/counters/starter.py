"""The root process that `--sudo --counters` leaves behind, to start helpers as they are needed.

Agents restart and the counters are turned off and on, and the password is asked for only once. A
request is a vendor's name and two descriptors: never a path or code. It ends when every holder of
its socket has gone.

Any program of the user's could send a request, or change a file in the user's folders. So all that
root will run is imported, or copied to where only root can write, before the opener returns.
"""

from __future__ import annotations

import glob
import os
import shutil
import signal
import socket
import tempfile
from collections.abc import Sequence

from glmon.providers.gpu.counters import helper, libraries

# Hardened systems let nothing be run from /tmp.
_FOLDERS_FOR_COPIES = ("/tmp", "/var/lib")


def leave_behind(vendors: Sequence[str], search_path: Sequence[str]) -> int:
    """Returns its socket."""
    files = [file for vendor in vendors for file in libraries.prepare(vendor, search_path)]
    usable = (f for f in _FOLDERS_FOR_COPIES if not os.statvfs(f).f_flag & os.ST_NOEXEC)
    folder = tempfile.mkdtemp(prefix="glmon-counters-", dir=next(usable))
    near, far = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    # sudo may close a terminal of its own before the new process has left that.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        copies = [_copy(file, f"{folder}/{index}") for index, file in enumerate(files)]
        child = os.fork()
    except OSError:
        shutil.rmtree(folder)
        raise
    if child:
        far.close()
        return near.detach()
    try:
        near.close()
        _leave_sudo()
        _serve(far, vendors, copies)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


def _copy(library: str, folder: str) -> str:
    """With the parts that CUPTI loads from beside itself."""
    os.mkdir(folder)
    parts = glob.glob(os.path.join(glob.escape(os.path.dirname(library)), "libnvperf_*.so"))
    for path in filter(os.path.isfile, (library, *parts)):
        shutil.copyfile(path, os.path.join(folder, os.path.basename(path)))
    return folder


def _leave_sudo() -> None:
    os.setsid()
    os.chdir("/")
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)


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
                requests.close()
                helper.serve(vendor, search_path, *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    for pid in helpers.values():
        _end(pid)


def _end(pid: int | None) -> None:
    """It has not been waited for yet, so the number is still its own."""
    if pid:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
