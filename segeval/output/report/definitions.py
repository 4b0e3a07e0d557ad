"""Sentences for a methods paragraph, from the settings that a result was really made with."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from segeval.metrics.declare import CROP_MISS_DISTANCE_MM
from segeval.options.scoring import Settings
from segeval.output.report.cells import in_words
from segeval.stats.intervals import FEWEST_FOR_BOOTSTRAP
from segeval.stats.resampling import FEWEST_FOR_POISSON, RESAMPLES

_FORMULAS = {
    "dice": "Dice = 2TP/(2TP+FP+FN)",
    "iou": "IoU = TP/(TP+FP+FN)",
    "precision": "precision = TP/(TP+FP)",
    "recall": "recall = TP/(TP+FN)",
}


def input_sentences(settings: Settings, *, with_roi: bool = False) -> Iterator[str]:
    if settings.instances:
        yield f"Each non-zero value was taken as one lesion{'' if settings.label else ' of a single label'}."
    if settings.binary and not settings.instances:
        yield "All non-zero values were joined into one label."
    elif settings.label:
        yield f"The labels were, by their values, {'; '.join(settings.label)}."
    elif settings.labels and not settings.instances:
        yield "The labels were those of the data set's own label file."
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


def metric_sentences(settings: Settings, metrics: set[str]) -> Iterator[str]:
    if formulas := [formula for name, formula in _FORMULAS.items() if name in metrics]:
        yield f"From counts of true-positive, false-positive and false-negative voxels, {in_words(formulas)}."
    yield from _surface(settings, metrics)
    if any(name.startswith("lesion_") or name in ("pq", "splits", "merges") for name in metrics):
        yield from _lesions(settings, metrics)
    if "apl_mm" in metrics:
        yield f"Added path length accepted a contour within {settings.apl_tolerance:g} mm."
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
    surface, tolerance = settings.surface, f"{settings.tolerance[0]:g} mm"
    between = "surface elements weighted by their area"
    if surface != "surfel":
        between = f"the centres of voxels with background among their {settings.surface_connectivity} neighbours"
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
    for name in sorted(metrics - definitions.keys()):
        if other := re.fullmatch(r"hd([\d.]+)_mm", name):
            definitions[name] = definitions["hd95_mm"].replace("95th percentile", "percentile").replace("95", other[1])
        elif other := re.fullmatch(r"nsd_([\d.]+)mm", name):
            definitions[name] = f"NSD was also given at {other[1]} mm"
    if used := [text for name, text in definitions.items() if name in metrics]:
        yield f"Surface distances were measured between {between}: {in_words(used)}."


def lesion_words(settings: Settings) -> str:
    return "the numbered objects" if settings.instances else f"{settings.connectivity}-connected components"


def _lesions(settings: Settings, metrics: set[str]) -> Iterator[str]:
    if settings.match_iou is None:
        rule = "a reference lesion was detected if any predicted voxel lay in it, and a predicted lesion that "
        rule += "overlapped none was a false positive"
    else:
        rule = f"they were matched one to one at an IoU of at least {settings.match_iou:g}, and an unmatched "
        rule += "predicted lesion was a false positive"
    yield f"Lesions were {lesion_words(settings)}; {rule}."
    if settings.min_lesion_ml:
        least = f"{settings.min_lesion_ml:g} mL"
        yield f"Reference lesions and false positives under {least} were left out of the lesion metrics."
    definitions = {
        "lesion_f1": "Lesion F1 was 2TP/(2TP+FP+FN) over lesions.",
        "lesion_dice": "Lesion Dice was the sum of each reference lesion's Dice with the predicted lesions that "
        "overlap it, divided by the number of reference lesions and false positives.",
    }
    yield from (text for name, text in definitions.items() if name in metrics)


def interval_sentences(options: Mapping[str, Any], units: str = "images") -> Iterator[str]:
    """`units` are what is resampled, unless the options name subjects."""
    units = "subjects" if options.get("subject") else units
    if units != "images":
        yield f"Values were averaged within {units} first, and whole {units} were resampled."
    yield (
        f"The 95% confidence intervals are percentile bootstrap intervals for means ({RESAMPLES:,} resamples, seed "
        f"{options['seed']}, given from {FEWEST_FOR_BOOTSTRAP} {units}, with Poisson weights from "
        f"{FEWEST_FOR_POISSON}) and Wilson intervals for shares of independent {units}."
    )
