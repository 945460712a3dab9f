"""The program under `glmon run --ssh`, at the end where it runs."""

from __future__ import annotations

import errno
import fcntl
import os
import resource
import select
import shutil
import signal
import subprocess
import termios
import threading
from collections.abc import Callable
from queue import SimpleQueue

from glmon.agent import threads
from glmon.agent.remote_tracer import RemoteTracer, start_shell
from glmon.agent.uplink import Uplink
from glmon.model.clock import boot_ns
from glmon.model.errors import GlmonError
from glmon.wire import messages
from glmon.wire.frames import write_all
from glmon.wire.messages import STDERR, STDIN, STDOUT, STREAM_WINDOW_BYTES, TERMINAL
from glmon.wire.terminals import open_terminal, resize, signal_job, type_at

# If the link is lost, the program's next write would kill it. This holds a copy of the reading
# end, waits for the agent to go, and reads on.
_STAND_IN = "read _; cat <&2 2>/dev/null"
_SETTLE_S = 0.3
_CHUNK_BYTES = 65536
_LARGEST_PIPE_BYTES = 1 << 20
_CAUSES = {
    errno.ENOEXEC: "it is not a program for that machine, nor a script with a #! line",
    errno.EACCES: "it is not executable",
}


class HostedProgram:
    """Make it before the sampler, which raises a limit that the program must not inherit."""

    def __init__(self, run_tag: str, uplink: Uplink, on_untraced: Callable[[str], None]) -> None:
        self._run_tag, self._uplink, self._on_untraced = run_tag, uplink, on_untraced
        self._descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._process: subprocess.Popen[bytes] | None = None
        self._outputs: dict[int, _Output] = {}
        self._input: SimpleQueue[bytes] = SimpleQueue()
        self._terminal: int | None = None
        self._starting = threading.Lock()
        self._early_signal = 0

    def handle(self, message: object) -> None:
        """Never blocks."""
        if isinstance(message, messages.Launch):
            threads.start(self._run, message)
        elif isinstance(message, messages.Chunk) and message.stream == STDIN:
            self._input.put(message.data)
        elif isinstance(message, messages.Taken):
            self._outputs[message.stream].make_room(message.count)
        elif isinstance(message, messages.Unwanted):
            self._outputs[message.stream].abandon()
        elif isinstance(message, messages.Signal):
            self._signal(signal.Signals[message.name])
        elif isinstance(message, messages.Resize) and self._terminal is not None:
            resize(self._terminal, message.columns, message.rows)
        elif isinstance(message, messages.Chunk) and self._terminal is not None:
            type_at(self._terminal, message.data)

    def _run(self, launch: messages.Launch) -> None:
        command = [os.fsdecode(word) for word in launch.data.split(b"\0")]
        environment = dict(os.environ)
        if launch.terminal_type:
            environment["TERM"] = launch.terminal_type
        tracer = RemoteTracer(launch.version)
        try:
            if shutil.which(command[0]):
                environment.update(self._tracing(tracer, launch.timing, command[0]))
            with self._starting:
                if self._early_signal:
                    raise InterruptedError(errno.EINTR, "interrupted before it started")
                self._process = self._spawn(command, environment, launch.terminal_streams, tracer)
        except OSError as error:
            tracer.remove()
            self._uplink.send(messages.NotLaunched(_why_not_launched(command[0], error)))
            return
        started_ns = boot_ns()
        self._uplink.send(messages.Launched(self._process.pid))
        relays = [threads.start(output.relay) for output in self._outputs.values()]
        status = self._process.wait()
        lasted_ns = boot_ns() - started_ns
        for output in self._outputs.values():
            output.wind_up()
        tracer.remove()
        for relay in relays:
            relay.join()
        self._uplink.send(messages.Ended(status, lasted_ns))

    def _tracing(self, tracer: RemoteTracer, timing: str, program: str) -> dict[str, str]:
        try:
            return tracer.variables(os.environ, timing, self._run_tag, program)
        except GlmonError as error:
            self._on_untraced(f"Running untraced: {' '.join(str(error).split())}")
            return {}

    def _spawn(
        self,
        command: list[str],
        environment: dict[str, str],
        terminal_streams: tuple[int, ...],
        tracer: RemoteTracer,
    ) -> subprocess.Popen[bytes]:
        ours: dict[int, int] = {}
        theirs: dict[int, int] = {}
        if terminal_streams:
            self._terminal, far_end = open_terminal()
            ours[TERMINAL] = os.dup(self._terminal)
            theirs.update(dict.fromkeys(terminal_streams, far_end))
        if STDIN not in theirs:
            theirs[STDIN], feeding_end = os.pipe()
            threads.start(self._feed, feeding_end)
        for stream in {STDOUT, STDERR} - theirs.keys():
            ours[stream], theirs[stream] = os.pipe()

        def prepare() -> None:
            if terminal_streams:
                fcntl.ioctl(terminal_streams[0], termios.TIOCSCTTY, 0)
            resource.setrlimit(resource.RLIMIT_NOFILE, self._descriptor_limit)

        try:
            process = subprocess.Popen(
                command,
                stdin=theirs[STDIN],
                stdout=theirs[STDOUT],
                stderr=theirs[STDERR],
                env=environment,
                start_new_session=True,
                preexec_fn=prepare,
            )
        finally:
            for descriptor in set(theirs.values()):
                os.close(descriptor)
        for stream, descriptor in ours.items():
            self._outputs[stream] = _Output(stream, descriptor, self._uplink, tracer.lifeline)
        return process

    def _signal(self, number: int) -> None:
        with self._starting:
            if self._process is None:
                self._early_signal = number
            elif self._process.returncode is None:
                signal_job(self._process.pid, self._terminal, number)

    def _feed(self, descriptor: int) -> None:
        while data := self._input.get():
            try:
                write_all(descriptor, data)
            except OSError:
                break
            self._uplink.send(messages.Taken(STDIN, len(data)))
        os.close(descriptor)


class _Output:
    """Sends one of the program's streams, no faster than the monitor and the link take it."""

    def __init__(self, stream: int, descriptor: int, uplink: Uplink, lifeline: int) -> None:
        self._stream, self._descriptor, self._uplink = stream, descriptor, uplink
        self._room = STREAM_WINDOW_BYTES
        self._changed = threading.Condition()
        self._wanted = True
        #: Once the program has ended, the most that can be left of what it wrote.
        self._left: int | None = None
        self._stand_in = start_shell(
            _STAND_IN, stdin=subprocess.PIPE, stderr=descriptor, pass_fds=[lifeline]
        )

    def make_room(self, count: int) -> None:
        with self._changed:
            self._room += count
            self._changed.notify()

    def abandon(self) -> None:
        self._wanted = False
        self.make_room(1)

    def wind_up(self) -> None:
        """Children that outlive the program may keep the stream open, and write to it."""
        self._left = _LARGEST_PIPE_BYTES

    def relay(self) -> None:
        while data := self._read():
            self.make_room(-len(data))
            self._uplink.send(messages.Chunk(self._stream, data))
        if not self._wanted:
            self._stand_in.kill()
            os.close(self._descriptor)

    def _read(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._room > 0)
        while self._wanted and (self._left is None or self._left > 0):
            ended = self._left is not None
            if select.select([self._descriptor], [], [], _SETTLE_S)[0]:
                size = min(self._room, self._uplink.wait_for_room(), _CHUNK_BYTES)
                try:
                    data = os.read(self._descriptor, size)
                except OSError:  # Linux reports the end of a terminal's output as an error.
                    break
                if self._left is not None:
                    self._left -= len(data)
                return data
            if ended:
                break
        return b""


def _why_not_launched(name: str, error: OSError) -> str:
    if error.errno != errno.ENOENT:
        return _CAUSES.get(error.errno or 0, str(error.strerror))
    if shutil.which(name):
        return "the interpreter or loader that it names is missing"
    if os.sep in name:
        return f"no such file (it starts in {os.getcwd()})"
    return f"not found on the PATH that ssh gives a command there ({os.environ.get('PATH')})"
