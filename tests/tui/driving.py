"""A screen without a terminal, and a monitor without an agent."""

from unittest import mock

from rich.color import ColorSystem

from glmon.model.batch import Batch, Marker
from glmon.model.processes import SignalResult
from glmon.tui.actions.keymap import press
from glmon.tui.actions.mouse import Mouse
from glmon.tui.appearance import Appearance
from glmon.tui.draw.glyphs import BRAILLE
from glmon.tui.frame import StateUpdater, next_frame
from glmon.tui.state.background import Background
from glmon.tui.state.screen import ScreenState


class StandInProgram:
    command = ("/opt/bin/fluid", "--grid", "512")
    log_path = "/var/log/fluid.log"

    def __init__(self, lines=()):
        self.output, self.exit_status = list(lines), None
        self.typed, self.interrupts, self.size = b"", 0, None
        self.signals = []

    def lines(self):
        return self.output

    def resize(self, columns, rows):
        self.size = columns, rows

    def send(self, keys):
        self.typed += keys

    def interrupt(self):
        self.interrupts += 1

    def signal(self, number):
        self.signals.append(number)


class StandInMonitor:
    def __init__(self, timelines, program=None):
        self.timelines, self.program, self.remote = timelines, program, len(timelines) > 1
        self.probing, self.recording_path, self.watched = False, None, set()
        self.reads_counters, self.probe_obstacle = False, ""
        self.watches, self.signals, self.signal_result = {}, [], SignalResult.SENT

    def now_ns(self):
        return max(span[1] for each in self.timelines if (span := each.span() or (0, 10**18)))

    def subscribe(self, changed, notice):
        self.changed, self.notice = changed, notice

    def watch_processes(self, host, watch):
        self.watches[host] = watch
        (self.watched.add if watch.everything else self.watched.discard)(host)

    def signal_process(self, host, request, answer):
        self.signals.append((host, request))
        answer(self.signal_result)

    def toggle_probe(self):
        self.probing = not self.probing

    def toggle_counters(self):
        self.reads_counters = not self.reads_counters

    def toggle_recording(self):
        self.recording_path = None if self.recording_path else "run.glmon"

    def mark(self, time_ns, note):
        self.timelines[0].add(Batch(self.now_ns(), markers=(Marker(time_ns, note),)))


def state_for(
    *timelines,
    replay=False,
    program=None,
    panels=None,
    theme=None,
    glyphs=BRAILLE,
    colours=ColorSystem.TRUECOLOR,
):
    monitor = None if replay else StandInMonitor(timelines, program)
    appearance = Appearance(theme, glyphs, colours)
    return ScreenState(
        timelines, appearance, panels=panels, monitor=monitor, title="run.glmon" if replay else ""
    )


def _answer_at_once(background, question, version, compute):
    answers = vars(background).setdefault("answers", {})
    if (question, version) not in answers:
        answers[question, version] = compute()
    return answers[question, version]


class View:
    """Draws after each key, as the application does, but analyses within the frame.

    Energy and findings are slow, so they stay "not ready yet" unless `analyse` is set.
    """

    def __init__(self, *timelines, size=(160, 48), analyse=False, **options):
        self.screen, self.size = state_for(*timelines, **options), size
        self.viewport, self.mouse = self.screen.viewport, Mouse(self.screen)
        if not analyse:
            self.screen.inspection.costs = self.screen.inspection.findings = lambda *_: None
        self.quits = 0
        self.screen.quit = lambda: setattr(self, "quits", self.quits + 1)
        self._updater = StateUpdater(self.screen)
        self.draw()

    def draw(self):
        self._updater.before_frame()
        with mock.patch.object(Background, "ask", _answer_at_once):
            self.canvas = next_frame(self.screen, *self.size)
        self._updater.after_frame()
        return self

    def press(self, *keys):
        for key in keys:
            press(self.screen, key)
            self.draw()
        return self

    def resize(self, columns, rows):
        self.size = columns, rows
        return self.draw()

    @property
    def text(self):
        return self.canvas.text()

    def line(self, holding):
        return self.text.split("\n")[self.find(holding)[1]]

    def find(self, wanted):
        """The column and row where the text first appears."""
        for y, line in enumerate(self.text.split("\n")):
            if wanted in line:
                return line.index(wanted), y
        raise AssertionError(f"no {wanted!r} in\n{self.text}")

    def click(self, x, y):
        self.mouse.push(x, y)
        self.mouse.release()
        return self.draw()

    def ansi(self):
        appearance, rows = self.screen.appearance, self.canvas.runs(self.canvas.changed_rows(None))
        return appearance.glyphs.spell("\n".join(map(appearance.palette.sequence, rows)))
