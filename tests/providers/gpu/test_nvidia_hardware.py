"""A real NVIDIA GPU under the probe's kernels, against nvidia-smi and the kernels' own counts."""

import shutil
import statistics
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from itertools import pairwise

import numpy as np
import pytest

from glmon import open_recording
from glmon.agent.sampler import Sampler
from glmon.model.batch import Settings
from glmon.model.clock import MILLISECOND, SECOND, Clock
from glmon.model.events import Kind
from glmon.model.processes import ProcessWatch
from tests.support.processes import running as running_command
from tests.support.tools import glmon, require

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU"),
]

# Runs one of the probe's kernels without pause. Each line is the time and the bytes copied by then.
LOAD = """
import sys, time
import numpy as np
from glmon.probe import devices
from glmon.probe.bench import MEBIBYTE, Bench

bench = Bench(devices.choose("nvidia").device, 1024 * MEBIBYTE)
bench.time(bench.filling(bench.source, 1))
command = bench.copying() if sys.argv[1] == "copy" else bench.arithmetic(np.float32, 0.02).launch
count, moved = max(1, round(0.1 / bench.time(command, 3))), 0
while True:
    bench.time(command, count)
    moved += count * 2 * bench.size
    print(time.time_ns(), moved, flush=True)
"""
# Keeps the GPU at work for 300 ms of each second, and drifts against the samples as it goes.
ON_AND_OFF = """
import time
import numpy as np
from glmon.probe import devices
from glmon.probe.bench import MEBIBYTE, Bench

bench = Bench(devices.choose("nvidia").device, 64 * MEBIBYTE)
command = bench.arithmetic(np.float32, 0.02).launch
count = round(0.3 / bench.time(command, 3))
for _ in range(25):
    time.sleep(0.74)
    bench.time(command, count)
"""
# glmon's metric, nvidia-smi's field, and the size of its unit.
FIELDS = (
    ("busy", "utilization.gpu", 1),
    ("power", "power.draw", 1),
    ("frequency", "clocks.gr", 1e6),
    ("memory_used", "memory.used", 1 << 20),
    ("temperature", "temperature.gpu", 1),
)


@contextmanager
def running(kernel):
    command = [sys.executable, "-c", LOAD, kernel]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as load:
        try:
            # Power and clocks take a second or two to settle.
            assert all(load.stdout.readline() for _ in range(20))
            yield load
        finally:
            load.kill()


class Live:
    def __init__(self, load):
        self.clock = Clock()
        self._settings = Settings(self.clock.offset_ns, processes=ProcessWatch(on_gpus=True))
        self._sampler = Sampler(self._settings, self.clock)
        self.close = self._sampler.close
        self.batches = []
        self.load = load
        values = self.step(0.5)
        described = self._sampler.describe()
        self.platform = described.platform
        self.metrics = {metric.id: metric for metric in described.catalogue}
        self.gpu = max(described.platform.gpus, key=lambda g: values.get(f"gpu.{g.number}.busy", 0))

    def step(self, seconds):
        time.sleep(seconds)
        self.batches.append(self._sampler.sample(self._settings))
        return self.batches[-1].sample.values

    def users(self):
        """The first screen's rows for its GPU, once they have had time to settle."""
        reports = []
        while len(reports) < 2:
            self.step(0.5)
            reports += filter(None, [self._sampler.processes.poll(self._settings)])
            assert len(self.batches) < 60, "the GPU never counted as in use"
        return [row for row in reports[-1].on_gpus if row.gpus[0].gpu == self.gpu.number]

    def id_of(self, name):
        return f"gpu.{self.gpu.number}.{name}"

    def ask_smi(self, *fields):
        query = [f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
        answer = subprocess.check_output(["nvidia-smi", "-i", self.gpu.bus_address, *query])
        return answer.decode().strip().split(", ")


@pytest.mark.parametrize("kernel", ["arithmetic", "copy"])
def test_agrees_with_nvidia_smi(kernel):
    with running(kernel) as load, closing(Live(load)) as live:
        rounds = [
            (live.step(0.5), live.ask_smi(*(field for _, field, _ in FIELDS))) for _ in range(6)
        ]
        name, uuid = live.ask_smi("name", "uuid")
    assert (live.gpu.name, live.gpu.uuid) == (name, uuid[4:].replace("-", ""))
    medians = {}
    for index, (metric, _, unit) in enumerate(FIELDS):
        ours = medians[metric] = statistics.median(v[live.id_of(metric)] for v, _ in rounds)
        theirs = statistics.median(float(answer[index]) * unit for _, answer in rounds)
        print(f"{name}, {kernel}: {metric} {ours:.6g}, nvidia-smi {theirs:.6g}")
        assert ours == pytest.approx(theirs, rel=0.05)
    assert medians["busy"] > 90

    bursts = [b for batch in live.batches for b in batch.bursts if b.metric == live.id_of("power")]
    times = [time_ns for burst in bursts for time_ns in burst.times_ns]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    print(f"{len(times)} power readings, {min(gaps) / 1e6:.1f} to {max(gaps) / 1e6:.1f} ms apart")
    assert 0 < min(gaps) <= max(gaps) < 100 * MILLISECOND
    # The last can come while the sample is being read.
    assert -20 * MILLISECOND < live.batches[-1].time_ns - times[-1] < 2.5 * SECOND
    assert statistics.median(bursts[-1].values) == pytest.approx(medians["power"], rel=0.05)


def test_the_first_screens_processes_are_nvidia_smis():
    with running("arithmetic") as load, closing(Live(load)) as live:
        before_s = time.process_time()
        rows = live.users()
        print(
            f"{len(live.batches)} samples and 3 lists: {time.process_time() - before_s:.3f} s CPU"
        )
        query = ["--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
        answer = subprocess.check_output(["nvidia-smi", "-i", live.gpu.bus_address, *query])
    theirs = dict(map(int, line.split(b",")) for line in answer.splitlines())
    busiest = max(rows, key=lambda row: row.gpus[0].percent)
    print(busiest)
    assert busiest.gpus[0].percent > 80
    assert busiest.gpus[0].memory_bytes / 2**20 == pytest.approx(theirs[busiest.pid], rel=0.02)
    # In a container the driver may give the host's pid, which must not be taken for one here.
    assert (busiest.pid == load.pid) != busiest.foreign
    assert (busiest.started is None) == busiest.foreign


@pytest.mark.parametrize("engine", ["encoder", "decoder"])
def test_a_video_engine_under_ffmpeg_agrees_with_nvidia_smi(engine, tmp_path):
    ffmpeg, clip = [require("ffmpeg"), "-nostdin", "-v", "error"], tmp_path / "clip.mp4"
    pattern = ["-f", "lavfi", "-i", "testsrc2=size=1920x1080", "-frames:v", "120"]
    codec = "h264_nvenc" if engine == "encoder" else "mpeg4"
    made = subprocess.run([*ffmpeg, *pattern, "-c:v", codec, clip], capture_output=True, text=True)
    if made.returncode and engine == "encoder":
        pytest.skip(f"needs a GPU with an encoder, which an H100 lacks: {made.stderr[:200]}")
    decoding = ["-hwaccel", "cuda", "-hwaccel_output_format", "cuda", "-stream_loop", "-1"]
    output = ["-c:v", codec] if engine == "encoder" else []
    command = [*ffmpeg, *decoding, "-i", clip, *output, "-f", "null", "-"]
    with running_command(*command) as load, closing(Live(load)) as live:
        # ffmpeg may leave the GPU's busy at 0, so that does not tell which GPU it is on.
        values, gpus = live.step(4), live.platform.gpus
        live.gpu = max(gpus, key=lambda gpu: values.get(f"gpu.{gpu.number}.{engine}_busy", 0))
        rounds = [(live.step(0.5), live.ask_smi(f"utilization.{engine}")) for _ in range(9)]
        shares = [getattr(row.gpus[0], f"{engine}_percent") for row in live.users()]
        assert load.poll() is None
    ours = statistics.median(values[live.id_of(f"{engine}_busy")] for values, _ in rounds)
    theirs = statistics.median(float(answer) for _, (answer,) in rounds)
    print(f"{engine} {ours}, nvidia-smi {theirs}, by process {shares}")
    assert ours == pytest.approx(theirs, abs=5)
    assert max(shares) == pytest.approx(ours, abs=15)
    assert ours > 5


def test_memory_bandwidth_is_what_a_copy_kernel_moves():
    with running("copy") as load, closing(Live(load)) as live:
        metric = live.metrics[live.id_of("memory_bandwidth")]
        if metric.unavailable:
            pytest.skip(metric.unavailable.explanation)
        ours = live.step(3)[metric.id]
        load.kill()
        counts = [tuple(map(int, line.split())) for line in load.stdout]
    sample = live.batches[-1].sample
    first, *_, last = (c for c in counts if sample.start_ns <= c[0] <= sample.end_ns)
    moved = (last[1] - first[1]) * SECOND / (last[0] - first[0])
    print(f"bandwidth {ours:.5g} B/s, by the kernel's count {moved:.5g}, peak {metric.maximum:.5g}")
    assert ours == pytest.approx(moved, rel=0.05)
    assert moved < metric.maximum


@pytest.fixture(scope="module")
def on_and_off(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "on-and-off.glmon"
    options = ("--no-tui", "--timing", "all", "--record", path)
    result = glmon("run", *options, "--", sys.executable, "-c", ON_AND_OFF)
    assert result.returncode == 0, result.stderr
    with open_recording(path) as recording:
        timeline = recording.timeline()
        platform = timeline.state().platform
        device = next(queue.device for queue in timeline.queues.values() if queue.device)
        yield recording, device, platform


def test_busy_is_the_kernels_share_of_each_sample(on_and_off):
    recording, device, platform = on_and_off
    busy = recording.series(f"gpu.{device.gpu_in(platform).number}.busy")
    events = recording.events()
    operations = recording.timeline().operations.values()
    kernels = events[
        np.isin(events["operation"], [o.id for o in operations if o.kind is Kind.KERNEL])
    ]
    errors = []
    for start_ns, end_ns, ours in zip(busy.start_ns, busy.end_ns, busy.values, strict=True):
        inside = [kernels[edge].clip(start_ns, end_ns) for edge in ("start_ns", "end_ns")]
        share = 100 * (inside[1] - inside[0]).sum() / (end_ns - start_ns)
        print(f"{(end_ns - start_ns) / SECOND:.2f} s: busy {ours:.1f}, kernels {share:.1f}")
        if end_ns - start_ns > 0.9 * SECOND:
            errors.append(abs(ours - share))
    assert len(errors) >= 25
    assert 25 < statistics.median(busy.values) < 35
    assert max(errors) < 5


def test_the_cache_is_the_l2_and_not_the_sum_of_the_first_level(on_and_off):
    _, device, platform = on_and_off
    size = device.memories(platform)["cache"]
    print(f"{device.name}: {size / 2**20} MiB; OpenCL gives {device.cache_bytes / 2**20}")
    assert size != device.cache_bytes
    assert size % (1 << 18) == 0
