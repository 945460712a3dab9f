"""Starts and stops the built-in workload under the live charts."""

from __future__ import annotations

import threading
from collections.abc import Callable

from glmon.cli.environment import users_environment
from glmon.launch.child import Child
from glmon.model.errors import GlmonError
from glmon.trace.environment import tracing_environment


class ProbeControl:
    def __init__(self, notice: Callable[[str], None]) -> None:
        self._notice = notice
        self._workload: Child | None = None
        self._watcher: threading.Thread | None = None

    @property
    def running(self) -> bool:
        return self._workload is not None

    def start(self) -> None:
        environment = users_environment()
        try:
            environment |= tracing_environment(environment)
        except GlmonError as error:
            self._notice(f"The probe's kernels will not show: {error}")
        self._workload = workload = Child.of_module("glmon.probe.workload", environment)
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
