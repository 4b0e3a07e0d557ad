"""The methods' values for each image. Every test and every ranking is made from these."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from segeval.commands.compare.measures import Measure
from segeval.core.grid import Floats
from segeval.stats.images import Flags
from segeval.stats.intervals import Subjects, subject_means, subject_numbers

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
