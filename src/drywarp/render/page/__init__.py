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
from typing import TYPE_CHECKING, Any

from drywarp.errors import Error
from drywarp.render.page import script_data, template_context
from drywarp.report.schema import LaunchReport

if TYPE_CHECKING:
    from jinja2 import Template

_SCRIPTS = ("common.js", "code.js", "navigation.js", "charts.js", "timeline.js", "start.js")
_CELL_HEIGHT = 820  # pixels


def require_extra() -> None:
    if not (find_spec("jinja2") and find_spec("plotly")):
        raise Error("The page needs drywarp's `html` extra. Run: pip install jinja2 plotly")


def page(report: LaunchReport) -> str:
    return filled("page.html", kernel_context(report) | kernel_assets())


def kernel_context(report: LaunchReport) -> dict[str, Any]:
    data = json.dumps(script_data.for_scripts(report), separators=(",", ":"))
    return template_context.context(report) | {"data": packed(data.encode())}


@cache
def kernel_assets() -> dict[str, str]:
    """What the pages of all kernels have in common."""
    require_extra()
    script = "\n".join(map(asset, _SCRIPTS))
    library = files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8").encode()
    return {
        "style": asset("page.css"),
        "script": script,
        "hashes": f"{script_hash(script.encode())} {script_hash(library)}",
        "library": packed(library),
    }


def filled(template: str, values: dict[str, Any]) -> str:
    require_extra()
    return _template(template).render(values)


@cache
def _template(name: str) -> Template:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name)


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


def asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 5, mtime=0)).decode()


def script_hash(script: bytes) -> str:
    """The hash by which the page's Content Security Policy allows a script to run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'"
