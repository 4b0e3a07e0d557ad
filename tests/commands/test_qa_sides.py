import pytest

from tests.clinic_support import export


@pytest.mark.parametrize(
    ("options", "status"),
    [((), 2), (("--pred-suffix", "_AI"), 0), (("--label", "Heart=Heart:Heart_AI"), 0)],
)
def test_a_qa_record_never_scores_a_structure_against_itself(cli, tmp_path, options, status):
    folder = export(tmp_path / "export", {"RT0": ({"Heart": 2, "Heart_AI": 4}, None)})
    out = tmp_path / "out"
    outcome = cli("evaluate", "-r", folder, "-p", folder, "-o", out, "-j", 1, "--limit", "dice>=0.9", *options)
    assert outcome.status == status
    assert ("the reference's own file" in outcome.stderr) == (status == 2)
    assert (out / "qa.html").exists() == (status == 0)


@pytest.mark.parametrize(
    ("options", "status"),
    [
        (("--organs",), 2),
        (("--case-from", "PatientID"), 2),
        (("--organs", "--pred-suffix", "_AI"), 0),
        (("--case-from", "PatientID", "--label", "Heart=Heart:Heart_AI"), 0),
        ((), 0),
    ],
)
def test_an_export_without_the_models_contours_is_refused(cli, tmp_path, options, status):
    folder = export(tmp_path / "export", {"RT0": ({"Heart": 2, "Heart_AI": 4}, None)})
    outcome = cli("evaluate", "-r", folder, "-p", folder, "-o", tmp_path / "out", "-j", 1, *options)
    assert outcome.status == status
    assert ("the reference's own file" in outcome.stderr) == (status == 2)


@pytest.mark.parametrize("flag", ["--ref-where", "--pred-where"])
def test_a_condition_never_pairs_a_structure_set_with_itself(cli, tmp_path, flag):
    folder, out = export(tmp_path / "export", {"RT0": ({"Heart": 2}, None)}), tmp_path / "out"
    outcome = cli("evaluate", "-r", folder, "-p", folder, "-o", out, "-j", 1, flag, "ApprovalStatus=APPROVED")
    assert outcome.status == 2 and not (out / "summary.csv").exists()
