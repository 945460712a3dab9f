"""--sudo with --counters, by a real unprivileged user, where only root may profile."""

import sys

import pytest

from tests.providers.test_sudo import printed, run
from tests.support.tools import REPOSITORY
from tests.support.unprivileged import USER_ID

# The monitor's part, then that of two agents, each of which turns the counters on twice.
SCRIPT = f"""
import json, os, socket, sys
sys.path.append({str(REPOSITORY)!r})
from glmon.agent import root_counters
from glmon.agent.sampler import Sampler
from glmon.model.batch import Settings
from glmon.model.clock import Clock
from glmon.providers.gpu.counters.providers import NvidiaCounters
from glmon.providers.gpu.counters.state import STARTER_KEY
from glmon.providers.gpu.inventory import GpuInventory
from glmon.providers.registry import built_in_providers
from tests.support.fake_counters import Controls, is_running
from tests.support.waiting import wait_for

case = sys.argv[1]
library = Controls("/run/own/controls", setattr)
(library.folder / "libcupti.so").write_text("as it was")
if case != "open to all":
    library.set("for-root")
NvidiaCounters.may_need_root = classmethod(lambda *_: True)
from_start = case != "turned on later"
descriptors = root_counters.run_opener(prompt=False, gpu_counters=from_start)
(library.folder / "libcupti.so").write_text("changed")

def agent(path):
    sampler = Sampler(Settings(0, counters=from_start, counters_socket=path), Clock(0))
    sampler._machine.gpus.identify_nvidia("0000:3b:00.0", "10de:2335", "GPU", None)
    def outcome():
        sampler.sample(Settings(0))
        metric = next(m for m in sampler.describe().catalogue if m.id == "gpu.0.memory_read")
        why = metric.unavailable
        return "read" if not why else why.reason == "permission" and why.summary
    for _ in range(2):
        sampler.switch_counters(True)
        outcomes.add(wait_for(outcome))
        sampler.switch_counters(False)
        wait_for(lambda: not library.running)
    sampler.close()
    for descriptor in sampler._machine.root.root_descriptors.values():
        os.close(descriptor)

outcomes = set()
with root_counters.offering(descriptors) as path:
    for _ in range(2):
        agent(path)
as_root = [helper for helper in library.helpers if helper["user"] == 0]
wait_for(lambda: not any(is_running(helper["parent"]) for helper in as_root))
print(json.dumps({{
    "outcomes": list(outcomes),
    "users": [helper["user"] for helper in library.helpers],
    "libraries": [helper["libraries"] for helper in as_root],
    "starters": len({{helper["parent"] for helper in as_root}}),
    "has starter": STARTER_KEY in descriptors,
}}))
"""


@pytest.fixture
def seen(request):
    return printed(run(sys.executable, "-c", SCRIPT, request.param))


@pytest.mark.parametrize("seen", ["for root"], indirect=True)
def test_one_sudo_serves_every_agent_and_toggle_with_the_library_as_it_then_was(seen):
    assert seen["outcomes"] == ["read"]
    assert seen["users"] == [USER_ID, 0, 0] * 2
    assert (seen["starters"], seen["libraries"]) == (1, [["as it was"]] * 4)


@pytest.mark.parametrize("seen", ["open to all"], indirect=True)
def test_root_is_not_used_where_it_is_not_needed(seen):
    assert (seen["outcomes"], seen["users"]) == (["read"], [USER_ID] * 4)


@pytest.mark.parametrize("seen", ["turned on later"], indirect=True)
def test_sudo_alone_leaves_no_root_process_and_the_reason_says_what_to_do(seen):
    assert seen["outcomes"] == ["needs --sudo and --counters from the start"]
    assert (seen["has starter"], set(seen["users"])) == (False, {USER_ID})
