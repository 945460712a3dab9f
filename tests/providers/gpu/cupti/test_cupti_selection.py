"""The real host half of CUPTI, which needs no GPU."""

from pathlib import Path

import pytest

from glmon.model.metrics import Reason
from glmon.providers.gpu import families
from glmon.providers.gpu.counters.cupti import selection
from glmon.providers.gpu.counters.cupti.api import CuptiApi
from tests.support.cupti import CuptiProcess, wheel_folder

BEFORE_TURING = ("GV100", "GV11B")
# These share the system's memory, whose controller is not the GPU's.
INTEGRATED = ("GA10B", "GB10B", "GB20B")
MEMORY = {families.MEMORY_READ, families.MEMORY_WRITE}


def path_of(major):
    return str(wheel_folder(major) / "lib" / f"libcupti.so.{major}")


def choose_for_every_chip(major):
    cupti = CuptiApi(path_of(major))
    chips = [chip for chip in selection.known_chips(cupti) if chip not in BEFORE_TURING]
    chosen = {chip: selection.choose_counters(cupti, chip) for chip in chips}
    in_one_pass = {chip: selection._in_one_pass(cupti, chip, chosen[chip].names) for chip in chips}
    return chosen, in_one_pass, Path("/proc/self/maps").read_text()


@pytest.fixture(scope="module", params=[12, 13])
def survey(request):
    process = CuptiProcess()
    yield request.param, *process.run(choose_for_every_chip, request.param)
    process.end()


def test_every_chip_gives_each_metric_or_a_reason_in_one_pass(survey):
    _, chosen, in_one_pass, _ = survey
    assert {"TU104", "TU117", "GA100", "GA102", "AD102", "GH100", "GB100", "GB202"} <= set(chosen)
    for chip, counters in chosen.items():
        given = [counter.wanted.spec for counter in counters.counters]
        assert sorted(spec.id for spec in (*given, *counters.lacking)) == sorted(
            wanted.spec.id for wanted in selection.WANTED
        )
        assert in_one_pass[chip], chip
        assert {families.EU_ACTIVE, families.ISSUE_ACTIVE} <= set(given), chip
        assert MEMORY & set(given) == (set() if chip in INTEGRATED else MEMORY), chip
        assert not any(counter.is_of_memory_peak for counter in counters.counters), chip
        assert all(chip in reason.evidence[0] for reason in counters.lacking.values())


def test_the_large_chips_lack_nothing(survey):
    chosen = survey[1]
    assert [chosen[chip].lacking for chip in ("GA100", "GA102", "AD102", "GB100")] == [{}] * 4


def test_an_h100_gets_the_set_that_its_hardware_keeps_up_with(survey):
    assert set(survey[1]["GH100"].names) == {
        "dram__bytes_read.sum",
        "dram__bytes_write.sum",
        "lts__t_sectors_srcunit_tex.sum",
        "sm__cycles_active.avg",
        "sm__inst_executed_realtime.avg",
        "TPC.TriageCompute.sm__pipe_tensor_cycles_active_realtime.avg",
        "TPC.TriageCompute.sm__pipe_fp64_cycles_active_realtime.avg",
        "TPC.TriageCompute.sm__inst_executed_pipe_alu_realtime.avg",
        "SM_A.TriageCompute.l1tex__data_pipe_lsu_wavefronts.avg",
        "gpc__cycles_elapsed.avg",
    }


def test_a_missing_metric_has_its_own_reason(survey):
    chosen = survey[1]
    assert "no tensor cores" in chosen["TU116"].lacking[families.TENSOR_ACTIVE].summary
    assert "together with the rest" in chosen["TU104"].lacking[families.TENSOR_ACTIVE].summary
    assert chosen["GA10B"].lacking[families.MEMORY_READ].reason is Reason.UNSUPPORTED


def test_a_copy_gets_its_own_parts_and_not_the_systems(survey):
    major, _, _, maps = survey
    parts = {Path(line.split(None, 5)[5]) for line in maps.splitlines() if "libnvperf" in line}
    assert {part.parent for part in parts} == {(wheel_folder(major) / "lib").resolve()}


def choose_without_byte_counts(chip):
    offered = selection._offered
    selection._offered = lambda *of: [name for name in offered(*of) if "__bytes" not in name]
    return selection.choose_counters(CuptiApi(path_of(12)), chip)


def test_a_cupti_that_counts_no_bytes_gives_their_share_of_the_peak(process):
    counters = process.run(choose_without_byte_counts, "GH100")
    assert [counter.is_of_memory_peak for counter in counters.counters[:3]] == [True, True, False]
    assert counters.names[-2:] == [selection.MEMORY_CYCLES, selection.CYCLES]
