"""Excel workbooks, read as text and written from tables. openpyxl is slow to import, so import this only for one."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import closing
from datetime import datetime, time
from pathlib import Path
from typing import Any

from openpyxl import Workbook, load_workbook
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter

from segeval.errors import UsageError
from segeval.table import Table

MAX_BYTES = 2**25  # of all its parts, decompressed
MAX_DESCRIPTION_BYTES = 2**20  # of each part that describes the workbook. openpyxl is far slower on these than on cells
MAX_CELLS = 2_000_000  # up to each row's last one. An empty row counts as one
MAX_CHARACTERS = 100_000_000  # a workbook stores a text once, however many cells show it
_DESCRIPTIONS = re.compile(r"xl/(styles|workbook)\.xml|docProps/(core|custom)\.xml|\[Content_Types]\.xml|.*\.rels")
_AS_CSV = "Save the sheet as CSV (UTF-8)"
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_MOST_LETTERS_WIDE = 60
_BOLD = Font(name="Calibri", size=11, bold=True)


def sheets_as_csv(path: Path) -> dict[str, str]:
    """Each visible sheet by its name, with a line for each of its rows."""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles that are not kept
            _check_sizes(path, zipfile.ZipFile(file).infolist())
            with (
                closing(load_workbook(file, read_only=True, data_only=True, keep_links=False)) as results,
                closing(load_workbook(file, read_only=True, keep_links=False)) as formulas,
            ):
                return _sheet_texts(path, results, formulas)
    except UsageError:
        raise
    except MemoryError:
        raise UsageError(path, "there is not enough memory to read it", _AS_CSV) from None
    except Exception as error:  # openpyxl meets damage with errors of every kind
        if isinstance(error, OSError) and error.errno:
            raise UsageError(path, f"it cannot be read ({error.strerror})", "Check the path") from None
        cause = "it is not an .xlsx workbook, or it is damaged or has a password"
        raise UsageError(path, cause, "Save it again as .xlsx without a password, or as CSV") from None


def _check_sizes(path: Path, parts: list[zipfile.ZipInfo]) -> None:
    if sum(part.file_size for part in parts) > MAX_BYTES:
        raise UsageError(path, "it is larger than the limit of 32 MiB for a decompressed workbook", _AS_CSV)
    for part in parts:
        if part.file_size > MAX_DESCRIPTION_BYTES and _DESCRIPTIONS.fullmatch(part.filename):
            cause = f"its part {part.filename} is larger than the limit of 1 MiB for styles, names and properties"
            raise UsageError(path, cause, _AS_CSV)


def _sheet_texts(path: Path, results: Any, formulas: Any) -> dict[str, str]:
    texts, cells, characters = {}, 0, 0
    for sheet, typed in zip(results.worksheets, formulas.worksheets, strict=True):
        if sheet.sheet_state != "visible":
            continue
        sheet.reset_dimensions()  # a sheet may state any size
        typed.reset_dimensions()
        rows = []
        for row, typed_row in zip(sheet.iter_rows(), typed.iter_rows(values_only=True), strict=True):
            cells += len(row) or 1
            if cells > MAX_CELLS:
                raise UsageError(path, f"it has more than the limit of {MAX_CELLS:,} cells", _AS_CSV)
            characters += sum(len(cell.value) for cell in row if isinstance(cell.value, str))
            if characters > MAX_CHARACTERS:
                raise UsageError(path, f"it has more than the limit of {MAX_CHARACTERS:,} characters", _AS_CSV)
            for cell, formula in zip(row, typed_row, strict=True):
                if formula is not None and cell.value is None and cell.data_type == "n":
                    cause = f"the formula in cell {cell.coordinate} of sheet {sheet.title} was never calculated"
                    raise UsageError(path, cause, "Open the workbook in a spreadsheet program, and save it")
            rows.append(["" if cell.value is None else _cell_text(cell) for cell in row])
        texts[sheet.title] = _as_csv(path, rows)
    return texts


def _as_csv(path: Path, rows: list[list[str]]) -> str:
    filled = [row for row in rows if any(row)]
    width = max((place for row in filled for place, cell in enumerate(row, 1) if cell), default=0)
    if width * len(filled) > MAX_CELLS:
        raise UsageError(path, f"it has more than the limit of {MAX_CELLS:,} cells", _AS_CSV)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerows(row[:width] + [""] * (width - len(row)) if any(row) else () for row in rows)
    return text.getvalue()


def _cell_text(cell: Any) -> str:
    """Dates are in ISO form. An ID that the sheet shows with leading zeros keeps them."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return (value.date() if value.time() == time() else value).isoformat()
    if isinstance(value, int | float):
        digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
        return f"{value:.15g}".zfill(digits)  # Excel keeps 15 digits, so a longer ID shows as rounded
    return " ".join(str(value).splitlines())


def workbook_bytes(sheets: Mapping[str, Table], marked: Iterable[str] = ()) -> bytes:
    """A sheet for each table, ready to filter and to print. Cells whose text is one of `marked` stand out."""
    book, marks = Workbook(), set(marked)
    book.remove(book.worksheets[0])
    for name, table in sheets.items():
        sheet = book.create_sheet(name)
        for column, (heading, values) in enumerate(table.items(), 1):
            head = _put(sheet.cell(1, column), heading)
            head.font = _BOLD
            if any(isinstance(value, int | float) for value in values):
                head.alignment = Alignment(horizontal="right", indent=2)  # clear of the filter's button
            for row, value in enumerate(values, 2):
                cell = _put(sheet.cell(row, column), value)
                if value in marks:
                    cell.font, cell.fill = _BOLD, PatternFill("solid", fgColor="F8CBAD")
            letters = max(len(text) for text in (heading, *values) if isinstance(text, str))
            sheet.column_dimensions[get_column_letter(column)].width = min(max(letters, 8), _MOST_LETTERS_WIDE) + 4
        sheet.freeze_panes, sheet.auto_filter.ref, sheet.print_title_rows = "A2", sheet.dimensions, "1:1"
        sheet.page_setup.orientation, sheet.page_setup.fitToHeight = "landscape", 0
        sheet.sheet_properties.pageSetUpPr.fitToPage = True
        sheet.oddHeader.center.text = "&A"  # the sheet's name
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _put(cell: Any, value: Any) -> Any:
    if isinstance(value, str):
        cell.value = _NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", value)
        cell.data_type, cell.number_format = "s", "@"  # never a formula or an error, even after it is edited
        cell.alignment = Alignment(indent=1, horizontal="left", wrap_text=len(value) > _MOST_LETTERS_WIDE)
    elif value is not None and value == value:
        cell.value, cell.number_format = value, "0" if isinstance(value, int) or abs(value) >= 1e4 else "0.000"
    return cell
