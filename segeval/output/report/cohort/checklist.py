"""The run against a list of good practice in reporting Dice."""

import numpy as np

from segeval.output.report.cells import in_words, title
from segeval.output.report.cohort.results import Results
from segeval.output.report.content import Check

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
