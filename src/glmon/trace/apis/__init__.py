"""What differs by API: how its tracer gets into a program, and why nothing was seen."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from glmon.trace.apis import opencl


class TracedApi(Protocol):
    """A module of this package."""

    #: As its tracer writes it in a ring, and as a sentence has it.
    NAME: str
    TITLE: str

    def variables(
        self, environ: Mapping[str, str], program: str | None, libraries: str, ring_folder: str
    ) -> dict[str, str]:
        """Those that make a program load its tracer from the folder `libraries`."""

    def explain_notes(self, notes: Collection[str]) -> str:
        """What a process has done, if its ring's notes say why it has no queue."""

    def explain_no_ring(self, files: Sequence[str], environ: Mapping[str, str]) -> tuple[str, bool]:
        """What a process with those files mapped has done, and whether it bypasses the tracer."""

    def runs_untraced(self, files: Sequence[str]) -> bool:
        """Whether a process with those files mapped has a driver, and not the tracer."""

    def asks_for_tracer(self, environ: Mapping[str, str]) -> bool:
        """Whether those variables were meant to load the tracer."""

    def explain_no_driver(self, environ: Mapping[str, str]) -> str:
        """A sentence, if no program with these variables can use it."""


APIS: dict[str, TracedApi] = {api.NAME: api for api in (opencl,)}
ANY_TITLE = " or ".join(api.TITLE for api in APIS.values())
