"""Samples and events in other programs' formats: Perfetto, CSV, JSON Lines and Prometheus."""
