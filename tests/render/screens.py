"""What the renderers print, as it would reach a pipe."""

import io

from rich.console import Console

from drywarp.render.source import print_source
from drywarp.render.terminal import print_report


def screen(report, width=100):
    return _printed(print_report, report, width)


def source_view(report, width=100):
    return _printed(print_source, report, width)


def _printed(printer, report, width):
    stream = io.StringIO()
    printer(report, Console(file=stream, width=width, color_system=None))
    return stream.getvalue()
