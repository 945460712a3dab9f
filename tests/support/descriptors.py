import os
from contextlib import suppress


def open_descriptors():
    """Compare these as sets: by a count, one that an earlier test's garbage closes hides a leak."""
    found = set()
    for number in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):  # The listing's own.
            found.add((number, os.readlink(f"/proc/self/fd/{number}")))
    return found
