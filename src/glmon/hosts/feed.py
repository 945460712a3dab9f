"""Opens the hosts that a command names, and gives their batches as one stream."""

from __future__ import annotations

import os
import platform
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from enum import Enum, auto
from queue import Empty, SimpleQueue

from glmon.console import signals
from glmon.hosts.local_agent import start_local_agent
from glmon.hosts.source import Source
from glmon.launch import system
from glmon.launch.child import Child
from glmon.model.batch import Batch, Marker, Settings
from glmon.model.clock import SECOND, Clock
from glmon.model.errors import GlmonError, UsageError
from glmon.model.frozen import frozen
from glmon.model.text import printable
from glmon.wire.marks import MarkListener, new_pipe_name

# For each source, so that one that floods cannot hold up the others. Past it the source stops
# reading, and its agent sheds.
_WAITING_BATCHES = 8
_FINISH_PATIENCE_S = 12
_CLOSE_PATIENCE_S = 3
# On Windows no signal interrupts a wait, and its handler runs only once the main thread wakes.
_LONGEST_WAIT_S = 0.25 if sys.platform == "win32" else None
#: Each takes five descriptors while it logs in, of the usual 1,024.
MAX_HOSTS = 128

_Deliver = Callable[[Batch], None]


class _Control(Enum):
    FINISH = auto()
    SOURCE_ENDED = auto()


class Feed:
    """Iterate it from one thread. It ends after `finish`, with the agents' last batches."""

    def __init__(
        self, sources: Sequence[Source], clock: Clock, marks_pipe: str | None = None
    ) -> None:
        """With `marks_pipe`, each `glmon mark` on this machine becomes a batch for every host."""
        self.clock = clock
        self._opened_ns = clock.now_ns()
        self.sources = {source.host: source for source in sources}
        self._queue: SimpleQueue[
            tuple[Batch, threading.Semaphore | None] | _Control | Exception
        ] = SimpleQueue()
        self._marks = MarkListener(marks_pipe, os.environ) if marks_pipe else None
        works = [*(source.run for source in sources), self._take_marks]
        self._room = [threading.Semaphore(_WAITING_BATCHES) for _ in works]
        self._closed = False
        self._deadline = threading.Timer(_FINISH_PATIENCE_S, self._kill)
        self._deadline.daemon = True
        self._threads = [
            threading.Thread(target=self._run, args=pair, daemon=True)
            for pair in zip(works, self._room, strict=True)
        ]
        self._running = len(self._threads)
        for thread in self._threads:
            thread.start()

    @property
    def hosts(self) -> list[str]:
        return list(self.sources)

    @property
    def remote(self) -> bool:
        """Whether its hosts are other machines, of which this one's OpenCL says nothing."""
        return any(source.remote for source in self.sources.values())

    def __iter__(self) -> Iterator[Batch]:
        while self._running:
            try:
                item = self._queue.get(timeout=_LONGEST_WAIT_S)
            except Empty:
                continue
            if item is _Control.SOURCE_ENDED:
                self._running -= 1
            elif item is _Control.FINISH:
                self._finish_sources()
            elif isinstance(item, Exception):
                raise item
            else:
                batch, room = item
                if room:
                    room.release()
                yield batch

    def post(self, batch: Batch) -> None:
        """Adds a batch of the monitor's own, from any thread."""
        self._queue.put((batch, None))

    def finish(self) -> None:
        """Safe in a signal handler and from any thread."""
        self._queue.put(_Control.FINISH)

    def close(self) -> None:
        """Ends every agent at once, whatever it has left to send."""
        self._closed = True
        self._deadline.cancel()
        self._kill()
        for room in self._room:
            room.release()
        deadline_s = time.monotonic() + _CLOSE_PATIENCE_S
        for thread in self._threads:
            thread.join(max(deadline_s - time.monotonic(), 0))

    def _finish_sources(self) -> None:
        if self._deadline.ident is None:
            self._deadline.start()
            self._stop_taking_marks()
            for source in self.sources.values():
                source.finish()

    def _take_marks(self, deliver: _Deliver) -> None:
        for mark in self._marks or ():
            marker = Marker(max(mark.boot_ns + self.clock.offset_ns, self._opened_ns), mark.note)
            for host in self.sources:
                deliver(Batch(self.clock.now_ns(), host, markers=(marker,)))

    def _stop_taking_marks(self) -> None:
        if self._marks:
            self._marks.stop()

    def _kill(self) -> None:
        self._stop_taking_marks()
        for source in self.sources.values():
            source.kill()

    def _run(self, work: Callable[[_Deliver], None], room: threading.Semaphore) -> None:
        def deliver(batch: Batch) -> None:
            if not self._closed:
                room.acquire()
                self._queue.put((batch, room))

        try:
            work(deliver)
        except Exception as error:  # noqa: BLE001 - raised again in the thread that iterates
            self._queue.put(error)
        finally:
            self._queue.put(_Control.SOURCE_ENDED)


@frozen
class FeedOptions:
    """Which hosts to sample, and how. The fields are named after their flags."""

    interval_ns: int | None = None
    sysroot: str | None = None
    counters: bool = False
    sudo: bool = False
    opener_socket: str | None = None
    disabled_providers: tuple[str, ...] = ()
    #: Each destination once. With none, this machine.
    ssh: tuple[str, ...] = ()
    ssh_config: str | None = None
    ssh_python: str | None = None


def open_feed(
    options: FeedOptions,
    *,
    trace: bool = True,
    run_tag: str | None = None,
    need_a_host: bool = True,
    marks: bool = True,
    start_agent: Callable[[], Child] = start_local_agent,
) -> AbstractContextManager[Feed]:
    """Over ssh it is entered once the prompts are over and, with `need_a_host`, one is live."""
    if options.sudo and options.sysroot:
        raise UsageError("--sudo opens a machine's own counters, which --sysroot never reads")
    clock = Clock()
    settings = Settings(
        clock.offset_ns,
        interval_ns=options.interval_ns or SECOND,
        counters=options.counters,
        disabled_providers=options.disabled_providers,
        trace=trace,
        run_tag=run_tag,
        marks_pipe=new_pipe_name() if marks else None,
    )
    if options.ssh:
        return _remote_feed(options, settings, clock, need_a_host)
    if options.ssh_python:
        raise UsageError("--ssh-python needs a host: give --ssh or --hosts")
    return _local_feed(options, settings, clock, start_agent)


@contextmanager
def _local_feed(
    options: FeedOptions, settings: Settings, clock: Clock, start_agent: Callable[[], Child]
) -> Iterator[Feed]:
    name, sysroot = platform.node() or "localhost", options.sysroot
    if sysroot is not None:
        if not os.path.isdir(sysroot):
            cause = "is not a folder" if os.path.exists(sysroot) else "does not exist"
            raise UsageError(f"--sysroot {sysroot!r} {cause}")
        sysroot = os.path.abspath(sysroot)
        name = os.path.basename(sysroot) or sysroot
    with _root_counters(options) as counters_socket:
        # This machine's kernels have no place over another's charts, unless one was asked to run.
        trace = settings.trace and not (sysroot and settings.run_tag is None)
        settings = replace(settings, sysroot=sysroot, counters_socket=counters_socket, trace=trace)
        # Here the monitor takes the marks itself, so none is lost while an agent is replaced.
        source = Source(printable(name), start_agent, replace(settings, marks_pipe=None), clock)
        with closing(Feed([source], clock, settings.marks_pipe)) as feed:
            yield feed


@contextmanager
def _root_counters(options: FeedOptions) -> Iterator[str | None]:
    """Opens them once, for `--sudo`. Gives `Settings.counters_socket`, good within the block."""
    if (options.sudo or options.opener_socket) and sys.platform != "linux":
        flag = "--opener-socket" if options.opener_socket else "--sudo"
        raise UsageError(f"{flag} opens Linux's counters, and this system has none of them")
    if given := options.opener_socket:
        from pathlib import Path

        if not Path(given).is_socket():
            raise UsageError(f"--opener-socket {given!r} is not a socket")
        yield os.path.abspath(given)
        return
    if sys.platform != "linux" or not options.sudo or os.geteuid() == 0:
        yield None
        return
    from glmon.agent import root_counters

    try:
        descriptors = root_counters.run_opener(
            prompt=True, disabled=options.disabled_providers, gpu_counters=options.counters
        )
    except GlmonError as error:
        raise GlmonError(
            f"--sudo failed: {error}\nWithout --sudo, glmon shows all that needs no root."
        ) from None
    with root_counters.offering(descriptors) as path:
        yield path


@contextmanager
def _remote_feed(
    options: FeedOptions, settings: Settings, clock: Clock, need_a_host: bool
) -> Iterator[Feed]:
    from glmon.hosts.ssh import prompts
    from glmon.hosts.ssh.command import SshCommand
    from glmon.hosts.ssh.shipment import Shipment
    from glmon.hosts.ssh.source import SshSource
    from glmon.trace.compiler import read_sources

    config, running = options.ssh_config, settings.run_tag is not None
    if len(options.ssh) > MAX_HOSTS:
        raise UsageError(
            f"{len(options.ssh)} hosts are too many: one glmon watches up to {MAX_HOSTS}\n"
            "For a larger fleet, run 'glmon serve' on each, and scrape them with Prometheus."
        )
    if config not in (None, "none") and (os.path.isdir(config) or not os.access(config, os.R_OK)):
        raise UsageError(f"--ssh-config {config!r} is not a file that can be read")
    shipment = Shipment(options.ssh_python, read_sources() if running else None)
    settings = replace(settings, sysroot=options.sysroot, sudo=options.sudo)
    terminal = system.has_users_terminal()
    commands = (SshCommand(host, config, running) for host in options.ssh)
    sources = [SshSource(each, shipment, settings, clock, terminal=terminal) for each in commands]
    with closing(Feed(sources, clock, settings.marks_pipe)) as feed:
        # So that a prompt's terminal modes are undone.
        with signals.handling(signals.unwind):
            prompts.await_logins(sources, need_one=need_a_host)
        yield feed
