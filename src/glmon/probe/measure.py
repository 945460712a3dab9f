"""The subprocess behind `glmon probe`. It names each step, and then sends its result."""

from __future__ import annotations

from collections.abc import Iterator

from glmon.probe import devices, rates
from glmon.probe.bench import MEBIBYTE, Bench
from glmon.probe.child import Message, serve
from glmon.probe.stamps import ClockCheck
from glmon.probe.sweep import sweep


def measure(task: str, wanted: str = "") -> Iterator[Message]:
    with devices.driver_errors():
        if task == "list":
            yield {"devices": [candidate.facts for candidate in devices.candidates()]}
            return
        chosen = devices.choose(wanted)
        yield {"device": chosen.facts}
        yield {"step": "build"}
        bench = Bench(chosen.device, 1024 * MEBIBYTE)
        clock = ClockCheck(bench)
        for section, measurement in (
            ("launch", rates.launch_latency),
            ("transfer", rates.transfer),
            ("memory", rates.memory),
            ("compute", rates.compute),
            ("sweep", sweep),
        ):
            yield {"step": section}
            yield {section: measurement(bench)}
        yield {"step": "clock"}
        yield {"clock": clock.result()}


if __name__ == "__main__":
    serve(measure)
