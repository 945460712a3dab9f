"""Counting the commands of a traced program."""

from collections import Counter

from glmon.model.clock import Clock
from glmon.trace.collector import Collector
from glmon.wire.bookmarks import BookmarkChanges, Bookmarks, progress_messages
from glmon.wire.messages import Progress


class LaunchCounts:
    """Feeds on a collector's traces."""

    def __init__(self):
        self.launches, self._by_api = Counter(), Counter()
        self.lost = 0
        self._operations = {}

    def add(self, trace):
        if trace is not None:
            self._operations.update((operation.id, operation) for operation in trace.operations)
            self.lost += trace.lost
            for tally in trace.tallies:
                operation = self._operations[tally.operation]
                self.launches[operation.kind, operation.name] += tally.launches
                self._by_api[operation.kind, (operation.api, operation.name)] += tally.launches

    def of(self, kind):
        return {name: count for (its, name), count in self.launches.items() if its is kind}

    def by_api(self, kind):
        return {key: count for (its, key), count in self._by_api.items() if its is kind}


class Monitor:
    """What a source does, with no processes: each agent is a collector."""

    def __init__(self, tag=None):
        self.counts, self.uncounted = LaunchCounts(), []
        self._tag, self._bookmarks, self._collector = tag, Bookmarks(), None
        self.replace_agent()
        self.poll()

    def replace_agent(self):
        if self._collector:
            self._collector.close(for_good=False)
        self._bookmarks.end_connection()
        handed = Bookmarks()
        for message in self._bookmarks.hand_over():
            handed.expect(message)
        bookmarks = handed.take()
        self._collector = Collector(Clock(), self._tag, bookmarks=bookmarks)
        self._changes = BookmarkChanges(bookmarks)

    def poll(self, arrives=True):
        trace = self._collector.poll()
        pages = self._changes.since_last(self._collector.take_bookmarks())
        for message in progress_messages(Progress(self._collector.serial, True), pages):
            self._bookmarks.expect(message)
        if arrives:
            self.counts.add(trace)
            self.uncounted += [gap.cause for gap in (trace.uncounted if trace else ())]
            self._collector.note_kept(self._bookmarks.confirm())

    def close(self):
        self._collector.close()
