import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmon.analysis.kernels import operation_stats
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.events import Tally
from tests.support.scenes import EPOCH, event, history_of, trace_batch


@given(st.lists(st.integers(1, SECOND), min_size=1, max_size=200))
def test_figures_match_the_durations(durations):
    noise = event(0, 1, operation=1)
    history = history_of([trace_batch([noise, *(event(n, d) for n, d in enumerate(durations))])])
    (stats,) = [item for item in operation_stats(history) if item.operation.name == "a"]
    assert (stats.launches, stats.timed) == (len(durations), len(durations))
    assert (stats.total_ns, stats.max_ns) == (sum(durations), max(durations))
    assert not stats.estimated
    expected = np.quantile(durations, [0.5, 0.95], method="inverted_cdf")
    assert [stats.p50_ns, stats.p95_ns] == pytest.approx(expected, rel=0.091)


def test_sampled_timing_gives_an_estimate():
    history = history_of([trace_batch([event(SECOND, 10, weight=99), event(0, 1000)])])
    (stats,) = operation_stats(history)
    assert (stats.launches, stats.timed, stats.estimated) == (100, 2, True)
    assert (stats.total_ns, stats.p95_ns, stats.max_ns) == (1990, 10, 1000)


def test_an_untimed_kernel_has_no_duration():
    tallies = (Tally(0, 0, 1), Tally(1, 0, 4))
    _, untimed = operation_stats(history_of([trace_batch([event(0, 1)], tallies=tallies)]))
    assert (untimed.launches, untimed.total_ns, untimed.mean_ns) == (4, None, None)


def test_a_range_counts_what_ran_in_it_and_not_what_was_enqueued():
    queued_at_once = [event(n * SECOND, MILLISECOND, bytes=8) for n in range(10)]
    history = history_of([trace_batch(queued_at_once)])
    (stats,) = operation_stats(history, EPOCH + 2 * SECOND, EPOCH + 5 * SECOND)
    assert (stats.launches, stats.bytes, stats.total_ns) == (3, 24, 3 * MILLISECOND)
