"""A ring's typed definitions: what a reader passes over, and what it refuses."""

import os
import struct
from pathlib import Path

import pytest

from glmon.trace.ring import reader as ring
from glmon.trace.ring.definitions import COUNTER, DEFINITION, DEVICE, MAX_LANES, VARIANT, Defines
from tests.support.tracing import start_traced

SIZE_AT = struct.calcsize("<8sQQQII")


def record(defines, text=b"", fields=b""):
    size = DEFINITION.size + len(text) + len(fields)
    return DEFINITION.pack(size, defines, len(text)) + text + fields


@pytest.fixture
def read_after(program, fake, watch):
    """Reads a real ring whose definitions, as types, texts and fields, have been rewritten."""

    def read(rewrite):
        start_traced([program, "launch", 9], fake, run_tag="tag").communicate()
        (path,) = Path(os.environ["GLMON_RING_DIR"]).glob("*.ring")
        with path.open("r+b", buffering=0) as file:
            size = int.from_bytes(os.pread(file.fileno(), 4, SIZE_AT), "little")
            rest, found = os.pread(file.fileno(), size, ring.DEFINITIONS_AT), []
            while rest:
                size, defines, text_size = DEFINITION.unpack_from(rest)
                body, rest = rest[DEFINITION.size : size], rest[size:]
                found.append((defines, body[:text_size], body[text_size:]))
            written = b"".join(rewrite(*each) for each in found)
            os.pwrite(file.fileno(), written, ring.DEFINITIONS_AT)
            os.pwrite(file.fileno(), len(written).to_bytes(4, "little"), SIZE_AT)
        return watch("tag").poll()

    return read


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda *each: record(999, b"a call site", bytes(range(40))) + record(*each),
        # A site's fields are a list, which has no place for more.
        lambda defines, text, fields: record(
            defines, text, fields + b"later\0fields" * (defines != Defines.NATIVE_SITE)
        ),
    ],
    ids=["types", "fields"],
)
def test_what_a_later_tracer_adds_is_passed_over(read_after, rewrite):
    seen = read_after(rewrite)
    assert (seen.kernels, len(seen.events["spin_0"]), seen.notice) == ({"spin_0": 9}, 9, "")
    (queue,) = seen.device_queues
    assert (queue.api, queue.program, queue.device.name) == ("opencl", "program", "Fake GPU")


@pytest.mark.parametrize(
    ("damaged", "instead"),
    [
        (Defines.API, b""),
        (Defines.OPERATION, b""),
        (Defines.OPERATION, bytes(DEFINITION.size)),
        (Defines.OPERATION, DEFINITION.pack(1 << 30, Defines.OPERATION, 0)),
        (Defines.OPERATION, DEFINITION.pack(DEFINITION.size + 1, Defines.OPERATION, 9) + b"k"),
        (Defines.OPERATION, record(Defines.OPERATION, b"name", b"?")),
        (Defines.OPERATION, record(Defines.OPERATION, b"name")),
        (Defines.LANE, record(Defines.LANE, b"name", b"short")),
        (Defines.LANE, record(Defines.LANE, b"", bytes(DEVICE.size)) * MAX_LANES),
        (Defines.VARIANT, record(Defines.VARIANT, b"", VARIANT.pack(0, 99, 0))),
        (Defines.MODULE, b""),
        (Defines.COUNTER, record(Defines.COUNTER, b"", COUNTER.pack(0, 0, 0, 0, 0, 99, 0, 0, 0))),
    ],
    ids=lambda value: f"{len(value)}" if isinstance(value, bytes) else value.name,
)
def test_a_damaged_definition_is_reported(read_after, damaged, instead):
    seen = read_after(lambda *each: instead if each[0] == damaged else record(*each))
    assert (seen.kernels, "cannot be read" in seen.notice) == ({}, True)
