"""A mask with a file for each structure. All that is not zero in a file belongs to its structure."""

from dataclasses import replace
from functools import reduce

from segeval.core.alignment import align
from segeval.core.grid import Grid
from segeval.core.mask import Mask, ProbabilityMap
from segeval.core.region import Region
from segeval.io.formats import probe_grid, read_mask
from segeval.io.source import ReadRequest, Source


def probe(source: Source, request: ReadRequest) -> Grid | None:
    grids = [grid for _, part in source.structures if (grid := probe_grid(part, request))]
    return _widest(grids) if grids else None


def read(source: Source, request: ReadRequest) -> Mask:
    parts = {name: read_mask(part, replace(request, binary=True)) for name, part in source.structures}
    grid = _widest([part.grid for part in parts.values()])
    base = next(part for part in parts.values() if part.grid is grid)
    structures, fields, notes = {}, {}, [note for part in parts.values() for note in part.notes]
    for name, part in parts.items():
        region = Region.union(part.structures.values())
        if not region and not part.fields:
            structures[name] = region  # an empty file's grid is often a placeholder
            continue
        # Each file may be cropped to its structure, so the fields of view need not meet.
        alignment = align(part.grid, grid, part.origin, base.origin, may_lie_apart=part.grid.flat_axis is None)
        structures[name] = alignment.region(region)
        if part.fields:
            fields[name] = alignment.field(reduce(ProbabilityMap.maximum, part.fields.values()))
        if alignment.kind == "resampled":
            notes.append(f"{name} was resampled onto the grid of the other structures")
        if len(part.structures) > 1:
            notes.append(f"the {len(part.structures)} labels in the file of {name} were joined")
    threshold = next((part.threshold for part in parts.values() if part.fields), None)
    return Mask(str(source.path), grid, structures, fields, threshold, tuple(dict.fromkeys(notes)))


def _widest(grids: list[Grid]) -> Grid:
    return max(grids, key=lambda grid: (not grid.is_crop, grid.box.size))
