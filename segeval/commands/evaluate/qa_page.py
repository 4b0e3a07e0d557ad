"""The files that a clinic keeps: results.xlsx, and qa.html to print and sign."""

from datetime import datetime
from typing import Any

from segeval.errors import pluralize
from segeval.metrics.registry import headline_metrics
from segeval.options.settings import Settings
from segeval.reports.console import printable
from segeval.reports.display import number, sentence, title, unit_of
from segeval.stats.cohort import Cohort
from segeval.stats.gates import FAIL, NOT_CONTOURED, PASS
from segeval.table import Table
from segeval.version import __version__

ORGAN_HEADLINE = ("dice", "nsd", "hd95_mm", "apl_mm", "centroid_shift_mm", "ref_volume_ml", "pred_volume_ml")
_ORGAN_COUNTS = {"images": "cases", "missed_images": "missed", "skipped_references": "not_contoured"}
_SIGNS = {">=": "≥", "<=": "≤"}


def workbook(cohort: Cohort, tables: dict[str, Table], choices: dict[str, Any]) -> bytes:
    """`choices` are the options beyond the settings that decided the result."""
    from segeval.xlsx import workbook_bytes

    organs = cohort.settings.organs
    shown = _for_organs if organs else Table
    sheets = {"Summary": shown(tables["summary"])}
    sheets["Patients by organ" if organs else "Cases by label"] = _cases_by_label(cohort)
    if "qa" in tables:
        sheets["QA"] = tables["qa"]
    if "groups" in tables:
        sheets["Groups"] = shown(tables["groups"])
    settings = {"segeval": __version__, "date": _today()}
    tolerances = [f"{label}={mm:g}" for label, mm in cohort.settings.labels.tolerances]
    for name, value in (choices | cohort.settings.stored() | {"label_tolerance": tolerances}).items():
        if value not in (None, "", [], ()) and value is not False and not (organs and "lesion" in name):
            settings[name] = "; ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    sheets["Settings"] = Table(setting=list(settings), value=list(settings.values()))
    return workbook_bytes(sheets, marked=[FAIL])


def _for_organs(summary: Table) -> Table:
    """Every scored organ is in the first of the summary's two groups."""
    kept = {name: cells for name, cells in summary.items() if not name.startswith("lesion_free")}
    kept["metric"] = [_ORGAN_COUNTS.get(name, name) for name in kept["metric"]]
    names = {"lesioned": "mean", "label": "organ"}
    return Table({names.get(name, name.removeprefix("lesioned_")): cells for name, cells in kept.items()})


def _cases_by_label(cohort: Cohort) -> Table:
    """A block of rows for each of the main metrics, and a column for each label."""
    measured = [metric.name for metric in cohort.metrics]
    usual = ORGAN_HEADLINE if cohort.settings.organs else headline_metrics()
    metrics = [name for name in usual if name in measured] or measured
    cases = [record.case for record in cohort.records]
    table = Table(metric=[name for name in metrics for _ in cases], case=cases * len(metrics))
    absent = {
        (row.record.case, row.label): "not predicted" if "pred" in row.absent else NOT_CONTOURED
        for row in cohort.skipped
    }
    for label in cohort.labels:
        values = {row.record.case: row.scores.values for row in cohort.rows_of_label(label)}
        # A label may have the name of one of the first columns.
        table[f"{label} " if label in table else label] = [
            values[case].get(name) if case in values else absent.get((case, label))
            for name in metrics
            for case in cases
        ]
    return table


def _today() -> str:
    return datetime.now().astimezone().date().isoformat()


def outcome_of(results: list[str]) -> str:
    """Of several checks: one failure fails them all."""
    return next((result for result in (FAIL, PASS) if result in results), NOT_CONTOURED)


def qa_verdict(qa: Table) -> str:
    outcomes = [outcome_of(own["result"]) for own in qa.group_by("case").values()]
    passed, failed = outcomes.count(PASS), outcomes.count(FAIL)
    unjudged = f", and {len(outcomes) - passed - failed:,} had nothing to check" if NOT_CONTOURED in outcomes else ""
    return f"Of {pluralize(len(outcomes), 'case')}, {passed:,} met all limits and {failed:,} failed{unjudged}."


def qa_page(cohort: Cohort, qa: Table, notes: list[str]) -> bytes:
    import jinja2

    by_label = qa.group_by("label")
    cases = [
        {
            "name": case,
            "outcome": outcome_of(rows["result"]),
            "labels": [
                {"name": label, "outcome": outcome_of(own["result"]), "checks": list(map(_check, own.rows()))}
                for label, own in rows.group_by("label").items()
            ],
        }
        for case, rows in qa.group_by("case").items()
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("segeval.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(str(value)),
    )
    html = environment.get_template("qa.html").render(
        date=_today(),
        version=__version__,
        verdict=qa_verdict(qa),
        limits=[_limits_of(label, rows, cohort.settings) for label, rows in by_label.items()],
        without_limits=[label for label in cohort.labels if label not in by_label],
        cases=cases,
        notes=list(map(sentence, notes)),
    )
    return html.encode("utf-8", "backslashreplace")


def _limit_text(row: dict[str, Any]) -> str:
    return f"{_SIGNS.get(row['operator'], row['operator'])} {row['limit']:g}"


def _check(row: dict[str, Any]) -> dict[str, str]:
    value, limit = row["value"], row["limit"]
    shown = number(value, unit_of(row["metric"]))
    if value is not None and (float(shown) - limit) * (value - limit) <= 0:  # rounding would hide the side it is on
        shown = f"{value:.10g}"
    return {
        "metric": title(row["metric"]),
        "value": row["note"] or shown,
        "limit": _limit_text(row),
        "result": row["result"],
    }


def _limits_of(label: str, rows: Table, settings: Settings) -> dict[str, Any]:
    outcomes = [outcome_of(own["result"]) for own in rows.group_by("case").values()]
    return {
        "label": label,
        "limits": list(dict.fromkeys(f"{title(row['metric'])} {_limit_text(row)}" for row in rows.rows())),
        "nsd_mm": f"{settings.labels.tolerance_mm(label, settings.metrics.nsd_tolerance_mm):g}",
        "apl_mm": f"{settings.metrics.apl_tolerance:g}",
        "counts": [outcomes.count(outcome) for outcome in (PASS, FAIL, NOT_CONTOURED)],
    }
