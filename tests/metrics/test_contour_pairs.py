"""Contours against contours. Expected values are those of the plane figures."""

import copy
import math

import numpy as np
import pytest

import segeval
from segeval.core.grid import Grid
from segeval.errors import SegevalError
from segeval.io.dicom.synthetic import write_rtstruct
from tests.dicom_support import edited, mask_of, save_scan

SCAN = Grid.from_xyz((40, 40, 11), [[-1.2, 0, 0, 24], [0, -1.2, 0, 24], [0, 0, 3, -15], [0, 0, 0, 1]])
PLANES = (-3, 0, 3)


def circle(radius, x=0.0, y=0.0):
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    return np.column_stack((x + radius * np.cos(angles), y + radius * np.sin(angles)))


def rectangle(width, height, x=0.0, y=0.0):
    return np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (width / 2, height / 2) + (x, y)


def prism(*outlines, planes=PLANES):
    return [np.column_stack((outline, np.full(len(outline), z))) for z in planes for outline in outlines]


def save(path, *, lists_slices=False, **structures):
    write_rtstruct(path, mask_of(SCAN, **dict.fromkeys(structures, np.ones((1, 1, 1), bool))), "s")
    with edited(path) as file:
        for roi, contours in zip(file.ROIContourSequence, structures.values(), strict=True):
            model, roi.ContourSequence = roi.ContourSequence[0], []
            for points in contours:
                roi.ContourSequence.append(contour := copy.deepcopy(model))
                contour.ContourData, contour.NumberOfContourPoints = points.round(4).ravel().tolist(), len(points)
        if not lists_slices:
            study = file.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
            del study.RTReferencedSeriesSequence[0].ContourImageSequence


@pytest.fixture
def score(tmp_path):
    def run(ref, pred, *, scan=True, **options):
        save(tmp_path / "ref" / "a" / "rs.dcm", Organ=ref)
        save(tmp_path / "pred" / "a.dcm", Organ=pred)
        if scan is True:
            save_scan(tmp_path / "ref" / "a", SCAN)
        elif scan:
            for file, z in zip(sorted(save_scan(tmp_path / "ref" / "a" / "ct", SCAN).iterdir()), scan, strict=True):
                with edited(file) as image:
                    image.ImagePositionPatient[2] = z
        metrics = ["overlap", "volume", "surface", "lesion", "editing", "position"]
        return segeval.evaluate(tmp_path / "ref", tmp_path / "pred", metrics=metrics, jobs=1, **options).cases.iloc[0]

    return run


@pytest.mark.parametrize("scan", [True, False])
def test_circles_closer_than_a_pixel(score, scan):
    row = score(prism(circle(12)), prism(circle(12.6)), scan=scan, apl_tolerance=1)
    assert row.dice == pytest.approx(2 * 12**2 / (12**2 + 12.6**2), abs=0.001)
    assert (row.hd_mm, row.nsd, row.apl_mm) == pytest.approx((0.6, 1, 0), abs=0.002)
    assert (row.alignment, row.pred_outside_ml) == ("contours", 0)


def test_the_scan_grid_counts_the_voxels_centres(score):
    row = score(prism(rectangle(10, 10)), prism(rectangle(10, 10)), contour_grid="scan")
    assert (row.tp, row.alignment) == (9 * 9 * 3, "same")


def test_path_length_and_shift_of_a_moved_square(score):
    row = score(prism(rectangle(20, 20)), prism(rectangle(20, 20, x=3)), apl_tolerance=1)
    # The left side, 2 mm of the top and the bottom, and the right side but for 1 mm at each end.
    assert (row.apl_mm, row.apl_per_slice_mm) == pytest.approx((3 * 42, 42), abs=0.01)
    assert (row.centroid_shift_mm, row.hd_mm) == pytest.approx((3, 3))


def test_a_thin_plate_that_moves_by_less_than_its_own_pixel(score):
    row = score(*(prism(rectangle(200, 5, y=y), planes=range(-15, 16, 3)) for y in (0, 0.05)))
    assert (row.dice, row.centroid_shift_mm) == pytest.approx((0.99, 0.05), abs=1e-4)


def test_flat_faces_count_by_their_area(score):
    row = score(prism(rectangle(20, 20)), prism(rectangle(20, 20), planes=(-3, 0, 3, 6)), tolerance=[0.001])
    # The reference's top, the prediction's top and the upper half of its last wall are not shared.
    assert row.nsd == pytest.approx(1 - (400 + 400 + 120) / (4 * 400 + 7 * 240), abs=0.002)
    assert row.hd_mm == pytest.approx(3)


@pytest.mark.parametrize(
    ("outlines", "area_mm2"),
    [
        ([circle(0.5, 0.6, 0.6)], math.pi / 4),
        ([rectangle(40, 0.73, y=0.11)], 40 * 0.73),
        ([rectangle(20, 20), rectangle(10, 10), rectangle(4, 4)], 400 - 100 + 16),
        ([rectangle(10, 10), rectangle(10, 10, x=5)], 150),
        ([rectangle(10, 10), rectangle(10, 10)], 100),
        ([np.array([[0, 0], [10, 10], [10, 0], [0, 10]])], 50),
    ],
    ids=["marker", "plate", "hole and island", "overlap", "twice", "crossed"],
)
def test_volume_is_area_times_spacing(score, outlines, area_mm2):
    row = score(prism(*outlines), prism(*outlines))
    assert row.ref_volume_ml == pytest.approx(area_mm2 * 9 / 1000, rel=0.003)
    assert (row.dice, row.hd_mm, row.apl_mm) == pytest.approx((1, 0, 0))


def test_a_sharp_tip_is_no_lesion_of_its_own(score):
    sliver = prism(np.array([[-20, -13], [20, 17], [20, 17.6]]))
    assert score(sliver, sliver).ref_lesions == 1


def test_planes_finer_than_the_scan_against_its_slices(score):
    row = score(prism(rectangle(10, 10), planes=np.arange(-4, 4.5, 1)), prism(rectangle(10, 10)))
    assert (row.ref_volume_ml, row.dice, row.apl_mm) == pytest.approx((0.9, 1, 0), abs=0.002)


def test_on_an_uneven_scan_each_slab_reaches_halfway_to_the_next_slice(score):
    heights = [-20, -15, -10, -5, 0, 2, 4, 6, 8, 10, 12]
    ref, pred = (prism(rectangle(10, 10), planes=planes) for planes in (heights[1:7], heights[1:6]))
    row = score(ref, pred, scan=heights)
    assert (row.ref_volume_ml, row.pred_volume_ml, row.apl_mm) == pytest.approx((2.25, 2.05, 40), rel=0.002)


def test_oblique_contours_need_no_scan(score):
    turn = np.array([[1, 0, 0], [0, 0.8, 0.6], [0, -0.6, 0.8]])
    ref, pred = ([points @ turn for points in prism(rectangle(10, side))] for side in (10, 8))
    row = score(ref, pred, scan=False)
    assert (row.ref_volume_ml, row.dice, row.hd_mm) == pytest.approx((0.9, 16 / 18, 1), abs=0.005)


def test_heights_with_one_decimal_need_no_scan(score):
    contours = prism(rectangle(10, 10), planes=(1.25 * np.arange(21)).round(1))
    assert score(contours, contours, scan=False).ref_volume_ml == pytest.approx(2.625, rel=0.002)


def test_a_structure_between_the_slices_of_the_others_needs_no_scan(tmp_path):
    seed = prism(rectangle(2, 2), planes=(0.3, 1.0, 1.7))
    save(tmp_path / "a.dcm", Body=prism(rectangle(30, 30), planes=range(-9, 10, 3)), Seed=seed)
    volumes = segeval.volumes(tmp_path / "a.dcm", jobs=1).volumes
    assert list(volumes.volume_ml) == pytest.approx([18.9, 0.0084], rel=0.002)


def test_one_plane_without_a_scan_shows_no_thickness(score, caplog):
    with pytest.raises(SegevalError):
        score(prism(circle(5), planes=[0]), prism(circle(5), planes=[0]), scan=False)
    assert "images" in caplog.text


@pytest.mark.parametrize("scan", [True, False])
@pytest.mark.parametrize("is_reference", [True, False])
def test_skipped_slices_are_refused_or_interpolated(score, caplog, scan, is_reference):
    whole, skipping = (prism(circle(0.5), planes=range(-12, 13, step)) for step in (3, 6))
    sides = (skipping, whole) if is_reference else (whole, skipping)
    with pytest.raises(SegevalError):
        score(*sides, scan=scan)
    assert "interpolate_contours" in caplog.text
    assert score(*sides, scan=scan, interpolate_contours=True).dice > 0.99


def test_a_region_of_interest_cuts_the_polygons(score, tmp_path):
    save(tmp_path / "roi" / "a.dcm", lists_slices=True, Inside=prism(rectangle(12, 30, x=6.6), planes=(-3, 0, 3, 6)))
    row = score(prism(rectangle(10, 10)), prism(rectangle(12, 10)), roi=tmp_path / "roi")
    assert (row.ref_volume_ml, row.pred_volume_ml, row.pred_native_ml) == pytest.approx((0.396, 0.486, 1.08), rel=0.003)
    assert row.hd_mm == pytest.approx(1, abs=0.01)


def test_an_extent_leaves_the_cut_faces_out(score):
    row = score(prism(circle(6)), prism(circle(4), planes=range(-6, 13, 3)), extent={"Organ": "reference"})
    assert (row.dice, row.assd_mm, row.nsd) == pytest.approx((32 / 52, 2, 0), abs=0.003)
    assert (row.superior_end_mm, row.inferior_end_mm) == pytest.approx((9, 3))


def test_raters_edits_and_volumes_measure_alike(tmp_path):
    for name, side in (("one", 10), ("two", 10.4)):
        save(tmp_path / name / "a.dcm", Organ=prism(rectangle(side, 10)), Body=prism(circle(20)))
    one, two = tmp_path / "one", tmp_path / "two"
    rated = segeval.raters([one, two], jobs=1).cases.set_index("label").loc["Organ"]
    assert (rated.dice, rated.mean_volume_ml) == pytest.approx((20 / 20.4, 0.918), abs=0.002)
    edited_masks = segeval.edits(auto=one, corrected=two, jobs=1)
    effort = edited_masks.cases.set_index("label").loc["Organ"]
    assert (effort.added_ml, effort.apl_mm) == pytest.approx((0.036, 3 * (20 + 4 * 0.15)), rel=0.03)
    assert edited_masks.edits.added_ml.sum() == pytest.approx(0.036, rel=0.03)
    assert segeval.volumes(two, jobs=1).volumes.set_index("label").volume_ml["Organ"] == pytest.approx(0.936, rel=0.002)


def list_slices(path, count):
    with edited(path) as file:
        series = file.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0].RTReferencedSeriesSequence[0]
        series.ContourImageSequence = [copy.deepcopy(series.ContourImageSequence[0]) for _ in range(count)]


@pytest.mark.parametrize("listed", [11, 13])  # even slices of 2 mm would be 16
@pytest.mark.parametrize("with_body", ["ref.dcm", "pred.dcm"])
def test_thicker_slices_are_not_skipped_ones_if_the_file_lists_too_few_for_that(tmp_path, listed, with_body):
    heights = [-20, -16, -12, -8, -4, 0, 2, 4, 6, 8, 10]
    for name in ("ref.dcm", "pred.dcm"):
        body = {"Body": prism(rectangle(30, 30), planes=heights)} if name == with_body else {}
        save(tmp_path / name, lists_slices=True, Organ=prism(rectangle(10, 10), planes=heights[2:9]), **body)
        list_slices(tmp_path / name, listed)
    (row,) = segeval.evaluate(tmp_path / "ref.dcm", tmp_path / "pred.dcm", organs=True, jobs=1).cases.itertuples()
    assert (row.ref_volume_ml, row.pred_volume_ml) == pytest.approx((2.1, 2.1), rel=0.002)  # from -14 to 7 mm


def test_the_gap_between_two_lesions_is_no_slice_where_only_drawn_slices_are_listed(tmp_path):
    save(tmp_path / "a.dcm", lists_slices=True, GTV=prism(rectangle(10, 10), planes=(0, 2, 4, 50, 52, 54)))
    list_slices(tmp_path / "a.dcm", 6)
    assert segeval.volumes(tmp_path / "a.dcm", jobs=1).volumes.volume_ml[0] == pytest.approx(1.2, rel=0.002)


def test_saving_contours_again_is_no_edit(tmp_path):
    drawn = prism(circle(5, x=0.33))
    saved = [np.roll(points.round(1)[::-1], 7, axis=0) for points in drawn]
    save(tmp_path / "auto" / "a.dcm", Kept=drawn, Moved=prism(circle(5, x=20)))
    save(tmp_path / "corrected" / "a.dcm", Kept=saved, Moved=prism(circle(5, x=20.3)))
    cases = segeval.edits(tmp_path / "auto", tmp_path / "corrected", jobs=1).cases.set_index("label")
    assert list(cases.loc["Kept", ["untouched", "added_ml", "apl_mm", "dice"]]) == [1, 0, 0, 1]
    assert cases.added_ml["Moved"] == pytest.approx(10 * 0.3 * 9 / 1000, rel=0.03)
