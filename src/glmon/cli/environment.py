"""The environment as the user gave it."""

from __future__ import annotations

import os

_AT_IMPORT = dict(os.environ)


def adjust_own_environment() -> None:
    # OpenBLAS would start a thread for each CPU, none of which glmon has work for.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The agent has another working folder.
    if rings := os.environ.get("GLMON_RING_DIR"):
        os.environ["GLMON_RING_DIR"] = os.path.abspath(rings)


def users_environment() -> dict[str, str]:
    """Without what glmon has added since, or Python has (`LC_CTYPE`, in the C locale)."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
    except OSError:
        return dict(_AT_IMPORT)
    return {name: value for name, equals, value in entries if name and equals}
