"""perf_event_open by real calls, and the CPU's counters on synthetic PMUs."""

import errno
import os
import subprocess
import sys
import time

import pytest

from glmon.model.clock import SECOND
from glmon.model.metrics import Reason
from glmon.providers.cpu.counters import TracedCounters
from glmon.providers.machine import Machine
from glmon.providers.perf import Perf
from glmon.providers.perf_abi import PerfEvent
from glmon.providers.sysroot import Sysroot
from tests.support.clocks import ManualClock
from tests.support.machines import Watch, opened_by_sudo

SOFTWARE = 1
CPU_CLOCK, TASK_CLOCK, PAGE_FAULTS = (PerfEvent(SOFTWARE, config) for config in range(3))
CYCLES, INSTRUCTIONS, MISSES = 0, 1, 3


def open_or_check_denial(perf, event, cpu, pid=-1):
    """The counter; or, for a user without the right, None after checking that glmon says so."""
    try:
        return perf.open(event, cpu, pid)
    except PermissionError as error:
        reason = perf.explain(error, "test")
    assert reason.reason in (Reason.PERMISSION, Reason.VIRTUAL)
    assert Sysroot().number("proc/sys/kernel/perf_event_paranoid") > (0 if pid < 0 else 2) or (
        "seccomp" in str(reason)
    )
    return None


def test_the_software_clock_counts_a_second_a_second():
    if counter := open_or_check_denial(Perf(Sysroot()), CPU_CLOCK, min(os.sched_getaffinity(0))):
        assert counter.rate() is None
        time.sleep(0.3)
        assert counter.rate() == pytest.approx(SECOND, rel=0.1)


def test_an_event_described_in_sysfs_counts():
    perf = Perf(Sysroot())
    pmu = perf.pmu("msr")
    assert pmu or os.uname().machine != "x86_64"
    if pmu and (counter := open_or_check_denial(perf, pmu.event("tsc"), pmu.cpus()[0])):
        counter.rate()
        time.sleep(0.1)
        assert 0.5e9 < counter.rate() < 7e9


def test_a_counter_closes_when_dropped_and_is_never_inherited():
    if counter := open_or_check_denial(Perf(Sysroot()), TASK_CLOCK, -1, pid=0):
        descriptor = counter._descriptor
        assert not os.get_inheritable(descriptor)
        del counter
        with pytest.raises(OSError, match="Bad file descriptor"):
            os.fstat(descriptor)


TOUCHES_PAGES = """
import mmap, os, sys, threading
def touch():
    pages = mmap.mmap(-1, 20_000 * mmap.PAGESIZE)
    pages[::mmap.PAGESIZE] = bytes(20_000)
go = threading.Event()
early = threading.Thread(target=lambda: (go.wait(), touch()))
early.start()
print(flush=True)
sys.stdin.readline()
go.set()
early.join()
late = threading.Thread(target=touch)
late.start()
late.join()
if not os.fork():
    touch()
    os._exit(0)
os.wait()
"""


def test_the_traced_program_is_counted_once_with_its_threads_and_children():
    machine = Machine(Sysroot(), ManualClock())
    if not open_or_check_denial(machine.perf, PAGE_FAULTS, -1, pid=0):
        return
    tag = os.urandom(8).hex()
    traced = TracedCounters(machine, tag)
    traced.events[0] = [PAGE_FAULTS]
    assert traced.rates() == {}
    programs = [
        subprocess.Popen(
            [sys.executable, "-c", TOUCHES_PAGES],
            env={**os.environ, "TAG": value},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for value in (tag, "another")
    ]
    for program in programs:
        program.stdout.readline()
    traced.rates()
    for program in programs:
        program.communicate(b"\n")
    machine.clock.time_ns += SECOND
    assert traced.rates()[0] == pytest.approx(60_000, rel=0.05)


def test_terms_fill_their_bits_from_low_to_high(tree):
    formats = {"event": "config:0-7,32-35", "edge": "config:18", "mask": "config1:4-7"}
    events = {"split": "event=0x1c7,edge,mask=?", "whole": "config=0x100003", "odd": "nothing=1"}
    pmu = Perf(Sysroot(str(tree.pmu("box", 12, events=events, formats=formats)))).pmu("box")
    assert pmu.event("split", mask=9) == PerfEvent(12, 1 << 32 | 1 << 18 | 0xC7, 0x90)
    assert pmu.event("whole") == PerfEvent(12, 0x100003)
    assert pmu.event("odd") is pmu.event("absent") is None


def test_multiplexing_is_made_up_for_and_never_running_is_no_measurement(tree, counters):
    counters.rate(0, MISSES, 1000, running=0.25)
    counters.rate(0, INSTRUCTIONS, 3000, running=0.5).rate(0, CYCLES, 2000)
    watch = Watch(tree.cpu().pmu("cpu", 4), counters=counters)
    values = watch.step()
    assert (values["cpu.cache_misses"], values["cpu.instructions_per_cycle"]) == (2000, 1.5)
    counters.rate(0, MISSES, 1000, cpu=1, running=0)
    assert "cpu.cache_misses" not in watch.step()


def test_each_kind_of_core_is_counted_on_its_own_cpus(tree, counters):
    tree.cpu(0xBA, count=6).pmu("cpu_core", 4, cpus="0-1").pmu("cpu_atom", 10, cpus="2-5")
    counters.rate(0, 4 << 32 | MISSES, 1000).rate(0, 10 << 32 | MISSES, 10)
    assert Watch(tree, counters=counters).step()["cpu.cache_misses"] == 2040


@pytest.mark.parametrize(
    ("cpu", "label"), [({}, "LLC"), ({"vendor": "AuthenticAMD", "family": 0x19}, "L2")]
)
def test_the_label_names_the_cache(tree, counters, cpu, label):
    watch = Watch(tree.cpu(**cpu).pmu("cpu", 4), counters=counters.rate(0, MISSES, 1))
    assert label in watch.metrics["cpu.cache_misses"].label


def deny_system_wide(counters):
    allowed = counters.open

    def open_counter(event, cpu, pid=-1):
        if pid < 0:
            raise OSError(errno.EACCES, "Permission denied")
        return allowed(event, cpu, pid)

    counters.open = open_counter
    return counters


def test_under_run_a_denial_leaves_the_programs_own_misses_on_a_hybrid_cpu(tree, counters):
    tree.cpu(0xBA).pmu("cpu_core", 4, cpus="0").pmu("cpu_atom", 10, cpus="1")
    tree.write("proc/70/environ", b"A=b\0TAG=abc\0").folder("proc/70/task/70").folder(
        "proc/70/task/71"
    )
    tree.write("proc/80/environ", b"TAG=abcd\0").folder("proc/80/task/80")
    counters.rate(0, 4 << 32 | MISSES, 1000, running=0.75)
    counters.rate(0, 10 << 32 | MISSES, 200, running=0.25)
    watch = Watch(tree, counters=deny_system_wide(counters), run_tag="abc")
    assert watch.step()["cpu.cache_misses"] == 2 * (750 + 50)
    assert "traced program" in watch.metrics["cpu.cache_misses"].note
    assert "glmon run" in Watch(tree, counters=counters).why("cpu.cache_misses").explanation


@pytest.mark.parametrize(("flags", "reason"), [("hypervisor", Reason.VIRTUAL), ("", Reason.DRIVER)])
def test_a_denial_that_hides_an_absence_does_not_suggest_sudo(tree, counters, flags, reason):
    watch = Watch(tree.cpu(flags=flags).pmu("cpu", 4), counters=deny_system_wide(counters))
    missing = watch.why("cpu.cache_misses")
    assert (missing.reason, missing.remedy) == (reason, None)


@pytest.mark.parametrize(
    ("code", "level", "status", "reason", "remedy"),
    [
        (errno.EACCES, 2, "CapEff:\t0", Reason.PERMISSION, "--sudo"),
        (errno.EACCES, 3, "CapEff:\t4000000000", Reason.PERMISSION, "--sudo"),
        (errno.EACCES, 2, "CapEff:\t4000000000", Reason.PERMISSION, None),
        (errno.EPERM, 2, "Seccomp:\t2", Reason.VIRTUAL, "PERFMON"),
        (errno.EPERM, 3, "Seccomp:\t2", Reason.VIRTUAL, "perf_event_paranoid=2"),
        (errno.EACCES, 2, "CapEff:\t0\nCapBnd:\ta80425fb", Reason.PERMISSION, "--cap-add PERFMON"),
        (errno.EACCES, 3, "CapEff:\t0\nCapBnd:\ta80425fb", Reason.PERMISSION, "paranoid=2"),
        (
            errno.EACCES,
            3,
            "CapEff:\t4000000000\nCapBnd:\t4000000000",
            Reason.PERMISSION,
            "paranoid=2",
        ),
        (errno.EACCES, 3, "CapEff:\t0\nCapBnd:\t1ffffffffff", Reason.PERMISSION, "--sudo"),
        (errno.ENOENT, 2, "", Reason.DRIVER, None),
        (errno.EOPNOTSUPP, 2, "", Reason.DRIVER, None),
        (errno.ENOSYS, 2, "Seccomp:\t0", Reason.DRIVER, None),
        (errno.EMFILE, 2, "", Reason.FAILED, None),
    ],
)
def test_each_refusal_has_its_own_reason(tree, code, level, status, reason, remedy):
    tree.write("proc/sys/kernel/perf_event_paranoid", level).write("proc/self/status", status)
    missing = Perf(Sysroot(str(tree))).explain(OSError(code, os.strerror(code)), "cpu")
    assert missing.reason is reason
    assert remedy in missing.remedy if remedy else missing.remedy is None
    assert missing.needs_sudo == (remedy == "--sudo")


@pytest.mark.parametrize(
    "disabled",
    [(), ("aperf", "rapl-pmu"), ("cpu-counters", "intel-gpu-pmu"), ("memory-controller",)],
)
def test_sudo_opens_just_what_the_providers_read(tree, counters, disabled):
    listed = {
        "msr": ("tsc", "aperf", "mperf", "smi"),
        "power": ("energy-pkg", "energy-psys"),
        "uncore_imc": ("data_reads", "data_writes", "io_requests"),
        "i915": ("rcs0-busy", "rcs0-wait", "rcs0-sema", "vcs1-busy", "actual-frequency"),
    }
    tree.cpu(count=4).pmu("cpu", 4).pci("0000:00:02.0", "8086:0166", driver="i915", card=0)
    for number, (pmu, names) in enumerate(listed.items(), 10):
        events = {name: f"config={config}" for config, name in enumerate(names)}
        tree.pmu(pmu, number, events=events, **{} if pmu == "msr" else {"cpumask": "0,2"})
    for pmu_type in (0, 10, 11, 12, 13):
        for config in range(5):
            counters.rate(pmu_type, config, 1000)
    watch = Watch(tree, counters=counters, disabled_providers=disabled)
    assert opened_by_sudo(watch) == sorted(counters.opened)
    assert disabled or len(counters.opened) == 3 * 4 + (1 + 2 * 4) + 3 + 2 * 2 + 2


def test_sudo_leaves_the_tsc_shut_where_no_clock_can_be_told_from_it(tree):
    assert opened_by_sudo(Watch(tree.cpu().pmu("msr", 10, events={"tsc": "config=0"}))) == []


@pytest.mark.parametrize(("pmu", "insists"), [("apple_firestorm_pmu", True), ("cpum_cf", False)])
@pytest.mark.parametrize("traced", [False, True])
def test_guests_are_excluded_for_apples_pmu_alone(tree, counters, pmu, insists, traced):
    allowed = counters.rate(0, INSTRUCTIONS, 3000).rate(0, CYCLES, 2000).open

    def open_counter(event, cpu, pid=-1):
        if getattr(event, "exclude_guest", False) != insists:
            raise OSError(errno.EOPNOTSUPP, "Operation not supported")
        return allowed(event, cpu, pid)

    counters.open = open_counter
    tree.pmu(pmu, 8, cpus="0-1").write("proc/7/environ", b"TAG=abc\0").folder("proc/7/task/7")
    watch = Watch(tree, counters=deny_system_wide(counters) if traced else counters, run_tag="abc")
    assert watch.step()["cpu.instructions_per_cycle"] == 1.5


def test_the_kernel_takes_the_guest_flag_for_an_exclusion():
    perf = Perf(Sysroot())
    pmu = perf.pmu("msr")
    if not (pmu and open_or_check_denial(perf, pmu.event("tsc"), pmu.cpus()[0])):
        pytest.skip("needs the right to count on the msr PMU, which refuses every exclusion")
    with pytest.raises(OSError, match="Invalid argument"):
        perf.open(pmu.event("tsc")._replace(exclude_guest=True), pmu.cpus()[0])


def test_sudo_is_not_offered_for_counters_that_it_does_not_open(tree):
    missing = Perf(Sysroot(str(tree))).explain(OSError(errno.EACCES, "no"), "xe_0000_00_02.0")
    assert "--sudo" not in missing.remedy
    assert "perf_event_paranoid=0" in missing.remedy


def test_a_saved_tree_never_opens_the_live_machines_counters(tree):
    events = {"energy-pkg": "event=0"}
    tree.cpu().pmu("power", SOFTWARE, events=events, formats={"event": "config:0-7"})
    tree.write("proc/sys/kernel/perf_event_paranoid", -1)
    assert "power.package.0" not in Watch(tree).step()
