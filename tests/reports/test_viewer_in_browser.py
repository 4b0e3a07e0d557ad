"""What the viewer draws, read back from its canvases in Chromium and Firefox."""

import base64
import io

import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from segeval.cli import run
from tests.report_support import AGREED, AWKWARD_CASES, AWKWARD_LABELS, EXTRA, MISSED, awkward_arguments, graded_cohort
from tests.support import oblique

pytestmark = pytest.mark.browser

NOTHING = (0x20, 0x24, 0x2A)
COLOURS = np.array([NOTHING, MISSED, EXTRA, AGREED])  # by ref + 2 * pred
REF, PRED = np.random.default_rng(0).random((2, 7, 6, 4)) < 0.25  # towards right, anterior and superior
RAS = np.array([[1.0, 0, 0, -20], [0, 1.5, 0, -9], [0, 0, 1, 40], [0, 0, 0, 1]])
THICK = RAS @ np.diag([1, 1, 5, 1])
# For each plane: the axis across it, and those that run from the right and from the bottom of a radiologist's screen.
PLANES = {"axial": (2, 0, 1, "RLAP"), "coronal": (1, 0, 2, "RLSI"), "sagittal": (0, 1, 2, "APSI")}


def segeval(*arguments):
    assert run([*map(str, arguments), "-q"]) == 0


def store(path, array, affine=RAS, codes="RAS"):
    path.parent.mkdir(parents=True, exist_ok=True)
    turn = nib.orientations.ornt_transform(nib.io_orientation(affine), nib.orientations.axcodes2ornt(codes))
    nib.save(nib.Nifti1Image(array.astype(np.int16), affine).as_reoriented(turn), path)
    return path


def view_of(folder, ref, pred, *more):
    segeval("evaluate", "-r", ref, "-p", pred, "-o", folder / "out", "--metrics", "dice", "-j", 1)
    segeval("view", folder / "out", "a", "-o", folder / "view", *more)
    return folder / "view" / "view.html"


def view_of_masks(folder, *more, affine=RAS, codes="RAS"):
    paths = (store(folder / role / "a.nii", mask, affine, codes) for role, mask in (("ref", REF), ("pred", PRED)))
    return view_of(folder, *paths, *more)


def shown(page, name):
    page.locator("#viewer[open][aria-busy=false]").get_by_role("heading", name=name, exact=True).wait_for()
    return page


def whole(page, *, fill=True):
    page.click("#view-whole")
    page.set_checked("#view-cursor", False)
    page.set_checked("#view-fill", fill)
    return page


def pixels(canvas):
    content = base64.b64decode(canvas.evaluate("canvas => canvas.toDataURL()").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


def image_in(picture):
    """The part that is not black."""
    rows, columns = picture.any(axis=2).nonzero()
    return picture[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def at_centres(picture, shape):
    rows, columns = (
        ((np.arange(n) + 0.5) * size / n).astype(int) for n, size in zip(shape, picture.shape, strict=False)
    )
    return picture[np.ix_(rows, columns)]


def on_screen(array, plane, index):
    return array.take(index, PLANES[plane][0])[::-1, ::-1].T


@pytest.mark.parametrize(
    ("codes", "affine"),
    [("RAS", RAS), ("LPS", THICK), ("SLA", RAS), ("LAI", oblique(THICK))],
    ids=["plain", "flipped and thick", "turned", "oblique"],
)
def test_every_slice_equals_the_masks_with_the_left_on_the_right(visit, tmp_path, codes, affine):
    page = whole(shown(visit(view_of_masks(tmp_path, affine=affine, codes=codes)), "a"))
    size_mm = np.linalg.norm(affine[:3, :3], axis=0) * REF.shape
    for plane, (normal, across, down, sides) in PLANES.items():
        pane = page.locator(f".pane[data-plane={plane}]")
        assert "".join(pane.locator(".side").all_text_contents()) == sides
        pane.locator("canvas").focus()
        for _ in range(2):
            page.keyboard.press("PageDown")
        for index in range(REF.shape[normal]):
            picture, expected = image_in(pixels(pane.locator("canvas"))), on_screen(REF + 2 * PRED, plane, index)
            assert picture.shape[1] / picture.shape[0] == pytest.approx(size_mm[across] / size_mm[down], rel=0.04)
            assert (at_centres(picture, expected.shape) == COLOURS[expected]).all()
            page.keyboard.press("ArrowUp")
    corner = nib.affines.apply_affine(affine, np.array(REF.shape) - 1)
    position = ", ".join(
        f"{sides[int(mm >= 0)]} {abs(mm):.1f}" for sides, mm in zip(("LR", "PA", "IS"), corner, strict=True)
    )
    assert page.text_content("#view-position").startswith(f"{position} mm")


def test_a_2d_image_is_one_plane_as_stored(visit, tmp_path):
    for role, mask in (("ref", REF), ("pred", PRED)):
        (tmp_path / role).mkdir()
        Image.fromarray(mask[..., 0].astype(np.uint8) * 255).save(tmp_path / role / "a.png")
    page = whole(shown(visit(view_of(tmp_path, tmp_path / "ref", tmp_path / "pred")), "a"))
    expected = (REF + 2 * PRED)[..., 0]
    assert (at_centres(image_in(pixels(page.locator("canvas"))), expected.shape) == COLOURS[expected]).all()
    assert page.locator(".pane .side").all_text_contents() == [""] * 4
    assert "mm" not in page.text_content("#view-position") + page.text_content(".pane .bar")


def test_an_outline_follows_its_masks_edges_and_a_hidden_mask_is_not_drawn(visit, tmp_path):
    page = whole(shown(visit(view_of_masks(tmp_path), "#at=-20,-9,42"), "a"), fill=False)
    page.keyboard.press("2")
    picture, inside = image_in(pixels(page.locator("[data-plane=axial] canvas"))), on_screen(REF, "axial", 2)
    assert (at_centres(picture, inside.shape) == NOTHING).all()
    for drawn, mask in ((picture, inside), (picture.swapaxes(0, 1), inside.T)):
        lines = at_centres(drawn, (len(mask), drawn.shape[1]))
        borders = np.arange(1, mask.shape[1]) * drawn.shape[1] // mask.shape[1]
        is_drawn = [(lines[:, border - 4 : border + 5] != NOTHING).any(axis=(1, 2)) for border in borders]
        assert (np.transpose(is_drawn) == (mask[:, 1:] != mask[:, :-1])).all()


def test_a_scan_on_another_grid_lies_under_the_masks_in_the_chosen_window(visit, tmp_path):
    scan = np.where(REF, 100, -1000)
    finer = RAS @ np.array([[1 / 3, 0, 0, -1 / 3], [0, 1 / 3, 0, -1 / 3], [0, 0, 1, 0], [0, 0, 0, 1]])
    path = store(tmp_path / "scan.nii", scan.repeat(3, 0).repeat(3, 1), finer, "PIL")
    page = whole(shown(visit(view_of_masks(tmp_path, "--images", path), "#at=-20,-9,41"), "a"), fill=False)
    page.select_option("#view-preset", label="Lung")  # from -1350 to 150 HU
    expected = (on_screen(scan, "axial", 1) + 1350) / 1500 * 255
    greys = at_centres(image_in(pixels(page.locator("[data-plane=axial] canvas"))), expected.shape)[..., 0]
    assert greys == pytest.approx(expected, abs=1)
    assert page.text_content("#view-position").endswith(f"{scan[0, 0, 1]} HU")


def test_the_wheel_the_slider_and_a_click_move_the_linked_planes(visit, tmp_path):
    page = whole(shown(visit(view_of_masks(tmp_path), "#at=-20,-9,40"), "a"))
    page.hover("[data-plane=axial] canvas")
    page.mouse.wheel(0, -120)
    page.locator("[data-plane=axial] output", has_text="Slice 1").wait_for()
    page.locator("[data-plane=coronal] input").fill("4")
    assert page.locator(".pane output").all_text_contents()[1:] == [
        "Slice 4 (0\N{EN DASH}5)",
        "Slice 0 (0\N{EN DASH}6)",
    ]
    box = page.locator("[data-plane=axial] canvas").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2 + 10)  # just behind the middle
    assert page.text_content("#view-position").endswith("Voxel 3, 2, 1")


def test_the_errors_are_the_connected_parts_from_the_largest(visit, tmp_path):
    ref, pred = np.random.default_rng(1).random((2, 12, 11, 6)) < 0.08
    paths = [store(tmp_path / role / "a.nii", mask) for role, mask in (("ref", ref), ("pred", pred))]
    page = shown(visit(view_of(tmp_path, *paths)), "a")
    expected, seen = [], []
    for name, wrong in (("Reference", ref & ~pred), ("Prediction", pred & ~ref)):
        sizes = np.bincount(ndimage.label(wrong, np.ones((3, 3, 3)))[0].ravel())[1:]
        expected += [(size, name) for size in sizes]
    for _ in expected:
        volume_ml, *_, name = page.text_content("#view-spot").split()
        voxel = tuple(map(int, page.text_content("#view-position").partition("Voxel")[2].split(",")))
        assert (ref[voxel], pred[voxel]) == (name == "Reference", name == "Prediction")
        seen.append((round(float(volume_ml) / 0.0015), name))
        page.keyboard.press("e")
    assert seen == sorted(expected, key=lambda error: -error[0])


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graded")
    ref, pred = graded_cohort(folder)
    segeval("evaluate", "-r", ref, "-p", pred, "-o", folder / "out", "--report", "-j", 1)
    return folder / "out"


def test_rows_points_and_overlays_open_the_viewer(visit, graded):
    page = visit(graded)
    for selector, name in (("#listing tbody td >> nth=2", "found_0"), ("#lesions tbody tr >> nth=1", "alarm")):
        page.click(selector)
        shown(page, name).click("#view-close")
    page.click(".overlay:has-text('Second worst') .planes")
    shown(page, "found_2").keyboard.press("Escape")
    page.locator(".plot", has_text="Precision against recall").locator(".point").press("Enter")
    assert "0.400" in shown(page, "found_2").inner_text("#view-scores")


def test_the_keyboard_alone_opens_steps_and_closes(visit, graded):
    page = visit(graded)
    page.focus("#listing .scroll")
    for _ in range(page.locator("#listing th").count() + 1):
        page.keyboard.press("Tab")
    for key, name in (("Enter", "found_0"), ("c", "found_2"), ("c", "found_4"), ("Shift+C", "found_2")):
        page.keyboard.press(key)
        shown(page, name)
    page.keyboard.press("l")
    assert page.text_content("#view-lesion") == "Lesion 1 of 1"
    page.keyboard.press("Escape")
    assert (page.is_hidden("#viewer"), page.evaluate("document.activeElement.textContent")) == (True, "found_0")


def test_back_forward_and_reloading_keep_the_case_and_the_position(visit, graded):
    page = visit(graded)
    page.click("#listing a:text-is('found_4')")
    shown(page, "found_4").keyboard.press("ArrowUp")
    position = page.text_content("#view-position")
    page.evaluate("new Promise(done => setTimeout(done, 300))")  # the address follows after 250 ms
    page.evaluate("history.back()")
    page.wait_for_selector("#viewer", state="hidden")
    page.evaluate("history.forward()")
    assert shown(page, "found_4").text_content("#view-position") == position
    page.reload()
    assert shown(page, "found_4").text_content("#view-position") == position


def test_hidden_names_open_their_own_cases(visit, graded, tmp_path):
    segeval("report", graded, "--hide-names", "-o", tmp_path, "-j", 1)
    page = visit(tmp_path)
    page.click("#listing a >> nth=1")
    assert "0.400" in shown(page, "#5").inner_text("#view-scores")  # found_2 is the fifth by name
    assert "found_" not in page.content() + page.url


def test_names_that_hold_markup_stay_text_and_can_be_linked(visit, tmp_path):
    segeval(*awkward_arguments(tmp_path), "--report", "-j", 1)
    page = visit(tmp_path / "out")
    page.select_option("#label", label=AWKWARD_LABELS[0])
    page.click("#listing a >> nth=0")
    for name in AWKWARD_CASES:
        shown(page, name).reload()
        assert shown(page, name).input_value("#view-label") == AWKWARD_LABELS[0]
        page.keyboard.press("c")


def test_a_comparison_has_each_method_beside_the_reference(visit, tmp_path):
    ref, methods = store(tmp_path / "ref" / "a.nii", REF).parent, {"one": PRED, "two": ~PRED}
    for name, mask in methods.items():
        pred = store(tmp_path / "masks" / name / "a.nii", mask, codes="LPS").parent
        segeval("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / name, "--metrics", "dice", "-j", 1)
    segeval("compare", *(tmp_path / name for name in methods), "-o", tmp_path / "out", "--report")
    page = whole(shown(visit(tmp_path / "out", "#case=a&at=-20,-9,43"), "a"))
    assert page.locator(".pane b").all_text_contents() == list(methods)
    for canvas, mask in zip(page.locator("canvas").all(), methods.values(), strict=True):
        expected = on_screen(REF + 2 * mask, "axial", 3)
        assert (at_centres(image_in(pixels(canvas)), expected.shape) == COLOURS[expected]).all()


@pytest.mark.parametrize("command", ["raters {0} {1}", "edits --corrected {0} --auto {1}", "volumes {0}"])
def test_the_other_pages_open_the_viewer(visit, tmp_path, command):
    folders = [store(tmp_path / name / "a.nii", mask).parent for name, mask in (("ann", REF), ("bob", PRED))]
    segeval(*(word.format(*folders) for word in command.split()), "-o", tmp_path / "out", "--report", "-j", 1)
    page = visit(tmp_path / "out")
    page.click("#listing a")
    whole(shown(page, "a")).locator("[data-plane=axial] input").fill("1")
    expected = on_screen(REF + 2 * (PRED & ("{1}" in command)), "axial", 1)
    drawn = at_centres(image_in(pixels(page.locator("[data-plane=axial] canvas"))), expected.shape)
    assert (drawn == COLOURS[expected]).all()
