"""The running monitor: batches go into history and recordings, and a program is run traced."""
