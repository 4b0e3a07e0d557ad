import pytest

from segeval.errors import UsageError
from segeval.user_files import rows_by_line

CLEAN = "case,scan_site,age\n007,Köln,61\nNA,Oslo,\n"
ROWS = [{"case": "007", "scan_site": "Köln"}, {"case": "NA", "scan_site": "Oslo"}]


def sheet(tmp_path, content):
    path = tmp_path / "sheet.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("61", "61,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("case,scan_site", " CASE ,Scan Site"),
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        "Cohort A; second export, by site\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        '"case";"scan_site"\n"007";"Köln"\n"NA";"Oslo"\n',
        ",scan_site,case\n0,Köln,007\n1,Oslo,NA\n",
        "case,scan_site\n007,Köln\ncase,scan_site\nNA,Oslo\n",
    ],
)
def test_a_sheet_reads_the_same_however_it_was_saved(tmp_path, content):
    assert list(rows_by_line(sheet(tmp_path, content), ["case", "scan_site"]).values()) == ROWS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "line 2 is not UTF-8"),
        (CLEAN.encode("utf-16"), "line 1 is not UTF-8"),
        (CLEAN.replace("61", "61,5"), "line 2 has 4 cells, but the header has 3"),
        (CLEAN + "x,Rome\n", "line 4 has 2 cells"),
        (CLEAN.replace("age", "Case"), "line 1 has the column case more than once"),
        ("Title\n" + CLEAN.replace("scan_site", "scan_cite"), r"no column scan_site \(nearest: scan_cite\); line 2"),
        (CLEAN.replace("61", '"61'), "the row after line 1 is not valid CSV"),
        ("\n", "no rows"),
    ],
)
def test_an_unclear_sheet_is_refused_with_its_line_and_cause(tmp_path, content, cause):
    with pytest.raises(UsageError, match=cause):
        rows_by_line(sheet(tmp_path, content), ["case", "scan_site"])


def test_an_absent_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"absent\.csv: it cannot be read"):
        rows_by_line(tmp_path / "absent.csv", ["case"])


def test_rows_keep_their_line_numbers_and_optional_columns_may_be_absent(tmp_path):
    rows = rows_by_line(sheet(tmp_path, "Title\n\n" + CLEAN), ["case"], optional=["age", "roi"])
    assert rows == {4: {"case": "007", "age": "61", "roi": ""}, 5: {"case": "NA", "age": "", "roi": ""}}
