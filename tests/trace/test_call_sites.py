"""Where calls came from, in native code, and that finding it out never harms the program."""

import os
import shutil
import signal
import subprocess
from collections import Counter

import pytest

from glmon.model.calls import Pause, Site
from glmon.model.clock import MILLISECOND
from tests.support.marked_lines import marked_lines
from tests.support.tools import require
from tests.support.tracing import NATIVE, compile_c, run_traced, start_traced

SOURCE = NATIVE / "program_details.c"
LINES = marked_lines(SOURCE)
LIBRARY = """
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
static __attribute__((noinline)) int hidden(void) { return clFlush(0) + 1; }
int exported(void) { return clEnqueueBarrier(0) + hidden(); }
"""
USER = """#define CL_HPP_TARGET_OPENCL_VERSION 120
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#include <CL/opencl.hpp>
extern "C" int exported();
namespace app { template <class T, class U> unsigned long work(T, U) {
return cl::CommandQueue().finish() + 1; } }
int main() {
    cl::Platform::get();
    int result = app::work(1, 2u);
    return !(result + exported());
}
"""


def frames(seen, name):
    """The frame of each sampled call of an operation, and how many calls it stands for."""
    found = Counter()
    for site, count in seen.counted(Site):
        if seen.operations[count.operation] == name:
            found[site.frame] += count.number
    return found


def failed_at(seen):
    failures = (each for each in seen.subjects.values() if hasattr(each, "call"))
    return {each.call: seen.subjects[each.site] for each in failures}


def test_shares_of_a_flood_are_unbiased(program, fake):
    """Each run is over so soon that its shares are good only to about 0.08."""
    shares = Counter()
    for timing in ["all", "auto"] * 10:
        seen = run_traced([program, "two_sites", 20_000], fake, timing=timing, names=True)
        for frame, count in frames(seen, "spin_0").items():
            shares[frame.line] += count / 20_000 / 20
    expected = {LINES["one in four"]: 0.25, LINES["the rest"]: 0.75}
    assert dict(shares) == pytest.approx(expected, abs=0.09)
    assert shares.total() == pytest.approx(1, abs=0.03)


def test_few_calls_are_all_counted_with_their_callers(program, fake):
    seen = run_traced([program, "two_sites", 40], fake, names=True)
    found = {(f.file, f.line, f.function): n for f, n in frames(seen, "spin_0").items()}
    assert found == {
        (str(SOURCE), LINES["one in four"], "scenario_two_sites"): 10,
        (str(SOURCE), LINES["the rest"], "scenario_two_sites"): 30,
    }
    site, _ = seen.counted(Site)[-1]
    assert [caller.function for caller in site.callers] == ["main"]


def test_a_pause_is_named_by_the_calls_on_either_side(program, fake):
    seen = run_traced([program, "pause"], fake, names=True)
    pause, count = max(seen.counted(Pause), key=lambda pair: pair[1].amount)
    lines = [seen.subjects[site].frame.line for site in (pause.before_site, pause.after_site)]
    assert (pause.before, pause.after) == ("finish", "spin_0")
    assert lines == [LINES["before the pause"], LINES["after the pause"]]
    assert count.end_ns - count.start_ns == count.amount >= 300 * MILLISECOND
    assert count.end_ns == seen.events["spin_0"][1].queued_ns


def test_a_long_wait_is_no_pause(program, fake):
    seen = run_traced([program, "launch", 3, 1, 200_000_000], fake)
    assert [count for _, count in seen.counted(Pause) if count.amount > 150 * MILLISECOND] == []


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """A C++ program with lines, which uses the C++ bindings and a library without lines."""
    folder = tmp_path_factory.mktemp("a folder")
    (folder / "library.c").write_text(LIBRARY)
    (folder / "user.cpp").write_text(USER)
    library = folder / "libhelper.so"
    compile_c(library, "-w", "-shared", "-fPIC", "-s", folder / "library.c", "-lOpenCL")
    command = [require("c++"), "-g", "-w", folder / "user.cpp", library, "-lOpenCL"]
    subprocess.run([*command, "-o", folder / "user"], check=True)
    return folder / "user"


def test_the_users_frame_is_given_and_not_a_headers_or_a_librarys(user, fake):
    sites = failed_at(run_traced([user], fake, names=True))
    assert {call: str(site) for call, site in sites.items()} == {
        "clFinish": "user.cpp:6 in app::work<int, unsigned int>",
        "clEnqueueBarrier": "user.cpp:10 in main",
        "clFlush": "user.cpp:10 in main",
    }


def test_without_lines_a_symbol_is_given_only_where_it_covers_the_call(user, fake, tmp_path):
    stripped = shutil.copy(user, tmp_path)
    subprocess.run([require("strip"), "--strip-debug", stripped], check=True)
    sites = failed_at(run_traced([stripped], fake, names=True))
    assert str(sites["clEnqueueBarrier"]) == "exported in libhelper.so"
    assert str(sites["clFlush"]).startswith("libhelper.so+0x")
    assert [frame.function for frame in sites["clFlush"].callers] == ["exported", "main"]


def test_an_installed_program_is_given_and_not_the_c_library_beneath_it(user, fake, tmp_path):
    """As the C library's debug files would, the inner frames here lack lines and the outer have."""
    installed = tmp_path / "site-packages"
    shutil.copytree(user.parent, installed)
    command = [require("c++"), "-g", "-w", "user.cpp", "./libhelper.so", "-lOpenCL", "-o", "user"]
    subprocess.run(command, cwd=installed, check=True)
    seen = run_traced(["env", "-C", installed, "./user"], fake, names=True)
    assert str(failed_at(seen)["clEnqueueBarrier"]) == "exported in libhelper.so"


def test_a_program_that_was_built_anew_gets_no_lines_from_the_new_file(
    user, program, fake, tmp_path, watch
):
    copy = shutil.copy(user, tmp_path)
    start_traced([copy], fake, run_tag="tag").communicate()
    shutil.copy(program, copy)
    site = failed_at(watch("tag").poll().with_names())["clFinish"]
    assert (site.frame.file, site.frame.function, site.frame.module) == ("", "", copy)


def test_without_binutils_addresses_are_given(user, fake, watch, monkeypatch):
    start_traced([user], fake, run_tag="tag").communicate()
    monkeypatch.setenv("PATH", os.devnull)
    assert str(failed_at(watch("tag").poll().with_names())["clFinish"]).startswith("user+0x")


@pytest.mark.parametrize(
    ("scenario", "count"),
    [("wrong_unwind_table", 3), ("small_stack", 1), ("coroutine", 1), ("linker_locked", 1)],
)
def test_a_stack_that_is_hard_to_take_harms_nothing(program, fake, scenario, count):
    seen = run_traced([program, scenario], fake, names=True)
    assert {f.line: n for f, n in frames(seen, "spin_0").items()} == {LINES["launched once"]: count}


@pytest.mark.parametrize(
    ("how", "status", "told", "line"),
    [
        (0, -signal.SIGSEGV, (None, signal.SIGSEGV), "write to nowhere"),
        (1, -signal.SIGABRT, (None, signal.SIGABRT), "abort"),
        (2, 42, (None, None), None),
        (3, -signal.SIGSEGV, (None, signal.SIGSEGV), None),
        (4, -signal.SIGSEGV, (None, None), None),
        (5, 3, (3, None), None),
        (6, -signal.SIGKILL, (None, None), None),
    ],
)
def test_a_program_ends_as_it_would_and_leaves_word_if_it_can(
    program, fake, how, status, told, line
):
    seen = run_traced([program, "crash", how], fake, status=status, names=True)
    life = seen.life
    assert (life.exit_status, life.signal) == told
    site = seen.subjects.get(life.crash_site)
    assert (site and site.frame.line) == LINES.get(line)
    assert (life.cpu_ns is None, life.peak_memory_bytes is None) == (told == (None, None),) * 2
