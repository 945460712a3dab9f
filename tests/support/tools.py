"""Finding the programs that tests run."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
GLMON = [sys.executable, "-m", "glmon"]


def require(program):
    """The program's path. A missing test dependency is a failure, never a skip."""
    path = shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin")
    if path is None:
        pytest.fail(f"{program} is not installed; scripts/test installs what the tests need")
    return path


def glmon(*arguments, **options):
    """Runs glmon to its end, with no terminal."""
    options.setdefault("timeout", 120)
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run([*GLMON, *map(str, arguments)], capture_output=True, text=True, **options)
