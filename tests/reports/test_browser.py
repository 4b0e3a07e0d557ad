"""The page in Chromium and Firefox."""

import io

import numpy as np
import pytest
from PIL import Image

from segeval.cli import run
from tests.report_support import AWKWARD_CASES, AWKWARD_LABELS, awkward_arguments, graded_cohort
from tests.support import boxes, save_cohort

pytestmark = pytest.mark.browser

s = np.s_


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
    return page.locator(f"#listing tbody td:nth-child({number})").all_text_contents()


def add_limit(page, heading, sign, number):
    page.click("#listing .add-limit")
    limit = page.locator("#listing .limit").last
    limit.get_by_label("Column").select_option(label=heading)
    limit.get_by_label("Comparison").select_option(label=sign)
    limit.get_by_label("Limit", exact=True).fill(number)


def test_the_table_sorts_by_keyboard_with_undefined_values_last(visit, graded):
    page = visit(graded)
    page.focus("#listing .words")
    for _ in range(5):  # Add a limit, the table, Case, Outcome, Dice
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.keyboard.press("Space")
    assert column(page, 3) == ["1.000", "0.857", "0.667", "0.400", "0.000", "", "", ""]
    assert page.locator("[aria-sort=descending]").inner_text() == "Dice"
    page.click("#listing button:text('HD95')")
    distances = [float(cell.rstrip("\N{DAGGER}")) for cell in column(page, 6) if cell]
    assert distances == sorted(distances)
    page.click("#listing button:text-is('Case')")
    assert column(page)[:3] == ["007", "alarm", "clean_a"]


def test_the_table_finds_words_and_says_that_a_formula_is_not_understood(visit, graded):
    page = visit(graded)
    for typed, cases in {"FALSE alarm": ["alarm"], "lesion-free": ["alarm", "007", "clean_a"], "nobody": []}.items():
        page.fill("#listing .words", typed)
        assert column(page) == cases
    assert page.inner_text("#listing .count") == '0 of 0 rows that match "nobody", out of 8'
    page.fill("#listing .words", "dice!=0")
    assert page.inner_text("#listing .count").startswith("Not understood")


def test_limits_test_the_chosen_column_and_survive_reloading(visit, graded):
    page = visit(graded)
    add_limit(page, "False lesions", ">", "0")
    assert column(page) == ["alarm"]
    page.click("#listing .limit button")
    add_limit(page, "Dice", "≠", "0")
    add_limit(page, "Dice", "≤", "0.667")
    assert column(page) == ["found_2", "found_4"]
    page.reload()
    assert column(page) == ["found_2", "found_4"]


@pytest.fixture(scope="module")
def forty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forty")
    save_cohort(folder, {f"c{n}": (boxes(s[2:9, 2:9, 2:9]), boxes(s[2:9, 2:9, 2 : 3 + n % 7])) for n in range(40)})
    return evaluated(folder, "--metrics", "dice")


def test_a_long_table_sorts_all_its_rows_and_shows_more_under_its_headings(visit, forty):
    page = visit(forty)
    page.click("#listing button:text-is('Case')")
    assert column(page) == [f"c{n}" for n in range(25)]
    page.click("#listing .more")
    assert column(page) == [f"c{n}" for n in range(40)]
    assert page.is_hidden("#listing .more")
    page.locator("#listing .scroll").evaluate("box => box.scrollTo(0, 9999)")
    box, heading = (page.locator(f"#listing {part}").first.bounding_box() for part in (".scroll", "th"))
    assert heading["y"] == pytest.approx(box["y"], abs=1)


def test_printing_has_every_row_that_matches(visit, forty):
    page = visit(forty)
    add_limit(page, "Dice", "<", "1")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert len(column(page)) == sum(n % 7 != 6 for n in range(40))
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert len(column(page)) == 25


def test_printing_says_what_was_filtered(visit, forty, chromium_only):
    page = visit(forty)
    add_limit(page, "Dice", "<", "1")
    page.emulate_media(media="print")
    assert "that match Dice < 1, out of 40" in page.inner_text("#listing")


def test_back_forward_and_reloading_keep_the_label_and_its_content_together(visit, awkward):
    page = visit(awkward)

    def shown():
        return page.input_value("#label"), page.locator(".headline h2:visible").first.text_content()

    overview, first = shown(), ("1", f"Result, label {AWKWARD_LABELS[0]}")
    page.select_option("#label", label=AWKWARD_LABELS[0])
    for step, expected in (("back", overview), ("forward", first)):
        page.evaluate(f"new Promise(done => {{ onpopstate = () => setTimeout(done); history.{step}(); }})")
        assert shown() == expected
    page.reload()
    assert shown() == first


def test_the_overview_sorts(visit, awkward):
    page = visit(awkward)
    # The mean Dice of the first label is about 0.46, and that of the second 0.73.
    for labels in (AWKWARD_LABELS, AWKWARD_LABELS[::-1]):
        page.click(".overview thead button:text-is('Dice')")
        assert page.locator(".overview tbody th").all_text_contents() == list(labels)


def test_a_point_names_its_case_on_hover_and_on_focus(visit, graded):
    page = visit(graded)
    plot = page.locator(".plot", has_text="Precision against recall")
    plot.locator(".point").focus()
    page.keyboard.press("ArrowRight")  # from the lowest recall to the next
    assert plot.locator(".tip").text_content() == "found_4"
    ring = plot.locator(".point").bounding_box()
    x, y = ring["x"] + ring["width"] / 2, ring["y"] + ring["height"] / 2
    page.keyboard.press("ArrowRight")
    page.mouse.move(x + 2, y + 2)
    assert plot.locator(".near .tip").text_content() == "found_4"
    red, _, blue = Image.open(io.BytesIO(page.screenshot())).convert("RGB").getpixel((x, y))
    assert blue > red + 60  # the ring is around the plot's own point


def test_at_800_px_no_table_is_cut(visit, graded):
    page = visit(graded, width=800)
    boxes = "[...document.querySelectorAll('#result .scroll, .listing .scroll')]"
    assert page.evaluate(f"{boxes}.map(box => box.scrollWidth - box.clientWidth)") == [0, 0, 0]


def test_a_long_name_gives_way_to_the_numbers(visit, tmp_path):
    name = "sub-0001_ses-baseline_acq-isotropic_space-MNI152NLin2009cAsym_label-lesion_mask"
    save_cohort(tmp_path, {name: (boxes(s[2:6, 2:6, 2:6]), boxes(s[3:7, 2:6, 2:6]))})
    page = visit(evaluated(tmp_path), width=800)
    assert page.locator("#listing .scroll").evaluate("box => box.scrollWidth - box.clientWidth") == 0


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
        page = visit(folder, width=width)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        box = page.locator(".plane:visible").first.bounding_box()
        assert box["width"] == pytest.approx(box["height"], abs=1)


def test_the_result_fits_the_first_screen_and_left_is_drawn_on_the_right(visit, graded):
    page = visit(graded)
    result = page.locator("#result").bounding_box()
    assert result["y"] + result["height"] < 800
    axial = page.locator("[data-plane=axial]").first
    assert axial.get_by_text("L", exact=True).bounding_box()["x"] > axial.get_by_text("R").bounding_box()["x"]


def test_without_javascript_every_label_and_the_first_rows_show(visit, awkward, chromium_only):
    page = visit(awkward, java_script_enabled=False)
    assert page.locator(".headline h2:visible").count() == 3
    assert len(column(page)) == 8
    assert page.is_hidden("#listing .words")
