"""The methods paragraph, from the settings that the result was really made with."""

from collections.abc import Iterator

import numpy as np

from segeval.errors import counted
from segeval.metrics.declare import CROP_MISS_DISTANCE_MM
from segeval.options.scoring import Settings
from segeval.output.report.cells import in_words
from segeval.output.report.cohort.results import Results
from segeval.stats.intervals import FEWEST_FOR_BOOTSTRAP
from segeval.stats.resampling import RESAMPLES

_FORMULAS = {
    "dice": "Dice = 2TP/(2TP+FP+FN)",
    "iou": "IoU = TP/(TP+FP+FN)",
    "precision": "precision = TP/(TP+FP)",
    "recall": "recall = TP/(TP+FN)",
}
_SURFACES = {
    "surfel": "between surface elements weighted by their area",
    "voxel": "between the centres of border voxels",
    "voxel-pooled": "between the centres of border voxels",
}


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


def input_sentences(settings: Settings, *, with_roi: bool = False) -> Iterator[str]:
    if settings.instances:
        yield "Each non-zero value was taken as one lesion of a single label."
    elif settings.binary:
        yield "All non-zero values were joined into one label."
    elif settings.label:
        yield f"The labels were, by their values, {'; '.join(settings.label)}."
    if settings.alias:
        yield f"These names were taken as the same structure: {'; '.join(settings.alias)}."
    for side, threshold in (("Predicted", settings.threshold), ("Reference", settings.ref_threshold)):
        if threshold is not None:
            yield f"{side} values above {threshold:g} were foreground."
    if settings.ignore_label:
        yield f"Voxels with the reference value {in_words(settings.ignore_label)} were left out."
    if with_roi:
        yield "Only voxels inside a region of interest were scored."
    if settings.spacing is not None:
        size = " x ".join(f"{step:g}" for step in settings.spacing)
        yield f"Files that store no pixel size were given one of {size} mm."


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


def metric_sentences(settings: Settings, metrics: set[str]) -> Iterator[str]:
    if formulas := [formula for name, formula in _FORMULAS.items() if name in metrics]:
        yield f"From counts of true-positive, false-positive and false-negative voxels, {in_words(formulas)}."
    yield from _surface(settings, metrics)
    if any(name.startswith("lesion_") or name in ("pq", "splits", "merges") for name in metrics):
        yield from _lesions(settings, metrics)
    if any("volume_error" in name for name in metrics):
        yield "Volume error was the predicted minus the reference volume."
    empty = ["overlap scores were 0"] * bool(metrics & {"dice", "iou", "recall", "nsd"})
    empty += ["precision was undefined"] * bool(metrics & {"precision", "lesion_precision"})
    if any(name.startswith(("hd", "assd", "masd")) for name in metrics):
        usual = f"the image's diagonal ({CROP_MISS_DISTANCE_MM:g} mm where a file stores only a crop)"
        empty.append(
            f"distances were set to {usual if settings.miss_distance is None else f'{settings.miss_distance:g} mm'}"
        )
    if empty:
        yield f"Where nothing was predicted in a lesioned image, {in_words(empty)}."


def _surface(settings: Settings, metrics: set[str]) -> Iterator[str]:
    surface = getattr(settings, "surface", "surfel")
    tolerance = f"{np.ravel(settings.tolerance)[0]:g} mm"
    if own := [f"{label}: {mm:g} mm" for label, mm in settings.label_tolerances_mm.items()]:
        tolerance += f" (for {'; '.join(own)})"
    percentile = "the larger of the two directed 95th percentiles"
    definitions = {
        "hd_mm": "the Hausdorff distance was the largest in either direction",
        "hd95_mm": f"HD95 was {'the 95th percentile of both directions pooled' if 'pooled' in surface else percentile}",
        "assd_mm": "ASSD was the mean over both surfaces together",
        "masd_mm": "MASD was the mean of the two directed means",
        "nsd": f"surface Dice (NSD) was the share of both surfaces within {tolerance} of the other",
    }
    if used := [text for name, text in definitions.items() if name in metrics]:
        yield f"Surface distances were measured {_SURFACES[surface]}: {in_words(used)}."


def _lesions(settings: Settings, metrics: set[str]) -> Iterator[str]:
    lesions = "the numbered objects" if settings.instances else f"{settings.connectivity}-connected components"
    if settings.match_iou is None:
        rule = "a reference lesion was detected if any predicted voxel lay in it, and a predicted lesion that "
        rule += "overlapped none was a false positive"
    else:
        rule = f"they were matched one to one at an IoU of at least {settings.match_iou:g}, and an unmatched "
        rule += "predicted lesion was a false positive"
    yield f"Lesions were {lesions}; {rule}."
    if settings.min_lesion_ml:
        least = f"{settings.min_lesion_ml:g} mL"
        yield f"Reference lesions and false positives under {least} were left out of the lesion metrics."
    definitions = {
        "lesion_f1": "Lesion F1 was 2TP/(2TP+FP+FN) over lesions.",
        "lesion_dice": "Lesion Dice was the sum of each reference lesion's Dice with the predicted lesions that "
        "overlap it, divided by the number of reference lesions and false positives.",
    }
    yield from (text for name, text in definitions.items() if name in metrics)


def _statistics(results: Results) -> Iterator[str]:
    options = results.run["statistics"]
    statistics = {name for label in results.labels for name in label.statistics if label.statistic(name) is not None}
    units = "subjects" if options.get("subject") else "scans" if results.image == "slice" else "images"
    if units != "images":
        yield f"Values were averaged within {units} first, and whole {units} were resampled."
    yield (
        f"Values are means, and distances are medians with quartiles. The 95% confidence intervals are percentile "
        f"bootstrap intervals for means ({RESAMPLES:,} resamples, seed {options['seed']}, given from "
        f"{FEWEST_FOR_BOOTSTRAP} {units}) and Wilson intervals for shares."
    )
    if "loa_low_ml" in statistics:
        yield "Volume agreement in lesioned images was described by Bland-Altman 95% limits and ICC(A,1)."
    if "auroc" in statistics:
        yield "AUROC used each image's highest lesion confidence, with DeLong's interval."
    if protocol := results.run["settings"].get("protocol"):
        yield f"The {protocol} protocol's own scores were computed separately, under its own rules."
