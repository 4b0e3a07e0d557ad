"""BIDS names in pairing and in --metadata."""

import re

import numpy as np
import pytest

import segeval
from segeval import UsageError
from segeval.dataset.matching import match_names
from segeval.dataset.metadata import Metadata
from segeval.options.settings import SubjectOptions
from tests.support import boxes, save

CASES = [f"sub-{sub}/ses-{ses}/anat/sub-{sub}_ses-{ses}_mask" for sub in ("01", "02") for ses in (1, 2)]


@pytest.mark.parametrize(
    ("refs", "preds", "expected"),
    [
        (["sub-1_ses-a_label-L_mask"], ["anat/sub-1_ses-a_acq-x_desc-net_dseg"], [0]),
        (["sub-1_run-1_mask", "sub-1_run-2_mask"], ["sub-1_run-2_dseg", "sub-1_run-1_dseg"], [1, 0]),
        (["sub-1_run-1_mask", "sub-1_run-2_mask"], ["sub-1_dseg"], [None, None]),
        (["sub-1_acq-ax_mask"], ["sub-1_acq-sag_dseg"], [None]),
        (["sub-1_ses-1_mask"], ["sub-1_ses-2_dseg", "sub-10_ses-1_dseg"], [None]),
        (["sub-1/ses-1/sub-1_mask"], ["sub-1/ses-2/sub-1_dseg"], [None]),
    ],
)
def test_pairing_by_entities(refs, preds, expected):
    matches = match_names(refs, preds)
    assert [matches.get(ref) for ref in refs] == [None if place is None else preds[place] for place in expected]


def write(folder, *names):
    for name in names:
        save(folder / f"{name}.nii.gz", boxes(np.s_[2:5, 2:5, 2 : 4 if "net" in name else 6]))
    return folder


def test_the_advice_on_several_masks_chooses_one(tmp_path, cli):
    ref = write(tmp_path / "ref", "sub-1/anat/sub-1_label-L_mask")
    pred = write(tmp_path / "pred", "sub-1/anat/sub-1_desc-net_mask", "sub-1/anat/sub-1_desc-other_mask")
    message = cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "--missing", "empty").stderr
    assert "1 scan with several masks" in message
    patterns = re.findall(r"'([^']+)'", message)
    assert [segeval.evaluate(ref, pattern, jobs=1).cases["dice"][0] for pattern in patterns] == pytest.approx(
        [2 / 3, 1]
    )


@pytest.mark.parametrize("space", ["", "_space-T1w"])
def test_different_spaces_are_refused(tmp_path, space):
    ref, pred = write(tmp_path / "ref", f"sub-1{space}_mask"), write(tmp_path / "pred", "sub-1_space-MNI152Lin_mask")
    with pytest.raises(UsageError, match="different spaces"):
        segeval.evaluate(ref, pred)


def test_a_subjects_visits_count_once(tmp_path):
    ref = write(tmp_path / "ref", "sub-1_ses-1_mask", "sub-1_ses-2_mask", "sub-2_ses-1_mask")
    pred = write(tmp_path / "pred", "sub-1_ses-1_dseg", "sub-1_ses-2_dseg", "sub-2_ses-1_desc-net_dseg")
    result = segeval.evaluate(ref, pred, jobs=1, metrics="dice")
    assert result.summary["lesioned"][0] == pytest.approx((1 + 2 / 3) / 2)
    assert result.change[["visit_from", "visit_to"]].to_numpy().tolist() == [["ses-1", "ses-2"]]


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("participant_id\tsite\nsub-01\tA\nsub-02\tn/a\nsub-03\tB\n", "case", ["A", "A", "", ""]),
        ("ID;site\n01;A\n02;B\n", "ID", ["A", "A", "B", "B"]),
        ("participant_id,session_id,site\n01,1,A\n01,2,B\nsub-02,ses-1,C\nsub-02,ses-2,D\n", "case", list("ABCD")),
        ("case,site\nsub-01_ses-1,A\nsub-01_ses-2,B\nsub-02,C\n", "case", list("ABCC")),
    ],
)
def test_tables_of_subjects(tmp_path, text, column, expected):
    (tmp_path / "table.tsv").write_text(text)
    options = SubjectOptions(metadata=tmp_path / "table.tsv", case_column=column, subject="sub")
    metadata = Metadata(CASES, options, ["site"])
    assert [metadata.column("site")[case] for case in CASES] == expected
    assert list(metadata.subjects.values()) == ["sub-01", "sub-01", "sub-02", "sub-02"]


@pytest.mark.parametrize(
    ("rows", "cause"), [("1,A\n2,B\n", "dropped the zeros"), ("01,A\n01,B\n02,B\n", "lines 2 and 3 are both")]
)
def test_tables_that_do_not_settle_a_subject(tmp_path, rows, cause):
    (tmp_path / "table.csv").write_text("participant_id,site\n" + rows)
    with pytest.raises(UsageError, match=cause):
        Metadata(CASES, SubjectOptions(metadata=tmp_path / "table.csv"), ["site"])
