"""Masks as rules change them, and the list of the changed lesions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from segeval.commands.apply_rules import ApplyRulesOptions
from segeval.commands.edits.rules import read_rules
from segeval.core.mask import Mask
from segeval.core.region import Region
from segeval.dataset.cases import AUTOMATIC, Role
from segeval.errors import format_list, pluralize
from segeval.io.source import Source
from segeval.io.writing import WRITABLE, default_extension, label_map, mask_bytes, stored_axes, structure_file
from segeval.labels.names import is_number, label_order
from segeval.metrics.aligned import AlignedCase
from segeval.metrics.features import FEATURES, as_table, in_order, taken
from segeval.notes import Note
from segeval.pipeline.command import Command, Outputs, Result, Run
from segeval.pipeline.loading import are_disjoint
from segeval.pipeline.postprocessing import ACTIONS, MaskLesions, Rule
from segeval.pipeline.runner import run_command
from segeval.reports.display import Block, Notice, Presentation
from segeval.reports.page import Results
from segeval.results.records import CaseRecord
from segeval.table import Table

_CHANGE_COLUMNS = ("case", "label", "rule", "delete_if", *FEATURES)


@dataclass(frozen=True)
class Applied:
    changes: list[dict[str, Any]]
    labels: list[str]
    has_structure_files: bool


def _apply_to_case(
    rules: Sequence[Rule], case: AlignedCase, run: Run[ApplyRulesOptions]
) -> tuple[CaseRecord, dict[str, bytes]]:
    """The log names the first rule that holds for each lesion."""
    lesions, changes = MaskLesions(case.masks[AUTOMATIC], run.settings), []
    mask, chosen = lesions.apply(rules)
    for label, numbers in chosen.items():
        features = lesions.labels[label].features
        order = in_order(features)
        for row in as_table(taken(features | {"rule": numbers}, order[numbers[order] > 0])).rows():
            changes.append(row | {"case": case.name, "label": label, **_described(rules[row["rule"] - 1])})
    files = _files(case.name, case.sources[AUTOMATIC], mask, mask.structures)
    applied = Applied(changes, list(case.members), any(name.startswith(f"{case.name}/") for name in files))
    return CaseRecord(case.name, "ok", result=applied), files


def _described(rule: Rule) -> dict[str, Any]:
    """By the keys of rules.toml."""
    entries = {f"{rule.action}_if": str(rule), "to": rule.to, "within_mm": rule.within_mm}
    return {key: value for key, value in entries.items() if value is not None}


def _files(case: str, source: Source, mask: Mask, structures: dict[str, Region]) -> dict[str, bytes]:
    """A label map keeps its values and, where it can, its format. Other masks get a file for each structure."""
    extension = default_extension(mask.grid)
    if not source.structures and all(map(is_number, structures)) and are_disjoint(structures.values()):
        own = next((ending for ending in WRITABLE if source.path.name.lower().endswith(f".{ending}")), extension)
        extension = own if own in ("nii", "png") or mask.grid.positioned else extension
        runs = label_map((int(name), region) for name, region in structures.items())
        return {f"{case}.{extension}": mask_bytes(runs, mask.grid, extension, axes=stored_axes(source, mask.grid))}
    return {
        structure_file(case, name, extension): mask_bytes(label_map([(1, region)]), mask.grid, extension)
        for name, region in structures.items()
    }


def _reduce_cases(rules: Sequence[Rule], records: Sequence[CaseRecord], run: Run[ApplyRulesOptions]) -> Outputs:
    cases: dict[str, Applied] = {record.case: record.result for record in records if record.status == "ok"}
    labels = sorted({label for applied in cases.values() for label in applied.labels}, key=label_order)
    notes = []
    if not rules:
        notes.append(
            Note("no_rules", "{file} holds no rule, so the masks are unchanged", data={"file": str(run.options.rules)})
        )
    for number, rule in enumerate(rules, 1):
        if rule.label is not None and not any(map(rule.applies_to, labels)):
            data = {"rule": number, "label": rule.label, "held": format_list(labels, 30)}
            notes.append(
                Note(
                    "unused_rule",
                    "rule {rule} is for label {label}, which no mask has; the masks have {held}",
                    data=data,
                )
            )
    if names := tuple(case for case, applied in cases.items() if applied.has_structure_files):
        notes.append(Note("file_per_structure", "each structure has its own file, as {case}/{label}", names))
    columns = dict.fromkeys([*_CHANGE_COLUMNS, *(key for rule in rules for key in _described(rule))])
    changes = Table.from_rows(list(columns), (row for applied in cases.values() for row in applied.changes))
    return Outputs(
        {"changes": changes}, notes, {"rules": [{"label": rule.label, **_described(rule)} for rule in rules]}
    )


def _roles(options: ApplyRulesOptions) -> list[Role]:
    return [Role(AUTOMATIC, options.masks, "MASKS", is_prediction=True)]


def run_apply_rules(options: ApplyRulesOptions) -> Result:
    """Write the masks to `out` as the rules change them. The table `changes` lists the changed lesions."""
    rules, settings = read_rules(Path(options.rules))
    settings = replace(settings, reading=replace(settings.reading, contour_grid="scan"))  # it writes the scan's voxels
    command = Command(
        "apply-rules",
        ApplyRulesOptions,
        partial(_apply_to_case, rules),
        partial(_reduce_cases, rules),
        roles=_roles,
        settings=lambda _: settings,
        inputs=lambda _: [options.rules],
        files=lambda run: [f"{case}.nii.gz" for case in run.cases],
        target="changes",
        resumes=False,
    )
    return run_command(command, options)


def changes_summary(results: Results) -> Iterator[Block]:
    changes = results.tables["changes"]
    for action, done in zip(ACTIONS, ("Deleted", "Relabelled", "Merged"), strict=True):
        if (column := f"{action}_if") in changes:
            rows = [row for row in changes.rows() if row[column]]
            cases = pluralize(len({row["case"] for row in rows}), "case")
            yield Notice("info", f"{done} {pluralize(len(rows), 'lesion')} in {cases}.")
            for (rule, text), count in sorted(Counter((row["rule"], row[column]) for row in rows).items()):
                yield Notice("info", f"Rule {rule} ({text}): {count:,}")


PRESENTATION = Presentation(changes_summary)
