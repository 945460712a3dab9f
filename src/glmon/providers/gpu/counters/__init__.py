"""The counters inside a GPU, which `--counters` reads through a helper process."""
