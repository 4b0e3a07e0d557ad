import shutil
import subprocess

import numpy as np
import pytest

from segeval.cli import run
from segeval.reports.display import Cell, Sheet
from segeval.reports.documents import latex_table
from segeval.reports.page import file_endings, within_limit
from tests.report_support import AWKWARD_CASES, AWKWARD_GROUPS, AWKWARD_LABELS, Report, awkward_arguments, svg_texts
from tests.support import boxes, save_cohort

s = np.s_


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    assert run(awkward_arguments(folder)) == 0
    assert run(["report", str(folder / "out"), "-q"]) == 0
    return folder / "out"


def test_names_stay_text_in_the_page(out):
    report = Report(out)
    assert len(report.root.findall(".//script")) == 2  # the rows, and our own
    assert all(img.get("src").startswith("data:") for img in report.root.iter("img"))
    assert {tuple(row[:2]) for row in report.rows} == {
        (case, label) for case in AWKWARD_CASES for label in AWKWARD_LABELS
    }
    assert [choice.text for choice in report.root.find(".//select[@id='label']")] == ["All labels", *AWKWARD_LABELS]
    assert f"Worst Dice {AWKWARD_CASES[0]}" in report.overlays


def test_names_stay_text_in_the_plots(out):
    plots = Report(out).plots
    assert set(AWKWARD_LABELS) <= set(plots["Dice by label, worst first"])
    assert set(AWKWARD_GROUPS) <= set(plots["Subgroups: <i>site"])
    texts = [text for path in out.glob("paper/overlays*.svg") for text in svg_texts(path.read_bytes())]
    assert all(any(text.endswith(case) for text in texts) for case in AWKWARD_CASES)


def test_names_stay_text_in_latex_and_markdown(out):
    latex = (out / "paper" / "table.tex").read_text("utf-8")
    assert r"\textless{}/script\textgreater{}\textless{}b\textgreater{}\_\$y\$ &" in latex
    assert r"-Опухоль 100\% \& \textasciitilde{}\{\textasciicircum{}\#\textbackslash{} &" in latex
    assert r"| &lt;/script>&lt;b>\_\$y\$ |" in (out / "paper" / "table.md").read_text("utf-8")
    assert "<" not in (out / "paper" / "methods.md").read_text("utf-8")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_takes_minus_signs_and_fits_a_wide_table_on_the_page(tmp_path):
    row = [Cell("a-1 \N{MINUS SIGN} b"), *[Cell("-0.198", "[-0.417, -0.026]")] * 8]
    table = latex_table(Sheet("Differences", [Cell("x")] * 9, [row]))
    assert "a-1 $-$ b & $-$0.198 {[}$-$0.417, $-$0.026{]}" in table
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{start}\n{table}\\end{{document}}", "utf-8")
    assert b"Overfull" not in subprocess.check_output(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path)


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler")
@pytest.mark.parametrize("repeats", [1, 20])
def test_latex_prints_the_names_as_they_are(tmp_path, repeats):
    names = [r"\input{x}$x$", "[5%]&#--", "*<a|b>"]
    sheet = Sheet(names[0], [Cell("Label"), Cell("n", "all")], [[Cell(name), Cell("1")] for name in names] * repeats)
    start = r"\documentclass{article}\usepackage{booktabs,graphicx,longtable}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{start}\n{latex_table(sheet)}\\end{{document}}", "utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, capture_output=True)
    printed = subprocess.check_output(["pdftotext", "-layout", "t.pdf", "-"], cwd=tmp_path, text=True)
    assert all(name in printed for name in names)


def test_hidden_names_are_in_no_file_whichever_table_held_them(cli, tmp_path):
    masks = [boxes(s[2 : 4 + number, 2:8, 2:8]) for number in range(6)]
    cases = {f"sub-smith{number // 2}_ses-{number % 2}": (mask, masks[3]) for number, mask in enumerate(masks)}
    ref, pred = save_cohort(tmp_path, cases)
    assert cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out", "-j", 1).status == 0
    assert cli("report", tmp_path / "out", "-o", tmp_path / "sent", "--hide-names", "-j", 1).status == 0
    assert "Change between visits" in Report(tmp_path / "sent").plots
    for path in tmp_path.glob("sent/**/*.*"):
        assert b"smith" not in path.read_bytes(), path


def test_labels_never_share_a_file_or_leave_the_folder():
    assert file_endings(["Liver", "../Left kidney"]) == {"Liver": "-liver", "../Left kidney": "-left-kidney"}
    assert file_endings(["PTV+5", "ptv-5", "肝"]) == {"PTV+5": "-1-ptv-5", "ptv-5": "-2-ptv-5", "肝": "-3"}


def test_a_table_too_long_for_the_page_keeps_the_first_rows_of_every_label():
    labels = ["poor"] * 20_000 + ["good"] * 20_000
    assert within_limit(range(40_000), labels) == [*range(15_000), *range(20_000, 35_000)]
    assert within_limit(range(25_000), labels[:25_000]) == list(range(25_000))


def test_many_labels_get_an_overview_and_plots_on_request(cli, tmp_path):
    ref = sum(boxes(s[7 * n % 19, 2:8, 2:8], value=n) for n in range(1, 19))  # in order, they would be a soft edge
    pred = ref * (1 - boxes(s[7 * 5 % 19, :5], s[7 * 9 % 19]))
    save_cohort(tmp_path, {"a": (ref, pred)})
    options = ["--metrics", "dice,ref_volume_ml", "--report", "--plot-label", "5"]
    assert (
        cli("evaluate", "-r", tmp_path / "ref", "-p", tmp_path / "pred", "-o", tmp_path / "out", *options).status == 0
    )
    report = Report(tmp_path / "out")
    table = report.table("Result for each of the 18 labels")
    assert [table[label][:3] for label in "159"] == [["1", "0", "1.000"], ["1", "0", "0.667"], ["1", "1", "0.000"]]
    assert "Missed entirely in some image: label 9." in report.notices("caution")
    assert [path.name for path in tmp_path.glob("out/paper/dice-by-volume*.svg")] == ["dice-by-volume-5.svg"]
    assert next(iter(report.overlays)).startswith("Label 9")
