"""Groups of cases from their DICOM headers: `--group-by ref:ATTRIBUTE` or `pred:ATTRIBUTE`, perhaps with `:month`."""

from collections.abc import Mapping

from segeval.dataset.by_header import attributes_of
from segeval.dataset.folders import one_search
from segeval.errors import UsageError
from segeval.io.dicom.attributes import attribute_keyword, is_date
from segeval.io.source import Source

_PERIODS = ("year", "quarter", "month")


@one_search()
def header_groups(column: str, sources: Mapping[str, Mapping[str, Source]]) -> dict[str, str]:
    """Each case's group. `sources` are by case and role. A case without such a mask is in the empty group."""
    role, name, period = (*column.split(":", 2), "")[:3]
    keyword = attribute_keyword(name, "--group-by")
    if period and (period not in _PERIODS or not is_date(keyword)):
        remedy = "Only a date takes :year, :quarter or :month, as in ref:StructureSetDate:month"
        raise UsageError("--group-by", f"{column} is not valid", remedy)
    groups = dict.fromkeys(sources, "")
    for case, masks in sources.items():
        if role in masks:
            value = attributes_of(masks[role], "--group-by").whole(keyword)
            if value is None:
                cause = f"its {keyword} holds the patient's name, birth date or ID"
                raise UsageError(masks[role].path, cause, "Give --group-by another attribute")
            groups[case] = _period(value, period) if period else value
    return groups


def _period(date: str, period: str) -> str:
    digits = date.replace(".", "").replace("-", "")
    if len(digits) < 6 or not digits[:6].isdecimal():
        return ""
    year, month = digits[:4], digits[4:6]
    return {"year": year, "quarter": f"{year}-Q{(int(month) + 2) // 3}", "month": f"{year}-{month}"}[period]
