"""How an agent takes up the rings where a dead one left them, with nothing lost or counted twice.

A bookmark is some bytes that say how far one ring has been read. Only the monitor knows which
traces arrived, so it keeps them: before each trace the agent sends the pages of its bookmarks that
have changed, and they take effect when that trace has come. The next agent is handed them all.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from glmon.wire.frames import WireError
from glmon.wire.messages import Progress

PAGE_BYTES = 256
#: Enough for a million pairs of a kernel and a queue. Past it, a new agent counts from its start.
MAX_PAGES = 1 << 17
_PAGES_PER_MESSAGE = 8192
#: The sizes of a bookmark's name and of a page, and the page's number. The name and page follow.
_ENTRY = struct.Struct("<BHI")

#: By a bookmark's name and a page's number. An empty page is one that has gone.
Pages = dict[tuple[bytes, int], bytes]


class Place(NamedTuple):
    """What one trace did to the bookmarks."""

    serial: int
    pages: Pages


class BookmarkChanges:
    """The agent's side."""

    def __init__(self, handed_over: Mapping[str, bytes]) -> None:
        self._sent = dict(handed_over)

    def since_last(self, bookmarks: Mapping[str, bytes]) -> Pages:
        """Those that are not given are unchanged, and an empty one has gone."""
        pages: Pages = {}
        for name, new in bookmarks.items():
            old = self._sent.pop(name, b"")
            for at in range(0, max(len(new), len(old)), PAGE_BYTES):
                if (page := new[at : at + PAGE_BYTES]) != old[at : at + PAGE_BYTES]:
                    pages[name.encode(), at // PAGE_BYTES] = page
            if new:
                self._sent[name] = new
        return pages


class Bookmarks:
    """The receiving side: the monitor's, and a new agent's while they are handed over."""

    def __init__(self) -> None:
        #: Whether the agent has said that it has nothing left to send.
        self.is_finished = False
        self._pages: Pages = {}
        self._expected: Pages = {}
        self._expected_progress = self._progress = Progress()
        self._overflowed = False

    @property
    def is_usable(self) -> bool:
        return bool(self._pages)

    def expect(self, progress: Progress) -> None:
        self._expected_progress = progress
        self._expected.update(_unpacked(progress.data))
        if self._overflowed or len(self._pages) + len(self._expected) > MAX_PAGES:
            self._pages, self._expected, self._overflowed = {}, {}, True
        if not progress.trace_follows:
            self.confirm()

    def confirm(self) -> int:
        """The trace has come. Returns its serial."""
        for key, page in self._expected.items():
            if page:
                self._pages[key] = page
            else:
                self._pages.pop(key, None)
        self._expected, self._progress = {}, self._expected_progress
        self.is_finished = self._progress.last
        return self._progress.serial

    def end_connection(self) -> int:
        """Returns how many events the bookmarks have passed that never came."""
        lost = self._progress.events_to_come
        self._expected, self._overflowed, self.is_finished = {}, False, False
        self._expected_progress = self._progress = Progress()
        return min(max(lost, 0), 1 << 40)

    def hand_over(self) -> list[Progress]:
        return progress_messages(Progress(), self._pages) if self._pages else []

    def take(self) -> dict[str, bytes]:
        whole: dict[bytes, list[bytes]] = {}
        for (name, _), page in sorted(self._pages.items()):
            whole.setdefault(name, []).append(page)
        self._pages = {}
        return {name.decode("utf-8", "replace"): b"".join(pages) for name, pages in whole.items()}


def progress_messages(progress: Progress, pages: Pages) -> list[Progress]:
    """As many as it takes. Nothing in them takes effect before the last."""
    entries = [
        _ENTRY.pack(len(name), len(page), number) + name + page
        for (name, number), page in pages.items()
    ]
    starts = range(0, max(len(entries), 1), _PAGES_PER_MESSAGE)
    *early, last = (b"".join(entries[at : at + _PAGES_PER_MESSAGE]) for at in starts)
    return [*(Progress(trace_follows=True, data=d) for d in early), replace(progress, data=last)]


def _unpacked(data: bytes) -> Iterator[tuple[tuple[bytes, int], bytes]]:
    at = 0
    for _ in range(_PAGES_PER_MESSAGE):
        if at + _ENTRY.size > len(data):
            break
        name_size, page_size, number = _ENTRY.unpack_from(data, at)
        if page_size > PAGE_BYTES:
            break
        name_at = at + _ENTRY.size
        page_at = name_at + name_size
        at = page_at + page_size
        yield (data[name_at:page_at], number), data[page_at:at]
    if at != len(data):
        raise WireError("its bookmarks are malformed")
