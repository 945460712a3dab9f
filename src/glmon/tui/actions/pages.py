"""Opens the larger dialogs. Each is loaded when first asked for, not before the first frame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from glmon.tui.state.screen import ScreenState


def open_help(session: ScreenState, keys: Mapping[str, Sequence[tuple[str, str]]]) -> None:
    from glmon.tui.dialogs.help import Help

    session.dialog = Help(session, keys)


def open_explanations(session: ScreenState) -> None:
    from glmon.tui.dialogs.explanations import Explanations

    session.dialog = Explanations(session)


def open_findings(session: ScreenState) -> None:
    from glmon.tui.dialogs.findings import Findings

    session.dialog = Findings(session)


def open_picker(session: ScreenState) -> None:
    from glmon.tui.dialogs.picker import Picker

    session.dialog = Picker(session)


def open_detail(session: ScreenState) -> None:
    from glmon.tui.dialogs.detail import KernelDetail

    session.dialog = KernelDetail(session)
