"""Absent is not empty: structures and files that one side lacks."""

import json
import shlex

import numpy as np
import pytest

from segeval.io.dicom.synthetic import write_rtstruct, write_seg
from tests.dicom_support import GRID, mask_of, save_scan
from tests.dicom_support import SHAPE as DICOM_SHAPE
from tests.support import boxes, read_csv, save, save_cohort

REF, PRED = boxes(np.s_[2:6, 2:6, 2:6]), boxes(np.s_[4:8, 2:6, 2:6])  # 64 voxels each, 32 shared
OTHER = boxes(np.s_[10:12, 10:12, 2:4])
HALF, MISSED, ALARM, CLEAN = ("ok", 1, 32, 32, 32), ("missing", 1, 0, 0, 64), ("ok", 0, 0, 64, 0), ("ok", 0, 0, 0, 0)


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def evaluate(cli):
    return lambda *arguments, out="out": cli("evaluate", *arguments, "-o", out, "-j", 1, "--metrics", "overlap")


@pytest.fixture
def organs(tmp_path):
    """Three cases with a file for each organ, less the files that are named."""

    def make(*left_out, pred="pred"):
        for side, array in (("ref", REF), (pred, PRED)):
            for name in (f"{side}/c{number}/{organ}" for number in range(3) for organ in ("liver", "spleen")):
                if name not in left_out:
                    save(tmp_path / f"{name}.nii", array if "spleen" in name else OTHER)
        return "-r", "ref/{case}/{label}.nii", "-p", pred + "/{case}/{label}.nii"

    return make


def rows(label=None, out="out"):
    """By case: status, lesioned, tp, fp and fn."""
    return {
        row["case"]: (row["status"], *(row[name] and int(row[name]) for name in ("lesioned", "tp", "fp", "fn")))
        for row in read_csv(f"{out}/cases.csv")
        if label in (None, row["label"])
    }


def summary(label, out="out"):
    found = (row for row in read_csv(f"{out}/summary.csv") if row["label"] == label)
    return {
        row["metric"]: tuple(row[group] and float(row[group]) for group in ("lesioned", "lesion_free")) for row in found
    }


def page_text(tmp_path, cli, out="out"):
    assert cli("report", out, "-j", 1, "--overlay", read_csv(f"{out}/cases.csv")[-1]["case"]).status == 0
    text = (tmp_path / out / "report.html").read_text()
    assert "could not be read" not in text
    return text


def test_a_structure_that_a_prediction_lacks_follows_missing(tmp_path, evaluate, organs):
    sides = organs("pred/c1/spleen")
    refused = evaluate(*sides)
    assert (refused.status, (tmp_path / "out/summary.csv").exists()) == (1, False)
    assert "1 prediction lacks spleen (c1)" in refused.stderr
    assert "--missing empty, worst or skip" in refused.stderr
    assert rows("spleen")["c1"] == ("error", "", "", "", "")
    for rule, dice in (("empty", 1 / 3), ("worst", 1 / 3), ("skip", 0.5)):
        assert evaluate(*sides, "--missing", rule).status == 0
        assert rows("spleen").get("c1") == (None if rule == "skip" else MISSED)
        assert rows("liver")["c1"] == ("ok", 1, 8, 0, 0)
        assert summary("spleen")["dice"][0] == pytest.approx(dice)
        assert [summary(label)["missing_predictions"][0] for label in ("liver", "spleen")] == [0, 1]


def test_a_withheld_structure_is_not_clean_under_worst(tmp_path, evaluate, organs):
    sides = organs("pred/c1/spleen")
    save(tmp_path / "ref/c1/spleen.nii", 0 * REF)
    for rule, clean in (("empty", 1), ("worst", 0)):
        evaluate(*sides, "--missing", rule)
        assert summary("spleen")["dice"] == (0.5, clean)


@pytest.mark.parametrize("options", [(), ("--label", "spleen")])
def test_a_structure_that_a_reference_lacks_needs_a_choice(evaluate, organs, options):
    sides = (*organs("ref/c1/spleen"), *options)
    refused = evaluate(*sides, "--missing", "empty")
    assert (refused.status, "1 reference lacks spleen (c1)" in refused.stderr) == (1, True)
    assert "Not annotated, left out: 1" in evaluate(*sides, "--missing-ref", "skip").stdout
    assert rows("spleen") == {"c0": HALF, "c2": HALF}
    assert [summary("spleen")[name] for name in ("skipped_references", "missing_predictions")] == [(1, ""), (0, 0)]
    assert evaluate(*sides, "--missing-ref", "empty").status == 0
    assert rows("spleen") == {"c0": HALF, "c1": ALARM, "c2": HALF}
    assert summary("spleen")["missing_references"] == (0, 1)


def test_what_is_not_annotated_needs_no_prediction(evaluate, organs):
    sides = organs("ref/c1/spleen", "pred/c1/spleen")
    assert "1 reference lacks spleen (c1); 1 prediction lacks spleen (c1)" in evaluate(*sides).stderr
    assert evaluate(*sides, "--missing-ref", "skip").status == 0
    assert rows("spleen") == {"c0": HALF, "c2": HALF}


def test_an_empty_structure_and_a_value_without_voxels_are_empty(tmp_path, evaluate, organs):
    sides = organs()
    save(tmp_path / "ref/c1/spleen.nii", 0 * REF)
    save(tmp_path / "pred/c2/spleen.nii", 0 * REF)
    assert evaluate(*sides).status == 0
    assert rows("spleen") == {"c0": HALF, "c1": ALARM, "c2": ("ok", 1, 0, 0, 64)}
    refs, preds = save_cohort(tmp_path / "maps", {"a": (REF + 2 * OTHER, PRED + 2 * OTHER), "b": (REF, PRED)})
    assert evaluate("-r", refs, "-p", preds, out="maps/out").status == 0
    assert rows("2", "maps/out")["b"] == CLEAN


def test_files_that_are_named_by_number_can_be_absent_too(tmp_path, evaluate):
    for name in ("ref/a/1", "ref/a/2", "ref/b/1", "ref/b/2", "pred/a/1", "pred/a/2", "pred/b/1"):
        save(tmp_path / f"{name}.nii", REF)
    assert "1 prediction lacks 2 (b)" in evaluate("-r", "ref/{case}/{label}", "-p", "pred/{case}/{label}").stderr


def test_a_union_is_absent_where_one_of_its_parts_is(evaluate, organs):
    sides = (*organs("ref/c1/spleen"), "--label", "both=liver,spleen")
    assert "1 reference lacks both (c1)" in evaluate(*sides).stderr
    evaluate(*sides, "--missing-ref", "skip")
    assert rows() == dict.fromkeys(("c0", "c2"), ("ok", 1, 40, 32, 32))
    evaluate(*sides, "--missing-ref", "empty")
    assert rows()["c1"] == ("ok", 1, 8, 64, 0)


@pytest.mark.parametrize("remedy", [("--label", "GTV", "--alias", "GTV=GTV_1"), ("--label", "GTV=GTV,GTV_1")])
def test_a_misnamed_structure_makes_no_patient_lesion_free(tmp_path, evaluate, remedy):
    cube = boxes(np.s_[2:6, 2:6, 2:6], shape=DICOM_SHAPE).astype(bool)
    for case, name in (("p0", "GTV"), ("p1", "GTV_1")):
        save_scan(tmp_path / "ref" / case, GRID, case)
        write_rtstruct(tmp_path / "ref" / case / "rs.dcm", mask_of(**{name: cube}), case)
        write_seg(tmp_path / "pred" / f"{case}.dcm", mask_of(GTV=cube), case)
    refused = evaluate("-r", "ref", "-p", "pred", "--label", "GTV")
    assert "lacks GTV (p1; found there: GTV_1)" in refused.stderr
    assert "--alias GTV=OTHER_NAME" in refused.stderr
    assert evaluate("-r", "ref", "-p", "pred", *remedy).status == 0
    assert rows() == dict.fromkeys(("p0", "p1"), ("ok", 1, 64, 0, 0))


def test_slices_of_a_skipped_structure_have_no_rows(evaluate, organs):
    sides = (*organs("ref/c1/spleen"), "--slices", "axial")
    assert evaluate(*sides).status == 1
    assert evaluate(*sides, "--missing-ref", "skip").status == 0
    assert summary("spleen")["images"] == (2 * 4, 2 * 8)


def test_shards_are_judged_together(cli, evaluate, organs):
    sides = organs("ref/c1/spleen", "pred/c1/spleen")  # by itself, c1 shows no gap
    for rule, status in (("refuse", 1), ("skip", 0)):
        for shard in ("1/3", "2/3", "3/3"):
            assert evaluate(*sides, "--missing-ref", rule, "--shard", shard).status == 0
        assert cli("summarize", "out", "-o", rule).status == status
    assert rows("spleen", "skip") == {"c0": HALF, "c2": HALF}


def test_protocols_and_confusion_leave_out_what_is_not_annotated(evaluate, organs):
    evaluate(*organs("ref/c1/spleen"), "--missing-ref", "skip", "--protocol", "nnunet", "--confusion")
    dice = {row["label"]: row for row in read_csv("out/protocol_summary.csv") if row["metric"] == "dice"}
    assert [(dice[label]["value"], dice[label]["n"]) for label in ("liver", "spleen")] == [("1", "3"), ("0.5", "2")]
    cells = {(row["ref_label"], row["pred_label"]): row["voxels"] for row in read_csv("out/confusion.csv")}
    assert cells["0", "spleen"] == str(2 * 32)


def test_the_report_says_what_was_absent(tmp_path, cli, evaluate, organs):
    sides = organs("ref/c2/spleen", "pred/c0/liver")
    save(tmp_path / "pred/c1/aorta.nii", OTHER)  # a label without any row
    evaluate(*sides, "--missing-ref", "skip", "--missing", "empty")
    text = page_text(tmp_path, cli)
    assert "In 3 cases, 4 structures were absent from the reference and were excluded." in text
    assert "In 1 case, 1 structure was absent from the prediction and was scored as empty." in text
    assert "No case was excluded" not in text


def test_methods_are_compared_on_what_is_annotated(tmp_path, cli, evaluate, organs):
    whole, holed = organs("ref/c1/spleen", pred="a"), organs("ref/c1/spleen", "b/c2/spleen", pred="b")
    evaluate(*whole, "--missing-ref", "skip", out="one")
    evaluate(*holed, "--missing-ref", "skip", "--missing", "skip", out="two")
    assert "--missing worst in place of skip" in cli("compare", "one", "two", "-o", "both").stderr
    evaluate(*holed, "--missing-ref", "skip", "--missing", "worst", out="two")
    assert cli("compare", "one", "two", "-o", "both", "--metrics", "dice", "--report").status == 0
    assert "absent from a reference (n = 1) were excluded." in (tmp_path / "both/report.html").read_text()
    (row,) = (row for row in read_csv("both/comparison.csv") if row["label"] == "spleen")
    assert (row["n"], row["mean_a"], row["mean_b"]) == ("2", "0.5", "0.25")
    evaluate(*whole, "--missing-ref", "empty", out="one")
    assert "--missing-ref skip, not empty" in cli("compare", "one", "two", "-o", "both").stderr


@pytest.fixture
def controls(tmp_path):
    save_cohort(tmp_path, {"case_1": (REF, PRED), "control_1": (None, PRED), "control_2": (None, 0 * PRED)})
    return "-r", "ref", "-p", "pred"


def test_controls_without_a_reference_are_scored_on_request(tmp_path, cli, evaluate, controls):
    expected = {"case_1": HALF, "control_1": ALARM, "control_2": CLEAN}
    assert evaluate(*controls, "--missing-ref", "empty", "--protocol", "nnunet").status == 0
    assert rows() == expected
    assert [summary("1")[name] for name in ("dice", "missing_references")] == [(0.5, 0.5), (0, 2)]
    assert "2 cases had no reference mask and were taken as lesion-free." in page_text(tmp_path, cli)
    for shard in ("1/2", "2/2"):
        evaluate(*controls, "--missing-ref", "empty", "--shard", shard, out="shards")
    assert cli("summarize", "shards", "--expect", "ref", "-o", "joined").status == 0
    assert rows(out="joined") == expected


def test_predictions_without_a_reference_are_counted(tmp_path, cli, evaluate, controls):
    assert "Predictions without a reference, not scored: 2" in evaluate(*controls).stdout
    for shard in ("1/2", "2/2"):
        evaluate(*controls, "--shard", shard, out="shards")
    cli("summarize", "shards", "-o", "joined")
    for out in ("out", "joined"):
        assert (rows(out=out), summary("1", out)["unpaired_predictions"]) == ({"case_1": HALF}, (2, ""))
    text = page_text(tmp_path, cli, "joined")
    assert "2 predictions had no reference and were excluded." in text
    assert "No case was excluded" not in text


def test_a_method_cannot_gain_by_leaving_out_a_control(tmp_path, cli, evaluate, controls):
    evaluate(*controls, "--missing-ref", "empty", out="one")
    (tmp_path / "pred/control_1.nii.gz").unlink()
    evaluate(*controls, "--missing-ref", "empty", out="two")
    assert "a prediction for each of these controls" in cli("compare", "one", "two", "-o", "both").stderr


def test_a_list_names_controls_by_an_empty_cell(tmp_path, evaluate, controls):
    (tmp_path / "pairs.csv").write_text(
        "case,ref,pred\na,ref/case_1.nii.gz,pred/case_1.nii.gz\nb,,pred/control_1.nii.gz\n"
    )
    assert "pass --missing-ref empty" in evaluate("--pairs", "pairs.csv").stderr
    evaluate("--pairs", "pairs.csv", "--missing-ref", "skip")
    assert summary("1")["unpaired_predictions"] == (1, "")
    evaluate("--pairs", "pairs.csv", "--missing-ref", "empty")
    assert rows() == {"a": HALF, "b": ALARM}


@pytest.mark.parametrize("slip", ["pred/case_1.nii", "preds/case_1.nii.gz"])
def test_a_mistyped_path_in_a_list_is_not_scored_as_empty(tmp_path, evaluate, controls, slip):
    (tmp_path / "pairs.csv").write_text(f"case,ref,pred\na,ref/case_1.nii.gz,{slip}\n")
    refused = evaluate("--pairs", "pairs.csv", "--missing", "empty")
    assert (refused.status, "Correct the paths" in refused.stderr) == (2, True)
    (tmp_path / "pairs.csv").write_text("case,ref,pred\na,ref/case_1.nii.gz,pred/case_1.nii.gz\nb,ref/case_1.nii.gz,\n")
    evaluate("--pairs", "pairs.csv", "--missing", "empty")
    assert rows() == {"a": HALF, "b": MISSED}


def test_cases_that_share_only_their_number_get_a_pattern(tmp_path, evaluate):
    for number in ("00210", "00211"):
        save(tmp_path / f"ref/case_{number}/segmentation.nii", REF)
        save(tmp_path / f"pred/prediction_{number}.nii", PRED)
    for options in ((), ("--missing", "empty"), ("--missing", "skip", "--missing-ref", "empty")):
        refused = evaluate("-r", "ref", "-p", "pred", *options)
        assert (refused.status, "--missing" in refused.stderr) == (2, False)
    assert evaluate(*shlex.split(refused.stderr.partition("Try ")[2].partition(". Or")[0])).status == 0
    assert rows() == {"00210": HALF, "00211": HALF}


@pytest.mark.parametrize(
    ("ref", "pred"),
    [("case_02", "case_2"), ("case_02", "csae_02"), ("case_02", "fold3/case_02_0000"), ("smith", "smyth")],
)
def test_a_misnamed_file_is_refused_under_every_choice(tmp_path, evaluate, ref, pred):
    save_cohort(tmp_path, {"case_01": (REF, PRED), ref: (REF, None), pred: (None, PRED)})
    for options in ((), ("--missing", "worst"), ("--missing", "empty", "--missing-ref", "empty")):
        refused = evaluate("-r", "ref", "-p", "pred", *options)
        assert (refused.status, "--missing" in refused.stderr, "--pairs" in refused.stderr) == (2, False, True)
    (tmp_path / "pairs.csv").write_text(f"case,ref,pred\nx,ref/{ref}.nii.gz,pred/{pred}.nii.gz\n")
    evaluate("--pairs", "pairs.csv")
    assert rows() == {"x": HALF}


def test_a_copy_of_a_prediction_is_no_control(tmp_path, evaluate, controls):
    save(tmp_path / "pred/case_1 copy.nii", PRED)
    refused = evaluate(*controls, "--missing-ref", "empty")
    assert (refused.status, "case_1 copy (like case_1)" in refused.stderr) == (2, True)
    evaluate("-r", "ref", "-p", "pred/{case}.nii.gz", "--missing-ref", "empty")
    assert rows() == {"case_1": HALF, "control_1": ALARM, "control_2": CLEAN}


def test_a_missing_prediction_beside_controls_is_not_misnamed(tmp_path, evaluate, controls):
    save(tmp_path / "ref/case_2.nii", REF)
    assert "pass --missing empty" in evaluate(*controls, "--missing-ref", "empty").stderr
    evaluate(*controls, "--missing-ref", "empty", "--missing", "empty")
    assert rows() == {"case_1": HALF, "case_2": MISSED, "control_1": ALARM, "control_2": CLEAN}


def test_a_single_reference_makes_no_controls_of_the_other_predictions(tmp_path, evaluate):
    save_cohort(tmp_path, {"case_1": (REF, PRED), "case_2": (REF, None)})
    evaluate("-r", "ref/case_2.nii.gz", "-p", "pred", "--missing-ref", "empty", "--missing", "empty")
    assert rows() == {"case_2": MISSED}


def test_check_finds_absent_structures(cli, organs):
    sides = organs("ref/c1/spleen", "pred/c2/liver")
    outcome = cli("check", *sides, "-j", 1, "--json")
    (problem,) = json.loads(outcome.stdout)["problems"]
    assert "1 reference lacks spleen (c1); 1 prediction lacks liver (c2)" in problem["problem"]
    assert cli("check", *sides, "-j", 1, "--missing", "worst", "--missing-ref", "skip").status == 0


def test_edits_does_not_skip_a_map_that_only_lacks_a_threshold(tmp_path, cli):
    save_cohort(tmp_path, {"a": (REF, PRED), "b": (REF, PRED * np.float32(0.8) + OTHER * np.float32(0.3))})
    arguments = ("edits", "--auto", "pred", "--corrected", "ref", "-o", "out", "-j", 1, "--missing", "skip")
    refused = cli(*arguments)
    assert (refused.status, "--threshold" in refused.stderr) == (1, True)
    assert cli(*arguments, "--threshold", 0.5).status == 0
    assert [row["case"] for row in read_csv("out/cases.csv")] == ["a", "b"]
