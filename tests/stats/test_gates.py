import numpy as np
import pytest

from tests.support import boxes, read_csv, save_cohort


@pytest.fixture
def require(tmp_path, cli):
    """Five lesioned images with Dice 0.1, 0.7, 0.8, 0.9 and 1, and four lesion-free ones, of which one has an alarm."""
    lesion = boxes(np.s_[:10, 0, 0])
    cases = {f"shift{n}": (lesion, np.roll(lesion, n, 0)) for n in (9, 3, 2, 1, 0)}
    cases |= {f"healthy{n}": (boxes(), lesion * (n == 0)) for n in range(4)}
    ref, pred = save_cohort(tmp_path, cases)

    def call(*limits):
        options = [word for limit in limits for word in ("--require", limit)]
        return cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "--label", "core=1", *options)

    return call


@pytest.mark.parametrize(
    ("limit", "value", "status"),
    [
        ("dice>=0.7", "0.7", 0),
        ("dice > 0.7", "0.7", 3),
        ("Core:dice.median>=0.8", "0.8", 0),
        ("dice.lesion_free>=0.8", "0.75", 3),
        ("dice.each>=0.5", "0.1", 3),
        ("dice.lesion_free.each>=1", "0", 3),
        ("hd_mm.each<=9", "9", 0),
        ("lesion_fp.lesion_free<0.3", "0.25", 0),
        ("dice.lesion_free_n>=4", "4", 0),
        ("missed_images<=0", "0", 0),
        ("iou.lesion_free>=0", "", 3),
        ("edema:dice>=0", "", 3),
    ],
)
def test_a_limit_decides_the_exit_status_and_the_summarys_name(require, tmp_path, limit, value, status):
    outcome = require(limit)
    (gate,) = read_csv(tmp_path / "out/gates.csv")
    assert (outcome.status, gate["value"], gate["passed"]) == (status, value, "0" if status else "1")
    assert [path.name for path in (tmp_path / "out").glob("summary*")] == [
        "summary.failed.csv" if status else "summary.csv"
    ]
    assert "Lesion-free" in outcome.stdout


def test_an_intervals_bound_can_be_required(require, tmp_path):
    assert require("dice.lesion_free.ci_low>=0.3").status == 0
    assert float(read_csv(tmp_path / "out/gates.csv")[0]["value"]) == pytest.approx(0.3006, abs=1e-4)  # Wilson, 3 of 4
    assert require("dice.ci_low>=0.7").status == 3


def test_a_failure_names_the_worst_case_and_a_later_pass_removes_its_file(require, tmp_path):
    assert "0.1 for label core, case shift9" in require("dice>=0.1", "dice.each>=0.5").stderr
    assert require("dice>=0.1").status == 0
    assert not (tmp_path / "out/summary.failed.csv").exists()


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("dice", "Use quotes"),
        ("dice=0.7", "not a valid limit"),
        ("dice>=0,7", "not a valid limit"),
        ("dise>1", "nearest: dice"),
        ("dice.max>1", "median"),
    ],
)
def test_a_bad_limit_is_refused_before_any_work(require, tmp_path, limit, words):
    outcome = require(limit)
    assert (outcome.status, words in outcome.stderr) == (2, True)
    assert not (tmp_path / "out").exists()
