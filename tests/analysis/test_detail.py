import weakref

import numpy as np
import pytest

from glmon.analysis import launches
from glmon.analysis.study import Study
from glmon.model.clock import SECOND
from glmon.model.events import Flag
from tests.support.scenes import EPOCH
from tests.support.simulation import GPU, MS, Run


def test_one_kernel_up_close():
    run = Run().launch("a", MS, 30, delay_ns=5000, local_x=16, local_y=4).launch("b", 7 * MS, 10)
    run.launch("a", 4 * MS, 10, delay_ns=45_000).launch("a", SECOND, flags=Flag.FAILED)
    detail = Study(run.history()).detail(1)

    assert detail.device == GPU
    edges, counts = detail.histogram
    assert (counts[0], counts[-1], counts.sum()) == (30, 10, 40)
    assert edges[0] <= MS < edges[1] < edges[-2] <= 4 * MS < edges[-1]
    assert detail.delay == (15_000, 5000, 45_000)
    sizes = [(size.label, size.launches, size.p50_ns) for size in detail.work_sizes]
    assert sizes == [("auto", 10, 4 * MS), ("16x4", 30, MS)]
    window, series = detail.over_time(4)
    assert window.start_ns == EPOCH
    np.testing.assert_equal(series.mean, [MS, np.nan, 4 * MS, 4 * MS])


def test_a_kernel_with_one_size_has_one_median():
    detail = Study(Run().launch("a", MS, 99, jitter=0.3).history()).detail(1)
    assert detail.work_sizes[0].p50_ns == detail.stats.p50_ns


def test_a_study_is_freed_as_soon_as_it_is_dropped():
    study = Study(Run().launch("a", MS, 99).history())
    assert study.findings == []
    reference = weakref.ref(study)
    del study
    assert reference() is None


def test_a_range_without_the_kernel_has_no_detail():
    history = Run().launch("a", MS, 10).rest(SECOND).launch("b", MS, 10).history()
    assert Study(history, EPOCH + SECOND).detail(1) is None


def test_of_too_many_launches_some_are_read_from_all_along(monkeypatch):
    monkeypatch.setattr(launches, "_MOST_KEPT", 1000)
    run = Run().launch("a", MS, 10_000).launch("rare", MS).launch("a", 2 * MS, 5000)
    study = Study(run.history())
    detail = study.detail(1)
    assert not detail.launches.complete
    assert len(detail.launches.events) <= 1000
    assert detail.histogram.launches.sum() == 15_000
    assert detail.over_time(10)[1].mean[[0, 3, 6, 9]] == pytest.approx([MS, MS, 2 * MS, 2 * MS])
    assert len(study.detail(2).launches.events) == 1
