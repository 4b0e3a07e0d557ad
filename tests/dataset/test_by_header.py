import re
import zipfile
import zlib
from base64 import b64decode

import pytest

from tests.clinic_support import SORTED, export, structure_set
from tests.dicom_support import edited
from tests.support import read_csv

PATIENTS = {"RT0": ({"Heart": 2}, {"Heart": 3}), "RT1": ({"Heart": 2}, {"Heart": 5})}
DICE = {"RT0": 0.9, "RT1": 0.7}


@pytest.fixture
def evaluate(cli, tmp_path):
    def call(ref, pred, *options):
        return cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "-j", 1, "--metrics", "dice", *options)

    return call


def dice(tmp_path):
    return {row["case"]: round(float(row["dice"]), 2) for row in read_csv(tmp_path / "out" / "cases.csv")}


@pytest.mark.parametrize("where", [SORTED, SORTED[:2], SORTED[2:], ("--ref-where", "manufacturer!=auto*")])
def test_a_flat_export_pairs_by_scan(tmp_path, evaluate, where):
    folder = export(tmp_path / "export", PATIENTS)
    assert evaluate(folder, folder, *where, "--case-from", "PatientID").status == 0
    assert dice(tmp_path) == DICE


def test_names_that_do_not_pair_need_no_option_and_show_no_patient_id(tmp_path, evaluate):
    folder = export(tmp_path / "export", PATIENTS)
    outcome = evaluate(folder / "RS.1.*", folder / "RS.2.*", "--images", folder)
    assert dice(tmp_path) == {"RS.1.0": 0.9, "RS.1.1": 0.7}
    assert "RT0" not in outcome.stdout + outcome.stderr + (tmp_path / "out" / "run.json").read_text()


def rename_series(path):
    with edited(path) as file:
        study = file.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
        study.RTReferencedSeriesSequence[0].SeriesInstanceUID = "1.2.3"


def test_a_set_that_names_its_series_as_it_was_before_anonymising_pairs_by_the_scan_found(tmp_path, evaluate):
    folder = export(tmp_path / "export", PATIENTS)
    rename_series(folder / "RS.1.0.dcm")
    assert evaluate(folder, folder, *SORTED, "--case-from", "PatientID").status == 0
    assert dice(tmp_path) == DICE
    # A reference that does name the prediction's series comes first. The other may be of another phase.
    structure_set(folder / "RS.3.dcm", "RT0", {"Heart": 2}, ApprovalStatus="APPROVED")
    assert "no prediction for 1 reference: RS.1.0" in evaluate(folder, folder, *SORTED).stderr


def test_several_sets_of_one_scan_are_refused_with_what_differs(tmp_path, evaluate):
    folder = export(tmp_path / "export", PATIENTS, StructureSetLabel="raw")
    outcome = evaluate(folder, folder)
    assert outcome.status == 2
    assert "Manufacturer is 'AutoContour', 'Planning'" in outcome.stderr
    assert "=VALUE, with the reference's value" in outcome.stderr
    structure_set(folder / "RS.3.dcm", "RT0", {"Heart": 2}, Manufacturer="AutoContour", StructureSetLabel="edited")
    assert "StructureSetLabel is 'edited', 'raw'" in evaluate(folder, folder, *SORTED).stderr
    assert "both choose RS.1.0" in evaluate(folder, folder, *SORTED[:2], "--pred-where", "Modality=RT*").stderr


def test_another_scan_of_the_patient_is_no_prediction(tmp_path, evaluate):
    folder = export(tmp_path / "export", {"RT0": PATIENTS["RT0"], "RT1": ({"Heart": 2}, None)})
    structure_set(folder / "RS.9.dcm", "second scan", {"Heart": 2}, PatientID="RT1", Manufacturer="Auto")
    options = (*SORTED, "--case-from", "PatientID")
    assert "no prediction for 1 reference: RT1" in evaluate(folder, folder, *options).stderr
    assert "1 prediction without a reference" in evaluate(folder, folder, *options, "--missing", "empty").stderr
    assert dice(tmp_path) == {"RT0": 0.9, "RT1": 0}


def test_a_suffix_marks_the_predictions_within_one_set(tmp_path, evaluate):
    folder = export(tmp_path / "export", {"RT0": ({"Heart": 2, "heart_ai": 4}, None)})
    assert evaluate(folder, folder, "--pred-suffix", "_AI", "--case-from", "PatientID").status == 0
    assert dice(tmp_path) == {"RT0": 0.8}
    assert "no structure's name ends in '_DL'" in evaluate(folder, folder, "--pred-suffix", "_DL", "--overwrite").stderr


def test_groups_come_from_the_headers(tmp_path, evaluate):
    folder = export(tmp_path / "export", PATIENTS, StructureSetDate="20240131")
    structure_set(folder / "RS.1.1.dcm", "RT1", {"Heart": 2}, ApprovalStatus="APPROVED", StructureSetDate="20240401")
    evaluate(folder, folder, *SORTED, "--group-by", "ref:StructureSetDate:quarter")
    rows = [row for row in read_csv(tmp_path / "out" / "groups.csv") if row["metric"] == "dice"]
    assert {row["group"]: round(float(row["lesioned"]), 2) for row in rows} == {"2024-Q1": 0.9, "2024-Q2": 0.7}


def test_no_name_or_birth_date_reaches_any_output(tmp_path, cli):
    secrets = {
        "PatientName": "Quuxley^Zebedee",
        "PatientBirthDate": "19470923",
        "OtherPatientNames": "Quuxley",
        "StructureSetLabel": "QUUXLEY_final",
        "StructureSetName": "born 23.09.1947",
        "SeriesDescription": "zebedee",
        "StudyID": "19470923-1234",
        "OperatorsName": "Quuxley^Zebedee",
    }
    patient_id = "MRN-550917"
    folder = export(tmp_path / "export", {patient_id: PATIENTS["RT0"]}, **secrets)
    structure_set(folder / "RS.3.dcm", patient_id, {"Heart": 7}, **secrets | {"StructureSetLabel": "Zebedee draft"})
    for path in folder.glob("CT.*"):  # the report's viewer reads the scan
        with edited(path) as file:
            file.update({keyword: secrets[keyword] for keyword in ("PatientName", "SeriesDescription", "StudyID")})
    out = tmp_path / "out"
    start = ("-r", folder, "-p", folder, "-j", 1, "--organs")
    with_viewer = ("--report", "--images", folder)
    outcomes = [cli("check", *start), cli("check", *start, *SORTED, "--save", out / "setup")]
    outcomes.append(cli("evaluate", *start, *SORTED, "-o", out / "qa", "--xlsx", "--limit", "dice>0.5", *with_viewer))
    assert [outcome.status for outcome in outcomes] == [2, 0, 0]
    assert "***_final" in outcomes[1].stdout
    for keyword in (*secrets, "RequestAttributesSequence"):
        for options in (("--case-from", keyword), ("--group-by", f"ref:{keyword}"), ("--ref-where", f"{keyword}=x")):
            outcomes.append(cli("evaluate", *start, *SORTED, *options, "-o", out / "refused"))
            assert outcomes[-1].status == 2
    texts = [outcome.stdout + outcome.stderr for outcome in outcomes]
    texts += [path.read_bytes().decode("latin-1") for path in out.rglob("*") if path.is_file()]
    # The page's figures and the viewer's voxels are encoded.
    page = (out / "qa" / "report.html").read_text(encoding="utf-8")
    figures = [b64decode(code) for code in re.findall(r";base64,([\w+/=]+)", page)]
    voxels = [zlib.decompress(b64decode(code)) for code in re.findall(r'":"(e[JAFN][\w+/=]{10,})"', page)]
    assert figures and len(voxels) >= 2
    texts += [content.decode("latin-1") for content in (*figures, *voxels)]
    with zipfile.ZipFile(out / "qa" / "results.xlsx") as book:
        texts += [book.read(name).decode() for name in book.namelist()]
    for secret in ("quuxley", "zebedee", "19470923", "09.1947", patient_id.lower()):
        assert not [text for text in texts if secret in text.lower()]
