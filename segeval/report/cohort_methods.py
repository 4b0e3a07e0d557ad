"""A cohort's methods paragraph, and its checklist of good practice."""

from collections.abc import Iterator

import numpy as np

from segeval.errors import pluralize
from segeval.report.display import Check, in_words, title, unit_of
from segeval.report.label_results import Results
from segeval.report.sentences import (
    MISSING_FATES,
    in_plane_sentence,
    input_sentences,
    interval_sentences,
    metric_sentences,
)


def methods_paragraph(results: Results) -> str:
    settings, run = results.cohort.settings, results.run
    version = run.get("scored_with", run["versions"])["segeval"]
    cases = pluralize(len(results.cohort.records), "case")
    if results.excluded:
        cases = f"{len(results.cohort.records) - results.excluded:,} of {cases}"
    formats = {it.get("format") for record in results.cohort.records for it in record.inputs.values()}
    sentences = [
        f"Predicted masks were compared with the reference masks of {cases} using segeval {version}.",
        *input_sentences(settings, with_roi=any("roi" in record.inputs for record in results.cohort.records)),
        *["Contours were filled with the voxels whose centres lay inside or on them."] * ("dicom.rtstruct" in formats),
        *_geometry(results),
        *_exclusions(results),
        _groups(results),
        *metric_sentences(settings, set(results.metrics)),
        *[in_plane_sentence(settings)] * bool(settings.slices or "picture" in formats),
        *_statistics(results),
    ]
    return " ".join(sentences)


def _geometry(results: Results) -> Iterator[str]:
    settings = results.cohort.settings
    if settings.ignore_geometry:
        yield "Voxels were compared by index on the reference's grid, without regard to the predictions' headers."
        return
    if resampled := results.cases_where("alignment", "resampled"):
        how = "by nearest neighbour" if settings.threshold is None else "linearly, before thresholding"
        yield f"In {pluralize(len(resampled), 'case')}, the prediction was resampled onto the reference grid ({how})."
    else:
        yield "No prediction was resampled onto the reference grid."
    if any(results.cohort.cases["pred_outside_ml"]):
        fate = "counted as false positives" if settings.outside == "count" else "were left out"
        yield f"Predicted voxels beyond the reference's field of view {fate}."


def _exclusions(results: Results) -> Iterator[str]:
    cohort, settings = results.cohort, results.cohort.settings
    if missing := len(results.cases_where("status", "missing")):
        fate = MISSING_FATES[settings.missing]
        yield f"{pluralize(missing, 'case')} had no usable prediction and {_was(missing)} {fate}."
    if controls := sum(not record.has_reference for record in cohort.records):
        yield f"{pluralize(controls, 'case')} had no reference mask and {_was(controls)} taken as lesion-free."
    for role, noun, rule in (("ref", "reference", settings.missing_ref), ("pred", "prediction", settings.missing)):
        if rule != "refuse" and (lacking := cohort.lacking(role)):
            count = sum(map(len, lacking.values()))
            yield (
                f"In {pluralize(len(lacking), 'case')}, {pluralize(count, 'structure')} {_was(count)} absent from the "
                f"{noun} and {_was(count)} {MISSING_FATES[rule]}."
            )
    if results.unpaired:
        yield f"{pluralize(results.unpaired, 'prediction')} had no reference and {_was(results.unpaired)} excluded."
    elif not cohort.skipped:
        yield "No case was excluded."


def _was(count: int) -> str:
    return "was" if count == 1 else "were"


def _groups(results: Results) -> str:
    image, labels = results.image, results.labels
    unit = f"{results.cohort.settings.slices} slice" if image == "slice" else "whole image"
    sizes = [f" (n = {it.sum():,})" * (len(labels) == 1) for it in (labels[0].lesioned, labels[0].lesion_free)]
    return (
        f"The unit of analysis was the {unit}{', for each label separately' * (len(labels) > 1)}. "
        f"Lesioned {image}s, whose reference holds the label{sizes[0]}, and lesion-free {image}s{sizes[1]} were "
        f"reported apart: overlap is undefined for the latter, which were scored by the share with nothing predicted."
    )


def _statistics(results: Results) -> Iterator[str]:
    image, unit = results.image, results.unit
    statistics = {name for label in results.labels for name in label.statistics if label.statistic(name) is not None}
    medians = f", and distances are medians with quartiles{' of the means by subject' * (unit == 'subject')}"
    yield f"Values are means{medians * any(unit_of(it) == 'mm' for it in results.metrics)}."
    if "loa_low_ml" in statistics:
        yield f"Volume agreement in lesioned {image}s was described by Bland-Altman 95% limits and ICC(A,1)."
    yield from interval_sentences(unit, results.run["statistics"]["seed"], with_icc="icc" in statistics)
    if unit != "image":
        yield f"Counts, pooled lesion rates, limits of agreement, ICC and ROC curves used each {image} or lesion."
    if "auroc" in statistics:
        form = "" if unit == "image" else " in Obuchowski's form for clustered data"
        yield f"AUROC ranked the {image}s by their highest predicted value, with DeLong's interval{form}."
    if protocol := results.cohort.settings.protocol:
        yield f"The {protocol} protocol's own scores were computed separately, under its own rules."


_SIMILAR_SIZE_RATIO = 10


def checklist(results: Results) -> list[Check]:
    metrics, labels, image = results.metrics, results.labels, results.image
    missing, resampled = results.cases_where("status", "missing"), results.cases_where("alignment", "resampled")
    excluded = results.excluded + results.unpaired
    disclosed = f"Cases: {excluded:,} excluded, {len(missing):,} with no prediction, {len(resampled):,} resampled."
    if incomplete := results.cohort.lacking("ref").keys() | results.cohort.lacking("pred").keys():
        disclosed += f" Cases that lack a structure: {len(incomplete):,}."
    counts = f"{labels[0].lesioned.sum():,} lesioned and {labels[0].lesion_free.sum():,} lesion-free {image}s."
    has_values = {name for name in metrics if any(it.summary[name]["lesioned"] is not None for it in labels)}
    spatial = [title(it.name).partition(",")[0] for it in results.cohort.metrics if it.family == "surface"]
    has_sizes = any(np.isfinite(label.column("value", "strata")).any() for label in labels)

    table = "the table" if len(labels) == 1 else "each label's own table"

    def computed(rule: str, is_met: object, evidence: str, family: str) -> Check:
        if is_met:
            return Check(rule, "met", evidence)
        if not any(label.lesioned.any() for label in labels):
            return Check(rule, "not needed", f"No {image} is lesioned.")
        if any(metric.family == family for metric in results.cohort.metrics) and family in ("volume", "surface"):
            return Check(rule, "not met", "It needs a physical size: give pictures one with --spacing.")
        return Check(rule, "not met", f"Add {family} to --metrics.")

    return [
        computed(
            "State the formula and the unit of analysis.", "dice" in metrics, "In the paragraph above.", "overlap"
        ),
        Check(
            "Report lesioned and lesion-free images apart, with counts.",
            "met",
            counts if len(labels) == 1 else "Each label has both counts in the table.",
        ),
        Check("Disclose exclusions and resampling.", "met", disclosed),
        computed("Give precision and recall.", {"precision", "recall"} <= set(metrics), f"In {table}.", "overlap"),
        Check("Never call Dice accuracy.", "met", "This report does not. Check your own text too."),
        computed("Show lesion sizes, and stratify by them.", has_sizes, "In lesions.csv and strata.csv.", "volume"),
        computed(
            "Score detection lesion by lesion.",
            has_values & {"lesion_f1", "lesion_recall"},
            "Lesions were counted as detected, missed or false.",
            "lesion",
        ),
        computed(
            "Add a spatial metric.",
            any(it.family == "surface" and it.name in has_values for it in results.cohort.metrics),
            f"{in_words(spatial or [''])}.",
            "surface",
        ),
        _averaging(results),
        Check("Compare methods only on identical data.", "not needed", "One method. For more, use segeval compare."),
    ]


def _averaging(results: Results) -> Check:
    rule = "Do not average over structures of very different size."
    if len(results.labels) == 1:
        return Check(rule, "not needed", "There is one label.")
    if "label_average" not in results.tables:
        return Check(rule, "met", "Each label is reported by itself.")
    sizes = [size for it in results.labels if (size := it.summary.get("ref_volume_ml", {}).get("lesioned"))]
    if not sizes:
        return Check(rule, "not met", "label_average.csv averages over labels whose sizes are not known.")
    ratio = max(sizes) / min(sizes)
    evidence = f"label_average.csv averages over labels whose mean volumes differ by a factor of {ratio:,.1f}."
    return Check(rule, "met" if ratio < _SIMILAR_SIZE_RATIO else "not met", evidence)
