"""The methods' values for each image, from their runs' records. Every test and every ranking is made from these."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from segeval.commands.compare.comparable import shared_labels
from segeval.commands.compare.measures import AUROC, PROTOCOL, Measure
from segeval.commands.compare.methods import Method, MethodRun, all_runs
from segeval.core.grid import Floats
from segeval.metrics.probabilities import placements
from segeval.metrics.protocols import Values, protocol_named
from segeval.stats.cohort import Row
from segeval.stats.images import Flags, Images, label_images
from segeval.stats.intervals import Subjects, subject_means, subject_numbers
from segeval.stats.protocol import protocol_scores
from segeval.stats.thresholds import image_scores
from segeval.table import Table

AVERAGE = "average"
ImageKey = tuple[str, int | None]  # the case and, with --slices, the slice
ByMethod = dict[str, Floats]  # each has a row for each run


@dataclass(frozen=True, eq=False)
class Sample:
    """One measure of one label, for every method. A unit is a subject, or else an image."""

    label: str
    measure: Measure
    images: list[ImageKey]
    subject_of_case: Mapping[str, str] | None  # from --subject
    values: ByMethod  # a column for each image, NaN where there is no value
    penalties: ByMethod  # 1 where the image was given the worst result, else 0. A proportion in an average
    is_pooled: bool = False  # the statistic belongs to the cohort, and `values` are its jackknife pseudo-values
    is_average: bool = False  # over the labels
    empty_methods: frozenset[str] = frozenset()  # having no false alarm is no merit of these: they rank last

    @cached_property
    def subjects(self) -> Subjects:
        if self.subject_of_case is not None:
            return subject_numbers(self.subject_of_case[case] for case, _ in self.images)
        is_sliced = any(index is not None for _, index in self.images)
        return subject_numbers(case for case, _ in self.images) if is_sliced else None

    def by_unit(self, by_image: Floats) -> Floats:
        return subject_means(by_image, self.subjects)

    def counted(self, by_image: Floats) -> Floats:
        """The values that n counts: the subjects' with --subject, and else the images', even if those are slices."""
        return by_image if self.subject_of_case is None else self.by_unit(by_image)

    @cached_property
    def merits(self) -> ByMethod:
        """The values, turned so that higher is better. Use these to rank and to test.

        Where a measure has no worst value, one penalty outweighs all measured values together. So a miss or a
        withheld prediction never gains. A merit is NaN only where the metric is undefined.
        """
        sign = self.measure.sign or 1
        if self.measure.worst is not None or not any(penalties.any() for penalties in self.penalties.values()):
            return {name: sign * values for name, values in self.values.items()}
        values, shares = (np.concatenate(list(part.values())) for part in (self.values, self.penalties))
        weight = (2 * np.abs(np.nan_to_num(values)).max() + 1) * values.size / shares[shares > 0].min()
        if self.subjects is not None:  # a subject's other images dilute it
            weight *= np.bincount(self.subjects).max()
        return {
            name: np.where(self.penalties[name] > 0, np.nan_to_num(sign * own) * (self.penalties[name] < 1), sign * own)
            - weight * self.penalties[name]
            for name, own in self.values.items()
        }

    def is_even(self, names: Collection[str]) -> bool:
        """Whether the measure is defined on the same images in all runs of these methods."""
        undefined = np.isnan(np.concatenate([self.merits[name] for name in names]))
        return bool((undefined == undefined[0]).all())

    def has_statistic(self, name: str) -> bool:
        """A mean is unknown if a withheld prediction could have had any value."""
        return self.measure.worst is not None or self.measure.statistic == "median" or not self.penalties[name].any()

    def penalty_count(self, name: str) -> int:
        """Over all of a method's runs."""
        return int(np.count_nonzero(self.penalties[name]))


def with_penalties(sample: Sample, is_worst: Mapping[str, Flags]) -> Sample:
    """Give these images the worst result, wherever any run has a value."""
    values = np.concatenate(list(sample.values.values()))
    is_defined = ~np.isnan(values).all(axis=0)
    flags = {name: is_worst[name] & is_defined for name in sample.values}
    if not any(own.any() for own in flags.values()):
        return sample
    worst: Floats | float = np.nan if sample.measure.worst is None else sample.measure.worst
    if sample.measure.statistic == "median":  # --miss-distance, or a small image, may give less than was measured
        measured = values[~np.concatenate(list(flags.values()))]
        worst = np.fmax(np.fmax.reduce(values), np.fmax.reduce(measured, initial=0))
    return replace(
        sample,
        values={name: np.where(flags[name], worst, own) for name, own in sample.values.items()},
        penalties={name: own.astype(np.float64) for name, own in flags.items()},
    )


def as_pooled(sample: Sample, statistics: ByMethod, influences: ByMethod) -> Sample:
    """From each run's statistic and each image's part of its error: values whose mean over units is the statistic."""
    count = len(sample.images)
    subjects = np.arange(count) if sample.subjects is None else sample.subjects
    sizes = np.bincount(subjects)
    values = {
        name: statistics[name][:, None] + (own - own.mean(axis=1, keepdims=True)) * sizes[subjects] * len(sizes)
        for name, own in influences.items()
    }
    return replace(sample, values=values, is_pooled=True)


def label_averages(samples: Sequence[Sample]) -> Iterator[Sample]:
    """For each measure of several labels: each image's mean over the labels that it has in that group."""
    labels = {sample.label for sample in samples}
    name = AVERAGE
    while name in labels:
        name += " of labels"
    by_measure = defaultdict(list)
    for sample in samples:
        by_measure[sample.measure].append(sample)
    if len(labels) > 1:
        yield from (_average(parts, name) for parts in by_measure.values())


def _average(parts: Sequence[Sample], label: str) -> Sample:
    keys = [key for part in parts for key in part.images]
    places = {key: place for place, key in enumerate(sorted(set(keys), key=lambda key: (key[0], key[1] or 0)))}
    image_numbers = np.array([places[key] for key in keys], np.intp)
    names = list(parts[0].values)
    values = {name: np.hstack([part.values[name] for part in parts]) for name in names}
    is_defined = ~np.isnan(np.concatenate(list(values.values()))).all(axis=0)
    means, shares = {}, {}
    for name in names:
        penalties = np.hstack([part.penalties[name] for part in parts])
        # An image has no average if it lacks a label's value that another run has: the other labels would flatter it.
        lacks = subject_means((np.isnan(values[name]) & is_defined).astype(np.float64), image_numbers) > 0
        means[name] = np.where(lacks, np.nan, subject_means(values[name], image_numbers))
        shares[name] = subject_means(penalties, image_numbers)
    is_pooled = any(part.is_pooled for part in parts)
    empty = frozenset.intersection(*(part.empty_methods for part in parts))
    return Sample(
        label, parts[0].measure, list(places), parts[0].subject_of_case, means, shares, is_pooled, True, empty
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class AreaSample(Sample):
    """AUROC, with what DeLong's test needs."""

    lesioned: Flags
    placements: ByMethod


class TestSet:
    """Methods that were scored on the same references."""

    def __init__(self, methods: Sequence[Method], subject_of_case: Mapping[str, str] | None) -> None:
        self.methods, self.runs, self.subject_of_case = methods, all_runs(methods), subject_of_case
        self.spellings, self.unshared_labels = shared_labels(self.runs)

    @cached_property
    def images(self) -> dict[str, list[Images]]:
        """By label, as the first run spells it: the images of each of `runs`, which are in the same order."""
        return {
            spellings[0]: [
                label_images(run.cohort, spelling, self.subject_of_case, seed=0)
                for run, spelling in zip(self.runs, spellings, strict=True)
            ]
            for spellings in self.spellings
        }

    @cached_property
    def empty_methods(self) -> dict[str, frozenset[str]]:
        """For each label with lesioned images: the methods that predict it in none of them."""
        by_label = {}
        for label, scored in self.images.items():
            if scored[0].lesioned:
                predicted = self.by_method([run.lesioned["predicted"] == 1 for run in scored])
                by_label[label] = frozenset(name for name, own in predicted.items() if not own.any())
        return by_label

    @cached_property
    def protocol_values(self) -> dict[str, list[dict[str, Values]]]:
        """By the protocol's label: for each of `runs`, its values by case."""
        if (name := self.runs[0].cohort.settings.metrics.protocol) is None:
            return {}
        by_label: dict[str, list[dict[str, Values]]] = {}
        for place, run in enumerate(self.runs):
            shared_name = {spellings[place]: spellings[0] for spellings in self.spellings}
            cases = {row.record.case for row in run.cohort.rows}
            records = [record for record in run.cohort.records if record.case in cases]
            for case, labels in protocol_scores(protocol_named(name), records, run.cohort).items():
                for label, values in labels.items():
                    by_label.setdefault(shared_name.get(label, label), [{} for _ in self.runs])[place][case] = values
        return {label: runs for label, runs in by_label.items() if all(own.keys() == runs[0].keys() for own in runs)}

    def samples(self, measures: Sequence[Measure], cases: Collection[str] | None = None) -> list[Sample]:
        """Of all cases, or only these. The averages over labels come first. A group without images has no sample."""
        standard: list[Sample] = []
        for label, scored in self.images.items():
            kept = np.array([cases is None or row.record.case in cases for row in scored[0].rows], bool)
            standard += self._label_samples(label, [images.where(kept) for images in scored], measures)
        official = [
            sample for label in self.protocol_values for sample in self._protocol_samples(label, measures, cases)
        ]
        return [*label_averages(official), *label_averages(standard), *official, *standard]

    def by_method(self, by_run: Sequence[Any]) -> dict[str, Any]:
        """From an item for each of `runs`, an array for each method. An item may be None for a whole method."""
        items = iter(by_run)
        parts = {method.name: [next(items) for _ in method.runs] for method in self.methods}
        return {name: np.array(own) for name, own in parts.items() if all(item is not None for item in own)}

    def _label_samples(self, label: str, scored: list[Images], measures: Sequence[Measure]) -> Iterator[Sample]:
        for group, parts in (
            ("lesioned", [images.lesioned for images in scored]),
            ("lesion_free", [images.lesion_free for images in scored]),
        ):
            if not parts[0]:
                continue
            keys = [(row.record.case, row.slice) for row in parts[0].rows]
            runs = zip(self.runs, parts, strict=True)
            withheld = self.by_method([[is_withheld(run, row) for row in part.rows] for run, part in runs])
            empty = self.by_method([part["predicted"] == 0 for part in parts])
            none = {name: np.zeros(own.shape) for name, own in withheld.items()}
            for measure in measures:
                if measure.group == group:
                    values = self.by_method([_column(part, measure) for part in parts])
                    sample = Sample(label, measure, keys, self.subject_of_case, values, none)
                    sample = replace(sample, empty_methods=self.empty_methods.get(label, frozenset()))
                    is_distance = measure.statistic == "median"
                    yield with_penalties(sample, {name: withheld[name] | empty[name] & is_distance for name in none})
        if AUROC in measures and scored[0].lesioned and scored[0].lesion_free:
            yield self._area_sample(label, scored)

    def _area_sample(self, label: str, scored: list[Images]) -> Sample:
        lesioned, keys = scored[0]["lesioned"] == 1, [(row.record.case, row.slice) for row in scored[0].rows]
        runs = zip(self.runs, scored, strict=True)
        shares = self.by_method(
            [placements(lesioned, image_scores(own)) if run.has_maps else None for run, own in runs]
        )
        none = {name: np.zeros(own.shape) for name, own in shares.items()}
        areas = {name: own[:, lesioned].mean(axis=1) for name, own in shares.items()}
        class_sizes = np.where(lesioned, lesioned.sum(), (~lesioned).sum())
        sample = AreaSample(
            label, AUROC, keys, self.subject_of_case, shares, none, lesioned=lesioned, placements=shares
        )
        return as_pooled(sample, areas, {name: (shares[name] - areas[name][:, None]) / class_sizes for name in areas})

    def _protocol_samples(
        self, label: str, measures: Sequence[Measure], cases: Collection[str] | None
    ) -> Iterator[Sample]:
        """Each one's statistic is the value in protocol_summary.csv."""
        by_run = self.protocol_values[label]
        if not (names := [case for case in by_run[0] if cases is None or case in cases]):
            return
        totals = protocol_named(self.runs[0].cohort.settings.metrics.protocol or "").totals
        # A protocol's own label may join several of the cohort's.
        rows = (
            [own.rows for own in self.images[label]] if label in self.images else [run.cohort.rows for run in self.runs]
        )
        runs = zip(self.runs, rows, strict=True)
        lost = [{row.record.case for row in own if is_withheld(run, row)} for run, own in runs]
        withheld = self.by_method([[case in own for case in names] for own in lost])
        none = {name: np.zeros(own.shape) for name, own in withheld.items()}
        for measure in measures:
            if not measure.metric.startswith(PROTOCOL):
                continue
            metric = measure.metric.removeprefix(PROTOCOL)
            sample = Sample(label, measure, [(case, None) for case in names], self.subject_of_case, none, none)
            if totals is not None:
                wholes, parts = zip(
                    *(_jackknife([own[case] for case in names], totals, metric) for own in by_run), strict=True
                )
                yield as_pooled(sample, self.by_method(wholes), self.by_method(parts))
                continue
            values = self.by_method([np.array([own[case].get(metric) for case in names], np.float64) for own in by_run])
            sample = with_penalties(replace(sample, values=values), withheld)
            # A score is undefined only where both masks are empty. Each method's mean then has its own cases.
            has_gaps = any(np.isnan(own).any() for own in sample.values.values())
            if measure.sign > 0 and has_gaps and (len(self.protocol_values) > 1 or not sample.is_even(values)):
                sample = _as_own_means(sample)
            yield sample

    def scores(self, measures: Sequence[Measure]) -> Table:
        """scores.csv: the values as `evaluate` gave them."""
        stored = {metric.name for metric in self.runs[0].cohort.metrics}
        names = [
            "lesioned",
            "clean",
            *dict.fromkeys(measure.metric for measure in measures if measure.metric in stored),
        ]
        has_runs = len(self.runs) > len(self.methods)
        official = [measure.metric for measure in measures if measure.metric.startswith(PROTOCOL)]
        rows: list[dict[str, Any]] = []
        for place, run in enumerate(self.runs):
            own: dict[tuple[str, str, int | None], dict[str, Any]] = {}
            for label, scored in self.images.items():
                for row in scored[place].rows:
                    own[label, row.record.case, row.slice] = {name: row.scores.values.get(name) for name in names}
            for label, by_run in self.protocol_values.items() if official else ():
                for case, values in by_run[place].items():
                    cells = {name: values.get(name.removeprefix(PROTOCOL)) for name in official}
                    own.setdefault((label, case, None), {}).update(cells)
            for (label, case, index), cells in own.items():
                rows.append(
                    cells | {"method": run.name, "run": run.number, "case": case, "slice": index, "label": label}
                )
        is_sliced = self.runs[0].cohort.settings.slices
        keys = ["method", *(["run"] if has_runs else []), "case", *(["slice"] if is_sliced else []), "label"]
        return Table.from_rows([*keys, *names, *official], rows)


def is_withheld(run: MethodRun, row: Row) -> bool:
    """Whether there is no usable prediction, and the image must get the worst result."""
    return row.status == "missing" and run.cohort.settings.missing == "worst"


def _jackknife(cases: list[Values], totals: Callable[[list[Values]], Values], metric: str) -> tuple[float, Floats]:
    """A statistic of the cohort, and each case's part of its error. NaN if one case decides whether it has a value."""
    without_each = np.array([totals(cases[:place] + cases[place + 1 :])[metric] for place in range(len(cases))], float)
    whole = totals(cases)[metric]
    return np.nan if whole is None else whole, -without_each * (len(cases) - 1) / len(cases)


def _as_own_means(sample: Sample) -> Sample:
    """Each run's mean over the images that define it in that run."""
    means, influences = {}, {}
    for name, values in sample.values.items():
        counts = np.count_nonzero(~np.isnan(values), axis=1)
        with np.errstate(invalid="ignore"):
            means[name] = np.nansum(values, axis=1) / counts
            influences[name] = np.nan_to_num(values - means[name][:, None]) / counts[:, None]
    return as_pooled(sample, means, influences)


def _column(images: Images, measure: Measure) -> Floats:
    if measure.name == "localised_sensitivity":
        return 1 - images["missed"]
    return images["predicted" if measure.name == "sensitivity" else measure.name]
