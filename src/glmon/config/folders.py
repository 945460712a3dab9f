"""glmon's folders. They follow Windows' rules there, and the XDG rules elsewhere, macOS too."""

from __future__ import annotations

import os
import sys

if sys.platform == "win32":
    #: As help names them.
    USUAL_CONFIG_FILE = r"%APPDATA%\glmon\config.toml"
    USUAL_LOG_FOLDER = r"%LOCALAPPDATA%\glmon\logs"

    def config_folder() -> str:
        from platformdirs.windows import Windows

        # Settings follow a user from machine to machine, and logs do not.
        return Windows("glmon", appauthor=False, roaming=True).user_config_dir

    def state_folder() -> str:
        from platformdirs.windows import Windows

        return Windows("glmon", appauthor=False).user_state_dir

    def make_own_folder(folder: str) -> str:
        # AppData is private already. Given 0o700, an elevated Python would shut the user out.
        os.makedirs(folder, exist_ok=True)
        # What the Microsoft Store's Python makes there is really elsewhere.
        return os.path.realpath(folder)

else:
    import pwd

    USUAL_CONFIG_FILE = "~/.config/glmon/config.toml"
    USUAL_LOG_FOLDER = "~/.local/state/glmon/logs"

    def config_folder() -> str:
        return _xdg_folder("XDG_CONFIG_HOME", ".config")

    def state_folder() -> str:
        return _xdg_folder("XDG_STATE_HOME", ".local/state")

    def _xdg_folder(variable: str, in_home: str) -> str:
        """platformdirs would say the same, but loading it delays the first frame by a twentieth."""
        if os.path.isabs(chosen := os.environ.get(variable, "")):
            return os.path.join(chosen, "glmon")
        if os.path.isabs(home := _home()):
            return os.path.join(home, in_home, "glmon")
        # A user id with no account, as containers often have, has no home. No file can be found or
        # made under this path.
        return os.devnull

    def _home() -> str:
        if os.path.isabs(home := os.environ.get("HOME", "")):
            return home
        try:
            return pwd.getpwuid(os.getuid()).pw_dir
        except KeyError:
            return ""

    def make_own_folder(folder: str) -> str:
        """Makes it if need be, and returns the path by which other programs find it."""
        os.makedirs(folder, 0o700, exist_ok=True)
        return folder
