"""Ranges from NVTX's real header, and the launches in each."""

import subprocess
from collections import Counter

from glmon.model.events import PHASES_API, Kind
from glmon.trace.compiler import PHASES, read_sources
from glmon.trace.environment import tracing_environment
from tests.support.tracing import SOURCES, environment_with, nvtx_flags, run_traced

VARIABLE = "NVTX_INJECTION64_PATH"


def by_phases(seen):
    found = Counter()
    for (name, variant), launches in seen.variant_launches.items():
        found[variant.phases] += launches * (name == "spin_0")
    return +found


def test_a_launch_belongs_to_the_ranges_that_it_was_enqueued_in(program, fake):
    seen = run_traced([program, "ranges"], fake)
    expected = {
        (): 1,
        ("outer",): 2,
        ("outer", "innér"): 3,
        ("registered",): 4,
        ("first", "never ended"): 5,
        ("never ended",): 6,
    }
    assert by_phases(seen) == expected
    assert Counter(seen.variants[e.variant].phases for e in seen.events["spin_0"]) == expected
    ranges = {"outer": 2, "innér": 1, "registered": 1, "first": 1, "never ended": 1}
    assert seen.counts_of(Kind.PHASE) == ranges
    inner, outer = seen.events["outer"]
    assert outer.start_ns < seen.events["innér"][0].start_ns < inner.start_ns < outer.end_ns
    places = [(e.global_x, e.global_y) for e in (outer, inner, *seen.events["first"])]
    assert places == [(0, 1), (2, 1), (0, 0)]
    assert (seen.queues[outer.queue].api, seen.notice) == (PHASES_API, "")


def test_a_pushed_range_is_its_threads_and_a_started_one_is_everyones(program, fake):
    seen = run_traced([program, "threads_in_ranges", 3000], fake, timing="auto")
    found = Counter()
    for phases, launches in by_phases(seen).items():
        found[tuple(name for name in phases if name != "passing")] += launches
    assert found == {("shared", name): 3000 for name in "abcd"}


def test_phases_reach_the_layer_behind_the_shim(program, fake, layerless):
    seen = run_traced([program, "ranges"], fake | {"LD_LIBRARY_PATH": layerless})
    assert by_phases(seen)["outer",] == 2


def test_a_users_own_nvtx_tool_keeps_its_place():
    assert VARIABLE not in tracing_environment(environment_with({VARIABLE: "/opt/tool.so"}))
    earlier = tracing_environment(environment_with({VARIABLE: f"/gone/{PHASES}"}))
    assert earlier[VARIABLE] == str(SOURCES.parent / PHASES)


def test_the_declarations_are_nvtxs():
    words = read_sources()["nvtx/nvtx.h"].split()
    same = {word: f"NVTX_CBID_{word}" for word in words if word.startswith(("CORE_", "CORE2_"))}
    assert len(same) == 16
    same |= {
        "EXPORT_TABLE_CALLBACKS": "NVTX_ETID_CALLBACKS",
        "sizeof(Attributes)": "sizeof(nvtxEventAttributes_t)",
        "offsetof(Attributes, message_type)": "offsetof(nvtxEventAttributes_t, messageType)",
        "offsetof(Attributes, message)": "offsetof(nvtxEventAttributes_t, message)",
        "sizeof(ExportTable)": "sizeof(NvtxExportTableCallbacks)",
        **{f"MODULE_{name}": f"NVTX_CB_MODULE_{name}" for name in ("CORE", "CORE2")},
        **{f"MESSAGE_{n}": f"NVTX_MESSAGE_TYPE_{n}" for n in ("ASCII", "UNICODE", "REGISTERED")},
    }
    checks = "".join(f'_Static_assert({a} == {b}, "{a}");' for a, b in same.items())
    text = f'#include <nvtx3/nvToolsExt.h>\n#include "nvtx/nvtx.h"\n{checks}'
    command = ["cc", "-w", "-fsyntax-only", "-I", SOURCES, *nvtx_flags(), "-x", "c", "-"]
    assert subprocess.run(command, input=text, capture_output=True, text=True).stderr == ""
