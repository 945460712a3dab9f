"""Where a user's files are on Windows, and that the package loads there."""

import importlib
import re
from pathlib import Path

import pytest

import glmon
from glmon.cli.configuration import apply_configuration
from glmon.cli.main import build_parser
from glmon.config.folders import config_folder, state_folder
from glmon.tui.theme import load_theme

#: One that runs when it is imported; --sudo; the helper of --counters; and the seams' other halves.
NOT_FOR_IMPORT = re.compile(r"agent.__main__|root_counters|counters.(helper|starter)|posix|linux")


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("WIN_PD_OVERRIDE_APPDATA", str(tmp_path / "Roaming"))
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(tmp_path / "Local"))
    return tmp_path


def save(path, text):
    """As PowerShell 5 does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n", "utf-16")


def configured_theme(*words):
    arguments = build_parser("monitor").parse_args(words)
    apply_configuration(arguments)
    return arguments.theme


def test_folders_are_where_the_manual_says(home):
    assert (Path(config_folder()), Path(state_folder())) == (
        home / "Roaming/glmon",
        home / "Local/glmon",
    )


def test_the_configuration_and_a_theme_are_read_from_there(home):
    save(home / "Roaming/glmon/config.toml", 'theme = "mine"')
    save(home / "Roaming/glmon/themes/mine.toml", 'accent = "blue"')
    assert load_theme(configured_theme()).colours["accent"].name == "blue"
    assert configured_theme("--config", "NUL") is None


@pytest.mark.parametrize("written", [r"'looks\night'", '"looks/night"'])
def test_a_themes_path_has_either_slash(home, written):
    save(home / "Roaming/glmon/config.toml", f"theme = {written}")
    save(home / "Roaming/glmon/looks/night", 'accent = "red"')
    assert load_theme(configured_theme()).name == "night"


def test_every_module_imports_but_those_for_other_systems():
    root, failures = Path(glmon.__file__).parent, {}
    paths = [path.relative_to(root.parent).with_suffix("") for path in root.rglob("*.py")]
    names = [".".join(path.parts).removesuffix(".__init__") for path in paths]
    assert len(names) > 300
    for name in names:
        try:
            if not NOT_FOR_IMPORT.search(name):
                importlib.import_module(name)
        except Exception as error:  # noqa: BLE001 - all are listed
            failures[name] = repr(error)
    assert failures == {}
