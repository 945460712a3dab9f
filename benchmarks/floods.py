"""What floods of allocations, ranges and failed calls cost in memory, on both sides.

    python benchmarks/floods.py

Each round of the test program, on the fake driver, has a range with a new name, a failed call, a
launch and two allocations. It exits with 1 if glmon's memory does not level off, or
the program's is past the tracer's limits.
It takes about six minutes.
"""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support import tracing
from tests.support.measuring import MIB

COUNTS = 1_000_000, 40_000_000, 80_000_000
#: Of glmon's own processes, from the second count to the third. Their buffers are full by then.
MOST_GROWTH = 1.2
#: Two rings, and the table of allocations.
MOST_ADDED_MIB = 2 * 31 + 49


def peaks(command, variables):
    """Each process's peak memory in MiB, by its role."""
    found = Counter()
    environ = tracing.environment_with(variables)
    with psutil.Popen(list(map(str, command)), env=environ, stderr=subprocess.DEVNULL) as root:
        while root.poll() is None:
            with suppress(psutil.Error, OSError):
                for process in root, *root.children(recursive=True):
                    words = " ".join(process.cmdline())
                    role = "program" if process.name() == "program" else "other"
                    role = "agent" if "glmon.agent" in words else role
                    role = "monitor" if process is root and role == "other" else role
                    found[role] = max(found[role], process.memory_info().rss / MIB)
            time.sleep(0.01)
    assert root.returncode == 0
    return found


def main():
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        program, fake = (
            tracing.build_program(folder, "-O2"),
            tracing.build_fake_driver(folder, "-O2"),
        )
        for leaks, title in (0, "All released"), (1, "Half never released"):
            print(f"\n{title}\n    Rounds  Untraced  Program  Agent  Monitor  Recording (MiB)")
            sizes = []
            for count in COUNTS:
                command, file = (
                    [program, "flood_of_details", count, leaks],
                    folder / f"{leaks}-{count}",
                )
                plain = peaks(command, fake)
                glmon = [sys.executable, "-m", "glmon", "run", "--no-tui", "--record", file, "--"]
                traced = peaks([*glmon, *command], fake)
                added = traced["program"] - plain["program"]
                missed |= added > MOST_ADDED_MIB
                sizes.append((traced["agent"], traced["monitor"]))
                print(
                    f"{count:>10,}{plain['program']:>10.0f}{added:>+9.0f}{traced['agent']:>7.0f}"
                    f"{traced['monitor']:>9.0f}{file.stat().st_size / MIB:>11.1f}"
                )
            growth = max(after / before for before, after in zip(*sizes[-2:], strict=True))
            missed |= growth > MOST_GROWTH
            print(
                f"  {'MISSED' if growth > MOST_GROWTH else 'met'}: the most growth is x{growth:.2f}"
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
