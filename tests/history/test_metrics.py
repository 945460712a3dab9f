import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmon.model.batch import Batch, Link, LinkState
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.metrics import ALWAYS_LISTED, Burst
from glmon.model.timeline import Window
from tests.support.scenes import EPOCH, history_of, sample_batch


def load_history(values, **options):
    return history_of(
        (
            sample_batch(EPOCH + second * SECOND, {} if value is None else {"cpu.load": value})
            for second, value in enumerate(values)
        ),
        **options,
    )


def load_series(history, column_ns, columns, start_ns=EPOCH):
    return history.series(["cpu.load"], Window(start_ns, column_ns, columns))["cpu.load"]


def test_a_missing_value_is_a_gap():
    series = load_series(load_history([1.0, None, 3.0]), SECOND, 4)
    np.testing.assert_array_equal(series.mean, [1, np.nan, 3, np.nan])


def test_a_wide_sample_fills_each_column_that_it_covers():
    series = load_series(load_history([1.0, 2.0]), 250 * MILLISECOND, 9)
    np.testing.assert_array_equal(series.mean, [1, 1, 1, 1, 2, 2, 2, 2, np.nan])


def test_jitter_makes_no_gaps():
    edges = [EPOCH + n * SECOND + SECOND // 2 + (-1) ** n * 9 * MILLISECOND for n in range(21)]
    history = history_of(
        sample_batch(start, {"cpu.load": 5.0}, end - start)
        for start, end in zip(edges, edges[1:], strict=False)  # noqa: RUF007
    )
    assert (load_series(history, SECOND, 19, EPOCH + SECOND).mean == 5).all()


@pytest.mark.parametrize("column_s", [1, 3, 10, 60, 100, 500])
def test_a_spike_survives_zooming_out(column_s):
    values = [1.0] * 1500
    values[777] = 99.0
    series = load_series(load_history(values), column_s * SECOND, 1500 // column_s)
    assert series.maximum[777 // column_s] == 99
    assert (series.maximum == 99).sum() == 1
    assert series.mean.mean() == pytest.approx(np.mean(values))


@pytest.mark.parametrize(("per_cell", "columns"), [(1, [129]), (2, [128, 129])])
def test_only_a_screen_takes_buckets_wider_than_its_columns(per_cell, columns):
    values = [1.0] * 1500
    values[777] = 99.0
    window = Window(EPOCH, 6 * SECOND, 250, per_cell)
    series = load_history(values).series(["cpu.load"], window)["cpu.load"]
    assert np.flatnonzero(series.maximum == 99).tolist() == columns
    assert (series.minimum == 1).all()


@given(
    st.lists(st.none() | st.floats(0, 100), min_size=1, max_size=260),
    st.integers(0, 260),
    st.integers(1, 260),
)
def test_summaries_of_any_range_match_the_samples(values, first, length):
    summaries = load_history(values).summaries(
        EPOCH + first * SECOND, EPOCH + (first + length) * SECOND
    )
    known = [value for value in values[first : first + length] if value is not None]
    assert ("cpu.load" in summaries) == bool(known)
    if known:
        expected = (min(known), max(known), np.mean(known), len(known), len(known) * SECOND)
        assert summaries["cpu.load"] == pytest.approx(expected)


def test_a_metric_that_appears_later_has_a_gap_before():
    history = history_of(
        sample_batch(EPOCH + n * SECOND, {"cpu.load": 1.0} | ({"late": 7.0} if n >= 50 else {}))
        for n in range(100)
    )
    series = history.series(["late", "never"], Window(EPOCH, 50 * SECOND, 2))
    np.testing.assert_array_equal(series["late"].mean, [np.nan, 7])
    assert np.isnan(series["never"].mean).all()
    assert history.summaries()["late"].samples == 50


def test_days_of_samples_stay_bounded_and_keep_their_totals():
    values = {f"cpu.{n}.load": float(n) for n in range(40)}
    history, sizes = history_of([]), []
    for step in range(3 * 4320):
        history.add(sample_batch(EPOCH + step * 20 * SECOND, values, 20 * SECOND))
        if (step + 1) % 4320 == 0:
            sizes.append(history.nbytes)
    assert sizes[2] < sizes[0] * 1.2
    first, last = history.span()
    assert 24 <= (last - first) / (3600 * SECOND) < 27
    day = history.series(["cpu.3.load"], Window(last - 86_400 * SECOND, 900 * SECOND, 96))
    assert (day["cpu.3.load"].mean == 3).all()
    assert len(history.readings("cpu.3.load", last - 3600 * SECOND).values) == 180
    assert history.summaries()["cpu.3.load"].samples == 3 * 4320


def test_an_earlier_state_has_the_values_and_link_of_its_time():
    history = history_of(
        [
            Batch(EPOCH, catalogue=ALWAYS_LISTED, link=Link(LinkState.LIVE)),
            sample_batch(EPOCH, {"cpu.load": 1.0}),
            Batch(EPOCH + 4 * SECOND, link=Link(LinkState.STALE)),
            sample_batch(EPOCH + 9 * SECOND, {"cpu.load": 2.0}, link=Link(LinkState.LIVE)),
        ]
    )
    assert history.state(EPOCH + SECOND // 2).values == {"cpu.load": 1.0}
    in_the_gap = history.state(EPOCH + 5 * SECOND)
    assert (in_the_gap.values, in_the_gap.link.state) == ({}, LinkState.STALE)
    assert "cpu.load" in in_the_gap.catalogue
    assert history.state().values == {"cpu.load": 2.0}


def test_bursts_come_back_by_metric_and_in_order():
    bursts = (Burst("x", (EPOCH + 5, EPOCH + 1), (2.0, 1.0)), Burst("y", (EPOCH + 2,), (9.0,)))
    history = history_of([Batch(EPOCH + 9, bursts=bursts)])
    times, values = history.bursts("x")
    assert (list(times - EPOCH), list(values)) == ([1, 5], [1, 2])
    assert len(history.bursts("z")[0]) == 0
