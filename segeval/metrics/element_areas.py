"""The area of the surface element at a voxel corner, from the code of its block.

A block is the 2 x 2 x 2 voxels around a corner.
Its code has a bit for each voxel. Bit 0 is the voxel at the block's own indices; a step back along
the first, second or third axis adds 2, 1 or 4 to the bit's number.
"""

from functools import cache, lru_cache

import numpy as np

from segeval.core.grid import Floats

AXIS_FLAGS = (2, 1, 4)

_Vector = tuple[float, ...]


def element_areas(axes_mm: Floats, flat_axis: int | None) -> Floats:
    """The area in mm² for each of the 256 codes; for a 2D image, the contour's length in mm."""
    return _element_areas(axes_mm.tobytes(), flat_axis)


@lru_cache(maxsize=16)
def _element_areas(axes: bytes, flat_axis: int | None) -> Floats:
    axes_mm = np.frombuffer(axes).reshape(3, 3).copy()
    if flat_axis is not None:
        # A contour's length is the area of a wall of unit height that stands on it.
        across = np.linalg.inv(axes_mm)[flat_axis]
        axes_mm[:, flat_axis] = across / np.linalg.norm(across)
    normals = _facet_normals().reshape(-1, 3) @ (np.linalg.inv(axes_mm) * np.linalg.det(axes_mm))
    areas: Floats = np.sqrt(np.square(normals) @ np.ones(3)).reshape(256, -1).sum(axis=1)
    if flat_axis is None:
        return areas
    codes, flag = np.arange(256), AXIS_FLAGS[flat_axis]
    behind = sum(1 << bit for bit in range(8) if bit & flag)
    return np.where(codes & behind, 0, areas[(codes | codes << flag) & 255])


@cache
def _facet_normals() -> Floats:
    """For each code, up to four flat facets, as normals whose lengths are their areas at unit spacing."""
    normals = np.zeros((256, 4, 3))
    for code in range(1, 255):
        if code.bit_count() <= 4:
            facets = [facet for group in _face_connected(code) for facet in _facets(group)]
            normals[code, : len(facets)] = facets
            if code.bit_count() < 4:  # a block that is more than half full has the surface of its inverse
                normals[255 - code] = normals[code]
    return normals


def _face_connected(code: int) -> list[list[int]]:
    left, groups = {bit for bit in range(8) if code >> bit & 1}, []
    while left:
        group = [left.pop()]
        for voxel in group:
            neighbours = left & {voxel ^ flag for flag in AXIS_FLAGS}
            left -= neighbours
            group += neighbours
        groups.append(group)
    return groups


def _facets(group: list[int]) -> list[_Vector]:
    def diagonals(scale: float, *voxels: int) -> _Vector:
        """The sum of the directions from the block's centre to the voxels."""
        return tuple(scale * sum(1 if voxel & flag else -1 for voxel in voxels) for flag in AXIS_FLAGS)

    if len(group) == 1:
        return [diagonals(1 / 8, *group)]
    neighbours = {voxel: [other for other in group if voxel ^ other in AXIS_FLAGS] for voxel in group}
    inner = [voxel for voxel in group if len(neighbours[voxel]) > 1]
    ends = [voxel for voxel in group if voxel not in inner]
    if len(inner) in (0, 4):  # an edge or a face: one rectangle
        return [diagonals(1 / 4, *group)]
    if len(ends) == 3:  # a corner with its three neighbours: one hexagon
        return [diagonals(3 / 4, *inner)]
    if len(inner) == 1:  # an L: a trapezium, and a triangle parallel to the L
        return [diagonals(3 / 8, *inner), diagonals(1 / 4, *ends)]
    # A twisted chain: a triangle at each end, and a rhombus along each inner voxel.
    return [diagonals(1 / 8, end, *neighbours[end]) for end in ends] + [diagonals(1 / 4, voxel) for voxel in inner]
