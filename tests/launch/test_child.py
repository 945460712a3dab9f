import os
import subprocess
import sys

import pytest

from glmon.launch.child import Child
from tests.support.tools import REPOSITORY

TALK_TO_CAT = """
from glmon.launch.child import Child
child = Child(["cat"])
print(child.read(0), child.wait(0))
child.write(b"sample")
print(child.read(60), child.close(60))
"""


def test_it_runs_on_a_bare_python_39():
    python = subprocess.check_output([REPOSITORY / "scripts/find-python39"], text=True).strip()
    command = [python, "-B", "-S", "-c", TALK_TO_CAT]
    printed = subprocess.check_output(command, cwd=REPOSITORY / "src", text=True)
    assert printed == "None None\nb'sample' exit status 0\n"


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        ("exit 0", 0, "exit status 0"),
        ("exit 3", 3, "last\\x1b"),
        ("kill $$", -15, "killed by signal 15"),
    ],
)
def test_it_says_how_it_ended(ending, status, cause):
    child = Child(["sh", "-c", rf"printf 'first\nlast\033\n\n' >&2; {ending}"])

    assert (child.read(60), child.wait(60), child.close()) == (b"", status, cause)
    assert child.last_words == "last\x1b"


@pytest.mark.parametrize("detached", [True, False])
def test_only_one_that_is_not_detached_shares_the_terminals_signals(detached):
    child = Child([sys.executable, "-c", "import os; print(os.getpgrp())"], detached=detached)

    assert (int(child.read(60)) != os.getpgrp()) == detached
    child.close()
