"""Methods are compared only on identical data. This file refuses anything else."""

import math
from collections.abc import Sequence
from itertools import zip_longest

from segeval.commands.compare.methods import MethodRun
from segeval.errors import UsageError, format_list, pluralize
from segeval.labels.names import find_name, name_keys, shared_name
from segeval.results.format_v1 import encode_settings
from segeval.stats.cohort import Cohort

# How a method's own files are read and post-processed, and which metrics and tables were asked for.
_FREE_SETTINGS = (
    *("threshold", "ignore_geometry", "ignore_frame_of_reference", "missing", "missing_ref", "defined_labels"),
    *("metrics", "lesion_distances", "confusion"),
    *("invalid", "probabilities", "remove_below_ml", "keep_largest", "sweep"),
    "contour_grid",  # it matters only for pairs of structure sets: see `_check_same_contour_grid`
)
_UNORDERED_SETTINGS = ("label", "alias", "ignore_label")
EVALUATE_AGAIN = "Run `segeval evaluate` for every method"


def check_comparable(runs: Sequence[MethodRun]) -> None:
    for run in runs:
        if failure := run.cohort.case_failure or run.cohort.label_failure:
            raise UsageError(run.path, f"it has no summary ({failure.subject}: {failure.cause})", failure.remedy)
    first = runs[0]
    for run in runs[1:]:
        _check_same_cases(run, first)
        _check_same_inputs(run, first)
        own, expected = _metric_settings(run), _metric_settings(first)
        _check_same_settings(run, first, [name for name in own if own[name] != expected.get(name)])
    # A rule for what is absent must be the same only where it was used.
    for role, setting in (("pred", "missing"), ("ref", "missing_ref")):
        lacking = [run for run in runs if _lacks_any(run.cohort, role)]
        for run in lacking[1:]:
            if getattr(run.cohort.settings, setting) != getattr(lacking[0].cohort.settings, setting):
                _check_same_settings(run, lacking[0], [setting])
    _check_same_organs(runs)
    _check_same_contour_grid(runs)


def _check_same_contour_grid(runs: Sequence[MethodRun]) -> None:
    """The same contours give other values on their own planes than on the scan's voxels."""
    first_of_case: dict[str, tuple[MethodRun, bool]] = {}
    for run in runs:
        for record in run.cohort.records:
            formats = {getattr(record.inputs.get(role), "format", None) for role in ("ref", "pred")}
            if record.status != "ok" or formats != {"dicom.rtstruct"}:
                continue
            on_planes = record.alignment == "contours"
            first, expected = first_of_case.setdefault(record.case, (run, on_planes))
            if on_planes != expected:
                planes, voxels = (run, first) if on_planes else (first, run)
                cause = f"its contours were measured on their own planes, and those of {voxels.path} on voxels"
                raise UsageError(planes.path, cause, f"{EVALUATE_AGAIN} with --contour-grid scan")


def _check_same_organs(runs: Sequence[MethodRun]) -> None:
    """--organs scores only what a method draws, so a method could gain by leaving out its worst organ."""
    scored = {label for run in runs for label in run.cohort.labels}
    for run in runs:
        if lacking := [
            name for name, role in run.cohort.one_sided.items() if role == "ref" and find_name(name, scored)
        ]:
            cause = f"its method never draws {format_list(lacking)}, which another method does"
            remedy = "Score all methods with the same --label options. With --missing empty, such an organ is a miss"
            raise UsageError(run.path, cause, remedy)


def _lacks_any(cohort: Cohort, role: str) -> bool:
    return any(role in row.absent for row in (*cohort.rows, *cohort.skipped))


def shared_labels(runs: Sequence[MethodRun]) -> tuple[list[list[str]], list[str]]:
    """Each shared label as each method spells it, and the labels that only some results have."""
    key_of = name_keys(run.cohort.labels for run in runs)
    first = runs[0].cohort.labels[0]
    have_one_label = all(len(run.cohort.labels) == 1 for run in runs)
    if have_one_label and all(label == first or shared_name(first, label) for label in key_of):
        key_of = dict.fromkeys(key_of, first)  # the references' 255 is label 1 where a method writes 1
    by_key = [{key_of[label]: label for label in run.cohort.labels} for run in runs]
    keys = [key for key in by_key[0] if all(key in labels for labels in by_key)]
    if not keys:
        held = "; ".join(f"{run.name} has {format_list(run.cohort.labels)}" for run in runs)
        raise UsageError(
            "RESULTS", f"they share no label: {held}", f"{EVALUATE_AGAIN} with the same --binary or --label"
        )
    shared = [[labels[key] for labels in by_key] for key in keys]
    for spellings in shared:
        images = [
            [(row.record.case, row.slice, row.scores.values["lesioned"]) for row in run.cohort.rows_of_label(label)]
            for run, label in zip(runs, spellings, strict=True)
        ]
        for run, own in zip(runs[1:], images[1:], strict=True):
            if own != images[0]:
                cases = format_list(sorted({case for case, _, _ in set(own) ^ set(images[0])}))
                cause = f"its images of label {spellings[0]} are not those of {runs[0].path}, in {cases}"
                remedy = f"{EVALUATE_AGAIN} on the same grid (--images), with --outside ignore"
                if any("pred" in row.absent for other in runs for row in other.cohort.skipped):
                    remedy = f"{EVALUATE_AGAIN} with --missing worst in place of skip"
                raise UsageError(run.path, cause, remedy)
    return shared, sorted({label for label, key in key_of.items() if key not in keys})


def _metric_settings(run: MethodRun) -> dict[str, object]:
    stored = encode_settings(run.cohort.settings)
    stored["label_tolerance"] = run.cohort.settings.labels.tolerances_mm
    stored |= {name: sorted(stored[name]) for name in _UNORDERED_SETTINGS}
    return {name: value for name, value in stored.items() if name not in _FREE_SETTINGS}


def _check_same_cases(run: MethodRun, first: MethodRun) -> None:
    own, expected = ({row.record.case for row in side.cohort.rows} for side in (run, first))
    parts = [
        f"{verb} {pluralize(len(cases), 'case')}: {format_list(sorted(cases))}"
        for verb, cases in (("lacks", expected - own), ("adds", own - expected))
        if cases
    ]
    if parts:
        cause = f"its cases differ from those of {first.path}; it {'; it '.join(parts)}"
        controls = {record.case for record in (*run.cohort.records, *first.cohort.records) if not record.has_reference}
        remedy = f"{EVALUATE_AGAIN} on the same references, with --missing worst in place of skip"
        if own ^ expected <= controls:
            remedy = f"{EVALUATE_AGAIN} with --missing-ref empty, and with a prediction for each of these controls"
        raise UsageError(run.path, cause, remedy)


def _check_same_inputs(run: MethodRun, first: MethodRun) -> None:
    if _reads_files(run) != _reads_files(first):  # an Accumulator hashes voxels, and a file's hash cannot be compared
        own_ml, expected_ml = (
            {(row.record.case, row.scores.details.ref_ml) for row in side.cohort.rows if row.scores.details.ref_ml}
            for side in (run, first)
        )
        volumes = zip_longest(sorted(own_ml), sorted(expected_ml), fillvalue=("", math.nan))
        if not all(math.isclose(a, b, rel_tol=1e-4) for (_, a), (_, b) in volumes):
            cause = f"its references differ in volume from those of {first.path}"
            raise UsageError(run.path, cause, "Score every method with the same references and voxel size")
        return
    for role, key, noun in (
        ("ref", "sha256", "references"),
        ("ref", "series_sha256", "reference images (--images)"),  # they give the references their grid
        ("ref", "ordered_sha256", "references"),
        ("roi", "sha256", "regions of interest"),
        ("roi", "ordered_sha256", "regions of interest"),
    ):
        own, expected = (
            {record.case: getattr(record.inputs.get(role), key, None) for record in side.cohort.records}
            for side in (run, first)
        )
        if key == "ordered_sha256":  # older results lack it
            own = {case: digest for case, digest in own.items() if digest and expected.get(case)}
        if changed := [case for case in own if own[case] != expected.get(case, own[case])]:
            cause = f"its {noun} differ in content from those of {first.path}: {format_list(changed)}"
            raise UsageError(run.path, cause, f"{EVALUATE_AGAIN} with the same {noun}")


def _reads_files(run: MethodRun) -> bool:
    return any(mask.path for record in run.cohort.records for mask in record.inputs.values())


def check_same_metrics(run: MethodRun, first: MethodRun) -> None:
    """For test sets that share a table. Each may store its labels in its own way."""
    own, expected = _metric_settings(run), _metric_settings(first)
    names = [name for name in first.cohort.settings.metrics.flat() if own.get(name) != expected.get(name)]
    _check_same_settings(run, first, names)


def _check_same_settings(run: MethodRun, first: MethodRun, names: Sequence[str]) -> None:
    own, expected = encode_settings(run.cohort.settings), encode_settings(first.cohort.settings)
    if changes := [
        f"--{name.replace('_', '-')} {_setting_text(own[name])}, not {_setting_text(expected[name])}" for name in names
    ]:
        cause = f"its settings differ from those of {first.path}: {'; '.join(changes)}"
        raise UsageError(run.path, cause, f"{EVALUATE_AGAIN} with the same settings")


def _setting_text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(_setting_text, value)) or "unset"
    return "unset" if value is None or value is False else "set" if value is True else str(value)
