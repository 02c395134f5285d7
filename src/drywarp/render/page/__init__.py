"""A report as one HTML file that needs nothing else.

The template holds what can be read at once. The scripts draw the rest from `data`, and plotly's
own script comes from its wheel. Both travel compressed, which also keeps markup out of them.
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
from drywarp.render.page import data, prose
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
    library, library_hash = _plotly()
    return environment.from_string(_asset("page.html")).render(
        prose.context(report),
        style=_asset("page.css"),
        script=script,
        hashes=f"{_hash(script.encode())} {library_hash}",
        library=library,
        data=_packed(json.dumps(data.for_scripts(report), separators=(",", ":")).encode()),
    )


def notebook_cell(report: LaunchReport) -> str:
    """The page in a frame that cannot reach the notebook, nor the notebook's styles it."""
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
def _plotly() -> tuple[str, str]:
    script = files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8").encode()
    return _packed(script), _hash(script)


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 5, mtime=0)).decode()


def _hash(script: bytes) -> str:
    """As the page's content security policy names the scripts that may run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'"
