"""How far each lesion reaches: its longest axial diameter, and whether it touches the image's border.

Both come from the ends of runs. Lesions are numbered from 1, without gaps.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from segeval.core import keys
from segeval.core.grid import Floats, Grid
from segeval.core.region import Array, Region, Runs

_FEW_PAIRS = 4096  # trying them all is quicker than another pass over the outlines
_MOST_PAIRS = 2**18  # at a time, to limit memory


def touches_border(lesions: Runs, shapes: Array) -> NDArray[np.bool_]:
    """Whether a voxel lies in the image's outermost layer, or beyond it. An axis of one voxel has no border.

    `shapes` has a column for each lesion, with the shape of its image.
    """
    touches = np.zeros(shapes.shape[1], bool)
    numbers = lesions.values - 1
    for axis, (first, sizes) in enumerate(zip(lesions.first_indices, shapes, strict=True)):
        stop = first + lesions.lengths if axis == 2 else first + 1
        at_border = numbers[(first <= 0) | (stop >= sizes.take(numbers))]
        touches[at_border[sizes[at_border] > 1]] = True
    return touches


def axial_axis(grid: Grid) -> int:
    """The axis across the axial slices, or across a 2D image."""
    return int(np.abs(grid.axes_mm[2] / grid.spacing_mm).argmax()) if grid.flat_axis is None else grid.flat_axis


def axial_diameters_mm(grid: Grid, lesions: Runs) -> Floats:
    """The longest distance within one axial slice, between the midpoints of the voxels' edges.

    So a row of three 1 mm voxels measures 3 mm. A 2D image is measured in its own plane.
    Only each lesion's own runs must be in order.
    """
    if not lesions:
        return np.empty(0)
    across = axial_axis(grid)
    steps = grid.axes_mm[:, [axis for axis in range(3) if axis != across]]
    (row_mm2, mixed_mm2), (_, column_mm2) = (steps.T @ steps).tolist()

    def squared_mm2(rows: Array, columns: Array, mixed: float = mixed_mm2) -> Floats:
        """Between two voxels that lie so many steps apart, with the half voxel at each end."""
        down, along = row_mm2 * rows, column_mm2 * columns
        if mixed:
            down, along = down + mixed * columns, along + mixed * rows
        squared: Floats = np.maximum(2 * np.abs(down) + row_mm2, 2 * np.abs(along) + column_mm2)
        squared += rows * down + columns * along
        return squared

    # A section is one lesion's part of one slice. Each of its rows has a leftmost and a rightmost voxel.
    sections, numbers, rows, lefts, rights = _rows_of_sections(lesions, across)
    firsts, sizes = _groups(sections)
    lasts = firsts + sizes - 1
    heights = rows[lasts] - rows[firsts]
    widths = np.maximum.reduceat(rights, firsts) - np.minimum.reduceat(lefts, firsts)
    numbers = numbers[firsts]
    # A section's diameter is at most its box's diagonal. It is at least the box's width, and the way from its first row
    # to its last. That settles small sections, and rules out most others.
    most = squared_mm2(heights, widths, abs(mixed_mm2))
    least = np.maximum(
        squared_mm2(heights, np.array([rights[lasts] - lefts[firsts], lefts[lasts] - rights[firsts]])).max(axis=0),
        (widths + 1) ** 2 * (column_mm2 - mixed_mm2**2 / row_mm2),
    )
    longest = np.zeros(numbers[-1] + 1)
    np.maximum.at(longest, numbers, least)
    if (is_open := most > longest[numbers] * (1 + 1e-12)).any():
        numbers, kept = numbers[is_open], keys.ranges(firsts[is_open], sizes[is_open])
        sections, rows = np.arange(len(numbers)).repeat(sizes[is_open]), rows[kept]
        # The two farthest voxels are corners of the convex hull, one on its left side and one on its right.
        left_sections, left_rows, lefts = _hull_side(sections, rows, -lefts[kept])
        right_sections, right_rows, rights = _hull_side(sections, rows, rights[kept])
        firsts, sizes = (values[left_sections] for values in _groups(right_sections))
        batches = sizes.cumsum() // _MOST_PAIRS
        for start, stop in pairwise([*_groups(batches)[0].tolist(), len(sizes)]):
            counts = sizes[start:stop]
            left, right = np.arange(start, stop).repeat(counts), keys.ranges(firsts[start:stop], counts)
            squared = squared_mm2(right_rows[right] - left_rows[left], rights[right] + lefts[left])
            farthest = np.maximum.reduceat(squared, counts.cumsum() - counts)
            np.maximum.at(longest, numbers[left_sections[start:stop]], farthest)
    return np.sqrt(longest[1:])


def _rows_of_sections(lesions: Runs, across: int) -> tuple[Array, Array, Array, Array, Array]:
    """For each row of each section, in order: a key of the section, the lesion, the row, and its outermost columns."""
    if across == 2:
        return _rows_across_runs(lesions)
    indices, numbers = lesions.first_indices, lesions.values
    slices, rows, lefts = indices[across], indices[1 - across], indices[2]
    order = _section_order(numbers, slices) if across else _stable_order(numbers)
    sections, first, last = _ends_of_rows(numbers, slices, rows, order)
    return sections, numbers[first], rows[first], lefts[first], lefts[last] + lesions.lengths[last] - 1


def _rows_across_runs(lesions: Runs) -> tuple[Array, Array, Array, Array, Array]:
    """Where runs cross the slices, a row can end only where a line of runs differs from the line before it."""
    order = _stable_order(lesions.values)
    numbers, (rows, columns, slices) = lesions.values.take(order), lesions.first_indices.take(order, axis=1)
    # Each lesion's lines are numbered in order, with an empty line after each row, which counts as a part of that row.
    is_new_row = (numbers[1:] != numbers[:-1]) | (rows[1:] != rows[:-1])
    lines = np.append(0, (is_new_row + 1) * (is_new_row | (columns[1:] != columns[:-1]))).cumsum()
    run_of_line = np.zeros(lines[-1] + 2, np.intp)
    run_of_line[lines + 1] = run_of_line[lines] = np.arange(len(lines))
    starts = lines * keys.STEPS[1] + (slices + keys.BIAS)
    lined = Region(starts, starts + lesions.lengths.take(order))
    edges = (lined ^ lined.shifted((0, 1, 0))).voxel_keys()
    lines, slices = edges >> keys.AXIS_BITS, keys.along(edges, 2)
    runs = run_of_line.take(lines)
    numbers, rows = numbers.take(runs), rows.take(runs)
    sections, first, last = _ends_of_rows(numbers, slices, rows, _section_order(numbers, slices))
    return sections, numbers[first], rows[first], columns[runs[first]], columns[run_of_line[lines[last] - 1]]


def _ends_of_rows(numbers: Array, slices: Array, rows: Array, order: Array) -> tuple[Array, Array, Array]:
    """For each row of each section: the section's key, and the first and the last of its entries."""
    sections = (numbers.astype(np.int64, copy=False) << keys.AXIS_BITS) + slices
    firsts, sizes = _groups(((sections << keys.AXIS_BITS) + rows)[order])
    first = order[firsts]
    return sections[first], first, order[firsts + sizes - 1]


def _section_order(numbers: Array, slices: Array) -> Array:
    by_slice = _stable_order(slices - slices.min())
    return by_slice[_stable_order(numbers[by_slice])]


def _stable_order(values: Array) -> Array:
    """NumPy sorts small types by radix, which is several times quicker."""
    return values.astype(np.min_scalar_type(values.max())).argsort(kind="stable")


def _groups(ordered: Array) -> tuple[Array, Array]:
    """Where each stretch of equal values begins, and its length."""
    is_edge = np.ones(len(ordered) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_edge[1:-1])
    edges = is_edge.nonzero()[0]
    return edges[:-1], edges[1:] - edges[:-1]


def _hull_side(sections: Array, rows: Array, columns: Array) -> tuple[Array, Array, Array]:
    """Without most of the points that are no corner of their section's hull, on the side of the high columns."""
    while np.square(_groups(sections)[1]).sum() > _FEW_PAIRS + 6 * len(rows):
        down, along = rows[1:] - rows[:-1], columns[1:] - columns[:-1]
        is_kept = np.ones(len(rows), bool)
        is_kept[1:-1] = (sections[2:] != sections[:-2]) | (along[:-1] * down[1:] > along[1:] * down[:-1])
        if is_kept.all():
            break
        kept = is_kept.nonzero()[0]
        sections, rows, columns = sections[kept], rows[kept], columns[kept]
    return sections, rows, columns
