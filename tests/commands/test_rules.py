import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from segeval import apply_rules, edits, evaluate, phantom, raters
from tests.support import boxes, oblique, read_csv, save

s = np.s_
DESIGN = {"cases": 16, "shape": (96, 96, 48), "spacing": (1, 1, 1.5), "lesion_ml": (0.1, 2), "quiet": True}
SPECKS = {"false_positives": 3, "false_ml": (0.002, 0.015), "ragged": 1}


def lesion_f1(ref, pred):
    return evaluate(ref, pred, metrics="lesion", quiet=True).cases.lesion_f1.mean()


def test_a_planted_kind_of_error_becomes_one_rule_that_helps_on_unseen_phantoms(tmp_path):
    seen, unseen = tmp_path / "seen", tmp_path / "unseen"
    for seed, folder in enumerate((seen, unseen)):
        phantom(out=folder, seed=seed, **DESIGN, **SPECKS)
    (rule,) = edits(seen / "pred", seen / "ref", out=tmp_path / "edits", quiet=True).rules.itertuples()
    feature, comparison, limit = rule.delete_if.split()
    assert (feature, comparison, 0.015 < float(limit) < 0.1) == ("volume_ml", "<", True)
    assert (rule.errors_fixed, rule.true_lesions_lost) == (rule.errors_seen, 0)
    before = {path: path.read_bytes() for path in (unseen / "pred").iterdir()}
    changes = apply_rules(tmp_path / "edits/rules.toml", unseen / "pred", out=tmp_path / "new", quiet=True).changes
    assert len(changes) == sum(int(row["delete_edits"]) for row in read_csv(unseen / "truth.csv"))
    assert lesion_f1(unseen / "ref", unseen / "pred") < 0.8
    assert lesion_f1(unseen / "ref", tmp_path / "new") == 1
    assert before == {path: path.read_bytes() for path in (unseen / "pred").iterdir()}


def test_no_rule_is_proposed_for_errors_that_look_like_lesions(cli, tmp_path):
    phantom(out=tmp_path / "made", false_positives=1, false_ml=(0.1, 2), lesions=(3, 5), lesion_free=0, **DESIGN)
    outcome = cli(
        "edits", "--auto", tmp_path / "made/pred", "--corrected", tmp_path / "made/ref", "-o", tmp_path / "out"
    )
    assert "No deletion rule helps" in outcome.stdout
    assert "[[rule]]" not in (tmp_path / "out/rules.toml").read_text()


def test_a_rule_may_take_two_conditions(tmp_path):
    """Only what is both small and high is false. Small lesions lie low, and large ones both low and high."""
    for case in range(12):
        near = 3 + case % 3
        true = [s[2:4, near : near + 2, 3:5], s[20:26, near : near + 6, 2:8], s[20:26, near : near + 6, 30:36]]
        save(tmp_path / f"corrected/{case}.nii", boxes(*true, shape=(40,) * 3), np.eye(4))
        false = s[2:4, near : near + 2, 32:34]
        save(tmp_path / f"auto/{case}.nii", boxes(*true, false, shape=(40,) * 3), np.eye(4))
        if case % 2:  # so that no distance from the largest lesion or from the centre tells them apart
            for role in ("auto", "corrected"):
                mask = np.asarray(nib.load(tmp_path / f"{role}/{case}.nii").dataobj).copy()
                mask[20:26, near : near + 6, 29] = 1
                save(tmp_path / f"{role}/{case}.nii", mask, np.eye(4))
    (rule,) = edits(tmp_path / "auto", tmp_path / "corrected", quiet=True).rules.itertuples()
    assert " and " in rule.delete_if
    assert (rule.errors_fixed, rule.errors_seen, rule.true_lesions_lost) == (4, 4, 0)  # a third of the cases


def test_a_subjects_cases_stay_on_one_side(tmp_path):
    """The errors are one subject's alone, so no rule can be both learned and confirmed."""
    lines = ["case,patient"]
    for case in range(16):
        false = [s[15, 15, 9], s[18, 2, 9]] if case < 8 else []
        save(tmp_path / f"auto/{case}.nii", boxes(s[2:8, 2:8, 2:6], *false))
        save(tmp_path / f"corrected/{case}.nii", boxes(s[2:8, 2:8, 2:6]))
        lines.append(f"{case},p{max(case, 7)}")
    (tmp_path / "cases.csv").write_text("\n".join(lines))
    folders = (tmp_path / "auto", tmp_path / "corrected")
    assert len(edits(*folders, quiet=True).rules) == 1
    assert len(edits(*folders, metadata=tmp_path / "cases.csv", subject="patient", quiet=True).rules) == 0


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ('[[rule]]\nlabel = 2\ndelete_if = "voxels <= 2"', [1, 1, 300]),
        ('\ufeff[[rule]]\r\ndelete_if = ["volume_ml < 0.006"]\r\n', [2, 2]),
        ('binary = true\n[[rule]]\ndelete_if = ["voxels<3 and voxels>1"]', [1, 1, 2, 2, 300]),
    ],
)
def test_other_lesions_keep_their_values_and_geometry(tmp_path, text, left):
    mask = boxes(s[1, 1, 1], s[9, 1, 1], dtype=np.uint16)
    mask[2:4, 1, 1], mask[15, 15, 9] = 2, 300
    (tmp_path / "rules.toml").write_bytes(text.encode())
    apply_rules(tmp_path / "rules.toml", save(tmp_path / "a.nii", mask, oblique()), out=tmp_path / "new", quiet=True)
    image = nib.load(tmp_path / "new/a.nii")
    values = np.asarray(image.dataobj)
    assert sorted(values[values > 0]) == left
    assert np.array_equal(values[values > 0], mask[values > 0])
    assert np.allclose(image.affine, oblique(), atol=1e-5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[[rule]]\ndelete_if = ["volume < 2"]', "nearest: volume_ml"),
        ('[[rule]]\ndelete_if = ["volume_ml < 0,02"]', "decimal point"),
        ('[[rule]]\nlable = 1\ndelete_if = ["voxels < 2"]', "nearest: label"),
        ('[[rules]]\ndelete_if = ["voxels < 2"]', "nearest: rule"),
        ("[[rule]]\ndelete_if = []", "no condition"),
        ("connectivity = 8", "connectivity"),
        ("[[rule]\n", "line 1"),
        ("\n", "empty"),
    ],
)
def test_a_faulty_rule_is_refused_with_its_cause(cli, tmp_path, text, words):
    (tmp_path / "rules.toml").write_text(text)
    outcome = cli("apply-rules", tmp_path / "rules.toml", save(tmp_path / "a.nii", boxes()), "-o", tmp_path / "new")
    assert (outcome.status, words in outcome.stderr, "rules.toml" in outcome.stderr) == (2, True, True)
    assert not (tmp_path / "new").exists()


def test_neither_masks_nor_edited_rules_are_overwritten(cli, tmp_path):
    mask = save(tmp_path / "masks/a.nii.gz", boxes(s[1, 1, 1]))
    learn, rules = ("edits", "--auto", mask, "--corrected", mask, "-o", tmp_path / "out"), tmp_path / "out/rules.toml"
    assert [cli(*learn).status, cli(*learn).status] == [0, 0]
    rules.write_text('[[rule]]\ndelete_if = "voxels < 2"')
    assert cli(*learn).status == 2
    assert cli("apply-rules", rules, mask.parent, "-o", tmp_path / "new").status == 0
    for masks, out in (
        (mask, mask.parent),
        (mask.parent, mask.parent),
        (mask, rules.parent),
        (tmp_path / "new/a.nii.gz", tmp_path / "new"),
    ):
        assert cli("apply-rules", rules, masks, "-o", out).status == 2
    assert (nib.load(mask).get_fdata().sum(), "voxels" in rules.read_text()) == (1, True)
    (rules.parent / "run.json").unlink()  # as after a run that was killed
    assert cli(*learn, "--overwrite").status == 2
    assert rules.read_text() == '[[rule]]\ndelete_if = "voxels < 2"'
    rules.rename(tmp_path / "mine.toml")
    assert cli(*learn).status == 0
    rules.write_text(rules.read_text() + "# a remark\n")
    assert cli(*learn).status == 2


def test_a_rule_that_fails_its_test_is_listed_but_not_in_force(cli, tmp_path):
    """One subject of three keeps its specks. The rule is chosen, and then refuted, only where that one is the test."""
    lesion, specks = s[2:8, 2:8, 2:6], (s[15, 15, 9], s[18, 2, 9], s[12, 9, 0])
    outcomes = []
    for keeper in range(3):
        for case in range(3):
            save(tmp_path / f"auto/{case}.nii", boxes(lesion, *specks))
            save(tmp_path / f"corrected/{case}.nii", boxes(lesion, *(specks if case == keeper else ())))
        out = tmp_path / str(keeper)
        printed = cli(
            "edits", "--auto", tmp_path / "auto", "--corrected", tmp_path / "corrected", "-o", out, "--report"
        ).stdout
        for row in read_csv(out / "rules.csv"):
            outcomes.append(
                [row[column] for column in ("errors_fixed", "true_lesions_lost", "true_lesions_seen", "withdrawn")]
            )
            assert "withdrawn" in printed
            assert "(withdrawn: it lost" in (out / "report.html").read_text()
        assert "No deletion rule helps" in printed
        assert len(apply_rules(out / "rules.toml", tmp_path / "auto", quiet=True).changes) == 0
    assert outcomes == [["0", "3", "4", "1"]]


@pytest.mark.parametrize("layout", ["padded", "thick"])
def test_rules_are_learned_on_the_grid_that_they_are_applied_on(tmp_path, layout):
    """The false lesions are the high ones, or the thin ones, by measures that another grid changes."""
    shape = (40, 40, 42)
    true = [s[4:12, 4:12, 3:12], s[28:36, 28:36, 3:12]]
    false = [s[4:12, 28:36, 30:39], s[28:36, 4:12, 30:39]]
    if layout == "padded":  # the last true lesion keeps sizes and distances from telling them apart
        true.append(s[16:24, 16:24, 17:27])
        corrected, affine = np.pad(boxes(*true, shape=shape), ((0, 0), (0, 0), (0, 80))), np.eye(4)
    else:
        true, false = [s[4:12, 4:12, 3:6], s[4:12, 28:36, 30:33]], [s[28:36, 4:12, 3], s[28:36, 28:36, 30]]
        corrected, affine = boxes(*true, shape=shape)[:, :, ::3], np.diag([1, 1, 3, 1])
    for case in range(3):
        save(tmp_path / f"auto/{case}.nii", boxes(*true, *false, shape=shape), np.eye(4))
        save(tmp_path / f"corrected/{case}.nii", corrected, affine)
    edits(tmp_path / "auto", tmp_path / "corrected", out=tmp_path / "out", quiet=True)
    apply_rules(tmp_path / "out/rules.toml", tmp_path / "auto", out=tmp_path / "new", quiet=True)
    assert np.array_equal(nib.load(tmp_path / "new/0.nii").dataobj, boxes(*true, shape=shape))


@pytest.mark.parametrize("extension", ["nii.gz", "nrrd", "mha"])
@pytest.mark.parametrize("shape", [(9, 8), (1, 9, 8)])
def test_a_single_slice_keeps_its_number_of_axes(tmp_path, extension, shape):
    image = sitk.GetImageFromArray(boxes(s[..., 2:4, 2:5], shape=shape))
    image.SetSpacing((0.5, 0.75, 2)[: len(shape)])
    image.SetOrigin((3, 4, 5)[: len(shape)])
    for rater in "ab":
        (tmp_path / rater).mkdir()
        sitk.WriteImage(image, tmp_path / rater / f"x.{extension}")
    (tmp_path / "rules.toml").write_text("# none")
    apply_rules(tmp_path / "rules.toml", tmp_path / "a", out=tmp_path / "new", quiet=True)
    raters([tmp_path / "a", tmp_path / "b"], out=tmp_path / "out", quiet=True)
    for name in (f"new/x.{extension}", "out/consensus/x.nii.gz", "out/agreement/x.nii.gz"):
        written = sitk.ReadImage(tmp_path / name)
        assert np.array_equal(sitk.GetArrayFromImage(written), sitk.GetArrayFromImage(image))
        for getter in ("GetSpacing", "GetOrigin", "GetDirection"):
            assert getattr(written, getter)() == pytest.approx(getattr(image, getter)())


def test_a_sheared_grid_gets_no_qform_that_would_misplace_it(tmp_path):
    affine = np.eye(4)
    affine[1, 2] = 0.4
    (tmp_path / "rules.toml").write_text("# none")
    apply_rules(tmp_path / "rules.toml", save(tmp_path / "a.nii", boxes(), affine), out=tmp_path / "new", quiet=True)
    image = nib.load(tmp_path / "new/a.nii")
    assert (np.allclose(image.affine, affine), image.header["qform_code"]) == (True, 0)
