"""The user's sheet of facts about each case. Every cell stays text."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from unicodedata import normalize

from segeval.dataset import bids
from segeval.dataset.matching import match_names
from segeval.errors import UsageError, format_list, pluralize, suggestion
from segeval.io.formats import split_extension
from segeval.labels.names import spelling
from segeval.notes import Note
from segeval.options.settings import SubjectOptions
from segeval.user_files import AbsentColumn, TableInMemory, rows_by_line

_FIELD = re.compile(r"\{([^{}]+)\}")
_LOOSE_END = re.compile(r"(?<=.)\.0*$")  # as in "north." and "1.0"
_BLANKS = {"", "n/a", "#n/a", "<na>", "nan", "nat", "null"}  # what spreadsheets, R and pandas write for no value
# These too, once punctuation is dropped. A group may be called NA, None or "-", but no subject or visit is.
_NO_IDENTIFIER = re.compile(
    r"|na[nt]?|nd|nk|null|nil|none|unk|unknown|missing|blank|empty|undefined|unspecified|tbd|nodata"
    r"|not(available|applicable|known|recorded|reported|specified|given)|anon|anonymous|anonymi[sz]ed"
)
_SPREADSHEET_ERROR = re.compile(r"#(ref!|value!|name\?|num!|div/0!|null!)")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_ROUNDED_NUMBER = re.compile(r"[0-9]([.,][0-9]+)?e\+[0-9]+")
_IN_NAMES = (bids.SUBJECT, bids.VISIT)  # columns that BIDS names give, unless the sheet has its own
_SUBJECT_COLUMNS = ("participant_id", "subject_id", "subject")
_SESSION_COLUMN = "session_id"
_UNUSED = Note("metadata_unused", "--metadata changes nothing unless an option such as --subject names a column")


class Metadata:
    """Rows of other cases are ignored, but every case must have its own, or that of its BIDS subject."""

    def __init__(self, cases: Sequence[str], options: SubjectOptions, columns: Sequence[str] = ()) -> None:
        self.path = options.metadata if isinstance(options.metadata, TableInMemory) else Path(options.metadata or "")
        self.notes: list[Note] = []
        self._cases = cases
        self._lines: dict[str, int] = {}
        self._rows: dict[int, dict[str, str]] = {}
        if options.metadata is not None:
            self._read(cases, options.case_column, [*filter(None, [options.subject]), *columns])
            if not (columns or options.subject):
                self.notes.append(_UNUSED)
        self.subjects = self._subjects(options.subject) if options.subject else None

    def column(self, name: str) -> dict[str, str]:
        """Each case's cell. North and north may be one value or two, so they are refused."""
        if in_names := self._from_names(name):
            return in_names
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

    def numbers(self, name: str) -> dict[str, float | None]:
        """Each case's number, or None for a cell that is blank or a word for no value."""
        numbers: dict[str, float | None] = {}
        for case, cell in self._cells(name).items():
            if _NUMBER.fullmatch(cell.strip()):
                numbers[case] = float(cell)
            elif _names_nothing(cell):
                numbers[case] = None
            else:
                cause = f"line {self._lines[case]} has the {name} {cell!r}, which is not a number"
                raise UsageError(self.path, cause, "Write a plain number, with a point for decimals and no unit")
        return numbers

    def identifiers(self, name: str) -> dict[str, str]:
        """A column in which blanks would silently join subjects or visits."""
        if in_names := self._from_names(name):
            return in_names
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

    def _from_names(self, name: str) -> dict[str, str] | None:
        if name not in _IN_NAMES or any(self._cells(name).values()):
            return None
        if (found := bids.entity_of_each(self._cases, name)) is None:
            flag, example = ("--subject", "sub-01") if name == bids.SUBJECT else ("--visit", "sub-01_ses-1")
            lacking = [case for case in self._cases if bids.entity_of_each([case], name) is None]
            cause = f"these cases have no BIDS name such as {example}: {format_list(lacking, 3)}"
            raise UsageError(flag, cause, f"Give a table with --metadata FILE.csv, and name its column with {flag}")
        return found

    def _cells(self, name: str) -> dict[str, str]:
        return {case: normalize("NFC", self._rows[line][name]) for case, line in self._lines.items()}

    def _read(self, cases: Sequence[str], case_column: str, columns: list[str]) -> None:
        is_bids = bids.entity_of_each(cases, bids.SUBJECT) is not None
        try:
            template = self._read_rows(case_column, columns, is_bids=is_bids)
        except AbsentColumn:
            if not (is_bids and case_column == "case" and (template := self._read_subject_rows(columns))):
                raise
        known = set(cases)
        lines_of: dict[str, list[int]] = defaultdict(list)
        for line, row in self._rows.items():
            name = normalize("NFC", _filled(template, row))
            lines_of[name if name in known else split_extension(name)[0]].append(line)
        matches = match_names(cases, lines_of)
        if is_bids:
            matches = {case: name for case, name in matches.items() if "_" in name or not bids.parse(name)}
            lines_of = self._with_bids_names(lines_of, keep=set(matches.values()))
            fitting = bids.fitting_names(set(cases) - matches.keys(), lines_of)
            matches |= {case: names[0] for case, names in fitting.items() if len(names) == 1}
        if absent := [case for case in cases if case not in matches]:
            raise self._absence(absent, sorted(lines_of.keys() - set(matches.values())))
        for case in cases:
            first, *others = lines_of[matches[case]]
            self._lines[case] = first
            for line in others:
                if names := [name for name in columns if self._rows[line][name] != self._rows[first][name]]:
                    cause = f"lines {first} and {line} are both case {case}, and differ in {format_list(names)}"
                    raise UsageError(self.path, cause, "Keep one row for each case")

    def _read_rows(self, case_column: str, columns: list[str], *, is_bids: bool) -> str:
        """Gives the template of the rows' names."""
        template = case_column if _FIELD.search(case_column) else f"{{{case_column}}}"
        remedy = "Name columns of its header. --case-column gives the cases' column, or a template: '{patient}_{study}'"
        optional = [*(name for name in columns if name in _IN_NAMES), _SESSION_COLUMN] if is_bids else []
        required = [*_FIELD.findall(template), *(name for name in columns if name not in optional)]
        self._rows = rows_by_line(self.path, list(dict.fromkeys(required)), optional, remedy)
        return template

    def _read_subject_rows(self, columns: list[str]) -> str:
        """For a table without a column of cases, such as participants.tsv. Empty if it names no subjects either."""
        for subject_column in _SUBJECT_COLUMNS:
            with suppress(AbsentColumn):
                rows_by_line(self.path, [subject_column])
                break
        else:
            return ""
        return self._read_rows(subject_column, columns, is_bids=True)

    def _with_bids_names(self, lines_of: dict[str, list[int]], keep: set[str]) -> dict[str, list[int]]:
        """A row may name its subject as sub-01 or as 01, and may name a visit in a column of its own."""
        renamed = defaultdict(list)
        for name, lines in lines_of.items():
            subject = name if bids.parse(name) else f"{bids.SUBJECT}-{name}"
            for line in lines:
                visit = self._rows[line][_SESSION_COLUMN].removeprefix(f"{bids.VISIT}-")
                has_visit = "_" not in subject and not _is_blank(visit)
                own = f"{subject}_{bids.VISIT}-{visit}" if has_visit else subject
                renamed[name if name in keep else own].append(line)
        return renamed

    def _absence(self, absent: list[str], unused: list[str]) -> UsageError:
        cause = f"it has no row for {pluralize(len(absent), 'case')}: {format_list(absent, 30)}"
        subject = (bids.entity_of_each(absent[:1], bids.SUBJECT) or {}).get(absent[0], "")
        if (shortened := re.sub(r"^(sub-)?0+", r"\1", subject or absent[0])) in unused:
            cell = shortened.removeprefix("sub-")
            remedy = f"It has {cell}: a spreadsheet may have dropped the zeros, so save ids as text"
            return UsageError(self.path, cause, remedy)
        hint = suggestion(absent[0], unused[:5000]) or (f" (it has, for example, {unused[0]!r})" if unused else "")
        return UsageError(self.path, cause + hint, "Add the rows, or build the names with --case-column")


def _is_blank(cell: str) -> bool:
    return spelling(cell) in _BLANKS or bool(_SPREADSHEET_ERROR.fullmatch(spelling(cell)))


def _names_nothing(cell: str) -> bool:
    return _is_blank(cell) or bool(_NO_IDENTIFIER.fullmatch(re.sub(r"[\W_]", "", spelling(cell))))


def _filled(template: str, row: dict[str, str]) -> str:
    return _FIELD.sub(lambda field: row[field[1]], template)
