"""How long the page of a kernel of over 20,000 instructions takes to make, open and use.

    python benchmarks/page.py

It needs the `html` extra, playwright, and chromium on PATH. Times are CPU seconds: of this process
for making the page, and of the browser's main thread for the rest.
"""

from __future__ import annotations

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import drywarp
from drywarp.cli.views import TIMELINE_INSTRUCTIONS

LINES = 4000
REPEATS = 10
ACTIONS = {
    "next hottest instruction": "hottest.click()",
    "scroll of the code": "machine.querySelector('.list').scrollTop += 30000",
    "zoom of the timeline": "zoom.querySelector(n % 2 ? '[value=out]' : '[value=in]').click()",
}
TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def long_kernel() -> str:
    body = (f"a = __sinf(a * x[i + {32 * n}] + {n}.5f) * a + {n}.25f;" for n in range(LINES))
    head = "__global__ void chain(float* x) {\nint i = threadIdx.x;\nfloat a = i;"
    return "\n".join([head, *body, "x[i] = a;\n}"])


def main(folder: Path) -> None:
    source, path = folder / "chain.cu", folder / "page.html"
    source.write_text(long_kernel())
    x = np.zeros(32 * LINES + 512, np.float32)
    kernel = drywarp.load(source, "h100")
    report = kernel.profile(x, grid=1, block=512, what_if="none", timeline=TIMELINE_INSTRUCTIONS)
    timed = sum(len(it.issued) for it in report.timeline)
    print(f"{len(report.instructions):,} instructions, and {timed:,} in the timeline")
    start = time.process_time()
    report.save_html(path)
    print(f"{time.process_time() - start:6.3f} s  making {path.stat().st_size / 1e6:.1f} MB")

    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def seconds() -> float:
            metrics = session.send("Performance.getMetrics")["metrics"]
            return float(next(it["value"] for it in metrics if it["name"] == "TaskDuration"))

        page.goto(path.as_uri())
        page.wait_for_selector("html[data-ready]")
        print(f"{seconds():6.3f} s  opening it, until every plot is drawn")
        page.click("[data-section=code]")
        for name, action in ACTIONS.items():
            start = seconds()
            for n in range(REPEATS):
                page.evaluate(f"(n) => {{ {action}; return {TWO_FRAMES}; }}", n)
            print(f"{(seconds() - start) / REPEATS:6.3f} s  {name}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
