"""Analysis that may take longer than a frame, kept off the thread that answers keys."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Result = TypeVar("Result")

#: A frame waits this long for an answer, so that a quick one needs no second frame.
_PATIENCE_S = 0.02
_QUIET_S = 0.1


class Background(Generic[Result]):
    """The latest answer to one kind of question."""

    def __init__(self, wake: Callable[[], None], rest: float, least_rest_s: float = 0) -> None:
        """Newer data is looked at only after a rest: `rest` times what the last look cost."""
        self._wake = wake
        self._rest, self._least_rest_s = rest, least_rest_s
        self._lock = threading.Lock()
        self._wanted: tuple[Hashable, Hashable, Callable[[], Result]] | None = None
        self._answer: tuple[Hashable, Hashable, Result] | None = None
        self._error: Exception | None = None
        self._cost_s = 0.0
        self._working = False
        self._watched = False
        self._answered = threading.Event()
        self._new_question = threading.Event()

    def ask(
        self, question: Hashable, version: Hashable, compute: Callable[[], Result]
    ) -> Result | None:
        """An answer to `question`, perhaps from an older `version` of the data; None until then.

        Raises what `compute` raised.
        """
        with self._lock:
            if self._wanted is None or self._wanted[:2] != (question, version):
                if self._wanted is not None and self._wanted[0] != question:
                    self._new_question.set()
                self._wanted = question, version, compute
                self._watched = self._cost_s < _PATIENCE_S
                self._answered.clear()
                if not self._working:
                    self._working = True
                    # A daemon, so that quitting never waits for it.
                    threading.Thread(target=self._work, name="analysis", daemon=True).start()
        if self._watched:
            self._answered.wait(_PATIENCE_S)
        with self._lock:
            self._watched = False
            if self._error is not None:
                raise self._error
            return self._answer[2] if self._answer and self._answer[0] == question else None

    @property
    def _settled(self) -> bool:
        return self._answered.is_set()

    def _work(self) -> None:
        while True:
            # A held key asks a new question on each frame. A dear one waits for the last of them.
            while self._cost_s >= _PATIENCE_S and self._new_question.wait(_QUIET_S):
                self._new_question.clear()
            with self._lock:
                if self._wanted is None or self._settled:
                    self._working = False
                    return
                question, version, compute = wanted = self._wanted
                self._new_question.clear()
            began, error = time.thread_time(), None
            try:
                self._answer = question, version, compute()
            except Exception as raised:  # noqa: BLE001 - raised again on the screen's thread
                error = raised
            with self._lock:
                self._error, self._cost_s = error, time.thread_time() - began
                if wanted is self._wanted:
                    self._answered.set()
                awaited = self._watched and self._settled
            if not awaited:
                self._wake()
            self._new_question.wait(max(self._cost_s * self._rest, self._least_rest_s))
