"""Finding the copies of CUPTI on a machine, and ranking them for its driver."""

from __future__ import annotations

import ctypes
import glob
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from glmon.providers.gpu.counters.cupti.api import version_number

#: A version of CUDA: (12, 6).
Version = tuple[int, int]

#: PM sampling came with it.
OLDEST: Version = (12, 6)

_SONAMES = ("libcupti.so.13", "libcupti.so.12", "libcupti.so")
_TOOLKITS = ("/usr/local/cuda*", "/opt/cuda*")
_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")
_IN_TOOLKIT = ("extras/CUPTI/lib64", "targets/*/lib", "lib64", "lib")
# The last is a conda environment's lib, seen from its site-packages.
_IN_SEARCH_PATH = (
    "",
    "nvidia/cu[0-9]*/lib",
    "nvidia/cuda_cupti/lib",
    "torch/lib",
    "triton/backends/nvidia/lib/cupti",
    "../../../lib",
)
# cuptiGetVersion counted up from 1 until CUDA 13, which gives 130000.
_CUDA_12 = {24: (12, 6), 25: (12, 7), 26: (12, 8), 27: (12, 9), 28: (12, 9)}


class CuptiCopy(NamedTuple):
    path: str
    #: None for one older than `OLDEST`.
    version: Version | None

    def __str__(self) -> str:
        version = dotted(self.version) if self.version else f"older than {dotted(OLDEST)}"
        return f"{self.path} is CUPTI {version}"


def dotted(version: Version) -> str:
    return "{}.{}".format(*version)


def find_copies(search_path: Sequence[str]) -> tuple[list[CuptiCopy], list[str]]:
    """Those that load, the user's own first, and the loader's words on those that do not."""
    # Asked first: once a copy is loaded, the loader gives that one for its name.
    known_to_loader = list(_ask_loader())
    copies, errors = [], []
    for path in dict.fromkeys(
        map(os.path.realpath, (*candidate_files(search_path), *known_to_loader))
    ):
        try:
            copies.append(CuptiCopy(path, _cuda_version(version_number(ctypes.CDLL(path)))))
        except (OSError, AttributeError) as error:
            errors.append(str(error))
    return copies, errors


def suited_to(driver: Version, copies: Sequence[CuptiCopy]) -> list[CuptiCopy]:
    """Best first. A driver runs any older CUPTI, and often a newer one of its major version."""
    known = [(copy.version, copy) for copy in copies if copy.version]
    older = [pair for pair in known if pair[0] <= driver]
    newer = [pair for pair in known if driver < pair[0] < (driver[0] + 1, 0)]
    older.sort(key=lambda pair: pair[0], reverse=True)
    newer.sort(key=lambda pair: pair[0])
    return [copy for _, copy in older + newer]


def candidate_files(search_path: Sequence[str]) -> Iterator[str]:
    named = [os.environ.get(variable, "") for variable in _TOOLKIT_VARIABLES]
    toolkits = named + [folder for pattern in _TOOLKITS for folder in sorted(glob.glob(pattern))]
    for folders, patterns in (search_path, _IN_SEARCH_PATH), (toolkits, _IN_TOOLKIT):
        # A relative entry would run whatever lies in the working directory, perhaps as root.
        for folder in filter(os.path.isabs, folders):
            for pattern in patterns:
                if not pattern.startswith("..") or folder.endswith("site-packages"):
                    files = os.path.join(glob.escape(folder), pattern, "libcupti.so*")
                    yield from sorted(glob.glob(files))


def _ask_loader() -> Iterator[str]:
    for name in _SONAMES:
        try:
            function = ctypes.CDLL(name).cuptiGetVersion
        except (OSError, AttributeError):
            continue
        found = (ctypes.c_char_p * 4)()  # A Dl_info, which starts with the file's name.
        if ctypes.CDLL("libdl.so.2").dladdr(function, found):
            yield os.fsdecode(found[0] or name)


def _cuda_version(number: int) -> Version | None:
    return (number // 10000, number // 100 % 100) if number >= 130000 else _CUDA_12.get(number)
