"""Sentences for a methods paragraph, from the settings that a result was really made with."""

from collections.abc import Collection, Iterator

from segeval.labels.names import is_number
from segeval.metrics.registry import Kind
from segeval.options.settings import Settings
from segeval.reports.page import Results
from segeval.stats.bootstrap import RESAMPLES
from segeval.stats.limits import MOST_FOR_GAMMA


def prediction_sentences(settings: Settings) -> Iterator[str]:
    options = settings.prediction
    if options.probabilities:
        decided = ", and its masks decided the foreground" if settings.reading.threshold is None else ""
        yield f"Probabilities were those that nnU-Net saved{decided}."
    if options.remove_below_ml:
        yield f"Predicted lesions smaller than {options.remove_below_ml:g} mL were removed before scoring."
    if options.keep_largest:
        yield "Only the largest predicted lesion of each label was kept."
    if options.invalid == "worst":
        yield "Any prediction with an invalid file, geometry or values was given the worst result."


MISSING_FATES = {"skip": "excluded", "empty": "scored as empty", "worst": "scored as empty and never counted as clean"}
OWN_PLANES = (
    "Contours were compared with contours on their own planes, each plane standing for a slab that reached halfway to "
    "the neighbouring slices. For overlap and volume, each structure was filled with pixels of at most 1 mm, chosen "
    "by its size and independent of the scan's resolution. Added path length and area-weighted surface distances "
    "were measured on the polygons."
)
HOW_RESAMPLED = "labels by nearest neighbour, and probabilities linearly before their threshold"
_HALL = "the outer limits of Student's t and Hall's skewness-corrected t"
_MEAN_INTERVALS = {
    Kind.SCORE: "For mean scores, they came from a beta approximation to Rubin's Bayesian bootstrap, "
    "with half a case added at 0 for the lower limit and at 1 for the upper.",
    Kind.COUNT: "For mean counts, they were the outer limits of a quasi-Poisson score interval, "
    "Student's t and Hall's t.",
    Kind.SIGNED: f"For signed errors and differences, they were {_HALL}.",
    Kind.AMOUNT: "For mean amounts, they were Fay and Feuer's gamma intervals.",
}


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
    if results.run.command != "compare":
        yield from prediction_sentences(settings)
    if settings.reading.ref_threshold is not None:
        yield f"Reference values above {settings.reading.ref_threshold:g} were foreground."
    if ignored:
        yield f"Voxels marked {' or '.join(ignored).replace(',', ' or ')} in the reference were left out."
    if results.run.with_roi:
        yield "Only voxels inside a region of interest were scored."
    if any(note.code == "own_planes" for note in results.run.notes):
        yield OWN_PLANES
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
    statuses = results.table("cases").get("status")
    if (rule := results.settings.missing) != "refuse" and (rule == "skip" or statuses is None or "missing" in statuses):
        fate = f"left out of {skipped_from}" if rule == "skip" else "given an empty one"
        yield f"Any case without an automatic mask was {fate}."


def is_released_bootstrap(results: Results) -> bool:
    """Whether the tables are from a version without --interval, whose report must describe them as they are."""
    return "interval" not in results.run.options


def interval_sentences(
    results: Results,
    kinds: Collection[Kind] = (Kind.SCORE, Kind.SIGNED),
    *,
    with_shares: bool = True,
    with_icc: bool = False,
    largest_n: int = 0,
) -> Iterator[str]:
    """`kinds` are those of the values that have an interval. A distance stands for its median."""
    unit, options = results.unit, results.run.options
    if unit != "image":
        yield f"Means were taken within each {unit} first, so that every {unit} counted once."
    if not (kinds or with_shares or with_icc):
        return
    is_bootstrap = options.get("interval") != "auto"
    if is_bootstrap and (kinds or with_icc):
        yield f"The 95% confidence intervals came from {bootstrap_words(results)}."
    else:
        yield f"Confidence intervals were at the 95% level, with {unit}s as the independent units."
        yield from (text for kind, text in _MEAN_INTERVALS.items() if kind in kinds)
        if Kind.AMOUNT in kinds and largest_n > MOST_FOR_GAMMA:
            yield f"Amounts with over {MOST_FOR_GAMMA} values above zero had Student's and Hall's limits instead."
        if Kind.DISTANCE in kinds:
            yield "For medians, they lay between two order statistics."
    if with_shares:
        condition = "" if unit == "image" else f" where no {unit} gave several observations"
        yield f"Proportions had Wilson's score interval{condition}."
    f_interval = "McGraw and Wong's F interval"
    if with_icc and is_released_bootstrap(results):
        yield f"The ICC had {f_interval}{'' if unit == 'image' else f' if no {unit} gave several'}."
    elif with_icc and not is_bootstrap:
        yield f"The ICC had the outer limits of {f_interval} and of a jackknife of the {unit}s."


def bootstrap_words(results: Results) -> str:
    weights = ", with Poisson weights from 50" if is_released_bootstrap(results) else ""
    details = f"{RESAMPLES:,} resamples, seed {results.run.options['seed']}{weights}"
    return f"a percentile bootstrap of whole {results.unit}s ({details})"
