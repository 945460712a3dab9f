"""A report of a timeline that comes from no recording."""

from types import SimpleNamespace

from glmon.report.as_json import report_json


def origin(ending="closed"):
    command = ("glmon", "run", "--", "my prog")
    return SimpleNamespace(path="run.glmon", command=command, ending=ending, damaged=False)


def json_of(view):
    return report_json(origin(), [view])
