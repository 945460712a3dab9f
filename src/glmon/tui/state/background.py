"""Analysis that may take longer than a frame, kept off the thread that answers keys."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

Result = TypeVar("Result")

#: A frame waits this long for an answer, so that a quick one needs no second frame.
_PATIENCE_S = 0.02
_QUIET_S = 0.1


class Listener(NamedTuple):
    """Called from the analysis thread."""

    #: Given whether it answers a new question, which the user is waiting for.
    answered: Callable[[bool], None]
    failed: Callable[[Exception], None]


class Background(Generic[Result]):
    """The latest answer to one kind of question."""

    def __init__(self, listener: Listener, rest: float, least_rest_s: float = 0) -> None:
        """Newer data is looked at only after a pause of `rest` times what the last answer cost."""
        self._listener = listener
        self._rest, self._least_rest_s = rest, least_rest_s
        self._lock = threading.Lock()
        self._wanted: tuple[Hashable, Hashable, Callable[[], Result]] | None = None
        self._answer: tuple[Hashable, Result] | None = None
        self._cost_s = 0.0
        self._working = False
        #: Whether a frame is waiting for the answer, and so need not be told of it.
        self._awaited = False
        self._settled = threading.Event()
        self._new_question = threading.Event()

    def ask(
        self, question: Hashable, version: Hashable, compute: Callable[[], Result]
    ) -> Result | None:
        """An answer to `question`, perhaps from an older `version` of the data; None until then."""
        with self._lock:
            if self._wanted is None or self._wanted[:2] != (question, version):
                if new := self._wanted is not None and self._wanted[0] != question:
                    self._new_question.set()
                self._wanted = question, version, compute
                self._awaited = self._cost_s < _PATIENCE_S and (new or not self._working)
                self._settled.clear()
                if not self._working:
                    self._working = True
                    # A daemon, so that quitting never waits for it.
                    threading.Thread(target=self._work, name="analysis", daemon=True).start()
        if self._awaited:
            self._settled.wait(_PATIENCE_S)
        with self._lock:
            self._awaited = False
            return self._answer[1] if self._answer and self._answer[0] == question else None

    def _work(self) -> None:
        while True:
            # A held key asks a new question on each frame. If they are slow, answer only the last.
            while self._cost_s >= _PATIENCE_S and self._new_question.wait(_QUIET_S):
                self._new_question.clear()
            with self._lock:
                if self._wanted is None or self._settled.is_set():
                    self._working = False
                    return
                question, _, compute = wanted = self._wanted
                self._new_question.clear()
            new, began = self._answer is None or self._answer[0] != question, time.thread_time()
            try:
                self._answer = question, compute()
            except Exception as error:  # noqa: BLE001 - shown; the monitor and its recording go on
                self._listener.failed(error)
            with self._lock:
                self._cost_s = time.thread_time() - began
                if wanted is self._wanted:
                    self._settled.set()
                seen = self._awaited and self._settled.is_set()
            if not seen:
                self._listener.answered(new)
            self._new_question.wait(max(self._cost_s * self._rest, self._least_rest_s))
