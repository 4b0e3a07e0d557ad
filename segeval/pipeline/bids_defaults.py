"""Subjects and visits from BIDS names, where no option names them."""

from collections.abc import Sequence
from contextlib import suppress

from segeval.dataset import bids
from segeval.errors import UsageError
from segeval.options.settings import StatisticsOptions
from segeval.pipeline.command import AnyOptions
from segeval.stats.change import visits_by_subject


def with_bids_defaults(options: AnyOptions, cases: Sequence[str]) -> AnyOptions:
    """A subject's scans are not independent, so they are grouped. Visits are used if their order is certain."""
    given = options.flat()
    if "subject" not in given or given["subject"] is not None:
        return options
    if given.get("visit") == bids.VISIT:
        return options.with_flat(subject=bids.SUBJECT)
    subjects = bids.entity_of_each(cases, bids.SUBJECT)
    if not subjects or len(set(subjects.values())) == len(cases):
        return options
    # In site_a/sub-01 and site_b/sub-01, one name may stand for two people.
    if len({(bids.dataset_of(case), subject) for case, subject in subjects.items()}) > len(set(subjects.values())):
        return options
    options = options.with_flat(subject=bids.SUBJECT)
    if "visit" in given and (visits := bids.entity_of_each(cases, bids.VISIT)):
        with suppress(UsageError):
            visits_by_subject(visits, subjects, StatisticsOptions())
            return options.with_flat(visit=bids.VISIT)
    return options
