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
