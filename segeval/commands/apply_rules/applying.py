"""One mask with the rules applied."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from segeval.commands.apply_rules import ApplyRulesOptions
from segeval.commands.edits.rules import Rule, read_rules
from segeval.core.mask import Mask
from segeval.core.region import Region
from segeval.dataset.cases import AUTOMATIC, MaskSet, mask_sets
from segeval.errors import InputError, format_list
from segeval.io.source import Source
from segeval.io.writing import WRITABLE, default_extension, label_map, mask_bytes, stored_axes, structure_file
from segeval.labels.names import is_number, label_order
from segeval.metrics.aligned import label_plan
from segeval.metrics.features import FEATURES, as_table, describe, in_order, taken
from segeval.metrics.pair import MaskPair
from segeval.options.settings import Settings
from segeval.pipeline.loading import LoadedCase, are_disjoint, mask_settings
from segeval.pipeline.result import Result
from segeval.pipeline.runner import Study
from segeval.table import Table

CHANGE_COLUMNS = ("case", "label", "rule", "delete_if", *FEATURES)


@dataclass(frozen=True)
class Applied:
    changes: list[dict[str, Any]]
    labels: list[str]
    files: dict[str, bytes]


def apply_to_case(rules: Sequence[Rule], settings: Settings, case: MaskSet) -> Applied:
    """Every rule sees the mask as it was read. The log names the first one that holds."""
    loaded = LoadedCase(case, settings)
    mask, changes, structures = loaded.masks[AUTOMATIC], [], dict(loaded.masks[AUTOMATIC].structures)
    for label, members in loaded.members.items():
        own = {number: rule for number, rule in enumerate(rules, 1) if rule.applies_to(label)}
        if not own:
            continue
        lesions = MaskPair(loaded.select(label, members)[AUTOMATIC], settings).lesions.pred
        features = describe(lesions, mask.grid)
        numbers = np.zeros(len(features["voxels"]), int)
        for number, rule in reversed(own.items()):
            if undefined := [it.feature for it in rule.conditions if np.isnan(features[it.feature]).any()]:
                remedy = "Write the rule with other features or, for pictures, add spacing = [X, Y] above the rules"
                raise InputError(mask.origin, f"rule {number} needs {undefined[0]}, which it does not have", remedy)
            numbers[rule.deletes(features)] = number
        order = in_order(features)
        for row in as_table(taken(features | {"rule": numbers}, order[numbers[order] > 0])).rows():
            changes.append(row | {"case": case.name, "label": label, "delete_if": str(own[row["rule"]])})
        deleted = Region.of(lesions.select(numbers[lesions.values - 1] > 0))
        structures.update({name: structures[name] - deleted for name in members[AUTOMATIC]})
        if deleted and label_plan(settings).names_zero:
            background = _background(mask, loaded.members.values())
            structures[background] |= deleted
    return Applied(changes, list(loaded.members), _files(case.name, case.masks[AUTOMATIC], mask, structures))


def _background(mask: Mask, members: Iterable[Mapping[str, tuple[str, ...]]]) -> str:
    """Where 0 is a structure, a deleted lesion needs another value: the one that no label takes."""
    others = set(mask.structures).difference(*(by_role[AUTOMATIC] for by_role in members))
    if len(others) != 1:
        cause = "0 is a structure, and the labels do not leave exactly one value as the background"
        raise InputError(mask.origin, cause, "Name each structure's values in the rules' labels")
    return others.pop()


def _files(case: str, source: Source, mask: Mask, structures: dict[str, Region]) -> dict[str, bytes]:
    """A label map keeps its values and, where it can, its format. Other masks get a file for each structure."""
    extension = default_extension(mask.grid)
    if not source.structures and all(map(is_number, structures)) and are_disjoint(structures.values()):
        own = next((it for it in WRITABLE if source.path.name.lower().endswith(f".{it}")), extension)
        extension = own if own in ("nii", "png") or mask.grid.positioned else extension
        runs = label_map((int(name), region) for name, region in structures.items())
        return {f"{case}.{extension}": mask_bytes(runs, mask.grid, extension, axes=stored_axes(source, mask.grid))}
    return {
        structure_file(case, name, extension): mask_bytes(label_map([(1, region)]), mask.grid, extension)
        for name, region in structures.items()
    }


def run_apply_rules(options: ApplyRulesOptions) -> Result:
    """Write the masks to `out` without the lesions that the rules delete. The table `changes` lists those."""
    rules, reading = read_rules(Path(options.rules))
    settings = mask_settings(reading)
    cases = mask_sets({AUTOMATIC: (options.masks, "MASKS")}, options)
    study = Study("apply-rules", options, "changes", [options.rules, options.masks, options.images])
    with study.open(cases, [f"{case.name}.nii.gz" for case in cases]):
        changes, labels, by_structure = {}, set[str](), []
        for case, applied in study.run(partial(apply_to_case, rules, settings), cases):
            study.write(applied.files)
            changes[case.name] = applied.changes
            by_structure += [case.name] if any(name.startswith(f"{case.name}/") for name in applied.files) else []
            labels.update(applied.labels)
        if not rules:
            study.note(f"{options.rules} holds no rule, so the masks are unchanged")
        for number, rule in enumerate(rules, 1):
            if rule.label is not None and not any(map(rule.applies_to, labels)):
                held = format_list(sorted(labels, key=label_order), 30)
                study.note(f"rule {number} is for label {rule.label}, which no mask has; they hold {held}")
        if by_structure:
            study.note(
                f"each structure has its own file, as {{case}}/{{label}}: {format_list(sorted(by_structure), 5)}"
            )
        log = Table.from_rows(CHANGE_COLUMNS, (row for case in sorted(changes) for row in changes[case]))
        stored = [{"label": rule.label, "delete_if": str(rule)} for rule in rules]
        return study.finish({"changes": log}, {"rules": stored})
