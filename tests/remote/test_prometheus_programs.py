"""Programs' own metrics, failed calls, phases and markers, as Prometheus gets them."""

from glmon.export.prometheus_totals import MAX_NAMES, OTHER
from glmon.model.batch import Batch, Marker
from glmon.model.calls import Count, Failure, Subjects
from glmon.model.clock import SECOND
from glmon.model.events import Trace
from tests.remote.test_prometheus import page_of, series_in
from tests.support import faults
from tests.support.prometheus import promtool_complaints
from tests.support.scenes import EPOCH
from tests.support.slots import slot_batches


def test_a_program_is_named_by_labels_and_a_slots_next_one_counts_from_zero():
    odd = 'a"b\\'
    page = page_of(
        *slot_batches((9, {0: ("old", 1, 100.0), 1: ("gone", 3, 1.0)}), (4, {0: (odd, 2, 250.0)}))
    )
    assert series_in(page, "glmon_program_cpu_ratio") == {("2", odd, "0"): 2.5}
    assert series_in(page, "glmon_program_cpu_seconds_total") == {("2", odd, "0"): 10}
    assert "# HELP glmon_program_cpu_ratio A traced program's CPU, in" in page
    assert ("gone" in page, promtool_complaints(page)) == (False, "")


def test_failed_calls_are_counted_and_phases_are_no_kernels():
    page = page_of(*faults.batches())
    failed = series_in(page, "glmon_failed_calls_total")
    launch = "clEnqueueNDRangeKernel", "CL_INVALID_WORK_GROUP_SIZE", "false"
    assert failed[launch] == faults.STEPS - faults.FIRST_FAILING_STEP
    assert [probing for _, _, probing in failed].count("false") == 2 < len(failed)
    assert series_in(page, "glmon_last_failed_call_timestamp_seconds")[()] > EPOCH / SECOND
    phases = series_in(page, "glmon_phases_total")
    assert phases == {("warm-up",): 1, ("train",): 1, ("step",): faults.STEPS}
    for name in ("glmon_kernel_launches_total", "glmon_kernel_seconds_total"):
        assert series_in(page, name).keys() & {("gemm",), *phases} == {("gemm",)}
    assert promtool_complaints(page) == ""


def test_probing_is_not_a_last_failure_and_kinds_of_failure_are_bounded():
    failures = tuple(Failure(n, "call", -n, f"E{n}", probing=True) for n in range(1, 1001))
    counts = tuple(Count(failure.id, EPOCH, EPOCH, 2) for failure in failures)
    page = page_of(
        Batch(EPOCH, trace=Trace(subjects=Subjects.of(failures))),
        Batch(EPOCH, trace=Trace(counts=counts)),
    )
    failed = series_in(page, "glmon_failed_calls_total")
    assert (len(failed), sum(failed.values())) == (MAX_NAMES + 1, 2000)
    assert failed[OTHER, OTHER, "true"] == 2 * (1000 - MAX_NAMES)
    assert "glmon_last_failed_call" not in page


def test_the_latest_markers_are_given_by_note():
    markers = [Marker(n * SECOND, str(n % 300)) for n in range(301)]
    marked = series_in(
        page_of(Batch(EPOCH, markers=markers)), "glmon_last_marker_timestamp_seconds"
    )
    assert (len(marked), marked[("0",)], ("1",) in marked) == (MAX_NAMES, 300, False)
