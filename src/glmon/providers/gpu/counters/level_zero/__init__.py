"""The counters of Intel's GPUs, through Level Zero, whose driver holds the register tables."""
