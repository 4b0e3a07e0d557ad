"""Agreement between raters, and their consensus."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from segeval.api.calling import python_call
from segeval.api.result import Result
from segeval.api.studying import Study, subjects_of
from segeval.errors import UsageError, counted, listing
from segeval.masks.aligned import label_plan
from segeval.metrics.catalogue import chosen_metrics
from segeval.options.raters import RatersOptions
from segeval.pairing.finding import case_name
from segeval.readers.formats import split_extension
from segeval.studies.cases import mask_settings
from segeval.studies.finding import AUTOMATIC, MaskSet, expecting_automatic, mask_sets, within_regions
from segeval.studies.naming import Naming
from segeval.studies.raters.case import rate_case
from segeval.studies.raters.maps import MapSpool, layout_notes
from segeval.studies.raters.tables import Agreement

_FILES = ("cases.csv", "pair_cases.csv", "pairwise.csv")
_ONLY_FOR_EVALUATE = ("protocol", "confusion", "lesion_distances")  # not refused, as one config file may serve both


def run_raters(options: RatersOptions) -> Result:
    """Measure how raters agree: the tables `summary`, `pairwise`, `pair_cases` and `cases`.

    With `out`, also write their consensus and agreement maps.
    """
    idle = [f"--{name.replace('_', '-')}" for name in _ONLY_FOR_EVALUATE if getattr(options, name)]
    settings, raters = replace(mask_settings(options), protocol=None, confusion=False), _rater_names(options)
    chosen_metrics(settings)  # refuses unknown ones
    paths = {rater: (path, "MASKS") for rater, path in zip(raters, options.masks, strict=True)}
    paths |= {} if options.pred is None else {AUTOMATIC: (options.pred, "--pred")}
    found = mask_sets(paths, options)
    cases = [case for case in found if case.masks.keys() != {AUTOMATIC}]
    unrated = [case.name for case in found if case.masks.keys() == {AUTOMATIC}]
    _refuse_lone_raters(cases, raters, options)
    if options.pred is not None:
        cases = expecting_automatic(cases, options.missing, options.pred, unrated)
    cases = within_regions(cases, options)
    subject_of = subjects_of(cases, options)
    inputs = [*options.masks, options.pred, options.images, options.roi, options.metadata]
    with Study("raters", options, "summary", inputs).open(cases, _FILES) as study, closing(MapSpool()) as spool:
        if idle:
            study.note(f"`raters` writes no table for {listing(idle)}: use `evaluate` on two raters")
        if unrated:
            study.note(f"{counted(len(unrated), 'prediction')} without a rater's mask, not scored: {listing(unrated)}")
        study.note_cases({case.name: _gaps(case, raters) for case in cases})
        studied = {}
        for case, outcome in study.run(partial(rate_case, settings, options), cases):
            studied[case.name] = outcome
            spool.take(case.name, outcome)
        naming = Naming([studied[name] for name in sorted(studied)], list(paths), settings)
        naming.check_tolerances(settings, len(studied))
        study.note(*naming.notes)
        study.note_cases({name: case.notes for name, case in studied.items()})
        rated = {name: naming.found(studied[name]) for name in sorted(studied)}
        rated = {name: replace(it, labels=naming.renamed(it.labels)) for name, it in rated.items()}
        if options.out is not None and not naming.failure:
            for files in spool.files(rated, naming, label_plan(settings).ignored):
                study.write(files)
            study.note(*layout_notes(rated, naming.names))
        tables = Agreement(rated, raters, naming.names, subject_of, settings, options).tables()
        tables["cases"] = study.with_status(tables["cases"], naming.names, {it: studied[it].notes for it in studied})
        return study.finish(tables, {"raters": raters, "labels": naming.names}, naming.failure)


raters = python_call(RatersOptions, run_raters)


def _rater_names(options: RatersOptions) -> list[str]:
    """The shortest ends of the paths that tell them apart, unless names were given."""
    if len(options.masks) < 2:
        raise UsageError("MASKS", "agreement takes two raters or more", "Give a folder for each")
    paths = [os.path.abspath(path) for path in options.masks]  # noqa: PTH100 - a link keeps the name that it was given
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise UsageError("MASKS", "a rater's masks are given twice", "Give each once")
    if options.names:
        names = [name.strip() for text in options.names for name in text.split(",")]
        if len(set(names) - {"", AUTOMATIC}) != len(names) or len(names) != len(paths):
            cause = f"{counted(len(paths), 'rater')} need as many different names, other than {AUTOMATIC}"
            raise UsageError("--names", cause, "Give them in the order of the masks")
        return names
    parts = [Path(case_name(path)).parts for path in paths]
    while len({own[-1] for own in parts}) == 1 and min(map(len, parts)) > 1:  # as in a/masks and b/masks
        parts = [own[:-1] for own in parts]
    for count in range(1, max(map(len, parts))):
        names = [split_extension("/".join(own[-count:]))[0] for own in parts]
        if len(set(names) - {AUTOMATIC}) == len(names):
            return names
    return list(map(case_name, paths))


def _refuse_lone_raters(cases: Sequence[MaskSet], raters: Sequence[str], options: RatersOptions) -> None:
    shared = {role for case in cases if len(case.masks.keys() - {AUTOMATIC}) > 1 for role in case.masks}
    for rater, path in zip(raters, options.masks, strict=True):
        if rater not in shared:
            own = listing((case.name for case in cases if rater in case.masks), 3)
            raise UsageError(path, f"no other rater has any of its cases ({own})", "Name each case's files alike")


def _gaps(case: MaskSet, raters: Sequence[str]) -> list[str]:
    gaps = [f"no mask by {rater}" for rater in raters if rater not in case.masks]
    return gaps if len(raters) - len(gaps) > 1 else [*gaps, "one rater only, whose mask is the consensus"]
