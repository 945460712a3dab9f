"""The OpenCL inventory and the built-in probe.

A driver may abort or hang its process, so pyopencl is imported only by modules that run as
subprocesses, and by what they import. This file must therefore stay empty.
"""
