"""One mask with the rules applied."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from segeval.errors import InputError
from segeval.masks.aligned import label_plan
from segeval.masks.mask import Mask
from segeval.masks.names import is_number
from segeval.masks.region import Region
from segeval.metrics.pair import MaskPair
from segeval.options.scoring import Settings
from segeval.readers.source import Source
from segeval.stats.table import rows_of
from segeval.studies.cases import LoadedCase, are_disjoint
from segeval.studies.edits.rules import Rule
from segeval.studies.features import FEATURES, as_table, describe, in_order, taken
from segeval.studies.finding import AUTOMATIC, MaskSet
from segeval.studies.writing import WRITABLE, default_extension, label_map, mask_bytes, stored_axes, structure_file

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
        for row in rows_of(as_table(taken(features | {"rule": numbers}, order[numbers[order] > 0]))):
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
