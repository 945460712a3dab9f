"""The agent's own threads, whose failure is the agent's."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable


def start(work: Callable[..., object], *arguments: object) -> threading.Thread:
    def guarded() -> None:
        try:
            work(*arguments)
        except (BrokenPipeError, ConnectionResetError):
            os._exit(0)
        except BaseException:  # noqa: BLE001 - the monitor shows this, and starts a new agent
            import traceback

            traceback.print_exc()
            os._exit(1)

    thread = threading.Thread(target=guarded, daemon=True)
    thread.start()
    return thread
