"""Groups, subjects and visits."""

import os

import pytest

import segeval
from segeval.dataset.metadata import Metadata
from segeval.errors import UsageError
from segeval.options.settings import SubjectOptions
from tests.stats.cohorts import rows_by, save_bars
from tests.support import csv_files, read_csv, run_process

CASES = {"007_1": (4, 4), "007_2": (8, 8), "007_3": (6, 6), "NB_1": (10, 0), "NB_2": (5, 0), "9_1": (0, 0)}
SHEET = """id,visit,site,name
007,1,10,007_1
007,2,10,007_2
007,3,10,007_3
NB,1,02,NB_1
NB,2,02,NB_2
9,1,,9_1
other,1,x,other_1
"""


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    segeval.evaluate(*save_bars(folder, CASES), out=folder / "out")
    return folder / "out"


@pytest.fixture
def summarize(scored, tmp_path):
    def call(sheet=SHEET, **options):
        (tmp_path / "sheet.csv").write_text(sheet, encoding="utf-8")
        return segeval.summarize(scored, metadata=tmp_path / "sheet.csv", **{"case_column": "name"} | options)

    return call


def test_groups_keep_their_names_as_text_and_lose_no_case(summarize):
    result = summarize(group_by="site", case_column="{id}_{visit}")
    rows = [row for (_, metric), row in rows_by(result.tables["groups"], "group", "metric").items() if metric == "dice"]
    cells = [(row["group"], row["lesioned"], row["lesioned_n"], row["lesion_free_n"]) for row in rows]
    assert cells == [("02", 0, 2, 0), ("10", 1, 3, 0), (None, None, 0, 1)]
    assert "no site, so grouped under an empty name: 9_1" in result.notes


def test_subjects_count_once(summarize):
    result = summarize(subject="id")
    rows = rows_by(result.tables["summary"], "metric")
    assert (rows["dice"]["lesioned"], rows["dice"]["lesioned_n"]) == (0.5, 2)
    assert (rows["images"]["lesioned"], rows["subjects"]["lesioned"]) == (5, 2)
    assert rows["dice"]["lesioned_ci_low"] is None  # five images, but two subjects


def test_change_between_visits(summarize):
    tables = summarize(subject="id", visit="visit").tables
    names = ("ref_change_ml", "pred_change_ml", "change_error_ml", "ref_change_pct", "pred_change_pct")
    changes = {
        key: [row[name] for name in names] for key, row in rows_by(tables["change"], "subject", "visit_to").items()
    }
    assert changes == {
        ("007", "2"): [4, 4, 0, 100, 100],
        ("007", "3"): [-2, -2, 0, -25, -25],
        ("NB", "2"): [-5, 0, 5, -50, None],
    }
    rows = rows_by(tables["cohort"], "statistic")
    assert (rows["change_bias_ml"]["value"], rows["change_same_direction"]["value"]) == (2.5, 0.5)


def with_visits(first, second, third):
    return SHEET.replace(",1,", f",{third},").replace(",2,", f",{first},").replace(",3,", f",{second},")


@pytest.mark.parametrize(
    ("visits", "order"),
    [
        (("-1", "9.5", "10"), None),
        (("day -7", "day 0", "day 3"), None),
        (("2E+00", "9E+00", "1E+01"), None),
        (("\u221214", "\u22127", "\u22121"), None),
        (("ses-1", "ses-2", "ses-10"), None),
        (("D-14", "D-7", "D-1"), "D-14,D-7,D-1"),
        (("Day-1", "Day-7", "Day-14"), "Day-1,Day-7,Day-14"),
        (("V2", "V9", "V10"), None),
        (("Baseline", "6 months", "12 months"), None),
        (("2023-12-31", "2024-01-05", "2024-01-05 13:30"), None),
        (("spring", "autumn", "winter"), "spring, autumn, winter"),
    ],
)
def test_visits_are_put_in_order_of_time(summarize, visits, order):
    change = summarize(with_visits(*visits), subject="id", visit="visit", visit_order=order).tables["change"]
    assert change["case_from"][:2] + change["case_to"][1:2] == ["007_2", "007_3", "007_1"]


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        (with_visits("01/02/2024", "02/01/2024", "03/01/2024"), "visit_order"),
        (with_visits("baseline", "month 6", "year 1"), "visit_order"),
        (SHEET.replace("007,2", "007,1"), "007_1 and 007_2 are both visit 1"),
        (SHEET.replace("NB_2", "NB_3"), "no row for 1 case: NB_2"),
        (SHEET.replace(",007_", ",7_"), "dropped the zeros"),
        (SHEET + "8,1,10,007_1\n", "lines 2 and 9 are both case 007_1"),
        (SHEET.replace("9,1", ",1"), "line 7 has no id"),
        (SHEET.replace("9,1", "#N/A,1"), "line 7 has no id"),
        (SHEET.replace("NB,1", "Nb,1"), "both 'Nb' .line 5. and 'NB'"),
        (SHEET.replace("NB,1,02", "NB,1,02."), "both '02.' .line 5. and '02'"),
        (with_visits("31012024", "01022024", "01012025"), "visit_order"),
        (with_visits("D-7", "D0", "D3"), "visit_order"),
        (with_visits("D-14", "D-7", "D-1"), "minus sign.*visit_order"),
        (with_visits("week \u2013 4", "week \u2013 2", "week \u2013 1"), "minus sign.*visit_order"),
        (with_visits("14 days before", "7 days before", "1 days before"), "visit_order"),
        (with_visits("day -7", "baseline", "day 7"), "visit_order"),
        (with_visits("310124", "010224", "010125"), "visit_order"),
        (with_visits("baseline", "unknown", "unknown"), "has no visit"),
        (SHEET.replace("NB,", "1.23457E+11,"), "rounded number"),
        (SHEET.replace("NB,1", "NB\u200b,1"), "Use one spelling"),
    ],
)
def test_a_sheet_that_would_need_a_guess_is_refused(summarize, sheet, message):
    with pytest.raises(segeval.UsageError, match=message):
        summarize(sheet, subject="id", visit="visit", group_by="site")


@pytest.mark.parametrize("word", ["NA", "n/a", "N.A.", "NaN", "-", "--", ".", "?", "Unknown", "None", "<NA>", "#REF!"])
def test_a_word_for_no_value_joins_no_subjects(summarize, word):
    sheet = SHEET.replace("NB,", f"{word},")
    with pytest.raises(UsageError, match=r"line 5 has no id.*NB_1, NB_2.*its own id"):
        summarize(sheet, subject="id")
    mended = sheet.replace(f"\n{word},1", "\np1,1").replace(f"\n{word},2", "\np2,2")
    dice = rows_by(summarize(mended, subject="id").tables["summary"], "metric")["dice"]
    assert (dice["lesioned"], dice["lesioned_n"]) == (pytest.approx(1 / 3), 3)


@pytest.mark.parametrize(("word", "group"), [("n/a", None), ("NaN", None), ("NA", "NA"), ("-", "-"), ("None", "None")])
def test_a_group_keeps_a_name_that_may_be_real(summarize, word, group):
    groups = summarize(SHEET.replace(",02,", f",{word},"), group_by="site").tables["groups"]
    assert set(groups["group"]) == {"10", None, group}


def test_file_names_serve_as_case_names(summarize):
    sheet = "name;id\n" + "".join(f"{case}.nii.gz;{case.split('_')[0]}\n" for case in CASES)
    assert summarize(sheet, subject="id").tables == summarize(subject="id").tables


def test_accents_survive_an_ascii_locale(scored, tmp_path):
    (tmp_path / "sheet.csv").write_text(SHEET.replace(",02,", ",Malmo\u0308,"), encoding="utf-8")
    options = ["--metadata", tmp_path / "sheet.csv", "--case-column", "name", "--group-by", "site"]
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert run_process("summarize", scored, "-o", tmp_path / "out", *options, env=os.environ | locale).status == 0
    assert "Malm\u00f6" in {row["group"] for row in read_csv(tmp_path / "out/groups.csv")}


def test_evaluate_and_summarize_write_the_same_files(cli, scored, tmp_path):
    (tmp_path / "sheet.csv").write_text(SHEET)
    options = ["--metadata", tmp_path / "sheet.csv", "--case-column", "name", "--group-by", "site"]
    options += ["--subject", "id", "--visit", "visit"]
    shown = cli("evaluate", "-r", scored.parent / "ref", "-p", scored.parent / "pred", "-o", tmp_path / "a", *options)
    again = cli("summarize", scored, "-o", tmp_path / "b", *options)
    assert again.stdout.replace(str(tmp_path / "b"), str(tmp_path / "a")) == shown.stdout
    assert csv_files(tmp_path / "a") == csv_files(tmp_path / "b")
    assert "\nsite " in shown.stdout and read_csv(tmp_path / "a/change.csv")[0]["subject"] == "007"


def test_a_sheet_without_a_case_column_points_to_the_option(tmp_path):
    (tmp_path / "sheet.csv").write_text("patient_id,site\na,north\n")
    with pytest.raises(UsageError, match=r"no column case.*--case-column"):
        Metadata(["a"], SubjectOptions(metadata=tmp_path / "sheet.csv"))


def ages(*cells):
    return "name,age\n" + "".join(f'{case},"{cell}"\n' for case, cell in zip(CASES, cells, strict=True))


def test_bins_hold_their_lower_edge_and_each_pair_has_a_gap(summarize):
    tables = summarize(ages("65", "65.0", "9", "50", "49.9", "NA"), group_by="age:50,65").tables
    rows = [row for row in tables["groups"].rows() if row["metric"] == "dice"]
    cells = [(row["group"], row["lesioned"], row["lesioned_n"]) for row in rows]
    assert cells == [("<50", 0.5, 2), ("50 to <65", 0, 1), (">=65", 1, 2), (None, None, 0)]
    gaps = [
        (row["group_a"], row["group_b"], row["difference"]) for row in tables["gaps"].rows() if row["metric"] == "dice"
    ]
    assert gaps == [("<50", "50 to <65", 0.5), ("<50", ">=65", -0.5), ("50 to <65", ">=65", -1)]


@pytest.mark.parametrize(
    ("group_by", "cell", "cause"),
    [
        ("age:65,50", "1", "increasing"),
        ("age:50,,65", "1", "increasing"),
        ("age:50", "52,5", "line 2 has the age '52,5'"),
    ],
)
def test_bins_refuse_what_is_not_a_number(summarize, group_by, cell, cause):
    with pytest.raises(UsageError, match=cause):
        summarize(ages(cell, *"12345"), group_by=group_by)
