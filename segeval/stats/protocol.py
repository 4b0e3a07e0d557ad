"""A protocol's values for a cohort, and its own aggregate."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from segeval.errors import CohortError, format_list
from segeval.labels.names import is_number, name_keys
from segeval.metrics.aligned import label_plan
from segeval.metrics.confusion import BACKGROUND
from segeval.metrics.protocols import Values
from segeval.metrics.protocols.catalogue import PROTOCOLS
from segeval.metrics.protocols.tools import ABSENT
from segeval.results.records import CaseRecord
from segeval.stats.bootstrap import quantiles
from segeval.stats.cohort import Cohort
from segeval.stats.thresholds import auroc, average_precision
from segeval.table import Table

Scores = dict[str, dict[str, Values]]  # by case, then label

FOREGROUND_MEAN = "foreground_mean"
_SPREAD = {"min": 0, "q1": 0.25, "median": 0.5, "q3": 0.75, "max": 1}
_COLUMNS = ("protocol", "label", "metric", "value", "n", "sd", *_SPREAD)
_NNUNET_NAMES = {"dice": "Dice", "iou": "IoU", "ref_voxels": "n_ref", "pred_voxels": "n_pred"}


def protocol_scores(records: list[CaseRecord], cohort: Cohort) -> Scores:
    """Raises a CohortError if the protocol does not fit a case."""
    name = str(cohort.settings.protocol)
    if misfits := [record for record in records if "misfit" in record.details["protocol"]]:
        cause, remedy = misfits[0].details["protocol"]["misfit"]
        cases = format_list((record.case for record in misfits), 3)
        raise CohortError(f"--protocol {name}", f"{cause} ({cases})" if cases else cause, remedy)
    scores = {}
    for record in records:
        labels = dict(record.details["protocol"]["labels"])
        if record.status == "missing" and cohort.settings.missing == "worst":
            for label in record.details["protocol"]["lesion_free"]:
                labels[label] = _as_worst(labels[label], name)
        scores[record.case] = labels
    if any(ABSENT in labels for labels in scores.values()):
        scores = _on_cohort_labels(scores, cohort)
    return {
        case: {
            label: _as_worst(values, name) if cohort.is_worst(case, label) else values
            for label, values in labels.items()
            if not cohort.is_left_out(case, label)
        }
        for case, labels in scores.items()
    }


def _as_worst(values: Values, protocol: str) -> Values:
    return dict.fromkeys(_numbers(values)) | dict(PROTOCOLS[protocol].worst)


def _on_cohort_labels(scores: Scores, cohort: Cohort) -> Scores:
    """Where each case was scored for the labels that it has, give it all of the cohort's."""
    key_of = name_keys([cohort.labels, *scores.values()])
    known = {key_of[label] for label in cohort.labels}
    others = {
        label
        for labels in scores.values()
        for label, values in labels.items()
        if key_of[label] not in known and (values["ref_voxels"] or values["pred_voxels"])
    }
    if others:
        cause = f"it compares equal values only, and one side has {format_list(sorted(others))}"
        raise CohortError("--protocol nnunet", cause, "Pass --binary, or --label NAME=REF_VALUES:PRED_VALUES")
    by_key = {case: {key_of[label]: it for label, it in labels.items()} for case, labels in scores.items()}
    return {
        case: {label: by_key[case].get(key_of[label], labels[ABSENT]) for label in cohort.labels}
        for case, labels in scores.items()
    }


def case_table(scores: Scores) -> Table:
    """protocol.csv."""
    rows = (
        {"case": case, "label": label, "metric": metric, "value": value}
        for case, labels in scores.items()
        for label, values in labels.items()
        for metric, value in _numbers(values).items()
    )
    return Table.from_rows(("case", "label", "metric", "value"), rows)


def aggregate(scores: Scores, name: str) -> Table:
    """protocol_summary.csv. A value is the mean over the cases that define it, but for PI-CAI's."""
    summarise = _picai_rows if name == "picai" else _mean_rows
    rows = [row | {"label": label} for label, cases in _by_label(scores).items() for row in summarise(cases)]
    if name == "nnunet":
        rows += [{"label": FOREGROUND_MEAN, "metric": metric, "value": mean} for metric, mean in _over_labels(rows)]
    return Table.from_rows(_COLUMNS, (row | {"protocol": name} for row in rows))


def _by_label(scores: Scores) -> dict[str, list[Values]]:
    by_label = defaultdict(list)
    for labels in scores.values():
        for label, values in labels.items():
            by_label[label].append(values)
    return by_label


def _numbers(values: Values) -> Values:
    return {metric: value for metric, value in values.items() if not isinstance(value, list)}


def _mean_rows(cases: list[Values]) -> Iterator[dict[str, Any]]:
    for metric in cases[0]:
        sample = np.sort(np.array([it[metric] for it in cases if it[metric] is not None], float))
        row: dict[str, Any] = {"metric": metric, "value": None, "n": len(sample)}
        if len(sample):
            row |= {"value": float(sample.mean()), "sd": float(sample.std(ddof=1)) if len(sample) > 1 else None}
            row |= zip(_SPREAD, map(float, quantiles(sample, tuple(_SPREAD.values()))), strict=True)
        yield row


def _picai_rows(cases: list[Values]) -> Iterator[dict[str, Any]]:
    hits, false = ([it for case in cases for it in case.get(name, ())] for name in ("tp_confidences", "fp_confidences"))
    missed = sum(case["lesion_fn"] or 0 for case in cases)
    precision = average_precision([True] * len(hits) + [False] * len(false), hits + false, len(hits) + missed)
    # The worst result for a benign case is the highest confidence.
    confidences = [math.inf if case["confidence"] is None else case["confidence"] for case in cases]
    area = auroc([case["lesioned"] for case in cases], confidences).value
    values = {
        "score": None if area is None or precision is None else (area + precision) / 2,
        "auroc": area,
        "average_precision": precision,
        "lesion_tp": len(hits),
        "lesion_fp": len(false),
        "lesion_fn": missed,
    }
    return ({"metric": metric, "value": value, "n": len(cases)} for metric, value in values.items())


def _over_labels(rows: list[dict[str, Any]]) -> Iterator[tuple[str, float | None]]:
    """The plain mean of the labels' means. As in nnU-Net, one undefined mean leaves it undefined."""
    for metric in dict.fromkeys(row["metric"] for row in rows):
        means = [row["value"] for row in rows if row["metric"] == metric]
        yield metric, None if None in means else sum(means) / len(means)


def _nnunet_keys(cohort: Cohort) -> dict[str, str]:
    """nnU-Net reads each key back as a value, "3", or as a region, "(1, 2)". Only a segment keeps its name."""
    defined = json.loads(cohort.settings.defined_labels or "{}")
    values = {
        label.name: tuple(dict.fromkeys(int(value) for value in label.ref if is_number(value)))
        for label in label_plan(cohort.settings).named
    }
    has_regions = any(len(members) > 1 for members in values.values())
    keys = {label: label for label in cohort.labels}
    for label, members in values.items():
        if members:
            is_region = has_regions and (len(members) > 1 or not isinstance(defined.get(label), int))
            keys[label] = str(members if is_region else members[0])
    # Labels may differ only in the prediction's values.
    return keys if len(set(keys.values())) == len(keys) else {label: label for label in cohort.labels}


def nnunet_summary(values: Table, summary: Table, cohort: Cohort) -> dict[str, Any]:
    """summary.json as nnU-Net writes it, with NaN for an undefined value."""
    targets = _nnunet_keys(cohort)
    by_case: dict[str | None, dict[str, Values]] = defaultdict(lambda: defaultdict(dict))  # the means under None
    for row in (*values.rows(), *summary.rows()):
        name = _NNUNET_NAMES.get(row["metric"], row["metric"].upper())
        target = targets.get(row["label"], FOREGROUND_MEAN)
        by_case[row.get("case")][target][name] = math.nan if row["value"] is None else row["value"]
    per_case = [
        {
            "metrics": by_case[record.case],
            "prediction_file": record.inputs.get("pred", {}).get("path"),
            "reference_file": record.inputs.get("ref", {}).get("path"),
        }
        for record in cohort.records
        if record.case in by_case
    ]
    return {FOREGROUND_MEAN: by_case[None].pop(FOREGROUND_MEAN, {}), "mean": by_case[None], "metric_per_case": per_case}


def challenge_outputs(cohort: Cohort) -> tuple[dict[str, Table], dict[str, Any]]:
    """Tables by file name without .csv, and JSON documents by file name. May raise CohortError."""
    tables = challenge_tables(cohort)
    if cohort.settings.protocol != "nnunet":
        return tables, {}

    return tables, {"summary.json": nnunet_summary(tables["protocol"], tables["protocol_summary"], cohort)}


def challenge_tables(cohort: Cohort) -> dict[str, Table]:
    settings = cohort.settings
    records = [it for it in cohort.records if it.status != "missing" or settings.missing != "skip"]
    tables = {"confusion": _confusion(records, cohort)} if settings.confusion else {}
    if settings.protocol is not None:
        scores = protocol_scores(records, cohort)
        tables |= {"protocol": case_table(scores), "protocol_summary": aggregate(scores, settings.protocol)}
    return tables


def _confusion(records: list[CaseRecord], cohort: Cohort) -> Table:
    """A row for each two labels that share voxels anywhere in the cohort."""
    # A structure that was not annotated would count as background.
    details = [record.details["confusion"] for record in records if not cohort.is_left_out(record.case)]
    key_of = {BACKGROUND: BACKGROUND} | cohort.key_of
    names = [BACKGROUND, *cohort.labels]
    place = {key_of[name]: number for number, name in enumerate(names)}
    cells: dict[tuple[int, int], list[tuple[int, float | None]]] = defaultdict(list)
    totals: dict[int, int] = defaultdict(int)
    for it in details:
        for ref, pred, voxels in it["cells"]:
            cells[place[key_of[ref]], place[key_of[pred]]].append((voxels, it["voxel_ml"]))
        for ref, voxels in it["ref_voxels"].items():
            totals[place[key_of[ref]]] += voxels
    rows = []
    for (ref, pred), found in sorted(cells.items()):
        voxels = sum(count for count, _ in found)
        volumes = [count * voxel_ml for count, voxel_ml in found if voxel_ml is not None]
        volume_ml = sum(volumes) if len(volumes) == len(found) else None
        rows.append((names[ref], names[pred], voxels, volume_ml, voxels / totals[ref], len(found)))
    columns = ("ref_label", "pred_label", "voxels", "volume_ml", "share_of_ref", "cases")
    return Table.from_rows(columns, (dict(zip(columns, row, strict=True)) for row in rows))
