"""Prints a shell's completion script.

bash:  eval "$(glmon completion bash)"      in ~/.bashrc
zsh:   eval "$(glmon completion zsh)"       in ~/.zshrc, after compinit
fish:  glmon completion fish | source       in ~/.config/fish/config.fish
"""

from __future__ import annotations

import argparse

from glmon.cli.completions import SCRIPTS, candidates


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=SCRIPTS)
    # How the scripts ask: the words so far, the last being the one under the cursor.
    parser.add_argument("--after", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> int:
    if arguments.after is None:
        print(SCRIPTS[arguments.shell], end="")
    else:
        # The scripts mark each word, or argparse would take a `--` among them for its own.
        print(*candidates([word[1:] for word in arguments.after]), sep="\n")
    return 0
