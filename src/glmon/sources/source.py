"""One host's agent: started, watched, and started again when it dies."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace

from glmon.model.batch import Batch, Link, LinkState, Settings
from glmon.model.clock import SECOND, Clock
from glmon.model.errors import GlmonError
from glmon.sources.child import Child
from glmon.wire import frames, plain
from glmon.wire.batches import BatchDecoder

_STALE_INTERVALS = 2.5
# A busy machine can hold a healthy agent back for this long.
_LEAST_STALE_S = 0.75
_GIVE_UP_S = 20.0
_FIRST_RETRY_S, _LAST_RETRY_S = 0.5, 30.0


class Source:
    def __init__(
        self, host: str, start_agent: Callable[[], Child], settings: Settings, clock: Clock
    ) -> None:
        self.host = host
        self._start_agent = start_agent
        self._settings = settings
        self._clock = clock
        self._link = Link(LinkState.CONNECTING)
        self._agent: Child | None = None
        self._lock = threading.Lock()
        self._finishing = threading.Event()

    def run(self, deliver: Callable[[Batch], None]) -> None:
        """Delivers batches until `finish`. Raises GlmonError if the first agent gives none."""
        retry_s = _FIRST_RETRY_S
        while True:
            started_ns = self._clock.now_ns()
            cause = self._follow_one_agent(deliver)
            if self._finishing.is_set():
                return
            if self._link.state is LinkState.CONNECTING:
                raise GlmonError(f"the agent on {self.host} did not start: {cause}")
            if self._clock.now_ns() - started_ns > _LAST_RETRY_S * SECOND:
                retry_s = _FIRST_RETRY_S
            self._report(deliver, LinkState.DOWN, f"the agent stopped ({cause}); starting it again")
            if self._finishing.wait(retry_s):
                return
            with self._lock:
                self._settings = replace(self._settings, restarted=True)
            retry_s = min(2 * retry_s, _LAST_RETRY_S)

    def watch_processes(self, wanted: bool) -> None:
        with self._lock:
            self._settings = replace(self._settings, processes=wanted)
            self._send_settings()

    def finish(self) -> None:
        """Has the agent send what it has left, and end."""
        with self._lock:
            self._finishing.set()
            if self._agent:
                self._agent.end_input()

    def kill(self) -> None:
        with self._lock:
            self._finishing.set()
            if self._agent:
                self._agent.kill()

    def _follow_one_agent(self, deliver: Callable[[Batch], None]) -> str:
        """Returns why it ended."""
        try:
            agent = self._start_agent()
        except OSError as error:
            return str(error)
        with self._lock:
            self._agent = agent
            self._send_settings()
            if self._finishing.is_set():
                agent.end_input()
        try:
            fault = self._read(agent, deliver)
        except frames.WireError as error:
            fault = str(error)
        finally:
            with self._lock:
                self._agent = None
            last_words = agent.close()
        return fault or last_words

    def _read(self, agent: Child, deliver: Callable[[Batch], None]) -> str | None:
        reader, decoder = frames.FrameReader(expect_greeting=True), BatchDecoder()
        stale_s = max(_STALE_INTERVALS * self._settings.interval_ns / SECOND, _LEAST_STALE_S)
        silent_s = 0.0
        while (data := agent.read(stale_s)) != b"":
            if data is None:
                silent_s += stale_s
                if silent_s >= stale_s + _GIVE_UP_S:
                    return f"silent for {silent_s:.0f} s"
                if self._link.state is LinkState.LIVE:
                    self._report(deliver, LinkState.STALE, "the agent is not answering")
                continue
            silent_s = 0
            reader.feed(data)
            while (payload := reader.next_payload()) is not None:
                news = None if self._link.state is LinkState.LIVE else Link(LinkState.LIVE)
                batch = replace(decoder.decode(payload), host=self.host, link=news, markers=())
                self._link = news or self._link
                deliver(batch)
        return None

    def _send_settings(self) -> None:
        if self._agent:
            self._agent.write(frames.frame(plain.dumps(self._settings)))

    def _report(self, deliver: Callable[[Batch], None], state: LinkState, message: str) -> None:
        self._link = Link(state, message)
        deliver(Batch(self._clock.now_ns(), self.host, link=self._link))


def local_source(host: str, settings: Settings, clock: Clock) -> Source:
    return Source(host, lambda: Child.of_module("glmon.agent"), settings, clock)
