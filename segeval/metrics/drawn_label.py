"""One label of a case whose masks are all contours, on a lattice of its own."""

from collections.abc import Iterable, Mapping, Sequence

from segeval.core.drawing import Drawing, Sections
from segeval.core.region import EMPTY, Region
from segeval.metrics.aligned import AlignedCase, AlignedLabel, ScoredArea, numbered_objects
from segeval.metrics.contour_lattice import Lattice

Names = Mapping[str, Sequence[str]]  # structures, by role


def lattice_for(case: AlignedCase, labels: Iterable[Names]) -> Lattice | None:
    """One for all of these labels and all roles. None if nothing is drawn."""
    labels, roles = list(labels), sorted(case.masks, key=lambda role: role in case.predictions)
    drawings = [_drawing(case, role, [name for label in labels for name in label.get(role, ())]) for role in roles]
    return Lattice.fitting(list(filter(None, drawings)), case.grid) if any(drawings) else None


def drawn_label(case: AlignedCase, lattice: Lattice, name: str, role: str, names: Sequence[str]) -> AlignedLabel:
    """One role's label, as the prediction of an empty reference. Its shapes are cut to what counts before filling."""
    grid, pixel_mm = lattice.grid, lattice.grid.spacing_mm[1:]

    def sections(drawing: Drawing) -> Sections:
        return drawing.sections(lattice.first_face, lattice.step)

    def volume_ml(part: Sections) -> float:
        return float(part.area_mm2 / pixel_mm.prod() * grid.voxel_ml)

    ignored = sections(Drawing.joined(_drawing(case, own, parts) for own, parts in case.ignored_names.items()))
    view = sections(Drawing.of_view(case.grid))
    roi = None if case.area.roi is None else sections(Drawing.of_voxels(case.area.roi, case.grid))

    def counted(part: Sections) -> Sections:
        part = (part if roi is None else part & roi) - ignored
        return part & view if case.area.image_only else part

    whole = sections(_drawing(case, role, names))
    shapes = counted(whole)
    region, objects = shapes.filled(pixel_mm), None
    if case.plan.instances and names:
        parts = (counted(sections(_drawing(case, role, [own]))).centres_inside(pixel_mm) for own in names)
        objects = numbered_objects(case.masks[role], parts)
        region = Region.of(objects)
    is_outside = case.has_view and case.alignments[role].kind != "same"  # a mask's grid holds all of its contours
    return AlignedLabel(
        name,
        grid,
        EMPTY,
        region,
        ScoredArea(grid, known_voxels=round(case.area.image_voxels * case.grid.voxel_ml / grid.voxel_ml)),
        case.alignments[role].flat_axis if grid.shape[0] == 1 else None,
        pred_native_ml=region.voxels * grid.voxel_ml if shapes is whole else volume_ml(whole),
        pred_outside_ml=volume_ml(whole - view) if is_outside else 0.0,
        pred_objects=objects,
        pred_shapes=shapes,
    )


def _drawing(case: AlignedCase, role: str, names: Iterable[str]) -> Drawing:
    mask = case.masks[role]
    drawings = mask.drawings or {}
    return Drawing.joined(drawings[name] for name in names).moved(mask.grid, case.grid)
