import os
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from rich.color import ColorSystem

from glmon.model.errors import GlmonError
from glmon.tui.appearance import Palette
from glmon.tui.draw import ink as inks
from glmon.tui.theme import load_theme, theme_files
from tests.tui.driving import View

SHIPPED = ["dark", "light", "16-colour", "colour-blind", "high-contrast", "monochrome"]


def user_theme(name, text, encoding="utf-8"):
    path = Path(os.environ["XDG_CONFIG_HOME"], "glmon", "themes", f"{name}.toml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def contrast(first, second):
    """As the Web Content Accessibility Guidelines define it."""

    def luminance(colour):
        parts = colour.get_truecolor().normalized
        linear = [p / 12.92 if p <= 0.04045 else ((p + 0.055) / 1.055) ** 2.4 for p in parts]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    return max(luminance(first), luminance(second)) / min(luminance(first), luminance(second))


def parameters(view):
    sequences = [part.partition("m")[0] for part in view.ansi().split("\x1b[")[1:]]
    return [sequence.split(";") for sequence in sequences]


def test_the_package_has_no_link_which_git_on_windows_would_make_a_text_file():
    package = Path(theme_files()["dark"]).parents[1]
    assert [path for path in package.rglob("*") if path.is_symlink()] == []


def test_six_themes_ship():
    assert list(theme_files()) == SHIPPED


@pytest.mark.parametrize("name", ["dark", "light", "colour-blind", "high-contrast"])
def test_text_is_legible(name):
    theme = load_theme(name)
    colours, least = theme.colours, 7 if name == "high-contrast" else 4.5
    for role in ("text", "muted", "accent", "good", "warning", "bad"):
        assert contrast(colours[role], colours["background"]) >= least, role
    assert contrast(colours["neutral"], colours["background"]) >= 3
    for colour in (*theme.kernels, colours["other_kernels"]):
        assert contrast(colours["on_colour"], colour) >= least, colour


def oklab(colour):
    """A space in which distance is how different colours look; 0.02 is just noticeable."""
    parts = np.array(colour.get_truecolor().normalized)
    linear = np.where(parts <= 0.04045, parts / 12.92, ((parts + 0.055) / 1.055) ** 2.4)
    cones = [[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.6300]]
    axes = [[0.2105, 0.7936, -0.0041], [1.9780, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]]
    return axes @ np.cbrt(cones @ linear)


@pytest.mark.parametrize("system", [ColorSystem.TRUECOLOR, ColorSystem.EIGHT_BIT])
@pytest.mark.parametrize("name", ["dark", "light", "colour-blind", "high-contrast"])
def test_kernels_colours_differ_clearly_from_each_other_and_from_idle_time(name, system):
    palette = Palette(load_theme(name), system)
    assert len(palette.kernel_inks) >= 5
    shown = (*palette.kernel_inks, inks.OTHER_KERNELS, inks.NEUTRAL)
    for first, second in combinations((palette.style(ink).color for ink in shown), 2):
        assert np.linalg.norm(oklab(first) - oklab(second)) > 0.1, (first, second)


def test_colours_that_a_terminal_shows_alike_go_to_one_kernel_only():
    user_theme("reds", 'kernels = ["#ff0000", "#fe0000", "#00ff00", "#ff0000"]')
    for system, numbers in ((ColorSystem.TRUECOLOR, [0, 1, 2]), (ColorSystem.STANDARD, [0, 2])):
        assert Palette(load_theme("reds"), system).kernel_inks == list(map(inks.kernel, numbers))


def test_a_user_theme_needs_only_what_it_changes():
    user_theme("Mine", 'Background = "#FFF"\r\nkernels = ["Bright Red"]\r\n', "utf-8-sig")
    theme = load_theme("mine")
    assert theme.colours["background"].triplet == (255, 255, 255)
    assert theme.colours["text"] == load_theme("dark").colours["text"]
    assert [colour.number for colour in theme.kernels] == [9]


def test_a_theme_can_be_given_by_path(tmp_path):
    (tmp_path / "paper").write_text('text = "black"')
    assert load_theme(str(tmp_path / "paper")).colours["text"].number == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('text = "#12345"', "text: '#12345' is not a colour"),
        ("text = 7", "text: 7 is not a colour"),
        ('acent = "red"', "Did you mean 'accent'"),
        ("", "sets nothing"),
        ("kernels = []", "at least one colour"),
        ('kernels = "red"', "must be a list"),
        ('gradient = "no"', "true or false"),
        ('text = "red"\nmuted = red', "line 2"),
    ],
)
def test_a_bad_theme_names_the_file_and_the_cause(text, cause):
    user_theme("bad", text)
    with pytest.raises(GlmonError, match=f"(?s)bad.toml.*{cause}"):
        load_theme("bad")


def test_an_unknown_theme_lists_the_known():
    with pytest.raises(GlmonError, match=r"(?s)no theme 'drak'.*dark, light"):
        load_theme("drak")


def test_cycling_reports_a_bad_theme_and_passes_it(vm):
    user_theme("broken", "text = 7")
    view = View(vm, theme="monochrome").press("t")
    assert "is not a colour" in view.text
    assert view.press("t").screen.appearance.palette.theme.name == "dark"


def test_without_colour_only_attributes_are_sent_and_kernels_have_letters(workstation):
    view = View(workstation, colours=None).press("down", "c")
    assert {code for each in parameters(view) for code in each} <= {"0", "1", "2", "4", "7"}
    assert " f  read buffer" in view.text
    assert "▏f" in view.line("aligned")


@pytest.mark.parametrize("theme", [None, *SHIPPED])
def test_a_sixteen_colour_terminal_is_sent_no_more(workstation, theme):
    view = View(workstation, theme=theme, colours=ColorSystem.STANDARD).press("down")
    assert not any("38" in each or "48" in each for each in parameters(view))


def test_a_256_colour_terminal_is_sent_no_true_colour(workstation):
    sent = View(workstation, colours=ColorSystem.EIGHT_BIT).ansi()
    assert "38;5;" in sent
    assert "8;2;" not in sent.replace(";5;8;2", "")


@pytest.mark.parametrize(
    "system", [ColorSystem.TRUECOLOR, ColorSystem.EIGHT_BIT, ColorSystem.STANDARD]
)
@pytest.mark.parametrize("name", SHIPPED)
def test_a_selection_and_what_is_set_aside_always_show(name, system):
    style = Palette(load_theme(name), system).style
    assert style(inks.TEXT | inks.on(inks.SELECTION)) != style(inks.TEXT)
    assert style(inks.faded(inks.kernel(0), inks.SET_ASIDE)) != style(inks.kernel(0))
