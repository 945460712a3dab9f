"""--timing auto. The sampler's rules are tested on a simulated clock, which load cannot sway."""

import ctypes
import random
from collections import Counter
from statistics import mean

import pytest

from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.events import Flag, Timing
from tests.support.seeded_sampler import compile_sampler, starts
from tests.support.tracing import run_traced

COST_NS = 15_000


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    library = compile_sampler(tmp_path_factory.mktemp("sampling"))
    whole = ctypes.c_int64
    library.sampling_weight.argtypes = [ctypes.c_void_p, whole, ctypes.c_double, whole, whole]
    return library


@pytest.fixture
def simulate(library):
    """Takes launches as (name, duration, time until the next), and gives each one's weight."""
    start_times_ns = starts(library)

    def run(launches):
        samplers = {name: ctypes.create_string_buffer(128) for name, _, _ in set(launches)}
        time_ns, weights = next(start_times_ns), []
        for name, duration_ns, gap_ns in launches:
            launch = samplers[name], COST_NS, duration_ns, time_ns, False
            weights.append(library.sampling_weight(*launch))
            time_ns += gap_ns
        return weights

    return run


def test_all_are_timed_while_that_is_cheap(simulate):
    assert set(simulate([("a", 1000, MILLISECOND)] * 5000)) == {1}


def test_a_burst_in_a_quiet_program_is_timed_in_full(simulate):
    burst = [("a", 1000, 5000)] * 299 + [("a", 1000, 2 * SECOND)]
    assert set(simulate(burst * 5)) == {1}


@pytest.mark.parametrize("names", [1, 3, 20])
def test_timing_a_flood_costs_about_two_percent(simulate, names):
    launches = [(index % names, 1000, 20_000) for index in range(300_000)]
    later = simulate(launches)[150_000:]
    cost = sum(map(bool, later)) * COST_NS / (len(later) * 20_000)
    assert 0.006 < cost < 0.025


def test_rare_and_long_launches_in_a_flood_are_all_timed(simulate):
    round_ = [("flood", 1000, 5000)] * 1000 + [("long", MILLISECOND, 5000)] * 3
    launches = (round_ * 2 + [("rare", 1000, 5000)]) * 40
    weights = Counter(
        (name, weight) for (name, *_), weight in zip(launches, simulate(launches), strict=True)
    )
    assert (weights["rare", 1], weights["long", 1]) == (40, 240)
    assert weights["flood", 0] > 70_000


def test_full_timing_returns_when_the_flood_ends(simulate):
    weights = simulate([("a", 1000, 5000)] * 50_000 + [("a", 1000, 20 * MILLISECOND)] * 50)
    assert set(weights[-35:]) == {1}


def test_totals_are_unbiased_whatever_the_pattern(simulate):
    # A fixed stride would see only some phases of these, and the last block is left unfinished.
    chance = random.Random(1)
    launches = [
        (
            "a",
            1000 + 20_000 * (index % 2) + 200_000 * (index % 16 == 0),
            chance.choice([3000, 9000]),
        )
        for index in range(10_037)
    ]
    truth_ns = sum(duration_ns for _, duration_ns, _ in launches)
    estimates = [
        sum(weight * launch[1] for weight, launch in zip(simulate(launches), launches, strict=True))
        for _ in range(60)
    ]
    assert len(set(estimates)) > 30
    # One estimate's standard deviation is 20%, and the mean's 2.6%. A stride is out by 90% or more.
    assert mean(estimates) == pytest.approx(truth_ns, rel=0.15)


def test_a_real_flood_keeps_its_counts_and_its_totals(program, fake):
    seen = run_traced([program, "flood"], fake, timing="auto")
    assert seen.kernels == {"spin_0": 200_000, "spin_1": 20, "spin_2": 100}
    assert len(seen.events["spin_0"]) < 100_000
    assert seen.total_ns("spin_0") == pytest.approx(200_000 * 5000, rel=0.15)
    assert (seen.total_ns("spin_1"), seen.total_ns("spin_2")) == (20 * 1000, 100 * MILLISECOND)


def test_the_rate_of_timing_is_reported(program, fake, watch, start_paused):
    seen = watch()
    start_paused([program, "two_bursts", 500_000], fake, timing="auto")
    assert seen.poll().programs[0].timing_one_in >= 16


@pytest.mark.parametrize(("platform", "switches"), [("NVIDIA CUDA", True), ("Other", False)])
def test_nvidia_stamps_only_the_sample_of_a_program_that_asks_for_events(
    program, fake, tmp_path, platform, switches
):
    truth = tmp_path / "truth"
    variables = fake | {"FAKE_ICD_PLATFORM": platform, "FAKE_ICD_TRUTH": truth, "WANT_EVENTS": 1}
    events = run_traced([program, "launch", 50_000], variables, timing="auto").events["spin_0"]
    events = [event for event in events if not event.flags & Flag.INFERRED]
    assert len(events) < 25_000
    assert {event.timing for event in events} == {Timing.ALIGNED}
    assert len(truth.read_text().splitlines()) == (len(events) if switches else 50_000)
