"""Several structures of one name in a SEG or an RTSTRUCT."""

from collections.abc import Sequence
from pathlib import Path

from segeval.errors import InputError
from segeval.masks.region import EMPTY, Region
from segeval.readers.source import ReadRequest

OR_OTHER_LABELS = "If you do not need this structure, choose the others with --label"
_MAX_OVERLAP = 0.1  # of the smaller one: neighbouring lesions may share their edge


def join_namesakes(name: str, regions: Sequence[Region], path: Path, request: ReadRequest) -> Region:
    """Those that lie apart are parts of one structure. Those that overlap are versions of it, unless they are equal."""
    joined = EMPTY
    for number, region in enumerate(regions):
        overlaps = bool(joined) and (joined & region).voxels > _MAX_OVERLAP * min(joined.voxels, region.voxels)
        if overlaps and all(region ^ other for other in regions[:number]) and request.is_scored(name):
            raise InputError(
                path,
                f"it has {len(regions)} structures named {name}, which overlap like a draft and a final version",
                f"Rename or delete all but one, and export it again. {OR_OTHER_LABELS}",
            )
        joined = joined | region if joined else region
    return joined
