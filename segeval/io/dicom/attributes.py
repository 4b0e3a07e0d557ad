"""The attributes of a DICOM header that users choose, name and group by. None may show who the patient is."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from pydicom.datadict import dictionary_VR, keyword_dict, keyword_for_tag

from segeval.errors import UsageError, suggestion
from segeval.io.dicom.header import quietly, read_header
from segeval.labels.names import spelling

PATIENT_ID = "PatientID"
_PATIENT_GROUP = 0x0010
_HARMLESS = (PATIENT_ID, "PatientSex")  # of the patient's group
_NAMES = ("PatientName", "OtherPatientNames", "PatientBirthName")
_CODE_TYPES = {"AE", "AS", "CS", "DA", "DS", "DT", "IS", "TM", "UI"}  # ASCII, which is quick to read
_TEXT_TYPES = {"LO", "LT", "PN", "SH", "ST", "UC", "US", "UT"}
_HIDDEN = "***"


def attribute_keyword(text: str, flag: str) -> str:
    """The standard's keyword, from any letter case and with any spaces."""
    wanted = re.sub(r"[\s_]", "", text).casefold()
    keyword = next((keyword for keyword in keyword_dict if keyword and keyword.casefold() == wanted), None)
    if keyword is None:
        cause = f"{text!r} is not a DICOM attribute{suggestion(text, keyword_dict)}"
        raise UsageError(flag, cause, "Give a keyword of the standard, such as StructureSetLabel")
    tag = keyword_dict[keyword]
    if tag >> 16 == _PATIENT_GROUP and keyword not in _HARMLESS:
        raise UsageError(flag, f"{keyword} could identify a patient, so it is never used", "Choose another attribute")
    if dictionary_VR(tag) not in _CODE_TYPES | _TEXT_TYPES:
        raise UsageError(flag, f"{keyword} holds no text", "Choose another attribute, such as StructureSetLabel")
    return keyword


def is_date(keyword: str) -> bool:
    return dictionary_VR(keyword) in ("DA", "DT")


@dataclass(frozen=True)
class Condition:
    """ATTRIBUTE=PATTERN, or ATTRIBUTE!=PATTERN."""

    keyword: str
    pattern: str
    is_negated: bool

    @classmethod
    def parse(cls, text: str, flag: str) -> "Condition":
        name, equals, pattern = text.partition("=")
        if not equals:
            raise UsageError(flag, "it has no equals sign", "Write ATTRIBUTE=VALUE, as in ApprovalStatus=APPROVED")
        # Only * and ? are wildcards: labels often hold brackets.
        return cls(attribute_keyword(name.removesuffix("!"), flag), pattern.replace("[", "[[]"), name.endswith("!"))


@dataclass(frozen=True)
class Attributes:
    """The text at the top level of one header, by keyword. An absent attribute is empty."""

    _values: dict[str, str] = field(repr=False)

    def meets(self, condition: Condition) -> bool:
        value = spelling(self._values.get(condition.keyword, ""))
        return fnmatchcase(value, spelling(condition.pattern)) != condition.is_negated

    def shown(self, keyword: str) -> str:
        """For output. People type a patient's name, birth date or ID into labels and descriptions too."""
        value = self._without_identity(self._values.get(keyword, ""))
        patient_id = self._values.get(PATIENT_ID, "")
        if len(patient_id) < 3:  # it would be found by chance
            return value
        return re.sub(rf"(?<![^\W_]){re.escape(patient_id)}(?![^\W_])", _HIDDEN, value, flags=re.IGNORECASE)

    def whole(self, keyword: str, *, with_patient_id: bool = False) -> str | None:
        """For a name or a group, which a hidden part could join with another. None if it cannot be shown whole."""
        value = self._values.get(keyword, "")
        shown = self._without_identity(value) if with_patient_id else self.shown(keyword)
        return value if shown == value else None

    def _without_identity(self, value: str) -> str:
        for pattern in (*self._name_patterns(), *self._birth_date_patterns()):
            value = re.sub(pattern, _HIDDEN, value, flags=re.IGNORECASE)
        return value

    def _name_patterns(self) -> list[str]:
        patient_id = self._values.get(PATIENT_ID, "")
        names = [name.strip() for keyword in _NAMES for name in re.split(r"[\^=\\]", self._values.get(keyword, ""))]
        # Anonymisers write one code, such as HN-017, as both the ID and the name.
        names = [name for name in names if not (name == patient_id and re.search(r"[0-9]", name))]
        words = sorted(set(re.findall(r"[^\W\d_]{2,}", " ".join(names))), key=lambda word: (-len(word), word))
        # A short name, such as Li, is also a part of many other words.
        return [word if len(word) > 3 or not word.isascii() else rf"(?<![a-z]){word}(?![a-z])" for word in words]

    def _birth_date_patterns(self) -> list[str]:
        digits = re.sub(r"[^0-9]", "", self._values.get("PatientBirthDate", ""))
        if len(digits) != 8:
            return []
        year, month, day = digits[:4], digits[4:6], digits[6:]
        orders = [(year, month, day), (day, month, year), (month, day, year)]
        orders += [(year[2:], month, day), (day, month, year[2:])]  # national ID numbers begin like this
        return [("" if year in order else "(?<![0-9])") + "[-./ ]?".join(order) for order in orders]


@quietly()
def read_attributes(path: Path) -> Attributes:
    header = read_header(path)
    keywords = filter(None, map(keyword_for_tag, list(header.dataset.keys())))
    types = {keyword: dictionary_VR(keyword_dict[keyword]) for keyword in keywords}
    codes = {keyword: header.code(keyword) for keyword, kind in types.items() if kind in _CODE_TYPES}
    return Attributes(codes | {keyword: header.text(keyword) for keyword, kind in types.items() if kind in _TEXT_TYPES})
