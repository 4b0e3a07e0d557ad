"""change.csv: predicted against reference change in volume, from each visit of a subject to the next."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from segeval.errors import UsageError, format_list
from segeval.labels.names import name_key, spelling
from segeval.metrics.registry import Kind
from segeval.options.settings import StatisticsOptions
from segeval.stats.agreement import icc, limits_of_agreement
from segeval.stats.estimates import IntervalMethod, mean_estimates, share_estimate
from segeval.stats.findings import Finding
from segeval.stats.images import Images
from segeval.stats.intervals import subject_numbers

COLUMNS = (
    *("label", "subject", "visit_from", "visit_to", "case_from", "case_to"),
    *("ref_from_ml", "ref_to_ml", "pred_from_ml", "pred_to_ml"),
    *("ref_change_ml", "pred_change_ml", "change_error_ml", "ref_change_pct", "pred_change_pct"),
)
_FIRST_VISITS = {"baseline", "bl", "pre", "preop", "before", "sesbaseline", "sesbl", "sespre"}
_NUMBERED = re.compile(
    r"(?P<before>[^0-9]*?)(?P<number>(?:(?<!\S)-)?[0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?)(?P<after>[^0-9]*)"
)
_YEAR_LAST = re.compile(r"(?:[0-9]{3,4}|[0-9]{1,2}\.)(?:19|20)[0-9]{2}")  # 31012024 and 01.2024 are no numbers
_SHORT_DATE = re.compile(r"(?!19|20)[0-9]{6}")  # 310124
# After these words a hyphen only joins, as in ses-2. After any other it may be a minus sign, as in D-14.
_COUNTER = re.compile(r"(ses-)?(ses|session|v|vis|visit|tp|time ?point|scan|study|exam|run|fu|follow.?up|cycle)[ _]*-")
_COUNTS_BACK = re.compile(r"(?<![a-z])(pre|before|prior|ago|earlier|minus|neg|screen)")
_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"))
_NO_CHANGE_ML = 1e-9


class Visit(NamedTuple):
    case: str
    name: str


def visits_by_subject(
    names: Mapping[str, str], subjects: Mapping[str, str], options: StatisticsOptions
) -> dict[str, list[Visit]]:
    """Each subject's visits in order of time, from each case's visit and subject. It never guesses an order."""
    path, column, order = options.subjects.metadata or "--metadata", options.visit, options.visit_order
    times = _times(sorted(set(names.values())), order)
    if unknown := sorted(set(names.values()) - times.keys()):
        cause = f"the order of the visits in its column {column} is not known: {format_list(unknown)}"
        if order is None and any(map(_may_be_negative, unknown)):
            cause += "; the hyphen may be a minus sign or only punctuation"
        remedy = "List all visits with --visit-order FIRST,SECOND. Or use numbers (-14) or dates (2024-01-31)"
        raise UsageError(path, cause, remedy)
    visits: dict[str, list[Visit]] = defaultdict(list)
    for case in sorted(names, key=lambda case: (subjects[case], times[names[case]], case)):
        earlier = visits[subjects[case]]
        if earlier and times[earlier[-1].name] == times[names[case]]:
            cause = f"{earlier[-1].case} and {case} are both visit {names[case]} of subject {subjects[case]}"
            raise UsageError(path, cause, "Give each scan of a subject its own visit")
        earlier.append(Visit(case, names[case]))
    return visits


def change_rows(images: Images, visits: Mapping[str, list[Visit]]) -> list[dict[str, Any]]:
    volumes_ml: dict[str, Any] = {}
    for row, volumes in zip(images.rows, images.samples(["ref_ml", "pred_ml"]).T, strict=True):
        volumes_ml[row.record.case] = volumes_ml.get(row.record.case, 0) + volumes  # slices add up to their scan
    rows = []
    for subject, planned in visits.items():
        for first, second in pairwise(visit for visit in planned if visit.case in volumes_ml):
            before, after = volumes_ml[first.case], volumes_ml[second.case]
            change = after - before
            change[np.abs(change) < _NO_CHANGE_ML] = 0
            percent = 100 * change / np.where(before > 0, before, np.nan)
            numbers = (before[0], after[0], before[1], after[1], *change, change[1] - change[0], *percent)
            names = (images.label, subject, first.name, second.name, first.case, second.case)
            cells = (*names, *(None if np.isnan(number) else float(number) for number in numbers))
            rows.append(dict(zip(COLUMNS, cells, strict=True)))
    return rows


def change_findings(rows: list[dict[str, Any]], method: IntervalMethod) -> Iterator[Finding]:
    """Over the pairs of visits at which the reference has a lesion at least once."""
    rows = [row for row in rows if row["change_error_ml"] is not None and (row["ref_from_ml"] or row["ref_to_ml"])]
    subjects = subject_numbers(row["subject"] for row in rows)
    ref, pred = (np.array([row[name] for row in rows], np.float64) for name in ("ref_change_ml", "pred_change_ml"))
    errors, subject_count = pred - ref, len(set(subjects.tolist()))
    bias, size = mean_estimates(np.array([errors, np.abs(errors)]), (Kind.SIGNED, Kind.AMOUNT), subjects, method)
    lower, upper = limits_of_agreement(errors, subjects, method)
    yield Finding("change_bias_ml", bias, subject_count)
    yield Finding("abs_change_error_ml", size, subject_count)
    yield Finding("change_loa_low_ml", lower, len(rows))
    yield Finding("change_loa_high_ml", upper, len(rows))
    yield Finding("change_icc", icc(np.array([ref, pred]).T, subjects, method), len(rows))
    yield Finding(
        "change_same_direction", share_estimate(np.sign(ref) == np.sign(pred), subjects, method), subject_count
    )


def _times(names: list[str], order: str | None) -> dict[str, float]:
    """A number to sort by, for the visits whose place is certain."""
    if order is not None:
        listed = [spelling(name) for name in order.split(",")]
        places = {name: place for place, name in enumerate(listed)}
        if len(places) < len(listed):
            raise UsageError("--visit-order", "it lists a visit twice", "List each visit once, from first to last")
        return {name: places[spelling(name)] for name in names if spelling(name) in places}
    firsts = [name for name in names if name_key(name) in _FIRST_VISITS]
    times = {firsts[0]: -np.inf} if len(firsts) == 1 else {}
    later = [name for name in names if name not in times]
    if any(_COUNTS_BACK.search(spelling(name)) or _may_be_negative(name) for name in later):
        return {}
    numbered = {name: match for name in later if (match := _NUMBERED.fullmatch(_with_hyphens(name)))}
    if times and any(float(match["number"]) < 0 for match in numbered.values()):
        return {}  # day -7 may lie before the baseline
    if len(later) == 1:
        return times | {later[0]: 0.0}
    if all(map(_YEAR_LAST.fullmatch, later)) or any(map(_SHORT_DATE.fullmatch, later)):
        return {}
    forms = {(match["before"].strip(), match["after"]) for match in numbered.values()}
    if len(numbered) == len(later) and len(forms) == 1:
        return times | {name: float(match["number"]) for name, match in numbered.items()}
    try:
        dates = {name: datetime.fromisoformat(name.replace("/", "-")).replace(tzinfo=None) for name in later}
    except ValueError:
        return {}
    return times | {name: (date - datetime.min).total_seconds() for name, date in dates.items()}


def _may_be_negative(name: str) -> bool:
    """Whether a hyphen before the visit's number can be read both as a minus sign and as punctuation."""
    match = _NUMBERED.fullmatch(_with_hyphens(name))
    before = match["before"].strip() if match else ""
    return before.endswith("-") and not _COUNTER.fullmatch(before)


def _with_hyphens(name: str) -> str:
    return spelling(name).translate(_DASHES)
