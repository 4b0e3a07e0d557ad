"""The user's sheet of facts about each case. Every cell stays text."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

from segeval.dataset.matching import match_names
from segeval.errors import UsageError, format_list, pluralize, suggestion
from segeval.io.formats import split_extension
from segeval.labels.names import spelling
from segeval.notes import Note
from segeval.options.settings import SubjectOptions
from segeval.user_files import rows_by_line

_FIELD = re.compile(r"\{([^{}]+)\}")
_LOOSE_END = re.compile(r"(?<=.)\.0*$")  # as in "north." and "1.0"
_BLANKS = {"", "n/a", "#n/a", "<na>", "nan", "nat", "null"}  # what spreadsheets, R and pandas write for no value
# These too, once punctuation is dropped. A group may be called NA, None or "-", but no subject or visit is.
_NO_IDENTIFIER = re.compile(
    r"|na[nt]?|nd|nk|null|nil|none|unk|unknown|missing|blank|empty|undefined|unspecified|tbd|nodata"
    r"|not(available|applicable|known|recorded|reported|specified|given)|anon|anonymous|anonymi[sz]ed"
)
_SPREADSHEET_ERROR = re.compile(r"#(ref!|value!|name\?|num!|div/0!|null!)")
_ROUNDED_NUMBER = re.compile(r"[0-9]([.,][0-9]+)?e\+[0-9]+")
_UNUSED = Note("metadata_unused", "--metadata changes nothing unless an option such as --subject names a column")


class Metadata:
    """Rows of other cases are ignored, but every case of the cohort must have its own."""

    def __init__(self, cases: Sequence[str], options: SubjectOptions, columns: Sequence[str] = ()) -> None:
        self.path = Path(options.metadata or "")
        self.notes: list[Note] = []
        self._lines: dict[str, int] = {}
        self._rows: dict[int, dict[str, str]] = {}
        if options.metadata is not None:
            self._read(cases, options.case_column, [*filter(None, [options.subject]), *columns])
            if not (columns or options.subject):
                self.notes.append(_UNUSED)
        self.subjects = self._subjects(options.subject) if options.subject else None

    def column(self, name: str) -> dict[str, str]:
        """Each case's cell. North and north may be one value or two, so they are refused."""
        cells = {case: "" if _is_blank(cell) else cell for case, cell in self._cells(name).items()}
        first_with: dict[str, str] = {}
        for case, cell in cells.items():
            visible = "".join(filter(str.isprintable, " ".join(spelling(cell).split())))
            first = first_with.setdefault(_LOOSE_END.sub("", visible), case)
            if cells[first] != cell:
                both = " and ".join(f"{cells[other]!r} (line {self._lines[other]})" for other in (first, case))
                remedy = "Use one spelling, or give them clearly different names"
                raise UsageError(self.path, f"its column {name} has both {both}", remedy)
        return cells

    def identifiers(self, name: str) -> dict[str, str]:
        """A column in which blanks would silently join subjects or visits."""
        cells = self._cells(name)
        if blank := [case for case, cell in cells.items() if _names_nothing(cell)]:
            cause = f"line {self._lines[blank[0]]} has no {name} ({cells[blank[0]]!r}), for case {format_list(blank)}"
            remedy = f"Give every case its own {name}. If that text is a real name, add a number to it"
            raise UsageError(self.path, cause, remedy)
        return self.column(name)

    def _subjects(self, name: str) -> dict[str, str]:
        cells = self.identifiers(name)
        for case, cell in cells.items():
            if _ROUNDED_NUMBER.fullmatch(spelling(cell)):
                cause = f"line {self._lines[case]} has the {name} {cell}, a rounded number that may join subjects"
                raise UsageError(self.path, cause, "Enter the full ids again, in a column that is formatted as text")
        return cells

    def _cells(self, name: str) -> dict[str, str]:
        return {case: normalize("NFC", self._rows[line][name]) for case, line in self._lines.items()}

    def _read(self, cases: Sequence[str], case_column: str, columns: list[str]) -> None:
        template = case_column if _FIELD.search(case_column) else f"{{{case_column}}}"
        remedy = "Name columns of its header. --case-column gives the cases' column, or a template: '{patient}_{study}'"
        self._rows = rows_by_line(self.path, list(dict.fromkeys([*_FIELD.findall(template), *columns])), remedy=remedy)
        known, lines_of = set(cases), defaultdict(list)
        for line, row in self._rows.items():
            name = normalize("NFC", _filled(template, row))
            lines_of[name if name in known else split_extension(name)[0]].append(line)
        matches = match_names(cases, lines_of)
        if absent := [case for case in cases if case not in matches]:
            raise self._absence(absent, sorted(lines_of.keys() - set(matches.values())))
        for case in cases:
            first, *others = lines_of[matches[case]]
            self._lines[case] = first
            for line in others:
                if names := [name for name in columns if self._rows[line][name] != self._rows[first][name]]:
                    cause = f"lines {first} and {line} are both case {case}, and differ in {format_list(names)}"
                    raise UsageError(self.path, cause, "Keep one row for each case")

    def _absence(self, absent: list[str], unused: list[str]) -> UsageError:
        cause = f"it has no row for {pluralize(len(absent), 'case')}: {format_list(absent, 30)}"
        if absent[0].lstrip("0") in unused:
            remedy = f"It has {absent[0].lstrip('0')}: a spreadsheet may have dropped the zeros, so save ids as text"
            return UsageError(self.path, cause, remedy)
        hint = suggestion(absent[0], unused[:5000]) or (f" (it has, for example, {unused[0]!r})" if unused else "")
        return UsageError(self.path, cause + hint, "Add the rows, or build the names with --case-column")


def _is_blank(cell: str) -> bool:
    return spelling(cell) in _BLANKS or bool(_SPREADSHEET_ERROR.fullmatch(spelling(cell)))


def _names_nothing(cell: str) -> bool:
    return _is_blank(cell) or bool(_NO_IDENTIFIER.fullmatch(re.sub(r"[\W_]", "", spelling(cell))))


def _filled(template: str, row: dict[str, str]) -> str:
    return _FIELD.sub(lambda field: row[field[1]], template)
