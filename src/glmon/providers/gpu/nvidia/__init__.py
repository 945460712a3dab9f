"""NVIDIA's GPUs, through NVML and the nvidia-ml-py package."""
