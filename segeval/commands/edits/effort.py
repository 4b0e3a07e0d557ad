"""The cohort's tables of edits and effort."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np

from segeval.commands.edits import EditsOptions
from segeval.commands.edits.inference import (
    AUDIT_COLUMNS,
    AUDITED,
    CORRECTED,
    EDIT_COLUMNS,
    KINDS,
    Columns,
    Edited,
    Row,
    edit_case,
)
from segeval.commands.edits.rules import RULES_FILE, Proposals, check_unedited, propose_rules, rules_bytes
from segeval.core.region import Array
from segeval.dataset.cases import AUTOMATIC, MaskSet, expecting_automatic, listed_sets, mask_sets, within_regions
from segeval.errors import CohortError, UsageError, format_list, pluralize
from segeval.labels.dataset_json import with_label_file
from segeval.labels.resolver import Naming
from segeval.metrics.features import as_table, stacked
from segeval.pipeline.loading import mask_settings
from segeval.pipeline.result import Result
from segeval.pipeline.runner import Study, subjects_of
from segeval.stats.intervals import Estimate, mean_estimates, share_estimate, subject_numbers
from segeval.stats.summary import GROUPS
from segeval.table import Table

_EFFORT = ("edits", *(f"{kind}_edits" for kind in KINDS), "added_ml", "removed_ml", "apl_mm", "dice")
_ON_LOG_SCALE = ("voxels", "elongation", "flatness")
_ON_PLAIN_SCALE = ("off_centre_mm", "height_mm")
_MEDIANS = ("volume_ml", "changed_ml", "elongation", "flatness", "off_centre_mm", "height_mm")
_MOST_GROUPS = 4  # of one kind and label
_EDITS_PER_GROUP = 10
_LEAST_VARIANCE = 0.05  # of the standardised features; or lone voxels, which are all alike, would be a group


def edit_tables(
    cases: Mapping[str, Edited], naming: Naming, subject_of: Mapping[str, str], seed: int
) -> dict[str, Table]:
    edits = _joined({case: edited.edits for case, edited in cases.items()}, EDIT_COLUMNS, naming)
    effort = _effort(cases, naming, edits)
    tables = {
        "edits": edits,
        "cases": Table.from_rows(
            ("case", "label", "lesioned", "untouched", "auto_ml", "corrected_ml", *_EFFORT), effort
        ),
        "kinds": _kinds(edits, naming.names),
        "summary": _summary(effort, naming.names, subject_of, seed),
    }
    if audits := {case: edited.audit for case, edited in cases.items() if edited.audit is not None}:
        tables["audit"] = _joined(audits, AUDIT_COLUMNS, naming)
    return tables


def _joined(cases: Mapping[str, Columns], names: tuple[str, ...], naming: Naming) -> Table:
    table = Table({"case": [case for case, columns in cases.items() for _ in columns["label"]]})
    table |= as_table(stacked(list(cases.values()), names))
    return Table(table | {name: list(map(naming.of, table[name])) for name in ("label", "from_label")})


def _effort(cases: Mapping[str, Edited], naming: Naming, edits: Table) -> list[Row]:
    """A relabelling counts under the new label, but leaves neither label untouched."""
    counts = Counter(zip(edits["case"], edits["label"], edits["edit"], strict=True))
    touched = {key for name in ("label", "from_label") for key in zip(edits["case"], edits[name], strict=True)}
    rows = []
    for case, edited in cases.items():
        effort = naming.renamed(edited.effort)
        for label in naming.names:
            by_kind = {f"{kind}_edits": counts[case, label, kind] for kind in KINDS}
            known = {"case": case, "label": label, "untouched": int((case, label) not in touched)}
            rows.append(effort.get(label, edited.no_effort) | known | by_kind | {"edits": sum(by_kind.values())})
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


def _summary(effort: list[Row], labels: Sequence[str], subject_of: Mapping[str, str], seed: int) -> Table:
    """Means for an image. An image is lesioned if its corrected mask has the label."""
    summary: list[Row] = []
    for index, label in enumerate(labels):
        cells: dict[str, Row] = {name: {"label": label, "metric": name} for name in ("images", "untouched", *_EFFORT)}
        summary += cells.values()
        for group, lesioned in zip(GROUPS, (1, 0), strict=True):
            rows = [row for row in effort[index :: len(labels)] if row["lesioned"] == lesioned]
            subjects = subject_numbers(subject_of[row["case"]] for row in rows)
            samples = np.array([[row.get(name) for row in rows] for name in _EFFORT], np.float64)
            untouched = share_estimate([row["untouched"] for row in rows], subjects, seed)
            estimates = [Estimate(len(rows)), untouched, *mean_estimates(samples, subjects, seed)]
            counts = [len(rows), len(rows), *np.isfinite(samples).sum(axis=1).tolist()]
            for target, (value, low, high), count in zip(cells.values(), estimates, counts, strict=True):
                target.update({group: value, f"{group}_n": count, f"{group}_ci_low": low, f"{group}_ci_high": high})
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


_FILES = ("edits.csv", "cases.csv", "kinds.csv", "rules.csv", RULES_FILE)


def run_edits(options: EditsOptions) -> Result:
    """Infer the edits that turned automatic masks into corrected ones, and propose rules that would save some.

    The tables are `edits`, `cases`, `kinds`, `rules` and `summary` and, when asked for, `audit` and `groups`.
    """
    settings = mask_settings(options)
    found = _found(options)
    cases = [case for case in found if CORRECTED in case.masks]
    uncorrected = [case.name for case in found if CORRECTED not in case.masks]
    cases = expecting_automatic(cases, options.missing, options.auto or options.pairs, uncorrected)
    cases = within_regions(cases, options)
    audited = sum(AUDITED in case.masks for case in cases)
    if options.audited is not None and not audited:
        raise UsageError(options.audited, "none of its masks has a corrected one", "Name the files alike")
    subject_of = subjects_of(cases, options)
    if options.out is not None:
        check_unedited(Path(options.out, RULES_FILE))
    inputs = [options.auto, options.corrected, options.audited, options.pairs, options.images, options.roi]
    with Study("edits", options, "summary", [*inputs, options.metadata]).open(cases, _FILES) as study:
        if uncorrected:
            study.note(
                f"{pluralize(len(uncorrected), 'case')} without a corrected mask, left out: {format_list(uncorrected)}"
            )
        if 0 < audited < len(cases):
            study.note(f"{audited:,} of {pluralize(len(cases), 'case')} audited")
        outcomes = study.by_name(partial(edit_case, settings), cases)
        studied = {name: case for name, case in outcomes.items() if case is not None}
        if skipped := sorted(outcomes.keys() - studied.keys()):
            study.note(
                f"{pluralize(len(skipped), 'case')} without a readable automatic mask, skipped: {format_list(skipped)}"
            )
        naming = Naming(list(studied.values()), [CORRECTED, AUTOMATIC, AUDITED], settings)
        if not studied and not study.failures:
            naming.failure = CohortError("--missing skip", "it left no case", "Drop it to see the causes")
        study.note(*naming.notes)
        study.note_cases({name: case.notes for name, case in studied.items()})
        edited = {name: naming.found(case) for name, case in studied.items()}
        tables = edit_tables(edited, naming, subject_of, options.seed)
        tables["cases"] = study.with_status(tables["cases"], naming.names, {it: studied[it].notes for it in studied})
        if options.groups:
            tables["edits"]["group"], tables["groups"] = _group_edits(tables["edits"], options.seed)
        if not study.failures and not naming.failure:
            lesions = {name: naming.renamed(case.lesions) for name, case in edited.items()}
            proposals = propose_rules(lesions, naming.names, subject_of, options.loss_weight, options.seed)
            study.note(proposals.remark)
            tables["rules"] = proposals.table()
            study.write({RULES_FILE: _rules_file(proposals, naming, options)})
        return study.finish(tables, {"labels": naming.names}, naming.failure)


def _found(options: EditsOptions) -> list[MaskSet]:
    audited = {} if options.audited is None else {AUDITED: (options.audited, "--audited")}
    if options.pairs is not None:
        if options.auto or options.corrected:
            raise UsageError("--pairs", "it takes the place of --auto and --corrected", "Drop it, or drop them")
        return mask_sets(audited, options, listed_sets(options.pairs, CORRECTED, options))
    if options.auto is None or options.corrected is None:
        raise UsageError("--auto and --corrected", "both are needed", "Give them, or --pairs FILE.csv")
    paths = {CORRECTED: (options.corrected, "--corrected"), AUTOMATIC: (options.auto, "--auto")}
    return mask_sets(paths | audited, options)


def _rules_file(proposals: Proposals, naming: Naming, options: EditsOptions) -> bytes:
    # A joined label has a name that the automatic masks do not use.
    rules = [it._replace(rule=replace(it.rule, label=None)) if naming.is_joined else it for it in proposals.rules]
    return rules_bytes(rules, with_label_file(options), proposals.remark)
