import os
import sys

import pytest

from glmon.cli.completions import candidates
from tests.support.tmux import Tmux
from tests.support.tools import require

SHELLS = {
    "bash": (["--norc"], 'eval "$(glmon completion bash)"'),
    "zsh": (["-f"], 'autoload compinit; compinit -u -D; eval "$(glmon completion zsh)"'),
    "fish": (["--no-config"], "glmon completion fish | source"),
}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("do", ["doctor"]),
        ("--pro", ["--probe"]),
        ("stream --format ", ["jsonl", "csv"]),
        ("stream --count ", []),
        ("stream --sysroot ", [":files"]),
        ("run -i 1 --no-t", ["--no-tui"]),
        ("run -i 1 ", [":programs"]),
        ("run -- ", [":programs"]),
        ("run -- prog --", [":files"]),
        ("completion z", ["zsh"]),
    ],
)
def test_what_is_offered(typed, offered):
    assert candidates(typed.split(" ")) == offered


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(shell, tmp_path):
    flags, set_up = SHELLS[shell]
    (tmp_path / "unusual-name.log").touch()
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    with Tmux([require(shell), *flags], env={"PATH": path, "HOME": tmp_path}, cwd=tmp_path) as t:
        t.type(f"{set_up}; printf 'set%s\\n' up\n")
        t.wait_for("setup")
        line = ""
        for typed, rest in [
            ("glmon ru", "n"),
            ("--the", "me"),
            ("monoc", "hrome"),
            ("--log unus", "ual-name.log"),
            ("-- clpea", "k"),
        ]:
            t.type(f"{typed}\t")
            line += f"{typed}{rest} "
            t.wait_for(line.rstrip())
