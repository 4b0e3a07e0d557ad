"""The files that a clinic keeps: results.xlsx, and qa.html to print and sign."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from segeval.commands.evaluate import EvaluateOptions
from segeval.dataset.cases import Case, unpaired_note
from segeval.errors import CohortError, UsageError, format_list, pluralize
from segeval.io.source import Source
from segeval.metrics.registry import chosen_metrics, headline_metrics
from segeval.options.groups import SummaryOptions
from segeval.options.settings import Settings
from segeval.pipeline.command import Outputs, Run
from segeval.reports.console import printable
from segeval.reports.display import number, sentence, title, unit_of
from segeval.stats.cohort import Cohort
from segeval.stats.gates import FAIL, NOT_CONTOURED, PASS, judge_cases, parse_limits
from segeval.table import Table
from segeval.version import __version__

WORKBOOK_FILE, QA_PAGE_FILE = "results.xlsx", "qa.html"
ORGAN_HEADLINE = ("dice", "nsd", "hd95_mm", "apl_mm", "centroid_shift_mm", "ref_volume_ml", "pred_volume_ml")
_ORGAN_COUNTS = {"images": "cases", "missed_images": "missed", "skipped_references": "not_contoured"}
_OF_LESIONS = ("lesions", "strata")
_SIGNS = {">=": "≥", "<=": "≤"}


def check_record_options(options: SummaryOptions, settings: Settings) -> None:
    parse_limits(options.limit, chosen_metrics(settings.metrics))
    if settings.slices and (options.limit or options.xlsx):
        flag = "--limit" if options.limit else "--xlsx"
        raise UsageError(flag, "it is for whole cases, so it cannot be combined with --slices", "Use only one")


def check_two_sides(options: EvaluateOptions, settings: Settings, cases: Sequence[Case]) -> None:
    """An export that lacks the model's contours would be scored against itself.

    Without a clinic's options, that is allowed, as a way to try segeval.
    """
    if not (options.summary.limit or options.headers.is_given or settings.organs):
        return
    if settings.pred_suffix or any(label.ref != label.pred for label in settings.labels.named):
        return
    if same := [case.name for case in cases if case.ref and case.pred and _files(case.ref) == _files(case.pred)]:
        cause = f"the prediction is the reference's own file, so every score would be perfect: {format_list(same, 3)}"
        remedy = "Give the model's files as --pred. If one file holds both sides' structures, pass --pred-suffix"
        raise UsageError("--pred", cause, remedy)


def _files(source: Source) -> set[str]:
    return set(map(os.path.realpath, source.files))


def record_options(options: SummaryOptions) -> dict[str, Any]:
    """Those that were given, for run.json. `summarize` takes them over from shards."""
    return {name: value for name, value in (("limit", options.limit), ("xlsx", options.xlsx)) if value}


def with_record(outputs: Outputs, cohort: Cohort, run: Run[EvaluateOptions]) -> Outputs:
    """With what --organs, --limit and --xlsx change. Without a summary, there is no record."""
    summary, tables, notes = run.options.summary, dict(outputs.tables), list(outputs.notes)
    if cohort.settings.organs:
        tables = {name: table for name, table in tables.items() if name not in _OF_LESIONS}
    outputs = replace(outputs, tables=tables, notes=notes)
    if "summary" not in tables:
        return outputs
    if summary.limit:
        try:
            tables["qa"], remarks = judge_cases(parse_limits(summary.limit, cohort.metrics), cohort)
        except CohortError as error:
            return replace(outputs, failures=[*outputs.failures, error])
        notes += remarks

    def files() -> Iterator[tuple[str, bytes]]:
        yield from outputs.files
        if summary.limit:
            unpaired = [unpaired_note(run.unpaired)] if run.unpaired else []
            yield QA_PAGE_FILE, qa_page(cohort, tables["qa"], [sentence(str(note)) for note in (*unpaired, *notes)])
        if summary.xlsx:
            choices = run.options.headers.flat() | summary.statistics.flat()
            yield (
                WORKBOOK_FILE,
                workbook(cohort, tables, choices | {"limit": summary.limit, "require": summary.require}),
            )

    return replace(outputs, files=files())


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
        notes=notes,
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
