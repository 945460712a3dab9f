"""The screen.

`actions/` change the `state/`. `panels/` and `dialogs/` draw it, with a timeline's data, on a
`draw/` canvas, and one Textual widget shows the canvas. Nothing is imported here, so that a command
can build `options` without loading Textual.
"""
