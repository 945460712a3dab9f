"""The threads that providers run on: daemons, since one may be stuck in a driver for good."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from queue import Empty, SimpleQueue

from glmon.agent.runner import Runner

#: The most that one provider can delay a sample, and then only once.
PATIENCE_S = 0.25


class SharedWorker:
    """Runs providers in turn on one thread: waking a thread for each costs more than reading."""

    def __init__(self) -> None:
        self._thread = _Thread()

    def run(self, runners: Sequence[Runner]) -> None:
        """Returns when each has ended or has been left behind with the thread that it blocks."""
        waiting = deque(runners)
        for runner in runners:
            runner.claim()
        while waiting:
            self._thread.rounds.put(waiting)
            try:
                self._thread.ended.get(timeout=PATIENCE_S)
            except Empty:
                self._thread.retire()
                self._thread = _Thread()

    def close(self) -> None:
        self._thread.retire()


def run_apart(runner: Runner) -> threading.Thread:
    runner.claim()
    thread = threading.Thread(target=runner.run, name=runner.name, daemon=True)
    thread.start()
    return thread


class _Thread:
    def __init__(self) -> None:
        self.rounds: SimpleQueue[deque[Runner]] = SimpleQueue()
        self.ended: SimpleQueue[None] = SimpleQueue()
        self._retired = False
        threading.Thread(target=self._serve, name="providers", daemon=True).start()

    def retire(self) -> None:
        self._retired = True
        self.rounds.put(deque())

    def _serve(self) -> None:
        while not self._retired:
            waiting = self.rounds.get()
            while not self._retired:
                try:
                    runner = waiting.popleft()
                except IndexError:
                    break
                runner.run()
            self.ended.put(None)
