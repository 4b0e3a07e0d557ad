"""Post-processing in evaluate, and rules that relabel and merge. SciPy gives the expected masks."""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

import segeval
from segeval.commands.evaluate.cohort_tables import sweep_sheets
from segeval.errors import SegevalError
from segeval.reports.display import number
from segeval.reports.page import Results
from tests.support import AFFINE, SHAPE, blobs, boxes, save, save_cohort

VOXEL_ML = 0.003


def lesions(mask, connectivity=3):
    return ndimage.label(mask, ndimage.generate_binary_structure(3, connectivity))


def without_small(mask, size_ml):
    numbers = lesions(mask)[0]
    return mask & (np.bincount(numbers.ravel())[numbers] * VOXEL_ML >= size_ml - 1e-9)


def graded(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE), 1)
    return (noise / noise.max()).clip(0).astype(np.float32)


def applied(folder, rules, mask):
    (folder / "rules.toml").write_text(rules)
    result = segeval.apply_rules(folder / "rules.toml", save(folder / "in/a.nii.gz", mask), out=folder / "out")
    return np.asarray(nib.load(folder / "out/a.nii.gz").dataobj), result.changes


def test_each_label_is_cleaned_by_itself_and_the_reference_is_not():
    ref = boxes(np.s_[:2, :2, :2], np.s_[5:8, :2, :2]) + 2 * boxes(np.s_[9:12, :1, :1], np.s_[15:18, :1, :1])
    options = {"spacing": (1, 1.5, 2), "metrics": "dice"}
    cleaned = segeval.score(ref, ref, remove_below_ml=8 * VOXEL_ML, **options).labels
    assert (cleaned["1"]["dice"], cleaned["2"]["dice"]) == (1, 0)
    largest = segeval.score(ref, ref, keep_largest=True, **options).labels
    assert (largest["1"]["dice"], largest["2"]["dice"]) == pytest.approx((2 * 12 / 32, 2 * 3 / 9))
    with pytest.raises(SegevalError, match="no volume"):
        segeval.score(ref, ref, remove_below_ml=1)


def test_a_header_that_is_ignored_does_not_size_the_lesions(tmp_path):
    mask = boxes(np.s_[2:4, 2:4, 2:4])
    ref, pred = save(tmp_path / "ref.nii", mask), save(tmp_path / "pred.nii", mask, np.eye(4))
    assert segeval.evaluate(ref, pred, ignore_geometry=True, remove_below_ml=0.02).cases.dice[0] == 1


def test_a_deleted_lesion_does_not_return_through_resampling(tmp_path):
    ref = save(tmp_path / "ref.nii", boxes())
    shifted = AFFINE + np.outer([0.3, 0, 0, 0], [0, 0, 0, 1])
    pred = save(tmp_path / "pred.nii", boxes(np.s_[2:4, 2:4, 2:4], np.s_[9:14, 9:14, 6:9]) * np.float32(0.9), shifted)
    assert segeval.evaluate(ref, pred, threshold=0.5, remove_below_ml=0.03).cases.lesion_fp[0] == 1


def test_the_sweep_has_the_scores_of_each_choice(tmp_path):
    truth = blobs(0, share=0.1, smoothness=1)
    maps = graded(0), graded(1) * 0.8
    ref, pred = save_cohort(tmp_path, {"a": (truth, maps[0]), "b": (0 * truth, maps[1])})
    segeval.evaluate(ref, pred, tmp_path / "out", threshold=0.5, sweep=True, jobs=1)
    result = segeval.summarize(tmp_path / "out")
    sweep = result.sweep
    assert len(sweep) == 90
    sheets = list(sweep_sheets(Results(result.tables, result.run).labels[0]))
    assert [cell.text for row in sheets[0].rows for cell in row[1:]] == [number(float(dice)) for dice in sweep.dice]
    assert set(sweep.clean) == {0, 1}
    for row in sweep.itertuples():
        found, false = (without_small(values > np.float32(row.threshold), row.remove_below_ml) for values in maps)
        assert row.dice == pytest.approx(2 * (found & truth).sum() / (found.sum() + truth.sum()))
        assert row.clean == (not false.any())
        (true_numbers, true_count), (numbers, count) = lesions(truth), lesions(found)
        hits, right = (len(np.unique(part[found & (truth > 0)])) for part in (true_numbers, numbers))
        assert row.lesion_f1 == pytest.approx(2 * hits / (hits + true_count + count - right))


def test_a_rule_relabels_to_a_value_that_the_mask_lacks(tmp_path):
    small, large = boxes(np.s_[1:3, 1:3, 1:3]), boxes(np.s_[8:14, 8:14, 5:9])
    rules = 'label = ["a=1", "b=5"]\n[[rule]]\nlabel = "a"\nrelabel_if = ["size_rank > 1"]\nto = "b"'
    mask, changes = applied(tmp_path, rules, small + large)
    assert (mask == 5 * small + large).all()
    assert (list(changes.to), list(changes.voxels)) == (["b"], [8])


@pytest.mark.parametrize(("within_mm", "wall", "count"), [(5, 0, 1), (4.9, 0, 2), (5, 2, 2)])
def test_a_rule_merges_near_lesions_through_the_background(tmp_path, within_mm, wall, count):
    # The nearest centres are 4 mm apart in x and 3 mm in y.
    before = boxes(np.s_[1:5, 1:5, 2:5], np.s_[8:10, 6:8, 2:5]) + boxes(np.s_[6, :9, :9], value=wall)
    mask, changes = applied(tmp_path, f'[[rule]]\nmerge_if = "voxels < 20"\nwithin_mm = {within_mm}', before)
    assert lesions(mask == 1, connectivity=1)[1] == count
    assert (mask != before).sum() == (5 if count == 1 else 0)
    assert len(changes) == 2 - count


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ('relabel_if = "voxels < 2"', "require each other"),
        ('delete_if = "voxels < 2"\nto = 2', "require each other"),
        ('merge_if = "voxels < 2"\nwithin_mm = "3 mm"', "not a valid distance"),
        ('delete_if = "voxels < 2"\nmerge_if = "voxels < 2"', "both"),
    ],
)
def test_half_a_rule_is_refused(tmp_path, rule, words):
    with pytest.raises(SegevalError, match=words):
        applied(tmp_path, f"[[rule]]\n{rule}", boxes())


def test_a_groups_rule_repeats_its_edits(tmp_path):
    speck, other, gap = boxes(np.s_[1, 1, 1]), boxes(np.s_[12:18, 1:3, 1:3]), boxes(np.s_[6:8, 10, 8])
    parts = boxes(np.s_[2:6, 10, 8], np.s_[8:10, 10, 8])
    auto = speck + other + parts
    save_cohort(tmp_path, {"a": (2 * other + parts + gap, auto)})
    groups = segeval.edits(
        tmp_path / "pred", tmp_path / "ref", out=tmp_path / "edits", groups=True, label=[1, 2]
    ).groups
    expected = {"delete": auto - speck, "relabel": auto + other, "merge": auto + gap}
    assert sorted(groups.edit) == sorted(expected)
    for group, kind in zip(groups.group, groups.edit, strict=True):
        rules = (tmp_path / f"edits/groups/{group}.toml").read_text()
        assert (applied(tmp_path, rules, auto)[0] == expected[kind]).all()
