"""The masks that a path stands for, by case name."""

import os
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from segeval.dataset.companions import files_to_ignore, is_usual_mask
from segeval.dataset.folders import Parts, is_special, one_search, remembered, walk
from segeval.dataset.nnunet import fold_of, validation_folders
from segeval.dataset.patterns import Match, find_matches, fixed_beginning, is_pattern, label_pattern
from segeval.errors import UsageError, as_unicode, format_list
from segeval.io.formats import FORMAT_BY_EXTENSION, header_of, is_dicom, sources_among, split_extension
from segeval.io.source import Source
from segeval.labels.names import spelling
from segeval.options.schema import FilePath

Named = tuple[Parts, Source]  # no parts stand for the folder that was given
Folder = tuple[Parts, list[Path]]  # with its files


class TwoMasks(UsageError):
    """For one case."""

    case: str


def check_exists(path: Path, flag: str) -> None:
    if not (os.path.lexists(path) or is_pattern(path)):
        raise UsageError(path, "there is no such file or folder", f"Check the path given to {flag}")


def images_path(given: FilePath | None) -> Path | None:
    """The value of --images. A link to nothing is refused too."""
    if given is None:
        return None
    check_exists(Path(os.path.realpath(given) if os.path.islink(given) else given), "--images")  # noqa: PTH114
    return Path(given)


@one_search()
def find_masks(
    path: Path, flag: str, images: Path | None = None, problems: list[UsageError] | None = None
) -> dict[str, Source]:
    """`path` is a file, a folder or a pattern, and `flag` the option that gave it. `images` holds DICOM series.

    With `problems`, what concerns single cases is added to it and not raised.
    """
    met: list[UsageError] = []
    check_exists(path, flag)
    if is_pattern(path):
        root, named = fixed_beginning(path), _by_pattern(path, flag, images, met)
    elif is_special(path):
        raise UsageError(path, "it is a pipe or a device, not a file", "Save the mask as a file")
    elif os.path.isdir(path):  # noqa: PTH112
        folders = validation_folders(path) or [path]
        root, named = path, [mask for folder in folders for mask in _in_folder(folder, flag, images, met)]
    else:
        file = header_of(path)
        root, named = path.parent, _among([((), [file])], files_to_ignore([file], flag, met), images)
    found: dict[str, Source] = {}
    for parts, source in named:
        name = case_name("/".join(parts) or Path(os.path.abspath(root)).name)  # noqa: PTH100
        if found.setdefault(name, source) is not source:
            cause = f"it and {found[name].path} are both case {name}"
            remedy = _remedy_for_two_files(path, flag)
            if fold_of(str(source.path)) != fold_of(str(found[name].path)):
                remedy = "A case may be validated in only one fold. Score each fold's validation folder by itself"
            error = TwoMasks(source.path, cause, remedy)
            error.case = name
            met.append(error)
    if problems is None and met:
        raise met[0]
    if problems is not None:
        problems += met
    return found


def _remedy_for_two_files(path: Path, flag: str) -> str:
    if not (is_pattern(path) and (pattern := label_pattern(path))):
        return "Keep one of them"
    return (
        f"If they are parts of one mask, join them with {flag} {shlex.quote(str(pattern))} --binary. Otherwise keep one"
    )


def require_masks(
    path: Path, flag: str, images: Path | None = None, problems: list[UsageError] | None = None
) -> dict[str, Source]:
    met: list[UsageError] = []
    found = find_masks(path, flag, images, met)
    if met and (problems is None or not found):
        raise met[0]
    if not found:
        cause = "no mask matches this pattern" if is_pattern(path) else "no mask was found there"
        kinds = f"a DICOM series, SEG or RTSTRUCT, or {format_list(FORMAT_BY_EXTENSION, 30)}"
        raise UsageError(path, cause, f"Give {flag} masks of a known kind: {kinds}")
    if problems is not None:
        problems += met
    return found


@one_search()
def is_single_mask(path: Path) -> bool:
    """Whether the path stands for one mask, and not for a cohort. Two of these pair whatever their names.

    So does a file, a folder that is one DICOM case, and a pattern with {label} but no {case}.
    """
    if is_pattern(path):
        return "{label}" in str(path) and "{case}" not in str(path)
    if not os.path.isdir(path):  # noqa: PTH112
        return os.path.lexists(path)
    return _is_one_case(path)


@remembered
def _is_one_case(folder: Path) -> bool:
    if any(is_usual_mask(name) for _, found in walk(folder, []) for name in found.files):
        return False
    return [parts for parts, _ in _in_folder(folder, "", None, [])] == [()]


def case_name(text: str) -> str:
    """One spelling on every file system, which can be written as UTF-8."""
    return unicodedata.normalize("NFC", as_unicode(text))


def _in_folder(folder: Path, flag: str, images: Path | None, problems: list[UsageError]) -> list[Named]:
    """One search serves all options that name a folder of masks. For those, only the messages depend on the flag."""
    named, met = _search_folder(folder, flag if flag == "--images" else "", images)
    problems += _search_folder(folder, flag, images)[1] if met else []
    return list(named)


@remembered
def _search_folder(folder: Path, flag: str, images: Path | None) -> tuple[list[Named], list[UsageError]]:
    problems: list[UsageError] = []
    folders = [(parts, found.paths) for parts, found in walk(folder, problems)]
    return _among(folders, files_to_ignore(_all_files(folders), flag, problems), images), problems


def _all_files(folders: Iterable[Folder]) -> list[Path]:
    return [file for _, files in folders for file in files]


def _among(folders: Iterable[Folder], ignored: set[Path], images: Path | None) -> list[Named]:
    named, dicom_files = [], {}
    for parts, all_files in folders:
        files = [file for file in all_files if file not in ignored] if ignored else all_files
        sources = sources_among(files)
        named += [((*parts, split_extension(source.path.name)[0]), source) for source in sources]
        if len(sources) < len(files):
            taken = {file for source in sources for file in source.files}
            if found := [file for file in files if file not in taken and is_dicom(file)]:
                dicom_files[parts] = found
    if dicom_files:
        from segeval.dataset.dicom_layouts import DicomCases

        named += DicomCases(dicom_files, {parts[:-1] for parts, _ in named}, images)
    return named


def _by_pattern(pattern: Path, flag: str, images: Path | None, problems: list[UsageError]) -> list[Named]:
    matches = find_matches(pattern, flag, problems)
    if "{label}" not in str(pattern) and "{case}" not in str(pattern):
        folders = _files_of(matches, problems)
        return _among(folders, files_to_ignore(_all_files(folders), flag, problems), images)
    groups = defaultdict(list)
    for match in matches:
        groups[match.case, match.label].append(match)
    folders_of = {key: _files_of(members, problems) for key, members in groups.items()}
    ignored = files_to_ignore(_all_files(chain.from_iterable(folders_of.values())), flag, problems)
    named: list[Named] = []
    structures: dict[Parts, list[tuple[str, Source]]] = defaultdict(list)
    for (case, label), folders in folders_of.items():
        parts = () if case is None else (case,)
        for _, source in _among(folders, ignored, images):
            if label is None:
                named.append((parts, source))
            else:
                structures[parts].append((case_name(label), source))
    return named + [(parts, _joined(found, problems)) for parts, found in structures.items()]


def _files_of(matches: list[Match], problems: list[UsageError]) -> list[Folder]:
    """The files that matched, and all within the folders that did, folder by folder."""
    files: dict[Parts, dict[Path, None]] = defaultdict(dict)
    for match in matches:
        if match.is_folder:
            for parts, found in walk(match.path, problems, match.parts, match.hidden):
                files[parts] |= dict.fromkeys(found.paths)
        else:
            files[match.parts[:-1]][header_of(match.path)] = None
    return [(parts, list(paths)) for parts, paths in files.items()]


def _joined(structures: list[tuple[str, Source]], problems: list[UsageError]) -> Source:
    """One mask from a file for each structure."""
    kept: dict[str, tuple[str, Source]] = {}
    for name, source in structures:
        if (first := kept.setdefault(spelling(name), (name, source))[1]) is not source:
            problems.append(UsageError(source.path, f"it and {first.path} are both {name} of one case", "Keep one"))
    members = tuple(kept[key] for key in sorted(kept))
    folder = Path(os.path.commonpath([source.path.parent for _, source in members]))
    files = tuple(file for _, source in members for file in source.files)
    return Source(folder, "structures", files, structures=members)
