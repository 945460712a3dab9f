"""glmon's folders, by the XDG rules."""

from __future__ import annotations

import os
from pathlib import Path


def config_folder() -> Path:
    return _folder("XDG_CONFIG_HOME", ".config")


def state_folder() -> Path:
    return _folder("XDG_STATE_HOME", ".local/state")


def _folder(variable: str, in_home: str) -> Path:
    chosen = os.environ.get(variable, "")
    # Not Path.home(), which raises for a user id with no account, as containers often have.
    base = chosen if os.path.isabs(chosen) else os.path.expanduser(f"~/{in_home}")
    return Path(base, "glmon")
