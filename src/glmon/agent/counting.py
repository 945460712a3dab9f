"""The sampler's side of `--counters`: which GPUs are read, and what has come for each sample."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from operator import add
from typing import TYPE_CHECKING

from glmon.model.batch import Settings
from glmon.model.metrics import Burst, Metric, Unavailable
from glmon.providers.gpu import families
from glmon.providers.gpu.counters.providers import GpuCounters
from glmon.providers.gpu.counters.state import LEAST_COVERED, STARTER_KEY
from glmon.providers.gpu.inventory import Card
from glmon.providers.machine import Machine

if TYPE_CHECKING:
    from glmon.agent.counter_keeper import HelperKeeper
    from glmon.providers.gpu.counters.messages import IntervalRead

#: The most that a helper can delay a sample, and then only once.
ANSWER_PATIENCE_S = 1.0


class Counting:
    """Keeps the machine's `counters` up to date. Other threads may `switch` it."""

    def __init__(
        self, machine: Machine, kinds: Sequence[type[GpuCounters]], settings: Settings
    ) -> None:
        """`settings` are those that the agent started with."""
        self._machine, self._settings = machine, settings
        self._kinds = kinds if machine.root.live else ()
        self._lock = threading.Lock()
        self._wanted = False
        self._keepers: dict[str, HelperKeeper] = {}
        self._asleep: dict[int, Unavailable] = {}
        self._asked: list[HelperKeeper] = []
        self._offset_ns = 0
        #: The sample so far, and on the boot clock the part of it that was last asked for.
        self._sample_ns = self._part_ns = (0, 0)
        #: By GPU and its metrics: the time that has been read, and each one's integral over it.
        self._sums: dict[tuple[int, tuple[str, ...]], tuple[int, list[float]]] = {}
        self._basis: object = None

    @property
    def is_wanted(self) -> bool:
        return self._wanted

    @property
    def is_under_way(self) -> bool:
        offers = (o for keeper in list(self._keepers.values()) for o in keeper.offers.values())
        return any(isinstance(offer, tuple) or offer.starting for offer in offers)

    def switch(self, wanted: bool) -> None:
        """Takes effect at once, however far off the next sample is."""
        with self._lock:
            self._wanted = wanted
            self._choose_gpus()

    def wait_until_started(self, patience_s: float) -> None:
        """Until each GPU's counters run, or have failed."""
        deadline_s = time.monotonic() + patience_s
        for keeper in list(self._keepers.values()):
            keeper.wait_until_started(deadline_s - time.monotonic())

    def ask(self, start_ns: int, end_ns: int) -> None:
        """For the sample that began at `start_ns`, as far as `end_ns`. It may be asked again.

        The helpers work while the providers are read.
        """
        if start_ns != self._sample_ns[0]:
            self._sample_ns, self._sums = (start_ns, start_ns), {}
        self._offset_ns = offset_ns = self._machine.clock.offset_ns
        self._part_ns = self._sample_ns[1] - offset_ns, end_ns - offset_ns
        self._sample_ns = start_ns, end_ns
        with self._lock:
            self._choose_gpus()
            self._asked = [each for each in self._keepers.values() if each.ask(*self._part_ns)]

    def collect(self) -> bool:
        """Waits for the answers. Returns whether the providers are to be discovered anew."""
        state, deadline_s = self._machine.counters, time.monotonic() + ANSWER_PATIENCE_S
        state.bursts = {}
        for keeper in list(self._keepers.values()):
            patience_s = deadline_s - time.monotonic() if keeper in self._asked else 0
            for answer in keeper.take_answers(patience_s):
                self._take_in(answer)
        least_ns = LEAST_COVERED * (self._sample_ns[1] - self._sample_ns[0])
        state.means = {
            number: {key: integral / read_ns for key, integral in zip(metric_ids, integrals)}
            for (number, metric_ids), (read_ns, integrals) in self._sums.items()
            if read_ns >= least_ns
        }
        with self._lock:
            state.wanted, state.offers = self._wanted, dict(self._asleep)
            for keeper in self._keepers.values():
                state.offers.update({n: self._after_sudo(o) for n, o in keeper.offers.items()})
            self._note_held_awake(state.offers)
        before, self._basis = self._basis, (state.wanted, state.offers, dict(state.capable))
        return before != self._basis

    def close(self) -> None:
        self.switch(False)
        with self._lock:
            keepers, self._keepers, self._kinds = self._keepers, {}, ()
        for keeper in keepers.values():
            keeper.close()

    def _choose_gpus(self) -> None:
        self._asleep = {}
        for kind in self._kinds:
            awake: list[Card] = []
            for card in kind.cards(self._machine) if self._wanted else ():
                if dormant := card.sleep.reason():
                    self._asleep[card.number] = dormant
                else:
                    awake.append(card)
            if awake and kind.vendor not in self._keepers:
                from glmon.agent.counter_keeper import HelperKeeper

                starter = self._machine.root.root_descriptors.get(STARTER_KEY)
                self._keepers[kind.vendor] = HelperKeeper(kind.vendor, self._settings, starter)
            if keeper := self._keepers.get(kind.vendor):
                keeper.want([card.gpu for card in awake])
        if self._keepers:
            self._note_held_awake(
                {n: o for k in self._keepers.values() for n, o in k.offers.items()}
            )

    def _note_held_awake(self, offers: dict[int, tuple[Metric, ...] | Unavailable]) -> None:
        for card in self._machine.gpus.cards:
            offer = offers.get(card.number, ())
            if isinstance(offer, Unavailable):
                card.held_awake = offer.starting
            else:
                # Intel's Sysman gives memory traffic alone, and needs no stream.
                wanted = families.EU_ACTIVE.id_of(card.number)
                card.held_awake = any(m.id == wanted and not m.unavailable for m in offer)

    def _take_in(self, answer: IntervalRead) -> None:
        state, (start_ns, end_ns) = self._machine.counters, self._part_ns
        for number, counted in answer.counted.items():
            # A late answer's means belong to a sample that has gone.
            if answer.end_ns == end_ns and counted.means:
                key, length_ns = (number, counted.metric_ids), end_ns - start_ns
                read_ns, before = self._sums.get(key, (0, [0.0] * len(counted.means)))
                integrals = [old + mean * length_ns for old, mean in zip(before, counted.means)]
                self._sums[key] = read_ns + length_ns, integrals
            times_ns = tuple(map(add, counted.times_ns, repeat(self._offset_ns)))
            state.bursts.setdefault(number, []).extend(
                Burst(metric_id, times_ns, tuple(values))
                for metric_id, values in zip(counted.metric_ids, counted.values)
            )

    def _after_sudo(
        self, offer: tuple[Metric, ...] | Unavailable
    ) -> tuple[Metric, ...] | Unavailable:
        """For counters that were turned on only after `--sudo` had done its work."""
        machine, settings = self._machine, self._settings
        maybe_later = settings.restarted or not settings.counters
        no_starter = machine.sudo_worked and STARTER_KEY not in machine.root.root_descriptors
        too_late = maybe_later and no_starter
        if not (too_late and isinstance(offer, Unavailable) and offer.needs_sudo):
            return offer
        return replace(
            offer,
            summary="needs --sudo and --counters from the start",
            remedy="Start glmon again, with both --sudo and --counters.",
            needs_sudo=False,
        )
