"""amdgpu's `gpu_metrics`: a table from the firmware, in one of several binary layouts.

It begins with a u16 size, a u8 format and a u8 revision. Fields are little-endian, and one that is
all ones is not available. The offsets are those of the kernel's kgd_pp_interface.h.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

_HEADER = struct.Struct("<HBB")


class Field(NamedTuple):
    offset: int
    #: To percent, watts, degrees, hertz or bytes a second.
    scale: float = 1
    size: int = 2
    #: How many values are in a row. They are added up, but for those that are not available.
    repeats: int = 1


def _card(temperature: int, activity: int, power: int) -> dict[str, Field]:
    return {
        "temperature": Field(temperature),
        "hotspot": Field(temperature + 2),
        "busy": Field(activity),
        "memory_busy": Field(activity + 2),
        "power": Field(power),
        "frequency": Field(40, 1e6),
    }


def _apu(temperature: int, clock: int) -> dict[str, Field]:
    return {"temperature": Field(temperature, 0.01), "frequency": Field(clock, 1e6)}


_CARD, _APU = _card(4, 16, 22), _apu(4, 64)
_THROTTLED_APU = {**_APU, "throttle": Field(120, size=8)}
_MILLIWATTS = Field(40, 1e-3)
_ACCELERATOR = {
    "hotspot": Field(4),
    "power": Field(10),
    "busy": Field(12),
    "memory_busy": Field(14),
}
_LAYOUTS = {
    (1, 0): _card(16, 28, 34),
    (1, 1): _CARD,
    (1, 2): _CARD,
    (1, 3): {**_CARD, "throttle": Field(112, size=8)},
    **{(1, revision): _ACCELERATOR for revision in range(4, 9)},
    # Left out is what the table alone cannot tell the unit of. Renoir's power (2.0 and 2.2) is in
    # watts or milliwatts, and Van Gogh's load (2.2 and 2.3) in percent or hundredths of it, as the
    # firmware's version has it. Cyan Skillfish's power (2.2) is cut down to 16 bits.
    (2, 0): {**_apu(16, 68), "busy": Field(40, 0.01)},
    (2, 1): {
        **_APU,
        "busy": Field(28, 0.01),
        "power": _MILLIWATTS,
        "parts_power": Field(44, 1e-3, repeats=10),
    },
    (2, 2): _THROTTLED_APU,
    (2, 3): {**_THROTTLED_APU, "power": _MILLIWATTS},
    (2, 4): {**_THROTTLED_APU, "power": _MILLIWATTS, "busy": Field(28)},
    (3, 0): {
        "temperature": Field(4, 0.01),
        "busy": Field(42),
        "video_busy": Field(44),
        "npu_busy": Field(46, repeats=8),
        "cores_busy": Field(62, repeats=16),
        "dram_read": Field(94, 1e6),
        "dram_write": Field(96, 1e6),
        "power": Field(112, 1e-3, size=4),
        "frequency": Field(174, 1e6),
        "memory_clock": Field(186, 1e6),
    },
}

# Bits of indep_throttle_status, from amdgpu_smu.h.
_POWER_AND_CURRENT, _THERMAL, _OTHER, _HOTSPOT = 0xFF00FF, 0xFFFF << 32, 0xFF << 56, 1 << 36
# RDNA 3 flags its hotspot even when idle at 54 °C. No card's limit is this low.
_COOL_HOTSPOT_C = 90


class FirmwareTable(NamedTuple):
    #: Formats from 2 on are those of APUs.
    of_apu: bool
    #: Empty for a layout that is unknown or cut short.
    fields: dict[str, float]

    def throttle_causes(self) -> tuple[int, ...]:
        if "throttle" not in self.fields:
            return ()
        flags = int(self.fields["throttle"])
        if self.fields.get("hotspot", _COOL_HOTSPOT_C) < _COOL_HOTSPOT_C:
            flags &= ~_HOTSPOT
        return flags & _POWER_AND_CURRENT, flags & _THERMAL, flags & _OTHER


def parse_table(content: bytes) -> FirmwareTable:
    if len(content) < _HEADER.size:
        return FirmwareTable(False, {})
    size, layout, revision = _HEADER.unpack_from(content)
    fields = {}
    for name, field in _LAYOUTS.get((layout, revision), {}).items():
        end = field.offset + field.size * field.repeats
        row = (content[at : at + field.size] for at in range(field.offset, end, field.size))
        values = [int.from_bytes(raw, "little") for raw in row if raw.strip(b"\xff")]
        if end <= size <= len(content) and values:
            fields[name] = sum(values) * field.scale
    return FirmwareTable(layout >= 2, fields)
