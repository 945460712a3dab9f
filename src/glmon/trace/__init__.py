"""Tracing programs: the tracers that go inside them, and the reader of what those write."""
