"""One label's images as arrays, from which every table is made."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segeval.core.grid import Floats
from segeval.metrics.registry import Metric
from segeval.results.records import LabelDetails
from segeval.stats.cohort import Cohort, Row, picked
from segeval.stats.estimates import IntervalMethod
from segeval.stats.intervals import Subjects, subject_means, subject_numbers

Flags = NDArray[np.bool_]

_OUTCOMES = ("lesioned", "clean", "missed")
_DETAILS = ("predicted", "ref_ml", "pred_ml", "highest")


@dataclass(frozen=True, eq=False)
class Images:
    """`images["dice"]` has a value for each image, NaN where it is undefined."""

    label: str
    rows: list[Row]  # none in `plain_images`
    places: dict[str, int]  # each name's row in `values`
    values: Floats
    subjects: Subjects  # None if each image stands alone
    counts_subjects: bool  # with --subject, n and the spread are of the subjects' averages
    has_lesions: bool  # whether lesions were scored
    method: IntervalMethod

    @property
    def seed(self) -> int:
        return self.method.seed

    def __len__(self) -> int:
        return int(self.values.shape[1])

    def __getitem__(self, name: str) -> Floats:
        return self.values[self.places[name]] if name in self.places else np.full(len(self), np.nan)

    def samples(self, names: Sequence[str]) -> Floats:
        return self.values[[self.places[name] for name in names]]

    def where(self, kept: Flags) -> "Images":
        subjects = None if self.subjects is None else self.subjects[kept]
        rows = list(compress(self.rows, kept.tolist()))
        return replace(self, rows=rows, values=self.values[:, kept], subjects=subjects)

    @cached_property
    def lesioned(self) -> "Images":
        return self.where(self["lesioned"] == 1)

    @cached_property
    def lesion_free(self) -> "Images":
        return self.where(self["lesioned"] == 0)

    @property
    def details(self) -> list[LabelDetails]:
        return [row.scores.details for row in self.rows]

    @property
    def independent_units(self) -> int:
        """How many things are independent: subjects, or else images."""
        return len(self) if self.subjects is None else int(np.count_nonzero(np.bincount(self.subjects)))

    def counted(self, samples: Floats) -> Floats:
        """The values that n counts: the images' own, or the subjects' averages."""
        return subject_means(samples, self.subjects) if self.counts_subjects else samples

    def n(self, values: Floats) -> int:
        return int(np.count_nonzero(~np.isnan(self.counted(values))))

    @cached_property
    def lesion_subjects(self) -> NDArray[np.intp]:
        """For each row of lesions.csv, its subject or else its image: one image's lesions are not independent."""
        counts = [len(row.scores.lesions.get("outcome", ())) for row in self.rows]
        return (np.arange(len(self)) if self.subjects is None else self.subjects).repeat(np.array(counts, np.intp))

    def lesion_column(self, name: str) -> list[Any]:
        cells: list[Any] = []
        for table in self._lesion_tables:
            cells += table.get(name) or [None] * len(table["outcome"])
        return cells

    @cached_property
    def _lesion_tables(self) -> list[dict[str, list[Any]]]:
        return [row.scores.lesions for row in self.rows if row.scores.lesions]


def label_images(
    cohort: Cohort, label: str, subject_of_case: Mapping[str, str] | None, seed: int, interval: str = "auto"
) -> Images:
    rows = cohort.rows_of_label(label)
    names = [*_OUTCOMES, *(metric.name for metric in cohort.metrics)]
    is_missing = np.array([row.status == "missing" for row in rows], bool)
    values = np.vstack(
        (
            _array(picked((row.scores.values for row in rows), names), len(rows), len(names)),
            _array(map(attrgetter(*_DETAILS), (row.scores.details for row in rows)), len(rows), len(_DETAILS)),
            is_missing,
            is_missing & (cohort.settings.missing == "worst"),
        )
    )
    subjects = None
    if subject_of_case is not None:
        subjects = subject_numbers(subject_of_case[row.record.case] for row in rows)
    elif cohort.settings.slices:
        subjects = subject_numbers(row.record.case for row in rows)
    places = {name: place for place, name in enumerate((*names, *_DETAILS, "missing", "withheld"))}
    has_lesions = any(metric.family == "lesion" for metric in cohort.metrics)
    return Images(
        label, rows, places, values, subjects, subject_of_case is not None, has_lesions, IntervalMethod(interval, seed)
    )


def plain_images(
    label: str,
    scores: Sequence[Mapping[str, Any]],
    metrics: Sequence[Metric],
    subjects: Subjects,
    method: IntervalMethod,
) -> Images:
    """From each image's values alone, which is enough for a summary. No mask is missing, and no lesion is listed."""
    names = [*_OUTCOMES, *(metric.name for metric in metrics)]
    values = np.vstack((_array(picked(scores, names), len(scores), len(names)), np.zeros(len(scores))))
    places = {name: place for place, name in enumerate((*names, "missing"))}
    return Images(label, [], places, values, subjects, subjects is not None, False, method)


def _array(cells_by_image: Iterable[Iterable[Any]], images: int, names: int) -> Floats:
    """A row for each name, and a column for each image."""
    cells = np.fromiter(chain.from_iterable(cells_by_image), np.float64, images * names)
    return np.ascontiguousarray(cells.reshape(images, names).T)
