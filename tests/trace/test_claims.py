"""When rings are removed with several monitors, and what a collector hands to the next."""

import os
import random
import time
from collections import Counter

import pytest

from glmon.model.clock import SECOND
from glmon.model.events import Kind
from glmon.trace import claims, gaps
from tests.support.tracing import start_traced


def files(suffix):
    folder = os.environ["GLMON_RING_DIR"]
    return [os.path.join(folder, name) for name in os.listdir(folder) if name.endswith(suffix)]


def age(claim, by_ns):
    os.utime(claim, ns=(0, time.monotonic_ns() - by_ns))


@pytest.fixture
def run(program, fake):
    return lambda *words, **options: start_traced([program, *words], fake, **options).communicate()


def test_a_ring_goes_when_the_last_monitor_has_read_it(watch, run):
    first, second, of_another_run = watch(), watch("tag"), watch("other")
    run("launch", 7, run_tag="tag")
    first.poll().poll()
    assert len(files(".ring")) == 1
    second.poll()
    first.poll()
    assert (files(".ring"), first.kernels, second.kernels) == ([], {"spin_0": 7}, {"spin_0": 7})
    assert of_another_run.poll().kernels == {}


def test_a_runs_ring_waits_for_its_monitor_to_start_but_not_to_come_back(watch, run):
    of_all = watch()
    run("launch", 7, run_tag="tag")
    of_all.poll()
    of_the_run = watch("tag")
    of_all.poll()
    assert of_the_run.poll().kernels == {"spin_0": 7}
    run("launch", 2, run_tag="tag")
    of_the_run.close()
    assert (of_all.poll().kernels, files(".ring")) == ({"spin_0": 9}, [])


@pytest.mark.parametrize("remover", ["monitor", "program"])
def test_a_stopped_monitor_holds_rings_only_so_long_and_then_knows_it(watch, run, remover):
    stopped = watch()
    (claim,) = files(".claim")
    other = watch() if remover == "monitor" else None

    def go_on():
        return other.poll() if other else run("only_queue")

    run("launch", 7)
    age(claim, claims.CLAIM_LASTS_NS - 5 * SECOND)
    go_on()
    (ring, *_) = sorted(files(".ring"), key=os.path.getctime)
    age(claim, claims.CLAIM_LASTS_NS + SECOND)
    go_on()
    assert not os.path.exists(ring)
    assert [gap.cause for gap in stopped.collector.poll().uncounted] == [gaps.REMOVED]
    run("launch", 2)
    assert stopped.poll().kernels == {"spin_0": 2}


def test_a_ring_stays_until_its_trace_has_arrived(monitor, run):
    watching = monitor()
    run("launch", 7)
    watching.poll(arrives=False)
    assert len(files(".ring")) == 1
    watching.replace_agent()
    watching.poll()
    watching.poll()
    assert (watching.counts.of(Kind.KERNEL), watching.uncounted) == ({"spin_0": 7}, [])
    assert files(".ring") == []


def test_one_that_could_not_wait_is_known_to_be_missing(monitor, run, monkeypatch):
    watching = monitor()
    run("launch", 7)
    monkeypatch.setattr(claims, "CLAIM_LASTS_NS", 0)
    watching.poll(arrives=False)
    assert files(".ring") == []
    watching.replace_agent()
    watching.poll(arrives=False)
    watching.replace_agent()
    watching.poll()
    watching.replace_agent()
    watching.poll()
    assert watching.uncounted == [gaps.REMOVED]


@pytest.mark.parametrize("tag", [None, "tag"])
def test_counts_are_exact_wherever_agents_die(program, fake, monitor, run, start_paused, tag):
    chance, truth, watching = random.Random(12), Counter(), monitor(tag)
    workers = [start_paused([program, "on_request"], fake, run_tag="tag") for _ in range(3)]
    for _ in range(300):
        kernel, count, step = chance.randrange(40), chance.randrange(1, 50), chance.random()
        if step < 0.4:
            worker = chance.choice(workers)
            print(kernel, count, file=worker.stdin, flush=True)
            worker.stdout.readline()
            truth[f"spin_{kernel}"] += count
        elif step < 0.5:
            run("launch", count, run_tag="tag")
            truth["spin_0"] += count
        elif step < 0.8:
            watching.poll()
        else:
            for _ in range(chance.randrange(3)):
                watching.poll(arrives=False)
            watching.replace_agent()
    watching.poll()
    assert (watching.counts.of(Kind.KERNEL), watching.uncounted) == (truth, [])
