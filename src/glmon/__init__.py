"""A live monitor that draws OpenCL kernels over CPU, GPU, power and memory charts."""

__version__ = "0.1.0"
