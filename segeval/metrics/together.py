"""Measuring many small pairs at once. The metrics then find their shared parts already computed."""

from collections.abc import Sequence

from segeval.metrics.lesions import lesion_geometries
from segeval.metrics.mosaic import Mosaic, mosaic_groups
from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import chosen_metrics
from segeval.options.settings import MetricOptions


def measure_together(pairs: Sequence[MaskPair], options: MetricOptions) -> None:
    """Each pair must fit a mosaic. It gets what it would compute by itself."""
    families = {metric.family for metric in chosen_metrics(options)}
    for places in mosaic_groups([pair.masks for pair in pairs]):
        if len(places) > 1:
            _measure([pairs[place] for place in places], options, families)


def _measure(pairs: list[MaskPair], options: MetricOptions, families: set[str]) -> None:
    mosaic = Mosaic([pair.masks for pair in pairs])
    for pair, overlaps in zip(pairs, mosaic.overlaps(), strict=True):
        pair.overlaps = overlaps
    if "surface" in families and options.surface == "surfel" and any(pair.grid.physical for pair in pairs):
        for pair, distances in zip(pairs, mosaic.surfel_distances(), strict=True):
            pair.surface_distances = distances
    if "lesion" in families:
        for pair, (ref, pred) in zip(pairs, mosaic.components(options.connectivity), strict=True):
            pair.ref_components, pair.pred_components = ref, pred
        geometries = lesion_geometries([(pair.lesions, pair.grid) for pair in pairs])
        for pair, geometry in zip(pairs, geometries, strict=True):
            pair.lesion_geometry = geometry
