"""The atlas of each case, and the names of its regions."""

import re
from dataclasses import replace
from pathlib import Path

from segeval.dataset import bids
from segeval.dataset.cases import Pairing
from segeval.dataset.discovery import images_path, is_single_mask, require_masks
from segeval.dataset.matching import match_names
from segeval.errors import UsageError, format_list, pluralize
from segeval.io.formats import split_extension
from segeval.io.source import Source
from segeval.options.groups import RegionOptions
from segeval.options.schema import FilePath
from segeval.user_files import read_text, rows_by_line

ATLAS, ATLAS_NAMES = "regions", "region_names"  # roles among a case's inputs
TEXT = "text"  # the format of an input that is no mask
_COLOUR_TABLE_LINE = re.compile(r"\s*([0-9]+)\s+(\S+)(?:\s+[0-9]+){3,}\s*")


def with_atlases(pairing: Pairing, options: RegionOptions, images: FilePath | None) -> Pairing:
    """Both files are inputs of the case, so that it is scored again when either changes."""
    if options.regions is None:
        return pairing
    path, names = Path(options.regions), [case.name for case in pairing.cases]
    found = require_masks(path, "--regions", images_path(images))
    if len(found) == 1 and is_single_mask(path):
        matches = dict.fromkeys(names, next(iter(found)))
    else:  # in BIDS, a subject's atlas may serve all of its visits
        by_subject = {name: own[0] for name, own in bids.fitting_names(names, found).items() if len(own) == 1}
        matches = by_subject | match_names(names, found)
    if absent := [name for name in names if name not in matches]:
        if several := bids.several_masks(found, names, path, "--regions"):
            raise several[0]
        cause = f"no atlas for {pluralize(len(absent), 'case')}: {format_list(absent)}"
        raise UsageError(path, cause, "Add or rename the files, or give --regions one file or a pattern with {case}")
    if problems := bids.other_spaces(matches, path):
        raise problems[0]
    cases, tables = [], set()
    for case in pairing.cases:
        atlas = found[matches[case.name]]
        sources = {ATLAS: atlas}
        beside = atlas.path.with_name(f"{split_extension(atlas.path.name)[0]}.tsv")
        if options.region_names is not None or beside.is_file():
            table = Path(options.region_names or beside)
            tables.add(table)
            sources[ATLAS_NAMES] = Source(table, TEXT, (table,))
        cases.append(replace(case, sources=case.sources | sources))
    for table in sorted(tables):
        read_region_names(table)  # checked before any work
    if tables and (unnamed := [case.name for case in cases if ATLAS_NAMES not in case.sources]):
        cause = (
            f"only some atlases have a .tsv file of names beside them. These cases' have none: {format_list(unnamed)}"
        )
        raise UsageError(path, cause, "Add the files, or give one for all with --region-names")
    return replace(pairing, cases=cases)


def read_region_names(path: Path) -> dict[str, str]:
    """By value, from FreeSurfer's colour table or from a table with the columns index and name."""
    lines = {number: line.partition("#")[0] for number, line in enumerate(read_text(path).splitlines(), 1)}
    matches = {number: _COLOUR_TABLE_LINE.fullmatch(line) for number, line in lines.items() if line.strip()}
    if next(iter(matches.values()), None):
        rows = {number: {"index": match[1], "name": match[2]} for number, match in matches.items() if match}
        if broken := sorted(matches.keys() - rows.keys()):
            remedy = "Write each line as: number, name without spaces, red, green, blue, alpha"
            raise UsageError(path, f"line {broken[0]} is not a line of a FreeSurfer colour table", remedy)
    else:
        remedy = "Begin it with a header that names the columns index and name, or give FreeSurfer's colour table"
        rows = rows_by_line(path, ("index", "name"), remedy=remedy)
    names: dict[str, str] = {}
    for number, row in rows.items():
        if not (index := re.fullmatch(r"0*([0-9]{1,19})(\.0*)?", row["index"])) or not row["name"]:
            cause = f"line {number} has the index {row['index']!r} and the name {row['name']!r}"
            raise UsageError(path, cause, "Give each region a whole number and a name")
        name = " ".join(row["name"].split())
        if names.setdefault(index[1], name) != name:
            raise UsageError(path, f"line {number} gives the index {index[1]} a second name", "Keep one of them")
    if not names:
        raise UsageError(path, "it names no region", "Add a row for each region below the header")
    return names
