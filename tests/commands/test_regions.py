"""--regions, with an atlas whose two halves meet at x = 10 of the masks' grid."""

import nibabel as nib
import numpy as np
import pytest

import segeval
from segeval import UsageError
from segeval.dataset.atlases import read_region_names
from tests.support import AFFINE, boxes, save, save_cohort

s = np.s_
ACROSS, RIGHT, FALSE, ABOVE = s[7:12, 1:3, 1:3], s[14:16, 8:10, 1:3], s[1:3, 8:10, 1:2], s[1:3, 1:3, 10:12]


@pytest.fixture
def cohort(tmp_path):
    """The atlas has voxels twice as large, is stored flipped, and ends below the top slices."""
    atlas = boxes(s[:5], shape=(10, 9, 4), value=17) + boxes(s[5:], shape=(10, 9, 4), value=53)
    coarse = AFFINE @ nib.affines.from_matvec(2 * np.eye(3), (0.5, 0.5, 0.5))
    image = nib.Nifti1Image(atlas, coarse).as_reoriented([[0, -1], [1, 1], [2, 1]])
    save(tmp_path / "atlas.nii.gz", np.asarray(image.dataobj), image.affine)
    cases = {"a": (boxes(ACROSS, RIGHT, ABOVE), boxes(ACROSS, FALSE)), "b": (boxes(), boxes(RIGHT))}
    return *save_cohort(tmp_path, cases), tmp_path / "atlas.nii.gz"


def test_whole_lesions_and_voxels(cohort, tmp_path):
    ref, pred, atlas = cohort
    (tmp_path / "atlas.tsv").write_text("index\tname\n17\tlow x\n53\thigh x\n")
    result = segeval.evaluate(ref, pred, regions=atlas, jobs=2)
    assert list(result.lesions["region"]) == ["low x", "(no region)", "high x", "low x", "high x"]
    rows = result.regions.set_index(["metric", "region"])
    assert rows["lesioned"]["detection_rate"].to_dict() == {"high x": 0, "low x": 1, "(no region)": 0}
    assert rows["lesion_free"]["lesion_fp_total"].to_dict() == {"high x": 1, "low x": 0, "(no region)": 0}
    # The lesion across the border has 12 voxels on the low side and 8 on the high side.
    assert list(rows["lesioned"]["dice"]) == pytest.approx([2 * 8 / (16 + 8), 2 * 12 / (12 + 16), 0])
    assert list(rows["lesioned"]["ref_volume_ml"]) == pytest.approx([0.048, 0.036, 0.024])


def test_new_names_are_not_taken_from_stored_cases(cohort, tmp_path):
    ref, pred, atlas = cohort
    for name in ("Left-Hippocampus", "other"):
        (names := tmp_path / "lut.txt").write_text(f"#No. Label Name: R G B A\n\n17  {name}   220 216 20  0\n")
        segeval.evaluate(ref, pred, tmp_path / "out", regions=atlas, region_names=names, jobs=1)
        assert set(segeval.summarize(tmp_path / "out").regions["region"]) == {name, "53", "(no region)"}
    assert "Detection by region" in segeval.report(tmp_path / "out", jobs=1).read_text()


def test_one_atlas_is_placed_on_each_cases_own_grid(cohort, tmp_path):
    ref, pred, atlas = cohort
    for side in (ref, pred):  # the voxels of RIGHT, 10 columns lower in space
        save(side / "c.nii.gz", boxes(RIGHT), AFFINE @ nib.affines.from_matvec(np.eye(3), (-10, 0, 0)))
    lesions = segeval.evaluate(ref, pred, regions=atlas, jobs=1).lesions
    assert list(lesions[lesions["case"] != "a"]["region"]) == ["53", "17"]


def test_an_atlas_for_each_case(cohort, tmp_path):
    ref, pred, _ = cohort
    save(tmp_path / "atlases/a.nii.gz", boxes(s[:15], value=3))
    with pytest.raises(UsageError, match="no atlas for 1 case: b"):
        segeval.evaluate(ref, pred, regions=tmp_path / "atlases")
    save(tmp_path / "atlases/b.nii.gz", boxes(s[3:], value=4))
    lesions = segeval.evaluate(ref, pred, regions=tmp_path / "atlases", jobs=1).lesions
    assert list(lesions["region"]) == ["3", "3", "3", "3", "4"]  # half of a lesion is enough against no region


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("index,name\n1,a\n1,b\n", "line 3 gives the index 1 a second name"),
        ("index,name\nx,a\n", "line 2 has the index 'x'"),
        ("1 a 0 0 0 0\n2 b c 0 0 0 0\n", "line 2 is not a line of a FreeSurfer"),
        ("id,title\n1,a\n", "no column index"),
    ],
)
def test_bad_names(tmp_path, text, cause):
    (tmp_path / "names.txt").write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_region_names(tmp_path / "names.txt")
