"""Linux and macOS: processes, their groups and signals, terminals, and file locks."""

from __future__ import annotations

import errno
import fcntl
import os
import resource
import selectors
import signal
import struct
import subprocess
import sys
import termios
import tty
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from glmon.model.errors import GlmonError

KEYBOARD_SIGNALS = frozenset({signal.SIGINT, signal.SIGQUIT})
#: It leads there whatever the standard streams are.
USERS_TERMINAL = "/dev/tty"
# The sampler raises this limit, and a program must not inherit that.
_DESCRIPTOR_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)
_SIGCHLD_WAS_IGNORED = signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN
# `select` refuses descriptors past 1,023, which a sampler reaches. macOS cannot poll a terminal.
_Selector = selectors.PollSelector if sys.platform == "linux" else selectors.SelectSelector
_F_SETPIPE_SZ = 1031  # Python 3.9's fcntl lacks the name.
# Waits for its input to close, then copies descriptor 2 to the log, or else to nowhere.
_KEEP_ALIVE = "read _; cat <&2 2>/dev/null || cat <&2 >/dev/null 2>&1"
#: What `spawn` gives.
Running = subprocess.Popen[bytes]


def initial_environment() -> dict[str, str] | None:
    """As this process was given it, where the system can tell."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
    except OSError:
        return None
    return {name: value for name, equals, value in entries if name and equals}


def keep_exit_statuses() -> None:
    """If SIGCHLD is ignored, the system discards them, and Python takes every one for 0."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def _which(name: str, environment: Mapping[str, str]) -> str | None:
    # It brings in three compression libraries, of no use to a monitor that runs no program.
    import shutil

    return shutil.which(name, path=environment.get("PATH"))


def find_executable(name: str, environment: Mapping[str, str]) -> str:
    if path := _which(name, environment):
        return path
    if os.sep not in name and os.path.isfile(name):
        cause = f"not found on PATH\nFor the one in this folder, write ./{name}"
    elif os.sep not in name:
        cause = "not found on PATH"
    elif os.path.isdir(name):
        cause = "it is a folder"
    elif os.path.exists(name):
        cause = "it is not executable\nTry 'chmod +x', or name its interpreter before it."
    else:
        cause = "no such file"
    raise GlmonError(f"cannot run {name!r}: {cause}")


def why_not_started(error: OSError, machine: str) -> str:
    """For an executable that exists. `machine` is what to call the one that it is on."""
    causes = {
        errno.ENOEXEC: f"it is not a program for {machine}, nor a script with a #! line",
        errno.ENOENT: "the interpreter or loader that it names is missing",
        errno.EACCES: "it is not executable",
    }
    return causes.get(error.errno or 0, str(error.strerror))


class PseudoTerminal:
    """`near_end` is glmon's, and `far_end` its child's."""

    def __init__(self) -> None:
        self.near_end, self.far_end = os.openpty()
        modes = termios.tcgetattr(self.far_end)
        # So that a log has the program's own line ends.
        modes[tty.OFLAG] &= ~termios.ONLCR
        termios.tcsetattr(self.far_end, termios.TCSANOW, modes)
        self.resize(80, 24)

    def resize(self, columns: int, rows: int) -> None:
        size = struct.pack("HHHH", max(rows, 1), max(columns, 1), 0, 0)
        fcntl.ioctl(self.near_end, termios.TIOCSWINSZ, size)

    def type(self, keys: bytes) -> None:
        # Keys that a program is not reading are dropped, as a real terminal would drop them.
        if _is_ready(self.near_end, selectors.EVENT_WRITE, 0):
            with suppress(OSError):
                os.write(self.near_end, keys[:1024])

    def as_written(self, output: bytes) -> bytes:
        """What the program wrote, from what `near_end` gave."""
        return output

    def adopt(self) -> None:
        """In a child that has a new session, makes this its controlling terminal."""
        fcntl.ioctl(self.far_end, termios.TIOCSCTTY, 0)


def spawn(
    command: Sequence[str],
    environment: Mapping[str, str],
    streams: Mapping[int, int],
    terminal: PseudoTerminal | None,
    close_others: bool,
) -> subprocess.Popen[bytes]:
    """With any of its `streams` replaced, it is detached: it has a session of its own."""

    def prepare() -> None:
        if terminal:
            terminal.adopt()
        resource.setrlimit(resource.RLIMIT_NOFILE, _DESCRIPTOR_LIMIT)
        if _SIGCHLD_WAS_IGNORED:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    return subprocess.Popen(
        command,
        executable=_which(command[0], environment),
        stdin=streams.get(0),
        stdout=streams.get(1),
        stderr=streams.get(2),
        env=environment,
        close_fds=close_others,
        start_new_session=bool(streams),
        preexec_fn=prepare if streams or _SIGCHLD_WAS_IGNORED else None,
    )


def detaching() -> dict[str, Any]:
    """`Popen`'s arguments for a helper that the keyboard's signals must not reach."""
    return {"start_new_session": True}


def send_signal(
    process: subprocess.Popen[bytes], number: int, detached: bool, terminal: PseudoTerminal | None
) -> None:
    """To a detached program's whole foreground job, as a terminal's signals go."""
    with suppress(OSError):
        if detached:
            foreground = os.tcgetpgrp(terminal.near_end) if terminal else 0
            os.killpg(foreground if foreground > 0 else process.pid, number)
        else:
            os.kill(process.pid, number)


def is_from_keyboard(number: int) -> bool:
    """Whether the terminal is taken to have sent it, and so to all of this process's group."""
    return number in KEYBOARD_SIGNALS and any(map(in_foreground, (0, 1, 2)))


def kill_group(leader: subprocess.Popen[bytes]) -> None:
    if leader.poll() is None:
        with suppress(OSError):
            os.killpg(leader.pid, signal.SIGKILL)


def start_shell(script: str, **streams: Any) -> subprocess.Popen[bytes]:
    """One that outlives glmon, its terminal and its link."""
    return subprocess.Popen(
        ["/bin/sh", "-c", script, "glmon"],
        env={"PATH": os.defpath},
        start_new_session=True,
        **streams,
    )


def keep_alive(
    output: int, log: BinaryIO | None, held: Sequence[int], terminal: PseudoTerminal | None
) -> subprocess.Popen[bytes]:
    """Starts a shell that takes over reading a program's `output` when this process ends.

    Otherwise the program would be hung up on, or killed by its next write. Meanwhile the shell
    keeps the descriptors `held` open.
    """
    stdout = log or subprocess.DEVNULL
    return start_shell(
        _KEEP_ALIVE, stdin=subprocess.PIPE, stdout=stdout, stderr=output, pass_fds=held
    )


def is_readable(descriptor: int, timeout_s: float | None) -> bool:
    return _is_ready(descriptor, selectors.EVENT_READ, timeout_s)


def widen_pipe(pipe: int, size: int) -> None:
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(pipe, _F_SETPIPE_SZ, size)


def read_output(descriptor: int, size: int) -> bytes:
    try:
        return os.read(descriptor, size)
    except OSError:  # Linux reports the end of a terminal's output as an error.
        return b""


def read_keys(terminal: int) -> bytes:
    """What has been typed, during `passing_keys`. Empty if the terminal has gone."""
    return os.read(terminal, 1024)


def has_users_terminal() -> bool:
    try:
        os.close(os.open(USERS_TERMINAL, os.O_RDWR))
    except OSError:
        return False
    return True


def in_foreground(terminal: int) -> bool:
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:
        return False


@contextmanager
def passing_keys(terminal: int, *, to_prompt: bool = False) -> Iterator[None]:
    """Leaves echo and line editing to another terminal, and the signals too unless `to_prompt`."""
    try:
        modes, plain = termios.tcgetattr(terminal), termios.tcgetattr(terminal)
        if to_prompt:
            plain[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON)
            # After Ctrl-Z a shell would turn the echo back on.
            for control, value in ((termios.VSUSP, 0), (termios.VMIN, 1), (termios.VTIME, 0)):
                plain[tty.CC][control] = value
        else:
            tty.setraw(terminal, termios.TCSANOW)
            plain = termios.tcgetattr(terminal)
            plain[tty.OFLAG] = modes[tty.OFLAG]
        # What was typed ahead of a prompt is dropped: it was not an answer to that question.
        termios.tcsetattr(terminal, termios.TCSAFLUSH if to_prompt else termios.TCSANOW, plain)
    except termios.error as error:
        raise OSError(*error.args) from None
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(terminal, termios.TCSANOW, modes)


def mark_in_use(file: BinaryIO) -> None:
    """Until every copy of its descriptor is closed."""
    fcntl.flock(file, fcntl.LOCK_SH)


def remove_unless_in_use(path: str) -> None:
    """Raises OSError if it stays."""
    with open(path, "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.unlink(path)


def _is_ready(descriptor: int, event: int, timeout_s: float | None) -> bool:
    with _Selector() as selector:
        selector.register(descriptor, event)
        return bool(selector.select(timeout_s))
