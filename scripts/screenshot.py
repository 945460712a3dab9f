"""Makes the pictures in docs/images. Run it on a quiet machine, from the checkout's root:

.venv/bin/python -m scripts.screenshot [NAME ...]
"""

import argparse
import tempfile
import time

from tests.support.picture import render, save
from tests.support.tmux import Tmux
from tests.support.tools import GLMON, REPOSITORY, require

IMAGES = REPOSITORY / "docs" / "images"


def photograph(arguments, columns, rows, until):
    """A real glmon in a real terminal, blind to any other traced programs."""
    with tempfile.TemporaryDirectory() as private:
        environment = {"GLMON_RING_DIR": private, "XDG_CONFIG_HOME": private}
        with Tmux([*GLMON, *arguments], columns, rows, environment) as terminal:
            until(terminal)
            image = render(terminal.ansi(), columns)
            terminal.press("C-c")
            return image


def probe():
    def a_full_view(terminal):
        terminal.wait_for("compute_fma")
        time.sleep(23)

    return photograph(["--probe", "--interval", "200ms"], 132, 38, a_full_view)


def clpeak():
    program = [require("clpeak"), "--global-bandwidth", "--transfer-bandwidth"]
    arguments = ["run", "--interval", "200ms", "--", *program]
    return photograph(
        arguments, 132, 38, lambda t: t.wait_for("all time", "finished", timeout_s=600)
    )


PICTURES = {"probe": probe, "clpeak": clpeak}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PICTURES))
    names = parser.parse_args().names or PICTURES
    if unknown := set(names) - set(PICTURES):
        parser.error(f"no picture is called {unknown.pop()!r}")
    IMAGES.mkdir(exist_ok=True)
    for name in names:
        save(PICTURES[name](), IMAGES / f"{name}.png")
        print(IMAGES / f"{name}.png")


if __name__ == "__main__":
    main()
