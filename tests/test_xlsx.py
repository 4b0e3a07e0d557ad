import zipfile
from datetime import datetime

import pytest
from openpyxl import Workbook

from segeval.errors import UsageError
from segeval.user_files import rows_by_line


def save(path, **sheets):
    book = Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def rewrite(path, old, new):
    with zipfile.ZipFile(path) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    assert any(old in content for content in parts.values())
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        for name, content in parts.items():
            book.writestr(name, content.replace(old, new))


def test_cells_are_read_as_the_sheet_shows_them(tmp_path):
    path = tmp_path / "cases.xlsx"
    rows = [["Cohort"], [], ["Case", "visit"], [7, datetime(2024, 1, 31)], [12.0, 'a, "b"\nc'], ["x"]]
    book = save(path, notes=[["nothing"]], cases=rows)
    book["cases"]["A4"].number_format = "000"
    book.save(path)
    rewrite(path, b'ref="A1:B6"', b'ref="A1:XFD1048576"')
    assert rows_by_line(path, ["case", "visit"]) == {
        4: {"case": "007", "visit": "2024-01-31"},
        5: {"case": "12", "visit": 'a, "b" c'},
        6: {"case": "x", "visit": ""},
    }


@pytest.mark.parametrize(
    ("sheets", "cause"),
    [
        ({"new": [["case"], ["a"]], "old": [["case"], ["b"]]}, "sheets new, old all have the columns"),
        ({"cases": [["case"], ["=1+1"]]}, "formula in cell A2 of sheet cases was never calculated"),
        ({"cases": [["name"], ["a"]]}, "it has no column case"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, sheets, cause):
    save(tmp_path / "cases.xlsx", **sheets)
    with pytest.raises(UsageError, match=cause):
        rows_by_line(tmp_path / "cases.xlsx", ["case"])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'<row r="2">', b" " * 2**25 + b'<row r="2">', "limit of 32 MiB"),
        (b'<row r="2">', b'<row r="2000000000">', "cells"),
        (b"</sheetData>", b"<", "damaged"),
        (b"</cellXfs>", b"<xf/>" * 2_000_000 + b"</cellXfs>", "styles.xml is larger than the limit of 1 MiB"),
    ],
    ids=["bytes", "rows", "cut", "styles"],
)
def test_a_workbook_that_claims_too_much_is_refused(tmp_path, monkeypatch, old, new, cause):
    monkeypatch.setattr("segeval.xlsx.MAX_CELLS", 1000)
    save(tmp_path / "cases.xlsx", cases=[["case"], ["a"]])
    rewrite(tmp_path / "cases.xlsx", old, new)
    with pytest.raises(UsageError, match=cause):
        rows_by_line(tmp_path / "cases.xlsx", ["case"])
