"""Simulated samples of programs in their slots."""

from glmon.model.clock import SECOND
from glmon.model.program_metrics import Owner, program_metric
from tests.support.scenes import EPOCH, sample_batch


def slot_batches(*stretches):
    """Each stretch is its seconds, and by slot the name, pid and CPU of the programs in it."""
    listed, second = {}, 0
    yield sample_batch(EPOCH - SECOND, {"cpu.load": 1.0}, catalogue=())
    for seconds, programs in stretches:
        values = {"cpu.load": 1.0}
        for slot, (name, pid, cpu) in programs.items():
            listed[slot] = program_metric(slot, "cpu", Owner(name, pid))
            values[listed[slot].id] = cpu
        for step in range(seconds):
            catalogue = None if step else tuple(listed.values())
            yield sample_batch(EPOCH + second * SECOND, values, catalogue=catalogue)
            second += 1
