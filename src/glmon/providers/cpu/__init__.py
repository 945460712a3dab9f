"""Load, clocks, stalls, throttling and counters of the CPUs."""
