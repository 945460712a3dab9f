import os
import pwd
import subprocess
import sys

import pytest

from glmon.config.folders import config_folder, make_own_folder, state_folder

PRINT_FOLDERS = """
import sys
sys.platform = sys.argv[1]
from glmon.config.folders import config_folder, state_folder
print(config_folder(), state_folder())
"""


@pytest.mark.parametrize("system", ["linux", "darwin"])
@pytest.mark.parametrize(
    ("chosen", "folders"),
    [
        ("", "/home/me/.config/glmon /home/me/.local/state/glmon"),
        ("not/absolute", "/home/me/.config/glmon /home/me/.local/state/glmon"),
        ("/chosen", "/chosen/glmon /chosen/glmon"),
    ],
)
def test_they_are_where_the_manual_says(system, chosen, folders):
    environ = os.environ | {"HOME": "/home/me", "XDG_CONFIG_HOME": chosen, "XDG_STATE_HOME": chosen}
    command = [sys.executable, "-c", PRINT_FOLDERS, system]
    assert subprocess.check_output(command, env=environ, text=True).strip() == folders


@pytest.mark.parametrize("home", ["", "not/absolute"])
def test_a_home_that_is_no_full_path_gives_way_to_the_accounts(monkeypatch, home):
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("HOME", home)
    assert config_folder() == os.path.join(pwd.getpwuid(os.getuid()).pw_dir, ".config/glmon")


def test_a_user_with_no_home_gets_no_folder_under_the_working_one(monkeypatch, tmp_path):
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "getuid", lambda: 1_234_567)
    monkeypatch.chdir(tmp_path)

    assert not os.path.lexists(f"{config_folder()}/config.toml")
    with pytest.raises(NotADirectoryError):
        make_own_folder(f"{state_folder()}/logs")
