"""A recording as one page that needs no network."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib import resources
from string import Template

from glmon import __version__
from glmon.model.errors import GlmonError
from glmon.report.html.bounds import bounds_chart
from glmon.report.html.charts import host_charts
from glmon.report.html.markup import text
from glmon.report.html.sections import host_section
from glmon.report.view import RunView


def html_page(views: Sequence[RunView], title: str = "glmon") -> str:
    library, script = _chart_library(), _asset("page.js")
    charts = [host_charts(view) | {"bounds": bounds_chart(view)} for view in views]
    data = json.dumps(charts, separators=(",", ":"), allow_nan=False)
    return Template(_asset("page.html")).substitute(
        title=text(title),
        version=__version__,
        script_hashes=" ".join(map(_hash, (library, script))),
        style=_asset("page.css"),
        hosts="\n".join(map(host_section, views)),
        # Inside a script element, only "<" could end the data or start a comment.
        data=data.replace("<", "\\u003c"),
        library=library,
        script=script,
    )


def _chart_library() -> str:
    try:
        from plotly.offline import get_plotlyjs
    except ImportError:
        raise GlmonError(
            "the HTML page needs the plotly package for its charts\n"
            "Install it with: pip install plotly"
        ) from None
    return str(get_plotlyjs())


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text("utf-8")


def _hash(script: str) -> str:
    """The page's policy lets only these scripts run, and nothing be fetched."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
