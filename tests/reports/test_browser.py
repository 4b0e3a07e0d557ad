"""The page in headless Chromium. It opens only local files."""

import shutil

import numpy as np
import pytest

from segeval.cli import run
from tests.report_support import AWKWARD_CASES, AWKWARD_LABELS, awkward_arguments, graded_cohort
from tests.support import boxes, save_cohort

pytestmark = pytest.mark.browser

s = np.s_
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "put Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Open a result's report. Any request, message or dialogue fails the test."""
    pages, events = [], []

    def open_page(folder, width=1280, **settings):
        address = (folder / "report.html").as_uri()
        page = browser.new_page(viewport={"width": width, "height": 800}, **settings)
        page.on("request", lambda it: it.url == address or it.url.startswith("data:") or events.append(it.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, events.append)
        page.goto(address)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert events == []


def evaluated(folder, *more):
    out = folder / "out"
    assert run(["evaluate", "-r", f"{folder}/ref", "-p", f"{folder}/pred", "-o", str(out), "--report", *more]) == 0
    return out


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graded")
    graded_cohort(folder)
    return evaluated(folder)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    assert run([*awkward_arguments(folder), "--report"]) == 0
    return folder / "out"


def column(page, number=1):
    return page.locator(f"#rows tbody td:nth-child({number})").all_text_contents()


def test_the_table_sorts_by_keyboard_with_undefined_values_last(visit, graded):
    page = visit(graded)
    page.focus("#filter")
    for _ in range(4):  # the table, Case, Outcome, Dice
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.keyboard.press("Space")
    assert column(page, 3) == ["1.000", "0.857", "0.667", "0.400", "0.000", "", "", ""]
    assert page.locator("[aria-sort=descending]").inner_text() == "Dice"
    page.click("#rows button:text('HD95')")
    distances = [float(it) for it in column(page, 6) if it]
    assert distances == sorted(distances)
    page.click("#rows button:text-is('Case')")
    assert column(page)[:3] == ["007", "alarm", "clean_a"]


def test_the_table_filters_by_words_and_limits(visit, graded):
    page = visit(graded)
    for typed, cases in {
        "FALSE alarm": ["alarm"],
        "dice<0.5": ["found_0", "found_2"],
        "found dice >= 0.857": ["found_6", "found_8"],
        "hd95=0": ["found_8"],
        "nobody": [],
    }.items():
        page.fill("#filter", "")
        page.keyboard.type(typed)
        assert column(page) == cases
    assert page.inner_text("#count") == "0 of 0 rows that match, out of 8"


def test_a_long_table_sorts_all_its_rows_and_shows_more(visit, tmp_path):
    save_cohort(tmp_path, {f"c{n}": (boxes(s[2:9, 2:9, 2:9]), boxes(s[2:9, 2:9, 2 : 3 + n % 7])) for n in range(40)})
    page = visit(evaluated(tmp_path, "--metrics", "dice"))
    page.click("#rows button:text-is('Case')")
    assert column(page) == [f"c{n}" for n in range(25)]
    page.click("#more")
    assert column(page) == [f"c{n}" for n in range(40)]
    assert page.is_hidden("#more")


def test_the_selector_switches_every_part_and_names_stay_text(visit, awkward):
    page = visit(awkward)
    assert len(column(page)) == 8
    page.select_option("#label", label=AWKWARD_LABELS[1])
    assert page.locator(".headline h2:visible").all_text_contents() == [f"Result, label {AWKWARD_LABELS[1]}"]
    assert (column(page), set(column(page, 2))) == (list(AWKWARD_CASES[::-1]), {AWKWARD_LABELS[1]})
    assert page.locator(".overlay:visible .case").first.text_content() == AWKWARD_CASES[-1]
    assert page.locator(".plot:visible h3").all_text_contents() == ["Subgroups: <i>site"]
    page.select_option("#label", label="All labels")
    page.locator("[data-select]").first.press("Enter")
    assert column(page) == list(AWKWARD_CASES)


@pytest.mark.parametrize("width", [400, 1280])
def test_nothing_overflows_and_every_picture_shows(visit, graded, awkward, width):
    for folder in (graded, awkward):
        page = visit(folder, width)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        box = page.locator(".plane:visible").first.bounding_box()
        assert box["width"] == pytest.approx(box["height"], abs=1)


def test_the_result_fits_the_first_screen_and_left_is_drawn_on_the_right(visit, graded):
    page = visit(graded)
    result = page.locator("#result").bounding_box()
    assert result["y"] + result["height"] < 800
    axial = page.locator("[data-plane=axial]").first
    assert axial.get_by_text("L", exact=True).bounding_box()["x"] > axial.get_by_text("R").bounding_box()["x"]


def test_without_javascript_every_label_and_the_first_rows_show(visit, awkward):
    page = visit(awkward, java_script_enabled=False)
    assert page.locator(".headline h2:visible").count() == 3
    assert len(column(page)) == 8
    assert page.is_hidden("#filter")
