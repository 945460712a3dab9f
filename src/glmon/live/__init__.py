"""The running monitor: batches go into history and recordings."""
