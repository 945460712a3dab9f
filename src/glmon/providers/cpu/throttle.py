"""How often Intel CPUs slowed themselves down for heat."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from glmon.model.metrics import Metric, Unit
from glmon.providers.base import Checked, Provider, Reading, Readings, Spec
from glmon.providers.cpu.identity import CPUS, package_of
from glmon.providers.rates import Rate, total
from glmon.providers.reasons import unreadable
from glmon.providers.sysroot import File

CORE_EVENTS = Spec(
    "cpu.core_throttle_events",
    Unit.EVENTS_PER_SECOND,
    "Core throttling",
    "Times that a core passed its temperature limit, over all cores.",
)
PACKAGE_EVENTS = Spec(
    "cpu.package_throttle_events",
    Unit.EVENTS_PER_SECOND,
    "Package throttling",
    "Times that a package passed its temperature limit, over all packages.",
)


class Throttling(Provider):
    name = "throttle"
    source = "thermal_throttle"
    specs = (CORE_EVENTS, PACKAGE_EVENTS)
    checked = Checked.CAPTURED

    def discover(self) -> Iterator[Metric]:
        root = self.machine.root
        # Every thread of a core repeats the core's count, and every CPU its package's.
        cores: dict[tuple[int, int], str] = {}
        for cpu in self.machine.cpu.online:
            folder = f"{CPUS}/cpu{cpu}"
            if root.exists(f"{folder}/thermal_throttle/core_throttle_count"):
                core = root.number(f"{folder}/topology/core_id")
                place = package_of(root, cpu), cpu if core is None else core
                cores.setdefault(place, f"{folder}/thermal_throttle")
        packages: dict[int, list[File]] = {}
        for (package, _), folder in cores.items():
            if root.exists(path := f"{folder}/package_throttle_count"):
                packages.setdefault(package, []).append(root.file(path))
        groups = {
            CORE_EVENTS: [
                [root.file(f"{folder}/core_throttle_count")] for folder in cores.values()
            ],
            PACKAGE_EVENTS: list(packages.values()),
        }
        self._counts = {spec.id: [(f, Rate()) for f in files] for spec, files in groups.items()}
        yield from (spec.metric() for spec, files in groups.items() if files)

    def sample(self) -> Readings:
        now_ns = self.machine.clock.now_ns()
        readings: dict[str, Reading] = {}
        for metric_id, counts in self._counts.items():
            try:
                readings[metric_id] = total(rate.update(_highest(f), now_ns) for f, rate in counts)
            except OSError as error:
                readings[metric_id] = unreadable(error)
        return readings


def _highest(copies: Sequence[File]) -> int | None:
    """Copies of one count can differ a little."""
    counts = [count for file in copies if (count := file.number()) is not None]
    return max(counts) if len(counts) == len(copies) else None
