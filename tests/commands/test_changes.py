"""`segeval changes`, on boxes whose changes are plain and on phantoms that record theirs."""

import nibabel as nib
import numpy as np
import pytest

import segeval
from segeval import CohortError, UsageError
from tests.support import boxes, read_csv, save, save_cohort

s = np.s_
STAYS, GOES, NEW, FALSE = s[1:5, 1:5, 1:4], s[8:10, 1:3, 1:3], s[14:17, 1:4, 8:10], s[1:2, 14:16, 9:11]
SMALL, LARGE = s[10:12, 10:12, 5:7], s[10:13, 10:12, 5:7]  # 8 and 12 voxels of 3 mm³


def follow(folder, visits, **options):
    """`visits` are one subject's (reference, prediction), each a list of boxes or None."""
    masks = [[None if side is None else boxes(*side) for side in visit] for visit in visits]
    ref, pred = save_cohort(folder, {f"sub-1_ses-{number}": pair for number, pair in enumerate(masks, 1)})
    return segeval.changes(ref, pred, jobs=1, **options)


def value(result, metric, group="lesioned"):
    return result.summary.set_index("metric").loc[metric, group]


def test_each_kind_of_change(tmp_path):
    first, second = [STAYS, GOES, SMALL], [STAYS, NEW, LARGE]
    result = follow(tmp_path, [(first, first), (second, [*second, FALSE]), ([STAYS, NEW, SMALL], [STAYS, NEW])])
    ref = result.lesion_changes.query("side == 'ref'")
    assert ref[["visit_to", "change", "agreed"]].to_numpy().tolist() == [
        *(["ses-2", change, 1] for change in ("new", "enlarging", "stable", "gone")),
        *(["ses-3", "stable", 1], ["ses-3", "stable", 1], ["ses-3", "shrinking", 0]),
    ]
    assert ref[["from_ml", "to_ml"]].to_numpy()[:2].ravel() == pytest.approx([0, 0.054, 0.024, 0.036])
    assert [value(result, name) for name in ("new_lesion_recall", "new_lesion_precision")] == [1, 0.5]
    assert [value(result, "false_new_lesions", group) for group in ("lesioned", "lesion_free")] == [1, 0]
    assert value(result, "any_new_lesion_agreement", "lesion_free") == 1


@pytest.mark.parametrize("limit", [{"min_change_pct": 51}, {"min_change_ml": 0.013}])
def test_growth_below_either_limit_is_stable(tmp_path, limit):
    result = follow(tmp_path, [([SMALL], [SMALL]), ([LARGE], [LARGE])], **limit)
    assert set(result.lesion_changes["change"]) == {"stable"}


def test_a_lesion_that_was_predicted_before_is_not_found_as_new(tmp_path):
    result = follow(tmp_path, [([STAYS], [STAYS, NEW]), ([STAYS, NEW], [STAYS, NEW])])
    assert (value(result, "new_lesion_recall"), value(result, "any_new_lesion_agreement")) == (0, 0)


def test_lesions_that_merge_are_one(tmp_path):
    apart, joined = [s[1:5, 1:3, 1:3], s[6:10, 1:3, 1:3]], [s[1:10, 1:3, 1:3]]
    rows = follow(tmp_path, [(apart, apart), (joined, joined)]).lesion_changes.query("side == 'ref'")
    assert rows[["change", "from_ml", "to_ml"]].to_numpy().tolist() == [
        ["stable", pytest.approx(0.096), pytest.approx(0.108)]
    ]


def test_a_lesion_below_the_smallest_size_is_not_new_once_it_has_grown(tmp_path):
    speck = s[10:11, 10:11, 5:6]
    result = follow(tmp_path, [([speck], [speck]), ([LARGE, FALSE], [LARGE])], min_lesion_mm=3.5)
    assert list(result.lesion_changes["change"]) == ["enlarging", "enlarging"]


@pytest.mark.parametrize("rule", ["empty", "worst"])
def test_a_withheld_first_visit_finds_no_new_lesion(tmp_path, rule):
    result = follow(tmp_path, [([STAYS], None), ([STAYS, NEW], [STAYS, NEW]), ([STAYS, NEW], None)], missing=rule)
    assert (value(result, "new_lesion_recall"), value(result, "missing_predictions")) == (0, 1)
    assert value(result, "any_new_lesion_agreement", "lesion_free") == (rule == "empty")


def test_a_lesion_outside_the_earlier_image_is_not_new(tmp_path):
    for side in ("ref", "pred"):
        save(tmp_path / side / "sub-1_ses-1.nii.gz", boxes(STAYS, SMALL)[:, :, :8])
        save(tmp_path / side / "sub-1_ses-2.nii.gz", boxes(STAYS, SMALL, NEW))
        save(tmp_path / side / "sub-2_ses-1.nii.gz", boxes(STAYS))
    result = segeval.changes(tmp_path / "ref", tmp_path / "pred", jobs=1)
    assert set(result.lesion_changes["change"]) == {"stable"}
    assert value(result, "single_visits") == 1
    assert any("field of view of one visit" in note for note in result.notes)


def test_visits_from_a_table_and_shards(tmp_path, cli):
    later = boxes(STAYS, NEW)
    ref, pred = save_cohort(tmp_path, {"a": (later, later), "b": (boxes(STAYS), boxes(STAYS))})
    with pytest.raises(UsageError, match="no BIDS name"):
        segeval.changes(ref, pred)
    (table := tmp_path / "visits.csv").write_text("case,patient,date\na,p1,2024-03-01\nb,p1,2023-09-01\n")
    options = ("-r", ref, "-p", pred, "-o", tmp_path / "out", "--metadata", table, "--subject", "patient")
    for shard in ("1/2", "2/2"):
        assert cli("changes", *options, "--visit", "date", "--shard", shard, "-j", 1).status == 0
    assert cli("summarize", tmp_path / "out", "-o", tmp_path / "out").status == 0
    (row,) = read_csv(tmp_path / "out/cases.csv")
    assert (row["case_from"], row["case"], row["new_tp"]) == ("b", "a", "1")
    table.write_text("case,patient,date\na,p1,2022-03-01\nb,p1,2023-09-01\n")
    assert "another earlier visit" in cli("summarize", tmp_path / "out", "-o", tmp_path / "again").stderr


@pytest.fixture
def phantom(tmp_path):
    design = {"shape": (72, 80, 30), "spacing": (1, 1, 2), "lesions": (4, 7), "lesion_ml": (0.03, 0.6)}
    changes = {"visits": 3, "new_lesions": 2, "new_ml": (0.01, 0.1), "growing": 0.3, "vanishing": 0.2}
    return segeval.phantom(out=tmp_path, cases=3, jobs=1, **design, **changes).truth.dropna(subset="ref_new")


def rewrite(folder, pattern, change):
    for path in folder.glob(pattern):
        image = nib.load(path)
        save(path, *change(np.asarray(image.dataobj), image.affine))


def flipped(voxels, affine):
    image = nib.Nifti1Image(voxels, affine).as_reoriented([[1, -1], [2, 1], [0, -1]])
    return np.asarray(image.dataobj), image.affine


def padded(voxels, affine):
    return np.pad(voxels, ((5, 0), (3, 2), (1, 0))), affine @ nib.affines.from_matvec(np.eye(3), (-5, -3, -1))


@pytest.mark.parametrize("store", [lambda *image: image, flipped, padded])
def test_it_recovers_the_phantoms_changes(tmp_path, phantom, store):
    rewrite(tmp_path, "*/*ses-2.nii.gz", store)
    cases = segeval.changes(tmp_path / "ref", tmp_path / "pred", jobs=1).cases
    for change in ("new", "enlarging", "gone"):
        assert phantom[f"ref_{change}"].sum() > 0
        assert list(cases[f"ref_{change}"]) == list(cases[f"pred_{change}"]) == list(phantom[f"ref_{change}"])
    assert list(cases["new_tp"]) == list(phantom["ref_new"])


def test_visits_that_are_not_registered_are_refused(tmp_path, phantom):
    def moved(voxels, affine):
        return np.roll(voxels, 6, axis=0), affine

    rewrite(tmp_path, "pred/*ses-2.nii.gz", moved)
    assert segeval.changes(tmp_path / "ref", tmp_path / "pred", jobs=1).cases["new_fp"].sum() > 0  # a bad model
    rewrite(tmp_path, "ref/sub-01_ses-2.nii.gz", moved)
    with pytest.raises(CohortError) as error:
        segeval.changes(tmp_path / "ref", tmp_path / "pred", jobs=1)
    assert error.value.result.cases["note"].str.contains("not seem to be registered").sum() == 2
    assert "summary" in segeval.changes(tmp_path / "ref", tmp_path / "pred", jobs=1, registered=True).tables


@pytest.mark.parametrize("shift", [(1, 0, 0), (0, 0, -1), (-1, 1, 1)])
@pytest.mark.parametrize("count", [1, 6])
def test_an_error_of_one_voxel_is_registered_and_makes_no_lesion_new(tmp_path, shift, count):
    specks = [s[x : x + 1, y : y + 1, 4:5] for x in (2, 7, 12) for y in (6, 11)][:count]
    before = boxes(*specks, GOES)
    after = np.roll(boxes(*specks), shift, (0, 1, 2)) | boxes(NEW)
    ref, pred = save_cohort(tmp_path, {"sub-1_ses-1": (before, before), "sub-1_ses-2": (after, after)})
    (row,) = segeval.changes(ref, pred, jobs=1).cases.itertuples()
    assert (row.ref_stable, row.ref_new, row.ref_gone, row.pred_new) == (count, 1, 1, 1)


def test_visits_that_share_no_lesion_need_the_users_word(tmp_path):
    visits = [([STAYS], [STAYS]), ([FALSE], [FALSE])]
    with pytest.raises(CohortError):
        follow(tmp_path, visits)
    assert value(follow(tmp_path, visits, registered=True), "new_lesion_recall") == 1


def test_the_report_hides_subjects(tmp_path):
    save(tmp_path / "pred" / "sub-1unpaired_ses-1.nii.gz", boxes(STAYS))
    follow(tmp_path, [([STAYS], [STAYS]), ([STAYS, NEW], [STAYS])], out=tmp_path / "out")
    page = segeval.report(tmp_path / "out", hide_names=True, jobs=1).read_text()
    assert "Not found as new: 1 of 1 new reference lesion" in page
    assert "Earlier reference" in page
    assert "sub-1" not in page
