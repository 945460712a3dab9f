"""Bounded levels of detail: batches go in, and any window of time comes out."""

from glmon.history.live import History

__all__ = ["History"]
