"""Tracing OpenCL programs: the layer that goes inside them, and the reader of what it writes."""
