"""Each case read once, for its overlays and for the viewer. A case that cannot be drawn says why, and stops nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from segeval.commands.report.scored_masks import ScoredCase, log_problem
from segeval.core.region import EMPTY
from segeval.errors import InputError, format_list, group_by_cause, pluralize
from segeval.pipeline.workers import Executor, Failure
from segeval.reports.display import Notice, ViewedCase
from segeval.reports.planes import Views, cut_planes
from segeval.reports.scenes import pack_masks, pack_scan

# As text in the page.
MOST_MASK_BYTES, MOST_SCAN_BYTES = 8_000_000, 16_000_000
_MOST_SCAN_VOXELS = 1_500_000  # of one case: about 2 MB
_FIRST_BATCH = 8
NO_SCAN = "There is no scan. The option --images adds scans."
UNFIT_SCAN = "The scan cannot be read, or does not fit the masks."
NOT_SCORED = "Not drawn: it could not be scored, or its masks can no longer be found."
_STALE_EFFECTS = {
    "changed": "The numbers are those of the earlier masks: run the command that scored them again.",
    "moved": "The numbers still hold, but those masks cannot be drawn.",
}


class _Job(NamedTuple):
    case: ScoredCase
    overlay_labels: Sequence[str]
    packs_scan: bool


@dataclass
class DrawnCase:
    stale: str | None = None
    masks: str = ""
    scan: dict[str, Any] | None = None
    views: dict[str, Views] = field(default_factory=dict)  # by label
    scan_problem: str = ""  # for stderr only, as it names files

    @property
    def scan_bytes(self) -> int:
        return len(self.scan["greys"]) if self.scan else 0

    @property
    def absence(self) -> str:
        """Why nothing was drawn."""
        return f"its masks have {self.stale} since they were scored" if self.stale else "its masks could not be read"


def draw_cases(
    cases: Mapping[str, ScoredCase],
    overlay_labels: Mapping[str, Sequence[str]],
    executor: Executor,
    *,
    check_hashes: bool,
) -> tuple[dict[str, DrawnCase], dict[str, ViewedCase]]:
    """The viewer takes `cases` in their order, until it is full. Those with overlays must come first."""
    drawings: dict[str, DrawnCase] = {}
    viewed: dict[str, ViewedCase] = {}
    problems: dict[str, str] = {}
    waiting, mask_bytes, scan_bytes = list(cases), 0, 0
    count = max(_FIRST_BATCH, len(overlay_labels))
    while waiting and mask_bytes <= MOST_MASK_BYTES:
        batch, waiting = waiting[:count], waiting[count:]
        jobs = [_Job(cases[name], overlay_labels.get(name, ()), scan_bytes <= MOST_SCAN_BYTES) for name in batch]
        work = partial(_draw_case, check_hashes=check_hashes)
        outcomes = {job.case.name: outcome for job, outcome in executor.run(work, jobs, lambda job: job.case.sources)}
        for name in batch:
            outcome = outcomes[cases[name].name]
            if problem := outcome.message if isinstance(outcome, Failure) else outcome.scan_problem:
                problems[name] = problem
            drawing = drawings[name] = DrawnCase() if isinstance(outcome, Failure) else outcome
            mask_bytes, scan_bytes = mask_bytes + len(drawing.masks), scan_bytes + drawing.scan_bytes
            if not drawing.masks:
                viewed[name] = ViewedCase(remark=f"Not drawn: {drawing.absence}.")
            elif mask_bytes <= MOST_MASK_BYTES:
                scan = drawing.scan if scan_bytes <= MOST_SCAN_BYTES else None
                viewed[name] = ViewedCase(drawing.masks, scan, "" if scan else _why_no_scan(cases[name], drawing))
        # About as many as still fit, so that few are read in vain.
        room = MOST_MASK_BYTES / max(mask_bytes, 1)
        if 0 < scan_bytes <= MOST_SCAN_BYTES:
            room = min(room, MOST_SCAN_BYTES / scan_bytes)
        count = max(_FIRST_BATCH, int(len(drawings) * min(room - 1, 16)))
    for message in group_by_cause(problems):
        log_problem(message)
    return drawings, viewed


def _draw_case(job: _Job, *, check_hashes: bool) -> DrawnCase:
    case = job.case
    if check_hashes and (stale := case.staleness):
        return DrawnCase(stale)
    scene, scan = case.load(), None
    drawing = DrawnCase(masks=pack_masks(scene))
    if case.scan is not None and (job.packs_scan or job.overlay_labels):
        try:
            scan = case.read_scan(scene.grid)
        except InputError as error:
            drawing.scan_problem = f"{error.subject}: {error.cause}"
    if scan is not None and job.packs_scan:
        drawing.scan = pack_scan(scan, scene, _MOST_SCAN_VOXELS, crop=True)
        if drawing.scan is None:
            drawing.scan_problem = f"{case.name}: its masks lie outside the scan"
    for label in job.overlay_labels:
        own = scene.finer.get(label, scene)
        ref, pred = (region or EMPTY for region in own.regions.get(label, (None, None)))
        own_scan = scan and scan._replace(from_masks=scan.from_masks @ own.to_grid(scene.grid))
        drawing.views[label] = cut_planes(own.grid, own.flat_axis, ref, pred, own_scan)
    return drawing


def _why_no_scan(case: ScoredCase, drawing: DrawnCase) -> str:
    if case.scan is None:
        return NO_SCAN
    if drawing.scan_problem:
        return UNFIT_SCAN
    return "This page has no room for the scan. The command segeval view shows it."


def drawing_notices(
    cases: Mapping[str, ScoredCase], drawings: Mapping[str, DrawnCase], *, wants_scans: bool
) -> Iterator[Notice]:
    for fate, effect in _STALE_EFFECTS.items():
        if stale := sorted(name for name, drawing in drawings.items() if drawing.stale == fate):
            text = f"The masks of {pluralize(len(stale), 'case')} have {fate} since scoring ({format_list(stale, 3)})."
            yield Notice("caution", f"{text} {effect}")
    drawn = sorted(name for name, drawing in drawings.items() if drawing.masks)
    without_scan = {
        "none was found": [name for name in drawn if wants_scans and cases[name].scan is None],
        "it cannot be read, or does not fit the masks": [name for name in drawn if drawings[name].scan_problem],
    }
    for cause, names in without_scan.items():
        if names:
            yield Notice("info", f"Drawn without the scan, as {cause}: {format_list(names, 3)}.")


def about_viewer(viewed: Mapping[str, ViewedCase], case_count: int) -> str:
    """What the page holds, what it left out, and how to get that."""
    masks, scans = sum(bool(case.masks) for case in viewed.values()), sum(bool(case.scan) for case in viewed.values())
    text = f"The viewer has the masks of {masks:,} of {pluralize(case_count, 'case')}"
    text += f" (in the table's order, up to {MOST_MASK_BYTES / 1e6:g} MB)" if masks < case_count else ""
    if scans:
        text += f", and the scans of {scans:,}, cropped around the masks (up to {MOST_SCAN_BYTES / 1e6:g} MB)."
    else:
        text += ", and no scans. The option --images adds scans."
    return f"{text} For any case on its whole scan, run: segeval view RESULT CASE."
