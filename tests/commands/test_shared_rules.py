"""What the studies share with `evaluate`: regions, gaps, lists of pairs, failures and reruns."""

import nibabel as nib
import numpy as np
import pytest

from segeval import edits, raters, volumes
from tests.support import boxes, read_csv, save

s = np.s_
LEFT, RIGHT = s[2:6, 2:6, 2:4], s[12:16, 2:6, 2:4]


@pytest.fixture
def folders(tmp_path):
    """Three cases, in which a and b mark the left lesion, and `auto` both."""
    for case in "xyz":
        for role, places in (("a", [LEFT]), ("b", [LEFT]), ("auto", [LEFT, RIGHT])):
            save(tmp_path / role / f"{case}.nii", boxes(*places), np.eye(4))
    return tmp_path / "a", tmp_path / "b", tmp_path / "auto"


def test_only_the_region_of_interest_counts(tmp_path, folders):
    a, _, auto = folders
    roi = tmp_path / "roi.nii"  # half of the left lesion, stored with flipped axes
    nib.save(nib.Nifti1Image(boxes(s[:4]), np.eye(4)).as_reoriented([[0, -1], [2, 1], [1, -1]]), roi)
    assert volumes(auto, roi=roi, quiet=True).volumes.voxels.tolist() == [16] * 3
    assert edits(auto, a, roi=roi, quiet=True).cases.edits.tolist() == [0] * 3
    cases = raters([a, auto], roi=roi, consensus="union", quiet=True).cases
    assert (cases.dice.tolist(), cases.consensus_ml.tolist()) == ([1] * 3, pytest.approx([0.016] * 3))


def test_a_missing_automatic_mask_is_refused_empty_or_skipped(cli, tmp_path, folders):
    a, b, auto = folders
    (auto / "y.nii").unlink()
    for command in (("edits", "--auto", auto, "--corrected", a), ("raters", a, b, "--pred", auto)):
        outcome = cli(*command, "-o", tmp_path / "out")
        assert (outcome.status, "--missing" in outcome.stderr) == (2, True)
    assert edits(auto, a, missing="empty", quiet=True).edits.edit.tolist() == ["delete", "add", "delete"]
    scores = raters([a, b], pred=auto, missing="empty", quiet=True).cases.rater_weighted_dice
    assert scores.tolist() == pytest.approx([2 / 3, 0, 2 / 3])
    (auto / "z.nii").write_bytes(b"no mask")
    result = edits(auto, a, missing="skip", quiet=True)
    assert result.cases.case.tolist() == ["x"]
    assert {"automatic: no mask, skipped: y", "automatic: unreadable mask, skipped: z"} <= set(result.notes)
    cases = raters([a, b], pred=auto, missing="skip", quiet=True).cases
    assert (cases.dice.tolist(), cases.rater_weighted_dice.isna().tolist()) == ([1] * 3, [False, True, True])
    (auto / "x.nii").write_bytes(b"no mask")
    assert cli("edits", "--auto", auto, "--corrected", a, "--missing", "skip", "-o", tmp_path / "out").status == 1


def test_the_methods_threshold_spares_the_raters_where_its_mask_is_missing(folders):
    a, b, auto = folders
    (auto / "y.nii").unlink()
    for rater in (a, b):
        save(rater / "y.nii", boxes(LEFT) + boxes(RIGHT, value=2), np.eye(4))
    cases = raters([a, b], pred=auto, threshold=0.5, missing="skip", quiet=True).cases
    assert cases.query("case == 'y'").consensus_ml.tolist() == pytest.approx([0.032, 0.032])


def test_edits_takes_a_list_of_pairs(cli, tmp_path, folders):
    sheet = tmp_path / "pairs.csv"
    sheet.write_text("case,ref,pred\nx,a/y.nii,auto/z.nii\nother,auto/x.nii,b/x.nii\n")
    result = edits(pairs=sheet, audited=folders[2], quiet=True)
    assert result.edits[["case", "edit"]].to_numpy().tolist() == [["other", "add"], ["x", "delete"]]
    assert result.audit[["case", "audit"]].to_numpy().tolist() == [["x", "undone"]]
    for arguments in (["--pairs", sheet, "--auto", folders[2]], ["--auto", folders[2]]):
        assert cli("edits", *arguments, "-o", tmp_path / "out").status == 2


@pytest.mark.parametrize("command", ["raters", "edits"])
def test_a_case_that_fails_keeps_a_row_with_the_cause(cli, tmp_path, folders, command):
    a, b, _ = folders
    (b / "y.nii").write_bytes(b"no mask")
    arguments = [a, b] if command == "raters" else ["--auto", a, "--corrected", b]
    assert cli(command, *arguments, "-o", tmp_path / "out").status == 1
    rows = read_csv(tmp_path / "out/cases.csv")
    assert [(row["status"], row["dice"]) for row in rows] == [("ok", "1"), ("error", ""), ("ok", "1")]
    assert "y.nii" in rows[1]["note"]
    assert cli("report", tmp_path / "out").status == 0


def test_another_cohorts_results_are_not_replaced_unasked(cli, tmp_path, folders):
    (tmp_path / "rules.toml").write_text("# none")
    first, second = (("apply-rules", tmp_path / "rules.toml", folders[0] / name) for name in ("x.nii", "y.nii"))
    out = tmp_path / "new"
    assert [cli(*command, "-o", out).status for command in (first, first, second)] == [0, 0, 2]
    assert (out / "x.nii").exists()
    assert cli(*second, "-o", out, "--overwrite").status == 0
    assert [path.name for path in out.glob("*.nii")] == ["y.nii"]


def test_results_may_lie_beside_their_inputs_but_not_be_them(cli, tmp_path, folders):
    a, b, _ = folders
    assert [cli("raters", a, b, "-o", tmp_path).status for _ in range(2)] == [0, 0]
    assert cli("raters", a, tmp_path / "consensus", "-o", tmp_path).status == 2
    assert len(list((tmp_path / "consensus").iterdir())) == len(list(a.iterdir())) == 3


def test_options_that_would_do_nothing_are_named(cli, tmp_path, folders):
    command = ("raters", *folders, "-o", tmp_path / "out")
    assert "only says what the labels are" in cli(*command, "--protocol", "isles2022").stderr
    assert "no label 2" in cli(*command, "--label-tolerance", "2=3").stderr
    assert cli(*command, "--images", tmp_path / "absent").status == 2


def test_a_name_spelled_differently_in_each_case_is_found(tmp_path):
    for case, name in enumerate(("Spinal Cord", "SpinalCord")):
        save(tmp_path / f"{case}/{name}.nii", boxes(LEFT))
    result = volumes(tmp_path / "{case}/{label}.nii", label=["cord=spinal_cord", "lung"], missing="empty", quiet=True)
    assert result.volumes.voxels.tolist() == [32, 0, 32, 0]
    assert result.notes[0].startswith("no mask has the values of lung;")


def test_the_reports_methods_name_the_region(tmp_path, folders):
    volumes(folders[2], roi=folders[0], out=tmp_path / "out", report=True, quiet=True)
    assert "inside a region of interest" in (tmp_path / "out/report.html").read_text()


@pytest.fixture
def structures(tmp_path):
    """One case, in which every mask has a kidney and a cyst."""
    for role in ("a", "b", "c", "auto"):
        save(tmp_path / role / "x/kidney.nii", boxes(LEFT), np.eye(4))
        save(tmp_path / role / "x/cyst.nii", boxes(RIGHT), np.eye(4))
    return [tmp_path / role / "{case}/{label}.nii" for role in ("a", "b", "c", "auto")]


@pytest.mark.parametrize(("rule", "voters", "agreement"), [("skip", 2, 1), ("empty", 3, 2 / 3)])
def test_a_rater_who_did_not_draw_a_structure_may_have_no_vote(tmp_path, structures, rule, voters, agreement):
    (tmp_path / "a/x/cyst.nii").unlink()
    result = raters(structures[:3], missing_ref=rule, out=tmp_path / "out", quiet=True)
    assert dict(zip(result.cases.label, result.cases.raters, strict=True)) == {"cyst": voters, "kidney": 3}
    assert len(result.pair_cases.query("label == 'cyst'")) == voters * (voters - 1)
    assert nib.load(tmp_path / "out/agreement/x/cyst.nii.gz").get_fdata().max() == pytest.approx(agreement)


def test_a_withheld_structure_saves_no_edits(tmp_path, structures):
    (tmp_path / "auto/x/cyst.nii").unlink()
    cyst = edits(structures[3], structures[0], missing="worst", quiet=True).cases.iloc[0]
    assert (cyst.status, cyst.untouched, cyst.dice, cyst.add_edits) == ("missing", 0, 0, 1)
    assert cyst[["edits", "delete_edits", "removed_ml"]].isna().all()


def test_a_skipped_structure_is_no_source_of_a_relabelling(tmp_path, structures):
    (tmp_path / "a/x/cyst.nii").unlink()
    save(tmp_path / "a/x/kidney.nii", boxes(LEFT, RIGHT), np.eye(4))
    for rule, kind in (("empty", "relabel"), ("skip", "add")):
        assert edits(structures[3], structures[0], missing_ref=rule, quiet=True).edits.edit.tolist() == [kind]


def test_a_structure_that_was_not_audited_keeps_its_first_edits(tmp_path, structures):
    save(tmp_path / "a/x/cyst.nii", boxes(), np.eye(4))
    (tmp_path / "b/x/cyst.nii").unlink()
    result = edits(structures[3], structures[0], audited=structures[1], missing_ref="skip", quiet=True)
    assert (result.edits.edit.tolist(), len(result.audit)) == (["delete"], 0)


def test_another_consensus_is_not_taken_from_the_stored_cases(tmp_path, folders):
    for consensus, voxels in (("union", 64), ("intersection", 32)):
        raters(folders[1:], consensus=consensus, out=tmp_path / "out", quiet=True)
        assert nib.load(tmp_path / "out/consensus/x.nii.gz").get_fdata().sum() == voxels


def test_a_protocol_shared_with_evaluate_still_says_what_the_labels_are(folders):
    a, b, _ = folders
    save(b / "x.nii", boxes(LEFT, value=3), np.eye(4))  # a grade, in PI-CAI
    assert raters([a, b], protocol="picai", quiet=True).cases.dice.tolist() == [1] * 3
