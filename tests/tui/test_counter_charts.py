"""A GPU with counters, on the screen."""

from dataclasses import replace

import pytest

from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.metrics import Unit
from glmon.model.quantities import format_value
from glmon.providers.gpu import families
from glmon.tui.draw.scale import full_scale
from tests.support.fine_readings import counter_batches, readings_in
from tests.support.recordings import CATALOGUE, second_of_work
from tests.support.scenes import EPOCH, history_of
from tests.tui.driving import View


def working(gpus=1):
    first, *batches = counter_batches(3, gpus=gpus)
    others = [spec.metric(gpu) for gpu in range(gpus) for spec in families.BASICS]
    first = replace(first, catalogue=(CATALOGUE[0], *others, *first.catalogue))
    return [first, *batches, *(second_of_work(second)[1] for second in range(3))]


def test_reads_and_writes_are_the_tallest_charts_and_the_kernels_keep_their_room():
    view = View(history_of(working()), size=(120, 40), replay=True)
    power, read, write, instructions, lanes = (
        view.find(label)[1]
        for label in ("Power", "Memory read", "Memory write", "Instructions", "Queues")
    )
    assert min(write - read, instructions - write) >= max(4, read - power)
    assert not {"gpu.0.memory_bandwidth", "gpu.0.l1_active"} & view.canvas.layout.charted
    assert instructions < lanes < view.find("launches")[1]
    assert "saxpy" in view.text


@pytest.mark.parametrize("metric", ["gpu.0.l1_active", "gpu.0.busy", "gpu.0.memory_bandwidth"])
def test_the_others_can_be_added(metric):
    view = View(history_of(working()), size=(120, 40), replay=True)
    view.screen.arrangement.charts[metric] = True
    assert metric in view.draw().canvas.layout.charted


def test_traffic_far_below_the_peak_is_magnified_but_idling_is_not():
    reads, top, tops = families.MEMORY_READ.metric(0, maximum=3000e9), 0, []
    for peak in 1e6, 190e9, 740e9, 790e9, 900e9, 3100e9, float("nan"):
        tops.append(full_scale(reads, peak, top))
        top = tops[-1] if tops[-1] != reads.maximum else 0
    assert [top / 1e9 for top in tops] == [30, 200, 800, 800, 3000, 3000, 30]


def test_each_of_many_gpus_keeps_its_row():
    view = View(history_of(working(4)), size=(120, 40), replay=True)
    assert {f"gpu.{gpu}.busy" for gpu in range(4)} <= view.canvas.layout.charted


def test_zoomed_in_the_cursor_reads_a_single_reading():
    batches = working()
    view = View(history_of(batches), size=(120, 40), replay=True)
    view.viewport.show_range(EPOCH + SECOND, EPOCH + SECOND + 30 * MILLISECOND)
    times, values = readings_in(batches)
    for at in range(670, 680):
        view.viewport.point_at(int(times[at]) - 750_000)
        assert format_value(values[at], Unit.BYTES_PER_SECOND) in view.draw().line("Memory read")
