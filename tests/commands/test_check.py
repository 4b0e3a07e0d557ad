import json

import numpy as np
import pytest

import segeval
from segeval.commands.check.survey import grid_differences
from segeval.core.grid import Grid
from segeval.errors import CohortError
from tests.support import AFFINE, SHAPE, boxes, oblique, save, save_cohort

MASK = boxes(np.s_[2:6, 2:6, 2:6])


def moved(x_mm):
    return AFFINE + np.outer([x_mm, 0, 0, 0], [0, 0, 0, 1])


def test_pairs_grids_and_labels_are_shown_and_nothing_is_written(tmp_path, cli):
    refs, preds = save_cohort(tmp_path, {"a": (MASK, None), "b": (2 * MASK, None), "c": (0 * MASK, MASK)})
    save(preds / "A_pred.nii", MASK)
    save(preds / "b.nii", 2 * MASK, moved(0.4))
    outcome = cli("check", "-r", refs, "-p", preds, "-o", tmp_path / "out")
    lines = [" ".join(line.split()) for line in outcome.stdout.splitlines()]
    assert (outcome.status, (tmp_path / "out").exists()) == (0, False)
    assert {"a a.nii.gz A_pred.nii same", "b b.nii.gz b.nii resampled", "b: origin (0.4 mm)"} <= set(lines)
    assert {"1 1 2", "2 1 1", "(empty mask) 1 0", "3 cases: 2 same, 1 resampled"} <= set(lines)


def test_every_resampled_case_is_listed_with_its_grids(tmp_path, cli):
    refs, preds = save_cohort(tmp_path, {"a": (MASK, None)})
    # Each moves the far corner by 0.0007 voxel, which alone is within the tolerance.
    affine = moved(0.0007 * AFFINE[0, 0])
    affine[0, 0] *= 1 + 0.0007 / max(SHAPE)
    save(preds / "a.nii", MASK, affine)
    printed = cli("check", "-r", refs, "-p", preds).stdout
    assert "1 resampled" in printed
    assert "a: slight differences that add up" in printed


def test_all_problems_come_at_once_with_their_remedies(tmp_path, cli):
    soft = MASK * np.float32(0.7)
    cases = {
        "both": (soft, soft),
        "cut": (MASK, MASK),
        "far": (MASK, None),
        "lost": (MASK, None),
        "twice": (MASK, MASK),
    }
    refs, preds = save_cohort(tmp_path, cases | {"twice": (MASK, 2 * MASK)})
    (preds / "cut.nii.gz").write_bytes((preds / "cut.nii.gz").read_bytes()[:-9])
    save(preds / "far.nii", 2 * MASK, moved(500))
    save(refs / "twice.nii", MASK)
    outcome = cli("check", "-r", refs, "-p", preds, "--require", "dyce>1", "--json")
    problems = [row["problem"] for row in json.loads(outcome.stdout)["problems"]]
    expected = ["both case twice", "--missing", "nearest: dice", "--ref-threshold", "pass --threshold", "truncated"]
    expected += ["--ignore-geometry", "--binary"]
    assert outcome.status == 2
    assert [words in problem for words, problem in zip(expected, problems, strict=True)] == [True] * 8
    assert all(problem in outcome.stderr for problem in problems)


@pytest.mark.parametrize(
    ("pred", "options", "status"),
    [
        (MASK, [], 0),
        (255 * MASK, [], 0),
        (2 * MASK, [], 1),
        (2 * MASK, ["--binary"], 0),
        (2 * MASK, ["--label", "a=1:2"], 0),
        (MASK, ["--label", "0"], 2),
        (MASK, ["--metrics", "dyce"], 2),
        (MASK, ["--shard", "3/2"], 2),
        (MASK, ["--case", "b"], 2),
        (MASK, ["--roi", "absent"], 2),
        (None, [], 2),
        (None, ["--missing", "empty"], 0),
        (0.5 * MASK, [], 1),
        (0.5 * MASK, ["--missing", "worst"], 1),
        (0.5 * MASK, ["--threshold", "0.3"], 0),
        (0.5 * MASK, ["--protocol", "picai"], 0),
        (9 * MASK, ["--protocol", "brats2023-gli"], 1),
        (MASK, ["--slices", "axial"], 0),
    ],
)
def test_check_ends_as_evaluate_does(tmp_path, cli, pred, options, status):
    refs, preds = save_cohort(tmp_path, {"a": (MASK, pred)})
    arguments = ("-r", refs, "-p", preds, "-o", tmp_path / "out", *options)
    assert (cli("check", *arguments).status, cli("evaluate", *arguments).status) == (status, status)


def test_both_wrong_paths_are_named(tmp_path, cli):
    outcome = cli("check", "-r", tmp_path / "a", "-p", tmp_path / "b")
    assert (outcome.status, "given to --ref" in outcome.stderr, "given to --pred" in outcome.stderr) == (2, True, True)


def test_a_result_folder_that_evaluate_would_refuse(tmp_path, cli):
    refs, preds = save_cohort(tmp_path, {"a": (MASK, MASK)})
    (tmp_path / "summary.csv").write_text("mine")
    for out, cause in ((refs, "input folder"), (tmp_path, "did not write this file")):
        outcome = cli("check", "-r", refs, "-p", preds, "-o", out)
        assert (outcome.status, cause in outcome.stderr) == (2, True)


def test_python_gets_the_tables_also_after_a_problem(tmp_path):
    refs, preds = save_cohort(tmp_path, {"a": (MASK, 2 * MASK)})
    assert segeval.check(refs, preds, binary=True).pairs[["ref_labels", "pred_labels"]].to_numpy().tolist() == [
        ["1", "2"]
    ]
    with pytest.raises(CohortError, match="the predictions hold 2") as raised:
        segeval.check(refs, preds)
    assert raised.value.result.labels.to_numpy().tolist() == [["1", 1, 0], ["2", 0, 1]]


@pytest.mark.parametrize(
    ("shape", "affine", "expected"),
    [
        (SHAPE, AFFINE.astype(np.float32) + 1e-6, []),
        ((5, 5, 5), AFFINE @ np.diag([2, 1, 1, 1]), ["size", "spacing"]),
        (SHAPE, AFFINE @ np.diag([-1, 1, 1, 1]), ["flipped axes"]),
        (SHAPE, AFFINE[:, [1, 0, 2, 3]], ["spacing", "axis order"]),
        (SHAPE, np.column_stack([oblique(AFFINE, (10, 0, 0))[:, :3], AFFINE[:, 3]]), ["rotation (10 degrees)"]),
    ],
)
def test_how_grids_differ(shape, affine, expected):
    assert grid_differences(Grid.from_xyz(SHAPE, AFFINE), Grid.from_xyz(shape, affine)) == expected


def test_it_shows_which_named_labels_take_each_value(tmp_path, cli):
    mask = boxes(np.s_[:2]) + boxes(np.s_[2:4], value=2) + boxes(np.s_[4:6], value=3)
    ref, pred = save_cohort(tmp_path, {"a": (mask, mask)})
    lines = cli("check", "-r", ref, "-p", pred, "--label", "core=1", "--label", "whole=1,2").stdout.splitlines()
    shown = {
        line[0]: " ".join(line.split()[3:]) for line in lines if line[:2] in ("1 ", "2 ", "3 ") and "case" not in line
    }
    assert shown == {"1": "core, whole", "2": "whole", "3": "-"}


def test_cases_with_one_cause_are_one_problem(tmp_path, cli):
    refs, preds = save_cohort(tmp_path, {f"case_{number}": (MASK, MASK * np.float32(0.7)) for number in range(4)})
    (row,) = json.loads(cli("check", "-r", refs, "-p", preds, "-j", 1, "--json").stdout)["problems"]
    assert row["problem"].endswith("The same cause in 3 more cases: case_1, case_2, case_3.")


BY_LABEL = ("-r", "ref/{case}/{label}", "-p", "pred/{case}/{label}")
ORGANS = {
    f"{side}/{case}/{organ}.nii": MASK for side in ("ref", "pred") for case in "ab" for organ in ("liver", "lung")
}
FLAT = MASK[:, :, 3:4]
# Files that replace or join a sound pair called a.nii (None removes one), and options.
BAD_INPUTS = {
    "no prediction": ({"pred/a.nii": None}, ()),
    "misnamed": ({"ref/b1.nii": MASK, "pred/x01.nii": MASK}, ("--missing", "empty")),
    "copy as a control": ({"pred/a copy.nii": MASK}, ("--missing-ref", "empty")),
    "damaged control": ({"pred/b.nii": b"text"}, ("--missing-ref", "empty", "--missing", "worst")),
    "two files of a case": ({"pred/a.nii.gz": MASK}, ()),
    "damaged": ({"pred/a.nii": b"text"}, ()),
    "damaged reference": ({"ref/a.nii": b"text"}, ("--missing", "worst")),
    "no threshold": ({"pred/a.nii": MASK * np.float32(0.7)}, ("--missing", "skip")),
    "threshold above a map": ({"pred/a.nii": MASK * np.float32(0.7)}, ("--threshold", 50)),
    "threshold above a mask": ({}, ("--threshold", 127)),
    "background of 255": ({"pred/a.nii": np.where(MASK, 1, 255).astype(np.uint8)}, ()),
    "label": ({}, ("--label", "1=x:")),
    "other labels": ({"pred/a.nii": 7 * MASK}, ()),
    "far away": ({"pred/a.nii": (MASK, moved(500))}, ()),
    "identity affine": ({"pred/a.nii": (MASK[:10], np.eye(4))}, ()),
    "absent prediction": (ORGANS | {"pred/b/lung.nii": None}, BY_LABEL),
    "absent reference": (ORGANS | {"ref/b/lung.nii": None}, (*BY_LABEL, "--missing", "worst")),
    "empty region": ({"roi.nii": 0 * MASK}, ("--roi", "roi.nii")),
    "no region": ({"roi/b.nii": MASK}, ("--roi", "roi")),
    "plane": ({"ref/a.nii": FLAT, "pred/a.nii": FLAT}, ("--slices", "coronal")),
    "protocol": ({"pred/a.nii": 255 * MASK}, ("--protocol", "nnunet")),
    "tolerance": ({}, ("--label", "liver=1", "--label-tolerance", "lung=2")),
    "metric": ({}, ("--metrics", "dyce")),
    "limit": ({}, ("--require", "dice")),
    "case": ({}, ("--case", "b")),
    "shard": ({}, ("--shard", "3/2")),
    "metadata": ({"sheet.csv": b"case,site\nb,x\n"}, ("--metadata", "sheet.csv", "--group-by", "site")),
    "label file": ({"dataset.json": b"{}"}, ("--labels", "dataset.json")),
    "foreign file": ({"out/cases.csv": b"mine"}, ()),
    "output among inputs": ({}, ("-o", "ref")),
}


@pytest.mark.parametrize("kind", BAD_INPUTS)
def test_check_refuses_what_evaluate_refuses(tmp_path, monkeypatch, cli, kind):
    monkeypatch.chdir(tmp_path)
    files, options = BAD_INPUTS[kind]
    save_cohort(tmp_path, {})
    for name, content in ({"ref/a.nii": MASK, "pred/a.nii": MASK} | files).items():
        if isinstance(content, bytes):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content)
        elif content is not None:
            save(tmp_path / name, *(content if isinstance(content, tuple) else (content,)))
    arguments = ("-r", "ref", "-p", "pred", "-o", "out", "-j", 1, *options)
    checked, evaluated = cli("check", *arguments), cli("evaluate", *arguments)
    assert checked.status == evaluated.status != 0
    first_error = evaluated.stderr.partition("error: ")[2].partition("\n")[0]
    assert first_error.partition(". ")[0] in checked.stderr
