"""`segeval phantom`: synthetic cohorts with known answers."""

import math
from collections.abc import Sequence
from typing import Literal

from segeval.commands import Subcommand, show_summary
from segeval.errors import UsageError
from segeval.options.groups import RunOptions
from segeval.options.schema import Options, group, option

_PROPORTION = (0, 1)
_MM = (0, 50)
_ML = (1e-12, 1e4)


def _check_range(flag: str, values: Sequence[float]) -> None:
    if len(values) not in (1, 2) or values[0] > values[-1]:
        raise UsageError(flag, "this is not a valid range", "Give one value, or a minimum and a maximum such as 1,4")


class CohortDesign(Options):
    """References."""

    cases: int = option(20, "The number of cases.", metavar="N", within=(1, 1e6))
    lesion_free: float = option(0.25, "The proportion of cases without a lesion.", metavar="P", within=_PROPORTION)
    shape: Sequence[int] = option(
        (192, 224, 30), "The number of voxels along each axis.", metavar="X,Y,Z", within=(1, 32767)
    )
    spacing: Sequence[float] = option((0.9, 0.9, 5.0), "The voxel size in mm.", metavar="X,Y,Z", within=(1e-3, 1e3))
    lesions: Sequence[int] = option(
        (1, 4), "The number of lesions in a lesioned case.", metavar="MIN[,MAX]", within=(1, 1000)
    )
    lesion_ml: Sequence[float] = option(
        (0.05, 30.0), "The lesions' volumes in mL, uniform on a log scale.", metavar="MIN[,MAX]", within=_ML
    )
    labels: int = option(1, "The lesions take the values 1 to N in turn.", metavar="N", within=(1, 1000))
    irregularity: float = option(
        0.5, "The lesions' shape, from 0 (spheres) to 1 (deep lobes).", metavar="X", within=_PROPORTION
    )
    seed: int = option(
        0, "The random seed. The same seed and options give the same references.", metavar="N", within=(0, math.inf)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for flag, values in (("--shape", self.shape), ("--spacing", self.spacing)):
            if len(values) != 3:
                raise UsageError(flag, f"it has {len(values)} values", "Give X,Y,Z")
        _check_range("--lesions", self.lesions)
        _check_range("--lesion-ml", self.lesion_ml)


class VisitDesign(Options):
    """Visits."""

    visits: int = option(
        1,
        "The number of visits. With several, --cases counts subjects, and names follow BIDS.",
        metavar="N",
        within=(1, 50),
    )
    new_lesions: float = option(1.0, "The mean number of new lesions at a later visit.", metavar="N", within=(0, 1000))
    new_ml: Sequence[float] = option((0.02, 1.0), "The new lesions' volumes in mL.", metavar="MIN[,MAX]", within=_ML)
    growing: float = option(
        0.2, "The proportion of lesions that at least double by the next visit.", metavar="P", within=_PROPORTION
    )
    vanishing: float = option(
        0.1, "The proportion of lesions that are gone by the next visit.", metavar="P", within=_PROPORTION
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_range("--new-ml", self.new_ml)
        if self.growing + self.vanishing > 1 + 1e-9:
            raise UsageError("--growing and --vanishing", "they add up to more than 1", "Lower them")


class Perturbations(Options):
    """Errors in the predictions."""

    shift: float = option(0.0, "Move each lesion this far within its slices.", metavar="MM", within=_MM)
    grow: float = option(0.0, "Dilate each lesion by a sphere of this radius.", metavar="MM", within=_MM)
    shrink: float = option(0.0, "Erode each lesion by a sphere of this radius.", metavar="MM", within=_MM)
    ragged: float = option(0.0, "Move parts of each lesion's edge this far in or out.", metavar="MM", within=_MM)
    reshaped: float = option(
        1.0,
        "The proportion of lesions that --shift, --grow, --shrink and --ragged change.",
        metavar="P",
        within=_PROPORTION,
    )
    miss: float = option(0.0, "Omit this proportion of the lesions.", metavar="P", within=_PROPORTION)
    miss_below: float = option(0.0, "Omit every lesion smaller than this.", metavar="ML", within=(0, math.inf))
    split: float = option(0.0, "Cut this proportion of the lesions in two.", metavar="P", within=_PROPORTION)
    merge: float = option(0.0, "Join this proportion of the lesions to a neighbour.", metavar="P", within=_PROPORTION)
    relabel: float = option(0.0, "Give this proportion of the lesions the next label.", metavar="P", within=_PROPORTION)
    false_positives: float = option(0.0, "The mean number of false lesions in a case.", metavar="N", within=(0, 1000))
    false_ml: Sequence[float] = option(
        (0.02, 1.0), "The false lesions' volumes in mL.", metavar="MIN[,MAX]", within=_ML
    )
    method: int = option(
        0, "Change this number to get different errors for the same references.", metavar="N", within=(0, 1e9)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_range("--false-ml", self.false_ml)
        if self.miss + self.split + self.merge + self.relabel > 1 + 1e-9:
            flags = "--miss, --split, --merge and --relabel"
            raise UsageError(flags, "they add up to more than 1, but a lesion gets only one of them", "Lower them")


class PhantomOptions(Options):
    """Result."""

    run: RunOptions = group(RunOptions(), without=("overwrite", "shard"))
    design: CohortDesign = group(CohortDesign())
    timeline: VisitDesign = group(VisitDesign())
    errors: Perturbations = group(Perturbations())
    format: Literal["nii.gz", "nii", "nrrd", "mha", "png", "dicom", "seg", "rtstruct"] = option(
        "nii.gz", "The masks' file format. With seg and rtstruct, scans are written to images/."
    )
    probabilities: bool = option(
        False, "Also write probability maps to probabilities/. They are above 0.5 inside the predicted masks."
    )
    sweep: bool = option(False, "Also write sweep.csv: each metric for each error, grade and lesion size.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.errors.relabel and self.design.labels < 2:
            raise UsageError("--relabel", "there is no other label", "Pass --labels 2 or more")
        if self.timeline.visits == 1 and self.timeline != VisitDesign():
            raise UsageError("--visits", "lesions can change only between two or more visits", "Pass --visits 2")
        if self.format == "png" and self.design.shape[2] > 1:
            raise UsageError("--format png", "a 2D image has one slice", "Pass --shape X,Y,1")
        if self.probabilities and (self.design.labels > 1 or self.format not in ("nii.gz", "nii", "nrrd", "mha")):
            raise UsageError(
                "--probabilities",
                "it requires one label, and NIfTI, NRRD or MetaImage files",
                "Remove --labels or --format",
            )


command = Subcommand(
    PhantomOptions,
    "segeval.commands.phantom.generation:run_phantom",
    help="""Make a synthetic cohort with known answers.

    OUT gets ref/, pred/ and truth.csv. The predictions equal the references, except for the errors that you ask for.
    """,
    present="segeval.commands.phantom.generation:PRESENTATION",
    show=show_summary,
    purpose="Tools",
    common_options="out cases lesion_free shape spacing lesion_ml seed shift miss false_positives format",
    examples=(
        "segeval phantom -o phantom --shift 2 --miss 0.2 --false-positives 1",
        "segeval phantom -o ct --cases 4 --shape 512,512,600 --spacing 0.8,0.8,1 --lesion-ml 50,200 --ragged 2",
        "segeval phantom -o sweep --sweep --spacing 1,1,1 --shape 160,192,160",
    ),
)
