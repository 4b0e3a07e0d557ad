"""`segeval changes`: new, enlarging and vanished lesions, from each visit to the next."""

import math

from segeval.commands import Subcommand, show_summary
from segeval.options.groups import FileOptions, PageOptions, RunOptions
from segeval.options.schema import FilePath, Options, group, option
from segeval.options.settings import Settings, StatisticsOptions, SubjectOptions


class ChangeLimits(Options):
    """Changes."""

    min_change_pct: float = option(
        50.0,
        "A lesion is enlarging or shrinking only if its larger volume exceeds its smaller one by this percentage.",
        metavar="PCT",
        within=(0, math.inf),
    )
    min_change_ml: float = option(
        0.01,
        "A lesion is enlarging or shrinking only if its volume changes by at least this.",
        metavar="ML",
        within=(0, math.inf),
    )
    registered: bool = option(False, "The visits are registered, even where few reference lesions stay in place.")


class ChangesOptions(Options):
    """Inputs."""

    ref: FilePath | None = option(
        None, "Reference masks of all visits: a folder or a pattern.", metavar="MASKS", short="-r"
    )
    pred: FilePath | None = option(
        None, "Predicted masks of all visits: a folder or a pattern.", metavar="MASKS", short="-p"
    )
    limits: ChangeLimits = group(ChangeLimits())
    visits: StatisticsOptions = group(
        StatisticsOptions(subjects=SubjectOptions(subject="sub"), visit="ses"),
        only=("subjects", "visit", "visit_order"),
    )
    run: RunOptions = group(RunOptions())
    files: FileOptions = group(FileOptions(), without=("case",))
    settings: Settings = group(
        Settings(),
        only=(
            *("missing", "missing_ref", "label_options", "reading", "spacing", "ignore_frame_of_reference"),
            *("connectivity", "match_iou", "min_lesion_ml", "min_lesion_mm"),
        ),
        without=("instances",),
    )
    page: PageOptions = group(PageOptions())


command = Subcommand(
    ChangesOptions,
    "segeval.commands.changes.following:run_changes",
    help="""Score new and enlarging lesions between registered visits.

    Subjects and visits come from BIDS names, or from --metadata. OUT gets lesion_changes.csv, cases.csv and
    summary.csv.
    """,
    present="segeval.commands.changes.changes_page:PRESENTATION",
    show=show_summary,
    purpose="Other studies",
    common_options="ref pred min_change_pct min_change_ml metadata subject visit out jobs binary label report",
    examples=(
        "segeval changes -r derivatives/manual -p derivatives/model -o changes",
        "segeval changes -r labels -p predictions -o changes --metadata visits.csv --subject patient --visit date",
    ),
)
