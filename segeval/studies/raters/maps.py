"""The files of the consensus and of the agreement."""

import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from segeval.errors import OutputError, listing
from segeval.masks.names import is_number
from segeval.masks.region import EMPTY
from segeval.masks.runs import Runs
from segeval.studies.cases import Studied
from segeval.studies.naming import Naming
from segeval.studies.raters.case import Maps, Rated
from segeval.studies.writing import default_extension, label_map, mask_bytes, structure_file


class MapSpool:
    """The whole cohort's labels decide the files' layout and values. Until then, the maps wait on disk."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - see close()
        self._count = 0

    def close(self) -> None:
        self._file.close()

    def take(self, case: str, studied: Studied[Rated]) -> None:
        try:
            pickle.dump((case, studied), self._file)
            self._file.flush()
        except OSError as error:
            cause = f"the maps cannot be kept there ({error.strerror})"
            raise OutputError(tempfile.gettempdir(), cause, "Free some space, or set TMPDIR") from None
        self._count += 1
        for rated in filter(None, (studied.apart, studied.joined)):
            rated.maps = None

    def files(self, cases: Mapping[str, Rated], naming: Naming, ignored: Sequence[str]) -> Iterator[dict[str, bytes]]:
        """Each case's, by name."""
        by_structure = _is_by_structure(cases, naming.names)
        self._file.seek(0)
        for _ in range(self._count):
            case, studied = pickle.load(self._file)
            rated = naming.found(studied)
            maps = Maps(naming.renamed(rated.maps.consensus), naming.renamed(rated.maps.support), rated.maps.ignored)
            if by_structure:
                yield from (_structure_files(case, label, rated, maps) for label in naming.names)
            else:
                yield _label_map_files(case, rated, maps, ignored)


def layout_notes(cases: Mapping[str, Rated], labels: Sequence[str]) -> list[str]:
    notes = []
    if cases and _is_by_structure(cases, labels):
        pattern = f"consensus/{{case}}/{{label}}.{default_extension(next(iter(cases.values())).grid)}"
        notes.append(f"the labels have names or overlap, so each has its own file: give evaluate -r 'OUT/{pattern}'")
    if cropped := [name for name, rated in cases.items() if rated.grid.is_crop]:
        remedy = "pass --images here, or --miss-distance to evaluate"
        notes.append(f"the masks store only a crop, and so does their consensus ({remedy}): {listing(cropped, 5)}")
    return notes


def _is_by_structure(cases: Mapping[str, Rated], labels: Sequence[str]) -> bool:
    return len(labels) > 1 and not (all(map(is_number, labels)) and all(it.is_label_map for it in cases.values()))


def _label_map_files(case: str, rated: Rated, maps: Maps, ignored: Sequence[str]) -> dict[str, bytes]:
    """A cohort's only label takes the value 1 if it has a name. Ignored voxels keep their value."""
    parts = [(int(name) if is_number(name) else 1, region) for name, region in maps.consensus.items()]
    parts += [(int(value), maps.ignored) for value in ignored if is_number(value)][:1]
    extension = default_extension(rated.grid)
    return {
        f"consensus/{case}.{extension}": mask_bytes(label_map(parts), rated.grid, extension, axes=rated.axes),
        f"agreement/{case}.{_share_extension(rated)}": _shares(
            next(filter(None, maps.support.values()), label_map(())), rated
        ),
    }


def _structure_files(case: str, label: str, rated: Rated, maps: Maps) -> dict[str, bytes]:
    extension, consensus = default_extension(rated.grid), label_map([(1, maps.consensus.get(label, EMPTY))])
    return {
        f"consensus/{structure_file(case, label, extension)}": mask_bytes(
            consensus, rated.grid, extension, axes=rated.axes
        ),
        f"agreement/{structure_file(case, label, _share_extension(rated))}": _shares(
            maps.support.get(label, label_map(())), rated
        ),
    }


def _share_extension(rated: Rated) -> str:
    return "nii.gz" if rated.grid.physical else "tif"


def _shares(votes: Runs, rated: Rated) -> bytes:
    """Counts with a slope, which is rounded down so that half of the raters are never above 0.5."""
    raters = len(rated.absent.voxels)
    if not rated.grid.physical:
        shares = Runs(votes.starts, votes.stops, (votes.values / raters).astype(np.float32))
        return mask_bytes(shares, rated.grid, _share_extension(rated))
    slope = np.float32(1 / raters)
    slope = np.nextafter(slope, np.float32(0)) if float(slope) > 1 / raters else slope
    return mask_bytes(votes, rated.grid, slope=float(slope), axes=rated.axes)
