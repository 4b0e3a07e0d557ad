"""The masks of one case on a common lattice, a label at a time."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from segeval.core import keys
from segeval.core.alignment import Alignment, align, align_masks
from segeval.core.grid import Box, Grid, GridError, transform
from segeval.core.mask import Mask, ProbabilityMap
from segeval.core.morphology import components
from segeval.core.region import EMPTY, Array, Region, Runs, valued_runs
from segeval.errors import InputError
from segeval.labels.checks import check_names
from segeval.labels.names import is_number
from segeval.labels.resolver import case_labels
from segeval.labels.spec import Label
from segeval.metrics.slice_range import Extent
from segeval.options.settings import Settings

if TYPE_CHECKING:
    from segeval.core.drawing import Sections
    from segeval.metrics.pair import MaskPair


@dataclass(frozen=True)
class ScoredArea:
    """The voxels that count: all, less the ignored ones, within the region of interest and perhaps the image."""

    grid: Grid
    ignored: Region = EMPTY
    roi: Region | None = None
    image_only: bool = False
    known_voxels: int | None = None  # for contours, which were cut to the area before they were filled

    def of(self, region: Region) -> Region:
        region = region - self.ignored if self.roi is None else (region & self.roi) - self.ignored
        return region.clipped(self.grid.box) if self.image_only else region

    def within(self, box: Box) -> "ScoredArea":
        view = self.grid.box.intersection(box)
        if self.known_voxels is not None:
            return replace(self, known_voxels=round(self.known_voxels * view.size / self.grid.box.size))
        if self.roi is not None:
            return replace(self, roi=self.roi.clipped(box))
        return replace(self, roi=Region.of_box(view) if view.size else EMPTY)

    @property
    def image_voxels(self) -> int:
        """How many of them lie in the reference's field of view."""
        if self.known_voxels is not None:
            return self.known_voxels
        if self.roi is None:
            return self.grid.box.size - self.ignored.voxels
        return self.of(self.roi).clipped(self.grid.box).voxels


@dataclass(frozen=True, eq=False)
class AlignedLabel:
    """`ref` and `pred` hold only voxels that count. The fields are whole."""

    name: str
    grid: Grid
    ref: Region
    pred: Region
    area: ScoredArea
    flat_axis: int | None = None
    pred_native_ml: float = 0.0
    pred_outside_ml: float = 0.0
    pred_lesions_lost: int = 0
    ref_objects: Runs | None = None  # with --instances, the lesions as the file numbers them
    pred_objects: Runs | None = None
    ref_field: ProbabilityMap | None = None
    pred_field: ProbabilityMap | None = None
    lost_places: Region = EMPTY  # the voxels in which the lost lesions lay
    pred_peak: float = -np.inf  # a resampled map's own highest value that counts, which interpolation may lower
    # For contours against contours, the polygons that `ref` and `pred` were filled from.
    ref_shapes: "Sections | None" = None
    pred_shapes: "Sections | None" = None
    extent: Extent | None = None  # with --extent, the slices to which both masks were cut

    def against(self, ref: "AlignedLabel") -> "AlignedLabel":
        """This prediction, with the prediction of another as its reference."""
        return replace(
            self, ref=ref.pred, ref_objects=ref.pred_objects, ref_field=ref.pred_field, ref_shapes=ref.pred_shapes
        )

    def within_extent(self, rule: str | None) -> "AlignedLabel":
        if rule is None or not self.ref or self.flat_axis is not None:
            return self
        extent = Extent.of(self.ref, self.pred, self.grid, rule, is_drawn=self.ref_shapes is not None)
        box = extent.box
        lost_places = self.lost_places.clipped(box)
        return replace(
            self,
            ref=self.ref.clipped(box),
            pred=self.pred.clipped(box),
            pred_lesions_lost=self.pred_lesions_lost if lost_places else 0,
            ref_objects=self.ref_objects and self.ref_objects.clipped(box),
            pred_objects=self.pred_objects and self.pred_objects.clipped(box),
            area=self.area.within(box),
            lost_places=lost_places,
            ref_shapes=self.ref_shapes and self.ref_shapes.within(extent.first, extent.stop),
            pred_shapes=self.pred_shapes and self.pred_shapes.within(extent.first, extent.stop),
            extent=extent,
        )

    @property
    def has_prediction(self) -> bool:
        """Judged on the prediction's own voxels, which resampling may have erased."""
        return bool(self.pred) or self.pred_lesions_lost > 0

    @property
    def clean(self) -> int | None:
        """Whether nothing is predicted in a lesion-free image; None for a lesioned one."""
        return None if self.ref else int(not self.has_prediction)


class Members(dict[str, tuple[str, ...]]):
    """One label of a case: the structures that make it up, by role. `Members()` is a label that no mask has."""

    def __init__(self, name: str = "", by_role: Mapping[str, tuple[str, ...]] | None = None) -> None:
        super().__init__(by_role or {})
        self.name = name


def base_role(masks: Mapping[str, Mask], predictions: Collection[str]) -> str:
    """The role that gives the common grid: the first reference that stores a whole image, if there is one."""
    return min(masks, key=lambda role: (role in predictions, masks[role].grid.is_crop))


class AlignedCase:
    """`masks` are by role, each on its own grid. A role is a reference unless it is one of `predictions`.

    `missing` has the roles whose masks are empty only because there is no usable file, each with the cause.
    `sources` has the files of the masks that were read from files.
    """

    def __init__(
        self,
        name: str,
        masks: Mapping[str, Mask],
        options: Settings,
        predictions: Collection[str] = ("pred",),
        roi: Mask | None = None,
        missing: Mapping[str, str] | None = None,
        sources: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.masks, self.options, self.predictions = name, masks, options, predictions
        self.missing, self.sources = missing or {}, sources or {}
        self.plan = options.labels
        self._base = masks[base_role(masks, predictions)]
        self.grid = self._base.grid
        self.alignments = {role: self._align(mask) for role, mask in masks.items()}
        self._carried: dict[tuple[str, str, tuple[str, ...]], AlignedLabel] = {}
        self.ignored_names = {
            role: () if role in predictions else self.plan.ignored_structures(mask.structures)
            for role, mask in masks.items()
        }
        filled = {role: [name for name in self.structure_names(role) if masks[role].structures[name]] for role in masks}
        check_names(self.plan, [(masks[role].source_name, names) for role, names in filled.items()])
        inside = None
        if roi is not None:
            with _naming(roi):
                inside = self._align(roi, is_roi=True).region(roi.joined())
            if not inside:
                raise InputError(roi.source_name, "the region of interest is empty", "Fix the file, or remove --roi")
        ignored = Region.union(
            self.alignments[role].region(_union(masks[role], names))
            for role, names in self.ignored_names.items()
            if names
        )
        self.area = ScoredArea(self.grid, ignored, inside, options.geometry.outside == "ignore" and self.has_view)
        self._drawn: dict[tuple[object, ...], AlignedLabel] = {}
        self.measured_ahead: dict[Label, MaskPair] = {}  # together with other cases, until they are scored

    @cached_property
    def is_drawn(self) -> bool:
        """Whether all masks are contours that are measured on their own planes."""
        return all(mask.drawings is not None for role, mask in self.masks.items() if role not in self.missing)

    @property
    def has_view(self) -> bool:
        """Contours without a scan have no field of view that anything could lie beyond."""
        return not (self.is_drawn and self.grid.is_crop)

    def structure_names(self, role: str) -> list[str]:
        """Without the ignored ones."""
        return [name for name in self.masks[role].structures if name not in self.ignored_names[role]]

    def names_structures(self, role: str) -> bool:
        """Unlike a label map, such a mask can leave a structure out. --binary joins whatever is there."""
        if role in self.missing or self.plan.binary:
            return False
        if source := self.sources.get(role):
            is_segmentation = source.path.name.lower().endswith((".seg.nrrd", ".seg.nhdr"))
            if is_segmentation or source.format in ("dicom.rtstruct", "dicom.seg", "structures"):
                return True
        return not all(map(is_number, self.masks[role].structures))

    def lacks(self, role: str, members: Members) -> bool:
        """Whether a label is absent from this role's mask, which is not the same as empty."""
        return self.names_structures(role) and not members.get(role)

    @cached_property
    def members(self) -> dict[str, Members]:
        """The case's labels, in order."""
        structures = {role: mask.structures for role, mask in self.masks.items()}
        return {
            name: Members(name, by_role)
            for name, by_role in case_labels(self.plan, structures, self.predictions).items()
        }

    def pair(self, a: str | None, b: str, members: Members) -> "MaskPair":
        """One label of two roles, with `a` as the reference. None gives an empty one."""
        from segeval.metrics.pair import MaskPair

        masks = self.carried(b, members)
        if a is not None:
            masks = masks.against(self.carried(a, members))
        return MaskPair(masks, self.options)

    def measured_pair(self, a: str | None, b: str, members: Members, among: Collection[Members] = ()) -> "MaskPair":
        """As `pair`, but for scores: contours are on a lattice of their own, and --extent applies.

        All roles of a label share that lattice, and so do the labels `among` which it is given.
        """
        from segeval.metrics.pair import MaskPair

        masks = self.measured(b, members, among)
        if a is not None:
            masks = masks.against(self.measured(a, members, among))
        return MaskPair(masks.within_extent(self.plan.extent(members.name)), self.options)

    def measured(self, role: str, members: Members, among: Collection[Members] = ()) -> AlignedLabel:
        """As `carried`, but contours are on the lattice of `measured_pair`."""
        if not self.is_drawn:
            return self.carried(role, members)
        from segeval.metrics.drawn_label import drawn_label, lattice_for

        key = (members.name, role, *(tuple(label.items()) for label in (members, *among)))
        if key not in self._drawn:
            lattice = lattice_for(self, among or [members])
            if lattice is None:
                return self.carried(role, members)
            self._drawn[key] = drawn_label(self, lattice, members.name, role, members.get(role, ()))
        return self._drawn[key]

    def carried(self, role: str, members: Members) -> AlignedLabel:
        """One role's label on the common grid, as the prediction of an empty reference."""
        key = (members.name, role, members.get(role, ()))
        if key not in self._carried:
            self._carried[key] = self._select(*key)
        return self._carried[key]

    def as_stored(self, role: str, members: Members) -> tuple[AlignedLabel, Alignment] | None:
        """A role's whole label on its own grid, and the way from there; None if it is that already."""
        mask, alignment = self.masks[role], self.alignments[role]
        is_whole = not self.area.ignored and self.area.roi is None
        if is_whole and alignment.kind == "same" and _is_alike(mask.grid, self.grid):
            return None
        return AlignedCase(self.name, {role: mask}, self.options, [role]).carried(role, members), alignment

    # For the two roles of `evaluate`.

    @property
    def ref(self) -> Mask:
        return self.masks["ref"]

    @property
    def pred(self) -> Mask:
        return self.masks["pred"]

    @property
    def alignment(self) -> Alignment:
        return self.alignments["pred"]

    @property
    def ref_names(self) -> list[str]:
        return self.structure_names("ref")

    @property
    def ignored(self) -> Sequence[str]:
        return self.ignored_names["ref"]

    @cached_property
    def labels(self) -> list[Label]:
        return self.plan.labels(self.ref_names, self.pred.structures)

    @property
    def notes(self) -> list[str]:
        notes = [f"reference: {note}" for note in self.ref.notes] + [f"prediction: {note}" for note in self.pred.notes]
        return [*notes, str(self.alignment.note)] if self.alignment.note else notes

    def select(self, label: Label) -> AlignedLabel:
        return self._select(label.name, "pred", label.pred, label.ref)

    def scored(self, label: Label) -> AlignedLabel:
        """As `select`, but for scores, like `measured_pair`."""
        if not self.is_drawn:
            return self.select(label).within_extent(self.plan.extent(label.name))
        return self.measured_pair("ref", "pred", Members(label.name, {"ref": label.ref, "pred": label.pred})).masks

    def _select(self, name: str, role: str, names: Sequence[str], base_names: Sequence[str] = ()) -> AlignedLabel:
        """Some structures of a role as the prediction, against some of the mask that gives the grid."""
        grid, area, mask, alignment = self.grid, self.area, self.masks[role], self.alignments[role]
        native = _union(mask, names)
        native_field = _strongest(mask, names)
        pred_objects = self._objects(mask, names)
        pred_field, whole, lost, lost_places = native_field, native, 0, EMPTY
        if alignment.kind != "same":
            with _naming(mask):
                pred_field = native_field and alignment.field(native_field)
                whole, lost, lost_places = self._carry(role, native, pred_objects, pred_field)
                pred_objects = None if pred_objects is None else alignment.runs(pred_objects)
        ref, pred = area.of(_union(self._base, base_names)), area.of(whole)
        ref_objects = self._objects(self._base, base_names)
        may_lie_outside = self.has_view and not (mask.fits_grid and alignment.kind == "same")
        outside = whole.voxels - whole.clipped(grid.box).voxels if may_lie_outside else 0
        # Compared by index, the prediction's own header is not to be trusted.
        own_grid = mask.grid if mask.grid.physical and not self.options.geometry.ignore_geometry else grid
        return AlignedLabel(
            name,
            grid,
            ref,
            pred,
            area,
            alignment.flat_axis,
            pred_native_ml=native.voxels * own_grid.voxel_ml,
            pred_outside_ml=outside * grid.voxel_ml,
            pred_lesions_lost=lost,
            ref_objects=None if ref_objects is None else ref_objects.within(ref),
            pred_objects=None if pred_objects is None else pred_objects.within(pred),
            ref_field=_strongest(self._base, base_names),
            pred_field=pred_field,
            lost_places=lost_places,
            pred_peak=self._peak(role, native_field) if native_field and alignment.kind == "resampled" else -np.inf,
        )

    def _align(self, mask: Mask, *, is_roi: bool = False) -> Alignment:
        geometry = self.options.geometry
        if geometry.ignore_frame_of_reference:
            mask = replace(mask, grid=replace(mask.grid, frame_of_reference=None))
        # A region of interest on a grid of its own can only be placed by position.
        by_index = geometry.ignore_geometry and (not is_roi or mask.grid.shape == self.grid.shape)
        if not is_roi:
            return align_masks(mask, self._base, ignore_geometry=by_index)
        return align(mask.grid, self.grid, mask.source_name, self._base.source_name, ignore_geometry=by_index)

    def _carry(
        self, role: str, native: Region, objects: Runs | None, aligned_field: ProbabilityMap | None
    ) -> tuple[Region, int, Region]:
        """A role's region on the common lattice, how many of its lesions vanished on the way, and where."""
        alignment, threshold = self.alignments[role], self.masks[role].threshold
        if alignment.kind != "resampled" or not native:
            return alignment.region(native), 0, EMPTY
        lesions = components(native, self.options.metrics.connectivity) if objects is None else objects
        carried = alignment.runs(lesions)
        region = Region.of(carried)
        if aligned_field is not None and threshold is not None:
            region = aligned_field.above(threshold)
            carried = carried.within(region)
        lost = lesions.select(~np.isin(lesions.values, carried.values))
        # A lost lesion counts only if it lay where voxels count.
        places, counts = self._places(role, keys.unpack(lost.voxel_keys()))
        return region, len(np.unique(lost.values.repeat(lost.lengths)[counts])), places

    def _places(self, role: str, indices: Array) -> tuple[Region, Array]:
        """Where some of a role's own voxels lie and count, and for each whether it does."""
        places = keys.pack(np.floor(transform(self.alignments[role].to_target, indices) + 0.5))
        counted = self.area.of(Region.from_runs(places, places + 1))
        return counted, np.isin(places, counted.voxel_keys())

    def _peak(self, role: str, native: ProbabilityMap) -> float:
        if self.area.roi is None and not self.area.ignored and not self.area.image_only:
            return native.highest
        values = native.values
        left, band_size = values[values > native.background], 64
        # Downward in growing bands, since the few highest voxels usually settle it.
        while len(left):
            rank = max(len(left) - band_size, 0)
            least = np.partition(left, rank)[rank]
            band = ((values >= least) & (values <= left.max())).nonzero()
            counts = self._places(role, np.array(band) + np.array(native.low)[:, None])[1]
            if counts.any():
                return float(values[band][counts].max())
            left, band_size = left[left < least], band_size * 16
        return native.background

    def _objects(self, mask: Mask, names: Sequence[str]) -> Runs | None:
        if not self.plan.instances or not names or mask.probability_maps:
            return None
        return numbered_objects(mask, (mask.structures[name] for name in names))


def numbered_objects(mask: Mask, regions: Iterable[Region]) -> Runs:
    objects = valued_runs(enumerate(regions, 1))
    if objects.has_overlap:
        raise InputError(mask.source_name, "its segments overlap, so they cannot be instances", "Remove --instances")
    return objects


def _is_alike(one: Grid, other: Grid) -> bool:
    flags = [(grid.shape, grid.physical, grid.is_crop) for grid in (one, other)]
    return flags[0] == flags[1] and one.affine.tolist() == other.affine.tolist()


def _union(mask: Mask, names: Sequence[str]) -> Region:
    if mask.threshold is not None and (joint := mask.joint_maps.get(frozenset(names))):
        return joint.above(mask.threshold)
    return Region.union(mask.structures[name] for name in names)


def _strongest(mask: Mask, names: Sequence[str]) -> ProbabilityMap | None:
    """The highest value at each voxel, if all of the structures have graded values."""
    if mask.joint_maps and (joint := mask.joint_maps.get(frozenset(names))):
        return joint
    if not (names and mask.probability_maps) or not all(name in mask.probability_maps for name in names):
        return None
    return reduce(ProbabilityMap.maximum, (mask.probability_maps[name] for name in names))


@contextmanager
def _naming(mask: Mask) -> Iterator[None]:
    try:
        yield
    except GridError as error:
        raise InputError(
            mask.source_name, str(error), "Check the spacing, the units and the origin in both headers"
        ) from None
