"""What `check --save` writes: the pairs, and a config file with proposed aliases."""

import os
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from pathlib import Path

from segeval.commands.check import CheckOptions
from segeval.errors import OutputError, UsageError, as_unicode
from segeval.labels.names import find_name, is_number, is_same_name, label_order, sided_words
from segeval.labels.spec import LabelSpec
from segeval.options.schema import declarations
from segeval.table import Table
from segeval.user_files import toml_value

PAIRS_FILE, CONFIG_FILE = "pairs.csv", "segeval.toml"
_OF_ONE_RUN = ("save", "config", "out", "overwrite", "quiet", "json", "shard", "case")
_LEAST_LIKENESS = 0.7
_INTRODUCTION = f"""\
# Written by `segeval check`. Edit it, and pass it to `segeval evaluate --config`.
# To score the pairs as {PAIRS_FILE} lists them, add `--pairs` with that file.
"""
_ABOUT_TABLES = """
# A table for each predicted structure. To use a line, remove its #.
# The aliases are only similar names in the references: keep those that are the same structure.
# A table can also have a tolerance in mm, such as `tolerance = 2.0`, and limits: `limit = ["dice>=0.8"]`."""


def check_can_save(folder: Path) -> None:
    for path in (folder / PAIRS_FILE, folder / CONFIG_FILE):
        if os.path.lexists(path):
            raise UsageError(path, "it exists, and may hold your edits", "Give --save another folder, or delete it")


def save(
    folder: Path, options: CheckOptions, pairs: Table, refs: Sequence[Sequence[str]], preds: Sequence[Sequence[str]]
) -> None:
    """`refs` and `preds` have each mask's structures."""
    listed = Table({name: cells for name, cells in pairs.items() if not name.endswith(("_grid", "_labels"))})
    for role in ("ref", "pred", "roi"):
        listed[role] = [path and _relative(path, folder) for path in pairs[role]]
    lines = [_INTRODUCTION, *_option_lines(options, folder), *_table_lines(options.settings.labels, refs, preds), ""]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in ((PAIRS_FILE, listed.to_csv()), (CONFIG_FILE, "\n".join(lines).encode())):
            with (folder / name).open("xb") as file:
                file.write(content)
    except OSError as error:
        raise OutputError(folder, f"it cannot be written ({error.strerror})", "Give --save another folder") from None


def _relative(path: str | os.PathLike[str], folder: Path) -> str:
    """With a leading dot, so that no spreadsheet takes it for a formula."""
    given = Path(path)
    text = Path(os.path.relpath(given.parent.resolve() / given.name, folder.resolve())).as_posix()
    return as_unicode(text if text.startswith(".") else f"./{text}")


def _option_lines(options: CheckOptions, folder: Path) -> Iterator[str]:
    values, own = options.flat(), declarations(CheckOptions)
    defaults = CheckOptions.from_flat({item.name: values[item.name] for item in own if item.about.implies}).flat()
    for declared in own:
        value = values[declared.name]
        usual = declared.default if declared.about.implies else defaults[declared.name]
        if value != usual and declared.name not in _OF_ONE_RUN:
            if declared.kind is Path:
                value = [_relative(path, folder) for path in value] if declared.is_list else _relative(value, folder)
            yield f"{declared.name} = {toml_value(value)}"


def _table_lines(spec: LabelSpec, refs: Sequence[Sequence[str]], preds: Sequence[Sequence[str]]) -> Iterator[str]:
    if spec.is_explicit:  # the user has chosen the names
        return
    in_refs = {tuple(label.name for label in spec.labels(mask, ())) for mask in refs}
    predicted: list[str] = []
    for name in sorted({label.name for mask in preds for label in spec.labels((), mask)}, key=label_order):
        if not is_number(name) and "=" not in name and not find_name(name, predicted):
            predicted.append(name)
    proposed: dict[str, list[str]] = {name: [] for name in predicted}
    for name in sorted({name for mask in in_refs for name in mask if not find_name(name, predicted)}):
        # Two names within one mask are two structures.
        beside = {other for mask in in_refs if name in mask for other in mask}
        likeness = {other: _likeness(name, other) for other in predicted if not find_name(other, beside)}
        if likeness and likeness[best := max(likeness, key=likeness.__getitem__)] >= _LEAST_LIKENESS:
            proposed[best].append(name)
    if predicted:
        yield _ABOUT_TABLES
    for name, aliases in proposed.items():
        yield f"\n[label.{toml_value(name)}]"
        if aliases:
            yield f"# aliases = {toml_value(aliases)}"
        elif not any(is_same_name(name, other) for mask in in_refs for other in mask):
            yield "# No reference has this name, or a similar one."


def _likeness(one: str, other: str) -> float:
    """From 0 to 1. Names of different sides or with different numbers are not alike."""
    (side, words), (other_side, other_words) = sided_words(one), sided_words(other)
    if side != other_side or re.findall(r"\d+", one) != re.findall(r"\d+", other):
        return 0
    ratio = SequenceMatcher(None, "".join(words), "".join(other_words)).ratio()
    is_part = set(words) <= set(other_words) or set(other_words) <= set(words)
    return max(ratio, _LEAST_LIKENESS) if is_part else ratio
