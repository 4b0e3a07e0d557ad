"""Sentences for a methods paragraph, from the settings that a result was really made with."""

from collections.abc import Iterator

from segeval.labels.names import is_number
from segeval.options.settings import Settings
from segeval.reports.page import Results
from segeval.stats.bootstrap import FEWEST_FOR_POISSON, RESAMPLES
from segeval.stats.intervals import FEWEST_FOR_BOOTSTRAP

MISSING_FATES = {"skip": "excluded", "empty": "scored as empty", "worst": "scored as empty and never counted as clean"}
HOW_RESAMPLED = "labels by nearest neighbour, and probabilities linearly before their threshold"


def _values_only(text: str) -> str:
    """Without the names that --labels adds to the values, so that segments match too."""
    sides = (side.split(",") for side in text.split(":"))
    return ":".join(",".join([word for word in side if is_number(word.strip())] or side) for side in sides)


def input_sentences(results: Results) -> Iterator[str]:
    settings, spec = results.settings, results.settings.labels
    written = spec.stored()  # in the user's own words
    labels, ignored = written["label"], written["ignore_label"]
    if spec.defined:
        labels = [f"{name}={_values_only(values)}" for name, _, values in (text.partition("=") for text in labels)]
        ignored = list(map(_values_only, ignored))
    if spec.instances:
        yield f"Each non-zero value was taken as one lesion{'' if labels else ' of a single label'}."
    if written["binary"] and not spec.instances:
        yield "All non-zero values were joined into one label."
    elif labels:
        yield f"The labels were, by their values or segment names, {'; '.join(labels)}."
    if written["alias"]:
        yield f"These names were taken as the same structure: {'; '.join(written['alias'])}."
    if settings.reading.threshold is not None and not results.run.thresholds:  # compared methods have their own
        yield f"Predicted values above {settings.reading.threshold:g} were foreground."
    if settings.reading.ref_threshold is not None:
        yield f"Reference values above {settings.reading.ref_threshold:g} were foreground."
    if ignored:
        yield f"Voxels marked {' or '.join(ignored).replace(',', ' or ')} in the reference were left out."
    if results.run.with_roi:
        yield "Only voxels inside a region of interest were scored."
    if settings.geometry.spacing is not None:
        size = " x ".join(f"{step:g}" for step in settings.geometry.spacing)
        yield f"Files with no voxel size or an identity affine were given a voxel size of {size} mm."


def in_plane_sentence(settings: Settings) -> str:
    neighbours = 4 if settings.metrics.connectivity == 6 else 8
    return f"Within a single slice, components were {neighbours}-connected and surfaces were contours."


def version(results: Results) -> str:
    return f"segeval {results.run.scoring_version}"


def treatment_sentences(results: Results, grid: str, skipped_from: str) -> Iterator[str]:
    """On a study's masks that lay on another grid, or were missing."""
    if any(note.code == "resampled" for note in results.run.notes):
        yield f"Masks on another grid were resampled onto {grid} ({HOW_RESAMPLED})."
    if (rule := results.settings.missing) != "refuse":
        fate = f"left out of {skipped_from}" if rule == "skip" else "given an empty one"
        yield f"Any case without an automatic mask was {fate}."


def interval_sentences(results: Results, *, with_icc: bool = False) -> Iterator[str]:
    unit, seed = results.unit, results.run.options["seed"]
    if unit != "image":
        yield f"Means were taken within each {unit} first, so that every {unit} counted once."
    yield (
        f"The 95% confidence intervals are from a percentile bootstrap of whole {unit}s ({RESAMPLES:,} resamples, "
        f"seed {seed}; given from {FEWEST_FOR_BOOTSTRAP} {unit}s whose values differ, with Poisson weights from "
        f"{FEWEST_FOR_POISSON})."
    )
    yield f"A proportion has Wilson's interval instead if no {unit} gave several observations, or if it is 0 or 1."
    if with_icc:
        condition = "" if unit == "image" else f" if no {unit} gave several"
        yield f"The ICC has McGraw and Wong's F interval{condition}."
