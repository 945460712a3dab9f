import os
import re
import sys
from pathlib import Path

import pytest

from glmon.cli.main import main
from glmon.config.folders import config_folder
from tests.support.tmux import Tmux
from tests.support.tools import require

SHELLS = {
    "bash": (["--norc"], 'eval "$(glmon completion bash)"'),
    "zsh": (["-f"], 'autoload compinit; compinit -u -D; eval "$(glmon completion zsh)"'),
    "fish": (["--no-config"], "glmon completion fish | source"),
}
#: Tab is pressed at the bar, and must add what follows it.
LINES = [
    "do|ctor ",
    "--pro|be ",
    "stream --format j|sonl ",
    "stream --format c|sv ",
    "stream --count unus|",
    "stream --sysroot fol|der/",
    "stream --hosts unus|ual-name.log ",
    "stream --ssh localh|ost ",
    "--theme monoc|hrome ",
    "--theme my-o|wn ",
    "--theme ./unus|ual-name.log ",
    "completion z|sh ",
    "report two|\\ words.glmon ",
    "diff a unus|ual-name.log ",
    "mar|k ",
    "mark unus|",
    "ru|n ",
    "run -i 1 --no-t|ui ",
    "run -i 1 clpea|k ",
    "run -- clpea|k ",
    "run --theme light --log a -- clpea|k ",
    "run -- prog clpea|",
    "run -- prog --no-t|",
    "run -- prog -x unus|ual-name.log ",
]


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(shell, tmp_path):
    require("clpeak")
    flags, set_up = SHELLS[shell]
    for name in ("folder", ".ssh", "glmon/themes"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("unusual-name.log", "two words.glmon", "glmon/themes/my-own.toml"):
        (tmp_path / name).touch()
    (tmp_path / "glmon/themes/$(touch obeyed);touch obeyed.toml").touch()
    (tmp_path / ".ssh/config").write_text("Host localhost\n")
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    environ = {"PATH": path, "HOME": tmp_path, "XDG_CONFIG_HOME": tmp_path}
    with Tmux([require(shell), *flags], env=environ, cwd=tmp_path) as terminal:
        terminal.type(f"{set_up}; printf 'set%s\\n' up\n")
        terminal.wait_for("setup")
        for line in LINES:
            typed, added = line.split("|")
            terminal.press("C-u", "C-l")
            terminal.type(f"glmon {typed}\t@")
            terminal.wait_for(f"glmon {typed}{added}@")
    assert not (tmp_path / "obeyed").exists()


def test_powershell_is_given_each_function_that_it_calls_and_no_file_name_to_run(capsys):
    (themes := Path(config_folder(), "themes")).mkdir(parents=True)
    for name in ("my-own.toml", "a';obeyed;'.toml"):
        (themes / name).touch()
    assert main(["completion", "powershell"]) == 0
    script = capsys.readouterr().out
    called = set(re.findall(r"= '(_glmon_\w+)'", script))
    assert called == set(re.findall(r"function (_glmon_\w+)", script))
    assert "_glmon_files" in called
    assert "my-own" in script
    assert "obeyed" not in script
