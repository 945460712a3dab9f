"""The provider that holds NVML open, and reads all that it answers at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from weakref import WeakKeyDictionary

from glmon.model.clock import SECOND
from glmon.model.metrics import Burst, Metric, Unavailable
from glmon.providers.base import Checked, Readings
from glmon.providers.gpu import families
from glmon.providers.gpu.gauges import Gauge, GpuProvider
from glmon.providers.gpu.inventory import Card
from glmon.providers.gpu.nvidia import library
from glmon.providers.gpu.nvidia.device import NvidiaGpu
from glmon.providers.gpu.nvidia.power_buffer import Fetcher
from glmon.providers.machine import Machine

_BETWEEN_LOOKS_NS = 10 * SECOND

# While one GPU sleeps and another is read, NVML passes from each instance to the next, since
# starting it again would wake the sleeper.
_handed_on: WeakKeyDictionary[Machine, library.OpenNvml] = WeakKeyDictionary()


class Nvml(GpuProvider):
    name = "nvml"
    source = "NVML"
    checked = Checked.HARDWARE
    synthetic_only = "MIG, shared memory, and GPUs before Hopper"
    specs = (
        *families.LISTED,
        families.OCCUPANCY,
        families.MEMORY_BUSY,
        families.MEMORY_FREQUENCY,
        families.TEMPERATURE,
        families.FAN_DUTY,
        families.PCIE_RECEIVE,
        families.PCIE_TRANSMIT,
        *families.THROTTLES,
        families.MIG_BUSY,
        families.MIG_MEMORY_USED,
    )

    def discover(self) -> Iterator[Metric]:
        self._held = ExitStack()
        self._devices: dict[int, NvidiaGpu] = {}
        self._session: library.OpenNvml | None = None
        self._start_error: Exception | None = None
        if library.worth_starting(self.machine):
            try:
                self._start()
            except Exception as error:  # noqa: BLE001 - NVMLError may not have been importable.
                self._start_error = error
        if earlier := _handed_on.pop(self.machine, None):
            earlier.close()
        yield from super().discover()
        self._look_again_ns = self.machine.clock.now_ns() + SECOND // 2
        if self._devices:
            buffers = [device.power_buffer for device in self._devices.values()]
            self._held.callback(Fetcher(buffers).close)
        unseen = not self.machine.gpus.describe() and self.machine.root.exists(library.CONTROL_NODE)
        if self._start_error and unseen:
            evidence = f"/{library.CONTROL_NODE} exists"
            reason = library.explain_no_handle(self.machine, self._start_error, evidence)
            yield from (spec.metric(0, unavailable=reason) for spec in families.LISTED)

    def cards(self) -> Iterable[Card]:
        return library.nvidia_cards(self.machine)

    def gauges(self, card: Card) -> Iterable[Gauge]:
        try:
            if self._start_error:
                raise self._start_error
            session = self._session or self._start()  # It woke a moment ago.
            device = NvidiaGpu(self.machine, card, session.api, session.handle(card))
        except Exception as error:
            raise _UnreachableError(error) from error
        self._held.callback(device.close)
        self._devices[card.number] = device
        return device.gauges()

    def sample(self) -> Readings:
        readings = super().sample()
        self.lag_ns = max((device.lag_ns for device in self._devices.values()), default=0)
        if (now_ns := self.machine.clock.now_ns()) >= self._look_again_ns:
            self._look_again_ns = now_ns + _BETWEEN_LOOKS_NS
            awake = (self._devices.get(c.number) for c in self.cards() if not c.sleep.reason())
            self.outdated |= any(device.changed for device in awake if device)
        return readings

    def explain(self, error: Exception, card: Card) -> Unavailable:
        if isinstance(error, _UnreachableError):
            return library.explain_no_handle(self.machine, error.args[0], card.evidence)
        return library.explain_error(error, card.evidence)

    def bursts(self) -> Iterable[Burst]:
        return [burst for device in self._devices.values() for burst in device.power_buffer.take()]

    def close(self) -> None:
        with self._held:
            machine = self.machine
            if self._session and library.any_asleep(machine) and library.worth_starting(machine):
                _handed_on[machine] = library.OpenNvml(machine)

    def _start(self) -> library.OpenNvml:
        self._session = library.OpenNvml(self.machine)
        self._held.callback(self._session.close)
        self._session.identify()
        return self._session


class _UnreachableError(Exception):
    """NVML would not start, or gave no handle for a GPU. Its argument is the cause."""
