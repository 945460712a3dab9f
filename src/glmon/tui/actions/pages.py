"""Opens the larger dialogs. Each is loaded when first asked for, not before the first frame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from glmon.tui.state.session import Session


def open_help(session: Session, keys: Mapping[str, Sequence[tuple[str, str]]]) -> None:
    from glmon.tui.dialogs.help import Help

    session.dialog = Help(session, keys)


def open_explanations(session: Session) -> None:
    from glmon.tui.dialogs.explanations import Explanations

    session.dialog = Explanations(session)


def open_findings(session: Session) -> None:
    from glmon.tui.dialogs.findings import Findings

    session.dialog = Findings(session)


def open_picker(session: Session) -> None:
    from glmon.tui.dialogs.picker import Picker

    session.dialog = Picker(session)


def open_detail(session: Session) -> None:
    from glmon.tui.dialogs.detail import KernelDetail

    session.dialog = KernelDetail(session)
