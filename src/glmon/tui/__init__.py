"""The screen.

`actions/` change the `state/`. `panels/` and `dialogs/` draw it, with a timeline's data, on a
`draw/` canvas, and `app` shows the canvas on the `terminal/`. Nothing is imported here, so that a
command can build `options` without loading numpy.
"""
