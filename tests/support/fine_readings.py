"""Made-up GPU counters at their real rate, and the truth about them."""

import numpy as np

from glmon.model.batch import Batch, Link, LinkState
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.metrics import Burst, Sample, Unit
from glmon.model.platform import Gpu, Platform
from glmon.providers.gpu import families
from tests.support.scenes import EPOCH

SPECS = (
    *(families.MEMORY_READ, families.MEMORY_WRITE, families.MEMORY_BANDWIDTH),
    *(families.EU_ACTIVE, families.ISSUE_ACTIVE, families.TENSOR_ACTIVE, families.FP64_ACTIVE),
    *(families.INTEGER_ACTIVE, families.L1_ACTIVE, families.L2_BANDWIDTH),
)
PERIOD_NS = 1500_000
PEAK = 3e12
READ, POWER = "gpu.0.memory_read", "gpu.0.power"


def catalogue_of(gpus=1):
    def metric(spec, gpu):
        return spec.metric(gpu, maximum={Unit.PERCENT: 100, Unit.WATTS: 700}.get(spec.unit, PEAK))

    return tuple(metric(spec, gpu) for gpu in range(gpus) for spec in (*SPECS, families.POWER))


def counters_between(start_ns, end_ns, gpu=0):
    """Times, and a row of values for each of `SPECS`: two kernels by turns, with noise."""
    random = np.random.default_rng([gpu, start_ns])
    times = np.arange(start_ns + PERIOD_NS, end_ns - PERIOD_NS // 2, PERIOD_NS)
    times = np.append(times + random.integers(-999, 999, len(times)), end_ns)
    shares = np.where(times // (30 * MILLISECOND) % 2, 0.8, 0.1)
    shares = shares * random.uniform(0.8, 1.2, (len(SPECS), len(times)))
    scales = [[100 if spec.unit is Unit.PERCENT else PEAK] for spec in SPECS]
    fractions, exponents = np.frexp(shares * scales)
    return times, np.ldexp(np.round(fractions * 4096) / 4096, exponents)


def counter_batch(start_ns, end_ns, gpus=1):
    """A sample of the true means, with its counters and 50 power readings a second."""
    values, bursts = {}, []
    for gpu in range(gpus):
        times, readings = counters_between(start_ns, end_ns, gpu)
        means = readings @ np.diff(times, prepend=start_ns) / (end_ns - start_ns)
        shared = tuple(times.tolist())
        for spec, row, mean in zip(SPECS, readings.tolist(), means.tolist(), strict=True):
            values[spec.id_of(gpu)] = mean
            bursts.append(Burst(spec.id_of(gpu), shared, tuple(row)))
        slow = tuple(range(end_ns, start_ns, -20 * MILLISECOND))[::-1]
        values[families.POWER.id_of(gpu)] = 300.1
        bursts.append(Burst(families.POWER.id_of(gpu), slow, (300.1,) * len(slow)))
    return Batch(end_ns, sample=Sample(start_ns, end_ns, values), bursts=tuple(bursts))


def counter_batches(seconds, interval_ns=SECOND, gpus=1):
    yield Batch(
        EPOCH,
        platform=Platform("box", gpus=tuple(Gpu(n, "Test GPU") for n in range(gpus))),
        interval_ns=interval_ns,
        catalogue=catalogue_of(gpus),
        link=Link(LinkState.LIVE),
    )
    for start_ns in range(EPOCH, EPOCH + seconds * SECOND, interval_ns):
        yield counter_batch(start_ns, start_ns + interval_ns, gpus)


def readings_in(batches, metric=READ):
    bursts = [burst for batch in batches for burst in batch.bursts if burst.metric == metric]
    times = [time_ns for burst in bursts for time_ns in burst.times_ns]
    return np.array(times, np.int64), np.array([v for burst in bursts for v in burst.values])


def integral(times, values):
    return values[1:] @ np.diff(times)


def true_figures(batches, metric=READ):
    """The minimum, mean and maximum."""
    times, values = readings_in(batches, metric)
    return values.min(), integral(times, values) / (times[-1] - times[0]), values.max()


def figures_of(timeline, *limits, metric=READ):
    summary = timeline.summaries(*limits)[metric]
    return summary.minimum, summary.mean, summary.maximum
