"""RAPL through /sys/class/powercap."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from glmon.model.clock import SECOND
from glmon.model.metrics import Metric, Reason, Unavailable
from glmon.providers.base import Checked, Provider, Reading, Readings
from glmon.providers.machine import Machine
from glmon.providers.power.absence import missing_domains
from glmon.providers.power.domains import POWERCAP, SPECS, domain_metric
from glmon.providers.rates import Rate, total
from glmon.providers.reasons import describe_error, unreadable

# The second is another view of the same packages, used only for what the first lacks.
_CONTROL_TYPES = ("intel-rapl", "intel-rapl-mmio")
_ZONE_NAME = re.compile(r"([a-z]+)(?:-(\d+))?(?:-die-\d+)?")
# A counter that went down and would mean more than this has restarted, not wrapped.
_MOST_WATTS = 2000
# The longest pause that cannot hide a second wrap is reckoned at this draw.
_SUSTAINED_WATTS = 1000
_KEEP_UP_NS, _LEAST_SAFE_NS = 10 * SECOND, 2 * SECOND


class Powercap(Provider):
    name = "powercap"
    source = "RAPL (powercap)"
    specs = SPECS
    checked = Checked.CAPTURED
    synthetic_only = "dies, wraps and dropped domains"
    watches = (POWERCAP,)

    def discover(self) -> Iterator[Metric]:
        # A package of several dies has a zone for each.
        self._zones: dict[str, list[_Zone]] = {}
        for control_type in _CONTROL_TYPES:
            earlier = set(self._zones)
            for folder, metric in self._find_zones(control_type):
                if metric.id not in self._zones:
                    yield metric
                if metric.id not in earlier:
                    self._zones.setdefault(metric.id, []).append(_Zone(self.machine, folder))
        pauses_ns = (zone.longest_pause_ns for zones in self._zones.values() for zone in zones)
        self.keep_up_ns = min(pauses_ns, default=0)
        yield from missing_domains(self.machine, self._zones)

    def sample(self) -> Readings:
        return {metric_id: self._read(zones) for metric_id, zones in self._zones.items()}

    def keep_up(self) -> None:
        for zones in self._zones.values():
            for zone in zones:
                with suppress(OSError):
                    zone.rate.follow(zone.energy.number(), self.machine.clock.now_ns())

    def _find_zones(self, control_type: str) -> Iterator[tuple[str, Metric]]:
        """By name: a zone's index says nothing of its socket, and intel-rapl:1 is often psys."""
        root = self.machine.root
        packages: dict[str, int] = {}
        for zone in root.names(POWERCAP, f"{control_type}:*"):
            match = _ZONE_NAME.fullmatch(root.text(f"{POWERCAP}/{zone}/name") or "")
            if match:
                index = zone.split(":")[1]
                package = packages.setdefault(index, int(match[2] or 0))
                if metric := domain_metric(self.machine, match[1], package):
                    yield f"{POWERCAP}/{zone}", metric

    def _read(self, zones: list[_Zone]) -> Reading:
        try:
            first, *others = zones
            now_ns = self.machine.clock.now_ns()
            before, *counts = (zone.energy.number() for zone in zones)
            after = first.energy.number() if others else before
        except PermissionError as error:
            return Unavailable(
                Reason.PERMISSION,
                "permission denied; needs --sudo",
                (describe_error(error),),
                "Run glmon with --sudo, or until the next boot let every user read it: "
                f"sudo chmod a+r /{POWERCAP}/*/energy_uj",
                "The energy counter exists, but Linux lets only root read it, because power "
                "readings can leak secrets (CVE-2020-8694).",
                needs_sudo=True,
            )
        except OSError as error:
            return unreadable(error)
        watts = [first.rate.update(before, now_ns)]
        for zone, count in zip(others, counts):
            own = zone.rate.update(count, now_ns)
            # Kernels before 6.12 list AMD's one counter for each die. A second view of a counter
            # always lies between two reads of it, which another counter does at most by chance.
            was_twin, zone.is_twin = zone.is_twin, _lies_between(before, count, after)
            if not (was_twin and zone.is_twin):
                watts.append(own)
        return total(watts)


class _Zone:
    def __init__(self, machine: Machine, folder: str) -> None:
        range_uj = machine.root.number(f"{folder}/max_energy_range_uj")
        safe_ns = range_uj / 1e6 / _SUSTAINED_WATTS * SECOND if range_uj else float("inf")
        safe_ns = max(safe_ns, _LEAST_SAFE_NS)
        self.longest_pause_ns = round(min(_KEEP_UP_NS, safe_ns / 3))
        self.rate = Rate(
            1e-6,
            wraps_at=range_uj,
            fastest=_MOST_WATTS,
            longest_gap_ns=safe_ns,
        )
        self.energy = machine.root.file(f"{folder}/energy_uj")
        self.is_twin = False


def _lies_between(before: int | None, count: int | None, after: int | None) -> bool:
    if before is None or count is None or after is None:
        return False
    has_wrapped = after < before
    return not after < count < before if has_wrapped else before <= count <= after
