"""Back to the files that were scored: whether they are still the same, their scans, and their overlays."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from segeval.errors import counted, listing
from segeval.options.scoring import Settings
from segeval.output.report.cohort.choosing import Choice
from segeval.output.report.content import Notice, Overlay
from segeval.output.report.overlays import Drawing, Job, draw_case
from segeval.pairing.case import Case
from segeval.pairing.finding import find_masks, is_single_mask
from segeval.pairing.matching import match_names
from segeval.readers.source import Source
from segeval.run.executor import Executor, Failure
from segeval.run.fingerprint import content_hashes
from segeval.run.record import CaseRecord

_FIRST_CHANNEL = re.compile(r"_0000$")  # nnU-Net's


class Revisit(NamedTuple):
    overlays: list[tuple[str, Overlay]]  # each with its label
    notices: list[Notice]
    problems: list[str]  # for stderr only, as they name files


def stale_cases(records: Sequence[CaseRecord]) -> dict[str, str]:
    """The cases whose masks are no longer those that were scored, each with "moved" or "changed"."""
    stale = {}
    for record in records:
        for stored in _scored_inputs(record).values():
            hashes = content_hashes(replace(Source.from_json(stored), series=()))
            if any(hashes.get(key) != stored[key] for key in ("sha256", "ordered_sha256") if key in stored):
                stale[record.case] = "changed" if hashes["sha256"] else "moved"
    return stale


def _scored_inputs(record: CaseRecord) -> dict[str, dict[str, object]]:
    if record.status == "error":
        return {}
    return {role: it for role, it in record.inputs.items() if role != "pred" or record.status == "ok"}


def find_scans(images: Path, names: Sequence[str]) -> dict[str, Source]:
    """By case name. A single scan goes with a single case, whatever their names."""
    found = {name: scan for name, it in find_masks(images, "--images", problems=[]).items() if (scan := _scan_of(it))}
    if len(found) == len(names) == 1 and is_single_mask(images):
        return {names[0]: next(iter(found.values()))}
    scans: dict[str, Source] = {}
    for offered in ({_FIRST_CHANNEL.sub("", name): it for name, it in found.items()}, found):
        scans |= {case: offered[name] for case, name in match_names(names, offered).items()}
    return scans


def _scan_of(source: Source) -> Source | None:
    """For a SEG or an RTSTRUCT, the series that it was drawn on."""
    return _referenced_series([source]) if source.format in ("dicom.seg", "dicom.rtstruct") else source


def _referenced_series(sources: Iterable[Source]) -> Source | None:
    files = next((source.series for source in sources if source.series), ())
    return Source(files[0].parent, "dicom.series", files) if files and files[0].exists() else None


def draw_overlays(
    choices: Sequence[Choice],
    records: Mapping[str, CaseRecord],
    spellings: Mapping[str, frozenset[str]],
    stale: Mapping[str, str],
    scans: Mapping[str, Source] | None,
    settings: Settings,
    executor: Executor,
) -> Revisit:
    """`scans` is None if none were asked for."""
    jobs = []
    for name in dict.fromkeys(choice.case for choice in choices):
        sources = {role: Source.from_json(it) for role, it in _scored_inputs(records[name]).items()}
        if sources and name not in stale:
            case = Case(name, sources.get("ref"), sources.get("pred"), sources.get("roi"))
            scan = None if scans is None else _referenced_series(sources.values()) or scans.get(name)
            jobs.append(Job(case, scan, {it.label: spellings[it.label] for it in choices if it.case == name}))
    outcomes = {
        job.case.name: it for job, it in executor.run(partial(draw_case, settings), jobs, lambda it: it.sources)
    }
    drawings = {name: it for name, it in outcomes.items() if isinstance(it, Drawing)}
    overlays = []
    for case_name, label, reason, scores in choices:
        if case_name in drawings:
            planes, remark = drawings[case_name].views[label]
        elif case_name in stale:
            planes, remark = [], f"Not drawn: its masks have {stale[case_name]} since they were scored."
        else:
            planes, remark = [], "Not drawn: its masks could not be read."
        overlays.append((label, Overlay(case_name, reason, scores, remark, planes)))
    problems = [it.message if isinstance(it, Failure) else it.scan_problem for _, it in sorted(outcomes.items())]
    bare = [job.case.name for job in jobs if scans is not None and job.scan is None]
    unfit = sorted(name for name, it in drawings.items() if it.scan_problem)
    return Revisit(overlays, _notices(stale, bare, unfit), [it for it in problems if it])


def _notices(stale: Mapping[str, str], bare: Collection[str], unfit: Collection[str]) -> list[Notice]:
    notices = []
    for fate, effect in (
        ("changed", "The numbers are those of the earlier masks: run segeval evaluate again."),
        ("moved", "The numbers still hold, but those masks cannot be drawn."),
    ):
        if cases := [case for case, it in stale.items() if it == fate]:
            text = f"The masks of {counted(len(cases), 'case')} have {fate} since scoring ({listing(cases, 3)})."
            notices.append(Notice("caution", f"{text} {effect}"))
    for cases_, cause in ((bare, "none was found"), (unfit, "it cannot be read, or does not fit the masks")):
        if cases_:
            notices.append(Notice("info", f"Drawn without the scan, as {cause}: {listing(cases_, 3)}."))
    return notices
