"""Renders a report as one self-contained HTML file.

The template holds the text. The scripts draw the plots and the code from `script_data`, with the
plotly.js that is in plotly's wheel. Data and library are compressed, which also hides any markup.
"""

from __future__ import annotations

import base64
import gzip
import hashlib
import html
import json
from functools import cache
from importlib.resources import files
from importlib.util import find_spec

from drywarp.errors import Error
from drywarp.render.page import script_data, template_context
from drywarp.report.schema import LaunchReport

_SCRIPTS = ("common.js", "code.js", "charts.js", "timeline.js", "start.js")
_CELL_HEIGHT = 820  # pixels


def require_extra() -> None:
    if not (find_spec("jinja2") and find_spec("plotly")):
        raise Error(
            'The page needs Jinja and plotly. In drywarp\'s folder, run: pip install ".[html]"'
        )


def page(report: LaunchReport) -> str:
    require_extra()
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    script = "\n".join(map(_asset, _SCRIPTS))
    data = json.dumps(script_data.for_scripts(report), separators=(",", ":"))
    return environment.from_string(_asset("page.html")).render(
        template_context.context(report),
        style=_asset("page.css"),
        script=script,
        hashes=f"{_hash(script.encode())} {_hash(_plotly())}",
        library=_packed_plotly(),
        data=_packed(data.encode()),
    )


def notebook_cell(report: LaunchReport) -> str:
    """Wraps the page in a sandboxed frame, which isolates it from the notebook and its styles."""
    try:
        document = page(report)
    except Error as error:
        return f"<pre>{html.escape(str(report))}\n\n{html.escape(str(error))}</pre>"
    return (
        f'<iframe sandbox="allow-scripts" title="drywarp report" srcdoc="{html.escape(document)}" '
        f'style="width: 100%; height: {_CELL_HEIGHT}px; border: 0"></iframe>'
    )


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


@cache
def _plotly() -> bytes:
    return files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8").encode()


@cache
def _packed_plotly() -> str:
    return _packed(_plotly())


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 5, mtime=0)).decode()


def _hash(script: bytes) -> str:
    """The hash by which the page's Content Security Policy allows a script to run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'"
