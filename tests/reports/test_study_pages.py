import numpy as np
import pytest

from tests.report_support import Report
from tests.support import ROOT, boxes, save

s = np.s_
CASES = [f"patient{n}" for n in range(8)]


def masks(folder, width_of, **more):
    """A box that is `width_of(n)` voxels wide in the nth case, and in the named cases one more."""
    for n, case in enumerate(CASES):
        save(folder / f"{case}.nii.gz", boxes(s[2 : 2 + width_of(n), 2:8, 2:7], *more.get(case, ())))
    return folder


def test_a_comparison_shows_differences_and_ranks_and_no_folder(cli, tmp_path):
    ref = masks(tmp_path / "ref", lambda n: 10)
    (tmp_path / "people.csv").write_text("\n".join(["case,who", *(f"{case},{case[-1]}" for case in CASES)]))
    for name, width_of in (("$a_1$", lambda n: 10), ("<b>", lambda n: 1 + n)):
        pred = masks(tmp_path / name / "pred", width_of)
        cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / name / "result", "--metrics", "dice")
    subjects = ["--metadata", tmp_path / "people.csv", "--subject", "who"]
    results = [tmp_path / name / "result" for name in ("$a_1$", "<b>")]  # so they are named by their whole paths
    assert cli("compare", *results, "-o", tmp_path / "out", *subjects, "--report").status == 0
    report = Report(tmp_path / "out")
    shortfall = np.mean([1 - 2 * width / (10 + width) for width in range(1, 9)])
    count, difference, p, better = report.table("Paired differences")["Dice"]
    assert (count, difference.split()[0], p, better) == ("8", f"{shortfall:.3f}", f"{2 / 2**8:.3f}", "$a_1$/result")
    assert report.table("Ranking")["<b>/result"][1] == "2 [2, 2]"
    assert {"$a_1$/result", "<b>/result", "100%", "0%"} <= set(report.plots["Rank stability: Dice"])
    assert report.rows[0] == ["patient0", "lesioned", "1.000", "0.182", "0.818"]
    assert str(tmp_path) not in report.html
    assert cli("report", tmp_path / "out").status == 0
    assert Report(tmp_path / "out").html == report.html


def test_a_comparison_discloses_missing_predictions_and_claims_no_resampled_ranks_of_too_few(cli, tmp_path):
    for name, width in (("ref", 6), ("full", 5), ("gappy", 4)):
        masks(tmp_path / name, lambda n, width=width: width)
        for case in CASES[3 if name == "gappy" else 4 :]:
            (tmp_path / name / f"{case}.nii.gz").unlink()
    results = [tmp_path / "results" / name for name in ("full", "gappy")]
    for out in results:
        options = ["--missing", "worst", "--metrics", "dice", "--slices", "axial"]
        cli("evaluate", "-r", tmp_path / "ref", "-p", tmp_path / out.name, "-o", out, *options)
    assert cli("compare", *results, "-o", tmp_path / "out", "--report", "--hide-names").status == 0
    report = Report(tmp_path / "out")
    methods = report.text("methods")
    assert "Cases for which gappy had no usable prediction were scored as empty" in methods
    assert "ranked by their means." in methods
    assert "A small sample of 4 lesioned scans: means have no interval." in report.notices("caution")


@pytest.mark.parametrize("is_limited", [True, False])
def test_a_comparison_discloses_the_voxels_that_were_left_out(cli, tmp_path, is_limited):
    ref = masks(tmp_path / "ref", lambda n: 10)
    options = ["--roi", ref, "--outside", "ignore"] * is_limited
    results = [tmp_path / name for name in "ab"]
    for out in results:
        cli("evaluate", "-r", ref, "-p", ref, "-o", out, "--metrics", "dice", *options)
    assert cli("compare", *results, "-o", tmp_path / "out", "--report").status == 0
    methods = Report(tmp_path / "out").text("methods")
    assert ["region of interest" in methods, "field of view were left out" in methods] == [is_limited] * 2


def test_raters_disclose_missing_and_resampled_masks(cli, tmp_path):
    data = ROOT / "sample_data"
    raters = [data / "raters" / name for name in "abc"]
    assert cli("raters", *raters, "-p", data / "pred", "-o", tmp_path, "--missing", "skip", "--report").status == 0
    for words in ("in 18 cases", "left out of the method's scores", "were resampled", "had no vote"):
        assert words in Report(tmp_path).text("methods")


def test_hidden_names_keep_a_note_and_number_its_cases(cli, tmp_path):
    folders = [masks(tmp_path / name, lambda n: 4) for name in ("ann", "bob", "cy")]
    (folders[2] / "patient6.nii.gz").unlink()
    done = cli("raters", *folders, "-o", tmp_path / "out", "--report", "--hide-names", "-j", 1)
    report = Report(tmp_path / "out")
    assert "patient6" in done.stderr and "patient" not in report.html.replace("patient's", "")
    assert any("cy" in notice and notice.endswith(": #7.") for notice in report.notices("caution"))


def test_raters(cli, tmp_path):
    folders = [masks(tmp_path / name, lambda n, width=width: width) for name, width in (("ann", 4), ("007", 6))]
    assert cli("raters", *folders, "-p", folders[0], "-o", tmp_path / "out").status == 0
    assert cli("report", tmp_path / "out").status == 0
    report = Report(tmp_path / "out")
    assert report.table("Agreement")["Dice between raters"][0].startswith("0.800 [")
    assert report.table("Each rater").keys() >= {"ann", "007"}
    assert [text for text in report.plots["Each pair of raters"] if "007" in text] == ["ann, 007"]
    assert "majority vote" in (tmp_path / "out" / "paper" / "methods.md").read_text("utf-8")
    assert (tmp_path / "out" / "consensus" / "patient0.nii.gz").exists()


def test_edits(cli, tmp_path):
    stray = [s[15:17, 15:17, 9:11]]
    auto = masks(tmp_path / "auto", lambda n: 5, patient3=stray, patient4=stray)
    corrected = masks(tmp_path / "corrected", lambda n: 5, patient5=stray)
    assert cli("edits", "--auto", auto, "--corrected", corrected, "-o", tmp_path / "out", "--report").status == 0
    report = Report(tmp_path / "out")
    assert report.table("Effort")["Proportion left untouched"][0].startswith("0.625 [")
    kinds = report.table("Kinds of edit")
    assert (kinds["add"], kinds["delete"]) == (["1", "1", "0.024"], ["2", "2", "0.048"])
    assert any("optimistic" in notice for notice in report.notices("caution"))
    assert "n = 3 edits" in report.plots["Sizes of the edits"]


def test_volumes_name_their_outliers_unless_names_are_hidden(cli, tmp_path):
    folder = masks(tmp_path / "masks", lambda n: 2, patient6=[s[4:20, 2:18, 2:12]])
    assert cli("volumes", folder, "-o", tmp_path / "out", "--report").status == 0
    report = Report(tmp_path / "out")
    assert report.table("Volumes")["1"][:4] == ["8", "0", "8", "0.18 (0.18 to 0.18)"]
    assert "large" in report.table("To review")["patient6"][2]
    # It has 2 x 6 x 5 + 16 x 16 x 10 voxels of 0.003 mL.
    assert report.table("To review")["patient6"][3] == "7.86"
    assert [row[:2] for row in report.rows[:2]] == [["patient6", "to review"], ["patient0", "measured"]]
    cli("report", tmp_path / "out", "--hide-names")
    hidden = Report(tmp_path / "out")
    assert "#7" in hidden.table("To review")
    assert "patient6" not in hidden.html


@pytest.mark.parametrize("command", ["volumes {0}", "raters {0} {1}", "edits --auto {0} --corrected {1}"])
def test_a_failed_case_is_named_without_its_path(cli, tmp_path, command):
    folders = [masks(tmp_path / name, lambda n: 4) for name in "ab"]
    (folders[0] / "patient2.nii.gz").write_bytes(b"not a mask")
    assert cli(*(word.format(*folders) for word in command.split()), "-o", tmp_path / "out").status == 1
    assert cli("report", tmp_path / "out").status == 0
    report = Report(tmp_path / "out")
    assert report.notices("failed") == ["1 case failed, so there is no summary: patient2."]
    assert str(tmp_path) not in report.html


def test_other_results_are_refused(cli, tmp_path):
    cli("phantom", "-o", tmp_path, "--cases", 1)
    done = cli("report", tmp_path)
    assert (done.status, "there is no report on `segeval phantom`" in done.stderr) == (2, True)
