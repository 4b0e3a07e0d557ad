"""Sentences for a methods paragraph, from the settings that a result was really made with."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from segeval.labels.names import is_number
from segeval.metrics.registry import CROP_MISS_DISTANCE_MM
from segeval.options.settings import Settings
from segeval.report.display import in_words
from segeval.stats.bootstrap import FEWEST_FOR_POISSON, RESAMPLES
from segeval.stats.intervals import FEWEST_FOR_BOOTSTRAP

MISSING_FATES = {"skip": "excluded", "empty": "scored as empty", "worst": "scored as empty and never counted as clean"}
HOW_RESAMPLED = "labels by nearest neighbour, and probabilities linearly before their threshold"
_FORMULAS = {
    "dice": "Dice = 2TP/(2TP+FP+FN)",
    "iou": "IoU = TP/(TP+FP+FN)",
    "precision": "precision = TP/(TP+FP)",
    "recall": "recall = TP/(TP+FN)",
}


def _values_only(text: str) -> str:
    """Without the names that --labels adds to the values, so that segments match too."""
    sides = (side.split(",") for side in text.split(":"))
    return ":".join(",".join([word for word in side if is_number(word.strip())] or side) for side in sides)


def input_sentences(settings: Settings, *, with_roi: bool = False) -> Iterator[str]:
    labels, ignored = settings.label, settings.ignore_label
    if settings.defined_labels:
        labels = [f"{name}={_values_only(values)}" for name, _, values in (text.partition("=") for text in labels)]
        ignored = list(map(_values_only, ignored))
    if settings.instances:
        yield f"Each non-zero value was taken as one lesion{'' if settings.label else ' of a single label'}."
    if settings.binary and not settings.instances:
        yield "All non-zero values were joined into one label."
    elif settings.label:
        yield f"The labels were, by their values or segment names, {'; '.join(labels)}."
    if settings.alias:
        yield f"These names were taken as the same structure: {'; '.join(settings.alias)}."
    for side, threshold in (("Predicted", settings.threshold), ("Reference", settings.ref_threshold)):
        if threshold is not None:
            yield f"{side} values above {threshold:g} were foreground."
    if settings.ignore_label:
        yield f"Voxels marked {' or '.join(ignored).replace(',', ' or ')} in the reference were left out."
    if with_roi:
        yield "Only voxels inside a region of interest were scored."
    if settings.spacing is not None:
        size = " x ".join(f"{step:g}" for step in settings.spacing)
        yield f"Files with no voxel size or an identity affine were given a voxel size of {size} mm."


def metric_sentences(settings: Settings, metrics: set[str]) -> Iterator[str]:
    if formulas := [formula for name, formula in _FORMULAS.items() if name in metrics]:
        yield f"From counts of true-positive, false-positive and false-negative voxels, {in_words(formulas)}."
    yield from _surface(settings, metrics)
    if any(name.startswith("lesion_") or name in ("pq", "splits", "merges") for name in metrics):
        yield from _lesions(settings, metrics)
    if "apl_mm" in metrics:
        reach = f", widened by {settings.apl_tolerance:g} mm," * bool(settings.apl_tolerance)
        yield f"Added path length was that of the reference's contours which the prediction's{reach} did not cover."
    if any("volume_error" in name for name in metrics):
        yield "Volume error was the predicted minus the reference volume."
    empty = ["overlap scores were 0"] * bool(metrics & {"dice", "iou", "recall", "nsd"})
    empty += ["precision was left out as undefined"] * bool(metrics & {"precision", "lesion_precision"})
    if any(name.startswith(("hd", "assd", "masd")) for name in metrics):
        crop = f" ({CROP_MISS_DISTANCE_MM:g} mm where a file stores only a crop)"
        usual = "the slice's diagonal" if settings.slices else f"the image's diagonal{crop}"
        empty.append(
            f"distances were set to {usual if settings.miss_distance is None else f'{settings.miss_distance:g} mm'}"
        )
    if empty:
        yield f"Where nothing was predicted in a lesioned {'slice' if settings.slices else 'image'}, {in_words(empty)}."


def _surface(settings: Settings, metrics: set[str]) -> Iterator[str]:
    surface, tolerance = settings.surface, f"{settings.nsd_tolerance_mm:g} mm"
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


def in_plane_sentence(settings: Settings) -> str:
    neighbours = 4 if settings.connectivity == 6 else 8
    return f"Within a single slice, components were {neighbours}-connected and surfaces were contours."


def independent_unit(options: Mapping[str, Any], settings: Settings) -> str:
    """What the bootstrap resamples."""
    return "subject" if options.get("subject") else "scan" if settings.slices else "image"


def interval_sentences(unit: str, seed: int, *, with_icc: bool = False) -> Iterator[str]:
    if unit != "image":
        yield f"Means were taken within each {unit} first, so that every {unit} counted once."
    yield (
        f"The 95% confidence intervals are from a percentile bootstrap of whole {unit}s ({RESAMPLES:,} resamples, "
        f"seed {seed}; given from {FEWEST_FOR_BOOTSTRAP} {unit}s whose values differ, with Poisson weights from "
        f"{FEWEST_FOR_POISSON})."
    )
    yield f"A share has Wilson's interval instead if no {unit} gave several observations, or if it is 0 or 1."
    if with_icc:
        yield f"The ICC has McGraw and Wong's F interval{f' if no {unit} gave several' * (unit != 'image')}."
