"""Carries a feed's batches into history, and does what the screen asks."""

from __future__ import annotations

import itertools
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from glmon.console.messages import say
from glmon.console.streams import streams_on_terminal
from glmon.history import History
from glmon.hosts.feed import Feed
from glmon.launch.child import Child
from glmon.launch.environment import users_environment
from glmon.live.heap import HeapTrimmer
from glmon.model.batch import Batch, Link, LinkState, Marker, Outcome
from glmon.model.calls import Subjects
from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.controls import RunningProgram
from glmon.model.cuda_files import without_tracer
from glmon.model.errors import GlmonError
from glmon.model.processes import ProcessWatch, SignalRequest, SignalResult
from glmon.model.text import printable
from glmon.model.timeline import HostState

if TYPE_CHECKING:
    from glmon.history.live import Backlog
    from glmon.recording.files import Plan
    from glmon.recording.recorder import Recorder
    from glmon.tui.options import ScreenOptions

#: The agent is usually almost ready by then, and the screen need not flash up empty.
_FIRST_FRAME_PATIENCE_S = 0.15
#: Up to this many hosts each get a whole history's memory; more share that much between them.
_HOSTS_AT_FULL_MEMORY = 2
#: Long enough for an ended program's last events to be read and to arrive.
_LAST_EVENTS_NS = 750 * MILLISECOND
#: How `env`, a shell or the dynamic linker says, at once, that it cannot start the real program.
_CANNOT_START, _FALSE_START_S = (126, 127), 1.0
_COUNTERS_ON = "GPU counters on, where a GPU has them. They lock out profilers, and keep it awake."
_COUNTERS_OFF = "GPU counters off. Other profilers can use the GPU."


class LiveMonitor:
    """The `Monitor` behind every live command. Close it before its feed."""

    def __init__(self, feed: Feed, command: tuple[str, ...], plan: Plan | None = None) -> None:
        """`command` is what a recording may say of how it was made.

        With a plan it records from the start, or raises GlmonError. That recording is kept only
        after `keep_recording`.
        """
        self.program: RunningProgram | None = None
        self._feed, self._command = feed, command
        self._heap = HeapTrimmer()
        share = min(1.0, _HOSTS_AT_FULL_MEMORY / len(feed.hosts))
        self._histories = {host: History(host, share) for host in feed.hosts}
        self._probe = ProbeControl(self.notice)
        self._on_change: Callable[[], None] = lambda: None
        # Notices wait here until there is a screen, or a command that prints them.
        self._unheard: list[str] = []
        self._on_notice: Callable[[str], None] = self._unheard.append
        self._failure: Exception | None = None
        # Only the last can be at work.
        self._recorders = [self._record(plan)] if plan else []
        # Each batch must be either in a new recording's backlog or added to it, and not both.
        self._adding = threading.Lock()
        self._sampling = threading.Event()
        #: The recorder that the command asked for, as opposed to one started from the screen.
        self._planned = self._recorders[0] if plan else None
        self._run_ended_ns: int | None = None
        self._run_was_over = False
        #: Called, with no batch being added, when the program's last events have come; and again
        #: after any work of a process that it left behind.
        self.on_run_over: Callable[[], None] = lambda: None
        #: Runs out once the program has lasted long enough to count as started.
        self._start_timer = threading.Timer(_FALSE_START_S, self.keep_recording)
        self._start_timer.daemon = True
        self._reader = threading.Thread(target=self._read_feed, daemon=True)
        self._reader.start()

    @property
    def timelines(self) -> Sequence[History]:
        return list(self._histories.values())

    @property
    def run_is_over(self) -> bool:
        """Whether nothing has been traced since `on_run_over` was last called."""
        return self._run_was_over

    @property
    def probing(self) -> bool:
        return self._probe.running

    @property
    def probe_obstacle(self) -> str:
        return _one_line(self._probe.obstacle)

    @property
    def remote(self) -> bool:
        return self._feed.remote

    @property
    def recording_path(self) -> str | None:
        return next((printable(r.path) for r in self._recorders if r.active), None)

    def now_ns(self) -> int:
        return self._feed.clock.now_ns()

    def wait_until_sampling(self, patience_s: float) -> None:
        self._sampling.wait(patience_s)

    def subscribe(self, changed: Callable[[], None], notice: Callable[[str], None]) -> None:
        self._on_change, self._on_notice = changed, notice
        while self._unheard:
            notice(self._unheard.pop(0))

    def show(self, options: ScreenOptions) -> int:
        """On the screen, until the user quits."""
        from glmon.tui.start import run_live

        self.wait_until_sampling(_FIRST_FRAME_PATIENCE_S)
        try:
            with streams_on_terminal():
                return run_live(self, options)
        finally:
            self.print_notices()

    def print_notices(self) -> None:
        """From now on, since there is no screen to show them."""
        self.subscribe(lambda: None, say)

    def changed(self) -> None:
        self._on_change()

    def notice(self, message: str) -> None:
        self._on_notice(_one_line(message))

    def watch_processes(self, host: str, watch: ProcessWatch) -> None:
        self._feed.sources[host].watch_processes(watch)

    def signal_process(
        self, host: str, request: SignalRequest, answer: Callable[[SignalResult], None]
    ) -> None:
        self._feed.sources[host].signal_process(request, answer)

    @property
    def reads_counters(self) -> bool:
        return any(source.reads_counters for source in self._feed.sources.values())

    def toggle_counters(self) -> None:
        wanted = not self.reads_counters
        for source in self._feed.sources.values():
            source.read_counters(wanted)
        self.notice(_COUNTERS_ON if wanted else _COUNTERS_OFF)

    def toggle_probe(self) -> None:
        if self.program:
            raise GlmonError("The probe would disturb the program being measured.")
        if self.remote:
            raise GlmonError(
                "The probe runs on this machine, not on the hosts being watched."
                " Start 'glmon --probe' there, or use 'glmon run --ssh'."
            )
        if self._probe.running:
            self._probe.stop()
        else:
            self._probe.start()

    def toggle_recording(self) -> None:
        from glmon.recording.files import Plan

        with self._adding:
            if self.recording_path:
                self._stop_recording()
                return
            backlogs = {host: history.backlog() for host, history in self._histories.items()}
            plan = Plan(_unused_name(), self._command)
            self._recorders.append(self._record(plan, backlogs))
        self.notice(f"Recording to {plan.path}, starting with the history so far.")

    def mark(self, time_ns: int, note: str) -> None:
        markers = (Marker(time_ns, printable(note)),)
        for host in self._histories:
            self._feed.post(Batch(self.now_ns(), host, markers=markers))

    def keep_recording(self) -> None:
        """Nothing can refuse to start any more, so it may take an earlier recording's place."""
        if self._planned:
            self._planned.release()

    def note_outcome(self, outcome: Outcome) -> None:
        """Not through the feed, which may be behind or have failed when the recording closes."""
        self._add(Batch(self.now_ns(), self._feed.hosts[0], outcome=outcome))
        if self._planned and self._planned.held:
            self._judge_start(outcome, self._planned)
        self.changed()

    def close(self) -> None:
        """Waits for the agents' last batches. Raises what stopped the feed, if anything did."""
        self._on_change = lambda: None
        self._probe.close()
        self._feed.finish()
        self._reader.join()
        for recorder in self._recorders:
            recorder.close()
            # Perhaps for the second time, but the screen that showed it is gone.
            if recorder.failure or recorder.has_begun:
                self.notice(recorder.failure or f"Recorded to {recorder.where}")
        if self._failure:
            raise self._failure

    def _record(self, plan: Plan, backlogs: Mapping[str, Backlog] | None = None) -> Recorder:
        # Most monitors never record, and SQLite would delay their first frame.
        from glmon.recording.recorder import Recorder

        return Recorder(plan, self._feed.hosts, self.notice, backlogs, held=backlogs is None)

    def _judge_start(self, outcome: Outcome, recorder: Recorder) -> None:
        running = outcome == Outcome(outcome.name, outcome.pid)
        if running and recorder.displaces:
            self._start_timer.start()
        elif outcome.exit_status in _CANNOT_START and recorder.active:
            self._start_timer.cancel()
            recorder.finish()
            self.notice(f"{outcome.name} could not start, so no earlier recording is replaced.")
        else:
            recorder.release()

    def _stop_recording(self) -> None:
        self._recorders[-1].release()
        self._recorders[-1].finish()
        self.notice(f"Recorded to {self._recorders[-1].where}")

    def _add(self, batch: Batch) -> None:
        with self._adding:
            digest = self._histories[batch.host].add(batch)
            if self._recorders:
                self._recorders[-1].add(digest)
            ends_run = self._ends_run(batch)
            if ends_run and self._planned and self._planned.active:
                self._stop_recording()
        if ends_run:
            self.on_run_over()

    def _ends_run(self, batch: Batch) -> bool:
        """A run's recording and summary must not take in the time that its charts stay open."""
        if not self.program:
            return False
        trace, alive = batch.trace, self._histories[batch.host].state().programs
        is_at_work = self.program.exit_status is None or alive
        # The names of call sites may come late.
        has_news = trace and (trace.events or trace.tallies or trace.subjects != Subjects())
        if is_at_work or (self._run_was_over and has_news):
            self._run_ended_ns, self._run_was_over = None, False
            return False
        self._run_ended_ns = self._run_ended_ns or batch.time_ns
        if self._run_was_over or not batch.sample:
            return False
        self._run_was_over = batch.time_ns - self._run_ended_ns >= _LAST_EVENTS_NS
        return self._run_was_over

    def _read_feed(self) -> None:
        try:
            for batch in self._feed:
                is_urgent = not can_wait_for_a_sample(batch, self._histories[batch.host].state())
                self._add(batch)
                if batch.catalogue is not None:
                    self._sampling.set()
                if batch.link and batch.link.state is LinkState.LIVE and batch.link.message:
                    self.notice(f"{batch.host}: {batch.link.message}")
                if is_urgent:
                    self.changed()
                # Once even when idle, for what starting has freed.
                if batch.trace or not self._heap.has_trimmed:
                    self._heap.trim_if_due()
        except Exception as error:  # noqa: BLE001 - shown now, and raised again by close
            self._failure = error
            self._sampling.set()
            link = Link(LinkState.DOWN, printable(str(error)))
            for host in self._histories:
                self._add(Batch(self.now_ns(), host, link=link))
            self.notice(f"Monitoring stopped: {error}")


class ProbeControl:
    """Starts and stops the built-in workload under the live charts."""

    def __init__(self, notice: Callable[[str], None]) -> None:
        self._notice = notice
        #: Why its kernels will not show, if that is known.
        self.obstacle = ""
        self._workload: Child | None = None
        self._watcher: threading.Thread | None = None

    @property
    def running(self) -> bool:
        return self._workload is not None

    def start(self) -> None:
        # Most screens never start it, and this would delay their first frame.
        from glmon.trace.environment import foreseen_obstacles, tracing_environment

        environment = users_environment()
        try:
            environment |= tracing_environment(environment)
        except GlmonError as error:
            self.obstacle = f"The probe's kernels will not show: {error}"
        else:
            self.obstacle = " ".join(foreseen_obstacles(environment, sys.executable))
        if self.obstacle:
            self._notice(self.obstacle)
        self._workload = workload = Child.of_module(
            "glmon.probe.workload", without_tracer(environment)
        )
        self._watcher = threading.Thread(target=self._watch, args=(workload,), daemon=True)
        self._watcher.start()

    def stop(self) -> None:
        if self._workload:
            self._workload.end_input()
            self._workload = None

    def close(self) -> None:
        if workload := self._workload:
            self._workload = None
            workload.kill()
        if self._watcher:
            self._watcher.join(3)

    def _watch(self, workload: Child) -> None:
        while self._workload is workload and workload.read(timeout_s=1) != b"":
            pass
        cause = workload.close()
        if self._workload is workload:
            self._workload = None
            self._notice(f"The probe stopped: {cause}")


def can_wait_for_a_sample(batch: Batch, before: HostState) -> bool:
    """New figures for the GPUs' processes would cost a frame of their own every two seconds."""
    report, earlier = batch.processes, before.processes
    if not (report and earlier and before.interval_ns <= SECOND):
        return False
    is_listed = report.everything is not None or report.detail is not None
    return not is_listed and batch == Batch(batch.time_ns, batch.host, processes=report)


def _one_line(message: str) -> str:
    return printable(re.sub(r"\.?\n", ". ", message))


def _unused_name() -> str:
    stem = time.strftime("glmon-%Y%m%d-%H%M%S")
    names = (f"{stem}-{n}.glmon" if n > 1 else f"{stem}.glmon" for n in itertools.count(1))
    return next(name for name in names if not any(map(os.path.lexists, (name, f"{name}-wal"))))
