"""A program that allocates too fast for every stack: its totals are exact, and its sites noisy."""

import random

import pytest

from glmon.analysis.device_memory import holdings
from glmon.analysis.study import Study
from glmon.model.calls import Allocation, subject_id
from tests.analysis.test_findings import said
from tests.analysis.test_findings_by_site import HOST, UNSITED, history_from, work
from tests.support.faults import GRID, LEAK, MIB, SITES, Story

STEPS, STEP_MS = 240, 10
SEEDS = range(40)
FOR_GOOD = STEPS
OTHER, THIRD = "weights", "upload"


def sampled(seed, lifetimes, one_in=16):
    """Each step allocates 1 MiB at each site, for as many steps as its function gives, if any.

    As in the tracer, one of each block is drawn and stands for all of it. A site of None is one
    whose stack cannot be taken.
    """
    chance, story = random.Random(seed), work(Story(), 0, STEPS * STEP_MS)
    calls = [
        (step, site, lifetime)
        for step in range(STEPS)
        for site, lifetime_at in lifetimes.items()
        if (lifetime := lifetime_at(step)) is not None
    ]
    drawn = {start + chance.randrange(one_in) for start in range(0, len(calls), one_in)}
    for index, (step, site, lifetime) in enumerate(calls):
        weights = {UNSITED: 1}
        if site and index in drawn:
            at_site = Allocation(subject_id(site), "buffer", SITES[site].id, estimated=True)
            weights = {at_site: one_in, UNSITED: 1 - one_in}
        for at_step, sign in (step, 1), (step + lifetime, -1):
            for subject, weight in weights.items() if at_step < STEPS else ():
                story.count(
                    subject, at_step * STEP_MS + 1, HOST, sign * weight, sign * weight * MIB
                )
    return story


def growths(story):
    return [each for each in Study(history_from(story)).findings if each.id == "memory_growth"]


def test_a_leak_beside_short_lived_buffers_has_its_site_and_its_true_size():
    for seed in SEEDS:
        story = sampled(seed, {"leak": lambda _: FOR_GOOD, OTHER: lambda _: 0})
        story.count(GRID, 0, HOST, 1, 96 * MIB)
        story.count(GRID, STEPS * STEP_MS, HOST, -1, -96 * MIB)
        (leak,) = growths(story)
        assert leak.site == SITES["leak"], seed
        assert f"grew steadily, by about {STEPS} MiB" in leak.message, seed
        assert "from a sample" in said(leak), seed


def test_of_two_leaks_at_least_one_is_named():
    for seed in SEEDS:
        story = sampled(seed, {"leak": lambda _: FOR_GOOD, OTHER: lambda _: FOR_GOOD})
        sites = [leak.site for leak in growths(story)]
        assert sites, seed
        assert set(sites) <= {SITES["leak"], SITES[OTHER]}, seed


def test_chance_makes_no_leak_of_pools():
    pools = dict.fromkeys(("leak", OTHER, THIRD), lambda _: 40)
    assert [seed for seed in SEEDS if growths(sampled(seed, pools, one_in=8))] == []


def test_a_pool_is_not_blamed_for_a_leak_that_has_no_stack():
    for seed in SEEDS:
        pool = {None: lambda _: FOR_GOOD, OTHER: lambda step: FOR_GOOD if step < 100 else None}
        assert {leak.site for leak in growths(sampled(seed, pool))} <= {None}, seed


def test_a_slow_leak_whose_stacks_were_all_taken_is_named_beside_a_sampled_one():
    for seed in SEEDS[:10]:
        story = sampled(seed, {OTHER: lambda _: FOR_GOOD, THIRD: lambda _: 0})
        for step in range(0, STEPS, 4):
            story.count(LEAK, step * STEP_MS + 1, HOST, 1, MIB)
        assert {leak.site for leak in growths(story)} == {SITES["leak"], SITES[OTHER]}, seed


@pytest.mark.parametrize("second_lifetime", [0, FOR_GOOD])
def test_what_the_sites_hold_adds_up_to_the_exact_total(second_lifetime):
    for seed in SEEDS[:10]:
        story = sampled(seed, {"leak": lambda _: FOR_GOOD, OTHER: lambda _: second_lifetime}, 7)
        story.count(LEAK, 0, HOST, 1, MIB)
        history = history_from(story)
        held = holdings(history, history.counts(), [HOST.id])
        total = 1 + STEPS * (2 if second_lifetime else 1)
        assert sum(each.bytes for each in held) == pytest.approx(total * MIB, abs=len(held)), seed
        assert sum(each.objects for each in held) == pytest.approx(total, abs=2), seed
        assert all(each.estimated for each in held), seed
