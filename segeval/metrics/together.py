"""Measuring many small pairs at once. The metrics then find their shared parts already computed."""

from collections.abc import Iterable, Sequence

from segeval.metrics.lesions import lesion_geometries
from segeval.metrics.mosaic import Mosaic, fits_mosaic, images_per_mosaic
from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import chosen_families
from segeval.options.settings import MetricOptions


def measure_together(pairs: Sequence[MaskPair], options: MetricOptions) -> None:
    """Each pair gets what it would compute by itself."""
    families = chosen_families(options)
    for alike in _with_same_axes(pair for pair in pairs if fits_mosaic(pair.masks)):
        count = images_per_mosaic([pair.masks for pair in alike])
        for first in range(0, len(alike), count):
            _measure_mosaic(alike[first : first + count], options, families)
    for alike in _with_same_axes(pairs) if "lesion" in families else ():
        geometries = lesion_geometries([(pair.lesions, pair.grid) for pair in alike])
        for pair, geometry in zip(alike, geometries, strict=True):
            pair.lesion_geometry = geometry


def _with_same_axes(pairs: Iterable[MaskPair]) -> list[list[MaskPair]]:
    """The groups of two or more."""
    groups: dict[object, list[MaskPair]] = {}
    for pair in pairs:
        groups.setdefault((pair.grid.axes_mm.tobytes(), pair.grid.flat_axis), []).append(pair)
    return [group for group in groups.values() if len(group) > 1]


def _measure_mosaic(pairs: list[MaskPair], options: MetricOptions, families: frozenset[str]) -> None:
    mosaic = Mosaic([pair.masks for pair in pairs])
    for pair, overlaps in zip(pairs, mosaic.overlaps(), strict=True):
        pair.overlaps = overlaps
    if "surface" in families and options.surface == "surfel" and any(pair.grid.physical for pair in pairs):
        for pair, distances in zip(pairs, mosaic.surfel_distances(), strict=True):
            pair.surface_distances = distances
    if "lesion" in families:
        for pair, (ref, pred) in zip(pairs, mosaic.components(options.connectivity), strict=True):
            pair.ref_components, pair.pred_components = ref, pred
