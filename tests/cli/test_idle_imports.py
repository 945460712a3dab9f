"""What the first frame does not wait for, and what an idle screen keeps out of memory."""

import subprocess
import sys

from tests.support.tmux import Tmux
from tests.support.tools import GLMON

#: Python runs this as it starts. Each process lists its modules when it finds the file `ask`.
TELLING = """
import _thread, os, sys, time

def tell():
    folder = os.path.dirname(__file__)
    while not os.path.exists(f"{folder}/ask"):
        time.sleep(0.05)
    path = f"{folder}/{'agent' if 'glmon.agent' in sys.orig_argv else 'monitor'}"
    with open(f"{path}.part", "w") as file:
        print(*sys.modules, file=file)
    os.rename(f"{path}.part", path)

_thread.start_new_thread(tell, ())
"""
#: The monitor lists its modules as it loads the actions, straight after its first frame.
TELLING_AT_THE_FIRST_FRAME = """
import os, sys

def tell(event, details):
    if event == "import" and details[0] == "glmon.tui.app":
        with open(f"{os.path.dirname(__file__)}/monitor", "w") as file:
            print(*sys.modules, file=file)

sys.addaudithook(tell)
"""
#: Each with its submodules, and each at least 100 KiB.
NOT_IN_EITHER = {
    *("_hashlib", "_ssl", "email", "http", "importlib.metadata", "multiprocessing", "pyopencl"),
    *("psutil", "sqlite3", "urllib.request", "zipfile"),
    *("glmon.doctor", "glmon.export", "glmon.probe", "glmon.recording"),
}
NOT_IN_THE_MONITOR = {
    *("charset_normalizer", "markdown_it", "plotly", "prometheus_client", "pygments"),
    *("pathlib", "platformdirs", "shutil", "tempfile", "glmon.model.short_names"),
    *("numpy.ma", "numpy.random", "asyncio", "rich.console", "socket", "textual"),
    *("glmon.agent", "glmon.providers", "glmon.trace", "glmon.report.view"),
    *("glmon.analysis.energy", "glmon.analysis.findings", "glmon.hosts.ssh.source"),
}
NOT_BEFORE_THE_FIRST_FRAME = {
    *("random", "rich.style", "glmon.model.cpp_names", "glmon.tui.actions", "glmon.tui.dialogs"),
    *("glmon.cli.commands.run", "glmon.cli.commands.record", "glmon.cli.commands.replay"),
}
NOT_IN_THE_AGENT = {
    *("asyncio", "datetime", "numpy", "pathlib", "rich", "shutil", "socket", "subprocess"),
    *("tempfile", "textual", "glmon.trace.ring.follower", "glmon.trace.ring.reader"),
    *("glmon.providers.system.portable", "glmon.providers.system.portable_processes"),
    "glmon.providers.windows",
}


def heavy_among(modules, heavy):
    return {name for name in heavy for each in modules if f"{each}.".startswith(f"{name}.")}


def test_an_idle_screen_loads_nothing_heavy(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(TELLING)
    told = tmp_path / "monitor", tmp_path / "agent"
    with Tmux([*GLMON, "-i", "100ms"], 160, 48, env={"PYTHONPATH": tmp_path}) as screen:
        screen.wait_for("CPU load", "%")
        screen.press("F1")
        screen.wait_for("Ctrl-L")
        screen.press("Down", "Enter")
        screen.type("\x1b[<64;60;5M")
        screen.press("Space")
        screen.wait_for("paused")
        (tmp_path / "ask").touch()
        screen.wait_for(lambda _: all(path.exists() for path in told))
    monitor, agent = (path.read_text().split() for path in told)
    assert "glmon.tui.dialogs.help" in monitor
    assert "glmon.trace.collector" in agent
    assert heavy_among(monitor, NOT_IN_EITHER | NOT_IN_THE_MONITOR) == set()
    # NVIDIA's bindings import several of them.
    unwanted = NOT_IN_EITHER if "pynvml" in agent else NOT_IN_EITHER | NOT_IN_THE_AGENT
    assert heavy_among(agent, unwanted) == set()


def test_the_first_frame_waits_for_nothing_that_it_can_do_without(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(TELLING_AT_THE_FIRST_FRAME)
    with Tmux([*GLMON, "--theme", "light"], 160, 48, env={"PYTHONPATH": tmp_path}) as screen:
        screen.wait_for("CPU load")
        screen.press("Space")
        screen.wait_for("paused")
    monitor = (tmp_path / "monitor").read_text().split()
    assert "glmon.tui.panels.screen" in monitor
    unwanted = NOT_IN_EITHER | NOT_IN_THE_MONITOR | NOT_BEFORE_THE_FIRST_FRAME
    assert heavy_among(monitor, unwanted) == set()


def test_starting_compiles_the_methods_of_no_frozen_dataclass():
    script = """
import glmon.agent.loop, glmon.live.monitor, glmon.tui.start
made = [kind for kind in object.__subclasses__() if hasattr(kind, "__dataclass_params__")]
print(len(made) > 50, [kind for kind in made if kind.__dataclass_params__.frozen])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True []\n"


def test_a_kernels_detail_loads_no_masked_arrays():
    script = "import sys, glmon.tui.dialogs.operation; print('numpy.ma' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_ssl_can_still_be_loaded_after_asyncio():
    script = """
from glmon.tui import textual_loading
textual_loading.load_asyncio_without_ssl()
import asyncio, ssl
print(asyncio.run(asyncio.sleep(0, ssl.SSLContext.__name__)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "SSLContext\n"
