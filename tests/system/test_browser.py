import shutil

import pytest
from playwright.sync_api import sync_playwright

import ampbench
from support import card_run, made_up_run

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

    def open_page(run, width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 720})
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(
            shutil.copy(run.page if hasattr(run, "page") else run.report(), tmp_path / "alone.html").as_uri()
        )
        return page

    yield open_page
    context.close()
    assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / "alone.html").as_uri()]
    assert errors == []


def test_the_answer_comes_first_and_every_plot_is_drawn(opened, tmp_path):
    page = opened(card_run(tmp_path / "run"))
    verdict = page.locator(".verdict")
    assert verdict.inner_text().startswith("bf16 trains 2.1x faster than fp32")
    assert verdict.bounding_box()["y"] < 360
    sections = page.eval_on_selector_all("section", "all => all.map(each => each.id)")
    assert sections == ["answer", "plots", "table", "machine", "repeat"]
    assert page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth)") == [1350] * 5
    assert "2.1x (2.0 to 2.2)" in page.locator("#table tr", has_text="bf16").first.inner_text()
    assert "Test card" in page.locator("#machine").inner_text()


def test_a_hostile_name_is_text_and_fits_a_phone(opened, tmp_path):
    name = "</title><img src=x onerror=alert(1)><script>document.body.remove()</script>" + "w" * 200
    page = opened(card_run(tmp_path / "run", workload=name), width=380)
    assert name in page.locator("h1").inner_text()
    assert name in page.title()
    assert page.locator("script").count() == 0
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
    assert page.locator("#count").inner_text() == "252 of 252 cells"
    page.get_by_label("Filter").fill("small BF16, 8")
    assert (column(page, "Batch"), column(page, "Outcome")) == (["8"], ["oom"])
    assert (
        page.locator(".heat tbody tr:visible").count()
        == page.locator("#comparisons details:visible").count()
        == 1
    )
    page.locator(".heat tr:visible a", has_text="oom").click()
    assert (
        "<script>document.body.remove()</script>" in page.locator("#comparisons details[open]").inner_text()
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.get_by_label("Filter").fill("")
    assert len(column(page, "Batch")) == 252
