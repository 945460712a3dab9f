"""The real terminal: what it can draw, what it sends, and leaving it as it was found."""

from typing import Protocol


class TerminalListener(Protocol):
    """Is told, in the event loop, what happens to the terminal."""

    def received(self, data: bytes) -> None: ...

    def resized(self) -> None: ...

    def repaint(self) -> None:
        """The terminal no longer shows the last frame."""

    def ended(self) -> None:
        """It has gone, or a signal asks glmon to end."""
