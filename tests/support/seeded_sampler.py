"""The tracer's sampling rules as a library, on a clock that the test sets."""

import ctypes
import random

from glmon.model.clock import SECOND
from tests.support.tracing import SOURCES, compile_c

CLOCK = """
#include "system.h"
static int64_t now_ns;
void set_clock(int64_t time_ns) { now_ns = time_ns; }
int64_t system_now_ns(void) { return now_ns; }
"""


def compile_sampler(folder, *more_files):
    (folder / "clock.c").write_text(CLOCK)
    flags = "-shared", "-fPIC", "-I", SOURCES / "core"
    files = folder / "clock.c", SOURCES / "core/sampling.c", *more_files
    library = ctypes.CDLL(compile_c(folder / "it.so", *flags, *files))
    library.set_clock.argtypes = [ctypes.c_int64]
    return library


def starts(library):
    """Starts the sampler anew, and gives the time. That seeds it, so the times are fixed."""
    chance = random.Random(0)
    while True:
        time_ns = chance.randrange(SECOND, 10**6 * SECOND)
        library.set_clock(time_ns)
        library.sampling_start()
        yield time_ns
