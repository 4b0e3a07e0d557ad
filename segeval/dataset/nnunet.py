"""The folders that nnU-Net writes: a trainer's folds, and the files that belong to a mask."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from segeval.dataset.companions import is_usual_mask
from segeval.dataset.folders import list_folder, walk
from segeval.errors import UsageError, format_list, pluralize
from segeval.io.formats import split_extension
from segeval.io.source import Source
from segeval.notes import Note

DATASET_FILE, PLANS_FILE = "dataset.json", "plans.json"
_FOLD = re.compile(r"fold_([0-9]+)")
_VALIDATION = "validation"


def validation_folders(path: Path) -> list[Path]:
    """Those of a trainer's folder, and none for any other path. The masks elsewhere in it are copies."""
    if not any((path / name).is_file() for name in (DATASET_FILE, PLANS_FILE)):
        return []
    folders = [path / name / _VALIDATION for name in list_folder(path).subfolders]
    folds = [folder for folder in folders if _FOLD.fullmatch(folder.parent.name) and folder.is_dir()]
    if not folds and (everything := path / "fold_all" / _VALIDATION).is_dir():
        cause = "its only fold is fold_all, which nnU-Net validates on the cases that it was trained on"
        raise UsageError(path, cause, f"Predict a test set. To score the training cases, give {everything}")
    return folds


def other_masks_notes(path: Path) -> list[Note]:
    """How many masks a trainer's folder holds outside its validation folders."""
    if not (scored := {folder.relative_to(path).parts for folder in validation_folders(path)}):
        return []
    counts: Counter[str] = Counter()
    for parts, found in walk(path, []):
        if parts[:2] not in scored:
            counts["/".join(parts[:2]) or "."] += sum(map(is_usual_mask, found.files))
    if not counts.total():
        return []
    data = {"count": pluralize(counts.total(), "mask"), "folders": format_list(+counts, 5)}
    return [Note("other_trainer_masks", "{count} outside the folds' validation folders, ignored: {folders}", data=data)]


def fold_of(mask: str) -> str | None:
    """The number of the fold that validated this mask."""
    if _VALIDATION not in mask:  # making a Path for each case is slow
        return None
    folder = Path(mask).parent
    match = _FOLD.fullmatch(folder.parent.name)
    return match[1] if match and folder.name == _VALIDATION else None


def model_file(folder: Path, name: str) -> Path | None:
    """nnU-Net copies dataset.json and plans.json to a folder of predictions, and to the trainer's folder."""
    folder = folder.absolute()
    is_validation = folder.name == _VALIDATION and folder.parent.name.startswith("fold_")
    file = (folder.parent.parent if is_validation else folder) / name
    return file if file.is_file() else None


def with_probabilities(mask: Source) -> Source:
    """The mask with its .npz file and the files that explain it, so that a change in any of them is noticed."""
    folder = mask.path.parent
    archive = folder / f"{split_extension(mask.path.name)[0]}.npz"
    described = (model_file(folder, name) for name in (DATASET_FILE, PLANS_FILE))
    return replace(mask, format="nnunet", files=(*mask.files, archive, *filter(None, described)))
