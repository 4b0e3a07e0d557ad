"""The notes of a comparison."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from segeval.commands.compare.comparison_tables import measure_title
from segeval.commands.compare.differences import ALPHA, FEWEST_FOR_VERDICT, Cells
from segeval.commands.compare.measures import AUROC, Plan
from segeval.commands.compare.methods import MethodRun
from segeval.commands.compare.samples import TestSet
from segeval.errors import format_list, pluralize
from segeval.notes import Note
from segeval.reports.display import group_words
from segeval.reports.methods import prediction_sentences
from segeval.stats.images import Images
from segeval.stats.intervals import FEWEST_FOR_INTERVAL

# Each of these is followed by the labels, metrics or methods that it concerns.
_WORDINGS = {
    "own_grids": "the references were drawn on each method's own grid, and differ in volume; --images gives them one",
    "no_auroc": "AUROC needs both lesioned and lesion-free images",
    "too_few": f"fewer than {FEWEST_FOR_VERDICT} images or subjects are too few for any test to find a difference",
    "uneven_images": "defined on different images for different methods, so not ranked, and tested on the shared ones",
    "withheld": "a missing prediction has no worst value here, so its method has no mean and ranks last",
    "empty_method": "a method that predicts a label in none of its lesioned images ranks last, and is never better",
    "constant_difference": "a constant difference has no interval",
    "unshared_labels": "labels that only some results have are not compared",
}


def comparison_notes(test_set: TestSet, plan: Plan, tests: Sequence[Cells]) -> list[Note]:
    concerned: dict[str, list[str]] = defaultdict(list)
    for label, scored in test_set.images.items():
        if _references_differ(scored):
            concerned["own_grids"].append(f"label {label}")
        concerned["empty_method"] += [
            f"{name} (label {label})" for name in sorted(test_set.empty_methods.get(label, ()))
        ]
        if AUROC in plan.measures and not (scored[0].lesioned and scored[0].lesion_free):
            concerned["no_auroc"].append(f"label {label}")
    for row in tests:
        if row["family"] != "exploratory" and row["units"] < FEWEST_FOR_VERDICT:
            group = group_words(row["group"], organs=test_set.runs[0].cohort.settings.organs)
            concerned["too_few"].append(f"label {row['label']} ({group}, n = {row['units']})")
        if not row["same_cases"]:
            concerned["uneven_images"].append(measure_title(row))
        elif row["units"] and row["difference"] is None:
            concerned["withheld"].append(measure_title(row))
        elif row["units"] >= FEWEST_FOR_INTERVAL and row["ci_low"] is None and row["test"] == "sign_flip":
            concerned["constant_difference"].append(measure_title(row))
    concerned["unshared_labels"] = test_set.unshared_labels
    notes = [
        Note(code, wording + ": {items}", data={"items": format_list(dict.fromkeys(concerned[code]))})
        for code, wording in _WORDINGS.items()
        if concerned[code]
    ]
    return [*_provenance(test_set.runs), *notes, *_power_notes(tests)]


def _references_differ(scored: Collection[Images]) -> bool:
    """Contours without their scan take the prediction's grid."""
    volumes_ml = np.array([images["ref_ml"] for images in scored])
    return bool((np.abs(volumes_ml - volumes_ml[0]) > 1e-4 * volumes_ml[0]).any())


def _power_notes(tests: Sequence[Cells]) -> Iterator[Note]:
    """With u subjects, no sign-flip test can give less than 2 / 2^u."""
    for family, noun in (("primary", "primary test"), ("labels", "label test")):
        made = [row for row in tests if row["family"] == family and row.get("p_holm") is not None]
        units = max((row["units"] for row in made), default=0)
        if len(made) * 2.0 ** (1 - units) >= ALPHA and all(row["p_holm"] >= ALPHA for row in made):
            wording = "with n = {units} and {tests}, no difference can reach p_holm < {alpha}"
            yield Note("no_power", wording, data={"units": units, "tests": pluralize(len(made), noun), "alpha": ALPHA})


def _provenance(runs: Sequence[MethodRun]) -> Iterator[Note]:
    """Notes on how comparable results came about differently."""
    for run in runs:
        cohort = run.cohort
        missing = [record.case for record in cohort.records if record.status == "missing"]
        if missing := missing + _in_cases(cohort.lacking("pred")):
            data = {"method": run.name, "rule": cohort.settings.missing, "missing": format_list(missing, 5)}
            yield Note("method_missing", "{method} has no prediction (--missing {rule}) for {missing}", data=data)
    for run in runs:
        if unpaired := run.description.unpaired_predictions:
            data = {"method": run.name, "predictions": pluralize(len(unpaired), "prediction")}
            yield Note("method_unpaired", "{method} has {predictions} without a reference, not compared", data=data)
    steps_by_run = [list(prediction_sentences(run.cohort.settings)) for run in runs]
    shared = [step for step in steps_by_run[0] if all(step in own for own in steps_by_run)]
    if shared:
        yield Note("shared_steps", "all methods: {steps}", data={"steps": " ".join(shared)})
    own_steps = (" ".join(step for step in own if step not in shared) for own in steps_by_run)
    for name, steps in dict.fromkeys(zip((run.name for run in runs), own_steps, strict=True)):
        if steps:
            yield Note("method_steps", "{method}: {steps}", data={"method": name, "steps": steps})
    cohort = runs[0].cohort
    if lacking := _in_cases(cohort.lacking("ref")):
        data = {"rule": cohort.settings.missing_ref, "missing": format_list(lacking, 5)}
        yield Note("references_lack", "the references lack (--missing-ref {rule}) {missing}", data=data)
    versions = dict.fromkeys((run.name, run.description.scoring_version) for run in runs)
    thresholds = dict.fromkeys((run.name, run.cohort.settings.reading.threshold) for run in runs if run.has_maps)
    for code, what, values in (("versions", "versions of segeval", versions), ("thresholds", "thresholds", thresholds)):
        if len({value for _, value in values}) > 1:
            data = {"values": format_list(f"{name} {value}" for name, value in values)}
            yield Note(f"different_{code}", f"scored with different {what}: {{values}}", data=data)
    by_index = [run.name for run in runs if run.cohort.settings.geometry.ignore_geometry]
    if 0 < len(by_index) < len(runs):
        wording = "only some methods were scored with --ignore-geometry: {methods}"
        yield Note("geometry_partly_ignored", wording, data={"methods": format_list(dict.fromkeys(by_index))})


def _in_cases(labels_by_case: dict[str, list[str]]) -> list[str]:
    return [f"{label} in {case}" for case, labels in labels_by_case.items() for label in labels]
