"""GPUs of other drivers, such as nouveau and those in Arm chips: hwmon and devfreq."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from glmon.providers.gpu import families
from glmon.providers.gpu.gauges import Gauge, GpuProvider, file_gauge, not_from_driver
from glmon.providers.gpu.inventory import Card
from glmon.providers.gpu.sensors import SENSOR_SPECS, sensor_gauges

_READ_ELSEWHERE = ("i915", "xe", "amdgpu", "radeon", "nvidia")


class OtherGpus(GpuProvider):
    name = "other-gpus"
    source = "hwmon and devfreq"
    specs = (families.FREQUENCY, *SENSOR_SPECS)

    def cards(self) -> Iterable[Card]:
        cards = self.machine.gpus.cards
        return [card for card in cards if card.drm_card and card.gpu.driver not in _READ_ELSEWHERE]

    def gauges(self, card: Card) -> Iterator[Gauge]:
        root = self.machine.root
        yield from sensor_gauges(self.machine, card)
        for name in root.names(f"{card.device}/devfreq"):
            folder = f"{card.device}/devfreq/{name}"
            top = root.number(f"{folder}/max_freq")
            metric = families.FREQUENCY.metric(card.number, source="devfreq", maximum=top)
            yield file_gauge(metric, root.file(f"{folder}/cur_freq"))
        for spec in families.BASICS:
            yield not_from_driver(self.machine, card, spec, "hwmon or devfreq file for it")
