"""A case's atlas, read and placed."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from segeval.core.alignment import align
from segeval.core.grid import Grid
from segeval.core.region import valued_runs
from segeval.dataset.atlases import ATLAS, ATLAS_NAMES, read_region_names
from segeval.errors import InputError
from segeval.io.formats import read_mask
from segeval.io.source import ReadRequest, Source
from segeval.labels.names import is_number
from segeval.metrics.aligned import AlignedCase
from segeval.metrics.regions import Atlas, PlacedAtlas
from segeval.results.fingerprint import file_states


def placed_atlas(case: AlignedCase) -> PlacedAtlas | None:
    """None without --regions."""
    if ATLAS not in case.sources:
        return None
    source, names, geometry = case.sources[ATLAS], case.sources.get(ATLAS_NAMES), case.options.geometry
    states = tuple(state for file in (source, names) if file for state in file_states(file))
    own_grid = case.grid if source.format.startswith("dicom") else None  # contours have no grid
    spacing_mm = geometry.spacing and tuple(geometry.spacing)
    atlas = _read_atlas(source, names, spacing_mm, own_grid, states, keeps_frame=not geometry.ignore_frame_of_reference)
    if case.grid not in atlas.alignments:
        # --ignore-geometry is about the prediction's header, so the atlas is always placed by its own.
        names_of_files = str(source.path), case.ref.source_name
        atlas.alignments[case.grid] = align(atlas.grid, case.grid, *names_of_files, may_be_padded=True)
    return PlacedAtlas(atlas, atlas.alignments[case.grid], case.grid)


@lru_cache(maxsize=1)  # one atlas often serves all cases
def _read_atlas(
    source: Source,
    names: Source | None,
    spacing_mm: tuple[float, ...] | None,
    grid: Grid | None,
    _states: object,
    *,
    keeps_frame: bool,
) -> Atlas:
    name_of = read_region_names(names.path) if names else {}
    request = ReadRequest(threshold_flag=None, spacing_mm=spacing_mm, other_grid=lambda: grid)
    mask = read_mask(source, request)
    structures = {name: region for name, region in mask.structures.items() if region}
    if not structures:
        raise InputError(source.path, "the atlas is empty", "Fix the file, or remove --regions")
    if names and all(map(is_number, structures)) and name_of.keys().isdisjoint(structures):
        raise InputError(names.path, f"it names none of the values of {source.path}", "Give that atlas's own names")
    # Values with one name are one region.
    places = {
        name: place for place, name in enumerate(dict.fromkeys(name_of.get(name, name) for name in structures), 1)
    }
    runs = valued_runs((places[name_of.get(name, name)], region) for name, region in structures.items())
    if runs.has_overlap:
        raise InputError(source.path, "its regions overlap", "Give an atlas in which each voxel has one region")
    runs = replace(runs, values=runs.values.astype(np.min_scalar_type(len(places))))
    box = runs.box.grown(1)
    own_grid = mask.grid if keeps_frame else replace(mask.grid, frame_of_reference=None)
    return Atlas(own_grid, list(places), box, runs.to_array(box))
