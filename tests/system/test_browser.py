import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import ampbench
from support import ROOT, card_run, made_up_run

pytestmark = pytest.mark.system
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a copy of the page alone, offline, and checks that it asks for nothing and logs no error."""
    context = browser.new_context(offline=True)
    requests, errors = [], []

    def open_page(run, width=1280, theme="light", anchor=""):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 720})
        page.emulate_media(color_scheme=theme)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        path = run if isinstance(run, Path) else run.page if hasattr(run, "page") else run.report()
        page.goto(shutil.copy(path, tmp_path / "alone.html").as_uri() + anchor)
        return page

    yield open_page
    context.close()
    asked = [url.partition("#")[0] for url in requests if not url.startswith("data:")]
    assert asked == [(tmp_path / "alone.html").as_uri()]
    assert errors == []


def test_the_answer_comes_first_and_every_plot_is_drawn(opened, tmp_path):
    page = opened(card_run(tmp_path / "run"))
    verdict = page.locator(".verdict")
    assert verdict.inner_text().startswith("Use bf16. It trains at 2.1x the speed of fp32")
    assert verdict.bounding_box()["y"] < 360
    sections = page.eval_on_selector_all("section", "all => all.map(each => each.id)")
    assert sections == ["answer", "plots", "table", "machine", "repeat"]
    assert page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth)") == [972] * 5
    assert "2.1x (2.0 to 2.2)" in page.locator("#answer tr", has_text="bf16").first.inner_text()
    assert "Test card" in page.locator("#machine").inner_text()


def test_a_hostile_name_is_text_and_fits_a_phone(opened, tmp_path):
    name = "</title><img src=x onerror=alert(1)><script>document.body.remove()</script>" + "w" * 200
    page = opened(card_run(tmp_path / "run", workload=name), width=380)
    assert name in page.locator("h1").inner_text()
    assert name in page.title()
    assert page.locator("script").count() == 1  # the page's own
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.fixture
def merged(tmp_path):
    def run(card, speed, **changes):
        throughputs = {
            "fp32": [speed] * 2,
            "fp16": [2 * speed, 2.01 * speed],
            "bf16": [speed / 3, speed / 3.01],
        }
        return made_up_run(
            tmp_path / card, throughputs, card=card, batches=[8, 128, *range(200, 240)], **changes
        )

    failed = {"bf16": {"status": "oom", "reason": "<script>document.body.remove()</script>"}}
    return ampbench.merge(run("Small", 900, workers=failed), run("Large", 10_000), out=tmp_path / "all")


def column(page, heading):
    index = page.locator("#cells thead th").all_inner_texts().index(heading) + 1
    return page.locator(f"#cells tbody tr:visible > :nth-child({index})").all_inner_texts()


def test_the_merged_report_sorts_by_value_with_blanks_last(opened, merged):
    page = opened(merged)
    for expected in (
        ["900", "1,804", "3,328", "10,000", "20,050", "-"],
        ["20,050", "10,000", "3,328", "1,804", "900", "-"],
    ):
        page.get_by_role("button", name="Samples/s").click()
        assert list(dict.fromkeys(column(page, "Samples/s"))) == expected
    page.get_by_role("button", name="Precision").click()
    assert list(dict.fromkeys(column(page, "Precision"))) == ["bf16", "fp16", "fp32"]


def test_the_merged_report_filters_and_opens_a_comparison(opened, merged):
    page = opened(merged, width=380)
    assert page.locator("#count").inner_text() == "252 of 252 configurations"
    page.get_by_label("Filter").fill("small BF16, 8")
    assert (column(page, "Batch"), column(page, "Outcome")) == (["8"], ["out of memory"])
    assert (
        page.locator(".heat tbody tr:visible").count()
        == page.locator("#comparisons details[id]:visible").count()
        == 1
    )
    page.locator(".heat tr:visible a", has_text="out of memory").click()
    assert (
        "<script>document.body.remove()</script>" in page.locator("#comparisons details[open]").inner_text()
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.get_by_label("Filter").fill("")
    assert len(column(page, "Batch")) == 252


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("results/[!2]*/report.html")), ids=lambda path: path.parent.name
)
def test_a_committed_page_is_short_and_can_be_read_on_a_phone(opened, path):
    page = opened(path)
    assert page.evaluate("document.documentElement.scrollHeight") < 5000
    page.set_viewport_size({"width": 390, "height": 720})
    page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.eval_on_selector_all(
        ".scroll", "all => all.every(each => each.scrollWidth <= each.clientWidth)"
    )
    # Plots are drawn at 180 dots an inch, with text of 10 points.
    sizes = page.eval_on_selector_all(
        "img", "all => all.map(each => 25 * each.clientWidth / each.naturalWidth)"
    )
    assert sizes and min(sizes) >= 9


def test_the_dark_theme_darkens_the_plots_too(opened, tmp_path):
    page = opened(card_run(tmp_path / "run"), theme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 20, 20)"
    assert "invert" in page.locator("img").first.evaluate("each => getComputedStyle(each).filter")


def test_code_can_be_copied_and_a_plot_says_what_it_shows(opened, tmp_path):
    page = opened(card_run(tmp_path / "run"))
    page.locator("#repeat").get_by_role("button", name="Copy").click()
    page.evaluate("document.body.append(document.createElement('textarea'))")
    page.locator("textarea").press("Control+V")
    assert page.locator("textarea").input_value() == "ampbench run cnn"
    assert "bf16 2.1x (2.0 to 2.2)" in page.locator("img").first.get_attribute("alt")


def test_a_pasted_link_opens_its_section_and_a_frameworks_title_filters(opened, merged):
    page = opened(merged, anchor="#run-2-1-cnn-torch-train-b8")
    assert page.locator("#comparisons details[open] .verdict").is_visible()
    page.get_by_label("Filter").fill("PyTorch")
    assert page.locator(".heat tbody tr:visible").count() == 42
    outcome = page.get_by_role("button", name="Outcome").bounding_box()
    assert outcome["x"] + outcome["width"] < 1280
