"""Keeps one vendor's helper process running for the GPUs that are wanted, and asks it to read."""

from __future__ import annotations

import math
import os
import select
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from glmon.agent.counter_process import HelperProcess
from glmon.model.batch import Settings
from glmon.model.clock import SECOND
from glmon.model.metrics import Metric, Reason, Unavailable
from glmon.model.platform import Gpu
from glmon.providers.gpu.counters import messages
from glmon.providers.gpu.counters.intervals import BREAK_NS
from glmon.providers.reasons import describe_error

#: A helper that takes longer to answer is taken to have hung. A cold driver is slow to start.
OPEN_PATIENCE_S, READ_PATIENCE_S = 30.0, 5.0
#: After a failure, which may pass, the pauses double from the first to the last.
FIRST_RETRY_S, LAST_RETRY_S = 0.5, 30.0
# Each try takes half a second of CPU.
_LASTING_RETRY_S = 300.0
# A reading of an idle GPU takes 6 ms of CPU, which is too much for each of such samples. But work
# may begin while they are held back, so the samples of `glmon run` never do without.
_SHORT_INTERVAL_NS = SECOND // 2
# Another profiler is among these.
_MAY_PASS = (Reason.FAILED, Reason.DRIVER)
# A library may not recover from a breakdown in the same process. But only there can it learn to ask
# less of the hardware, so a new process gets this many tries.
_TRIES_IN_ONE_PROCESS = 3
_STARTING = Unavailable(
    Reason.FAILED, "still starting", ("the counters are being opened",), starting=True
)


class _HelperLostError(Exception):
    """Its argument is how long it has been silent, if it has not ended."""


class _ChangedError(Exception):
    """Other GPUs are wanted now."""


class HelperKeeper:
    """All the waiting is done on a thread of its own. Any thread may call it."""

    def __init__(self, vendor: str, settings: Settings, starter: int | None) -> None:
        """`starter` is the socket through which to have the helper run as root, if need be."""
        self._vendor, self._starter = vendor, starter
        self._thrifty = settings.interval_ns < _SHORT_INTERVAL_NS and not settings.run_tag
        self._changed = threading.Condition()
        self._wanted: list[Gpu] = []
        self._offers: dict[int, tuple[Metric, ...] | Unavailable] = {}
        self._request: messages.ReadInterval | None = None
        self._answers: list[messages.IntervalRead] = []
        self._woken, self._wake = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        self._closing = False
        # The rest belongs to the thread.
        self._helper: HelperProcess | None = None
        self._served = self._wanted
        self._streaming: set[int] = set()
        self._as_root = False
        self._breakdowns = 0
        self._due_s = self._opened_s = self._quiet_until_s = 0.0
        self._pause_s = FIRST_RETRY_S
        self._thread = threading.Thread(target=self._run, name=f"{vendor} counters", daemon=True)
        self._thread.start()

    @property
    def offers(self) -> dict[int, tuple[Metric, ...] | Unavailable]:
        """For each GPU that is wanted, what its stream gives or why it has none."""
        with self._changed:
            return dict(self._offers)

    def want(self, gpus: Sequence[Gpu]) -> None:
        with self._changed:
            # NVML may name a GPU later, which is no reason to start again.
            before, now = ({gpu.number for gpu in each} for each in (self._wanted, gpus))
            if before and before < now:
                # One that wakes must not interrupt the counters of the others.
                self._wanted += [gpu for gpu in gpus if gpu.number not in before]
                self._offers |= dict.fromkeys(now - before, _STARTING)
                self._due_s = 0
                self._notify()
            elif before != now:
                self._wanted = list(gpus)
                self._offers = {gpu.number: _STARTING for gpu in gpus}
                self._request = None
                self._notify()

    def ask(self, start_ns: int, end_ns: int) -> bool:
        """Whether an answer is to be expected soon: not from one that still owes the last."""
        with self._changed:
            streaming = any(isinstance(offer, tuple) for offer in self._offers.values())
            if self._request or not streaming:
                return False
            self._request = messages.ReadInterval(start_ns, end_ns)
            self._notify()
            return True

    def take_answers(self, patience_s: float) -> list[messages.IntervalRead]:
        with self._changed:
            self._changed.wait_for(lambda: not self._request, patience_s)
            answers, self._answers = self._answers, []
            return answers

    def wait_until_started(self, patience_s: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: _STARTING not in self._offers.values(), patience_s)

    def close(self) -> None:
        self._closing = True
        self.want(())
        with self._changed:
            self._notify()
        self._thread.join(1)
        if not self._thread.is_alive():
            os.close(self._woken)
            os.close(self._wake)

    def _notify(self) -> None:
        self._changed.notify_all()
        with suppress(BlockingIOError):
            os.write(self._wake, b".")

    def _run(self) -> None:
        while not self._closing:
            try:
                self._step()
            except _ChangedError:
                self._end_helper()
                self._served, self._due_s, self._pause_s = self._wanted, 0, FIRST_RETRY_S
            except _HelperLostError as error:
                self._fail(_explain_loss(self._end_helper(), *error.args))
            except Exception as error:  # noqa: BLE001 - only these metrics may suffer.
                self._end_helper()
                evidence = (describe_error(error),)
                self._fail(Unavailable(Reason.FAILED, "the counters' helper failed", evidence))
        self._end_helper()

    def _step(self) -> None:
        if self._is_superseded():
            raise _ChangedError
        unopened = tuple(gpu for gpu in self._served if gpu.number not in self._streaming)
        wait_s = max(self._due_s, self._quiet_until_s) - time.monotonic() if unopened else math.inf
        if request := self._request:
            self._read(request)
        elif wait_s <= 0:
            self._open(unopened)
        elif self._helper_speaks_within(wait_s):
            raise _HelperLostError

    def _is_superseded(self) -> bool:
        # By identity: the same GPUs may have been turned off and on again meanwhile.
        return self._wanted is not self._served

    def _open(self, gpus: tuple[Gpu, ...]) -> None:
        starter = self._starter if self._as_root else None
        self._helper = self._helper or HelperProcess(self._vendor, starter)
        answer = self._exchange(messages.OpenStreams(gpus, self._thrifty), OPEN_PATIENCE_S)
        assert isinstance(answer, messages.StreamsOpened)
        obstacles = [offer for offer in answer.offers.values() if isinstance(offer, Unavailable)]
        if self._starter is not None and not self._as_root and any(o.needs_sudo for o in obstacles):
            self._as_root = True
            self._end_helper()
            return
        if opened := {n for n, offer in answer.offers.items() if isinstance(offer, tuple)}:
            self._streaming |= opened
            self._opened_s = time.monotonic()
        self._publish(answer.offers)
        if obstacles:
            self._plan_retry(passing=any(each.reason in _MAY_PASS for each in obstacles))
        if not self._streaming:
            self._end_helper()

    def _read(self, request: messages.ReadInterval) -> None:
        answer = self._exchange(request, READ_PATIENCE_S) if self._streaming else None
        if time.monotonic() - self._opened_s > LAST_RETRY_S and self._are_all_streaming():
            self._pause_s = FIRST_RETRY_S
        obstacles = answer.obstacles if isinstance(answer, messages.IntervalRead) else {}
        with self._changed:
            if isinstance(answer, messages.IntervalRead):
                self._answers.append(answer)
            self._request = None
            self._publish(obstacles)
        if obstacles:
            self._streaming -= obstacles.keys()
            if self._breakdowns % _TRIES_IN_ONE_PROCESS == 0:
                self._end_helper()
            self._breakdowns += 1
            self._plan_retry(passing=True)

    def _are_all_streaming(self) -> bool:
        return len(self._streaming) == len(self._served)

    def _exchange(self, request: messages.Request, patience_s: float) -> messages.Answer:
        assert self._helper
        deadline_s = time.monotonic() + patience_s
        self._helper.channel.settimeout(patience_s)
        try:
            messages.send_request(self._helper.channel, request)
            while not self._helper_speaks_within(deadline_s - time.monotonic()):
                if time.monotonic() >= deadline_s:
                    raise _HelperLostError(patience_s)
            return messages.receive_answer(self._helper.channel)
        except (OSError, EOFError):
            raise _HelperLostError from None

    def _helper_speaks_within(self, seconds: float) -> bool:
        """Returns early on being woken."""
        poll = select.poll()
        poll.register(self._woken, select.POLLIN)
        if self._helper:
            poll.register(self._helper.channel, select.POLLIN)
        ready = dict(poll.poll(None if seconds == math.inf else max(0, seconds) * 1000))
        if ready.pop(self._woken, None):
            os.read(self._woken, 4096)
        if self._is_superseded():
            raise _ChangedError
        return bool(ready)

    def _fail(self, reason: Unavailable) -> None:
        with self._changed:
            self._request = None
            self._publish({gpu.number: reason for gpu in self._served})
        self._plan_retry(passing=True)

    def _publish(self, offers: Mapping[int, tuple[Metric, ...] | Unavailable]) -> None:
        with self._changed:
            if not self._is_superseded():
                self._offers.update(offers)
            self._changed.notify_all()

    def _plan_retry(self, *, passing: bool) -> None:
        self._due_s = time.monotonic() + (self._pause_s if passing else _LASTING_RETRY_S)
        self._pause_s = min(2 * self._pause_s, LAST_RETRY_S)

    def _end_helper(self) -> str:
        helper, self._helper = self._helper, None
        if self._streaming:
            # Or the next helper's first reading would be taken to hold over the time between.
            self._quiet_until_s = time.monotonic() + BREAK_NS / SECOND
        offers = self.offers
        self._publish({n: _STARTING for n in self._streaming if isinstance(offers.get(n), tuple)})
        self._streaming = set()
        return helper.end() if helper else ""


def _explain_loss(ending: str, silent_s: float = 0) -> Unavailable:
    detail = "The counters are read by a helper process, which is started again after a pause."
    if silent_s:
        evidence = f"no answer for {silent_s:.0f} s"
        return Unavailable(Reason.FAILED, "the counters' helper hung", (evidence,), detail=detail)
    evidence = ending or "it ended without an answer"
    return Unavailable(Reason.FAILED, "the counters' helper crashed", (evidence,), detail=detail)
