import numpy as np
import pandas as pd
import pytest

from segeval import edits, phantom
from tests.support import blobs, boxes, fixture_l, save

s = np.s_
KINDS = [f"{kind}_edits" for kind in ("add", "delete", "split", "merge", "relabel", "reshape")]
DESIGN = {"shape": (110, 110, 30), "spacing": (1, 1, 3), "lesions": 8, "lesion_ml": (0.2, 1), "quiet": True}


def inferred(folder, auto, corrected, audited=None, **options):
    masks = {"auto": auto, "corrected": corrected, "audited": audited}
    paths = {role: save(folder / f"{role}.nii", mask, np.eye(4)) for role, mask in masks.items() if mask is not None}
    return edits(**paths, quiet=True, **options)


def test_every_planted_edit_is_recovered_and_half_the_errors_give_half_the_edits(tmp_path):
    totals = []
    for grade in (1, 0.5):
        errors = {"miss": 0.1, "split": 0.1, "merge": 0.06, "relabel": 0.1, "reshaped": 0.15, "false_positives": 1}
        errors = {name: share * grade for name, share in errors.items()}
        truth = phantom(out=tmp_path, cases=40, lesion_free=0, labels=2, grow=1, **errors, **DESIGN).truth
        result = edits(tmp_path / "pred", tmp_path / "ref", quiet=True)
        assert truth[KINDS].sum().min() > 0
        pd.testing.assert_frame_equal(result.cases[["case", "label", *KINDS]], truth[["case", "label", *KINDS]])
        totals.append(len(result.edits))
    assert totals[1] / totals[0] == pytest.approx(0.5, abs=0.1)


def test_each_edit_has_its_kind_volume_and_place(tmp_path):
    corrected, auto, _ = fixture_l()
    rows = inferred(tmp_path, auto, corrected).edits
    assert rows.edit.tolist() == ["add", "add", "delete", "delete", "split", "merge", "reshape"]
    assert (rows.added_ml * 1000).tolist() == pytest.approx([64, 16, 0, 0, 0, 72, 100])
    assert (rows.removed_ml * 1000).tolist() == pytest.approx([0, 0, 27, 2, 128, 0, 100])
    assert rows.loc[0, ["x_mm", "y_mm", "z_mm"]].tolist() == [19.5, 5.5, 5.5]


@pytest.mark.parametrize("seed", range(4))
def test_each_changed_voxel_belongs_to_one_edit(tmp_path, seed):
    auto, corrected = (blobs(seed + offset, (40, 40, 20), share=0.12) for offset in (0, 10))
    rows = inferred(tmp_path, auto, corrected).edits
    assert {"split", "merge"} & set(rows.edit)
    assert rows.added_ml.sum() * 1000 == pytest.approx((corrected > auto).sum())
    assert rows.removed_ml.sum() * 1000 == pytest.approx((corrected < auto).sum())


def test_an_island_that_changes_its_label_is_one_edit_either_way(tmp_path):
    plain = boxes(s[2:12, 2:12, 2:10])
    island = plain + boxes(s[5:7, 5:7, 5:7])
    for before, after, labels in ((plain, island, ["1", "2"]), (island, plain, ["2", "1"])):
        rows = inferred(tmp_path, before, after).edits
        assert rows[["edit", "from_label", "label", "voxels"]].to_numpy().tolist() == [["relabel", *labels, 8]]


def test_the_effort_keeps_lesion_free_images_apart(tmp_path):
    square = boxes(s[2:7, 2:7, 3])
    for name, (auto, corrected) in {"a": (boxes(), square), "b": (square, boxes()), "c": (boxes(), boxes())}.items():
        save(tmp_path / f"auto/{name}.nii", auto * 255, np.eye(4))
        save(tmp_path / f"corrected/{name}.nii", corrected, np.eye(4))
    summary = edits(tmp_path / "auto", tmp_path / "corrected", quiet=True).summary.set_index("metric")
    assert set(summary.label) == {"1"}
    found = summary.loc[["images", "untouched", "add_edits", "delete_edits", "apl_mm"], ["lesioned", "lesion_free"]]
    assert found.to_numpy().tolist() == [[1, 2], [0, 0.5], [1, 0], [0, 0.5], [16, 0]]
    assert np.isnan(summary.lesion_free["dice"])


def test_an_audit_keeps_undoes_amends_and_adds(tmp_path):
    first, second, third, fourth = s[0:2, 0:2, 0:4], s[5:7, 0:2, 0:3], s[10:12, 0:2, 0:2], s[15:17, 9:11, 0:1]
    audited = boxes(second, s[10:11, 0:2, 0:2], fourth)
    audit = inferred(tmp_path, boxes(first, second), boxes(third), audited).audit
    assert audit[["edit", "audit", "voxels"]].to_numpy().tolist() == [
        ["add", "amended", 8],
        ["delete", "kept", 16],
        ["delete", "undone", 12],
        ["add", "added", 4],
    ]
    assert audit.kept_share[:3].tolist() == [0.5, 1, 0]


def test_instances_that_touch_are_split_without_a_voxel_changing(tmp_path):
    auto = boxes(s[2:10, 2:5, 2:5])
    rows = inferred(tmp_path, auto, auto + boxes(s[6:10, 2:5, 2:5]), instances=True).edits
    assert rows[["edit", "changed_ml"]].to_numpy().tolist() == [["split", 0]]


def test_two_kinds_of_false_positive_fall_into_two_groups(tmp_path):
    random = np.random.default_rng(0)
    for case in range(20):
        x, z = random.integers(2, 20, 2)
        auto = boxes(
            s[x : x + 2, 5 : 7 + case % 2, z : z + 2], s[z : z + 18 + case % 3, 20:23, x : x + 3], shape=(40,) * 3
        )
        save(tmp_path / f"auto/{case}.nii", auto, np.eye(4))
        save(tmp_path / f"corrected/{case}.nii", auto * 0, np.eye(4))
    result = edits(tmp_path / "auto", tmp_path / "corrected", groups=True, quiet=True)
    assert (result.edits.groupby("group").elongation.agg(lambda values: (values > 3).nunique()) == 1).all()
    assert 2 <= len(result.groups) <= 3


def test_a_corrected_mask_needs_its_source_and_labels_must_agree(cli, tmp_path):
    save(tmp_path / "auto/a.nii", boxes(s[:2], value=2))
    save(tmp_path / "corrected/a.nii", boxes(s[:2], value=3))
    command = ("edits", "--auto", tmp_path / "auto", "--corrected", tmp_path / "corrected", "-o", tmp_path / "out")
    outcome = cli(*command)
    assert (outcome.status, "--binary" in outcome.stderr) == (1, True)
    assert not (tmp_path / "out/summary.csv").exists()
    assert cli(*command, "--binary").status == 0
    save(tmp_path / "corrected/b.nii", boxes())
    outcome = cli(*command, "--binary")
    assert (outcome.status, "no prediction for 1 reference: b" in outcome.stderr) == (2, True)
