"""Counting the commands of a traced program."""

from collections import Counter


class LaunchCounts:
    """Feeds on a collector's traces."""

    def __init__(self):
        self.launches = Counter()
        self.lost = 0
        self._operations = {}

    def add(self, trace):
        if trace is not None:
            self._operations.update((operation.id, operation) for operation in trace.operations)
            self.lost += trace.lost
            for tally in trace.tallies:
                operation = self._operations[tally.operation]
                self.launches[operation.kind, operation.name] += tally.launches

    def of(self, kind):
        return {name: count for (its, name), count in self.launches.items() if its is kind}
