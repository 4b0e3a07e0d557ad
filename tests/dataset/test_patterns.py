import numpy as np
import pytest

from segeval.dataset.discovery import find_masks, is_single_mask, require_masks
from segeval.errors import UsageError
from tests.dataset.test_finding import touch
from tests.support import AFFINE, boxes, read_csv, save

LIVER, KIDNEY = boxes(np.s_[2:8, 2:8, 2:6]), boxes(np.s_[6:12, 6:10, 4:8])


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("{case}/anat/*_mask.nii.gz", {"sub-1": "sub-1/anat/sub-1_mask.nii.gz", "sub-2": "sub-2/anat/x_mask.NII.GZ"}),
        ("{case}/anat/{case}_mask.nii.gz", {"sub-1": "sub-1/anat/sub-1_mask.nii.gz"}),
        ("sub-{case}/**/?_mask", {"2": "sub-2/anat/x_mask.NII.GZ"}),
        ("flat/{case}_gt", {"a.1": "flat/a.1_gt.nrrd", "b[0]": "flat/b[0]_gt.nii"}),
        ("flat/{case}", {"a.1_gt": "flat/a.1_gt.nrrd", "b[0]_gt": "flat/b[0]_gt.nii"}),
        ("flat/b[0]*", {"b[0]_gt": "flat/b[0]_gt.nii"}),
        ("*/anat/*T1w.nii.gz", {"sub-1/anat/sub-1_T1w": "sub-1/anat/sub-1_T1w.nii.gz"}),
        ("sub-2/**", {"anat/x_mask": "sub-2/anat/x_mask.NII.GZ"}),
    ],
)
def test_what_a_pattern_finds(tmp_path, pattern, expected):
    root = tmp_path / "study {2}"
    touch(root, "sub-1/anat/sub-1_mask.nii.gz", "sub-1/anat/sub-1_T1w.nii.gz", "sub-2/anat/x_mask.NII.GZ")
    touch(root, "flat/a.1_gt.nrrd", "flat/b[0]_gt.nii", "flat/c_gt.json", "flat/.d_gt.nii")
    found = find_masks(root / pattern, "--ref")
    assert {name: source.path.relative_to(root).as_posix() for name, source in found.items()} == expected


def test_a_relative_pattern(tmp_path, monkeypatch):
    monkeypatch.chdir(touch(tmp_path, "a/seg.nii"))
    assert list(find_masks(type(tmp_path)("{case}/seg.nii"), "--ref")) == ["a"]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("{Case}/x.nii", r"\{Case\} is not a valid placeholder \(nearest: \{case\}\)"),
        ("{case}/z.nii", "no mask matches this pattern"),
        ("lost/{case}.nii", "no such folder"),
        ("{case}/*.nii", "both case a"),
        ("b/{case}_{label}.nii", "as first and kidney_left or as first_kidney and left"),
        ("{case}/{label}", "both x of one case"),
    ],
)
def test_refusals(tmp_path, pattern, cause):
    touch(tmp_path, "a/x.nii", "a/y.nii", "a/x.nrrd", "b/first_kidney_left.nii")
    with pytest.raises(UsageError, match=cause):
        require_masks(tmp_path / pattern, "--ref")


def test_a_case_ends_with_its_number_where_a_name_fits_in_several_ways(tmp_path):
    touch(tmp_path, "case_01_rib_left_2.nii", "case_01_liver.nii", "case_12_vertebrae_L1.nii")
    found = find_masks(tmp_path / "{case}_{label}.nii", "--ref")
    assert {name: list(dict(source.structures)) for name, source in found.items()} == {
        "case_01": ["liver", "rib_left_2"],
        "case_12": ["vertebrae_L1"],
    }


def test_a_file_for_each_structure(tmp_path, cli):
    ref, pred = tmp_path / "ref", tmp_path / "pred"
    for folder in (ref, pred):
        save(folder / "a" / "liver.nii.gz", LIVER * 255)
        save(folder / "a" / "spleen.nii.gz", boxes())
    save(ref / "a" / "kidney_left.nii.gz", KIDNEY)
    # Cropped to half of the kidney.
    save(pred / "a" / "Kidney-Left.nii", KIDNEY[9:, 6:], AFFINE + np.outer([9, 9, 0, 0], [0, 0, 0, 1]))
    outcome = cli(
        "evaluate", "-r", ref / "{case}/{label}.nii.gz", "-p", pred / "{case}/{label}", "-o", tmp_path / "out"
    )
    assert outcome.status == 0, outcome.stderr
    rows = read_csv(tmp_path / "out" / "cases.csv")
    assert [(row["label"], row["tp"], row["fp"], row["fn"]) for row in rows] == [
        ("kidney_left", "48", "0", "48"),
        ("liver", "144", "0", "0"),
        ("spleen", "0", "0", "0"),
    ]


def test_structures_without_a_case_are_a_single_mask(tmp_path, cli):
    save(tmp_path / "parts" / "liver.nii.gz", LIVER)
    save(tmp_path / "scores" / "liver.nii.gz", LIVER * 0.75 + KIDNEY * 0.125)
    ref, pred = tmp_path / "parts" / "{label}.nii.gz", tmp_path / "scores" / "{label}.nii.gz"
    assert is_single_mask(ref) and not is_single_mask(tmp_path / "{case}" / "{label}.nii.gz")
    assert cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "--threshold", 0.5).status == 0
    (row,) = read_csv(tmp_path / "out" / "cases.csv")
    assert (row["case"], row["label"], row["dice"]) == ("parts", "liver", "1")
