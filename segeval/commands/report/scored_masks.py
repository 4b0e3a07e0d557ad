"""The masks of any result, read again in the way that they were scored, and the scans that go with them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segeval.commands import find_presentation
from segeval.core.alignment import align
from segeval.core.grid import Grid
from segeval.core.region import Region
from segeval.dataset.cases import Case, Role
from segeval.dataset.discovery import find_masks, is_single_mask
from segeval.dataset.matching import match_names
from segeval.errors import InputError, SegevalError
from segeval.io.formats import read_mask
from segeval.io.source import ReadRequest, Source
from segeval.labels.names import name_keys, shared_name
from segeval.metrics.aligned import AlignedCase, Members
from segeval.notes import Note, log_note
from segeval.options.settings import Settings
from segeval.pipeline.loading import load_case
from segeval.reports.display import ShownMask
from segeval.reports.planes import Scan
from segeval.reports.scenes import Scene
from segeval.results.fingerprint import describe_input
from segeval.results.folder import RECORDS_FILE, RUN_FILE
from segeval.results.records import Input, RunDescription
from segeval.results.store import read_records, read_run

_FIRST_CHANNEL = re.compile(r"_0000$")  # nnU-Net's


class Reading(NamedTuple):
    """What one result read for one case."""

    settings: Settings
    roles: Sequence[Role]
    inputs: Mapping[str, Input]


@dataclass(frozen=True)
class ScoredCase:
    """All that a worker needs to read a case again."""

    name: str
    masks: Sequence[ShownMask]
    labels: Sequence[str]
    readings: Mapping[str | None, Reading]  # by the `result` of the masks
    scan: Source | None = None

    @property
    def sources(self) -> list[Source]:
        return [mask.source for reading in self.readings.values() for mask in reading.inputs.values()]

    @property
    def staleness(self) -> str | None:
        """If its masks are no longer those that were scored: "moved" or "changed"."""
        fates = set()
        for stored in (mask for reading in self.readings.values() for mask in reading.inputs.values()):
            now = describe_input(replace(stored.source, series=()))
            if now.sha256 != stored.sha256 or stored.ordered_sha256 not in (None, now.ordered_sha256):
                fates.add("changed" if now.sha256 else "moved")
        return min(fates, default=None)

    def load(self) -> Scene:
        """On the grid of the first mask, with the labels that any mask has."""
        cases = {
            result: load_case(Case(self.name, {role: mask.source for role, mask in inputs.items()}), settings, roles)
            for result, (settings, roles, inputs) in self.readings.items()
        }
        first = next(iter(cases.values()))
        members = {result: _members(case, self.labels) for result, case in cases.items()}
        flat_axes = {alignment.flat_axis for alignment in first.alignments.values()}
        flat_axis = flat_axes.pop() if len(flat_axes) == 1 else None
        regions, finer = {}, {}
        for label in self.labels:
            scored = {result: _as_scored(case, members[result][label]) for result, case in cases.items()}
            masks = [scored.get(mask.result, {}).get(mask.role) for mask in self.masks]
            if len(self.labels) > 1 and not any(mask and mask.region for mask in masks):
                continue
            grid = next((mask.grid for mask in masks if mask), first.grid)
            if grid is not first.grid:
                finer[label] = Scene(
                    grid, None if flat_axis is None else grid.flat_axis, {label: _on_grid(masks, grid)}, {}
                )
                masks = [
                    own and _coarse(cases[mask.result], mask.role, members[mask.result][label])
                    for mask, own in zip(self.masks, masks, strict=True)
                ]
            regions[label] = _on_grid(masks, first.grid)
        return Scene(first.grid, flat_axis, regions, finer)

    def read_scan(self, grid: Grid) -> Scan:
        assert self.scan is not None
        geometry = next(iter(self.readings.values())).settings.geometry
        spacing_mm = None if geometry.spacing is None else tuple(geometry.spacing)
        scan = read_mask(self.scan, ReadRequest(np.inf, spacing_mm=spacing_mm, other_grid=lambda: grid, is_scan=True))
        if len(scan.probability_maps) != 1:
            raise InputError(self.scan.path, "it is not one grey image", "Give a scan with one channel")
        (field,) = scan.probability_maps.values()
        own = replace(scan.grid, frame_of_reference=None) if geometry.ignore_frame_of_reference else scan.grid
        if geometry.ignore_geometry:  # the masks' headers are not to be trusted
            with suppress(InputError):
                return Scan(field, align(grid, own, "the masks", scan.source_name, ignore_geometry=True).to_target)
        to_masks = align(own, grid, scan.source_name, "the reference").to_target
        return Scan(field, np.asarray(np.linalg.inv(to_masks), np.float64))


def _members(case: AlignedCase, labels: Sequence[str]) -> dict[str, Members]:
    """The case's structures under the cohort's labels, which may be spelt otherwise, or join 1 and 255."""
    key_of = name_keys([labels, case.members])
    by_key = {key_of[name]: members for name, members in case.members.items()}
    found = {label: Members(label, by_key.get(key_of[label])) for label in labels}
    if len(labels) == 1 and not case.plan.is_explicit:
        (label,) = labels
        for role in case.masks:
            own = [name for name, members in case.members.items() if members.get(role)]
            own = [name for name in own if case.carried(role, case.members[name]).pred] or own
            if len(own) == 1 and shared_name(label, own[0]) == label:
                found[label][role] = case.members[own[0]][role]
    return found


class _Placed(NamedTuple):
    region: Region
    grid: Grid


def _as_scored(case: AlignedCase, members: Members) -> dict[str, _Placed]:
    """By role, for those that have the label, even if it is empty."""
    if len(case.masks) == 2:  # --extent cuts a pair
        first, second = case.masks
        pair = case.measured_pair(first, second, members)
        scored = dict(zip(case.masks, (_Placed(pair.ref, pair.grid), _Placed(pair.pred, pair.grid)), strict=True))
    else:
        measured = {role: case.measured(role, members) for role in case.masks}
        scored = {role: _Placed(own.pred, own.grid) for role, own in measured.items()}
    return {role: own for role, own in scored.items() if role not in case.missing and not case.lacks(role, members)}


def _coarse(case: AlignedCase, role: str, members: Members) -> _Placed:
    return _Placed(case.carried(role, members).pred, case.grid)


def _on_grid(masks: Sequence[_Placed | None], grid: Grid) -> list[Region | None]:
    return [
        mask
        and (mask.region if mask.grid is grid else align(mask.grid, grid, "a mask", "the first").region(mask.region))
        for mask in masks
    ]


def shown_masks(run: RunDescription) -> Sequence[ShownMask]:
    presentation = find_presentation(run.command)
    return presentation.masks(run) if presentation else ()


def scored_cases(
    result: Path, run: RunDescription, labels: Sequence[str], *, finds_series: bool = False
) -> dict[str, ScoredCase]:
    """By name, the cases that were scored. With `finds_series`, a DICOM mask has its scan even without --images."""
    masks, images = shown_masks(run), run.images
    readings: dict[str, dict[str | None, Reading]] = {}
    for folder in dict.fromkeys(mask.result for mask in masks):
        try:
            own = run if folder is None else read_run(Path(folder))
        except SegevalError as error:
            log_problem(str(error))
            continue
        if folder is not None and _is_newer(Path(folder, RECORDS_FILE), result / RUN_FILE):
            log_problem(f"{folder}: it was scored again after the comparison, so it is not drawn. Compare it again")
            continue
        images = images or own.images
        roles = [
            Role(mask.role, is_prediction=mask.is_prediction, is_optional=mask.is_optional) for mask in shown_masks(own)
        ]
        for name, record in read_records(result if folder is None else Path(folder)).items():
            lacking = record.missing_roles or (["pred"] if record.status == "missing" else [])
            inputs = {role: mask for role, mask in record.inputs.items() if role not in lacking}
            if record.status != "error" and inputs and all(mask.path for mask in inputs.values()):  # arrays have none
                readings.setdefault(name, {})[folder] = Reading(own.settings, roles, inputs)
    scans = {}
    if images is not None:
        try:
            scans = find_scans(Path(images), sorted({*run.inputs, *readings}))
        except SegevalError as error:
            log_problem(str(error))
    cases = {name: ScoredCase(name, masks, labels, own) for name, own in readings.items()}
    if images is None and not finds_series:
        return cases
    return {
        name: replace(case, scan=_referenced_series(case.sources) or scans.get(name)) for name, case in cases.items()
    }


def _is_newer(path: Path, other: Path) -> bool:
    return path.exists() and path.stat().st_mtime > other.stat().st_mtime


def log_problem(message: str) -> None:
    """It names files, so it never goes on the page."""
    log_note(Note("overlay_problem", "{message}", data={"message": message}))


def find_scans(images: Path, names: Sequence[str]) -> dict[str, Source]:
    """By case name. A single scan goes with a single case, whatever their names."""
    sources = find_masks(images, "--images", problems=[])
    found = {name: scan for name, source in sources.items() if (scan := _scan_of(source))}
    if len(found) == len(names) == 1 and is_single_mask(images):
        return {names[0]: next(iter(found.values()))}
    scans: dict[str, Source] = {}
    for offered in ({_FIRST_CHANNEL.sub("", name): scan for name, scan in found.items()}, found):
        scans |= {case: offered[name] for case, name in match_names(names, offered).items()}
    return scans


def _scan_of(source: Source) -> Source | None:
    """For a SEG or an RTSTRUCT, the series that it was drawn on."""
    return _referenced_series([source]) if source.is_drawn_on_series else source


def _referenced_series(sources: Iterable[Source]) -> Source | None:
    files = next((source.series for source in sources if source.series), ())
    return Source(files[0].parent, "dicom.series", files) if files and files[0].exists() else None
