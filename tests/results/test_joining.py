"""Results of single cases must not mix two models, and those of folds must join."""

import numpy as np
import pytest

import segeval
from segeval.errors import UsageError
from tests.support import boxes, save

CUBE, SHIFTED = boxes(np.s_[:4, :4, :4]), boxes(np.s_[2:6, :4, :4])  # they share half: Dice 0.5
CASES = ("c0", "c1", "c2")


@pytest.fixture(autouse=True)
def masks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for case in CASES:
        for folder, mask in (("ref", CUBE), ("a", CUBE), ("b", SHIFTED)):
            save(tmp_path / f"{folder}/{case}.nii", mask)


def score(pred, *cases):
    for case in cases:
        segeval.evaluate("ref", pred, case=case, out=f"res/{case}", metrics="dice", jobs=1)


def joined_dice():
    return segeval.summarize("res").cases.dice.tolist()


@pytest.mark.parametrize("runs", [1, 2])
def test_a_case_that_the_new_model_did_not_reach_is_refused(runs):
    score("a", *CASES)
    for _ in range(runs):
        score("b", "c0", "c2")
    with pytest.raises(UsageError, match=r"did not score .*b.c1\.nii.*Rerun res.c1,"):
        joined_dice()
    score("b", "c1")
    assert joined_dice() == [0.5, 0.5, 0.5]


def test_folds_join_even_if_each_model_predicted_every_case():
    score("a", "c1")
    score("b", "c0", "c2")
    assert joined_dice() == [0.5, 1, 0.5]


def test_a_case_may_move_to_a_fold_that_lacks_the_others(tmp_path):
    (tmp_path / "b/c1.nii").unlink()
    score("a", *CASES)
    score("b", "c0", "c2")
    assert joined_dice() == [0.5, 1, 0.5]


def test_a_renamed_folder_is_the_same_model(tmp_path):
    score("a", *CASES)
    (tmp_path / "a").rename(tmp_path / "moved")
    score("moved", "c0")
    assert joined_dice() == [1, 1, 1]
