"""The page in Chromium, used as a reader would. Skipped where there is none."""

import shutil
from itertools import pairwise

import pytest
from msgspec import structs
from render.page.pages import timed_report
from render.screens import screen

from drywarp.render.page.program import program_page
from drywarp.report.program import KernelTotal, ProgramLaunch, ProgramReport
from drywarp.report.schema import OccupancyCurve, Traffic

sync_api = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")]

MARKUP = '<a href="x">$a$</a><br>&lt;%{x}{{ 7*7 }}</title></script><img src=x onerror=alert(1)>'
START = MARKUP[:32]  # what a shortened label keeps


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails on any error in the page, and on a request for anything else."""
    page, faults = browser.new_page(viewport={"width": 1300, "height": 900}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))

    def open_file(path, theme="light"):
        page.emulate_media(color_scheme=theme)
        page.on("request", lambda it: it.url.startswith(own) or faults.append(it.url))
        own = path.as_uri(), "data:", "blob:"
        page.goto(path.as_uri())
        return page

    yield open_file
    page.close()
    assert not faults


def marked_up(report):
    instructions = [structs.replace(it, text=MARKUP + it.text) for it in report.instructions]
    findings = [structs.replace(it, message=MARKUP, fix=MARKUP) for it in report.findings]
    return structs.replace(
        report, instructions=instructions, findings=findings, sensitivity={MARKUP: 0.25}
    )


def point_at(page, plot, x, y):
    """Moves the mouse to a place that is given in shares of a plot's area."""
    area = page.locator(f"{plot} .nsewdrag")
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    place = box["x"] + x * box["width"], box["y"] + y * box["height"]
    page.mouse.move(*place)
    return place


def tooltip(page, plot, x, y):
    point_at(page, plot, x, y)
    return page.text_content(f"{plot} .hovertext")


def test_a_reader_follows_a_wait_to_its_cause_and_markup_stays_text(visit, tmp_path):
    names = {"name": MARKUP, "file": f"/{MARKUP}/<i>.cu", "source": f"{MARKUP}\n" * 4}
    marked_up(timed_report(**names, warnings=[MARKUP])).save_html(tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    page.wait_for_selector("html[data-ready]")

    assert MARKUP in page.title()
    for part in ("h1", ".warning", "article pre", ".fix", "#source .file", "#detail h4"):
        assert MARKUP in page.text_content(part)
    for plot, y in (("#places", 0.2), ("#waterfall", 0.1), ("#sensitivity", 0.5)):
        assert START in page.text_content(f"{plot} .ytick").replace("\xa0", " ")
        assert START in tooltip(page, plot, 0.2, y)
    assert f"long_scoreboardfor 0000  {START}" in tooltip(page, "#warps", 0.2, 0.25)
    assert page.locator("main a, main img").count() == 0
    assert page.locator("#curves .js-plotly-plot").count() == 3

    page.click("#machine .row:has-text('STS')")
    assert "74.9%long_scoreboard" in page.text_content("#waits-for")
    page.click("#waits-for .go")
    assert "LDG.E" in page.text_content("#machine .picked")
    assert page.locator("#source .related .number").all_text_contents() == ["1", "3"]  # inlined
    assert "STS" in page.text_content("#holds-up")
    page.click("#back")
    page.wait_for_selector("#machine .picked:has-text('STS')")

    point_at(page, "#warps", 0.6, 0.75)
    page.mouse.down()
    point_at(page, "#warps", 0.7, 0.75)
    point_at(page, "#warps", 0.9, 0.75)
    page.mouse.up()
    zoomed = page.evaluate("warps.layout.xaxis.range")
    assert zoomed == pytest.approx([0.6 * 1751, 0.9 * 1751], abs=5)
    assert page.evaluate("warps.data[0].dx") == 1  # sampled anew, a column for each cycle
    assert "block 1, warp 1 issues it in cycle 1,451" in tooltip(page, "#warps", 0.3, 0.75)
    page.mouse.click(*point_at(page, "#warps", 0.3, 0.75))
    page.wait_for_selector("#followed:has-text('Block 1, warp 1')")


def test_a_long_binary_in_a_dark_narrow_notebook(visit, tmp_path):
    report = timed_report(file=None)
    filler = structs.replace(report.instructions[-1], stalls={}, caused={})
    more = [structs.replace(filler, offset=16 * i, text=f"NOP {i}") for i in range(5, 5000)]
    report = structs.replace(report, instructions=report.instructions + more, timeline=[])
    notebook = f'<meta charset="utf-8"><div style="width: 420px">{report._repr_html_()}</div>'
    (tmp_path / "notebook.html").write_text(notebook, encoding="utf-8")
    page = visit(tmp_path / "notebook.html", "dark")
    cell = page.frame_locator("iframe")
    html = cell.locator("html.dark[data-ready]")

    assert html.evaluate("it => [it.scrollWidth <= innerWidth, origin]") == [True, "null"]
    assert cell.locator("#no-lines").is_visible()
    assert "timeline=" in cell.locator("#timeline").text_content()
    cell.locator("#find").fill("nop 4999")
    cell.locator("#find").press("Enter")
    assert "NOP 4999" in cell.locator("#machine .picked").text_content()
    assert cell.locator("#machine .row").count() < 60
    cell.locator("#back").click()
    assert "LDG.E" in cell.locator("#machine .picked").text_content()
    assert page.evaluate("history.length") == 2  # a blank tab and the notebook


def test_a_programs_kernel_opens_from_its_timeline_and_markup_stays_text(visit, tmp_path):
    name = f"{MARKUP}<!--script-->"
    shape = {"grid": (1, 1, 1), "block": (32, 1, 1), "stream": 0}
    report = ProgramReport(
        command=[name],
        gpu=name,
        seconds=1e-3,
        warnings=[name],
        kernels=[
            KernelTotal(kernel=name, launches=1, timed=1, seconds=1e-3, seconds_by_report={0: 1e-3})
        ],
        launches=[ProgramLaunch(kernel=name, start=0.0, seconds=1e-3, report=0, **shape)],
        reports=[timed_report(name=name)],
    )
    (tmp_path / "program.html").write_text(program_page(report))
    page = visit(tmp_path / "program.html")
    page.wait_for_selector("html[data-ready]")
    assert page.text_content(".warning") == name
    page.hover("#streams")
    assert "1 ms from 0 ns; grid 1, block 32; launch 1" in page.text_content("#pointed")
    page.click("#streams")
    frame = page.frame_locator("#kernel iframe")
    frame.locator("html[data-ready]").wait_for()
    assert frame.locator("h1 span").text_content() == name
    page.click("#close")
    assert not page.is_visible("#kernel")
    assert not page.locator("img, a").count()


LONG_LINE = "for (int j = 0; j < 32; j += 8) out[(column + y + j) * n + row + x] = tile[x][y + j];"
LONG_REASON = "NO_INSTRUCTION_AVAILABLE"


def tensor_report():
    """Its one finding is not its largest wait, and TMA and tensor cores use its shared memory."""
    report = timed_report(source=f"{MARKUP}\n\ntile[i] = get(i);\n{LONG_LINE}")
    summary = report.summary
    summary["utilization"] |= {"l1": 0.07, "l2": 0.83}
    steps = ("dram", "l2", "shared", "registers", "tensor", "epilogue")
    summary["data_path"] = {it: {"bytes": 1, "use": 0.4} for it in steps} | {"operations": 1}
    l2 = Traffic(read=7e12 * report.seconds, written=0, peak=8e12)
    store = report.instructions[3]
    waits = [structs.replace(it, reason=LONG_REASON) for it in store.waits_for]
    report.instructions[3] = structs.replace(store, waits_for=waits)
    return structs.replace(
        report,
        findings=[it for it in report.findings if it.kind == "bank-conflict"],
        stalls=report.stalls | {LONG_REASON: 0.01},
        traffic=report.traffic | {"l2": l2, "bulk": structs.replace(l2, peak=None)},
        occupancy_curves={
            "registers": OccupancyCurve(now=16, up_to=[32, 128, 256], warps=[64, 16, 8], slots=64)
        },
    )


@pytest.fixture(scope="module")
def shared_page(browser, tmp_path_factory):
    """One page for several tests, since loading it takes longer than they do."""
    path = tmp_path_factory.mktemp("page") / "page.html"
    tensor_report().save_html(path)
    page = browser.new_page(viewport={"width": 1300, "height": 700})
    page.goto(path.as_uri())
    page.wait_for_selector("html[data-ready]", timeout=60_000)
    yield page
    page.close()


@pytest.fixture
def tensor_page(shared_page):
    faults = []

    def record(error):
        faults.append(error)

    shared_page.on("pageerror", record)
    yield shared_page
    shared_page.remove_listener("pageerror", record)
    assert not faults


def wait_for_picked(page, text):
    page.wait_for_selector(f".picked:has-text('{text}')")


def test_next_hottest_starts_at_the_top_whatever_is_selected(tensor_page):
    page = tensor_page
    page.click("#findings .go")
    for opcode, rank, share in (("LDG", 1, "74.9%"), ("LDS", 2, "25.0%"), ("LDG", 1, "74.9%")):
        page.click("#hottest")
        assert opcode in page.text_content(".picked")
        assert f"{rank} of 2: stalls for it take {share}" in page.text_content("#rank")
    page.keyboard.press("ArrowDown")
    assert not page.text_content("#rank")


def test_the_summary_links_to_the_terminals_largest_waits(tensor_page):
    page = tensor_page
    assert "waits at gather.cu:1: 75% of warp cycles, mainly long_sc" in screen(tensor_report())
    shown = " ".join(page.inner_text("#waits article").split())
    assert shown == f"75% of warp cycles mainly long_scoreboard gather.cu:1 {MARKUP}"
    page.click("#waits .go")
    assert page.text_content("#source .picked .number") == "1"


def test_the_memory_path_agrees_with_speed_of_light(tensor_page):
    page = tensor_page
    titles = page.locator("#utilization .ytick").all_text_contents()
    shares = page.locator("#utilization .bartext").all_text_contents()
    bars = dict(zip(map(str.strip, titles), shares, strict=True))
    assert bars["Shared memory, tensor operands included"] == "40.0%"
    assert bars["L1 and shared memory throughput"] == "7.0%"
    shared = page.text_content(".level:has(b:text-is('Shared memory'))")
    assert "40% busy" in shared
    assert "33% for tensor operands plus 7%" in shared
    l2 = page.text_content(".level:has(b:text-is('L2'))")
    assert all(it in l2 for it in ("83% busy", "7 TB/s, 88% of 8 TB/s", "TMA reads that L2 merges"))


def test_occupancys_tooltip_names_the_step_under_the_pointer(tensor_page):
    for registers, text in ((40, "Over 32, up to 128: 16 of"), (135, "Over 128, up to 256: 8 of")):
        point_at(tensor_page, "#curves", registers / 256, 0.75)
        tensor_page.wait_for_selector(f"#curves .hovertext:has-text('{text}')")


def test_arrow_keys_step_after_each_kind_of_jump(tensor_page):
    page = tensor_page
    for link, key, opcode in (
        ("#findings .go", "ArrowDown", "STG"),
        ("#waits-for .go", "ArrowUp", "STS"),
    ):
        page.click(link)
        page.keyboard.press(key)
        assert opcode in page.text_content(".picked")
    page.click("#detail p .go")  # to the other pane
    page.keyboard.press("ArrowDown")
    assert page.text_content("#source .picked .number") == "4"


def test_the_browsers_back_and_forward_retrace_jumps(tensor_page):
    page = tensor_page
    page.click("#findings .go")
    page.click("#holds-up .go")
    wait_for_picked(page, "STG")
    page.go_back()
    wait_for_picked(page, "LDS")
    page.go_forward()
    wait_for_picked(page, "STG")
    page.click("#back")
    wait_for_picked(page, "LDS")
    page.go_back()
    sync_api.expect(page.locator("#findings .go").first).to_be_in_viewport()


def test_the_instruction_plots_zoom_resets(tensor_page):
    page, shown = tensor_page, "waterfall.layout.xaxis.range"
    whole = page.evaluate(shown)
    point_at(page, "#waterfall", 0.3, 0.5)
    page.mouse.down()
    point_at(page, "#waterfall", 0.4, 0.5)
    point_at(page, "#waterfall", 0.6, 0.5)
    page.mouse.up()
    assert page.evaluate(shown) != whole
    page.click("text=Reset zoom")
    assert page.evaluate(shown) == whole


@pytest.mark.parametrize("width", [920, 1210, 1366])
def test_the_blamed_line_and_long_stall_names_show_whole(tensor_page, width):
    page = tensor_page
    page.set_viewport_size({"width": width, "height": 700})
    fitted = page.locator("#places .main-svg").first
    sync_api.expect(fitted).to_have_attribute("width", str(page.evaluate("places.clientWidth")))
    page.click("#machine .row:has-text('STG')")

    line = page.locator("#source .text", has_text=LONG_LINE)
    name = page.locator("#waits-for span", has_text=LONG_REASON)
    for it in (line, name):
        assert it.evaluate("it => it.scrollWidth <= it.offsetWidth")
        assert it.evaluate("it => it.scrollHeight <= it.offsetHeight")
    rows = page.locator("#source .rows .row").evaluate_all(
        "all => all.map((it) => [it.offsetTop, it.offsetTop + it.offsetHeight])"
    )
    assert all(above[1] == below[0] for above, below in pairwise(rows))
    labels = "".join(page.locator("#places .ytick").all_text_contents())
    assert "".join(LONG_LINE.split()) in "".join(labels.split())
    tick = page.locator("#reasons .ytick", has_text=LONG_REASON)
    assert tick.bounding_box()["x"] >= page.locator("#reasons").bounding_box()["x"]
