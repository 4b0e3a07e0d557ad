"""Which files only accompany a mask, and which look like masks that cannot be read."""

import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path, PurePosixPath

from segeval.errors import UsageError, format_list, pluralize
from segeval.io.formats import FORMAT_BY_EXTENSION, is_dicom, sources_among, split_extension


class Rank(IntEnum):
    """Of two files with one name, that of the higher rank is the mask."""

    UNREADABLE = 0
    JPEG = 1
    RARE = 2  # more often a scan, a preview or a network's output
    LOSSLESS = 3  # PNG, TIFF, and DICOM, which may be the scan of a PNG mask
    RARE_VOLUME = 4  # a .vtk file is often a mesh
    VOLUME = 5


_TIFF_SUFFIXES = (".tif", ".tiff")
_RANK_BY_SUFFIX = {
    **dict.fromkeys((".jpg", ".jpeg"), Rank.JPEG),
    **dict.fromkeys((".bmp", ".gif", ".lsm", ".h5", ".hdf5"), Rank.RARE),
    **dict.fromkeys((".png", *_TIFF_SUFFIXES), Rank.LOSSLESS),
}
_MESH_SUFFIXES = (".stl", ".obj", ".ply", ".vtp", ".vtk")
_PREVIEW_SUFFIXES = (".jpg", ".jpeg", ".bmp", ".gif", ".webp")
_PREVIEW_WORDS = "preview|thumbnail|overlay|screenshot|snapshot|montage"
_COMPANION_ENDING = re.compile(
    rf"[-_. ]({_PREVIEW_WORDS}|thumb|qc|image|img|scan|prob|probs|probabilities|softmax|logits|props)$", re.IGNORECASE
)
_TEXT_HEAD_BYTES = 65536  # more than the text header of any mask
_NNUNET_SETTINGS = ("plans.pkl", "postprocessing.pkl")
_AS_MASK = "Save each mask as NIfTI or NRRD with the scan's geometry, or as PNG if it is 2D"
# The extensions of files that may hold masks, what each is, and how to make it readable.
_UNREADABLE = (
    ("npy|npz", "a NumPy array, which has no geometry", _AS_MASK),
    ("mat|pt|pkl|pickle|safetensors|hdf|he5|nc|rds|zarr|n5|b2nd", "a file of arrays, which have no geometry", _AS_MASK),
    ("stl|obj|ply|vtp|vtu|gii", "a surface mesh", "Export it as a label map on the scan's grid"),
    ("raw|zraw|img", "voxels without their header", "Put the .hdr, .mhd or .nhdr file beside it"),
    ("zip|7z|rar|tgz|tar|mrb", "an archive", "Extract it"),
    (
        "webp|avif|heic|jxl|jp2|j2k|jfif|pbm|pgm|ppm|pnm|tga|exr|psd|xcf|vti|am|mif|nia|spr|brik|v3draw|czi|nd2",
        "in a format that segeval does not read",
        _AS_MASK,
    ),
)
_UNREADABLE_EXTENSION = re.compile(
    rf"(?<=.)\.({'|'.join(extensions for extensions, _, _ in _UNREADABLE)})(\.(gz|bz2|xz|zst))?$", re.IGNORECASE
)
# What compressing, downloading and copying add to a mask's name.
_ALTERED_EXTENSION = re.compile(
    rf"(?<=.)({'|'.join(map(re.escape, [*FORMAT_BY_EXTENSION, '.dcm']))})"
    r"(\.(gz|bz2|xz|zst|zip|\d{1,3}|part|partial|filepart|crdownload|download|tmp|bak|old|orig)|~| ?\(\d+\)(\.gz)?)$",
    re.IGNORECASE,
)
# What is left of an extension that lost its dot or its first half, as in case_nii.gz or case.gz.
_BROKEN_EXTENSION = re.compile(r"(?<=.)([-_ ,](nii|nrrd|mha)(\.gz)?|\.gz)$", re.IGNORECASE)
_OTHER_COMPRESSED = re.compile(r"\.[a-z]{1,7}\.gz$", re.IGNORECASE)  # such as cases.csv.gz
_LAST_WORDS = re.compile(r"([-_. ][^\W\d_]+)+$")


def stem_of(file_name: str) -> str:
    """The name without the extension of a mask, whether or not that can be read."""
    return _classify(file_name)[0]


def is_usual_mask(file_name: str) -> bool:
    rank = _classify(file_name)[1]
    return rank in (Rank.LOSSLESS, Rank.VOLUME)


def _classify(file_name: str) -> tuple[str, Rank | None]:
    stem, format_name = split_extension(file_name)
    if format_name:
        volume_rank = Rank.RARE_VOLUME if format_name == "itk" else Rank.VOLUME
        return stem, _RANK_BY_SUFFIX.get(file_name[len(stem) :].lower(), volume_rank)
    if extension := _ALTERED_EXTENSION.search(file_name) or _UNREADABLE_EXTENSION.search(file_name):
        return file_name[: extension.start()], Rank.UNREADABLE
    if (extension := _BROKEN_EXTENSION.search(file_name)) and not _OTHER_COMPRESSED.search(file_name):
        return file_name[: extension.start()], Rank.UNREADABLE
    return stem, None


def files_to_ignore(files: Sequence[Path], flag: str, problems: list[UsageError]) -> set[Path]:
    """The companions among all files of one search. Unreadable files that are not companions become `problems`."""
    classified = {file: _classify(file.name) for file in files}
    ranks = {rank for _, rank in classified.values() if rank is not None}
    if ranks <= {Rank.VOLUME} or ranks == {Rank.LOSSLESS}:
        return set()
    ranked: dict[Path, tuple[str, Rank]] = {}
    best: dict[tuple[Path, str], Rank] = {}
    for file, (stem, rank) in classified.items():
        if rank in (None, Rank.UNREADABLE) and is_dicom(file):
            best[file.parent, stem] = max(best.get((file.parent, stem), Rank.LOSSLESS), Rank.LOSSLESS)
        elif rank is not None:
            best[file.parent, stem] = max(best.get((file.parent, stem), rank), rank)
            ranked[file] = stem, rank
    top_rank, are_scans = max(best.values()), flag == "--images"
    ignored = {
        file
        for file, (stem, rank) in ranked.items()
        if any(best.get((file.parent, name), rank) > rank for name in _mask_names(file, stem, are_scans=are_scans))
        or (rank < top_rank and not are_scans and _is_preview(file))
    }
    if unreadable := [file for file, (_, rank) in ranked.items() if rank == Rank.UNREADABLE and file not in ignored]:
        problems += _errors(_lost_masks(unreadable, files), flag)
    return ignored


def _mask_names(file: Path, stem: str, *, are_scans: bool) -> list[str]:
    """The names of the masks that the file would accompany."""
    suffix = file.suffix.lower()
    if suffix in _TIFF_SUFFIXES:  # it may be a volume itself
        return []
    if are_scans or suffix == ".png":
        return [stem]
    names = [stem, _COMPANION_ENDING.sub("", stem)]
    if suffix in _MESH_SUFFIXES and (words := _LAST_WORDS.search(stem)):  # named after a mask and its structure
        names += [stem[:end] for end in range(words.start(), len(stem)) if not stem[end].isalpha()]
    return names


def _is_preview(file: Path) -> bool:
    if file.suffix.lower() not in _PREVIEW_SUFFIXES:
        return False
    from segeval.io.bitmap import is_photograph

    return bool(re.search(_PREVIEW_WORDS, file.name.lower())) or is_photograph(file)


def _lost_masks(unreadable: list[Path], files: Sequence[Path]) -> list[Path]:
    """Without headers' data files, nnU-Net's settings, compressed text, and archives that have been unpacked."""
    data_files = {data for source in sources_among(files) for data in source.files}
    names = {file.name for file in files}
    return [
        file
        for file in unreadable
        if file not in data_files
        and file.name not in _NNUNET_SETTINGS
        and not (_is_unpacked(file, names) or _is_compressed_text(file))
    ]


def _is_compressed_text(file: Path) -> bool:
    """Such as a rotated log. Only a name that ends in nothing but .gz leaves that open."""
    if file.name.lower() != f"{stem_of(file.name).lower()}.gz":
        return False
    with suppress(OSError, EOFError, zlib.error), gzip.open(file) as stream:
        return b"\0" not in stream.read(_TEXT_HEAD_BYTES)
    return False


def _is_unpacked(file: Path, names: set[str]) -> bool:
    if file.suffix.lower() != ".zip":
        return bool(re.search(r"\.(7z|rar|tgz|tar)\b", file.name)) and file.with_name(stem_of(file.name)).is_dir()
    import zipfile

    try:
        with zipfile.ZipFile(file) as archive:
            members = {PurePosixPath(name).name for name in archive.namelist()}
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return False
    return len(names) > 1 and all(name.startswith(".") or stem_of(name) == name for name in members - names)


def _errors(files: list[Path], flag: str) -> Iterator[UsageError]:
    """One for each kind of file."""
    by_kind = defaultdict(list)
    for file in files:
        by_kind[_kind(file.name)].append(file)
    for (kind, remedy), (first, *others) in by_kind.items():
        cause = f"it looks like a mask, but it is {kind}"
        if others:
            cause += f" (also {pluralize(len(others), 'other file')}: {format_list((file.name for file in others), 5)})"
        yield UsageError(
            first, cause, f"{remedy}. If it is not a mask, move it, or give {flag} a pattern that omits it"
        )


def _kind(file_name: str) -> tuple[str, str]:
    if extension := _UNREADABLE_EXTENSION.search(file_name):
        return next((kind, remedy) for names, kind, remedy in _UNREADABLE if extension[1].lower() in names.split("|"))
    return "compressed again, renamed or partly downloaded", "Decompress it, rename it or download it again"
