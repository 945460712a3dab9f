"""Total memory bandwidth from resctrl, which needs no privilege once it is mounted."""

from __future__ import annotations

from collections.abc import Iterator

from glmon.model.metrics import Metric, Reason, Unavailable
from glmon.providers.base import Provider, Readings
from glmon.providers.memory.controller import BANDWIDTH
from glmon.providers.rates import Rate, total
from glmon.providers.reasons import unreadable

_RESCTRL = "sys/fs/resctrl"


class Resctrl(Provider):
    name = "resctrl"
    source = "resctrl"
    specs = (BANDWIDTH,)
    watches = (_RESCTRL,)

    def discover(self) -> Iterator[Metric]:
        root = self.machine.root
        # Each control group counts its own tasks, those of its monitoring groups included.
        groups = [_RESCTRL, *(f"{_RESCTRL}/{name}" for name in root.names(_RESCTRL))]
        self._counters = [
            (root.file(path), Rate())
            for group in groups
            for cache in root.names(f"{group}/mon_data", "mon_L3_*")
            if root.exists(path := f"{group}/mon_data/{cache}/mbm_total_bytes")
        ]
        if self._counters:
            yield BANDWIDTH.metric(note="the CPUs' traffic only, not devices'")
        elif "cqm_mbm_total" in self.machine.cpu.flags and root.exists(_RESCTRL):
            reason = Unavailable(
                Reason.DRIVER,
                "resctrl is not mounted",
                ("the CPU has the flag cqm_mbm_total", f"/{_RESCTRL} has no counters"),
                f"sudo mount -t resctrl resctrl /{_RESCTRL}",
            )
            yield BANDWIDTH.metric(unavailable=reason)

    def sample(self) -> Readings:
        now_ns = self.machine.clock.now_ns()
        try:
            # A file may say "Unavailable" or "Error" for a moment, which makes a gap.
            rates = [rate.update(file.number(), now_ns) for file, rate in self._counters]
        except OSError as error:
            return {BANDWIDTH.id: unreadable(error)}
        return {BANDWIDTH.id: total(rates)}
