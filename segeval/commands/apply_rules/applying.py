"""Masks without the lesions that rules delete, and the list of those lesions."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from segeval.commands.apply_rules import ApplyRulesOptions
from segeval.commands.edits.rules import Rule, read_rules
from segeval.core.mask import Mask
from segeval.core.region import Region
from segeval.dataset.cases import AUTOMATIC, Role
from segeval.errors import InputError, format_list, pluralize
from segeval.io.source import Source
from segeval.io.writing import WRITABLE, default_extension, label_map, mask_bytes, stored_axes, structure_file
from segeval.labels.names import is_number, label_order
from segeval.metrics.aligned import AlignedCase, Members
from segeval.metrics.features import FEATURES, as_table, describe, in_order, taken
from segeval.notes import Note
from segeval.pipeline.command import Command, Outputs, Result, Run
from segeval.pipeline.loading import are_disjoint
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
    """Every rule sees the mask as it was read. The log names the first one that holds."""
    mask = case.masks[AUTOMATIC]
    changes, structures = [], dict(mask.structures)
    for label, members in case.members.items():
        own = {number: rule for number, rule in enumerate(rules, 1) if rule.applies_to(label)}
        if not own:
            continue
        lesions = case.pair(None, AUTOMATIC, members).lesions.pred
        features = describe(lesions, mask.grid)
        numbers = np.zeros(len(features["voxels"]), int)
        for number, rule in reversed(own.items()):
            if undefined := [name for name, _, _ in rule.conditions if np.isnan(features[name]).any()]:
                remedy = (
                    "Use other features in the rule. For 2D images, you can also add spacing = [X, Y] above the rules"
                )
                raise InputError(
                    mask.source_name, f"rule {number} needs {undefined[0]}, which is undefined for this mask", remedy
                )
            numbers[rule.deletes(features)] = number
        order = in_order(features)
        for row in as_table(taken(features | {"rule": numbers}, order[numbers[order] > 0])).rows():
            changes.append(row | {"case": case.name, "label": label, "delete_if": str(own[row["rule"]])})
        deleted = Region.of(lesions.select(numbers[lesions.values - 1] > 0))
        structures.update({name: structures[name] - deleted for name in members[AUTOMATIC]})
        if deleted and run.settings.labels.names_zero:
            background = _background(mask, case.members.values())
            structures[background] |= deleted
    files = _files(case.name, case.sources[AUTOMATIC], mask, structures)
    applied = Applied(changes, list(case.members), any(name.startswith(f"{case.name}/") for name in files))
    return CaseRecord(case.name, "ok", result=applied), files


def _background(mask: Mask, members: Iterable[Members]) -> str:
    """Where 0 is a structure, a deleted lesion needs another value: the one that no label takes."""
    others = set(mask.structures).difference(*(by_role[AUTOMATIC] for by_role in members))
    if len(others) != 1:
        cause = "0 is a structure, and the labels do not leave exactly one value as the background"
        raise InputError(mask.source_name, cause, "Name each structure's values in the rules' labels")
    return others.pop()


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
    changes = Table.from_rows(_CHANGE_COLUMNS, (row for applied in cases.values() for row in applied.changes))
    return Outputs(
        {"changes": changes}, notes, {"rules": [{"label": rule.label, "delete_if": str(rule)} for rule in rules]}
    )


def _roles(options: ApplyRulesOptions) -> list[Role]:
    return [Role(AUTOMATIC, options.masks, "MASKS", is_prediction=True)]


def run_apply_rules(options: ApplyRulesOptions) -> Result:
    """Write the masks to `out` without the lesions that the rules delete. The table `changes` lists those."""
    rules, settings = read_rules(Path(options.rules))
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
    cases = pluralize(len(set(changes["case"])), "case")
    yield Notice("info", f"Deleted {pluralize(changes.row_count, 'lesion')} in {cases}.")
    for (rule, text), count in sorted(Counter(zip(changes["rule"], changes["delete_if"], strict=True)).items()):
        yield Notice("info", f"Rule {rule} ({text}): {count:,}")


PRESENTATION = Presentation(changes_summary)
