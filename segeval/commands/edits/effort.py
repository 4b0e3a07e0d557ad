"""The cohort's tables of edits, their groups, and the effort that they took."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from segeval.commands import write_report
from segeval.commands.edits import EditsOptions
from segeval.commands.edits.inference import (
    AUDIT_COLUMNS,
    AUDITED,
    CORRECTED,
    EDIT_COLUMNS,
    GAP,
    KINDS,
    VERDICTS,
    Columns,
    Edited,
    edit_case,
)
from segeval.commands.edits.rules import (
    GROUPS_FOLDER,
    RULES_FILE,
    check_unedited,
    group_files,
    propose_rules,
    rules_bytes,
)
from segeval.core.region import Array
from segeval.dataset.cases import AUTOMATIC, Case, Role
from segeval.errors import UsageError, format_list, pluralize
from segeval.metrics.features import as_table, stacked, taken
from segeval.metrics.registry import Kind
from segeval.notes import Note
from segeval.pipeline.command import Command, Outputs, Result, Run
from segeval.pipeline.runner import run_command
from segeval.pipeline.studies import StudyCohort
from segeval.results.records import CaseRecord
from segeval.stats.estimates import IntervalMethod, mean_estimates, share_estimate
from segeval.stats.intervals import Estimate, group_cells, subject_numbers
from segeval.stats.summary import GROUPS
from segeval.table import Table

_EFFORT = ("edits", *(f"{kind}_edits" for kind in KINDS), "added_ml", "removed_ml", "apl_mm", "dice")
_CASE_COLUMNS = ("case", "label", "lesioned", "untouched", "auto_ml", "corrected_ml", *_EFFORT)
# An empty mask is the worst in these. The other columns have no worst value, as a mask can hold any number of errors.
_KNOWN_WHEN_WORST = ("case", "label", "lesioned", "corrected_ml", "add_edits", "added_ml", "apl_mm", "dice")

_ON_LOG_SCALE = ("voxels", "elongation", "flatness")
_ON_PLAIN_SCALE = ("off_centre_mm", "height_mm")
_MEDIANS = ("volume_ml", "changed_ml", "elongation", "flatness", "off_centre_mm", "height_mm")
_MOST_GROUPS = 4  # of one kind and label
_EDITS_PER_GROUP = 10
_LEAST_VARIANCE = 0.05  # of the standardised features; or lone voxels, which are all alike, would be a group


Row = dict[str, Any]


def reduce_cases(records: Sequence[CaseRecord], run: Run[EditsOptions]) -> Outputs:
    options, cohort = run.options, StudyCohort(records, run, Edited)

    def counted(case: str, roles: Sequence[str], rules: Sequence[str] = ("skip", "refuse")) -> list[str]:
        """The labels, without those that one of these roles lacks under one of these rules."""
        excluding = {role for role in roles if run.rule(role) in rules}
        return [label for label in cohort.names if excluding.isdisjoint(cohort.absent(case, label))]

    first_pass = (CORRECTED, AUTOMATIC)
    labels = {case: own for case in cohort.results if (own := counted(case, first_pass, ["skip"]))}
    cases = {case: cohort.results[case] for case in labels}
    edits = _joined(
        {case: (found.edits, counted(case, first_pass)) for case, found in cases.items()}, (*EDIT_COLUMNS, GAP), cohort
    )
    gaps_mm = edits.pop(GAP)
    effort = _effort(labels, edits, cohort, run)
    tables = {
        "edits": edits,
        "cases": cohort.with_status(Table.from_rows(_CASE_COLUMNS, effort)),
        "kinds": _kinds(edits, cohort.names),
        "summary": _summary(
            effort, cohort.names, run.subjects, IntervalMethod(options.subjects.interval, options.subjects.seed)
        ),
    }
    notes, facts = list(cohort.notes), {"labels": cohort.names}
    audits = {
        case: (found.audit, counted(case, (*first_pass, AUDITED))) for case, found in cases.items() if found.audit
    }
    if audits:
        tables["audit"] = _joined(audits, AUDIT_COLUMNS, cohort)
    if 0 < len(audits) < len(cases):
        notes.append(Note("partly_audited", f"{len(audits):,} of {pluralize(len(cases), 'case')} audited"))
    if options.group_edits.groups:
        edits["group"], tables["groups"] = _group_edits(edits, options.subjects.seed)
    if cohort.failure or cohort.failed:
        return Outputs(tables, notes, facts, failures=cohort.failures)
    lesions = {
        case: {label: own for label, own in cohort.renamed(found.lesions).items() if label in labels[case]}
        for case, found in cases.items()
    }
    proposals = propose_rules(
        lesions, cohort.names, run.subjects, options.group_edits.loss_weight, options.subjects.seed
    )
    tables["rules"], rules = proposals.table(), proposals.rules
    notes.append(Note("rules", proposals.remark))
    if cohort.is_joined:  # the label has a name that the automatic masks do not use
        rules = [proposal._replace(rule=replace(proposal.rule, label=None)) for proposal in rules]
    files = [(RULES_FILE, rules_bytes(rules, run.settings, proposals.remark))]
    if options.group_edits.groups:
        with_gaps = Table({**edits, GAP: gaps_mm})
        own_files = dict(
            group_files(with_gaps, list(lesions.values()), run.settings, names_labels=not cohort.is_joined)
        )
        files += own_files.items()
        wording = "rules for the groups that delete, relabel or merge: {files}"
        notes.append(Note("group_rules", wording, data={"files": format_list(own_files)}))
    return Outputs(tables, notes, facts, files)


def _joined(
    cases: Mapping[str, tuple[Columns, Collection[str]]], names: tuple[str, ...], cohort: StudyCohort[Edited]
) -> Table:
    """From each case's columns and the labels that count in it."""
    parts = []
    for case, (columns, counted) in cases.items():
        labels = [cohort.of(label) for label in cohort.results[case].labels]
        if skipped := [place for place, label in enumerate(labels) if label not in counted]:
            columns = taken(columns, ~np.isin(columns["label"], skipped))
        words = {"label": labels, "from_label": labels, "edit": KINDS, "audit": VERDICTS}
        texts = {
            name: np.array([*words[name], None], object)[columns[name].astype(int)] for name in words if name in names
        }
        columns = {GAP: np.full(len(columns["label"]), np.nan)} | columns  # older records lack it
        parts.append(columns | texts | {"case": np.array([case], object).repeat(len(columns["label"]))})
    return as_table(stacked(parts, ("case", *names)))


def _effort(
    labels: Mapping[str, Sequence[str]], edits: Table, cohort: StudyCohort[Edited], run: Run[EditsOptions]
) -> list[Row]:
    """A row for each case's labels. A relabelling counts under the new label, but leaves neither label untouched."""
    counts = Counter(zip(edits["case"], edits["label"], edits["edit"], strict=True))
    touched = {key[:2] for key in counts}.union(zip(edits["case"], edits["from_label"], strict=True))
    rows = []
    for case, own in labels.items():
        found = cohort.results[case]
        effort = cohort.renamed(found.effort)
        for label in own:
            by_kind = {f"{kind}_edits": counts[case, label, kind] for kind in KINDS}
            row: Row = {"case": case, "label": label, **effort.get(label, found.no_effort), **by_kind}
            row.update(untouched=int((case, label) not in touched), edits=sum(by_kind.values()))
            if run.rule(AUTOMATIC) == "worst" and AUTOMATIC in cohort.absent(case, label):
                row = {name: row.get(name) for name in _KNOWN_WHEN_WORST} | {"untouched": 0}
            rows.append(row)
    return rows


def _kinds(edits: Table, labels: Sequence[str]) -> Table:
    groups: dict[tuple[str, str], list[int]] = {key: [] for key in product(labels, KINDS)}
    for row, key in enumerate(zip(edits["label"], edits["edit"], strict=True)):
        groups[key].append(row)
    totals, rows = Counter(edits["label"]), []
    for (label, kind), own in groups.items():
        volumes_ml = [edits["changed_ml"][row] for row in own]
        rows.append(
            {
                "label": label,
                "edit": kind,
                "edits": len(own),
                "share": len(own) / totals[label] if totals[label] else None,
                "cases": len({edits["case"][row] for row in own}),
                "changed_ml": None if None in volumes_ml else float(sum(volumes_ml)),
            }
        )
    return Table.from_rows(("label", "edit", "edits", "share", "cases", "changed_ml"), rows)


def _summary(effort: list[Row], labels: Sequence[str], subject_of: Mapping[str, str], method: IntervalMethod) -> Table:
    """Means for an image. An image is lesioned if its corrected mask has the label."""
    summary: list[Row] = []
    kinds = [
        Kind.SCORE if name == "dice" else Kind.COUNT if name.endswith("edits") else Kind.AMOUNT for name in _EFFORT
    ]
    by_group = defaultdict(list)
    for row in effort:
        by_group[row["label"], row["lesioned"]].append(row)
    for label in labels:
        cells: dict[str, Row] = {name: {"label": label, "metric": name} for name in ("images", "untouched", *_EFFORT)}
        summary += cells.values()
        for group, lesioned in zip(GROUPS, (1, 0), strict=True):
            rows = by_group[label, lesioned]
            subjects = subject_numbers(subject_of[row["case"]] for row in rows)
            samples = np.array([[row.get(name) for row in rows] for name in _EFFORT], np.float64)
            untouched = share_estimate([row["untouched"] for row in rows], subjects, method)
            estimates = [Estimate(len(rows)), untouched, *mean_estimates(samples, kinds, subjects, method)]
            counts = [len(rows), len(rows), *np.isfinite(samples).sum(axis=1).tolist()]
            for target, estimate, count in zip(cells.values(), estimates, counts, strict=True):
                target.update(group_cells(group, estimate, count))
    spreads = (f"{group}_{name}" for group in GROUPS for name in ("n", "ci_low", "ci_high"))
    return Table.from_rows(("label", "metric", *GROUPS, *spreads), summary)


def _group_edits(edits: Table, seed: int) -> tuple[list[int], Table]:
    """Each edit's group, and groups.csv. Groups are numbered from the largest."""
    alike = defaultdict(list)
    for row, key in enumerate(zip(edits["label"], edits["edit"], strict=True)):
        alike[key].append(row)
    groups: list[list[int]] = []
    for rows, clusters in zip(alike.values(), _clusters(map(edits.take, alike.values()), seed), strict=True):
        groups += [np.array(rows)[clusters == cluster].tolist() for cluster in np.unique(clusters)]
    group_of, described = [0] * edits.row_count, []
    for number, rows in enumerate(sorted(groups, key=lambda rows: (-len(rows), rows)), 1):
        for row in rows:
            group_of[row] = number
        group = edits.take(rows)
        cells = {"group": number, "label": group["label"][0], "edit": group["edit"][0]}
        cells |= {"edits": len(rows), "cases": len(set(group["case"]))}
        cells |= {f"median_{name}": None if None in group[name] else median(group[name]) for name in _MEDIANS}
        described.append(cells)
    columns = ("group", "label", "edit", "edits", "cases", *(f"median_{name}" for name in _MEDIANS))
    return group_of, Table.from_rows(columns, described)


def _clusters(tables: Iterable[Table], seed: int) -> Iterator[Array]:
    """Each table's, from the Gaussian mixture with the best Bayesian information criterion."""
    from sklearn.mixture import GaussianMixture  # importing it takes longer than a small run
    from threadpoolctl import threadpool_limits

    mixture = partial(GaussianMixture, reg_covar=_LEAST_VARIANCE, max_iter=500, n_init=2, random_state=seed % 2**32)
    with threadpool_limits(1):
        for edits in tables:
            values = np.array([edits[name] for name in (*_ON_LOG_SCALE, *_ON_PLAIN_SCALE)], np.float64).T.copy()
            values[:, : len(_ON_LOG_SCALE)] = np.log(values[:, : len(_ON_LOG_SCALE)])
            values = values[:, values.std(axis=0) > 1e-9]  # also drops what is undefined
            distinct = len(np.unique(values, axis=0)) if values.size else 1
            most = min(edits.row_count // _EDITS_PER_GROUP, distinct, _MOST_GROUPS)
            if most < 2:
                yield np.zeros(edits.row_count, int)
                continue
            values = (values - values.mean(axis=0)) / values.std(axis=0)
            fitted = [mixture(count).fit(values) for count in range(1, most + 1)]
            yield fitted[np.argmin([model.bic(values) for model in fitted])].predict(values)


def _roles(options: EditsOptions) -> list[Role]:
    if options.files.pairs is not None and (options.auto or options.corrected):
        raise UsageError("--pairs", "it cannot be combined with --auto or --corrected", "Remove one of them")
    if options.files.pairs is None and (options.auto is None or options.corrected is None):
        raise UsageError("--auto and --corrected", "both are required", "Give both, or give --pairs FILE.csv")
    roles = [
        Role(CORRECTED, options.corrected, "--corrected"),
        Role(AUTOMATIC, options.auto, "--auto", is_prediction=True),
    ]
    if options.audited is not None:
        roles.append(Role(AUDITED, options.audited, "--audited", is_optional=True))
    return roles


def _check(run: Run[EditsOptions], cases: Sequence[Case]) -> None:
    options = run.options
    if options.audited and cases and not run.is_part and not any(AUDITED in case.sources for case in cases):
        raise UsageError(
            options.audited, "none of its masks matches a corrected mask", "Give a case's files the same name"
        )
    if options.run.out is not None:
        for path in (Path(options.run.out, RULES_FILE), *Path(options.run.out, GROUPS_FOLDER).glob("[0-9]*.toml")):
            check_unedited(path)


COMMAND = Command(
    "edits",
    EditsOptions,
    edit_case,
    reduce_cases,
    roles=_roles,
    result_type=Edited,
    prepare=_check,
    files=("edits.csv", "cases.csv", "kinds.csv", "rules.csv", RULES_FILE),
    write_report=write_report,
)


def run_edits(options: EditsOptions) -> Result:
    """Infer the edits that turned automatic masks into corrected ones, and propose rules that would save some.

    The tables are `edits`, `cases`, `kinds`, `rules` and `summary` and, when asked for, `audit` and `groups`.
    """
    return run_command(COMMAND, options)
