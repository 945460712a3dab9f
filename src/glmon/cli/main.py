"""Chooses a command, and turns failures into short messages."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from glmon import __version__
from glmon.cli import commands
from glmon.cli.system import is_closed_pipe, prepare_output
from glmon.console.messages import complain
from glmon.launch import environment
from glmon.model.errors import GlmonError, UsageError

_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\nSee '{self.prog} --help'.")


def main(argv: Sequence[str] | None = None) -> int:
    environment.adjust_own_environment()
    _prepare_streams()
    try:
        arguments = _parse(*_split_command(sys.argv[1:] if argv is None else argv))
        if hasattr(arguments, "config"):
            from glmon.cli.configuration import apply_configuration

            apply_configuration(arguments)
        from glmon.launch import system
        from glmon.live.heap import use_one_heap

        use_one_heap()
        system.keep_exit_statuses()
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except GlmonError as error:
        complain(str(error))
        return error.exit_status
    except OSError as error:
        reader_has_gone = is_closed_pipe(error)
        # Otherwise Python tries a failed output again as it exits, and prints a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if reader_has_gone:
            complain("stopped: the reader closed the output")
            return 0
        where = f"{error.filename}: " if error.filename else ""
        complain(f"stopped: {where}{error.strerror or error}")
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status


def build_parser(name: str) -> argparse.ArgumentParser:
    command = importlib.import_module(f"{commands.__name__}.{name}")
    parser = _Parser(
        prog="glmon" if name == commands.DEFAULT else f"glmon {name}",
        description=command.__doc__,
        # argparse makes one to check each flag. Without a width, that would load shutil.
        formatter_class=lambda prog: argparse.HelpFormatter(prog, width=80),
        # An abbreviation that works today would break a script when a flag is added.
        allow_abbrev=False,
    )
    if name == commands.DEFAULT:
        parser.usage = "glmon [options]\n       glmon COMMAND [options]"
        listing = "".join(f"  {word:<12}{text}\n" for word, text in commands.SUMMARIES.items())
        parser.epilog = f"commands:\n{listing}\n'glmon COMMAND --help' gives a command's options."
        parser.add_argument("--version", action="version", version=f"glmon {__version__}")
    command.configure(parser)
    if {"--interval", "--theme"} & parser._option_string_actions.keys():
        from glmon.config.folders import USUAL_CONFIG_FILE

        usual = USUAL_CONFIG_FILE.replace("%", "%%")
        parser.add_argument("--config", metavar="FILE", help=f"read this instead of {usual}")
    if "--interval" in parser._option_string_actions:
        parser.set_defaults(disabled_providers=None)
    parser.set_defaults(run=command.run)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    return parser


def _prepare_streams() -> None:
    # Or the next file opened would take a closed one's place, and `print` use standard output.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            prepare_output(stream)


def _split_command(words: Sequence[str]) -> tuple[str, Sequence[str]]:
    if not words or words[0].startswith("-"):
        return commands.DEFAULT, words
    if words[0] in commands.SUMMARIES:
        return words[0], words[1:]
    raise UsageError(f"unknown command {words[0]!r}\n{_guess(words[0])}")


def _parse(name: str, words: Sequence[str]) -> argparse.Namespace:
    parser = build_parser(name)
    arguments, strays = parser.parse_known_args(words)
    if strays and name == commands.DEFAULT and strays[0] in commands.SUMMARIES:
        raise UsageError(f"options go after the command: glmon {strays[0]} [options]")
    if strays:
        parser.error(f"unrecognized arguments: {' '.join(strays)}")
    return arguments


def _guess(word: str) -> str:
    import difflib
    import shutil

    if word.endswith(".glmon"):
        return f"To open a recording: glmon replay {word}"
    if nearest := difflib.get_close_matches(word, commands.SUMMARIES, 1, cutoff=0.7):
        return f"Did you mean 'glmon {nearest[0]}'?"
    return f"To trace it: glmon run -- {word}" if shutil.which(word) else "See 'glmon --help'."
