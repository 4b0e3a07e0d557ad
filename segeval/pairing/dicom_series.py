"""The image series in folders, and the one that a SEG or an RTSTRUCT was drawn on."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from segeval.errors import UsageError
from segeval.pairing.folders import Listing, list_folder, walk
from segeval.pairing.search import remembered
from segeval.readers.dicom import identity
from segeval.readers.dicom.identity import Identity
from segeval.readers.formats import is_dicom, split_extension

_GLANCE_FILES = 8

identify_all = remembered(identity.identify_all)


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
    return next((it for folder in folders for it in _series_in(folder) if it.uid in drawing.refers_to), None)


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
        files = (identity.identify(file) for file in islice(_unnamed(listing), _GLANCE_FILES) if is_dicom(file))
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
