"""The options of a request that `Kernel.profile` takes and `run` does not."""

from __future__ import annotations

import math
from typing import Any

from drywarp.errors import Error
from drywarp.frontends.launch_spec.request import Request


def profile_settings(request: Request) -> dict[str, Any]:
    """Returns keywords for `profile`, except the carveout, which may name kernel arguments."""
    given = request.options
    settings: dict[str, Any] = {k: given[k] for k in ("exact", "what_if", "cache") if k in given}
    settings["overrides"] = request.overrides
    if "clock" in given:
        settings["clock"] = parse_clock(given["clock"])
    return settings


def parse_clock(text: str) -> Any:
    if (word := text.strip().lower()) in ("base", "boost"):
        return word
    try:
        megahertz = float(word.removesuffix("mhz"))
    except ValueError:
        megahertz = math.nan
    if not 10 <= megahertz < math.inf:  # a smaller figure is in GHz by mistake
        raise Error(f"--clock takes base, boost or megahertz, such as 1410, not {word!r}.")
    return megahertz
