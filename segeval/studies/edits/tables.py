"""The cohort's tables of edits and effort."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from segeval.stats.intervals import Estimate, mean_estimates, share_estimate, subject_numbers
from segeval.stats.summary import GROUPS
from segeval.stats.table import Table, from_rows
from segeval.studies.edits.case import AUDIT_COLUMNS, EDIT_COLUMNS, Columns, Edited, Row
from segeval.studies.edits.inference import KINDS
from segeval.studies.features import as_table, stacked
from segeval.studies.naming import Naming

_EFFORT = ("edits", *(f"{kind}_edits" for kind in KINDS), "added_ml", "removed_ml", "apl_mm", "dice")


def edit_tables(
    cases: Mapping[str, Edited], naming: Naming, subject_of: Mapping[str, str], seed: int
) -> dict[str, Table]:
    edits = _joined({case: edited.edits for case, edited in cases.items()}, EDIT_COLUMNS, naming)
    effort = _effort(cases, naming, edits)
    tables = {
        "edits": edits,
        "cases": from_rows(("case", "label", "lesioned", "untouched", "auto_ml", "corrected_ml", *_EFFORT), effort),
        "kinds": _kinds(edits, naming.names),
        "summary": _summary(effort, naming.names, subject_of, seed),
    }
    if audits := {case: edited.audit for case, edited in cases.items() if edited.audit is not None}:
        tables["audit"] = _joined(audits, AUDIT_COLUMNS, naming)
    return tables


def _joined(cases: Mapping[str, Columns], names: tuple[str, ...], naming: Naming) -> Table:
    table: Table = {"case": [case for case, columns in cases.items() for _ in columns["label"]]}
    table |= as_table(stacked(list(cases.values()), names))
    return table | {name: list(map(naming.of, table[name])) for name in ("label", "from_label")}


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
    return from_rows(("label", "edit", "edits", "share", "cases", "changed_ml"), rows)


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
    return from_rows(("label", "metric", *GROUPS, *spreads), summary)
