"""GPUs: finding them, reading them, and saying why a figure is missing."""
