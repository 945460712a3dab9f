"""Shell completion. The scripts ask glmon itself, so they never fall behind its options."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Sequence

from glmon.cli import commands
from glmon.cli.main import build_parser

# Answers that leave the work to the shell.
_FILES, _PROGRAMS, _HOSTS = ":files", ":programs", ":hosts"

SCRIPTS = {
    "bash": r"""_glmon() {
    local word=${COMP_WORDS[COMP_CWORD]} words=("${COMP_WORDS[@]:1:COMP_CWORD}") answer
    answer=$("$1" completion bash --after "${words[@]/#/:}" 2>/dev/null)
    COMPREPLY=()
    case $answer in
    :files) compopt -o default ;;
    :programs) compopt -o filenames; mapfile -t COMPREPLY < <(compgen -c -- "$word") ;;
    :hosts) mapfile -t COMPREPLY < <(compgen -A hostname -- "$word") ;;
    ?*) mapfile -t COMPREPLY <<<"$answer" ;;
    esac
}
complete -F _glmon glmon
""",
    "zsh": r"""_glmon() {
    local -a typed=("${(@)words[2,CURRENT]}") answer
    answer=(${(f)"$($words[1] completion zsh --after "${(@)typed/#/:}" 2>/dev/null)"})
    case $answer[1] in
    :files) _files ;;
    :programs) _alternative 'commands:command:_command_names -e' 'files:file:_files' ;;
    :hosts) _hosts ;;
    *) compadd -a answer ;;
    esac
}
compdef _glmon glmon
""",
    "fish": r"""function __glmon_complete
    set -l words (commandline -opc)
    set -l word (commandline -ct)
    set -l answer ($words[1] completion fish --after :$words[2..-1] ":$word" 2>/dev/null)
    switch "$answer[1]"
        case :files
            __fish_complete_path "$word"
        case :programs
            complete -C "$word"
        case :hosts
            __fish_print_hostnames
        case '*'
            string join \n -- $answer
    end
end
complete -c glmon -f -a '(__glmon_complete)'
""",
}


def candidates(words: Sequence[str]) -> list[str]:
    *before, typed = words or [""]
    if not before and not typed.startswith("-"):
        return _starting_with(typed, commands.SUMMARIES)
    name = before.pop(0) if before and before[0] in commands.SUMMARIES else commands.DEFAULT
    actions = [a for a in build_parser(name)._actions if a.help != argparse.SUPPRESS]
    flags = {flag: action for action in actions for flag in action.option_strings}

    awaiting: argparse.Action | None = None
    for index, word in enumerate(before):
        if awaiting:
            awaiting = None
        elif word in flags:
            awaiting = flags[word] if flags[word].nargs != 0 else None
        elif name == "run" and (word == "--" or not word.startswith("-")):
            return [_PROGRAMS if before[index:] == ["--"] else _FILES]
    if awaiting:
        return _values(awaiting, typed)
    if name == "run" and not typed.startswith("-"):
        return [_PROGRAMS]
    positional = next((action for action in actions if not action.option_strings), None)
    if positional and not typed.startswith("-"):
        return _values(positional, typed)
    return _starting_with(typed, (flag for flag in flags if flag.startswith("--")))


def _values(action: argparse.Action, typed: str) -> list[str]:
    if action.choices:
        return _starting_with(typed, map(str, action.choices))
    if action.dest == "theme" and "/" not in typed:
        from glmon.tui.theme import theme_files

        return _starting_with(typed, theme_files())
    if action.dest == "ssh":
        return [_HOSTS]
    names_a_file = action.metavar in ("FILE", "DIR", "OUT") or action.dest == "theme"
    return [_FILES] if names_a_file or not action.option_strings else []


def _starting_with(typed: str, words: Iterable[str]) -> list[str]:
    return [word for word in words if word.startswith(typed)]
