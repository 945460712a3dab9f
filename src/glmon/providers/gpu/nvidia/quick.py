"""The provider that holds NVML open, and reads all that it answers at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from weakref import WeakKeyDictionary

from glmon.model.metrics import Burst, Metric, Unavailable
from glmon.providers.base import Checked
from glmon.providers.gpu import families
from glmon.providers.gpu.gauges import Gauge, GpuProvider
from glmon.providers.gpu.inventory import Card
from glmon.providers.gpu.nvidia import library
from glmon.providers.gpu.nvidia.device import Device
from glmon.providers.gpu.nvidia.power_buffer import Fetcher, PowerBuffer
from glmon.providers.machine import Machine

# While one GPU sleeps and another is read, NVML passes from each instance to the next, since
# starting it again would wake the sleeper.
_handed_on: WeakKeyDictionary[Machine, library.Session] = WeakKeyDictionary()


class Nvml(GpuProvider):
    name = "nvml"
    source = "NVML"
    checked = Checked.HARDWARE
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
    )

    def discover(self) -> Iterator[Metric]:
        self._held = ExitStack()
        self._buffers: list[PowerBuffer] = []
        self._session: library.Session | None = None
        self._start_error: Exception | None = None
        if library.worth_starting(self.machine):
            try:
                self._start()
            except Exception as error:  # noqa: BLE001 - NVMLError may not have been importable.
                self._start_error = error
        if earlier := _handed_on.pop(self.machine, None):
            earlier.close()
        yield from super().discover()
        if self._buffers:
            self._held.callback(Fetcher(self._buffers).close)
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
            device = Device(self.machine, card, session.api, session.handle(card))
        except Exception as error:
            raise _UnreachableError(error) from error
        self._held.callback(device.close)
        self._buffers.append(device.power_buffer)
        return device.gauges()

    def explain(self, error: Exception, card: Card) -> Unavailable:
        if isinstance(error, _UnreachableError):
            return library.explain_no_handle(self.machine, error.args[0], card.evidence)
        return library.explain_error(error, card.evidence)

    def bursts(self) -> Iterable[Burst]:
        return [burst for buffer in self._buffers for burst in buffer.take()]

    def close(self) -> None:
        with self._held:
            machine = self.machine
            if self._session and library.any_asleep(machine) and library.worth_starting(machine):
                _handed_on[machine] = library.Session(machine)

    def _start(self) -> library.Session:
        self._session = library.Session(self.machine)
        self._held.callback(self._session.close)
        self._session.identify()
        return self._session


class _UnreachableError(Exception):
    """NVML would not start, or gave no handle for a GPU. Its argument is the cause."""
