"""review.csv: the cases and lesions that stand out from their label's, with the reasons in words."""

from collections.abc import Iterator
from itertools import compress, groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from segeval.masks.grid import Floats
from segeval.output.numbers import number
from segeval.stats.resampling import quantiles
from segeval.stats.table import Table, from_rows

FEWEST_TO_JUDGE = 5
_MAD_TO_SD = 1.4826
_ABSENT_SCORE = 10.0  # for a label that only one case of very many lacks, or has
_RARE_SHARE = 0.2


class Trait(NamedTuple):
    column: str
    low: str | None  # the words for a low value; None if that is no cause for a review
    high: str
    unit: str
    least_sd: float  # a spread below this is chance, and would make outliers of trifles
    is_ratio: bool = True  # judged on a log scale


_CASE_TRAITS = (
    Trait("volume_ml", "small volume", "large volume", "mL", 0.1),
    Trait("lesions", "few lesions", "many lesions", "", 0.4),
)
_VOXEL_SIZE = Trait("voxel_ml", "small voxels (check the header)", "large voxels (check the header)", "mL", 0.6)
_LESION_TRAITS = (
    Trait("volume_ml", "small lesion", "large lesion", "mL", 0.3),
    Trait("elongation", None, "elongated", "times as long as wide", 0.25),
    Trait("flatness", None, "flat", "times as wide as thick", 0.25),
    Trait("off_centre_mm", "near the image's centre", "far from the image's centre", "mm", 10, is_ratio=False),
)
_Key = tuple[str, str | None, int | None]  # case, label and lesion
_Finding = tuple[int, float, str]  # the row, the score and the reason


def review_table(volumes: Table, lesions: Table, least_score: float) -> Table:
    """A row's score is that of its strongest reason."""
    reasons: dict[_Key, list[tuple[float, str]]] = {}

    def add(table: Table, findings: Iterator[_Finding], *, whole_case: bool = False) -> None:
        for row, score, reason in findings:
            lesion = table["lesion"][row] if "lesion" in table else None
            if score >= least_score:
                key = (table["case"][row], None if whole_case else table["label"][row], lesion)
                reasons.setdefault(key, []).append((score, reason))

    by_label = {
        label: [row for row in rows if volumes["status"][row] == "ok"]
        for label, rows in _rows_by_label(volumes).items()
    }
    add(volumes, _outliers(volumes, next(iter(by_label.values()), []), _VOXEL_SIZE, least_score), whole_case=True)
    for rows in by_label.values():
        present = [row for row in rows if volumes["voxels"][row]]
        add(volumes, _rare_presence(rows, present, several_labels=len(by_label) > 1))
        for trait in _CASE_TRAITS:
            add(volumes, _outliers(volumes, present, _in_units(trait, volumes), least_score))
    for rows in _rows_by_label(lesions).values():
        for trait in _LESION_TRAITS:
            add(lesions, _outliers(lesions, rows, _in_units(trait, lesions), least_score))
    ranked = sorted(reasons.items(), key=lambda it: (-round(max(it[1])[0], 6), it[0][0], it[0][1] or "", it[0][2] or 0))
    review = (
        {"rank": rank, "case": case, "label": label, "lesion": lesion, "score": round(max(found)[0], 2)}
        | {"reason": "; ".join(reason for _, reason in sorted(found, reverse=True))}
        for rank, ((case, label, lesion), found) in enumerate(ranked, 1)
    )
    return from_rows(("rank", "case", "label", "lesion", "score", "reason"), review)


def _rows_by_label(table: Table) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    first = 0
    for label, alike in groupby(table["label"]):
        last = first + len(list(alike))
        rows.setdefault(label, []).extend(range(first, last))
        first = last
    return rows


def _in_units(trait: Trait, table: Table) -> Trait:
    """Pictures without a pixel size are judged by their pixels."""
    is_unsized = trait.column == "volume_ml" and all(value is None for value in table["volume_ml"])
    return trait._replace(column="voxels", unit="pixels") if is_unsized else trait


def _outliers(table: Table, rows: list[int], trait: Trait, least_score: float) -> Iterator[_Finding]:
    values = np.array(itemgetter(*rows)(table[trait.column]) if len(rows) >= FEWEST_TO_JUDGE else (), np.float64)
    if (is_undefined := np.isnan(values)).any():
        rows, values = list(compress(rows, ~is_undefined)), values[~is_undefined]
    if len(rows) < FEWEST_TO_JUDGE:
        return
    scaled = np.log(values) if trait.is_ratio else values
    offsets = scaled - _median(scaled)
    scores = offsets / max(_MAD_TO_SD * _median(np.abs(offsets)), trait.least_sd)
    usual = _median(values)
    if "lesion" in table and trait.column in ("volume_ml", "voxels"):
        # An organ dwarfs the specks around it in case after case. One that is too large stands out as a case.
        large = {table["case"][rows[place]] for place in (scores >= least_score).nonzero()[0].tolist()}
        if 2 * len(large) > max(len({table["case"][row] for row in rows}), 2):
            scores = scores.clip(max=0)
    for place in (np.abs(scores) >= least_score).nonzero()[0].tolist():
        if words := trait.high if scores[place] > 0 else trait.low:
            value, median = map(_shown, (float(values[place]), usual))
            measure = f"{value} {trait.unit}".rstrip()
            yield rows[place], abs(float(scores[place])), f"{words}: {measure}, against a median of {median}"


def _shown(value: float) -> str:
    """A speck's volume is not rounded to nothing."""
    if value < 0.01:
        return np.format_float_positional(value, precision=2, fractional=False, trim="-")
    return number(value, "mL") if value % 1 else f"{value:.0f}"


def _median(values: Floats) -> float:
    return float(quantiles(np.sort(values), (0.5,))[0])


def _rare_presence(rows: list[int], present: list[int], *, several_labels: bool) -> Iterator[_Finding]:
    """A label that nearly every case has, where it is absent. Among several labels, also the reverse."""
    if len(rows) < FEWEST_TO_JUDGE:
        return
    absent = sorted(set(rows) - set(present))
    odd = [(absent, f"absent, though {len(present):,} of {len(rows):,} cases have this label")]
    if several_labels:
        odd.append((present, f"present, though {len(absent):,} of {len(rows):,} cases lack this label"))
    for few, reason in odd:
        if len(few) <= _RARE_SHARE * len(rows):
            # From the top score down to half of it, where a fifth of the cases are like this.
            score = _ABSENT_SCORE / (1 + (len(few) / len(rows) / _RARE_SHARE) ** 0.5)
            yield from ((row, score, reason) for row in few)
