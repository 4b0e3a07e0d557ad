"""--pairs, --roi, --case and single masks, through the command line."""

import os
import shlex

import numpy as np
import pytest

from tests.support import boxes, read_csv, run_process, save, save_cohort

REF, PRED = boxes(np.s_[2:6, 2:6, 2:6]), boxes(np.s_[4:8, 2:6, 2:6])  # 64 voxels each, 32 shared
LEFT, RIGHT = boxes(np.s_[:5]), boxes(np.s_[5:])


@pytest.fixture
def counts(cli, tmp_path):
    """Each case's tp, fp and fn."""

    def evaluate(*arguments):
        outcome = cli("evaluate", *arguments, "-o", tmp_path / "out", "--overwrite", "-j1")
        assert outcome.status == 0, outcome.stderr
        return {
            row["case"]: tuple(int(row[name]) for name in ("tp", "fp", "fn"))
            for row in read_csv(tmp_path / "out/cases.csv")
        }

    return evaluate


@pytest.fixture
def sheet(tmp_path):
    for name, mask in {"a/r": REF, "b/p": PRED, "b/left": LEFT}.items():
        save(tmp_path / f"study/{name}.nii.gz", mask)

    def write(text):
        (tmp_path / "study/pairs.csv").write_text(text, encoding="utf-8")
        return tmp_path / "study/pairs.csv"

    return write


def test_listed_pairs_are_relative_to_their_file_and_keep_their_names(sheet, counts, tmp_path):
    rows = f"007;a/r.nii.gz;b\\p.nii.gz;\nNA;{tmp_path}/study/a/r.nii.gz;a;\nroi;a/r.nii.gz;b/p.nii.gz;b/left.nii.gz\n"
    pairs = sheet("\ufeffMy study\n\nCase;Ref;Pred;ROI\n" + rows)
    assert counts("--pairs", pairs) == {"007": (32, 32, 32), "NA": (64, 0, 0), "roi": (16, 0, 32)}
    assert counts("--pairs", pairs, "--case", "NA") == {"NA": (64, 0, 0)}


def test_an_empty_or_absent_prediction_is_a_missing_one(sheet, counts, cli, tmp_path):
    pairs = sheet("case,ref,pred\na,a/r.nii.gz,\nb,a/r.nii.gz,b/gone.nii.gz\n")
    outcome = cli("evaluate", "--pairs", pairs, "-o", tmp_path / "out")
    assert outcome.status == 2
    assert "2 references: a, b (there is no " in outcome.stderr
    assert counts("--pairs", pairs, "--missing", "empty") == {"a": (0, 0, 64), "b": (0, 0, 64)}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("", "lists no case"),
        (",a/r.nii.gz,b/p.nii.gz", "line 2: the case cell is empty"),
        ("x,,b/p.nii.gz", "line 2: the ref cell is empty"),
        ("x,a/gone.nii.gz,b/p.nii.gz", "gone.nii.gz: there is no such file"),
        ("x,a/r.nii.gz,b", "holds 2 masks"),
        ("x,a/r.nii.gz,pairs.csv", "no mask was found"),
        ("x,a/r.nii.gz,b/p.nii.gz\nx,a/r.nii.gz,b/p.nii.gz", "line 3: case x is also on line 2"),
        (",a,b\n,a,b", "lists this and 1 more problem"),
    ],
)
def test_a_bad_row_is_refused_before_any_work(sheet, cli, tmp_path, rows, cause):
    outcome = cli("evaluate", "--pairs", sheet("case,ref,pred\n" + rows), "-o", tmp_path / "out")
    assert (outcome.status, cause in outcome.stderr, (tmp_path / "out").exists()) == (2, True, False), outcome.stderr


def test_a_listed_name_needs_no_utf8_locale(sheet, tmp_path):
    environment = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    pairs = sheet("case,ref,pred\nKöln,a/r.nii.gz,b/p.nii.gz\n")
    assert run_process("evaluate", "--pairs", pairs, "-o", tmp_path / "out", env=environment).status == 0
    assert read_csv(tmp_path / "out/cases.csv")[0]["case"] == "Köln"


def test_pairs_and_folders_do_not_mix(sheet, cli, tmp_path):
    outcome = cli("evaluate", "--pairs", sheet("case,ref,pred\n"), "-r", tmp_path, "-o", tmp_path / "out")
    assert (outcome.status, "cannot be combined with" in outcome.stderr) == (2, True)


def test_a_single_mask_goes_by_the_name_of_its_case(tmp_path, counts):
    refs, preds = save_cohort(tmp_path, {"a": (REF, PRED), "b": (REF, REF)})
    mask = save(tmp_path / "elsewhere/mask.nii", REF)
    assert counts("-r", mask, "-p", preds / "a.nii.gz") == {"mask": (32, 32, 32)}
    assert counts("-r", mask, "-p", preds / "a.nii.gz", "--case", "x") == {"x": (32, 32, 32)}
    assert counts("-r", mask, "-p", preds, "--case", "a") == {"a": (32, 32, 32)}
    assert counts("-r", refs, "-p", mask, "--case", "a") == {"a": (64, 0, 0)}
    assert counts("-r", refs / "b.nii.gz", "-p", preds) == {"b": (64, 0, 0)}


def test_a_region_for_each_case_or_one_for_all(tmp_path, counts, cli):
    refs, preds = save_cohort(tmp_path, {"case_a": (REF, PRED), "case_b": (REF, PRED)})
    left, folders = save(tmp_path / "roi/case_a_mask.nii.gz", LEFT), ("-r", refs, "-p", preds)
    assert counts(*folders, "--roi", left) == {"case_a": (16, 0, 32), "case_b": (16, 0, 32)}
    outcome = cli("evaluate", *folders, "--roi", left.parent, "-o", tmp_path / "out")
    assert (outcome.status, "no region of interest for 1 case: case_b" in outcome.stderr) == (2, True)
    save(tmp_path / "roi/case_b.nii", RIGHT)
    assert counts(*folders, "--roi", left.parent) == {"case_a": (16, 0, 32), "case_b": (16, 32, 0)}
    for case, region in (("case_a", RIGHT), ("case_b", LEFT)):
        save(tmp_path / f"anatomy/{case}/brain.nii", region)
    pattern = tmp_path / "anatomy/{case}/brain.nii"
    assert counts(*folders, "--roi", pattern) == {"case_a": (16, 32, 0), "case_b": (16, 0, 32)}


@pytest.mark.parametrize(
    ("refs", "preds", "hint"),
    [
        (["{}"], ["RS.{}_auto"], "-p 'pred/RS.{case}_auto'"),
        (["{}/anat/{}_lesion"], ["{}_pred"], "-r 'ref/p{case}/anat/p{case}_lesion' -p 'pred/p{case}_pred'"),
        (["sub-{}_lesion"], ["{}"], "-r 'ref/sub-{case}_lesion'"),
        (["{}"], ["{}/liver", "{}/spleen"], "-p 'pred/{case}/{label}'"),
        (["{}/manual"], ["{}/auto"], "-r 'ref/{case}' -p 'pred/{case}'"),
    ],
)
def test_the_suggested_pattern_pairs_the_cases(tmp_path, monkeypatch, cli, counts, refs, preds, hint):
    monkeypatch.chdir(tmp_path)
    for case in ("p1", "p10"):
        for side, names, array in (("ref", refs, REF), ("pred", preds, PRED)):
            for name in names:
                save(tmp_path / side / f"{name.replace('{}', case)}.nii", array)
    message = cli("evaluate", "-r", "ref", "-p", "pred", "-o", "out").stderr
    assert f"Try {hint}." in message
    found = counts("-r", "ref", "-p", "pred", "--binary", *shlex.split(hint))
    assert {case.removeprefix("p"): row for case, row in found.items()} == dict.fromkeys(("1", "10"), (32, 32, 32))
