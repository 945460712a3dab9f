"""The parts of the screen. Each draws a `Scene` on a canvas."""
