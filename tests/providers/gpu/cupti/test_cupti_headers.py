"""What is declared through ctypes, against NVIDIA's own headers."""

import ctypes
import subprocess

import pytest

from glmon.providers.gpu.counters.cupti import api, cuda
from tests.support.cupti import include_flags

HEADERS = ("cuda", "cupti_target", "cupti_profiler_target", "cupti_profiler_host")


def claims():
    for function, kind in api.PARAMETERS.items():
        name = kind.__name__
        yield f"std::is_same<decltype(cupti{function}), CUptiResult({name} *)>::value"
        yield f"sizeof({name}) == {ctypes.sizeof(kind)}"
        yield f"{name}_STRUCT_SIZE == {api.parameters(function).structSize}"
        for member, _ in kind._fields_:
            field = getattr(kind, member)
            yield f"offsetof({name}, {member}) == {field.offset}"
            yield f"sizeof({name}::{member}) == {field.size}"
    for result in api.CuptiResult:
        yield f"CUPTI_ERROR_{result.name} == {result.value}"
    for module in api, cuda:
        for name, value in vars(module).items():
            if name.isupper() and name[0] != "_" and isinstance(value, int):
                prefix = "CUPTI" if module is api else "CUDA" if name.startswith("ERROR") else "CU"
                yield f"{prefix}_{name} == {value}"


@pytest.mark.parametrize("major", [12, 13])
def test_every_structure_and_constant_is_as_the_headers_have_it(major):
    source = "#include <type_traits>\n"
    source += "".join(f"#include <{header}.h>\n" for header in (*HEADERS, "cupti_pmsampling"))
    source += "".join(f'static_assert({claim}, "{claim}");\n' for claim in claims())
    command = ["g++", "-fsyntax-only", *include_flags(major), "-x", "c++", "-"]
    compiled = subprocess.run(command, input=source, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr
    assert "CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE" in source
    assert "CUPTI_PROFILER_PM_SAMPLING" in source
