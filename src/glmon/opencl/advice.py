"""What to install. Each is one line, since the screen shows it as one."""

NO_DRIVER = (
    "no OpenCL device: install your GPU's OpenCL driver, or one for the CPU with "
    "'apt install pocl-opencl-icd' or 'pip install \"pyopencl[pocl]\"'"
)
NO_LINKER = (
    "the embedded OpenCL device needs a linker and the C library's development files: "
    "'apt install gcc libc6-dev'"
)
