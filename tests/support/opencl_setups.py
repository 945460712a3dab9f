"""Machines with other OpenCL set-ups than this one's, made from the real loader and PoCL."""

import os
import subprocess
from pathlib import Path

from tests.support.tools import REPOSITORY, require

POCL = Path("/etc/OpenCL/vendors/pocl.icd").read_text().strip()


def with_drivers(folder, **libraries):
    """An environment whose only drivers are these, each in an .icd file named after its key."""
    vendors = folder / "vendors"
    vendors.mkdir()
    for name, library in libraries.items():
        (vendors / f"{name}.icd").write_text(f"{library}\n")
    environ = {name: value for name, value in os.environ.items() if name != "OCL_ICD_FILENAMES"}
    return environ | {"OCL_ICD_VENDORS": f"{vendors}/"}


def bad_driver(folder, fault):
    """`fault` is one of those in bad_driver.c."""
    return _library(folder / f"lib{fault}.so", "bad_driver.c", f"-DFAULT={fault}")


def with_meddling(folder, way):
    """An environment in which PoCL misbehaves in one of the ways in meddling_layer.c."""
    layers = folder / "layers"
    layers.mkdir()
    # As a system layer it lies under any that OPENCL_LAYERS names, where a driver would.
    library = _library(folder / "libmeddling.so", "meddling_layer.c")
    (layers / "meddling.lay").write_text(f"{library}\n")
    return with_drivers(folder, pocl=POCL) | {"OPENCL_LAYER_PATH": str(layers), "MEDDLE": way}


def _library(path, source, *options):
    source = REPOSITORY / "tests" / "probe" / source
    flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-Wl,-Bsymbolic", *options]
    subprocess.run([require("cc"), *flags, source, "-o", path], check=True)
    return path
