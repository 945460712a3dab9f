"""Which piece of hardware each queue runs on, and which metrics measure it."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

from glmon.model.events import Device, Queue
from glmon.model.frozen import frozen
from glmon.model.metrics import Metric
from glmon.model.platform import Gpu, Platform
from glmon.model.timeline import HostState

CPU = "cpu"
_UNKNOWN_DEVICE = Device("an unknown device")


@frozen
class Meter:
    """The metrics whose sum is one quantity of a device, or why there are none."""

    metric_ids: tuple[str, ...] = ()
    maximum: float | None = None
    missing: str = ""


@frozen
class Hardware:
    """One CPU or GPU, however many APIs and platforms list it."""

    device: Device
    queues: frozenset[int]
    #: What its metrics' ids start with: "cpu" or "gpu.1". None if it matches nothing on the host.
    prefix: str | None
    power: Meter
    bandwidth: Meter
    reads: Meter
    writes: Meter
    #: Of a GPU: its clock at its fastest.
    top_hertz: float | None = None


def hardware_of(
    queues: Mapping[int, Queue], state: HostState, measured: Collection[str]
) -> list[Hardware]:
    """Every queue belongs to one of these. `measured` holds the ids that ever had a value."""
    platform = state.platform or Platform("")
    groups: dict[str, tuple[Device, Gpu | None, set[int]]] = {}
    for queue in queues.values():
        if device := queue.device:
            gpu = device.gpu_in(platform)
            key = CPU if device.is_cpu else repr(gpu or device)
            groups.setdefault(key, (device, gpu, set()))[2].add(queue.id)
    # A forgotten queue can only have run on the one device, where there is just one.
    if len(groups) != 1:
        groups[""] = (_UNKNOWN_DEVICE, None, set())
    *_, (_, _, last_queues) = groups.values()
    last_queues.update(queue.id for queue in queues.values() if not queue.device)
    return [
        _hardware(device, gpu, frozenset(ids), state.catalogue, measured)
        for device, gpu, ids in groups.values()
    ]


def _hardware(
    device: Device,
    gpu: Gpu | None,
    queues: frozenset[int],
    catalogue: Mapping[str, Metric],
    measured: Collection[str],
) -> Hardware:
    def gauge(quantity: str, *choices: Sequence[str]) -> Meter:
        for ids in choices:
            if all(metric_id in measured for metric_id in ids):
                limits = [m.maximum for i in ids if (m := catalogue.get(i)) and m.maximum]
                # Sockets' limits add up; reads and writes share one bus.
                combine = sum if quantity == "power" else max
                return Meter(tuple(ids), combine(limits) if len(limits) == len(ids) else None)
        metric = catalogue.get(choices[0][0])
        if metric and metric.unavailable:
            return Meter(missing=f"{metric.label}: {metric.unavailable.summary}")
        return Meter(missing=f"no {quantity} reading was taken")

    if device.is_cpu:
        packages = sorted(i for i in measured if re.fullmatch(r"power\.package\.\d+", i))
        power = gauge("power", packages or ["power.package.0"])
        bandwidth = gauge("bandwidth", ["memory.read", "memory.write"])
        reads, writes = (gauge(f"memory {way}", [f"memory.{way}"]) for way in ("read", "write"))
        return Hardware(device, queues, CPU, power, bandwidth, reads, writes)
    if gpu is None:
        unmatched = Meter(missing="the device matches none of this host's GPUs")
        return Hardware(device, queues, None, unmatched, unmatched, unmatched, unmatched)
    prefix = f"gpu.{gpu.number}"
    choices = [[f"{prefix}.memory_bandwidth"], [f"{prefix}.memory_read", f"{prefix}.memory_write"]]
    if gpu.integrated:
        choices.append(["memory.gpu_requests"])
    power = gauge("power", [f"{prefix}.power"])
    reads, writes = (
        gauge(f"memory {way}", [f"{prefix}.memory_{way}"]) for way in ("read", "write")
    )
    bandwidth, clock = gauge("bandwidth", *choices), catalogue.get(f"{prefix}.frequency")
    return Hardware(
        device, queues, prefix, power, bandwidth, reads, writes, clock.maximum if clock else None
    )
