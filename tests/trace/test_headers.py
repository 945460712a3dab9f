"""The layer's own declarations, against the Khronos headers and against the reader."""

import re
import subprocess

import pytest

from glmon.model.events import EVENT, WIDE_BITS, Flag, Timing
from glmon.trace import symbols
from glmon.trace.compiler import read_sources
from glmon.trace.ring import definitions
from glmon.trace.ring import reader as ring
from glmon.trace.ring.clocks import NO_STAMP

SYSTEM_HEADERS = """
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <stddef.h>
"""
CHECK_EACH_CALL = r"""
#define USED(slot, result, name, parameters) \
    _Static_assert(offsetof(cl_icd_dispatch, name) == slot * sizeof(void *), "slot of " #name); \
    _Static_assert(__builtin_types_compatible_p(__typeof__(((cl_icd_dispatch *)0)->name), \
                                                result (*) parameters), "type of " #name);
#include "opencl/calls.def"
#define ERROR(value, name) _Static_assert(name == value, #name);
#include "opencl/errors.def"
_Static_assert(offsetof(cl_image_desc, buffer) == offsetof(ImageDescription, owner), "owner");
"""


def compile_errors(folder, sources, text):
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)
    command = ["cc", "-std=gnu11", "-w", "-fsyntax-only", "-x", "c", "-I", folder, "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True).stderr


def differences_from_khronos(folder, sources):
    constants = re.findall(r"#define (CL_\w+) (.+)", sources["opencl/opencl.h"])
    assert len(constants) > 20
    checks = "".join(f'_Static_assert({name} == {value}, "{name}");\n' for name, value in constants)
    # The headers may be older than the last slot.
    for slot, name in re.findall(r"CALL\((\d+), \w+, (\w+)", sources["opencl/signatures.def"]):
        if slot != "149":
            checks += (
                f'_Static_assert(offsetof(cl_icd_dispatch, {name}) == {slot} * 8, "{name}");\n'
            )
    # A typedef may be repeated only with the same type.
    text = f'{SYSTEM_HEADERS}{checks}#include "opencl/opencl.h"\n{CHECK_EACH_CALL}'
    return compile_errors(folder, sources, text)


def test_types_constants_slots_and_signatures_are_those_of_khronos(tmp_path):
    assert differences_from_khronos(tmp_path, read_sources()) == ""


@pytest.mark.parametrize(
    ("file", "right", "wrong", "complaint"),
    [
        ("opencl/calls.def", "HOOKED(47,", "HOOKED(46,", "slot of clFinish"),
        (
            "opencl/calls.def",
            "(cl_uint count, const cl_event",
            "(size_t count, const cl_event",
            "type of",
        ),
        ("opencl/signatures.def", "CALL(38,", "CALL(39,", "clSetKernelArg"),
        ("opencl/errors.def", "(-54,", "(-55,", "CL_INVALID_WORK_GROUP_SIZE"),
        ("opencl/opencl.h", "0x1283", "0x1284", "CL_PROFILING_COMMAND_END"),
        ("opencl/opencl.h", "uint32_t cl_uint", "uint64_t cl_uint", "cl_uint"),
    ],
)
def test_a_mistake_would_be_caught(tmp_path, file, right, wrong, complaint):
    sources = read_sources()
    sources[file] = sources[file].replace(right, wrong)
    assert complaint in differences_from_khronos(tmp_path, sources)


def test_the_layer_includes_no_opencl_header():
    assert not any("<CL/" in text for text in read_sources().values())


def test_the_reader_and_the_layer_agree_on_the_ring(tmp_path):
    expected = {
        "sizeof(RingHeader)": ring.HEADER.size,
        "sizeof(RingLane)": ring.LANE.size,
        "sizeof(RingDefinition)": definitions.DEFINITION.size,
        "sizeof(RingDevice)": definitions.DEVICE.size,
        "sizeof(RingVariant)": definitions.VARIANT.size,
        "sizeof(RingBuild)": definitions.BUILD.size,
        "sizeof(RingModule)": definitions.MODULE.size,
        "sizeof(RingCounter)": definitions.COUNTER.size,
        "sizeof(RingPause)": ring.PAUSE.size,
        "offsetof(Ring, program)": ring.PROGRAM_AT,
        "offsetof(Ring, pauses)": ring.PAUSES_AT,
        "MAX_PAUSES": ring.MAX_PAUSES,
        "COUNTER_LANE": ring.COUNTER_LANE,
        "ADDRESS_BITS": definitions.ADDRESS_BITS,
        "MODULE_CHECKED_BYTES": symbols.CHECKED_BYTES,
        **{f"COUNTS_{counts.name}": counts for counts in definitions.Counts},
        **{f"COUNTER_{flag.name}": flag for flag in definitions.CounterFlag},
        "NO_STAMP + 1": NO_STAMP + 1,
        "offsetof(Ring, lanes)": ring.LANES_AT,
        "offsetof(Ring, tallies)": ring.TALLIES_AT,
        "offsetof(Ring, definitions)": ring.DEFINITIONS_AT,
        "offsetof(Ring, bounds)": ring.BOUNDS_AT,
        "offsetof(Ring, events)": ring.EVENTS_AT,
        "sizeof(RingEvent)": EVENT.size,
        "MAX_WEIGHT": ring.MAX_WEIGHT,
        "TIMING_HOST": Timing.HOST,
        "sizeof(RingBounds)": ring.BOUNDS.size,
        "offsetof(Ring, header.lease)": ring.LEASE_AT,
        "LEASE_SHIFT": ring.LEASE_SHIFT,
        "LEASE_TICKS": ring.LEASE_TICKS,
        "WIDE_BITS": WIDE_BITS,
        **{f"FLAG_{flag.name}": flag for flag in Flag},
        **{f"FACT_{fact.name}": fact for fact in ring.Fact},
        **{f"DEFINES_{defines.name}": defines for defines in definitions.Defines},
        **{kind.name: ord(letter) for letter, kind in definitions.KINDS.items()},
    }
    checks = "".join(f'_Static_assert({c} == {value:d}, "{c}");' for c, value in expected.items())
    text = f'#include <stddef.h>\n#include "core/ring.h"\n#include "core/stack.h"\n{checks}'
    assert compile_errors(tmp_path, read_sources(), text) == ""
