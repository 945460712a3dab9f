"""The counters that only root can open: taken from the opener, and passed on to agents."""

from __future__ import annotations

import fcntl
import os
import resource
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import IO, Any

from glmon.agent import opener
from glmon.model.errors import GlmonError
from glmon.providers import perf_abi, perf_events

# Root reads the program from its input, so that it imports nothing from a user's folders, and so
# that this works on a host where glmon exists in memory only.
_RUN_INPUT = "import sys; exec(sys.stdin.read())"
_PROGRAM = """\
import sys, types
package = sys.modules["glmon"] = sys.modules["glmon.providers"] = types.ModuleType("glmon")
for name, source in {modules!r}:
    module = sys.modules[name] = types.ModuleType(name)
    setattr(package, name.rpartition(".")[2], module)
    exec(compile(source, name, "exec"), vars(module))
module.main({starter!r})
"""
_PATIENCE_S = 20
_LONGEST_SOCKET_FOLDER = 70
# select() cannot watch descriptors from here up, so ours leave the ones below to others.
_HIGH_DESCRIPTOR = 1024


def run_opener(
    *, prompt: bool, disabled: Sequence[str] = (), gpu_counters: bool = False
) -> dict[str, int]:
    """The descriptors, by key, but for those of `disabled` providers. Raises GlmonError.

    With `prompt`, sudo may ask for a password. With `gpu_counters`, where a GPU's driver may keep
    them for root, one descriptor is the socket of a root process that starts their helpers.
    """
    program = _program(disabled, gpu_counters)
    try:
        return _run_opener(program, "-n", _PATIENCE_S, disabled)
    except GlmonError:
        if not prompt:
            raise
    # With -k the password is not remembered, where a traced program could make use of it.
    return _run_opener(program, "-k", float("inf"), disabled)


@contextmanager
def offering(descriptors: Mapping[str, int]) -> Iterator[str]:
    """A socket from which agents, restarted ones too, can `fetch` them. Closes them at the end."""
    with _private_listener() as listener:
        server = threading.Thread(target=_serve, args=(listener, descriptors), daemon=True)
        server.start()
        try:
            yield listener.getsockname()
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            server.join()
            for descriptor in descriptors.values():
                os.close(descriptor)


def fetch(path: str) -> dict[str, int]:
    """Raises GlmonError."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        try:
            connection.settimeout(_PATIENCE_S)
            connection.connect(path)
            return _receive(connection)
        except OSError as error:
            raise GlmonError(f"the counters were not handed over: {error}") from None


def _program(disabled: Sequence[str], gpu_counters: bool) -> bytes:
    modules = [(module.__name__, _source(module)) for module in (perf_abi, perf_events, opener)]
    starter = None
    if gpu_counters:
        from glmon.agent.counter_process import starter_program

        starter = starter_program(disabled)
    return _PROGRAM.format(modules=modules, starter=starter).encode()


def _run_opener(
    program: bytes, sudo_flag: str, patience_s: float, disabled: Sequence[str]
) -> dict[str, int]:
    command = ["sudo", sudo_flag, "--", sys.executable, "-I", "-S", "-c", _RUN_INPUT]
    with _private_listener() as listener, tempfile.TemporaryFile() as errors:
        try:
            sudo = subprocess.Popen(
                [*command, listener.getsockname(), *disabled],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )
        except OSError as error:
            raise GlmonError(f"sudo cannot be run: {error.strerror}") from None
        try:
            assert sudo.stdin is not None
            with suppress(BrokenPipeError), sudo.stdin:
                sudo.stdin.write(program)
            return _await_opener(listener, sudo, errors, time.monotonic() + patience_s)
        finally:
            _reap(sudo)


def _await_opener(
    listener: socket.socket, sudo: subprocess.Popen[bytes], errors: IO[bytes], deadline: float
) -> dict[str, int]:
    listener.settimeout(0.02)
    while sudo.poll() is None:
        if time.monotonic() > deadline:
            raise GlmonError("sudo did not answer")
        try:
            connection, _ = listener.accept()
        except socket.timeout:
            continue
        with connection:
            connection.settimeout(_PATIENCE_S)
            try:
                return _receive(connection)
            except OSError as error:
                raise GlmonError(f"the counters were not handed over: {error}") from None
    errors.seek(0)
    said = errors.read().decode("utf-8", "replace").strip().splitlines()
    raise GlmonError(said[-1] if said else f"sudo ended with status {sudo.returncode}")


def _reap(sudo: subprocess.Popen[bytes]) -> None:
    try:
        sudo.wait(2)
    except subprocess.TimeoutExpired:
        with suppress(OSError):
            sudo.terminate()


def _receive(connection: socket.socket) -> dict[str, int]:
    descriptors: dict[str, int] = {}
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    perf_abi.allow_many_descriptors()
    try:
        while True:
            connection.send(b"?")
            keys, received, _, _ = socket.recv_fds(connection, 1 << 16, opener.CHUNK)
            if keys == opener.END:
                return descriptors
            if not keys:
                raise ConnectionResetError("the other side hung up")
            descriptors.update(zip(keys.decode().split("\n"), map(_move_high, received)))
    finally:
        # A traced program inherits the limit, and descriptors above it stay valid.
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def _move_high(descriptor: int) -> int:
    """Above those that select() can watch, and never inherited by a traced program."""
    try:
        moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR)
    except OSError:
        os.set_inheritable(descriptor, False)
        return descriptor
    os.close(descriptor)
    return moved


def _serve(listener: socket.socket, descriptors: Mapping[str, int]) -> None:
    while True:
        try:
            connection, _ = listener.accept()
        except OSError:
            return
        # An agent that went away part-way asks again when it is restarted.
        with connection, suppress(OSError):
            connection.settimeout(_PATIENCE_S)
            opener.send(connection, descriptors)


@contextmanager
def _private_listener() -> Iterator[socket.socket]:
    # A socket's path is limited to about a hundred bytes.
    parent = None if len(os.fsencode(tempfile.gettempdir())) < _LONGEST_SOCKET_FOLDER else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="glmon-", dir=parent) as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
    ):
        listener.bind(os.path.join(folder, "counters"))
        listener.listen()
        yield listener


def _source(module: ModuleType) -> str:
    loader: Any = module.__spec__ and module.__spec__.loader
    return str(loader.get_source(module.__name__))
