"""Several sources as one stream of batches."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from queue import SimpleQueue

from glmon.hosts.source import Source
from glmon.model.batch import Batch
from glmon.model.clock import Clock

# For each source, so that one that floods cannot hold up the others. Past it the source stops
# reading, and its agent sheds.
_WAITING_BATCHES = 8
_FINISH_PATIENCE_S = 12
_CLOSE_PATIENCE_S = 3


class _Signal(Enum):
    FINISH = auto()
    SOURCE_ENDED = auto()


class Feed:
    """Iterate it from one thread. It ends after `finish`, with the agents' last batches."""

    def __init__(self, sources: Sequence[Source], clock: Clock) -> None:
        self.clock = clock
        self.sources = {source.host: source for source in sources}
        self._queue: SimpleQueue[tuple[Batch, threading.Semaphore | None] | _Signal | Exception] = (
            SimpleQueue()
        )
        self._room = [threading.Semaphore(_WAITING_BATCHES) for _ in sources]
        self._closed = False
        self._deadline = threading.Timer(_FINISH_PATIENCE_S, self._kill)
        self._deadline.daemon = True
        self._threads = [
            threading.Thread(target=self._run, args=pair, daemon=True)
            for pair in zip(sources, self._room, strict=True)
        ]
        self._running = len(self._threads)
        for thread in self._threads:
            thread.start()

    @property
    def hosts(self) -> list[str]:
        return list(self.sources)

    @property
    def remote(self) -> bool:
        """Whether its hosts are other machines, of which this one's OpenCL says nothing."""
        return any(source.remote for source in self.sources.values())

    def __iter__(self) -> Iterator[Batch]:
        while self._running:
            item = self._queue.get()
            if item is _Signal.SOURCE_ENDED:
                self._running -= 1
            elif item is _Signal.FINISH:
                self._finish_sources()
            elif isinstance(item, Exception):
                raise item
            else:
                batch, room = item
                if room:
                    room.release()
                yield batch

    def post(self, batch: Batch) -> None:
        """Adds a batch of the monitor's own, from any thread."""
        self._queue.put((batch, None))

    def finish(self) -> None:
        """Safe in a signal handler and from any thread."""
        self._queue.put(_Signal.FINISH)

    def close(self) -> None:
        """Ends every agent at once, whatever it has left to send."""
        self._closed = True
        self._deadline.cancel()
        self._kill()
        for room in self._room:
            room.release()
        deadline_s = time.monotonic() + _CLOSE_PATIENCE_S
        for thread in self._threads:
            thread.join(max(deadline_s - time.monotonic(), 0))

    def _finish_sources(self) -> None:
        if self._deadline.ident is None:
            self._deadline.start()
            for source in self.sources.values():
                source.finish()

    def _kill(self) -> None:
        for source in self.sources.values():
            source.kill()

    def _run(self, source: Source, room: threading.Semaphore) -> None:
        def deliver(batch: Batch) -> None:
            if not self._closed:
                room.acquire()
                self._queue.put((batch, room))

        try:
            source.run(deliver)
        except Exception as error:  # noqa: BLE001 - raised again in the thread that iterates
            self._queue.put(error)
        finally:
            self._queue.put(_Signal.SOURCE_ENDED)
