"""The providers of the GPUs' counters. They pass on what a helper process has read."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from glmon.model.metrics import Burst, Metric, Reason, Unavailable
from glmon.providers.base import Checked, Provider, Readings
from glmon.providers.gpu import families
from glmon.providers.gpu.inventory import Card
from glmon.providers.gpu.nvidia.library import CONTROL_NODE, nvidia_cards
from glmon.providers.gpu.unavailable import has_level_zero_counters
from glmon.providers.machine import Machine
from glmon.providers.sysroot import Sysroot

_SAVED = Unavailable(
    Reason.UNSUPPORTED,
    "cannot be read from saved files",
    detail="A GPU's counters are read from its running driver.",
)
_KEEPS_AWAKE = "reading the counters keeps the GPU awake"


class GpuCounters(Provider):
    """The sampler runs it once the helper has answered, and replaces it when the state changes."""

    #: Names the helper's library.
    vendor: ClassVar[str]
    #: Why they are off unless asked for.
    price: ClassVar[str]
    #: What can be had without them, with `{}` for the GPU's number.
    alternative: ClassVar[str] = ""

    @classmethod
    def cards(cls, machine: Machine) -> list[Card]:
        """Those whose counters are worth trying. Other providers explain the rest."""
        raise NotImplementedError

    @classmethod
    def may_need_root(cls, root: Sysroot) -> bool:
        """Whether its driver is here, and does not say that every user may profile."""
        raise NotImplementedError

    def is_capable(self, card: Card) -> bool:
        """Whether turning them on is known to be the remedy."""
        return True

    def annotated(self, metric: Metric) -> Metric:
        return metric

    def discover(self) -> Iterator[Metric]:
        self._cards = self.cards(self.machine)
        for card in self._cards:
            offer = self._offer(card)
            if isinstance(offer, Unavailable):
                offer = replace(offer, evidence=(*offer.evidence, card.evidence))
                # Those that are about to come get their columns in a CSV stream.
                specs = self.specs if offer.starting else families.INTERNALS
                listed = (*(s.metric(card.number) for s in specs), *card.offered.get(self.name, ()))
                yield from {m.id: replace(m, unavailable=offer) for m in listed}.values()
            elif offer:
                card.offered[self.name] = tuple(m for m in offer if not m.unavailable)
                yield from map(self.annotated, offer)

    def sample(self) -> Readings:
        readings: dict[str, float] = {}
        for card in self._cards:
            readings.update(means := self.machine.counters.means.get(card.number, {}))
            if (busy := means.get(families.BUSY.id_of(card.number))) is not None:
                card.sleep.note_busy(busy)
        return readings

    def bursts(self) -> Iterator[Burst]:
        for card in self._cards:
            yield from self.machine.counters.bursts.pop(card.number, ())

    def _offer(self, card: Card) -> tuple[Metric, ...] | Unavailable:
        state = self.machine.counters
        if state.wanted:
            return state.offers.get(card.number, ()) if self.machine.root.live else _SAVED
        if not self.is_capable(card):
            return ()
        return Unavailable(
            Reason.UNSUPPORTED,
            "needs --counters",
            remedy=f"Run glmon with --counters, or press C on its screen. {self.price}",
            detail="It takes the counters inside the GPU, which are read only on request."
            + self.alternative.format(card.number),
            needs_counters=True,
        )


class NvidiaCounters(GpuCounters):
    name = "nvidia-counters"
    vendor = "nvidia"
    source = "CUPTI"
    price = "That locks out other profilers, such as Nsight Compute, and takes about 300 MiB."
    alternative = " From Hopper on, gpu.{}.memory_bandwidth gives reads and writes together."
    checked = Checked.HARDWARE
    synthetic_only = "GPUs other than Hopper, several GPUs, and profiling for root only"
    specs = (
        *families.INTERNALS,
        families.ISSUE_ACTIVE,
        families.TENSOR_ACTIVE,
        families.FP64_ACTIVE,
        families.INTEGER_ACTIVE,
        families.L1_ACTIVE,
        families.L2_BANDWIDTH,
    )

    @classmethod
    def cards(cls, machine: Machine) -> list[Card]:
        capable = machine.counters.capable
        return [card for card in nvidia_cards(machine) if capable.get(card.number, True)]

    @classmethod
    def may_need_root(cls, root: Sysroot) -> bool:
        if (parameters := root.text("proc/driver/nvidia/params")) is None:
            return root.exists(CONTROL_NODE)
        return "RmProfilingAdminOnly: 0" not in parameters.splitlines()

    def is_capable(self, card: Card) -> bool:
        return card.number in self.machine.counters.capable

    def annotated(self, metric: Metric) -> Metric:
        return replace(metric, note="; ".join(filter(None, (metric.note, _KEEPS_AWAKE))))


class IntelCounters(GpuCounters):
    name = "intel-counters"
    vendor = "intel"
    source = "Level Zero"
    price = "That locks out other profilers, such as VTune, and keeps the GPU awake."
    synthetic_only = "All of it: not checked on hardware"
    specs = (*families.INTERNALS, families.BUSY)

    @classmethod
    def cards(cls, machine: Machine) -> list[Card]:
        return [card for card in machine.gpus.cards if has_level_zero_counters(machine, card)]

    @classmethod
    def may_need_root(cls, root: Sysroot) -> bool:
        switches = ("i915/perf_stream_paranoid", "xe/observation_paranoid")
        return any(root.number(f"proc/sys/dev/{switch}") for switch in switches)
