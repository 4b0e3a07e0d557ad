"""--sweep: the scores that each threshold and each --remove-below-ml would give."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from segeval.core.mask import Mask
from segeval.labels.spec import Label
from segeval.metrics.aligned import AlignedCase
from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import Value
from segeval.options.settings import Settings
from segeval.pipeline.loading import measuring_grid
from segeval.pipeline.postprocessing import MaskLesions, check_has_volume, size_rules
from segeval.pipeline.scoring import score_pair
from segeval.results.records import CaseRecord, SweepPoint
from segeval.stats.cohort import Cohort
from segeval.stats.images import Images, label_images
from segeval.stats.intervals import subject_means
from segeval.stats.thresholds import holds_probabilities
from segeval.table import Table

THRESHOLDS = tuple(step / 10 for step in range(1, 10))
SIZES_ML = (0.0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0)
_COLUMNS = ("label", "threshold", "remove_below_ml", "dice", "lesion_f1", "n", "clean", "clean_n")


def add_sweep(record: CaseRecord, case: AlignedCase, settings: Settings) -> None:
    """Give each of the record's labels its points."""
    check_has_volume("--sweep", case.grid)
    labels = [(label, record.labels.get(label.name)) for label in case.labels]
    labels += [(Label("", (), ()), record.absent)]
    labels += [(Label("", tuple(case.ref_names), tuple(case.pred.structures)), record.joined)]
    scored = [(label, scores.details) for label, scores in labels if scores]
    measured = settings.with_flat(metrics=("dice", "lesion_f1"))
    swept = copy(case)

    def score(label: Label) -> dict[str, Value]:
        return score_pair(MaskPair(swept.select(label), measured), measured)

    unpredicted = {place: score(label) for place, (label, _) in enumerate(scored) if not label.pred}  # never change
    values = []
    for threshold, size_ml, mask in _predictions(case, settings):
        if mask is not None:
            swept.masks = {**case.masks, "pred": mask}
            values = [unpredicted.get(place) or score(label) for place, (label, _) in enumerate(scored)]
        for (_, details), own in zip(scored, values, strict=True):
            point = SweepPoint(threshold, size_ml, own["dice"], own["lesion_f1"], own["clean"])
            details.sweep = [*(details.sweep or ()), point]


def _predictions(case: AlignedCase, settings: Settings) -> Iterator[tuple[float | None, float, Mask | None]]:
    """The mask for each threshold and size, or None if it is the one before."""
    given = settings.reading.threshold
    others = THRESHOLDS if settings.has_maps else ()
    for threshold in sorted({given, *others}, key=lambda value: -np.inf if value is None else value):
        mask = case.pred
        if threshold != given and threshold is not None:
            regions = {name: graded.above(threshold) for name, graded in mask.probability_maps.items()}
            mask = replace(mask, structures=mask.structures | regions, threshold=threshold)
        if case.alignment.kind != "resampled":  # only resampling needs them, and each deletion would copy them
            mask = replace(mask, probability_maps={})
        lesions, deleted_before = MaskLesions(mask, settings, measuring_grid(mask, settings, lambda: case.grid)), -1
        for size_ml in SIZES_ML:
            rules = size_rules(size_ml)
            deleted = sum(int(np.count_nonzero(numbers)) for numbers in lesions.choose(rules).values())
            yield threshold, size_ml, None if deleted == deleted_before else lesions.apply(rules)[0]
            deleted_before = deleted


def sweep_table(cohort: Cohort, subjects: Mapping[str, str] | None) -> Table:
    """Each value is the mean that summary.csv would have."""
    rows = []
    for label in cohort.labels:
        images = label_images(cohort, label, subjects, seed=0)
        points = next((details.sweep for details in images.details if details.sweep), [])
        lesioned, free = images.lesioned, images.lesion_free
        are_probabilities = holds_probabilities(images)
        for place, point in enumerate(points):
            if are_probabilities or point.threshold == cohort.settings.reading.threshold:
                lesioned_cells = (_mean(lesioned, place, name) for name in ("dice", "lesion_f1"))
                cells = (*lesioned_cells, lesioned.n(lesioned["lesioned"]), _mean(free, place, "clean"))
                row = (label, point.threshold, point.remove_below_ml, *cells, free.n(free["lesioned"]))
                rows.append(dict(zip(_COLUMNS, row, strict=True)))
    return Table.from_rows(_COLUMNS, rows)


def _mean(images: Images, place: int, name: str) -> float | None:
    # A lesion-free image under --missing worst has no points, and is never clean.
    values = [getattr(details.sweep[place], name) if details.sweep else 0 for details in images.details]
    means = subject_means(np.array([values], np.float64), images.subjects) if values else np.empty(0)
    defined = means[~np.isnan(means)]
    return float(defined.mean()) if len(defined) else None
