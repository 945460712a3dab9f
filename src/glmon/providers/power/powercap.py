"""RAPL through /sys/class/powercap, and why a machine has none."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from glmon.model.clock import SECOND
from glmon.model.metrics import Metric, Reason, Unavailable
from glmon.providers.base import Checked, Provider, Reading, Readings
from glmon.providers.power.domains import GPU, PACKAGE, SPECS, domain_metric, integrated_gpu
from glmon.providers.rates import Rate, total
from glmon.providers.reasons import describe_error, unreadable
from glmon.providers.sysroot import File

POWERCAP = "sys/class/powercap"

# The second is another view of the same packages, used only for what the first lacks.
_CONTROL_TYPES = ("intel-rapl", "intel-rapl-mmio")
_ZONE_NAME = re.compile(r"([a-z]+)(?:-(\d+))?(?:-die-\d+)?")
# A counter that went down and would mean more than this has restarted, not wrapped.
_MOST_WATTS = 2000
# The longest pause that cannot hide a second wrap is reckoned at this draw.
_SUSTAINED_WATTS = 250
_SHORTEST_WRAP_S = 120
_BEFORE_RAPL = ("Core 2", "Nehalem", "Westmere")
_ZEN_FAMILY = 0x17


class _Zone(NamedTuple):
    energy: File
    rate: Rate


class Powercap(Provider):
    name = "powercap"
    source = "RAPL (powercap)"
    specs = SPECS
    checked = Checked.CAPTURED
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
                    self._zones.setdefault(metric.id, []).append(self._open(folder))
        if not self._zones:
            reason = self._explain_absence()
            yield PACKAGE.metric(0, unavailable=reason)
            if (number := integrated_gpu(self.machine)) is not None:
                yield GPU.metric(number, unavailable=reason)

    def sample(self) -> Readings:
        return {key: total(map(self._read, zones)) for key, zones in self._zones.items()}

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

    def _open(self, folder: str) -> _Zone:
        range_uj = self.machine.root.number(f"{folder}/max_energy_range_uj")
        safe_s = (
            max(_SHORTEST_WRAP_S, range_uj / 1e6 / _SUSTAINED_WATTS) if range_uj else float("inf")
        )
        rate = Rate(1e-6, wraps_at=range_uj, fastest=_MOST_WATTS, longest_gap_ns=safe_s * SECOND)
        return _Zone(self.machine.root.file(f"{folder}/energy_uj"), rate)

    def _read(self, zone: _Zone) -> Reading:
        try:
            return zone.rate.update(zone.energy.number(), self.machine.clock.now_ns())
        except PermissionError as error:
            return Unavailable(
                Reason.PERMISSION,
                "permission denied; needs --sudo",
                (describe_error(error),),
                "Run glmon with --sudo, or until the next boot let every user read it: "
                f"sudo chmod a+r /{POWERCAP}/*/energy_uj",
                "The energy counter exists, but Linux lets only root read it, because power "
                "readings can leak secrets (CVE-2020-8694).",
            )
        except OSError as error:
            return unreadable(error)

    def _explain_absence(self) -> Unavailable:
        machine, cpu = self.machine, self.machine.cpu
        evidence = f"no RAPL zone can be read under /{POWERCAP}"
        if hidden := machine.hidden_by_hypervisor(evidence):
            return hidden
        if machine.container and machine.root.names(POWERCAP, "intel-rapl:*"):
            return Unavailable(
                Reason.VIRTUAL,
                "hidden from this container",
                (f"the zones listed under /{POWERCAP} are masked", *machine.container.evidence),
                "Run glmon on the host, or unmask /sys/devices/virtual/powercap for the container.",
            )
        has_rapl = (cpu.intel and cpu.generation not in _BEFORE_RAPL) or (
            cpu.amd and (cpu.family or 0) >= _ZEN_FAMILY
        )
        if cpu.known and not has_rapl:
            return Unavailable(
                Reason.HARDWARE,
                "this CPU has no energy counter",
                (evidence, cpu.evidence),
                detail="Package power comes from RAPL, which Intel CPUs have from Sandy Bridge on "
                "and AMD's from Zen on.",
            )
        if machine.root.exists("sys/module/intel_rapl_msr"):
            return Unavailable(
                Reason.DRIVER,
                "the RAPL driver does not know this CPU",
                (evidence, "intel_rapl_msr is loaded", cpu.evidence),
                detail="The RAPL driver is loaded but found no counter. A newer kernel may.",
            )
        return Unavailable(
            Reason.DRIVER,
            "the RAPL driver is not loaded",
            (evidence, cpu.evidence),
            "Load it: sudo modprobe intel_rapl_msr" if has_rapl else None,
        )
