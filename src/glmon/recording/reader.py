"""Opening a recording: one file, or several as one."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from copy import copy
from typing import TYPE_CHECKING

import numpy as np

from glmon.history import rows
from glmon.model.batch import Marker
from glmon.model.errors import GlmonError, UsageError
from glmon.model.quantities import counted, listed
from glmon.model.text import printable
from glmon.model.timeline import Readings, Summary
from glmon.recording import paths, runs, schema
from glmon.recording.chains import Chain, ChainLink, chains_of
from glmon.recording.database import Connections
from glmon.recording.hosts import HostTimeline, timelines_of
from glmon.recording.merged import MergedTimeline
from glmon.recording.opened_file import Checking, OpenedFile
from glmon.recording.stored_rows import Caches
from glmon.recording.timeline import Keeper, RecordedTimeline

if TYPE_CHECKING:
    from numpy.typing import NDArray

_Path = str | os.PathLike[str]

_FOLLOW_EVERY_S = 0.5
# A file up to this size is checked all through as it opens; a larger one, as it is read.
_ALWAYS_CHECKED_BYTES = 8 << 20
# Several may together be this many times that.
_ALWAYS_CHECKED_FILES = 8


class RecordingWarning(UserWarning):
    """A recording is damaged, and what is read from it is incomplete."""


def _warn(message: str) -> None:
    warnings.warn(message, RecordingWarning, stacklevel=2)


class Recording:
    """A recording, open for reading. Raises GlmonError if nothing can be read.

    A path is of a file, of a folder, or the name that a rotation was given. It shows the files as
    they stood when opened or, with `follow`, as they grow. `check` reads all of even a large file
    first, so that any damage is salvaged and not merely passed over. `warn` hears of damage, and
    of files that are left out.
    """

    def __init__(
        self,
        path: _Path | Iterable[_Path],
        *more: _Path,
        follow: bool = False,
        check: bool = False,
        warn: Callable[[str], None] = _warn,
    ) -> None:
        first = [path] if isinstance(path, str | bytes | os.PathLike) else path
        given = [os.fsdecode(each) for each in (*first, *more)]
        names = paths.files_named(given)
        self.warn = warn
        #: The files that cannot be read at all.
        self.left_out: list[str] = []
        self._is_one_file = len(names) == 1 and names[0] in given
        self._from_folder = any(map(os.path.isdir, given))
        self._connections = None if self._is_one_file else Connections()
        self._following, self._followed_s = False, time.monotonic()
        #: Whether a file has been found damaged since the timelines last took in its state.
        self._has_new_damage = self._is_ready = False
        self._lock, self._keeper = threading.Lock(), Keeper(self._follow, self._keep_note)
        with ExitStack() as undo:
            links = list(self._open_all(names, _checking(names, check, follow), undo))
            self._chains = chains_of(links, self._drop_copy)
            metrics = max(
                chain.links[-1].parts[0].last_id(schema.METRICS) for chain in self._chains
            )
            caches = Caches(metrics, len(links), for_screen=follow)
            self._find_job_lacks()
            self._has_new_damage = False
            for chain in self._chains:
                chain.start(caches, self._keeper)
            self.timelines = timelines_of(self._chains, self._keeper)
            undo.pop_all()
        self._following, self._is_ready = follow, True
        #: For people: as it was given, with the number of its files; and that without folders.
        self.path, self.title = given[0], os.path.basename(os.path.abspath(given[0]))
        # The number of a rotation's files is soon out of date while it is being written.
        is_changing = follow and any(chain.growing for chain in self._chains)
        if (count := len(self._files)) > 1 and (given[1:] or not is_changing):
            rest = f" and {counted(count - 1, 'more file')}" if given[1:] else f" ({count:,} files)"
            self.path, self.title = self.path + rest, self.title + rest
        for link in links:
            link.file.may_go = follow and not self._is_one_file

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._following = self._has_new_damage = False
            for file in self._files:
                file.close()

    @property
    def hosts(self) -> list[str]:
        return [timeline.host for timeline in self.timelines]

    @property
    def files(self) -> list[str]:
        """Those that it is read from, recorder by recorder."""
        return [file.path for file in self._files]

    @property
    def ranks(self) -> list[int]:
        """Of the recorders that were started by mpirun, srun or torchrun."""
        return sorted(chain.rank.number for chain in self._chains if chain.rank)

    @property
    def command(self) -> tuple[str, ...]:
        """Of its first recorder."""
        return self._chains[0].command

    @property
    def damaged(self) -> bool:
        """Whether anything has been found wrong with its files so far."""
        return bool(self.damaged_files)

    @property
    def damaged_files(self) -> list[str]:
        """A large file may be found damaged only as it is read."""
        return [file.path for file in self._files if file.damaged]

    @property
    def ending(self) -> str | None:
        """Why it ends: "closed", "rotated", "disk full". None if it goes on, or was cut off.

        Of several recorders, it is "closed" only if each one's is.
        """
        return next((c.ending for c in self._chains if c.ending != "closed"), "closed")

    @property
    def continues(self) -> bool:
        """Whether it starts with a later file of a rotation, and so lacks the start of its run."""
        return any(chain.links[0].continues for chain in self._chains)

    @property
    def remarks(self) -> list[str]:
        """Sentences on how its files were put together."""
        found = list(runs.remarks_on(runs.runs_of(self._chains), from_folder=self._from_folder))
        if self.continues and not self._is_one_file:
            found.append("It starts with a later file of a rotation, and lacks what came before.")
        if names := [printable(os.path.basename(path)) for path in self.left_out]:
            found.append(f"It lacks {listed(names)}, which could not be read.")
        return found

    def runs(self) -> Iterator[Recording]:
        """Each run by itself: one recorder's files, or those of a job's ranks.

        They are open for as long as this is.
        """
        for chains in runs.runs_of(self._chains):
            run = copy(self)
            run.path, run.left_out, run._chains = runs.name_of(chains), [], chains
            run.timelines = timelines_of(sorted(chains, key=lambda c: c.span), self._keeper)
            yield run

    def timeline(self, host: str | None = None) -> HostTimeline:
        """`host` may be left out when there is only one."""
        for timeline in self.timelines:
            if timeline.host == host or (host is None and len(self.timelines) == 1):
                return timeline
        problem = "holds several hosts" if host is None else f"has no host {host!r}"
        raise UsageError(f"{self.path} {problem}; choose from: {', '.join(self.hosts)}")

    def series(
        self,
        metric: str,
        start_ns: int | None = None,
        end_ns: int | None = None,
        *,
        host: str | None = None,
    ) -> Readings:
        """Arrays `start_ns`, `end_ns` and `values`, in time order. Gaps are left out."""
        timeline = self._timeline_with(metric, host)
        return timeline.readings(metric, max(start_ns or 0, timeline.sampled_from_ns), end_ns)

    def fine_series(
        self,
        metric: str,
        start_ns: int | None = None,
        end_ns: int | None = None,
        *,
        host: str | None = None,
    ) -> Readings:
        """As `series`, of the readings that a device took between samples, by when they ended."""
        return self._timeline_with(metric, host).fine_readings(metric, start_ns, end_ns)

    def summary(
        self,
        metric: str,
        start_ns: int | None = None,
        end_ns: int | None = None,
        *,
        host: str | None = None,
    ) -> Summary | None:
        """`minimum`, `mean` and `maximum`, as the report has them. None if it had no value."""
        return self._timeline_with(metric, host).summaries(start_ns, end_ns, [metric]).get(metric)

    def events(
        self, start_ns: int | None = None, end_ns: int | None = None, *, host: str | None = None
    ) -> NDArray[np.void]:
        """One array with `Event`'s fields, by start. `timeline().events()` gives it in pieces."""
        found = rows.join(list(self.timeline(host).events(start_ns, end_ns)), rows.EVENT)
        return found.take(np.argsort(found["start_ns"], kind="stable"))

    def _timeline_with(self, metric: str, host: str | None) -> HostTimeline:
        timeline = self.timeline(host)
        if metric not in timeline.metric_columns and metric not in timeline.state().catalogue:
            raise KeyError(metric)
        return timeline

    @property
    def _files(self) -> list[OpenedFile]:
        return [link.file for chain in self._chains for link in chain.links]

    def _open_all(
        self, names: Sequence[str], checking: Checking, undo: ExitStack
    ) -> Iterator[ChainLink]:
        """One bad file is no reason to refuse a whole night."""
        errors = []
        too_many = self._connections and len(names) > self._connections.most
        for name in names:
            try:
                link = self._open(name, checking)
            except GlmonError as error:
                errors.append((name, error))
            else:
                undo.callback(link.file.close)
                if too_many:
                    link.read_ahead()
                yield link
        if len(errors) == len(names):
            raise errors[0][1]
        for name, failure in errors:
            # --keep may have removed it since the folder was listed.
            if os.path.lexists(name):
                self._leave_out(name, failure)

    def _open(self, path: str, checking: Checking) -> ChainLink:
        return ChainLink(OpenedFile(path, checking, self._hear_of_damage, self._connections))

    def _hear_of_damage(self, message: str) -> None:
        self._has_new_damage = True
        self.warn(message)

    def _find_job_lacks(self) -> list[Chain]:
        """Returns the chains for which they have changed."""
        changed = []
        for run in runs.runs_of(self._chains):
            found = runs.lacks_of(run, from_folder=self._from_folder)
            for chain, lacks in zip(run, found, strict=True):
                if lacks != list(chain.job_lacks):
                    chain.job_lacks = lacks
                    changed.append(chain)
        return changed

    def _leave_out(self, path: str, error: GlmonError) -> None:
        self.left_out.append(path)
        self.warn(f"{str(error).splitlines()[0]}, so it is left out.")

    def _drop_copy(self, link: ChainLink, original: ChainLink) -> None:
        link.file.close()
        self.warn(f"{link.file.path} is a copy of {original.file.path}, so it counts only once.")

    def _follow(self) -> None:
        due = self._following and time.monotonic() - self._followed_s >= _FOLLOW_EVERY_S
        due |= self._has_new_damage and self._is_ready
        if not (due and self._lock.acquire(blocking=False)):
            return
        try:
            opener = None if self._is_one_file else self._open_next
            changes = [chain.follow(opener) for chain in self._chains if self._following]
            stale = self._find_job_lacks() if any(changes) else []
            if self._has_new_damage:
                self._has_new_damage, stale = False, self._chains
            for chain in stale:
                chain.advance()
            if stale or any(changes):
                self._merge_again()
            if self._following and self._connections:
                self._connections.allow_removal()
        finally:
            self._followed_s = time.monotonic()
            self._lock.release()

    def _open_next(self, path: str) -> ChainLink | None:
        try:
            link = self._open(path, Checking.HEADINGS)
        except GlmonError as error:
            if os.path.lexists(path):
                self._leave_out(path, error)
            return None
        link.file.may_go = True
        return link

    def _keep_note(self, timelines: Sequence[RecordedTimeline], marker: Marker) -> str:
        with self._lock:
            for chain in self._chains:
                own = (each for each in chain.timelines if each in timelines)
                if any(a <= marker.time_ns <= b for each in own for a, b in each.unbroken):
                    path = chain.add_note(marker)
                    self._merge_again()
                    return path
        raise GlmonError("Not kept: nothing was recorded at that time.")

    def _merge_again(self) -> None:
        for timeline in self.timelines:
            if isinstance(timeline, MergedTimeline):
                timeline.advance()


def _checking(names: Sequence[str], check: bool, follow: bool) -> Checking:
    """A screen must not wait for each file of a night to be read through."""
    if check or (follow and len(names) > 1):
        return Checking.ALL if check else Checking.HEADINGS
    size = 0
    for name in names:
        with suppress(OSError):
            size += os.path.getsize(name)
    if size <= _ALWAYS_CHECKED_BYTES * min(len(names), _ALWAYS_CHECKED_FILES):
        return Checking.ALL
    return Checking.OUTLINES if len(names) == 1 else Checking.HEADINGS
