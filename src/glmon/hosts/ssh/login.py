"""One run of ssh, from its prompts to the agent's arrival."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Sequence

from glmon.hosts.ssh import failures
from glmon.hosts.ssh.command import Stage, parse_log
from glmon.hosts.ssh.failures import SessionOutput, SshFailure
from glmon.hosts.ssh.shipment import MARK, STARTED, Shipment
from glmon.launch import system
from glmon.launch.child import Child

_KEPT_BYTES = 8192


class Login(Child):
    """With `terminal`, ssh gets one of its own to prompt on, which `prompts` joins to the user's.

    So a prompt waits its turn, whatever asks it (a jump host, a ProxyCommand), and the keys that
    signal glmon never reach ssh.
    """

    def __init__(
        self,
        destination: str,
        words: Sequence[str],
        shipment: Shipment,
        *,
        terminal: bool,
        batch: bool,
    ) -> None:
        self.stage = Stage.CONNECTING
        #: Whether glmon's command has started there, and whether it has looked for a Python.
        self.started = self.logged_in = False
        self.ended = False
        self.failure: SshFailure | None = None
        #: Whether ssh has anything on its terminal that the user has not answered.
        self.asking = False
        self.has_spoken = False
        self._destination, self._shipment = destination, shipment
        self._noise = self._unshown = self._session_errors = b""
        self._input_ended = self._agent_heard = False
        self._lock = threading.Lock()
        self._active_s = time.monotonic()
        self._terminal = system.PseudoTerminal() if terminal else None
        # BatchMode does not reach a jump host's ssh, which could otherwise open a dialog.
        environment = {**os.environ, "SSH_ASKPASS_REQUIRE": "never"} if batch else None
        prepare = self._terminal.adopt if self._terminal else None
        try:
            super().__init__(words, environment, prepare=prepare)
        except OSError:
            self._close_terminal()
            raise

    @property
    def idle_s(self) -> float:
        return time.monotonic() - self._active_s

    @property
    def is_held_up(self) -> bool:
        """Whether the account's shell has the command, and has not started it."""
        return self.stage >= Stage.ACCEPTED and not self.started

    @property
    def shows_link(self) -> bool:
        """Whether the session has given an address, as for a second step of signing in."""
        return b"https://" in self._session_errors

    @property
    def session(self) -> SessionOutput:
        return SessionOutput(self._destination, STARTED.split(self._noise)[0], self._session_errors)

    def end_input(self) -> None:
        self._input_ended = True
        super().end_input()

    def note_activity(self) -> None:
        self._active_s = time.monotonic()

    def read(self, timeout_s: float | None = None) -> bytes | None:
        data = super().read(timeout_s)
        if data and self.logged_in:
            self._agent_heard = True
        elif data:
            self._reach(Stage.ACCEPTED)
            self._noise = self._noise[-_KEPT_BYTES:] + data
            self.started = self.started or bool(STARTED.search(self._noise))
            if self.started and self._input_ended:
                self.failure = self.failure or self.session.asking()
            elif mark := MARK.search(self._noise):
                self.logged_in = True
                if mark[1] == b"ready":
                    self.write(self._shipment.data)
                else:
                    self.failure = failures.python_failure(mark[2], self._shipment.python)
        return data

    def take_remarks(self) -> bytes:
        """What ssh has written on its standard error since the last call: banners, instructions."""
        with self._lock:
            remarks, self._unshown = self._unshown, b""
        return remarks

    def has_prompt(self) -> bool:
        with self._lock:
            return bool(self._terminal and system.is_readable(self._terminal.near_end, 0))

    def take_prompt(self) -> bytes:
        """What it has written on its terminal, the echo of the answer included."""
        if not self.has_prompt():
            return b""
        with self._lock:
            text = os.read(self._terminal.near_end, 4096) if self._terminal else b""
        self.asking = not text.endswith(b"\n")
        return text

    def answer(self, keys: bytes) -> None:
        with self._lock:
            if self._terminal:
                os.write(self._terminal.near_end, keys)

    def close(self, patience_s: float = 1) -> str:
        input_ended = self._input_ended
        last_words = super().close(patience_s)
        self._close_terminal()
        self.failure = self.failure or self._why_ended(last_words, input_ended=input_ended)
        self.ended = True
        return self.failure.cause

    def kill(self) -> None:
        """With any ProxyCommand or jump that it started."""
        system.kill_group(self._process)
        super().kill()

    def _why_ended(self, last_words: str, *, input_ended: bool) -> SshFailure:
        status = self._process.returncode
        killed = (status or 0) < 0
        lost = killed or (status == failures.SSH_FAILED and self.stage < Stage.EXITED)
        if self.logged_in and status == 0 and not self._agent_heard:
            return self.session.without_input()
        if self.started or (lost and self.stage >= Stage.ACCEPTED and not killed):
            what = "the connection was lost" if lost else "the agent stopped"
            return SshFailure(f"{what} ({last_words})")
        if killed:
            return SshFailure(f"ssh was {last_words}")
        if lost:
            refusal = self.session.refusal() if self.stage >= Stage.AUTHENTICATED else None
            return refusal or failures.login_failure(self._destination, self._errors)
        return self.session.replaced() if input_ended else self.session.ended(status)

    def _reach(self, stage: Stage) -> None:
        with self._lock:
            if stage > self.stage:
                self.note_activity()
                self.stage = stage
            # What came before was a banner, which may say anything.
            if stage is Stage.AUTHENTICATED:
                self._session_errors = b""

    def _note_errors(self, data: bytes) -> None:
        for stage, said in parse_log(data):
            self._reach(stage)
            if said:
                super()._note_errors(said)
                self._note_remark(said)

    def _note_remark(self, said: bytes) -> None:
        with self._lock:
            self._unshown, self.has_spoken = (self._unshown + said)[-_KEPT_BYTES:], True
            self._session_errors = (self._session_errors + said)[-_KEPT_BYTES:]

    def _close_terminal(self) -> None:
        with self._lock:
            if self._terminal:
                os.close(self._terminal.near_end)
                os.close(self._terminal.far_end)
            self._terminal = None
