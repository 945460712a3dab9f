"""What keys, the mouse and the command palette do to a `ScreenState`."""
