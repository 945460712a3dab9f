"""NVIDIA's counters, through the PM sampling of its profiling library, CUPTI."""
