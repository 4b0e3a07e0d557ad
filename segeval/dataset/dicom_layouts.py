"""Which DICOM files are cases, which series each was drawn on, and what the cases are called."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from segeval.dataset.folders import Listing, Parts, list_folder, remembered, walk
from segeval.errors import UsageError
from segeval.io.dicom import header as identity
from segeval.io.dicom import series as image_series
from segeval.io.dicom.header import Identity
from segeval.io.formats import is_dicom, split_extension
from segeval.io.source import Source

_GLANCE_FILES = 8
_IMAGES = "dicom.series"
_FORMATS = {"seg": "dicom.seg", "rtstruct": "dicom.rtstruct"}

identify = remembered(identity.identify)
identify_all = remembered(partial(identity.identify_all, parse=identify))
_is_scan = remembered(image_series.is_scan)
_is_one_stack = remembered(image_series.is_one_stack)


@dataclass(frozen=True)
class Series:
    uid: str
    frame_of_reference: str
    files: tuple[Path, ...]
    is_multi_frame: bool
    patient_id: str = field(repr=False)


def series_among(files: Sequence[Identity]) -> list[Series]:
    """Of one folder. A damaged file may be any series' lost slice, so it joins each that has a file for each slice."""
    groups = defaultdict(list)
    for file in files:
        if file.kind == "image" and file.series_uid is not None:
            groups[file.series_uid].append(file)
    damaged = [file for file in files if file.kind in ("image", "unknown") and file.series_uid is None]
    found = []
    for uid, members in groups.items():
        first = members[0]
        is_sliced = len(members) > 1 or (len(groups) == 1 and not first.is_multi_frame)
        paths = tuple(file.path for file in (members + damaged if is_sliced else members))
        found.append(Series(uid, first.frame_of_reference, paths, first.is_multi_frame, first.patient_id))
    return found


def named_series(drawing: Identity, images: Path | None) -> Series | None:
    """The series that a file refers to: in its own folder, under `images`, or in a folder next to it."""
    if not drawing.refers_to:
        return None
    folder = drawing.path.parent
    above = Path(os.path.normpath(folder / ".."))
    return (
        _find(drawing, [folder])
        or _find(drawing, _folders_by_glance(images, _all_below) if images else [])
        or _find(drawing, _folders_by_glance(folder, _just_below))
        or _find(drawing, _folders_by_glance(above, _just_below))
        or _find(drawing, _folders_by_uid(images) if images else [])
    )


def only_series_in_frame(drawing: Identity, images: Path | None) -> Series | None:
    """Anonymising can change a series' UID and keep its frame of reference."""
    frame = drawing.frame_of_reference
    beside = [series for series in _series_in(drawing.path.parent) if series.frame_of_reference == frame]
    found = beside or (_series_by_frame(images).get(frame, []) if images else [])
    return found[0] if frame and len(found) == 1 else None


def _find(drawing: Identity, folders: list[Path] | dict[str, list[Path]]) -> Series | None:
    if isinstance(folders, dict):
        folders = [folder for uid in sorted(drawing.refers_to) for folder in folders.get(uid, [])]
    return next(
        (series for folder in folders for series in _series_in(folder) if series.uid in drawing.refers_to), None
    )


@remembered
def _series_in(folder: Path) -> list[Series]:
    with suppress(UsageError):
        return series_among(identify_all(tuple(filter(is_dicom, _unnamed(list_folder(folder))))))
    return []


@remembered
def _all_below(folder: Path) -> list[Listing]:
    return [listing for _, listing in walk(folder if folder.is_dir() else folder.parent, [])]


def _just_below(folder: Path) -> list[Listing]:
    listings = []
    with suppress(UsageError):
        for name in list_folder(folder).subfolders:
            with suppress(UsageError):
                listings.append(list_folder(folder / name))
    return listings


@remembered
def _folders_by_glance(folder: Path, listings: Callable[[Path], list[Listing]]) -> dict[str, list[Path]]:
    """By the first image of each, since most folders hold one series."""
    found = defaultdict(list)
    for listing in listings(folder):
        files = (identify(file) for file in islice(_unnamed(listing), _GLANCE_FILES) if is_dicom(file))
        if uid := next((file.series_uid for file in files if file.kind == "image" and file.series_uid), None):
            found[uid].append(listing.folder)
    return found


@remembered
def _folders_by_uid(images: Path) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for listing in _all_below(images):
        for series in _series_in(listing.folder):
            found[series.uid].append(listing.folder)
    return found


@remembered
def _series_by_frame(images: Path) -> dict[str, list[Series]]:
    found = defaultdict(list)
    for listing in _all_below(images):
        for series in _series_in(listing.folder):
            found[series.frame_of_reference].append(series)
    return found


def _unnamed(listing: Listing) -> Iterable[Path]:
    """The files whose names do not say that they are of another format."""
    return (listing.folder / name for name in listing.files if split_extension(name)[1] is None)


class DicomCases:
    """`files` has the DICOM files of each folder, and `other_masks` the folders with masks of other formats.

    A drawing is a SEG, an RTSTRUCT, or a damaged file that may have been one.
    """

    def __init__(self, files: dict[Parts, list[Path]], other_masks: set[Parts], images: Path | None) -> None:
        self._other_masks, self._images = other_masks, images
        self._series: dict[Parts, list[Series]] = {}
        self._drawings: list[tuple[Parts, Identity]] = []
        for parts, paths in files.items():
            identities = [file for file in identify_all(tuple(paths)) if file.kind != "other"]
            self._series[parts] = series_among(identities)
            taken = {path for series in self._series[parts] for path in series.files}
            self._drawings += [(parts, file) for file in identities if file.path not in taken]
        self._drawings_below = Counter(above for parts, _ in self._drawings for above in _lineage(parts))
        self._series_below: dict[Parts, list[tuple[Parts, Series]]] = defaultdict(list)
        self._by_uid: dict[tuple[Parts, str], tuple[Parts, Series]] = {}
        for parts, found in self._series.items():
            for series in found:
                for above in _lineage(parts):
                    self._series_below[above].append((parts, series))
                    self._by_uid.setdefault((above, series.uid), (parts, series))

    def __iter__(self) -> Iterator[tuple[Parts, Source]]:
        """Each case's name as a path below the given folder. No parts stand for that folder itself."""
        geometry: set[Series] = set()
        drawn = []
        for parts, drawing in self._drawings:
            case_folder, own = self._own_series(parts, drawing)
            geometry.update(own)
            drawn.append((parts, drawing, case_folder, own))
        referred = {uid for _, drawing in self._drawings for uid in drawing.mentions}
        geometry.update(series for _, series in self._series_below[()] if series.uid in referred)
        geometry.update(self._other_scans(geometry))
        occupied = self._other_masks | {parts for parts, _ in self._drawings}
        masks = [
            mask for parts in self._series for mask in self._masks_in(parts, geometry, is_shared=parts in occupied)
        ]
        yield from masks
        for parts, drawing, case_folder, own in drawn:
            # The given folder is a case only if it holds nothing else.
            is_cohort = case_folder == () and bool(masks or self._other_masks)
            if case_folder is None or is_cohort or self._drawings_below[case_folder] > 1:
                case_folder = _file_name(parts, drawing.path)
            yield case_folder, self._source(drawing, own)

    def _other_scans(self, geometry: set[Series]) -> list[Series]:
        """Those of a patient who has a drawing, such as the PET or the MR. A patient who has none must not vanish."""
        frames = {drawing.frame_of_reference for _, drawing in self._drawings} - {""}
        patients = {(parts[0], drawing.patient_id) for parts, drawing in self._drawings if parts and drawing.patient_id}
        return [
            series
            for parts, series in self._series_below[()]
            if series not in geometry
            and (series.frame_of_reference in frames or (*parts[:1], series.patient_id) in patients)
            and _is_scan(series.files)
        ]

    def _own_series(self, parts: Parts, drawing: Identity) -> tuple[Parts | None, list[Series]]:
        """The smallest folder that holds a drawing together with its series, and what series that may be."""
        for above in _lineage(parts):
            for uid in sorted(drawing.refers_to):
                if (above, uid) in self._by_uid:
                    return above, [self._by_uid[above, uid][1]]
        # It names none that is here: those of its frame of reference, in its folder or its case folder.
        for above in _lineage(parts)[:2]:
            is_case_folder = bool(above) and self._drawings_below[above] == 1
            near = [series for _, series in self._series_below[above]] if is_case_folder else self._series[parts]
            near = [
                series
                for series in near
                if len(series.files) > 1 and drawing.frame_of_reference in ("", series.frame_of_reference)
            ]
            if near and drawing.kind != "image":
                return above, near
        return None, []

    def _source(self, drawing: Identity, own: list[Series]) -> Source:
        series = next((series for series in own if series.uid in drawing.refers_to), None) or named_series(
            drawing, self._images
        )
        if series is None and drawing.frame_of_reference:
            series = own[0] if len(own) == 1 else only_series_in_frame(drawing, self._images)
        return Source(
            drawing.path, _FORMATS.get(drawing.kind, _IMAGES), (drawing.path,), series.files if series else ()
        )

    def _masks_in(self, parts: Parts, geometry: set[Series], *, is_shared: bool) -> Iterator[tuple[Parts, Source]]:
        found = [series for series in self._series[parts] if series not in geometry]
        if len(found) < len(self._series[parts]):  # a study in one folder, such as the PET beside the CT
            found, is_shared = [series for series in found if series.is_multi_frame], True
        # A single slice is a case of its own, unless it may belong with others.
        sliced = [series for series in found if not series.is_multi_frame]
        frames = Counter(series.frame_of_reference for series in sliced)
        has_stack = any(len(series.files) > 1 for series in sliced) or _is_one_stack(
            tuple(series.files[0] for series in sliced)
        )
        stacked: list[Path] = []
        for series in found:
            is_loose = not has_stack and (frames[series.frame_of_reference] == 1 or not series.frame_of_reference)
            if len(series.files) == 1 and (series.is_multi_frame or is_loose):
                is_alone = bool(parts) and len(found) == 1 and not is_shared
                (path,) = series.files
                yield parts if is_alone else _file_name(parts, path), Source(path, _IMAGES, series.files)
            else:
                stacked += series.files
        if stacked:  # if they are several series, the reader says so, for this case only
            yield parts, Source(stacked[0].parent, _IMAGES, tuple(sorted(set(stacked))))


def _lineage(parts: Parts) -> list[Parts]:
    """The folder and those above it, nearest first."""
    return [parts[:depth] for depth in range(len(parts), -1, -1)]


def _file_name(parts: Parts, path: Path) -> Parts:
    return (*parts, split_extension(path.name)[0])
