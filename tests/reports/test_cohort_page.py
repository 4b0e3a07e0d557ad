import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from segeval import report as python_report
from segeval.cli import run
from tests.report_support import Report, graded_cohort, text_of
from tests.support import ROOT, boxes, save, save_cohort

s = np.s_


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    """A result with its report. Tests that change it take a copy."""
    folder = tmp_path_factory.mktemp("graded")
    ref, pred = graded_cohort(folder)
    assert run(["evaluate", "-r", str(ref), "-p", str(pred), "-o", str(folder / "out"), "--report", "-q"]) == 0
    return folder / "out"


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def evaluate(cli, folder, *more):
    return cli("evaluate", "-r", folder / "ref", "-p", folder / "pred", "-o", folder / "out", *more)


def test_the_first_screen_keeps_the_groups_apart_and_names_what_went_wrong(graded):
    report = Report(graded)
    table = report.table("Result")
    assert table["Metric"] == ["Lesioned images n = 5", "Lesion-free images n = 3"]
    assert table["Dice"][0].startswith(f"{(0.4 + 2 / 3 + 6 / 7 + 1) / 5:.3f} [")
    assert table["Proportion clean"][1] == "0.667 [0.208, 0.939] 2/3"  # Wilson's interval for 2 of 3
    assert table["Precision"][0] == "1.000 n = 4"
    cautions = " ".join(report.notices("caution"))
    for words in ("1 of 5 lesioned images (found_0)", "1 of 3 lesion-free images (alarm)", "small sample of 5"):
        assert words in cautions


def test_each_plot_has_its_units_and_n(graded):
    plots = Report(graded).plots
    assert {"Reference volume, mL (log scale)", "n = 5 lesioned images"} <= set(plots["Dice against lesion volume"])
    assert {"80%", "n = 5 lesions, 4 detected"} <= set(plots["Lesion sizes and detection rate"])
    assert "n = 4 lesioned images" in plots["Precision against recall"]
    assert "n = 3 lesion-free images" in plots["False positives on lesion-free images"]
    errors_ml = (np.array([0, 2, 4, 6, 8]) - 8) * 30 * 0.003
    limits = errors_ml.mean() + np.array([-1.96, 0, 1.96]) * errors_ml.std(ddof=1)
    assert {f"{limit:.2f}" for limit in limits} <= set(plots["Volume agreement (Bland-Altman)"])


def test_overlays_and_the_table_put_the_worst_first(graded):
    report = Report(graded)
    assert list(report.overlays) == [
        "Worst Dice found_0",
        "Second worst Dice found_2",
        "Typical (median Dice) found_4",
        "Largest false alarm alarm",
    ]
    assert [row[:3] for row in report.rows[:2]] == [
        ["found_0", "lesioned, missed", "0.000"],
        ["found_2", "lesioned", "0.400"],
    ]
    assert [row[:3] for row in report.rows[5:7]] == [
        ["alarm", "lesion-free, false alarm", ""],
        ["007", "lesion-free, clean", ""],
    ]


def test_the_paper_files(graded):
    paper = graded / "paper"
    for name in ("dice-by-volume", "lesion-sizes", "precision-recall", "false-positives", "bland-altman", "overlays"):
        assert (paper / f"{name}.svg").read_text("utf-8").startswith("<?xml")
        assert Image.open(paper / f"{name}.png").info["dpi"] == pytest.approx((300, 300), abs=0.01)
    assert "| Proportion clean | \N{EN DASH} | 0.667 \\[0.208, 0.939\\] 2/3 |" in (paper / "table.md").read_text(
        "utf-8"
    )
    assert r"& 0.667 {[}0.208, 0.939{]} 2/3 \\" in (paper / "table.tex").read_text("utf-8")
    methods = (paper / "methods.md").read_text("utf-8")
    for words in ("2TP/(2TP+FP+FN)", "26-connected", "any predicted voxel", "within 1 mm", "No case was excluded"):
        assert words in methods


def test_report_gives_the_same_bytes_and_alters_none_of_the_result(graded, tmp_path):
    out = shutil.copytree(graded, tmp_path / "out")
    shutil.rmtree(out / "paper")
    (out / "report.html").unlink()
    stamps = {path: path.stat().st_mtime_ns for path in out.glob("[!.]*")}
    assert python_report(out, quiet=True) == out / "report.html"
    assert files_of(out) == files_of(graded)
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}


def test_the_page_holds_no_path_and_can_hide_the_names(cli, graded, tmp_path):
    assert str(graded.parent) not in Report(graded).html
    done = cli("report", graded, "-o", tmp_path / "sent", "--hide-names", "--overlay", "found_8")
    assert f"the report is {tmp_path / 'sent' / 'report.html'}" in done.stderr
    assert "Requested #8" in Report(tmp_path / "sent").overlays
    for name, content in files_of(tmp_path / "sent").items():
        assert b"found_" not in content, name


def test_methods_follow_the_settings_and_the_checklist_the_metrics(cli, tmp_path):
    graded_cohort(tmp_path)
    (tmp_path / "pred" / "found_8.nii.gz").unlink()
    save(
        tmp_path / "pred" / "found_6.nii.gz",
        boxes(s[2:9, 2:9, 2:9]),
        np.array([[1.1, 0, 0, -11.2], [0, 1.4, 0, 7.2], [0, 0, 2, 30], [0, 0, 0, 1]]),
    )
    options = "--connectivity 6 --match-iou 0.25 --tolerance 2.5 --miss-distance 90 --missing skip --binary"
    evaluate(cli, tmp_path, *options.split(), "--metrics", "dice,nsd,hd99_mm,lesion_f1", "--report")
    report = Report(tmp_path / "out")
    text = report.text("methods")
    for words in (
        *("6-connected", "IoU of at least 0.25", "within 2.5 mm", "set to 90 mm", "joined into one label"),
        *("1 case had no usable prediction and was excluded", "In 1 case, the prediction was resampled"),
        "reference masks of 7 of 8 cases",
        "HD99 was the larger of the two directed percentiles",
        "not met Give precision and recall",
    ):
        assert words in text
    assert not any(words in text for words in ("ASSD", "No case was excluded", "any predicted voxel"))
    assert "No usable prediction, left out: found_8." in report.notices("caution")


def test_moved_and_changed_masks_are_named_and_not_drawn(cli, tmp_path):
    graded_cohort(tmp_path)
    evaluate(cli, tmp_path, "--metrics", "dice")
    (tmp_path / "ref" / "found_0.nii.gz").unlink()
    for name in ("found_2", "clean_a"):
        save(tmp_path / "pred" / f"{name}.nii.gz", boxes(s[1:3, 1:3, 1:3]))
    assert cli("report", tmp_path / "out").status == 0
    report = Report(tmp_path / "out")
    cautions = " ".join(report.notices("caution"))
    assert "1 case have moved since scoring (found_0)" in cautions
    assert "2 cases have changed since scoring (clean_a, found_2)" in cautions
    drawn = {name.split()[-1]: bool(overlay.findall(".//img")) for name, overlay in report.overlays.items()}
    assert drawn == {"found_0": False, "found_2": False, "found_4": True, "alarm": True}


def test_failed_gates_lead_the_page(cli, tmp_path):
    graded_cohort(tmp_path)
    assert evaluate(cli, tmp_path, "--metrics", "dice", "--require", "dice>=0.9").status == 3
    assert cli("report", tmp_path / "out").status == 0
    assert Report(tmp_path / "out").notices("failed") == [
        "Required limits were not met: dice>=0.9 (it is 0.584762 for label 1)."
    ]
    assert not (tmp_path / "out" / "summary.csv").exists()


def test_failed_cases_leave_a_page_without_means_paths_or_paper(cli, tmp_path):
    graded_cohort(tmp_path)
    (tmp_path / "pred" / "found_2.nii.gz").write_bytes(b"not a mask")
    assert evaluate(cli, tmp_path, "--report", "--overlay", "found_2").status == 1
    assert cli("report", tmp_path / "out", "--overlay", "found_2").status == 0
    report = Report(tmp_path / "out")
    assert "could not be scored, so there is no summary: found_2" in report.notices("failed")[0]
    assert report.rows[0][:2] == ["found_2", "failed"]
    assert "Not drawn" in text_of(report.overlays["Requested found_2"])
    assert "Proportion clean" not in report.html
    assert str(tmp_path) not in report.html
    assert not (tmp_path / "out" / "paper").exists()


def test_stale_reports_go_and_other_peoples_files_stay(cli, tmp_path):
    graded_cohort(tmp_path)
    paper = tmp_path / "out" / "paper"
    evaluate(cli, tmp_path, "--metrics", "dice", "--report")
    (paper / "draft.tex").write_text("mine")
    (tmp_path / "ref").rename(tmp_path / "elsewhere")
    cli("report", tmp_path / "out")
    assert (paper / "table.md").exists()
    assert not (paper / "overlays.png").exists()
    (tmp_path / "elsewhere").rename(tmp_path / "ref")
    evaluate(cli, tmp_path, "--metrics", "dice")
    assert [path.name for path in paper.iterdir()] == ["draft.tex"]
    assert not (tmp_path / "out" / "report.html").exists()
    (tmp_path / "out" / "report.html").write_text("mine")
    assert "segeval did not write this file" in cli("report", tmp_path / "out").stderr


def test_bad_requests_are_refused_with_the_remedy(cli, graded, tmp_path):
    ref, pred = graded_cohort(tmp_path)
    evaluate(cli, tmp_path, "--shard", "1/2")
    cut = shutil.copytree(graded, tmp_path / "cut")
    (cut / "summary.csv").write_bytes((cut / "summary.csv").read_bytes()[:400])
    for arguments, words in (
        (["report", ref], "holds no finished segeval result"),
        (["report", tmp_path / "out"], "segeval summarize"),
        (["report", tmp_path / "out" / "shards" / "1-of-2"], "segeval summarize"),
        (["report", cut], "summary.csv: it has been edited or truncated"),
        (["report", graded, "--overlay", "found_9"], "there is no case found_9 (nearest: found_"),
        (["report", graded, "-o", cut], "it holds another result"),
        (["report", graded, "--plot-label", "2"], "there is no label 2"),
        (["report", graded, "--images", tmp_path / "none"], "no such file or folder"),
        (["evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "new", "--overlay", "alarm"], "Add --report"),
        (["evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "new", "--report", "--overlay", "x"], "no case x"),
    ):
        done = cli(*arguments)
        assert (done.status, words in done.stderr) == (2, True), done.stderr
    assert not (ref / ".segeval").exists()
    assert not (tmp_path / "new").exists()


def test_a_cohort_without_any_lesion(cli, tmp_path):
    save_cohort(tmp_path, {"a": (boxes(), boxes()), "b": (boxes(), boxes())})
    assert evaluate(cli, tmp_path, "--report", "--overlay", "a").status == 0
    report = Report(tmp_path / "out")
    assert "No image is lesioned, so there is no Dice." in report.notices("caution")
    assert list(report.plots) == ["False positives on lesion-free images"]
    assert "Both masks are empty" in text_of(report.overlays["Requested a"])


def test_probabilities_groups_and_visits_add_their_plots(cli, tmp_path):
    data = ROOT / "sample_data"
    options = ["--metadata", data / "metadata.csv", "--group-by", "site", "--subject", "subject", "--visit", "visit"]
    cli("evaluate", "-r", data / "ref", "-p", data / "probabilities", "-o", tmp_path, "--threshold", 0.5, *options)
    assert cli("report", tmp_path).status == 0
    report = Report(tmp_path)
    assert {"ROC curve", "FROC curve", "Calibration", "Subgroups: site", "Change between visits"} <= set(report.plots)
    for words in ("bootstrap of whole subjects", "highest predicted value", "Obuchowski"):
        assert words in report.text("methods")
    assert "Means are taken within each subject first" in report.text("result")


def test_the_bland_altman_bias_lies_midway_between_its_limits_whatever_the_subjects(cli, tmp_path):
    graded_cohort(tmp_path)
    rows = (
        f"{case},{'many' if case > 'found_0' else case}"
        for case in (path.name[:-7] for path in (tmp_path / "ref").iterdir())
    )
    (tmp_path / "who.csv").write_text("\n".join(["case,who", *rows]))
    evaluate(cli, tmp_path, "--metadata", tmp_path / "who.csv", "--subject", "who", "--metrics", "volume", "--report")
    report = Report(tmp_path / "out")
    errors_ml = (np.array([0, 2, 4, 6, 8]) - 8) * 30 * 0.003
    assert f"{errors_ml.mean():.2f}" in report.plots["Volume agreement (Bland-Altman)"]
    assert report.table("Result")["Volume bias, mL"][0] == f"{(errors_ml[0] + errors_ml[1:].mean()) / 2:.2f}"


def test_pictures_without_a_size_are_not_said_to_have_distances_or_volumes(cli, tmp_path):
    for side, width in (("ref", 8), ("pred", 4)):
        (tmp_path / side).mkdir()
        pixels = np.zeros((12, 20), np.uint8)
        pixels[2:6, 2 : 2 + width] = 1
        Image.fromarray(pixels).save(tmp_path / side / "a.png")
    assert evaluate(cli, tmp_path, "--connectivity", 6, "--report").status == 0
    report = Report(tmp_path / "out")
    methods = (tmp_path / "out" / "paper" / "methods.md").read_text("utf-8")
    assert "4-connected" in methods
    for words in ("HD95", "Volume bias", "Surface distances", "mL"):
        assert words not in methods + report.text("result") + report.text("listing").partition("{")[0]


def test_the_false_positive_plot_says_what_its_bars_leave_out(cli, tmp_path):
    graded_cohort(tmp_path)
    (tmp_path / "pred" / "clean_a.nii.gz").unlink()
    evaluate(cli, tmp_path, "--missing", "worst", "--min-lesion-ml", 100, "--metrics", "lesion_fp", "--report")
    for words in ("1 of 3 are clean", "too small to be scored", "Not shown: 1 image without a usable prediction"):
        assert words in Report(tmp_path / "out").text("plots")


def test_a_metric_that_was_asked_for_by_name_is_in_the_main_table(cli, tmp_path):
    graded_cohort(tmp_path)
    evaluate(cli, tmp_path, "--metrics", "overlap,volume,surface,hd99_mm", "--report")
    assert "hd99_mm" in Report(tmp_path / "out").table("Result")


def test_slices_are_counted_as_slices(cli, tmp_path):
    graded_cohort(tmp_path)
    assert evaluate(cli, tmp_path, "--slices", "axial", "--metrics", "dice,lesion_f1", "--report").status == 0
    report = Report(tmp_path / "out")
    assert report.table("Result")["Metric"][0] == "Lesioned slices n = 25, from 5 scans"
    for words in ("The unit of analysis was the axial slice", "8-connected", "scans as the independent units"):
        assert words in report.text("methods")
    assert len(report.rows) == 8 * 12


def test_evaluate_without_report_never_imports_matplotlib(tmp_path):
    ref, pred = graded_cohort(tmp_path)
    script = f"""
import sys
sys.modules["matplotlib"] = sys.modules["jinja2"] = None  # importing either now fails, in the workers too
from segeval.cli import run
sys.exit(run(["evaluate", "-r", {str(ref)!r}, "-p", {str(pred)!r}, "-o", {str(tmp_path / "out")!r}]))
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, check=False).returncode == 0
