"""What is known of the GPUs' counters. The agent writes it, and their providers read it."""

from __future__ import annotations

from dataclasses import dataclass, field

from glmon.model.metrics import Burst, Metric, Unavailable

#: With less of it read, an interval has no mean. Its fine readings tell of the part that was.
LEAST_COVERED = 0.99
#: Of the socket of root's starter, among the descriptors that `--sudo` opened.
STARTER_KEY = "counters' starter"


@dataclass
class CounterState:
    """GPUs are given by their numbers."""

    wanted: bool = False
    #: For each of NVIDIA's GPUs of which NVML can tell, whether its counters can be sampled.
    capable: dict[int, bool] = field(default_factory=dict)
    #: While they are wanted: what each GPU's stream gives, or why it has none.
    offers: dict[int, tuple[Metric, ...] | Unavailable] = field(default_factory=dict)
    #: Over the interval that has just ended.
    means: dict[int, dict[str, float]] = field(default_factory=dict)
    bursts: dict[int, list[Burst]] = field(default_factory=dict)
