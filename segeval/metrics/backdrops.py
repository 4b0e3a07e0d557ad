"""A non-zero value that surrounds everything else in a mask, as a background does."""

from collections.abc import Collection

from segeval.core.grid import Box
from segeval.core.mask import Mask
from segeval.core.region import Region
from segeval.labels.checks import Backdrop
from segeval.labels.names import FULL_SCALE_VALUES, is_number
from segeval.metrics.aligned import AlignedCase

_LEAST_OF_IMAGE = 0.2
# Proportions of the image's border. The more a mask looks like an ordinary one, the more is asked.
_LEAST_OF_BORDER = 0.5
_LEAST_OF_BORDER_AMONG_LABELS = 0.75
_LEAST_OF_BORDER_IF_BINARY = 0.98
_LEAST_DICE_OF_REST = 0.25


def find_backdrop(mask: Mask, ignored: Collection[str] = ()) -> Backdrop | None:
    """The value that covers most of the image's border, if there is one."""
    image = mask.grid.box
    least_voxels = _LEAST_OF_IMAGE * image.size
    large = [name for name, region in mask.structures.items() if region.voxels >= least_voxels and name != "0"]
    if not large or mask.grid.is_crop or not all(map(is_number, mask.structures)):
        return None
    values = {name: region for name, region in mask.structures.items() if name != "0" and region}
    inner = image.grown(tuple(-1 if size > 2 else 0 for size in image.shape))
    proportion, value = max((_border_proportion(values[name], image, inner), name) for name in large)
    if proportion <= _LEAST_OF_BORDER or value in ignored:
        return None
    has_zero = sum(region.voxels for region in values.values()) < image.size
    if int(value) < 0:
        is_suspect = True
    elif not has_zero:
        is_suspect = len(values) > 1
    elif value in FULL_SCALE_VALUES and (value != "1" or (mask.threshold or 0) > 1):  # white
        is_suspect = proportion >= (_LEAST_OF_BORDER_AMONG_LABELS if len(values) > 1 else _LEAST_OF_BORDER_IF_BINARY)
    else:  # the background as the last class
        is_suspect = len(values) > 1 and int(value) == max(map(int, values)) and proportion == 1
    return Backdrop(value=value, has_zero=has_zero, is_suspect=is_suspect, is_contradicted=False)


def case_backdrops(case: AlignedCase) -> dict[str, Backdrop]:
    """By side, "ref" or "pred"."""
    ref, pred = find_backdrop(case.ref, case.ignored), find_backdrop(case.pred, case.ignored)
    if ref and not pred:
        ref["is_contradicted"] = _is_contradicted(case, "ref", ref)
    if pred and not ref:
        pred["is_contradicted"] = _is_contradicted(case, "pred", pred)
    return {side: backdrop for side, backdrop in (("ref", ref), ("pred", pred)) if backdrop}


def _border_proportion(region: Region, image: Box, inner: Box) -> float:
    border = image.size - inner.size
    return (region.voxels - region.clipped(inner).voxels) / border if border else 0.0


def _is_contradicted(case: AlignedCase, side: str, backdrop: Backdrop) -> bool:
    """A model that predicts everywhere leaves nothing over, or leaves it where the reference has nothing."""
    ref = {name: case.ref.structures[name] for name in case.ref_names if name != "0"}
    pred = {name: case.alignment.region(region) for name, region in case.pred.structures.items() if name != "0"}
    own, other = (ref, pred) if side == "ref" else (pred, ref)
    foreground = case.area.of(Region.union(other.values()))
    if not foreground:
        return False
    value = backdrop["value"]
    if side == "pred" and not backdrop["has_zero"] and len(own) > 1 and all(map(is_number, other)):
        # The values alone show it, however poor the model is.
        is_counted_from_one = value == "1" and max(map(int, own)) == max(map(int, other)) + 1
        if is_counted_from_one or value not in other:
            return True
    image = Region.of_box(case.ref.grid.box)
    if side == "pred":
        image &= case.alignment.region(Region.of_box(case.pred.grid.box))
    rest = case.area.of(image - own[value])
    shared = rest & foreground
    if value in other:  # then it may be a structure, and the voxels on which the masks agree say nothing
        shared -= Region.union(own[name] & other[name] for name in own if name in other)
    is_beyond_chance = shared.voxels * image.voxels > 2 * rest.voxels * foreground.voxels
    return is_beyond_chance and 2 * shared.voxels > _LEAST_DICE_OF_REST * (rest.voxels + foreground.voxels)
