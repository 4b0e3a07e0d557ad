"""comparison.csv, ranks.csv and scores.csv: methods scored on the same images."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from segeval.commands import write_report
from segeval.commands.compare import CompareOptions
from segeval.commands.compare.comparable import Method, check_comparable, compared_metrics, shared_labels
from segeval.core.grid import Floats
from segeval.dataset.metadata import Metadata
from segeval.errors import UsageError, format_list, pluralize
from segeval.metrics.probabilities import placements
from segeval.metrics.registry import Better, Metric
from segeval.notes import Note
from segeval.options.schema import FilePath
from segeval.options.settings import SubjectOptions
from segeval.pipeline.command import Outputs, Result
from segeval.pipeline.runner import publish
from segeval.results.folder import ResultFolder, check_not_input_folder, check_same_command
from segeval.results.joining import joined_records, load_parts
from segeval.stats.cohort import reduce_records
from segeval.stats.images import Images, label_images, too_few
from segeval.stats.intervals import (
    FEWEST_FOR_BOOTSTRAP,
    NOISE,
    Z_95,
    mean_estimates,
    share_estimate,
    subject_means,
    two_sided_p,
)
from segeval.stats.paired import Difference, Rank, holm, paired_differences, rank_methods
from segeval.stats.thresholds import delong_error, image_scores
from segeval.table import Table

ALPHA = 0.05
_COMPARISON_COLUMNS = (
    *("label", "metric", "group", "method_a", "method_b", "n", "mean_a", "mean_b", "difference", "ci_low", "ci_high"),
    *("test", "p", "p_holm", "better", "same_cases", "z", "p_z", "normality_p"),
)
_RANK_COLUMNS = ("label", "metric", "group", "method", "n", "value", "ci_low", "ci_high", *Rank._fields)
# Each of these is followed by the labels or metrics that it concerns.
_OWN_GRIDS = Note(
    "own_grids", "the references were drawn on each method's own grid, and differ in volume; --images gives them one"
)
_NO_AUROC = Note("no_auroc", "AUROC needs both lesioned and lesion-free images")
_UNEVEN = Note(
    "uneven_images", "defined on different images for different methods, so not ranked, and tested on the shared ones"
)
_CONSTANT = Note("constant_difference", "a constant difference has no interval")
_UNSHARED = Note("unshared_labels", "labels that only some results have are not compared")


class _Measure(NamedTuple):
    metric: str  # its name in the tables
    column: str  # and in cases.csv
    sign: int  # 1 if higher is better


class _Group(NamedTuple):
    """The lesioned or the lesion-free images of one label."""

    name: str
    images: Images  # the first method's
    measures: list[_Measure]
    values: Floats  # by measure, method and image


def compare_methods(
    methods: Sequence[Method], asked: Sequence[str], subjects: Mapping[str, str] | None, seed: int
) -> tuple[dict[str, Table], list[Note]]:
    """Tables by file name without .csv, and notes for the user."""
    labels, unshared = shared_labels(methods)
    metrics, with_auroc = compared_metrics(methods, asked)
    names = [method.name for method in methods]
    tests: list[dict[str, Any]] = []
    ranks: list[dict[str, Any]] = []
    remarks: dict[Note, list[str]] = defaultdict(list)  # the labels or metrics that each concerns
    for spellings in labels:
        label = f"label {spellings[0]}"
        scored = {
            method.name: label_images(method.cohort, spelling, subjects, seed)
            for method, spelling in zip(methods, spellings, strict=True)
        }
        if _references_differ(scored.values()):
            remarks[_OWN_GRIDS].append(label)
        for group in _groups(scored.values(), metrics):
            if group.images.independent_units < FEWEST_FOR_BOOTSTRAP:
                remarks[Note("too_few", too_few(group.images, group.name))].append(label)
            tests += _test_rows(group, names)
            ranks += _rank_rows(group, names)
        if with_auroc:
            tests += _auroc_rows({method.name: scored[method.name] for method in methods if method.has_maps})
            if not (scored[names[0]].lesioned and scored[names[0]].lesion_free):
                remarks[_NO_AUROC].append(label)
    for row, adjusted in zip(tests, holm([row["p"] for row in tests]), strict=True):
        row["p_holm"] = adjusted
        if adjusted is not None and adjusted < ALPHA and row["same_cases"]:
            row["better"] = row["method_a" if row["difference"] * row["sign"] > 0 else "method_b"]
    remarks[_UNEVEN] = sorted({row["metric"] for row in tests if not row["same_cases"]})
    constant = (row for row in tests if row["units"] >= FEWEST_FOR_BOOTSTRAP and row["ci_low"] is None)
    remarks[_CONSTANT] = sorted({row["metric"] for row in constant if row["test"] != "delong"})
    remarks[_UNSHARED] = unshared
    notes = [
        Note(remark.code, remark.wording + ": {items}", data={"items": format_list(items)})
        for remark, items in remarks.items()
        if items
    ]
    tables = {
        "scores": _scores(methods, labels, metrics),
        "ranks": Table.from_rows(_RANK_COLUMNS, ranks),
        "comparison": Table.from_rows(_COMPARISON_COLUMNS, tests),
    }
    return tables, notes + _power_note(tests)


def _references_differ(scored: Collection[Images]) -> bool:
    """Contours without their scan take the prediction's grid."""
    volumes_ml = np.array([images["ref_ml"] for images in scored])
    return bool((np.abs(volumes_ml - volumes_ml[0]) > 1e-4 * volumes_ml[0]).any())


def _groups(scored: Collection[Images], metrics: Sequence[Metric]) -> Iterator[_Group]:
    """As in summary.csv, the lesion-free images' `dice` is the proportion that is clean."""
    lesioned, free = [], []
    if any(metric.name == "dice" for metric in metrics):
        free.append(_Measure("dice", "clean", 1))
    for metric in metrics:
        lesioned.append(_Measure(metric.name, metric.name, 1 if metric.better is Better.HIGHER else -1))
        if metric.lesion_free and metric.better is Better.LOWER:
            free.append(lesioned[-1])
    for name, measures, parts in (
        ("lesioned", lesioned, [images.lesioned for images in scored]),
        ("lesion_free", free, [images.lesion_free for images in scored]),
    ):
        if measures:
            values = np.stack([part.samples([measure.column for measure in measures]) for part in parts], axis=1)
            yield _Group(name, parts[0], measures, values)


def _test_rows(group: _Group, names: list[str]) -> Iterator[dict[str, Any]]:
    images = group.images
    if not images:
        return
    firsts, seconds = np.triu_indices(len(names), 1)
    a, b = (group.values[:, side].reshape(-1, len(images)) for side in (firsts, seconds))
    same_cases = (np.isnan(a) == np.isnan(b)).all(axis=1)
    unpaired = np.isnan(a) | np.isnan(b)
    a[unpaired] = b[unpaired] = np.nan
    sizes = np.count_nonzero(~np.isnan(images.counted(a)), axis=1).tolist()
    a, b = subject_means(a, images.subjects), subject_means(b, images.subjects)
    differences = a - b
    differences[np.abs(differences) <= NOISE * np.abs(a)] = 0
    units = np.count_nonzero(~np.isnan(a), axis=1)
    means = (np.array([np.nansum(a, axis=1), np.nansum(b, axis=1)]) / np.maximum(units, 1)).T.tolist()
    results = paired_differences(differences, images.seed)
    tested = ((measure, pair) for measure in group.measures for pair in combinations(names, 2))
    for place, (measure, (first, second)) in enumerate(tested):
        is_mcnemar = measure.column == "clean" and images.independent_units == len(images)
        mean_a, mean_b = means[place] if units[place] else (None, None)
        yield {
            **{"label": images.label, "metric": measure.metric, "group": group.name, "sign": measure.sign},
            **{"method_a": first, "method_b": second, "mean_a": mean_a, "mean_b": mean_b},
            **{"n": sizes[place], "units": int(units[place]), "same_cases": int(same_cases[place])},
            "test": "mcnemar" if is_mcnemar else "sign_flip",
            **results[place]._asdict(),
        }


def _rank_rows(group: _Group, names: list[str]) -> Iterator[dict[str, Any]]:
    """Only where every method has the same images: a mean over the easy ones would flatter."""
    images, defined = group.images, ~np.isnan(group.values)
    alike: dict[bytes, list[int]] = defaultdict(list)  # measures with the same images share their resamples
    for place, flags in enumerate(defined):
        if flags.any() and (flags == flags[0]).all():
            alike[flags[0].tobytes()].append(place)
    rows: dict[int, list[dict[str, Any]]] = {}
    for places in alike.values():
        means = subject_means(group.values[places], images.subjects)
        means = means[:, :, ~np.isnan(means[0, 0])]
        signs = np.array([group.measures[place].sign for place in places])
        estimates = iter(mean_estimates(means.reshape(-1, means.shape[2]), None, images.seed))
        for place, ranks in zip(places, rank_methods(means * signs[:, None, None], images.seed), strict=True):
            measure, values = group.measures[place], group.values[place]
            shared = {"label": images.label, "metric": measure.metric, "group": group.name, "n": images.n(values[0])}
            rows[place] = []
            for name, own, rank, estimate in zip(names, values, ranks, estimates, strict=False):
                shown = share_estimate(own, images.subjects, images.seed) if measure.column == "clean" else estimate
                rows[place].append({**shared, "method": name, **shown._asdict(), **rank._asdict()})
    for place in sorted(rows):
        yield from sorted(rows[place], key=lambda row: row["rank"])


def _auroc_rows(scored: dict[str, Images]) -> Iterator[dict[str, Any]]:
    images = next(iter(scored.values()))
    positive = images["lesioned"] == 1
    if positive.all() or not positive.any():
        return
    shares = {name: placements(positive, image_scores(own)) for name, own in scored.items()}
    for first, second in combinations(shares, 2):
        mean_a, mean_b = (float(shares[name][positive].mean()) for name in (first, second))
        result = Difference(difference := mean_a - mean_b)
        if error := delong_error(positive, shares[first] - shares[second], images.subjects):
            bounds = max(difference - Z_95 * error, -1.0), min(difference + Z_95 * error, 1.0)
            result = Difference(difference, *bounds, two_sided_p(difference / error))
        yield {
            **{"label": images.label, "metric": "auroc", "group": "all", "sign": 1, "test": "delong"},
            **{"method_a": first, "method_b": second, "mean_a": mean_a, "mean_b": mean_b},
            **{"n": len(images), "units": images.independent_units, "same_cases": 1},
            **result._asdict(),
        }


def _scores(methods: Sequence[Method], labels: list[list[str]], metrics: Sequence[Metric]) -> Table:
    table: defaultdict[str, list[Any]] = defaultdict(list)
    for place, method in enumerate(methods):
        for spellings in labels:
            rows = method.cohort.rows_of_label(spellings[place])
            table["method"] += [method.name] * len(rows)
            for name, cells in (method.cohort.image_columns(rows) | {"label": [spellings[0]] * len(rows)}).items():
                table[name] += cells
            values = [row.scores.values for row in rows]
            for name in ("lesioned", "clean", *(metric.name for metric in metrics)):
                table[name] += [row.get(name) for row in values]
    return Table(dict(table))


def _power_note(tests: list[dict[str, Any]]) -> list[Note]:
    """With u subjects, no sign-flip test can give less than 2 / 2^u."""
    made = [row["units"] for row in tests if row["p"] is not None]
    if not made or any(row.get("better") for row in tests) or len(made) * 2.0 ** (1 - max(made)) < ALPHA:
        return []
    wording = "with n = {units} and {tests}, no difference can reach p_holm < {alpha}"
    if 2.0 ** (1 - max(made)) < ALPHA:
        wording += "; fewer --metrics would help"
    return [Note("no_power", wording, data={"units": max(made), "tests": pluralize(len(made), "test"), "alpha": ALPHA})]


def run_compare(options: CompareOptions) -> Result:
    """It reads records and no masks, so it uses only the end of the pipeline."""
    if len(options.results) < 2:
        raise UsageError("RESULTS", "there is nothing to compare", "Name at least two result folders")
    out = None if options.run.out is None else Path(options.run.out)
    options.page.check_has_folder(out)
    paths = _named(options.results)
    if out is not None:
        check_not_input_folder(out, paths.values())
        check_same_command(out, ["compare"])
    methods = [_load_method(name, path) for name, path in paths.items()]
    check_comparable(methods)
    cohort, subject_options = methods[0].cohort, _subject_options(options.subjects, methods)
    cases = list(dict.fromkeys(row.record.case for row in cohort.rows))
    options.page.check_overlays(cases)
    notes = list(_differences(methods))
    if subject_options.subject is not None:
        data = {"subject": subject_options.subject, "metadata": subject_options.metadata}
        notes.append(Note("averaged_by_subject", "images are averaged within each {subject} of {metadata}", data=data))
    metadata = Metadata(cases, subject_options)
    tables, remarks = compare_methods(methods, options.metrics, metadata.subjects, subject_options.seed)
    facts = {
        "methods": {name: str(path.absolute()) for name, path in paths.items()},
        "settings": cohort.settings,
        "with_roi": any("roi" in record.inputs for record in cohort.records),
        "thresholds": {method.name: method.cohort.settings.reading.threshold for method in methods},
        "options": subject_options.flat(),
        "counts": {"cases": len(cases)},
        "structures_without_reference": sum(map(len, cohort.lacking("ref").values())),
        "cases_without_reference": sum(not record.has_reference for record in cohort.records),
    }
    outputs = Outputs(tables, notes + metadata.notes + remarks, facts)
    with nullcontext() if out is None else ResultFolder(out, [f"{name}.csv" for name in tables]) as folder:
        if folder is not None:
            folder.clear(first=["comparison.csv"])
        return publish(
            "compare",
            outputs,
            folder,
            options.page,
            target="comparison",
            workers=options.run,
            write_report=write_report,
        )


def _load_method(name: str, path: Path) -> Method:
    parts = load_parts([path])
    run = parts[0].run
    return Method(name, path, run, reduce_records(joined_records(parts), run.settings))


def _named(results: Collection[FilePath]) -> dict[str, Path]:
    """Without NAME=, a method has its folder's name, or its path where folders share a name."""
    given: list[tuple[str | None, Path]] = []
    for result in results:
        name, _, rest = os.fspath(result).partition("=")
        is_named = name and rest and not os.path.lexists(result)
        given.append((name, Path(os.path.expanduser(rest))) if is_named else (None, Path(result)))  # noqa: PTH111
    short = [name or Path(os.path.abspath(path)).name for name, path in given]  # noqa: PTH100 - a link keeps its name
    uses = Counter(short)
    names = [own if name or uses[own] == 1 else path.as_posix() for own, (name, path) in zip(short, given, strict=True)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError("RESULTS", f"two methods are called {twice[0]}", "Give each once, or name them: NAME=RESULT")
    return {name: path for name, (_, path) in zip(names, given, strict=True)}


def _differences(methods: list[Method]) -> Iterator[Note]:
    """Notes on how comparable results came about differently."""
    for method in methods:
        cohort = method.cohort
        missing = [record.case for record in cohort.records if record.status == "missing"]
        if missing := missing + _in_cases(cohort.lacking("pred")):
            data = {"method": method.name, "rule": cohort.settings.missing, "missing": format_list(missing, 5)}
            yield Note("method_missing", "{method} has no prediction (--missing {rule}) for {missing}", data=data)
    for method in methods:
        if unpaired := method.run.unpaired_predictions:
            data = {"method": method.name, "predictions": pluralize(len(unpaired), "prediction")}
            yield Note("method_unpaired", "{method} has {predictions} without a reference, not compared", data=data)
    cohort = methods[0].cohort
    if lacking := _in_cases(cohort.lacking("ref")):
        data = {"rule": cohort.settings.missing_ref, "missing": format_list(lacking, 5)}
        yield Note("references_lack", "the references lack (--missing-ref {rule}) {missing}", data=data)
    versions = {method.name: method.run.scoring_version for method in methods}
    thresholds = {method.name: method.cohort.settings.reading.threshold for method in methods if method.has_maps}
    for code, what, values in (("versions", "versions of segeval", versions), ("thresholds", "thresholds", thresholds)):
        if len(set(values.values())) > 1:
            data = {"values": format_list(f"{name} {value}" for name, value in values.items())}
            yield Note(f"different_{code}", f"scored with different {what}: {{values}}", data=data)
    by_index = [method.name for method in methods if method.cohort.settings.geometry.ignore_geometry]
    if 0 < len(by_index) < len(methods):
        wording = "only some methods were scored with --ignore-geometry: {methods}"
        yield Note("geometry_partly_ignored", wording, data={"methods": format_list(by_index)})


def _in_cases(labels_by_case: dict[str, list[str]]) -> list[str]:
    return [f"{label} in {case}" for case, labels in labels_by_case.items() for label in labels]


def _subject_options(given: SubjectOptions, methods: list[Method]) -> SubjectOptions:
    """Images that a result grouped into subjects must not be tested as independent ones."""
    for method in methods:
        stored = method.run.options
        if given.subject is None and stored.get("subject"):
            if given.metadata is not None:
                return replace(given, subject=stored["subject"])
            if not Path(stored["metadata"]).is_file():
                cause = f"it was summarised with --subject {stored['subject']}, but {stored['metadata']} is not there"
                raise UsageError(method.path, cause, "Give that file with --metadata, and --subject")
            return replace(given, **{name: stored[name] for name in ("metadata", "case_column", "subject")})
    return given
