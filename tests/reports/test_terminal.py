import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from segeval.reports.display import NONE, Cell, Notice, Sheet, text_cells
from segeval.reports.terminal import WIDTH, draw
from tests.report_support import Report
from tests.support import ROOT, save_cohort

SAMPLE = ["evaluate", "-r", ROOT / "sample_data/ref", "-p", ROOT / "sample_data/pred", "-j", "1"]


def test_the_terminal_has_the_rows_of_the_page(cli, tmp_path):
    lines = {" ".join(line.split()) for line in cli(*SAMPLE, "-o", tmp_path, "--report").stdout.splitlines()}
    _, *rows = Report(tmp_path).table("Result").items()
    assert len(rows) > 10
    assert {" ".join([name, *cells]).replace(NONE, "-") for name, cells in rows} <= lines


def test_the_terminal_needs_no_plotting_library(tmp_path):
    code = "import sys; from segeval.cli import run; run(sys.argv[1:]); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", code, *SAMPLE, "-o", tmp_path], text=True).split()
    assert "Dice" in words and not {"matplotlib", "jinja2"} & set(words)


def test_a_wide_table_moves_its_intervals_and_an_overview_drops_them():
    sheet = Sheet("T", text_cells("Label", *"abcde"), [[Cell("liver"), *[Cell("0.500", "[0.4, 0.6]")] * 5]])
    *_, values, intervals = draw([sheet]).splitlines()
    assert values.split() == ["liver", *["0.500"] * 5]
    assert intervals.count("[0.4, 0.6]") == 5 and len(intervals) <= WIDTH
    assert draw([replace(sheet, is_overview=True)]).splitlines()[-1].split() == values.split()


@pytest.mark.parametrize("options", [(), ("--organs",)])
def test_an_overview_marks_penalties_and_keeps_a_smaller_n(cli, tmp_path, options):
    ref = np.zeros((12, 12, 12), np.uint8)
    ref[1:9:2, 2:6, 2:6] = np.arange(1, 5)[:, None, None]
    cases = {f"c{number}": (ref, np.where(ref == 4, 0, ref)) for number in range(6)} | {"found": (ref, ref)}
    refs, preds = save_cohort(tmp_path, cases)
    metrics = ("--metrics", "dice,hd95_mm,nsd,precision")
    text = cli("evaluate", "-r", refs, "-p", preds, "-o", tmp_path / "out", "-j", 1, *metrics, *options).stdout
    lines = {line[0]: line for line in text.splitlines() if line[:2] in ("1 ", "2 ", "3 ", "4 ")}
    assert [label for label, line in lines.items() if "\N{DAGGER}" in line] == ["4"]
    assert "\N{DAGGER} It includes the penalty" in " ".join(text.split())
    if not options:  # organs show no precision
        assert "[" not in lines["1"] and lines["4"].endswith("1.000 n = 1")


def test_long_text_is_wrapped_and_never_cut():
    sheet = Sheet("T", text_cells("Case", "Reason", "n"), [text_cells("a", "word " * 40, "7")], text_columns=2)
    text = draw([sheet])
    assert text.count("word") == 40 and max(map(len, text.splitlines())) <= WIDTH


def test_a_shared_note_stands_once():
    sheets = [Sheet(title, text_cells("n"), [text_cells("1")], "Note.") for title in "AB"]
    assert draw([*sheets, Notice("info", "One."), Notice("info", "Two.")]) == "A\nn\n1\n\nB\nn\n1\nNote.\n\nOne.\nTwo."
