"""The files of each recorder, in order: one alone, or those of its rotation."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from urllib.parse import unquote

from glmon.model.batch import Marker
from glmon.model.events import NEVER_NS, Damaged, Uncounted, Unrecorded
from glmon.model.text import printable
from glmon.recording import notes, ranks, rotation, schema
from glmon.recording.gaps import MOST_TOLD
from glmon.recording.opened_file import ROTATED, OpenedFile
from glmon.recording.parts import FilePart
from glmon.recording.rotation import RotationMark
from glmon.recording.stored_rows import Caches
from glmon.recording.timeline import Keeper, RecordedTimeline


class ChainLink:
    """A file, with what places it among others."""

    def __init__(self, file: OpenedFile) -> None:
        self.file = file
        self.notes = notes.read_notes(file.real_path)
        self._parts: list[FilePart] = []

    @property
    def parts(self) -> Sequence[FilePart]:
        """One for each host. They stay the same objects until the file grows."""
        if not self._parts or self._parts[0].moment is not self.file.moment:
            hosts, continues = self.file.moment.hosts, bool(self.mark and self.mark.continues)
            self._parts = [FilePart(self.file, host, continues=continues) for host in hosts]
        return self._parts

    def read_ahead(self) -> None:
        """What is wanted of each of more files than can stay open, while it still is."""
        _ = self.recorder, self.first_ns, [(p.whole_reach, p.last_lives) for p in self.parts]

    @cached_property
    def mark(self) -> RotationMark | None:
        return self.file.database.fact(rotation.FIELD, RotationMark)

    @cached_property
    def name(self) -> str:
        """As its rotation named it, where that is known."""
        given = unquote(self.mark.file) if self.mark else os.path.basename(self.file.real_path)
        return printable(given)

    @cached_property
    def began_ns(self) -> int | None:
        """When its recorder first heard from a host. Each file of a rotation repeats that."""
        sql = "SELECT min(time_ns) FROM states WHERE host = ? AND field = 'interval_ns'"
        found = (self.file.database.integers(sql, part.number) for part in self.parts)
        return min((time_ns for its in found for time_ns in its), default=None)

    @cached_property
    def recorder(self) -> Hashable:
        """The same for all the files of one. Format 1 has no mark to say so."""
        hosts = tuple(part.host.name for part in self.parts)
        return self.mark.recorder if self.mark else (self.file.command, hosts, self.began_ns)

    @property
    def continues(self) -> bool:
        if self.mark:
            return self.mark.continues
        numbered = rotation.name_and_number(self.name) is not None
        return numbered and self.began_ns is not None and self.began_ns < self.first_ns

    @property
    def first_ns(self) -> int:
        """Of its samples if it has any, since its events may have begun long before."""
        starts = [part.sampled[0] for part in self.parts if part.sampled]
        return min(starts or [part.span[0] for part in self.parts if part.span], default=0)

    @property
    def last_ns(self) -> int:
        return max((part.span[1] for part in self.parts if part.span), default=0)

    @property
    def order(self) -> tuple[int, int]:
        if self.mark:
            return self.mark.place or self._number, self.first_ns
        return 0, self.first_ns

    def is_part_of(self, other: ChainLink) -> bool:
        """Whether it is a copy of that file, perhaps from before it was finished."""
        if self.mark or other.mark:
            return self.mark == other.mark
        for table in schema.SAMPLE_ROWS, schema.CHUNKS, schema.STATES:
            key = "WHERE id IN (1, ?)", self.parts[0].last_id(table)
            if self.file.database.rows(table, *key) != other.file.database.rows(table, *key):
                return False
        return True

    def may_follow(self, earlier: ChainLink) -> bool:
        """Of the same recorder. One screen may also record twice, with the same history."""
        if self.mark:
            return True
        pairs = zip(earlier.parts, self.parts, strict=True)
        overlap = any(a.sampled and b.sampled and b.sampled[0] < a.sampled[1] for a, b in pairs)
        was_rotated = earlier.file.ending == ROTATED or earlier.file.damaged
        return was_rotated and not overlap and self.began_ns is not None

    def missing_since(self, earlier: ChainLink) -> str:
        """What is missing between the two, as a clause. Empty if nothing is."""
        numbers = range(earlier._number + 1, self._number) if earlier._number else None
        if self.mark and earlier.mark and self.mark.place:
            count = self.mark.place - earlier.mark.place - 1
        elif numbers is not None and self._number == earlier._number + 1:
            count = 0
        else:
            # Another recorder may have taken the numbers between, or the files have been renamed.
            pairs = zip(earlier.parts, self.parts, strict=False)
            joins = any(a.sampled and b.sampled and b.sampled[0] == a.sampled[1] for a, b in pairs)
            at_least_one = max(len(numbers or ()), 1)
            count = 0 if joins or self.first_ns <= earlier.last_ns else at_least_one
        if count <= 0:
            if earlier.file.ending is None and self.first_ns > earlier.last_ns:
                return f"the end of {earlier.name} is missing"
            return ""
        if numbers and len(numbers) == count and (named := rotation.name_and_number(self.name)):
            stem, suffix = os.path.splitext(named[0])
            first, last = (f"{stem}.{number:04}{suffix}" for number in (numbers[0], numbers[-1]))
            return f"{first} is missing" if count == 1 else f"{first} to {last} are missing"
        return f"what came between {earlier.name} and {self.name} is missing"

    @cached_property
    def _number(self) -> int:
        """In its name, or 0."""
        return (rotation.name_and_number(self.name) or ("", 0))[1]


class Chain:
    """All that is there of one recorder's files."""

    def __init__(self, links: Sequence[ChainLink]) -> None:
        self.links = list(links)
        self.timelines: list[RecordedTimeline] = []
        # A salvaged file may have lost these.
        self._best = next((link for link in links if not link.file.damaged), links[0])
        self.command = self._best.file.command
        self._numbers = [part.number for part in self._best.parts]
        self.rank = self._best.file.database.fact(ranks.FIELD, ranks.JobRank)
        self._tried_number = 0
        #: Whether its recorder was at work when last looked at.
        self.growing = self.links[-1].file.is_being_written()
        #: When its job has launches that no file holds. `advance` takes them in.
        self.job_lacks: Sequence[Uncounted] = ()

    @property
    def name(self) -> str:
        """Its file, or the name that its rotation was given."""
        path = self.links[0].file.path
        named = rotation.name_and_number(path) if len(self.links) > 1 else None
        return named[0] if named else path

    @property
    def ending(self) -> str | None:
        return self.links[-1].file.ending

    @property
    def span(self) -> tuple[int, int]:
        return self.links[0].first_ns, self.links[-1].last_ns

    def start(self, caches: Caches, keeper: Keeper) -> None:
        names = [printable(part.host.name) for part in self._best.parts]
        self.timelines = [RecordedTimeline(name, caches, keeper) for name in names]
        self.advance()

    def advance(self) -> None:
        """Has its timelines take in the links as they now are."""
        links = self.links
        causes = ["", *(later.missing_since(earlier) for earlier, later in pairwise(links))]
        by_number = [{part.number: part for part in link.parts} for link in links]
        noted = [note for link in links for note in link.notes]
        lacks = [*_damaged_times(links), *self.job_lacks]
        for number, timeline in zip(self._numbers, self.timelines, strict=True):
            own = [
                (its[number], why)
                for its, why in zip(by_number, causes, strict=True)
                if number in its
            ]
            if own:
                parts = [part for part, _ in own]
                timeline.advance(parts, list(_gaps(own)), lacks, noted, growing=self.growing)

    def follow(self, open_next: Callable[[str], ChainLink | None] | None) -> bool:
        """Takes in what has been written and removed since, and says whether there was any.

        Without `open_next`, it keeps to the one file.
        """
        earlier = list(self.links), self.growing
        # A file is closed only after the next has begun.
        grown = [link.file.refresh() for link in self.links[-2:]]
        while open_next and self._goes_on() and (link := self._next_link(open_next)):
            self.links.append(link)
        while open_next and len(self.links) > 1 and not self.links[0].file.is_there():
            self.links.pop(0).file.close()
        for link in [link for link in self.links[:-1] if link.file.has_gone]:
            self.links.remove(link)
            link.file.close()
        self.growing = self.links[-1].file.is_being_written()
        if changed := any(grown) or (self.links, self.growing) != earlier:
            self.advance()
        return changed

    def _goes_on(self) -> bool:
        # --keep may have removed the last file before it was seen to be closed.
        return self.ending == ROTATED or (not self.ending and not self.links[-1].file.is_there())

    def _next_link(self, open_next: Callable[[str], ChainLink | None]) -> ChainLink | None:
        last = self.links[-1]
        if not (named := rotation.name_and_number(last.file.real_path)):
            return None
        try:
            numbered = rotation.numbered_files(named[0])
        except OSError:
            return None
        for number in sorted(n for n in numbered if n > max(named[1], self._tried_number)):
            self._tried_number = number
            if link := open_next(numbered[number]):
                if link.recorder == last.recorder and link.may_follow(last):
                    return link
                link.file.close()
        return None

    def add_note(self, marker: Marker) -> str:
        """Returns the file that has it. Raises GlmonError."""
        link = next((each for each in self.links if each.last_ns >= marker.time_ns), self.links[-1])
        path = notes.add_note(link.file.real_path, marker)
        link.notes.append(marker)
        self.advance()
        return path


def chains_of(
    links: Sequence[ChainLink], leave_out: Callable[[ChainLink, ChainLink], None]
) -> list[Chain]:
    """The earliest first. `leave_out` is given each copy, and the file that has all of it."""
    if len(links) == 1:
        return [Chain(links)]
    by_recorder: dict[Hashable, list[ChainLink]] = defaultdict(list)
    for link in links:
        by_recorder[link.recorder].append(link)
    found: list[list[ChainLink]] = []
    for its in by_recorder.values():
        chains: list[list[ChainLink]] = []
        for link in sorted(_without_copies(its, leave_out), key=lambda link: link.order):
            if (earlier := next((c for c in chains if link.may_follow(c[-1])), None)) is None:
                chains.append([link])
            else:
                earlier.append(link)
        found += chains
    return sorted(map(Chain, found), key=lambda chain: (chain.span[0], chain.name))


def _without_copies(
    links: Sequence[ChainLink], leave_out: Callable[[ChainLink, ChainLink], None]
) -> Iterator[ChainLink]:
    kept: dict[Hashable, list[ChainLink]] = defaultdict(list)

    def worth(link: ChainLink) -> tuple[bool, bool, int, bool]:
        has_its_name = link.name == os.path.basename(link.file.path)
        return not link.file.damaged, link.file.ending is not None, link.last_ns, has_its_name

    for link in sorted(links, key=worth, reverse=True):
        alike = kept[link.mark or link.first_ns]
        if original := next(filter(link.is_part_of, alike), None):
            original.notes += [note for note in link.notes if note not in original.notes]
            leave_out(link, original)
        else:
            alike.append(link)
            yield link


def _gaps(parts: Sequence[tuple[FilePart, str]]) -> Iterator[Unrecorded]:
    """Each part comes with what is missing before it."""
    last_ns, cause = None, ""
    for part, missing in parts:
        cause = cause or missing
        if part.span:
            if cause and last_ns is not None:
                yield Unrecorded(last_ns, max((part.sampled or part.span)[0], last_ns), cause)
            last_ns, cause = max(part.span[1], last_ns or 0), ""


def _damaged_times(links: Sequence[ChainLink]) -> Iterator[Damaged]:
    damaged = [at for at, link in enumerate(links) if link.file.damaged]
    more = len(damaged) - MOST_TOLD
    for count, at in enumerate(damaged):
        cause = f"{links[at].name} is damaged"
        if count >= MOST_TOLD and more > 1:
            cause = f"{more:,} more files are damaged"
        yield Damaged(*_whole_span(links, at), cause)


def _whole_span(links: Sequence[ChainLink], at: int) -> tuple[int, int]:
    """The times that the file there may have told of before it was damaged."""
    link = links[at]
    if not link.file.salvaged:
        starts = (part.span[0] for part in link.parts if part.span)
        return min(starts, default=0), link.last_ns or NEVER_NS
    # A file's first and last events may lie within the times of its neighbours.
    return link.file.salvaged.whole_span or (
        links[at - 1].first_ns if at else 0,
        (links[at + 1].last_ns if links[at + 1 :] else 0) or NEVER_NS,
    )
