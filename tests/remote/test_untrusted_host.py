"""What a host can and cannot do to the monitor, whatever it sends."""

import sys
from dataclasses import replace

import pytest

from glmon.hosts.ssh import guard
from glmon.hosts.ssh.guard import BatchGuard
from glmon.hosts.ssh.shipment import Shipment
from glmon.model.batch import Batch, LinkState
from glmon.model.clock import SECOND, Clock
from glmon.model.events import Program, Running, Trace, Uncounted
from glmon.model.metrics import Burst, Metric, Unit
from glmon.wire.frames import WireError
from tests.support.fine_readings import counter_batch
from tests.support.scenes import EPOCH, event, history_of, sample_batch, trace_batch
from tests.support.sshd import link_becomes, open_ssh_feed, python39, until
from tests.support.tools import glmon

IMPOSTOR = """
import os, sys, time
from glmon.agent.loop import _read_messages
from glmon.model.batch import *
from glmon.model.metrics import *
from glmon.model.platform import *
from glmon.wire import frames, messages
def send(message, encoder=messages.Encoder()):
    frames.write_all(1, encoder.frame(message))
left = int(sys.argv[1])
while left:
    left -= len(os.read(0, left))
frames.write_all(1, frames.GREETING)
for message in _read_messages(0):
    if isinstance(message, Settings):
        break
    send(messages.Pong(message.sent_ns, 0))
now = time.time_ns()
{}
sys.stdin.buffer.read()
"""


def impersonate_agent(sshd, lines):
    """For every host but "good"."""
    (sshd.home / "impostor.py").write_text(IMPOSTOR.format(lines))
    sshd.configure("Host good\n SetEnv ROLE=honest")
    sshd.add_script(
        "python3",
        f'[ "$1" = -V ] || [ "$ROLE" = honest ] && exec {python39()} "$@"\n'
        f"exec {sys.executable} {sshd.home}/impostor.py {len(Shipment().data)}",
    )


class StillClock(Clock):
    time_ns = EPOCH

    def now_ns(self):
        return self.time_ns


def test_nothing_that_it_says_reaches_the_terminal_as_a_command(sshd):
    impersonate_agent(
        sshd,
        r"""
bad = "\x1b]0;x\x07\x9b"
missing = Unavailable(Reason.DRIVER, bad, (bad,), bad, bad)
catalogue = (Metric(bad, Unit.WATTS, bad, note=bad, unavailable=missing),)
send(messages.UserNotice(bad))
send(Batch(now, "other", Platform(bad, bad, bad), None, catalogue, Sample(now - 9, now, {bad: 1})))
""",
    )
    for words in (["doctor"], ["stream", "--count", 1, "--format", "csv"]):
        result = glmon(*words, *sshd.options())
        said = result.stdout + result.stderr
        assert (result.returncode, r"\x1b]0;x" in said, "other" in said) == (0, True, False)
        assert not set(said) & set("\x1b\x07\x9b")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("os.write(1, b'\\xff' * 99)", "damaged header"),
        ("send(messages.StreamData(1, b'text'))", "out of turn"),
        ("send(messages.Pong(1, 1))", "never sent"),
        ("send(messages.Progress(data=b'\\xff' * 99))", "bookmarks are malformed"),
        ("send(Batch(now, sample=Sample(1, now, {str(n): 1 for n in range(9999)})))", "limit"),
    ],
)
def test_a_host_that_breaks_the_rules_is_dropped_and_the_others_go_on(sshd, lines, cause):
    impersonate_agent(sshd, lines)
    with open_ssh_feed(sshd, "bad", "good") as feed:
        assert cause in link_becomes(feed, LinkState.DOWN, "bad").link.message
        assert until(feed, lambda batch: batch.sample).host == "good"


def test_wild_times_cannot_stretch_the_timeline_and_are_counted():
    year_ns, watch = 365 * 86400 * SECOND, BatchGuard(StillClock())
    batches = [
        sample_batch(EPOCH + year_ns, {"a": 1.0}),
        sample_batch(EPOCH - year_ns, {"a": 1.0}),
        sample_batch(EPOCH - year_ns, {"a": 2.0}, interval_ns=year_ns),
        sample_batch(EPOCH - SECOND, {"a": 3.0}),
        Batch(1, bursts=(Burst("a", (1,), (1.0,)),), interval_ns=0),
        trace_batch(
            [event(0, 5), event(0, 3600 * SECOND), event(-86400 * SECOND, 86400 * SECOND)],
            running=(Running(0, 0, 1),),
            lost=-7,
        ),
    ]
    history = history_of(map(watch.admit, batches))
    first_ns, last_ns = history.span()
    assert EPOCH - 6 * SECOND < first_ns < last_ns < EPOCH + 3 * SECOND
    assert history.losses() == (2, 0, 3)
    assert history.readings("a").values.tolist() == [2.0]
    assert history.state().interval_ns == SECOND
    assert history.state().running[0].since_ns > EPOCH - 601 * SECOND


@pytest.mark.parametrize(
    "make",
    [
        lambda n: Batch(EPOCH, bursts=tuple(Burst(f"{n}.{m}", (), ()) for m in range(99))),
        lambda n: Batch(
            EPOCH,
            catalogue=tuple(Metric(str(m), Unit.WATTS, f"{n:2000}") for m in range(99)),
        ),
        lambda n: Batch(EPOCH, trace=Trace(programs=(Program(1, "x" * 2000),) * n)),
    ],
    ids=["ids", "labels", "programs"],
)
def test_what_is_kept_cannot_grow_without_end(make):
    watch = BatchGuard(StillClock())
    watch.admit(make(1))
    with pytest.raises(WireError, match="the limit is"):
        list(map(watch.admit, map(make, range(200))))


def test_a_large_machine_whose_gpu_keeps_dozing_stays_within_the_limits():
    watch = BatchGuard(StillClock())
    awake = tuple(Metric(f"cpu.{n}.load", Unit.PERCENT, "x" * 200) for n in range(300))
    asleep = (*(replace(metric, note="asleep") for metric in awake[:30]), *awake[30:])
    assert all(watch.admit(Batch(EPOCH, catalogue=c)).catalogue for c in [awake, asleep] * 300)


def test_a_flood_is_slowed_and_a_burst_is_not():
    clock = StillClock()
    watch = BatchGuard(clock)
    clock.time_ns += 60 * SECOND
    delays = [watch.delay_s(100) for _ in range(10 * guard.MESSAGES_PER_SECOND)]
    assert delays[4 * guard.MESSAGES_PER_SECOND] == 0
    assert delays[-1] == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize(("times_over", "slowed"), [(1, False), (30, True)])
def test_the_counters_of_eight_gpus_pass_and_a_flood_of_readings_is_slowed(times_over, slowed):
    clock = StillClock()
    watch, batch = BatchGuard(clock), counter_batch(EPOCH, EPOCH + SECOND, gpus=8)
    for _ in range(3):
        clock.time_ns += SECOND
        for _ in range(times_over):
            assert watch.admit(batch).bursts == batch.bursts
    assert (watch.delay_s(100) > 0) == slowed


def test_a_reading_at_a_wild_time_costs_only_itself():
    batch = Batch(EPOCH, bursts=(Burst("a", (1, EPOCH), (1.0, 2.0)),))
    assert BatchGuard(StillClock()).admit(batch).bursts == (Burst("a", (EPOCH,), (2.0,)),)


def test_uncounted_launches_are_kept_whatever_their_times():
    gaps = (Uncounted(EPOCH - SECOND, EPOCH, "plain"), Uncounted(1 << 61, -5, "wild" * 999))
    history = history_of(
        [BatchGuard(StillClock()).admit(Batch(EPOCH, trace=Trace(uncounted=gaps)))]
    )
    plain, wild = history.state().uncounted
    assert (plain, len(wild.cause)) == (gaps[0], guard.MAX_CAUSE_LENGTH)
    assert wild.start_ns < EPOCH < wild.end_ns
