"""What a reader returns."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from segeval.core.grid import Box, Grid, Index
from segeval.core.region import Array, Region, changes
from segeval.errors import InputError
from segeval.notes import Note

if TYPE_CHECKING:
    from segeval.core.drawing import Drawing

PROBABILITY_SLACK = 1e-3  # interpolation and scaled integers overshoot 0 and 1 a little


@dataclass(frozen=True, eq=False)
class ProbabilityMap:
    """Graded values, such as probabilities, in a box. They are `background` outside it."""

    values: Array
    low: Index = (0, 0, 0)
    background: float = 0.0  # negative for signed values such as logits, among which 0 is not low

    @cached_property
    def lowest(self) -> float:
        return float(self.values.min()) if self.values.size else self.background

    @cached_property
    def highest(self) -> float:
        return float(self.values.max()) if self.values.size else self.background

    @property
    def box(self) -> Box:
        return Box.of_shape(self.values.shape, self.low)

    @property
    def holds_labels(self) -> bool:
        """Whether these are a few whole numbers, which interpolation would only blur."""
        found = np.empty(0, self.values.dtype)
        for plane in self.values:  # a graded map shows in its first plane, and is never copied whole
            found = np.union1d(found, changes(plane.reshape(-1))[1])
            if len(found) > 16 or (found % 1 != 0).any():
                return False
        return True

    def above(self, threshold: float) -> Region:
        return Region.from_array(self.values > threshold, self.low)

    def maximum(self, other: "ProbabilityMap") -> "ProbabilityMap":
        box = self.box.hull(other.box)
        return ProbabilityMap(
            np.maximum(self.to_array(box), other.to_array(box)), box.low, max(self.background, other.background)
        )

    def to_array(self, box: Box) -> Array:
        array = np.zeros(box.shape, self.values.dtype)
        if self.background:
            array.fill(self.background)
        shared = box.intersection(self.box)
        if shared.size:
            array[shared.slices_in(box)] = self.values[shared.slices_in(self.box)]
        return array


@dataclass(frozen=True, eq=False)
class Mask:
    """A grid and its structures, which may overlap or be empty.

    A structure's name is its value ("2") or its segment's name. Where a structure was cut from graded
    values at `threshold`, `probability_maps` keeps those values under the same name.
    """

    source_name: str  # the file, for messages
    grid: Grid
    structures: dict[str, Region]
    probability_maps: dict[str, ProbabilityMap] = field(default_factory=dict)
    threshold: float | None = None
    notes: tuple[Note, ...] = ()  # choices made in reading; they reach cases.csv, so they name no path
    colours: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of structures that are indices of a palette
    # The probability of a union of structures, where the model gives it. The union is cut from it at `threshold`.
    joint_maps: dict[frozenset[str], ProbabilityMap] = field(default_factory=dict)
    # If all masks of the case are contours: each structure as it was drawn. `structures` is then only a coarse copy.
    drawings: "dict[str, Drawing] | None" = None
    fits_grid: bool = False  # True if no structure can reach beyond the grid, which saves looking

    @property
    def foreground(self) -> Region:
        return Region.union(self.structures.values())

    def joined(self) -> Region:
        """The foreground of a file that stands for one structure. Refuses a background that is not 0."""
        foreground, box = self.foreground, self.grid.box
        has_zero = foreground.voxels < box.size
        for name, region in self.structures.items():
            is_beside_others = len(self.structures) > 1 and (name == "255" or (name.isdigit() and not has_zero))
            if not (name.startswith("-") or is_beside_others):
                continue
            corners = product(*((0, size - 1) for size in box.shape))
            if sum(bool(region.clipped(Box.of_shape((1, 1, 1), corner))) for corner in corners) > 4:
                cause = f"the value {name} surrounds everything else, so it may be the background or the structure"
                raise InputError(self.source_name, cause, "Save it with 0 as the background and 1 as the structure")
        return foreground
