import re
import tomllib

import pytest
from openpyxl import load_workbook

from sample_data.make_clinic import write_export
from tests.clinic_support import SORTED, export
from tests.commands.test_dicom_writing import contents
from tests.support import ROOT, read_csv

PATIENTS = {
    "007": ({"Heart": 2, "Thyroid": 20, "Couch": 9}, {"Heart": 3, "Thyroid": 22, "Brain": 9}),
    "=1+1": ({"Heart": 2, "Thyroid": None}, {"Heart": 5, "Thyroid": 20}),
    "<b>": ({"Heart": 2}, {"Heart": None, "Thyroid": 20}),
}


@pytest.fixture
def run(cli, tmp_path):
    def call(command, patients, *options):
        folder = export(tmp_path / "export", patients)
        start = ("-r", folder, "-p", folder, *SORTED, "--case-from", "PatientID", "--organs", "-j", 1)
        return cli(command, *start, "-o", tmp_path / "out", *options)

    return call


def test_only_contoured_organs_of_both_sides_are_scored(tmp_path, run):
    outcome = run("evaluate", PATIENTS)
    rows = {(row["case"].lstrip("'"), row["label"]): row for row in read_csv(tmp_path / "out" / "cases.csv")}
    expected = {("007", "Heart"): 0.9, ("007", "Thyroid"): 0.8, ("=1+1", "Heart"): 0.7, ("<b>", "Heart"): 0}
    assert {key: float(row["dice"]) for key, row in rows.items()} == pytest.approx(expected, abs=0.005)
    assert float(rows["=1+1", "Heart"]["centroid_shift_mm"]) == pytest.approx(3, abs=0.05)
    assert "Not contoured, so not scored: Thyroid (2)" in outcome.stdout
    assert "not scored: Couch" in outcome.stderr
    assert "not scored: Brain" in outcome.stderr
    assert "lesion" not in (outcome.stdout + outcome.stderr).lower()


def test_the_record_has_pass_or_fail_for_each_patient_and_organ(tmp_path, run):
    config = tmp_path / "qa.toml"
    config.write_text('limit = "dice>=0.75"\n[label.thyroid]\nlimit = "dice>=0.85"\n[label.Couch]\nlimit = "dice>0"')
    assert run("evaluate", PATIENTS, "--config", config, "--xlsx").status == 0
    book = load_workbook(tmp_path / "out" / "results.xlsx")
    results = [(row[0], row[1], row[6]) for row in book["QA"].iter_rows(min_row=2, values_only=True)]
    assert [result for result in results if result[2] != "not contoured"] == [
        ("007", "Heart", "pass"),
        ("007", "Thyroid", "fail"),
        ("007", "Couch", "fail"),
        ("<b>", "Heart", "fail"),
        ("=1+1", "Heart", "fail"),
    ]
    assert len(results) == 9
    header, first, _, third, *_ = book["Patients by organ"].values
    assert header == ("metric", "case", "Heart", "Thyroid")
    assert first == ("dice", "007", pytest.approx(0.9, abs=0.005), pytest.approx(0.8, abs=0.005))
    assert third[1::2] == ("=1+1", "not contoured")
    assert not [cell for sheet in book for row in sheet for cell in row if cell.data_type == "f"]
    page = (tmp_path / "out" / "qa.html").read_text("utf-8")
    assert "Of 3 cases, 0 met all limits and 3 failed." in page
    assert "<b>" not in page


@pytest.mark.parametrize("command", ["evaluate", "check"])
def test_swapped_sides_and_unused_aliases_are_pointed_out(run, command):
    swapped = {"RT0": ({"Lung_L": 2, "Lung_R": 20}, {"Lt Lung": 20, "Pulmo dx": 2})}
    notes = run(command, swapped, "--alias", "Lung_R=Pulmo*,Lunge re").stderr
    assert "the predicted Lung_R lies on the reference's Lung_L" in notes
    assert "no structure matches Lunge re\n" in notes


def test_check_saves_pairs_and_aliases_that_evaluate_reads(tmp_path, cli, run):
    patients = {"RT0": ({"Oesophagus": 2, "Parotid_L": 20}, {"Esophagus": 4, "Parotid_R": 20})}
    outcome = run("check", patients, "--save", tmp_path / "setup")
    assert "AutoContour" in outcome.stdout
    config, pairs = tmp_path / "setup" / "segeval.toml", tmp_path / "setup" / "pairs.csv"
    config.write_text(config.read_text().replace("# aliases", "aliases"))
    assert tomllib.loads(config.read_text())["label"] == {"Esophagus": {"aliases": ["Oesophagus"]}, "Parotid_R": {}}
    assert cli("check", "--config", config, "--save", config.parent).status == 2
    for options in ((), ("--pairs", pairs)):
        assert cli("evaluate", "--config", config, *options, "-o", tmp_path / "out").status == 0
        (row,) = read_csv(tmp_path / "out" / "cases.csv")
        assert (row["case"], float(row["dice"])) == ("RT0", pytest.approx(0.8, abs=0.005))


def test_no_method_gains_in_a_comparison_by_never_drawing_an_organ(tmp_path, cli):
    for method, automatic in {"all": {"Heart": 2, "Cord": 22}, "some": {"Heart": 2}}.items():
        folder = export(tmp_path / f"{method}-export", {"RT0": ({"Heart": 2, "Cord": 15}, automatic)})
        cli("evaluate", "-r", folder, "-p", folder, *SORTED, "--organs", "-j", 1, "-o", tmp_path / method)
    assert "never draws Cord" in cli("compare", tmp_path / "all", tmp_path / "some", "-o", tmp_path / "out").stderr


def test_no_page_on_organs_speaks_of_lesions(tmp_path, cli, run):
    run("evaluate", PATIENTS, "--limit", "dice>0.8", "--report")  # with a missed organ
    out, compared = tmp_path / "out", tmp_path / "compared"
    outcome = cli("compare", f"a={out}", f"b={out}", "--baseline", "a", "-o", compared, "--report")
    assert outcome.status == 0
    assert {"apl_mm", "centroid_shift_mm"} <= {row["metric"] for row in read_csv(compared / "comparison.csv")}
    texts = [outcome.stdout, outcome.stderr]
    for folder in (out, compared):
        texts += [path.read_text("utf-8") for path in folder.rglob("*") if path.suffix in (".html", ".md", ".svg")]
    shown = (re.sub(r"<(script|style).*?</\1>|<[^>]*>", "", text, flags=re.DOTALL) for text in texts)
    assert [found for text in shown for found in re.findall(r"(?i).{0,40}lesion.{0,40}", text)] == []


def test_the_committed_export_is_the_generators(tmp_path):
    write_export(tmp_path)
    assert contents(tmp_path) == contents(ROOT / "sample_data" / "clinic" / "export")
