"""The process that samples a machine and reads its traced programs."""
