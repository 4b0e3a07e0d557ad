"""--invalid worst gives each refused prediction the scores of a withheld one."""

import numpy as np
import pytest

import segeval
from segeval.errors import SegevalError
from tests.support import AFFINE, boxes, read_csv, save, save_cohort

MASK = boxes(np.s_[2:8, 3:9, 2:6])
FAULTS = {
    "cut": lambda path: path.write_bytes(path.read_bytes()[:60]),
    "elsewhere": lambda path: save(path, MASK, AFFINE + np.outer([900, 0, 0, 0], [0, 0, 0, 1])),
    "graded": lambda path: save(path, MASK * np.float32(0.7)),
    "white": lambda path: save(path, MASK * 255),
    "array": lambda path: path.rename(path.with_name(path.name.replace(".nii.gz", ".npy"))),
    "twice": lambda path: save(path.with_suffix(""), MASK),
    "misnamed": lambda path: path.rename(path.with_name(f"my_{path.name}")),
}


def cohort(folder):
    return save_cohort(folder, {f"case{number}": (MASK * (number % 2), MASK) for number in range(6)})


@pytest.mark.parametrize("fault", FAULTS)
def test_a_refused_prediction_scores_as_a_withheld_one(tmp_path, fault):
    ref, pred = cohort(tmp_path)
    for name in ("case0", "case1"):
        FAULTS[fault](pred / f"{name}.nii.gz")
    with pytest.raises(SegevalError):
        segeval.evaluate(ref, pred, jobs=1)
    for shard in ("1/2", "2/2"):
        segeval.evaluate(ref, pred, tmp_path / "out", invalid="worst", shard=shard, jobs=1)
    result = segeval.summarize(tmp_path / "out")
    assert list(result.invalid.case) == ["case0", "case1"]
    assert list(result.cases.status) == ["missing"] * 2 + ["ok"] * 4
    assert result.cases.clean[0] == 0
    assert result.summary.set_index("metric").lesioned["dice"] == pytest.approx(2 / 3)


def test_a_submission_that_is_refused_as_a_whole_is_the_worst_throughout(tmp_path):
    ref, pred = save_cohort(tmp_path, dict.fromkeys("abc", (MASK + 2 * MASK[::-1], 3 * MASK + 4 * MASK[::-1])))
    result = segeval.evaluate(ref, pred, invalid="worst", jobs=1)
    assert list(result.invalid.case) == list("abc")
    assert set(result.cases.label) == {"1", "2"}


def test_a_value_that_the_protocol_refuses_costs_only_its_case(tmp_path):
    ref, pred = save_cohort(tmp_path, {"a": (MASK, MASK), "b": (MASK, MASK + 9 * MASK[::-1])})
    result = segeval.evaluate(ref, pred, invalid="worst", protocol="brats2023-gli", jobs=1)
    assert list(result.invalid.case) == ["b"]


def test_the_organisers_own_faults_still_stop_the_run(tmp_path, cli):
    ref, pred = cohort(tmp_path)
    arguments = ("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "--invalid", "worst", "-j", 1)
    assert "no mask has any of its values" in cli(*arguments, "--label", "a=7").stderr
    assert cli(*arguments, "--missing", "empty").status == 2
    FAULTS["cut"](ref / "case1.nii.gz")
    assert cli(*arguments).status == 1
    assert read_csv(tmp_path / "out/cases.csv")[1]["status"] == "error"
