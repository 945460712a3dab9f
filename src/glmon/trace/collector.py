"""Follows the rings of this user's traced programs."""

from __future__ import annotations

import os
import struct
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

from glmon.model.clock import SECOND, Clock
from glmon.model.errors import GlmonError
from glmon.model.events import EVENT, Trace
from glmon.trace import gaps
from glmon.trace.claims import DeadRing, RingClaim
from glmon.trace.folder import RingFolder, RingName, file_tag, parse_name
from glmon.trace.folder_watch import FolderWatch
from glmon.trace.gaps import Gaps
from glmon.trace.notices import Notices
from glmon.trace.ring.followed import FollowedProcess, ResumableRing
from glmon.trace.ring.ids import IdPool
from glmon.trace.ring.process import News
from glmon.trace.ring.reader import DamagedRingError, Fact
from glmon.trace.ring.shedding import shed

#: The rings of further programs are opened for each read.
MAX_OPEN_RINGS = 250
#: Further programs are counted like these. A trace only does not list them.
MAX_LISTED_PROGRAMS = 250

#: A ring holds half a second of events at 500,000 a second.
_IDLE_INTERVAL_S = 0.25
_BUSY_INTERVAL_S = 0.05
#: At fewer events than this in a poll, hurrying gains nothing that a screen could show.
_BUSY_EVENTS = 256
#: Programs that end this fast could fill a small folder between two polls.
_BUSY_ENDINGS = 4
_MAX_POLL_EVENTS = 1 << 19
#: Counts and names. Past this a poll leaves the other rings to the next, so that it fits a message.
_MAX_POLL_ENTRIES = 1 << 15
_ENTRIES_PER_NAME = 8
_MAX_RUNNING = 4096
_SWEEP_EVERY_NS = 2 * SECOND

#: The bookmark of a ring that has been read to its end.
_FINISHED = b"."
#: The collector's own bookmark: the last serial, the time up to which all was read, whether a
#: kernel has been seen, and the monitor's name in its claims.
_OWN, _OWN_BOOKMARK = "", struct.Struct("<qq?8s")
_ALL_KEPT = 1 << 62


class Collector:
    """Any number of collectors can follow the same programs; none disturbs another.

    With a `run_tag` it follows the programs started under that tag, from their start, unless
    `from_now` says that an earlier collector has reported that. Without, it follows all, from now.

    Give `bookmarks` if its traces might not arrive. It then goes on from an earlier collector's,
    if there are any, and keeps each ring until `note_kept` says that the last of it has arrived.
    """

    def __init__(
        self,
        clock: Clock,
        run_tag: str | None = None,
        from_now: bool = False,
        bookmarks: Mapping[str, bytes] | None = None,
    ) -> None:
        self.poll_interval_s = _IDLE_INTERVAL_S
        #: Whether the last poll left rings unread, for one that should follow at once.
        self.has_more = False
        #: Of the last trace. It grows, from one collector to the next too.
        self.serial = 0
        self._clock = clock
        self._tag = file_tag(run_tag) if run_tag else None
        self._notices, self._gaps = Notices(self._tag), Gaps(clock)
        self._operation_ids, self._queue_ids = IdPool(), IdPool()
        self._held: tuple[RingFolder, RingClaim] | None = None
        self._monitor = os.urandom(8)
        self._doorbell: FolderWatch | None = None
        self._keeps_bookmarks = bookmarks is not None
        self._kept_serial = 0 if self._keeps_bookmarks else _ALL_KEPT
        self._earlier_bookmarks = dict(bookmarks or {})
        self._changed_bookmarks: dict[str, bytes] = {}

        self._files: list[str] = []
        self._processes: dict[str, FollowedProcess] = {}
        self._open_rings = 0
        # These are remembered for as long as the files exist.
        self._names: dict[str, RingName | None] = {}
        self._damaged: set[str] = set()
        self._dead: dict[str, DeadRing] = {}

        # A round reads every ring once. It is one poll, unless there is too much for one trace.
        self._unread: deque[RingName] = deque()
        self._round_ns = self._swept_ns = time.monotonic_ns()
        self._round_is_last, self._endings = False, 0
        #: On the monitor's clock: the starts of the last whole round and of the present one.
        self._read_to_ns = self._round_began_ns = clock.now_ns()
        self._notice = ""
        self._last: Trace | None = Trace()

        if own := self._earlier_bookmarks.pop(_OWN, None):
            self._resume(own)
        elif self._hold_folder() and (self._tag is None or from_now):
            self._skip_the_past()

    def poll(self, last: bool = False) -> Trace | None:
        """What has happened since the last call, or None if nothing has.

        With `last`, what is still unknown when nothing more is left to read counts as missing.
        """
        if not self._unread:
            self._begin_round(last)
        news = News()
        ended: list[FollowedProcess] = []
        while self._unread and _entries(news) < _MAX_POLL_ENTRIES:
            self._visit(self._unread.popleft(), news, ended)
        # Only now, so that no id has two meanings in one trace.
        for process in ended:
            process.release_ids()
        self._notices.count_lost(news.lost)
        self.has_more = bool(self._unread) or last != self._round_is_last
        if not self._unread:
            self._end_round()
        trace = self._trace(news, last and not self.has_more)
        if trace:
            self.serial = time.monotonic_ns()
        return trace

    def take_bookmarks(self) -> dict[str, bytes]:
        """Those that have changed since the last call. An empty one has gone."""
        own = self.serial, self._read_to_ns, self._notices.kernel_seen, self._monitor
        changed, self._changed_bookmarks = self._changed_bookmarks, {}
        return {**changed, _OWN: _OWN_BOOKMARK.pack(*own)}

    def note_kept(self, serial: int) -> None:
        """The traces up to that one have arrived. Safe from any thread."""
        self._kept_serial = max(self._kept_serial, serial)

    def sleep_while_idle(self, interrupter: int) -> bool:
        """Until a program starts, a sweep is due or that descriptor is readable.

        False, and at once, if there is something to follow, or no way to hear of a start.
        """
        if not self._doorbell or self._processes or self._last != Trace():
            return False
        self._doorbell.wait(_SWEEP_EVERY_NS / SECOND, interrupter)
        return True

    def close(self, *, for_good: bool = True) -> None:
        """Otherwise the rings are kept for a while, for a collector that has its bookmarks."""
        for process in self._processes.values():
            process.ring.close()
        self._processes.clear()
        if self._held:
            self._held[1].give_up(for_good=for_good)
        self._let_go_of_folder()

    def _hold_folder(self, *, resuming: bool = False) -> bool:
        if self._held and self._held[0].is_removed():
            self._let_go_of_folder()
            self._gaps.add(gaps.REMOVED, self._read_to_ns)
        if self._held:
            return True
        try:
            folder = RingFolder(os.environ)
        except GlmonError as error:
            self._notices.tracing_is_off = str(error).replace("\n", ". ")
            return False
        self._notices.tracing_is_off = ""
        claim = RingClaim(folder, self._tag, self._monitor)
        if not resuming:
            claim.stake()
        elif not claim.take_over(self.serial):
            self._gaps.add(gaps.REMOVED, self._read_to_ns)
        claim.tend(folder.files(), folder.room())
        self._held = folder, claim
        if self._tag is None:  # A run goes on looking for why its program has made no ring.
            with suppress(OSError):
                self._doorbell = FolderWatch(folder.path)
        return True

    def _let_go_of_folder(self) -> None:
        if self._doorbell:
            self._doorbell.close()
        if self._held:
            self._held[0].close()
        self._held = self._doorbell = None

    def _resume(self, own: bytes) -> None:
        self.serial, self._read_to_ns, kernel_seen, self._monitor = _OWN_BOOKMARK.unpack(own)
        self._notices.kernel_seen = kernel_seen
        self._kept_serial, self._last = self.serial, None
        self._hold_folder(resuming=True)
        present = {name.file: name for name in self._list_wanted()}
        for file, bookmark in list(self._earlier_bookmarks.items()):
            if file not in present:
                self._bookmark(file, b"")
                if self._earlier_bookmarks.pop(file) != _FINISHED:
                    self._gaps.add(gaps.REMOVED, self._read_to_ns)
            elif bookmark == _FINISHED:
                self._finish(present[file])

    def _skip_the_past(self) -> None:
        assert self._held
        for name in self._list_wanted():
            if self._held[0].is_dead(name.file):
                self._finish(name)
            # The first poll finds the same, and reports it.
            with suppress(OSError, DamagedRingError):
                if name.file not in self._dead and (process := self._follow(name)):
                    try:
                        process.skip_to_now()
                        self._bookmark(name.file, process.bookmark())
                    finally:
                        self._put_down(process)

    def _list_wanted(self) -> list[RingName]:
        """The rings of this collector's programs that may hold news, the oldest first."""
        self._files = self._held[0].files() if self._held else []
        known = self._names
        self._names = {f: known[f] if f in known else parse_name(f) for f in self._files}
        for file in known.keys() - self._names.keys() - self._processes.keys():
            self._forget(file)
        wanted = {file: process.ring_name for file, process in self._processes.items()}
        for file, name in self._names.items():
            if name and self._tag in (None, name.tag) and file not in self._dead:
                wanted[file] = name
        return sorted(wanted.values(), key=lambda name: name.created_ns)

    def _forget(self, file: str) -> None:
        self._gaps.close(file)
        self._damaged.discard(file)
        self._dead.pop(file, None)
        name = parse_name(file)
        if name and self._tag in (None, name.tag):
            self._bookmark(file, b"")

    def _begin_round(self, last: bool) -> None:
        self._round_ns, self._round_began_ns = time.monotonic_ns(), self._clock.now_ns()
        self._round_is_last, self._endings = last, 0
        self._hold_folder()
        self._unread.extend(self._list_wanted())

    def _end_round(self) -> None:
        self._notice = self._notices.tracing_is_off
        if self._held:
            folder, claim = self._held
            room = folder.room()
            # Only the last of a ring must have arrived before it goes, and that is always a trace.
            claim.note_round(self._round_ns, time.monotonic_ns() if self._endings else 0)
            if not claim.advance(self._kept_serial, room):
                self._gaps.add(gaps.REMOVED, self._read_to_ns)
            if time.monotonic_ns() - self._swept_ns >= _SWEEP_EVERY_NS:
                self._swept_ns = time.monotonic_ns()
                self._find_others_dead(folder)
                claim.tend(self._files, room)
            if self._dead:
                claim.remove_unwanted(self._dead.values(), folder.files(), room)
                room = folder.room()
            if room.out_of_files:
                self._gaps.add(gaps.OUT_OF_FILES, self._read_to_ns)
            self._notice = self._notices.text(folder, room)
        elif self._tag and (self._round_is_last or not self.serial):
            self._gaps.add(gaps.TRACING_WAS_OFF, 0)
        if self._round_is_last and self._tag:
            self._judge_the_run()
        self._read_to_ns = self._round_began_ns

    def _find_others_dead(self, folder: RingFolder) -> None:
        """Their own monitors may be gone, and programs remove nothing while any claim stands."""
        for file, name in self._names.items():
            is_others = name and self._tag not in (None, name.tag) and file not in self._dead
            if name and is_others and folder.is_dead(file):
                self._dead[file] = DeadRing(name, time.monotonic_ns())

    def _judge_the_run(self) -> None:
        if self._processes:
            self._gaps.add(gaps.STILL_RUNNING, self._round_began_ns)
        if bypass := self._notices.bypass():
            self._gaps.add(bypass, 0)

    def _visit(self, name: RingName, news: News, ended: list[FollowedProcess]) -> None:
        file, folder = name.file, self._held and self._held[0]
        if file in self._damaged:
            if not folder or folder.is_dead(file):
                self._finish(name)
            return
        try:
            if process := self._processes.get(file) or self._follow(name):
                if self._read(process, news):
                    self._put_down(process)
                    return
                ended.append(self._unfollow(file))
                self._finish(name)
        except (OSError, DamagedRingError) as error:
            who = f"pid {name.pid}"
            if file in self._processes:
                ended.append(self._unfollow(file))
                who = str(ended[-1])
            self._notices.unreadable(who, error.strerror if isinstance(error, OSError) else error)
            # Whatever its process does from here to its end is missing too.
            self._gaps.add(gaps.DAMAGED, self._read_to_ns)
            self._gaps.open(file, gaps.DAMAGED, self._read_to_ns)
            self._damaged.add(file)
            if not folder or folder.is_dead(file):
                self._finish(name)

    def _follow(self, name: RingName) -> FollowedProcess | None:
        """None if its ring is blank."""
        assert self._held
        ring = ResumableRing(self._held[0], name.file)
        try:
            alive = ring.is_alive()
            if ring.is_blank():
                ring.close()
                self._notices.no_room(f"pid {name.pid}", alive)
                self._gaps.open(name.file, gaps.EMPTY_RING, self._read_to_ns)
                if not alive:
                    self._finish(name)
                return None
            process = FollowedProcess(name, ring, self._clock, self._operation_ids, self._queue_ids)
        except (OSError, DamagedRingError):
            ring.close()
            raise
        if bookmark := self._earlier_bookmarks.pop(name.file, None):
            process.resume(bookmark)
        self._processes[name.file] = process
        self._open_rings += 1
        return process

    def _read(self, process: FollowedProcess, news: News) -> bool:
        """Returns whether it is alive."""
        file, ring = process.ring_name.file, process.ring
        if not ring.is_open:
            if not self._held:
                raise DamagedRingError("its folder has gone")
            ring.reopen(self._held[0])
            self._open_rings += 1
        # Asked first: what a dead process wrote is all there by now.
        alive = ring.is_alive()
        before = len(news.tallies), len(news.events), len(news.queues), news.lost
        news.running = process.last_running = []
        process.read(news, alive)
        self._notices.observe(process, alive)
        if ring.header.facts & Fact.UNCOUNTED:
            self._gaps.open(file, gaps.NO_ROOM, self._read_to_ns)
        else:
            self._gaps.withdraw(file)
        if before != (len(news.tallies), len(news.events), len(news.queues), news.lost):
            if self._keeps_bookmarks and alive:
                self._bookmark(file, process.bookmark())
            if sum(map(len, news.events)) > _MAX_POLL_EVENTS * EVENT.size:
                kept = shed(Trace(events=b"".join(news.events)), _MAX_POLL_EVENTS // 4)
                news.events, news.shed = [kept.events], news.shed + kept.shed
        return alive

    def _put_down(self, process: FollowedProcess) -> None:
        if self._open_rings > MAX_OPEN_RINGS:
            process.ring.close()
            self._open_rings -= 1

    def _unfollow(self, file: str) -> FollowedProcess:
        process = self._processes.pop(file)
        self._open_rings -= process.ring.is_open
        process.ring.close()
        return process

    def _finish(self, name: RingName) -> None:
        self._gaps.close(name.file)
        self._earlier_bookmarks.pop(name.file, None)
        self._names.setdefault(name.file, name)  # So that one which has gone is found missing.
        self._dead[name.file] = DeadRing(name, time.monotonic_ns(), self._round_ns)
        self._bookmark(name.file, _FINISHED)
        self._endings += 1

    def _bookmark(self, file: str, bookmark: bytes) -> None:
        if self._keeps_bookmarks:
            self._changed_bookmarks[file] = bookmark

    def _trace(self, news: News, last: bool) -> Trace | None:
        events = b"".join(news.events)
        busy = len(events) >= _BUSY_EVENTS * EVENT.size or self._endings >= _BUSY_ENDINGS
        self.poll_interval_s = _BUSY_INTERVAL_S if busy else _IDLE_INTERVAL_S
        processes = self._processes.values()
        running = chain.from_iterable(process.last_running for process in processes)
        state = Trace(
            running=tuple(islice(running, _MAX_RUNNING)),
            programs=tuple(process.program for process in islice(processes, MAX_LISTED_PROGRAMS)),
            notice=self._notice,
        )
        trace = replace(
            state,
            operations=tuple(news.operations.values()),
            queues=tuple(news.queues.values()),
            events=events,
            tallies=tuple(news.tallies),
            lost=news.lost,
            shed=news.shed,
            abandoned=news.abandoned,
            uncounted=self._gaps.take(last),
        )
        unchanged, self._last = trace == self._last and not self._endings, state
        return None if unchanged else trace


def _entries(news: News) -> int:
    return len(news.tallies) + len(news.queues) + _ENTRIES_PER_NAME * len(news.operations)
