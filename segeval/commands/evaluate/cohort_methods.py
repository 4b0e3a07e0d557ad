"""A cohort's methods paragraph, and its checklist of good practice."""

from collections.abc import Iterator

import numpy as np

from segeval.commands.evaluate.cohort_tables import measured_metrics, sample_size
from segeval.errors import pluralize
from segeval.metrics.registry import CROP_MISS_DISTANCE_MM, Kind, in_words, metric_sentences
from segeval.reports.display import Check
from segeval.reports.methods import (
    MISSING_FATES,
    OWN_PLANES,
    bootstrap_words,
    in_plane_sentence,
    input_sentences,
    interval_sentences,
    is_released_bootstrap,
    version,
)
from segeval.reports.page import Results
from segeval.stats.cohort import Cohort
from segeval.stats.findings import error_grows_with_size
from segeval.stats.summary import GROUPS

_SIMILAR_SIZE_RATIO = 10


def methods_sentences(results: Results, cohort: Cohort) -> Iterator[str]:
    settings, cases = cohort.settings, pluralize(len(cohort.records), "case")
    if excluded := _excluded_count(cohort):
        cases = f"{len(cohort.records) - excluded:,} of {cases}"
    formats = {mask.format for record in cohort.records for mask in record.inputs.values()}
    yield f"Predicted masks were compared with the reference masks of {cases} using {version(results)}."
    yield "The cases came from [source and selection], and [were / were not] used to develop the method."
    yield "The reference masks were made by [who, with what experience, and how]."
    yield from input_sentences(results)
    for note in results.run.notes:
        if note.code == "other_trainer_masks":
            yield f"Predictions were nnU-Net's validation masks. Its other copies ({note.data['count']}) were ignored."
    if any(record.alignment == "contours" for record in cohort.records):
        yield OWN_PLANES
    on_voxels = (record for record in cohort.records if record.alignment not in ("contours", None))
    if any(mask.format == "dicom.rtstruct" for record in on_voxels for mask in record.inputs.values()):
        yield "Contours were filled with the voxels whose centres lay inside or on them."
    yield from _geometry(cohort)
    yield from _exclusions(cohort, len(results.run.unpaired_predictions))
    yield from _organs(cohort) if settings.organs else _groups(results)
    misses = [
        row.scores.values for row in cohort.rows if row.scores.values["lesioned"] and not row.scores.details.predicted
    ]
    has_crops = any(CROP_MISS_DISTANCE_MM in values.values() for values in misses)
    yield from metric_sentences(settings, measured_metrics(results), has_misses=bool(misses), has_crops=has_crops)
    if settings.slices or "picture" in formats:
        yield in_plane_sentence(settings)
    yield from _statistics(results, cohort)


def _excluded_count(cohort: Cohort) -> int:
    """The cases that have no row at all."""
    return len({row.record.case for row in cohort.skipped} - {row.record.case for row in cohort.rows})


def _missing_count(cohort: Cohort) -> int:
    return sum(record.status == "missing" for record in cohort.records)


def _resampled_count(cohort: Cohort) -> int:
    return sum(record.alignment == "resampled" for record in cohort.records)


def _geometry(cohort: Cohort) -> Iterator[str]:
    settings = cohort.settings
    if settings.geometry.ignore_geometry:
        yield "Voxels were compared by index on the reference's grid, without regard to the predictions' headers."
        return
    if resampled := _resampled_count(cohort):
        how = "by nearest neighbour" if settings.reading.threshold is None else "linearly, before thresholding"
        yield f"In {pluralize(resampled, 'case')}, the prediction was resampled onto the reference grid ({how})."
    else:
        yield "No prediction was resampled onto the reference grid."
    if any(cohort.cases["pred_outside_ml"]):
        fate = "counted as false positives" if settings.geometry.outside == "count" else "were left out"
        yield f"Predicted voxels beyond the reference's field of view {fate}."


def _exclusions(cohort: Cohort, unpaired: int) -> Iterator[str]:
    settings = cohort.settings
    if missing := _missing_count(cohort):
        fate = MISSING_FATES[settings.missing]
        yield f"{pluralize(missing, 'case')} had no usable prediction and {_was(missing)} {fate}."
    if settings.missing == "worst" and any(row.status == "missing" for row in cohort.rows):
        yield (
            "A missing prediction counted with the worst value of each score, also of precision. "
            "False-positive counts and absolute volume errors have no worst value, so its group had no mean of those."
        )
    if controls := sum(not record.has_reference for record in cohort.records):
        yield f"{pluralize(controls, 'case')} had no reference mask and {_was(controls)} taken as lesion-free."
    for role, noun, rule in (("ref", "reference", settings.missing_ref), ("pred", "prediction", settings.missing)):
        if rule != "refuse" and (lacking := cohort.lacking(role)):
            count = sum(map(len, lacking.values()))
            yield (
                f"In {pluralize(len(lacking), 'case')}, {pluralize(count, 'structure')} {_was(count)} absent from the "
                f"{noun} and {_was(count)} {MISSING_FATES[rule]}."
            )
    if unpaired:
        yield f"{pluralize(unpaired, 'prediction')} had no reference and {_was(unpaired)} excluded."
    elif not cohort.skipped:
        yield "No case was excluded."


def _was(count: int) -> str:
    return "was" if count == 1 else "were"


def _organs(cohort: Cohort) -> Iterator[str]:
    yield "Each organ was scored separately, in the cases whose reference had contours of it."
    for role, noun in (("ref", "references"), ("pred", "predictions")):
        if names := [name for name, own in cohort.one_sided.items() if own == role]:
            yield f"Structures that only the {noun} had were not scored ({', '.join(names)})."


def _groups(results: Results) -> Iterator[str]:
    image, (first, *others) = results.image, results.labels
    unit = f"{results.settings.slices} slice" if image == "slice" else "whole image"
    lesioned, free = ("" if others else f" (n = {group.sum():,})" for group in (first.lesioned, first.lesion_free))
    yield f"The unit of analysis was the {unit}{', for each label separately' if others else ''}."
    if not any(label.lesion_free.any() for label in results.labels):
        yield f"Every reference {image} held {'every label' if others else 'the label'}{lesioned}."
        return
    yield (
        f"Lesioned {image}s, whose reference holds the label{lesioned}, and lesion-free {image}s{free} were "
        "reported apart: overlap is undefined for the latter, which were scored by the proportion with nothing "
        "predicted."
    )


def _statistics(results: Results, cohort: Cohort) -> Iterator[str]:
    image, unit, labels = results.image, results.unit, results.labels
    statistics = {name for label in labels for name in label.statistics}
    with_interval = {name for label in labels for name, row in label.statistics.items() if row["ci_low"] is not None}
    is_auto, is_released = results.run.options.get("interval") == "auto", is_released_bootstrap(results)
    if any(metric.kind is Kind.DISTANCE and metric.name in measured_metrics(results) for metric in cohort.metrics):
        of_means = " of the means by subject" if unit == "subject" else ""
        yield f"Values are means, and distances are medians{of_means}."
    else:
        yield "Values are means."
    if "localised_sensitivity" in statistics and not results.settings.organs:
        yield f"Sensitivity was the proportion of lesioned {image}s in which the prediction overlapped the reference."
    if "loa_low_ml" in statistics:
        has_ratios = any(error_grows_with_size(label.statistics) for label in labels)
        within = "" if results.settings.organs else f" in lesioned {image}s"
        ratios = ", also as ratios since the error grew with size" if has_ratios else ""
        yield (
            f"Volume agreement{within} was described by ICC(A,1) and by Bland and Altman's 95% limits of agreement"
            f"{ratios}."
        )
    yield from interval_sentences(
        results,
        _kinds_with_intervals(results, cohort),
        with_shares=bool(with_interval & {"sensitivity", "specificity"}),
        with_icc="icc" in with_interval,
        largest_n=max(map(sample_size, labels)),
    )
    if unit != "image":
        counted = image if results.settings.organs else f"{image} or lesion"
        yield f"Counts, pooled rates and measures of agreement used each {counted}."
    if "auroc" in statistics:
        delong = "DeLong's interval" + ("" if unit == "image" else " in Obuchowski's form for clustered data")
        newcombe = "the outer limits of Newcombe's score interval and of "
        interval = delong if is_released else newcombe + delong
        yield f"AUROC ranked the {image}s by their highest predicted value, with {interval}."
    if "average_precision" in with_interval and is_auto:
        yield f"Average precision and FROC had intervals from {bootstrap_words(results)}."
    combined = ["predictive values"] if "ppv" in with_interval else []
    if any(low is not None for low in results.table("gaps").get("ci_low", ())):
        combined.append("differences between subgroups")
    if combined:
        yield f"The intervals of {in_words(combined)} came from those of their parts (Zou and Donner's MOVER)."
    if protocol := results.settings.metrics.protocol:
        yield f"The {protocol} protocol's own scores were computed separately, under its own rules."


def _kinds_with_intervals(results: Results, cohort: Cohort) -> set[Kind]:
    return {
        metric.kind
        for metric in cohort.metrics
        for label in results.labels
        for group in GROUPS
        if label.summary[metric.name].get(f"{group}{'_median' if metric.kind is Kind.DISTANCE else ''}_ci_low")
        is not None
        and (metric.name, group) != ("dice", "lesion_free")  # that is the proportion clean
    }


def checklist(results: Results, cohort: Cohort) -> list[Check]:
    metrics, labels, image = measured_metrics(results), results.labels, results.image
    excluded = _excluded_count(cohort) + len(results.run.unpaired_predictions)
    missing, resampled = _missing_count(cohort), _resampled_count(cohort)
    disclosed = f"Cases: {excluded:,} excluded, {missing:,} with no prediction, {resampled:,} resampled."
    if incomplete := cohort.lacking("ref").keys() | cohort.lacking("pred").keys():
        disclosed += f" Cases that lack a structure: {len(incomplete):,}."
    counts, table = "Each label has both counts in the table.", "each label's own table"
    if len(labels) == 1:
        counts = f"{labels[0].lesioned.sum():,} lesioned and {labels[0].lesion_free.sum():,} lesion-free {image}s."
        table = "the table"
    has_values = {name for name in metrics if any(label.summary[name]["lesioned"] is not None for label in labels)}
    spatial = {metric.name: metric.title.partition(",")[0] for metric in cohort.metrics if metric.family == "surface"}
    has_sizes = any(np.isfinite(label.column("value", "strata")).any() for label in labels)

    def computed(rule: str, family: str, is_met: object, evidence: str) -> Check:
        if is_met:
            return Check(rule, "met", evidence)
        if not any(label.lesioned.any() for label in labels):
            return Check(rule, "not needed", f"No {image} is lesioned.")
        if any(metric.family == family for metric in cohort.metrics) and family in ("volume", "surface"):
            return Check(rule, "not met", "It requires a physical size. For 2D images, use --spacing.")
        return Check(rule, "not met", f"Add {family} to --metrics.")

    detection, detected = (
        has_values & {"lesion_f1", "lesion_recall"},
        "Lesions were counted as detected, missed or false.",
    )
    distances = f"{in_words(spatial.values() or [''])}."
    return [
        computed(
            "State the formula and the unit of analysis.", "overlap", "dice" in metrics, "In the paragraph above."
        ),
        Check("Report lesioned and lesion-free images apart, with counts.", "met", counts),
        Check("Disclose exclusions and resampling.", "met", disclosed),
        computed("Give precision and recall.", "overlap", {"precision", "recall"} <= set(metrics), f"In {table}."),
        Check("Never call Dice accuracy.", "met", "This report does not. Check your own text too."),
        computed("Show lesion sizes, and stratify by them.", "volume", has_sizes, "In lesions.csv and strata.csv."),
        computed("Score detection lesion by lesion.", "lesion", detection, detected),
        computed("Add a spatial metric.", "surface", has_values & spatial.keys(), distances),
        _averaging(results),
        Check("Compare methods only on identical data.", "not needed", "One method. For more, use segeval compare."),
    ]


def _averaging(results: Results) -> Check:
    rule = "Do not average over structures of very different size."
    if len(results.labels) == 1:
        return Check(rule, "not needed", "There is one label.")
    if "label_average" not in results.tables:
        return Check(rule, "met", "Each label is reported by itself.")
    sizes = [size for label in results.labels if (size := label.summary.get("ref_volume_ml", {}).get("lesioned"))]
    if not sizes:
        return Check(rule, "not met", "label_average.csv averages over labels whose sizes are not known.")
    ratio = max(sizes) / min(sizes)
    evidence = f"label_average.csv averages over labels whose mean volumes differ by a factor of {ratio:,.1f}."
    return Check(rule, "met" if ratio < _SIMILAR_SIZE_RATIO else "not met", evidence)
