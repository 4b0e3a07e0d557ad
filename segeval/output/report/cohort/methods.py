"""A cohort's methods paragraph."""

from collections.abc import Iterator

from segeval.errors import counted
from segeval.output.report.cohort.results import Results
from segeval.output.report.definitions import input_sentences, interval_sentences, metric_sentences


def methods_paragraph(results: Results) -> str:
    settings, run = results.cohort.settings, results.run
    version = run.get("scored_with", run["versions"])["segeval"]
    cases = counted(len(results.cohort.records), "case")
    sentences = [
        f"Predicted masks were compared with the reference masks of {cases} using segeval {version}.",
        *input_sentences(settings, with_roi=any("roi" in record.inputs for record in results.cohort.records)),
        *_geometry(results),
        *_exclusions(results),
        _groups(results),
        *metric_sentences(settings, set(results.units)),
        *_statistics(results),
    ]
    return " ".join(sentences)


def _geometry(results: Results) -> Iterator[str]:
    settings = results.cohort.settings
    if settings.ignore_geometry:
        yield "Voxels were compared by index on the reference's grid, without regard to the predictions' headers."
        return
    if resampled := results.cases_where("alignment", "resampled"):
        how = "nearest neighbour" if settings.threshold is None else "linearly, before thresholding"
        yield f"In {counted(len(resampled), 'case')}, the prediction was resampled onto the reference grid ({how})."
    else:
        yield "No mask was resampled."
    if any(results.cohort.cases["pred_outside_ml"]):
        fate = "counted as false positives" if settings.outside == "count" else "were left out"
        yield f"Predicted voxels beyond the reference's field of view {fate}."


def _exclusions(results: Results) -> Iterator[str]:
    missing, rule = results.cases_where("status", "missing"), results.cohort.settings.missing
    if missing:
        fate = {"skip": "excluded", "worst": "scored as empty and never counted as clean"}.get(rule, "scored as empty")
        yield f"{counted(len(missing), 'case')} had no usable prediction and {'were' if missing[1:] else 'was'} {fate}."
    if not missing or rule != "skip":
        yield "No case was excluded."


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
    options = results.run["statistics"]
    statistics = {name for label in results.labels for name in label.statistics if label.statistic(name) is not None}
    yield "Values are means" + ", and distances are medians with quartiles" * ("mm" in results.units.values()) + "."
    yield from interval_sentences(options, "scans" if results.image == "slice" else "images")
    if "loa_low_ml" in statistics:
        yield "Volume agreement in lesioned images was described by Bland-Altman 95% limits and ICC(A,1)."
    if "auroc" in statistics:
        yield "AUROC used each image's highest lesion confidence, with DeLong's interval."
    if protocol := results.cohort.settings.protocol:
        yield f"The {protocol} protocol's own scores were computed separately, under its own rules."
