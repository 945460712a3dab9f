"""Twenty simulated seconds of two programs with planted faults.

`train.py` runs under `glmon run`, and exits with 0. In the phase "warm-up" it builds three
programs, of which one fails, and allocates weights that it holds to the end. The phase "train" has
32 of the phase "step". Each step leaks a buffer and is followed by a pause, and from the 11th on
each has a launch that fails. `gemm` has one build in the warm-up and another in the steps.

`solver` is native. It runs from the 2nd second, in no phase, and crashes in the 12th.
"""

from collections import Counter
from dataclasses import replace

from glmon.model.batch import Batch, Outcome
from glmon.model.calls import (
    Allocation,
    Count,
    Failure,
    Frame,
    Life,
    Pause,
    Site,
    Subjects,
    subject_id,
)
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.events import (
    EVENT,
    PHASES_API,
    Build,
    Flag,
    Kind,
    Operation,
    Program,
    Queue,
    Tally,
    Timing,
    Trace,
    Variant,
)
from glmon.model.metrics import Metric, Sample, Unit
from glmon.model.program_metrics import FIGURES, Owner, program_metric
from tests.support.scenes import EPOCH, event, history_of
from tests.support.simulation import GPU, PLATFORM

MS, MIB = MILLISECOND, 1 << 20
SECONDS, STEPS, FIRST_FAILING_STEP = 20, 32, 10
WEIGHTS_BYTES, LEAK_BYTES, GRID_BYTES = 256 * MIB, 4 * MIB, 64 * MIB


def _site(frame, *callers):
    return Site(subject_id(frame, callers), frame, callers)


def _python(line, function, *callers):
    frames = [Frame("/home/ada/train.py", *place) for place in ((line, function), *callers)]
    return _site(*frames)


_SOLVER_MAIN = Frame("/home/ada/solver.c", 140, "main", "/home/ada/solver", 0x1A40)
SITES = {
    "probe": _python(12, "find_device", (88, "main")),
    "build": _python(21, "compile_kernels", (90, "main")),
    "bad build": _python(24, "compile_kernels", (90, "main")),
    "weights": _python(31, "load_weights", (91, "main")),
    "upload": _python(33, "load_weights", (91, "main")),
    "warm-up": _python(40, "warm_up", (93, "main")),
    "forward": _python(52, "forward", (71, "step"), (96, "main")),
    "relu": _python(53, "forward", (71, "step"), (96, "main")),
    "backward": _python(61, "backward", (72, "step"), (96, "main")),
    "leak": _python(70, "step", (96, "main")),
    "bad launch": _python(74, "step", (96, "main")),
    "download": _python(76, "step", (96, "main")),
    "finish": _python(77, "step", (96, "main")),
    "stencil": _site(Frame("/home/ada/solver.c", 88, "relax", "/home/ada/solver", 0x15C2)),
    # One has a symbol and no line, and one not even that.
    "grid": _site(Frame(function="grid_new", module="/usr/lib/libgrid.so", address=0x2210)),
    "halo": _site(Frame(module="/usr/lib/libgrid.so", address=0x31F4), _SOLVER_MAIN),
    "crash": _site(Frame("/home/ada/solver.c", 97, "relax", "/home/ada/solver"), _SOLVER_MAIN),
}
BUILD_LOG = (
    "<source>:3:9: warning: unused variable 'scale'",
    "<source>:7:14: error: use of undeclared identifier 'bias'",
    "<source>:8:5: warning: implicit conversion loses precision",
    "<source>:12:2: error: expected ';' after expression",
    "<source>:12:2: note: to match this '('",
    "2 warnings and 2 errors generated.",
)


def _failure(call, code, name, site, **details):
    return Failure(subject_id(call, code), call, code, name, SITES[site].id, **details)


NO_DEVICE = _failure("clGetDeviceIDs", -1, "CL_DEVICE_NOT_FOUND", "probe", probing=True)
NO_QUERY = _failure("clGetDeviceInfo", -30, "CL_INVALID_VALUE", "probe", probing=True)
BAD_BUILD = _failure("clBuildProgram", -11, "CL_BUILD_PROGRAM_FAILURE", "bad build", log=BUILD_LOG)
BAD_LAUNCH = _failure(
    "clEnqueueNDRangeKernel", -54, "CL_INVALID_WORK_GROUP_SIZE", "bad launch", kernel="softmax"
)
WEIGHTS, LEAK, GRID = (
    Allocation(subject_id("buffer", name), "buffer", SITES[name].id)
    for name in ("weights", "leak", "grid")
)
PAUSE = Pause(subject_id("pause"), "finish", "gemm", SITES["finish"].id, SITES["forward"].id)

SMALL_TILES = Build("3fa9c1d27b6e4a08", "-DTILE=8", 512, 64, 32, 0, 32, 1024)
LARGE_TILES = Build("b71e05c4d9f2836a", "-DTILE=16 -cl-mad-enable", 2048, 256, 96, 24, 32, 512)
PLAIN = Build("5c0de4417a93be21", "", 0, 0, None, None, 32, 1024)

#: Each as it ended.
TRAINER = Life(
    subject_id(4100),
    4100,
    "train.py",
    EPOCH + 50 * MS,
    EPOCH + 19_500 * MS,
    cpu_ns=9_500 * MS,
    peak_memory_bytes=900 * MIB,
    device_bytes=WEIGHTS_BYTES + STEPS * LEAK_BYTES,
    peak_device_bytes=WEIGHTS_BYTES + STEPS * LEAK_BYTES,
    exit_status=0,
)
SOLVER = Life(
    subject_id(4200),
    4200,
    "solver",
    EPOCH + 2 * SECOND,
    EPOCH + 11_990 * MS,
    cpu_ns=1_200 * MS,
    peak_memory_bytes=80 * MIB,
    device_bytes=GRID_BYTES,
    peak_device_bytes=2 * GRID_BYTES,
    signal=11,
    crash_site=SITES["crash"].id,
    unfinished="stencil",
    unfinished_site=SITES["stencil"].id,
    limits_passed=("It has more than 4,096 call sites, and the rest are not named",),
)

_KINDS = {
    Kind.KERNEL: ("gemm", "relu", "stencil"),
    Kind.TRANSFER: ("write buffer", "read buffer"),
    Kind.BUILD: ("build program",),
    Kind.WAIT: ("finish",),
    Kind.PHASE: ("warm-up", "train", "step"),
}
#: With the agent's ids. A timeline has its own.
OPERATIONS = {
    name: Operation(number, kind, name, PHASES_API if kind is Kind.PHASE else "opencl")
    for number, (kind, name) in enumerate(((k, n) for k in _KINDS for n in _KINDS[k]), 1)
}
_HOST, _DEVICE, _PHASES, _SOLVER_HOST, _SOLVER_DEVICE = QUEUES = (
    Queue(1, TRAINER.pid, TRAINER.name, 0, api="opencl"),
    Queue(2, TRAINER.pid, TRAINER.name, 1, GPU, api="opencl"),
    Queue(3, TRAINER.pid, TRAINER.name, 0, api=PHASES_API),
    Queue(4, SOLVER.pid, SOLVER.name, 0, api="opencl"),
    Queue(5, SOLVER.pid, SOLVER.name, 1, GPU, api="opencl"),
)
CATALOGUE = (
    Metric("cpu.load", Unit.PERCENT, "CPU load", maximum=100),
    Metric("gpu.0.power", Unit.WATTS, "GPU 0 power", maximum=700),
)
_WARM_UP, _STEP = ("warm-up",), ("train", "step")
_IDLE_WATTS, _WATTS = 60, {"gemm": 400, "relu": 180, "stencil": 250}


class Story:
    """Gathers events and counts, whose times are milliseconds from `EPOCH`."""

    def __init__(self):
        self.events, self.counts, self.subjects = [], [], {}
        self.variants = {((), None): 0}

    def variant(self, phases=(), build=None):
        return self.variants.setdefault((phases, build), len(self.variants))

    def count(self, subject, at_ms, queue, number=1, amount=0, phases=(), length_ms=0, **fields):
        start_ns = EPOCH + int(at_ms * MS)
        self.subjects[subject.id] = subject
        times = start_ns, start_ns + int(length_ms * MS)
        fields = {"variant": self.variant(phases)} | fields
        self.counts.append(Count(subject.id, *times, number, amount, queue.id, **fields))

    def run(self, name, at_ms, length_ms, queue, site=None, phases=(), build=None, **fields):
        """Returns when it ends."""
        who = {"operation": OPERATIONS[name].id, "variant": self.variant(phases, build)}
        start_ns = int(at_ms * MS)
        if queue.device:
            fields["queued_ns"] = EPOCH + start_ns - 20_000
        else:
            fields["timing"] = Timing.HOST
        self.events.append(event(start_ns, int(length_ms * MS), queue=queue.id, **who, **fields))
        if site:
            self.count(SITES[site], at_ms, queue, **who)
        return at_ms + length_ms

    def trace(self, second, lives):
        """What ended in that second."""
        within = range(EPOCH + second * SECOND, EPOCH + (second + 1) * SECOND)
        events = [each for each in self.events if each.end_ns in within]
        counts = tuple(each for each in self.counts if each.end_ns in within)
        launches, moved = Counter(), Counter()
        for each in events:
            launches[each.operation, each.queue, each.variant] += each.weight
            moved[each.operation, each.queue, each.variant] += each.bytes
        told = [self.subjects[count.subject] for count in counts]
        return Trace(
            tuple(OPERATIONS.values()) if second == 0 else (),
            tuple(q for q in QUEUES if second == (2 if q.pid == SOLVER.pid else 0)),
            b"".join(EVENT.pack(*each) for each in events),
            tuple(Tally(*key[:2], launches[key], moved[key], key[2]) for key in launches),
            programs=tuple(Program(life.pid, life.name) for life in lives if not life.end_ns),
            abandoned=sum(bool(life.unfinished) for life in lives),
            variants=tuple(
                Variant(n, *key) for key, n in self.variants.items() if n and not second
            ),
            subjects=Subjects.of([*(() if second else SITES.values()), *told, *lives]),
            counts=counts,
        )

    def watts(self, second):
        start_ns = EPOCH + second * SECOND
        above = {OPERATIONS[name].id: watts - _IDLE_WATTS for name, watts in _WATTS.items()}
        return _IDLE_WATTS + sum(
            above.get(each.operation, 0) * overlap_ns / SECOND
            for each in self.events
            if (overlap_ns := min(each.end_ns, start_ns + SECOND) - max(each.start_ns, start_ns))
            > 0
        )

    def life_at(self, life, now_ns):
        if now_ns > life.end_ns:
            return life
        queues = [queue.id for queue in QUEUES if queue.pid == life.pid]
        held = peak = 0
        for count in self.counts:
            allocates = isinstance(self.subjects[count.subject], Allocation)
            if allocates and count.queue in queues and count.end_ns < now_ns:
                held += count.amount
                peak = max(peak, held)
        cpu_ns = life.cpu_ns * (now_ns - life.start_ns) // (life.end_ns - life.start_ns)
        so_far = cpu_ns, life.peak_memory_bytes, held, peak
        return Life(life.id, life.pid, life.name, life.start_ns, None, *so_far)


def _warm_up(story):
    story.count(NO_DEVICE, 60, _HOST, 2, length_ms=1)
    story.count(NO_QUERY, 70, _HOST, 3, length_ms=1)
    story.run("warm-up", 200, 2_700, _PHASES, global_y=1)
    story.run("build program", 210, 300, _HOST, "build", _WARM_UP)
    story.run("build program", 520, 320, _HOST, "build", _WARM_UP)
    story.run("build program", 850, 90, _HOST, "bad build", _WARM_UP, flags=Flag.FAILED)
    story.count(BAD_BUILD, 940, _HOST, phases=_WARM_UP)
    story.count(WEIGHTS, 1_000, _HOST, 4, WEIGHTS_BYTES, _WARM_UP)
    for at_ms in range(1_010, 1_200, 50):
        story.run("write buffer", at_ms, 40, _DEVICE, "upload", _WARM_UP, bytes=WEIGHTS_BYTES // 4)
    sizes = {"global_x": 512, "global_y": 512, "local_x": 8, "local_y": 8}
    for at_ms in range(1_300, 1_940, 40):
        story.run("gemm", at_ms, 30, _DEVICE, "warm-up", _WARM_UP, SMALL_TILES, **sizes)


def _train(story):
    story.run("train", 3_000, STEPS * 500, _PHASES, global_y=1)
    sizes = {"global_x": 1024, "global_y": 1024, "local_x": 16, "local_y": 16}
    for step in range(STEPS):
        start_ms = 3_000 + step * 500
        story.run("step", start_ms, 300, _PHASES, None, ("train",), global_x=1, global_y=1)
        story.count(LEAK, start_ms + 1, _HOST, 1, LEAK_BYTES, _STEP)
        now_ms = start_ms + 2
        for site in ("forward", "forward", "backward") * 4:
            now_ms = story.run("gemm", now_ms, 20, _DEVICE, site, _STEP, LARGE_TILES, **sizes)
            now_ms = story.run("relu", now_ms, 2, _DEVICE, "relu", _STEP, PLAIN, global_x=1 << 20)
        if step >= FIRST_FAILING_STEP:
            story.count(BAD_LAUNCH, start_ms + 5, _HOST, phases=_STEP)
        story.run("read buffer", now_ms, 24, _DEVICE, "download", _STEP, bytes=16 * MIB)
        now_ms = story.run("finish", start_ms + 10, 282, _HOST, "finish", _STEP)
        if step < STEPS - 1:
            story.count(PAUSE, now_ms, _HOST, 1, 210 * MS, ("train",), length_ms=210)


def _solve(story):
    story.count(GRID, 2_010, _SOLVER_HOST, 2, 2 * GRID_BYTES)
    story.count(GRID, 4_010, _SOLVER_HOST, -1, -GRID_BYTES)
    sizes = {"global_x": 4096, "local_x": 64}
    for start_ms in range(2_320, 11_900, 500):
        for at_ms in range(start_ms, start_ms + 100, 10):
            story.run("stencil", at_ms, 8, _SOLVER_DEVICE, "stencil", build=PLAIN, **sizes)
        story.run("read buffer", start_ms + 100, 1, _SOLVER_DEVICE, "halo", bytes=MIB)


def batches():
    """An opening one, and then one for each second. `batches()[:9]` has both programs running."""
    story = Story()
    for part in _warm_up, _train, _solve:
        part(story)
    running = Outcome(TRAINER.name, TRAINER.pid)
    made = [Batch(EPOCH, "", PLATFORM, SECOND, CATALOGUE, outcome=running)]
    for second in range(SECONDS):
        start_ns, end_ns = EPOCH + second * SECOND, EPOCH + (second + 1) * SECOND
        lives = [
            story.life_at(life, end_ns)
            for life in (TRAINER, SOLVER)
            if life.start_ns < end_ns and life.end_ns >= start_ns
        ]
        values = {"cpu.load": 10.0 + 12 * len(lives), "gpu.0.power": story.watts(second)}
        sample = Sample(start_ns, end_ns, values)
        made.append(Batch(end_ns, sample=sample, trace=story.trace(second, lives)))
    made[-1] = replace(made[-1], outcome=replace(running, exit_status=0))
    return made


def with_program_metrics(made):
    """`train.py` has slot 0 and `solver` slot 1."""
    lives = TRAINER, SOLVER
    listed = [
        program_metric(slot, figure, Owner(life.name, life.pid))
        for slot, life in enumerate(lives)
        for figure in FIGURES
    ]
    yield replace(made[0], catalogue=(*CATALOGUE, *listed))
    for batch in made[1:]:
        values = dict(batch.sample.values)
        for life in (life for life in batch.trace.subjects.lives if not life.end_ns):
            prefix = f"program.{[each.pid for each in lives].index(life.pid)}"
            values[f"{prefix}.cpu"] = 100 * life.cpu_ns / (batch.time_ns - life.start_ns)
            values[f"{prefix}.memory"] = life.peak_memory_bytes
            values[f"{prefix}.device_memory"] = life.device_bytes
        yield replace(batch, sample=replace(batch.sample, values=values))


def history():
    return history_of(batches())


def operation_id(timeline, name):
    return next(each.id for each in timeline.operations.values() if each.name == name)
