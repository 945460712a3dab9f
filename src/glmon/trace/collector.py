"""Follows the rings of this user's traced programs."""

from __future__ import annotations

import os
from dataclasses import replace

from glmon.model.clock import SECOND, Clock, boot_ns
from glmon.model.errors import GlmonError
from glmon.model.events import EVENT, Trace
from glmon.trace.folder import RingFolder, RingName, file_tag, parse_name
from glmon.trace.ids import IdPool
from glmon.trace.notices import Notices
from glmon.trace.process import News, TracedProcess
from glmon.trace.ring import DamagedRingError, Ring
from glmon.trace.shedding import shed

#: Each takes a descriptor, and up to 256 queue ids. Further programs wait for a place.
MAX_PROCESSES = 250

#: A ring holds half a second of events at 500,000 a second.
_IDLE_INTERVAL_S = 0.25
_BUSY_INTERVAL_S = 0.05
#: At fewer events than this in a poll, hurrying gains nothing that a screen could show.
_BUSY_EVENTS = 256
_MAX_POLL_EVENTS = 1 << 19
_SWEEP_EVERY_NS = 2 * SECOND


class Collector:
    """Any number of collectors can follow the same programs; none disturbs another.

    With a `run_tag` it follows the programs started under that tag, from their start, unless
    `from_now` says that an earlier collector has reported that. Without, it follows all, from now.
    """

    def __init__(self, clock: Clock, run_tag: str | None = None, from_now: bool = False) -> None:
        self.poll_interval_s = _IDLE_INTERVAL_S
        self._clock = clock
        self._tag = file_tag(run_tag) if run_tag else None
        self._notices = Notices(self._tag)
        self._operation_ids, self._queue_ids = IdPool(), IdPool()
        self._folder: RingFolder | None = None
        self._processes: dict[str, TracedProcess] = {}
        #: Files that have been dealt with, for as long as they exist.
        self._known: dict[str, RingName | None] = {}
        self._swept_ns = boot_ns()
        self._last = Trace()
        if self._tag is None or from_now:
            self._skip_the_past()
        else:
            self._hold_folder()

    def poll(self) -> Trace | None:
        """What has happened since the last call, or None if nothing has."""
        news = News()
        ended: list[TracedProcess] = []
        for file in list(self._processes):
            self._read(file, news, ended)
        arrivals = self._arrivals()
        while arrivals and len(self._processes) < MAX_PROCESSES:
            name = arrivals.pop()
            if self._follow(name):
                self._read(name.file, news, ended)
        # Only now, so that no id has two meanings in one trace.
        for process in ended:
            process.release_ids()
        self._sweep()
        return self._trace(news, unfollowed=len(arrivals))

    def sleep_while_idle(self, interrupter: int) -> bool:
        """Until a program starts, a sweep is due or that descriptor is readable.

        False, and at once, if there is something to follow, or no way to hear of a start.
        """
        doorbell = self._folder and self._folder.doorbell
        if not doorbell or self._processes or self._last != Trace():
            return False
        doorbell.wait(_SWEEP_EVERY_NS / SECOND, interrupter)
        return True

    def close(self) -> None:
        for process in self._processes.values():
            process.ring.close()
        self._processes.clear()
        if self._folder is None:
            return
        if not self._folder.has_other_monitors():
            for name in filter(None, map(parse_name, self._folder.files())):
                if name.tag in ("", self._tag) or name.is_past_grace(boot_ns()):
                    self._folder.remove_if_dead(name.file)
        self._folder.close()
        self._folder = None

    def _hold_folder(self) -> RingFolder | None:
        if self._folder is not None and self._folder.is_removed():
            self._folder.close()
            self._folder = None
        if self._folder is None:
            try:
                # A run goes on looking for why its program has made no ring.
                self._folder = RingFolder(os.environ, doorbell=self._tag is None)
                self._notices.tracing_is_off = ""
            except GlmonError as error:
                self._notices.tracing_is_off = str(error).replace("\n", ". ")
        return self._folder

    def _skip_the_past(self) -> None:
        for name in self._arrivals():
            if len(self._processes) >= MAX_PROCESSES or not self._follow(name):
                continue
            process = self._processes[name.file]
            try:
                process.skip_to_now()
            except DamagedRingError:
                continue  # The first poll finds the same, and reports it.
            if self._tag is None and not process.ring.is_alive():
                self._processes.pop(name.file).ring.close()

    def _arrivals(self) -> list[RingName]:
        """Rings that should be followed and are not yet, the oldest last."""
        folder = self._hold_folder()
        files = folder.files() if folder else []
        self._known = {file: self._known[file] for file in files if file in self._known}
        arrivals = []
        for file in files:
            if file not in self._known:
                name = parse_name(file)
                if name is not None and self._tag in (None, name.tag):
                    arrivals.append(name)
                else:
                    self._known[file] = name
        return sorted(arrivals, key=lambda name: -name.created_ns)

    def _follow(self, name: RingName) -> bool:
        assert self._folder is not None
        self._known[name.file] = name
        try:
            ring = Ring(self._folder.open(name.file))
        except FileNotFoundError:
            return False
        except OSError as error:
            self._notices.unreadable(f"pid {name.pid}", error.strerror)
            return False
        try:
            process = TracedProcess(name, ring, self._clock, self._operation_ids, self._queue_ids)
        except DamagedRingError as error:
            ring.close()
            self._notices.unreadable(f"pid {name.pid}", error)
            return False
        self._processes[name.file] = process
        return True

    def _read(self, file: str, news: News, ended: list[TracedProcess]) -> None:
        process = self._processes[file]
        # Asked first: what a dead process wrote is all there by now.
        alive = process.ring.is_alive()
        try:
            process.read(news, alive)
            self._notices.observe(process, alive)
        except DamagedRingError as error:
            self._notices.unreadable(str(process), error)
            alive = False
        if not alive:
            process.ring.close()
            ended.append(self._processes.pop(file))
        if sum(map(len, news.events)) > _MAX_POLL_EVENTS * EVENT.size:
            kept = shed(Trace(events=b"".join(news.events)), _MAX_POLL_EVENTS // 4)
            news.events, news.shed = [kept.events], news.shed + kept.shed

    def _sweep(self) -> None:
        now_ns = boot_ns()
        if self._folder is None or now_ns - self._swept_ns < _SWEEP_EVERY_NS:
            return
        self._swept_ns = now_ns
        for file, name in self._known.items():
            if name and file not in self._processes and name.is_past_grace(now_ns):
                self._folder.remove_if_dead(file)

    def _trace(self, news: News, unfollowed: int) -> Trace | None:
        events = b"".join(news.events)
        busy = len(events) >= _BUSY_EVENTS * EVENT.size
        self.poll_interval_s = _BUSY_INTERVAL_S if busy else _IDLE_INTERVAL_S
        self._notices.count_lost(news.lost)
        state = Trace(
            running=tuple(news.running),
            programs=tuple(process.program for process in self._processes.values()),
            notice=self._notices.text(self._folder, unfollowed),
        )
        trace = replace(
            state,
            operations=tuple(news.operations.values()),
            queues=tuple(news.queues.values()),
            events=events,
            tallies=tuple(news.tallies),
            lost=news.lost,
            shed=news.shed,
        )
        unchanged, self._last = trace == self._last, state
        return None if unchanged else trace
