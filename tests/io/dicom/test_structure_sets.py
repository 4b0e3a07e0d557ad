"""Ordinary slips in structure sets get the right number, or an error whose remedy leads to it."""

import copy

import numpy as np
import pytest
from pydicom import dcmread, uid

from segeval.core.grid import Grid
from segeval.errors import InputError
from segeval.io.dicom.contours import fill_nested
from segeval.io.dicom.synthetic import write_mask_series, write_rtstruct, write_seg
from tests.dicom_support import GRID, SHAPE, edited, mask_of, read, save_by_highdicom, save_scan, voxels
from tests.support import read_csv, save

VOXEL_ML = 0.003
FINE = Grid((36, 17, 21), GRID.affine @ np.diag([0.25, 1, 1, 1]))


def column(slices, rows=slice(3, 9), columns=slice(4, 12)):
    """48 voxels on each of the slices."""
    array = np.zeros(SHAPE, bool)
    array[list(slices), rows, columns] = True
    return array


def save_set(path, subject="s", **arrays):
    """As many systems write it: with no list of the series' slices."""
    write_rtstruct(path, mask_of(**arrays), subject)
    with edited(path) as rtstruct:
        study = rtstruct.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
        del study.RTReferencedSeriesSequence[0].ContourImageSequence
    return path


@pytest.fixture
def ref(tmp_path):
    return save_scan(tmp_path / "ref" / "p") / "rs.dcm"


@pytest.fixture
def pred(tmp_path):
    return tmp_path / "pred" / "p.dcm"


@pytest.fixture
def evaluate(tmp_path, cli):
    """The only row, or the error's text."""

    def run(*options):
        out = tmp_path / f"out{len(list(tmp_path.glob('out*')))}"
        folders = ("-r", tmp_path / "ref", "-p", tmp_path / "pred", "-o", out)
        status, _, stderr = cli("evaluate", *folders, "-j", "1", *options)
        if status:
            return " ".join(stderr.split())
        (row,) = read_csv(out / "cases.csv")
        return row

    return run


def test_rows_and_columns_do_not_lose_the_series(ref):
    with edited(save_set(ref, a=column([3, 4]))) as rtstruct:
        rtstruct.Rows, rtstruct.Columns = SHAPE[1:]
    assert (voxels(read(ref, other=FINE), "a") == column([3, 4])).all()


@pytest.mark.parametrize("slices", [[4], [3, 4], [0, 1, 8], [0, 3, 7]])
def test_too_few_contours_for_a_thickness_need_the_series(tmp_path, evaluate, slices):
    save_set(tmp_path / "ref" / "p.dcm", a=column(slices))
    save(tmp_path / "pred" / "p.nii.gz", column(range(9)).repeat(4, axis=0).T.astype(np.uint8), FINE.xyz_affine)
    assert "--images" in evaluate()
    row = evaluate("--images", save_scan(tmp_path / "scans" / "p").parent, "--keep-contour-gaps")
    assert float(row["ref_volume_ml"]) == pytest.approx(len(slices) * 48 * VOXEL_ML)


def test_one_contour_takes_the_thickness_of_its_series_from_the_other_mask(ref, pred, evaluate):
    save_set(ref, a=column([3, 4, 5]))
    save_set(pred, a=column([4]))
    assert float(evaluate()["dice"]) == 0.5


def test_contours_on_thicker_slices_than_their_series_keep_their_volume(ref):
    thick = Grid(SHAPE, GRID.affine @ np.diag([1.5, 1, 1, 1]))
    write_rtstruct(ref, mask_of(thick, a=column(range(5))), "s")
    with edited(ref) as rtstruct:
        study = rtstruct.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
        study.RTReferencedSeriesSequence[0].SeriesInstanceUID = dcmread(ref.parent / "0001.dcm").SeriesInstanceUID
    mask = read(ref)
    assert mask.structures["a"].voxels * mask.grid.voxel_ml == pytest.approx(5 * 48 * 1.5 * VOXEL_ML)


@pytest.mark.parametrize("slices", [[0, 2, 4, 6, 8], [0, 3, 6], [0, 1, 3, 6, 7], [2, 4]])
@pytest.mark.parametrize("is_ref", [True, False])
def test_skipped_slices_are_refused_until_an_option_chooses(ref, pred, evaluate, slices, is_ref):
    whole = range(slices[0], slices[-1] + 1)
    save_set(ref, a=column(slices if is_ref else whole))
    save_set(pred, a=column(whole if is_ref else slices))
    error = evaluate()
    assert "--interpolate-contours" in error and "--keep-contour-gaps" in error
    assert float(evaluate("--interpolate-contours")["dice"]) == pytest.approx(1, abs=0.001)
    dice = 2 * len(slices) / (len(slices) + len(whole))
    assert float(evaluate("--keep-contour-gaps")["dice"]) == pytest.approx(dice, abs=1e-5)


def test_an_interpolated_cone_is_a_cone(tmp_path):
    grid = Grid((9, 60, 60), GRID.affine)
    slices, rows, columns = np.indices(grid.shape)
    cone = np.hypot(1.5 * (rows - 30), columns - 30) < 8 + 2 * slices
    write_rtstruct(tmp_path / "rs.dcm", mask_of(grid, a=cone & (slices % 4 == 0)), "s")
    found = voxels(read(tmp_path / "rs.dcm", other=grid, interpolate_contours=True), "a", grid)
    assert (found ^ cone).sum() < 0.03 * cone.sum()


@pytest.mark.parametrize("interpolate", [False, True])
@pytest.mark.parametrize(
    "array",
    [
        column([2, 6]) | column([4], slice(7, 13)),
        column([0, 1, 6, 7, 8]),
        column([1, 2, 4, 5]),
        column([0, 1, 2, 4]),
        column([0, 8]) | column([4], slice(11, 15)),
    ],
)
def test_lesions_apart_stay_apart(ref, array, interpolate):
    assert (voxels(read(save_set(ref, a=array), interpolate_contours=interpolate), "a") == array).all()


def square(low, high):
    return np.array([(low, low), (low, high), (high, high), (high, low)]) - 0.5


@pytest.mark.parametrize(
    ("outlines", "count"),
    [
        ([square(0, 10), square(5, 15)], 200 - 25),
        ([square(0, 10), square(0, 10)[::-1]], 100),
        ([square(0, 10), square(0, 4)], 100 - 16),  # a hole at the edge
        ([square(0, 10), square(5, 15), square(1, 3)], 175 - 4),
        ([square(0, 20), square(2, 8), square(5, 11)], 400 - (72 - 9)),  # holes that overlap
        ([square(0, 20), square(2, 12), square(4, 6), square(15, 25)], 400 - 100 + 4 + 75),  # an island
        ([square(0, 20), square(0, 20), square(2, 12), square(2, 12)], 300),
    ],
)
def test_overlapping_contours_are_joined_and_holes_stay(outlines, count):
    assert fill_nested([*outlines, square(0, 3)], [0] * len(outlines) + [1]).voxels == count + 9


@pytest.mark.parametrize(("kind", "combine"), [("CLOSED_PLANAR", np.logical_or), ("CLOSEDPLANAR_XOR", np.logical_xor)])
def test_only_xor_contours_cancel(ref, kind, combine):
    first, second = column([3, 4]), column([3, 4], slice(6, 12), slice(8, 16))
    with edited(save_set(ref, a=first, b=second)) as rtstruct:
        contours = rtstruct.ROIContourSequence[0].ContourSequence
        contours.extend(rtstruct.ROIContourSequence.pop().ContourSequence)
        for contour in contours:
            contour.ContourGeometricType = kind
    assert (voxels(read(ref), "a") == combine(first, second)).all()


@pytest.mark.parametrize("write", [write_rtstruct, write_seg, write_mask_series])
def test_two_patients_are_refused_and_not_named(ref, pred, evaluate, write):
    save_set(ref, a=column([3, 4, 5]))
    write(pred.with_suffix("") if write is write_mask_series else pred, mask_of(a=column([3, 4, 5])), "s")
    for files, patient in (([ref], "Qx17"), (pred.parent.rglob("*.dcm"), "Zy42")):
        for file in files:
            with edited(file) as dataset:
                dataset.PatientID = patient
    error = evaluate()
    assert "Patient ID" in error and "--ignore-frame-of-reference" in error
    assert "qx17" not in error.lower() and "zy42" not in error.lower()
    assert float(evaluate("--ignore-frame-of-reference")["dice"]) == 1


@pytest.mark.parametrize("write", [write_rtstruct, write_seg])
def test_two_versions_under_one_name_are_refused(ref, pred, evaluate, write):
    write(ref, mask_of(a=column([3, 4, 5]), draft=column([4, 5, 6]), b=column([0, 1])), "s")
    save_set(pred, a=column([3, 4, 5]), b=column([0, 1]))

    def rename(name):
        with edited(ref) as dataset:
            if write is write_seg:
                dataset.SegmentSequence[1].SegmentLabel = name
            else:
                dataset.StructureSetROISequence[1].ROIName = name

    rename("a")
    assert "2 structures named a" in evaluate("--label", "a")
    assert float(evaluate("--label", "b")["dice"]) == 1
    rename("old")
    assert float(evaluate("--label", "a")["dice"]) == 1


def test_skipped_slices_in_a_structure_that_is_not_scored(ref, pred, evaluate):
    save_set(ref, a=column([3, 4]), cord=column([0, 2, 4]))
    save_set(pred, a=column([3, 4]))
    assert float(evaluate("--label", "a")["dice"]) == 1


@pytest.mark.parametrize("is_drawn", [False, True])
def test_a_structure_in_another_frame_of_reference(ref, pred, evaluate, is_drawn):
    arrays = {"pet": column([1, 2] * is_drawn), "a": column([3, 4]), "b": column([5, 6])}
    with edited(save_set(ref, **arrays)) as rtstruct:
        other = copy.deepcopy(rtstruct.ReferencedFrameOfReferenceSequence[0])
        other.FrameOfReferenceUID = rtstruct.StructureSetROISequence[0].ReferencedFrameOfReferenceUID = "1.2.3"
        other.RTReferencedStudySequence[0].RTReferencedSeriesSequence[0].SeriesInstanceUID = "1.2.4"
        rtstruct.ReferencedFrameOfReferenceSequence.insert(0, other)
    for file in save_scan(ref.parent / "pet", FINE, "t").iterdir():
        with edited(file) as image:
            image.FrameOfReferenceUID, image.SeriesInstanceUID = "1.2.3", "1.2.4"
    save_set(pred, a=column([3, 4]))
    if is_drawn:
        assert "another frame of reference than the rest: pet" in evaluate()
    else:
        assert list(read(ref).structures) == list(arrays)
    row = evaluate("--label", "a")
    assert (float(row["dice"]), float(row["ref_volume_ml"])) == pytest.approx((1, 96 * VOXEL_ML))


def test_a_label_map_seg_in_implicit_vr(tmp_path):
    labels = (column([1, 2]) + 2 * column([5, 6])).astype(np.uint8)
    path = save_by_highdicom(tmp_path / "seg.dcm", save_scan(tmp_path / "scan"), labels, ["a", "b"], "LABELMAP")
    with edited(path) as seg:
        seg.add_new("PixelPaddingValue", "US", 0)
        seg.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    assert (voxels(read(path), "b") == (labels == 2)).all()


def test_a_fractional_seg_of_zeros_and_ones(tmp_path):
    scan, fractions = save_scan(tmp_path / "scan"), column([1, 2])[..., None] / np.float32(255)
    path = save_by_highdicom(tmp_path / "seg.dcm", scan, fractions, ["a"], "FRACTIONAL")
    with pytest.raises(InputError, match="--threshold 0"):
        read(path)
    assert (voxels(read(path, threshold=0), "a") == column([1, 2])).all()


def test_a_seg_of_slices_with_space_between_them_needs_the_series(tmp_path):
    write_seg(path := tmp_path / "masks" / "a" / "seg.dcm", mask_of(a=column([3, 4, 5])), "s")
    with edited(path) as seg:
        measures = seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
        measures.SliceThickness = 1
        del measures.SpacingBetweenSlices
    with pytest.raises(InputError, match=r"1 mm or 2 mm.*--images"):
        read(path)
    assert (voxels(read(path, images=save_scan(tmp_path / "scan")), "a") == column([3, 4, 5])).all()


def test_a_long_sequence_of_unknown_type(ref):
    """A program that does not know an element stores its bytes as UN."""
    with edited(save_set(ref, a=column([3, 4]))) as rtstruct:
        rtstruct.ROIContourSequence[0].add_new(0x30070010, "UN", bytes(70_000))
        rtstruct.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    stored = dcmread(ref).get_item("ROIContourSequence")
    with edited(ref) as rtstruct:
        rtstruct.add_new(stored.tag, "UN", stored.value)
        rtstruct.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    assert b"\x06\x30\x39\x00UN" in ref.read_bytes()
    assert (voxels(read(ref), "a") == column([3, 4])).all()


def test_a_prediction_that_skips_slices_is_not_a_missing_one(ref, pred, evaluate):
    save_set(ref, a=column(range(5)))
    save_set(pred, a=column([0, 2, 4]))
    assert "--interpolate-contours" in evaluate("--missing", "empty")


def test_a_regular_pattern_of_empty_slices_is_refused_and_filled(ref, pred, evaluate):
    save_set(ref, a=column([0, 1, 3, 4, 6, 7]))
    save_set(pred, a=column(range(8)))
    assert "--interpolate-contours" in evaluate()
    assert float(evaluate("--interpolate-contours")["dice"]) == pytest.approx(1, abs=0.001)


def test_a_slanting_tube_on_every_second_slice_is_refused_and_filled(ref, pred, evaluate):
    def tube(slices):
        return np.any([column([index], columns=slice(2 * index, 2 * index + 6)) for index in slices], axis=0)

    save_set(ref, a=tube([0, 2, 4, 6]))
    save_set(pred, a=tube(range(7)))
    assert "--interpolate-contours" in evaluate()
    assert float(evaluate("--interpolate-contours")["dice"]) == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize(("pixel_mm", "count"), [(0.5, 121), (2, 121 - 81)])
def test_an_outline_drawn_twice_is_no_hole_but_a_wall_is(pixel_mm, count):
    """The squares are 0.3 pixels apart. The outer one holds 11 x 11 centres, and the inner one 9 x 9."""
    outer = np.array([[0, 0], [0, 10], [10, 10], [10, 0]]) * 1.02 - 0.1
    inner = (outer - 5) * (4.8 / 5.1) + 5
    assert fill_nested([outer, inner], [0, 0], pixel_mm).voxels == count


def test_a_structure_between_the_voxels_centres_is_not_lesion_free(ref, pred, evaluate):
    with edited(save_set(ref, a=column([4], slice(3, 5), slice(4, 6)))) as rtstruct:
        (contour,) = rtstruct.ROIContourSequence[0].ContourSequence
        points = np.reshape(contour.ContourData, (-1, 3)).astype(float)
        contour.ContourData = (points.mean(axis=0) + (points - points.mean(axis=0)) / 10).round(4).ravel().tolist()
    save(pred.with_suffix(".nii.gz"), column([]).T.astype(np.uint8), GRID.xyz_affine)
    row = evaluate("--binary")
    assert (row["lesioned"], row["dice"], float(row["ref_volume_ml"])) == ("1", "0", pytest.approx(VOXEL_ML))
