from segeval.cli.declare import Command
from segeval.options.volumes import VolumesOptions


def volumes(options: VolumesOptions) -> None:
    """Measure masks and find outliers, with no reference.

    OUT gets volumes.csv, lesions.csv, review.csv (what to look at first, and why) and summary.csv.
    """
    from segeval.api.volumes import run_volumes
    from segeval.output.console import show
    from segeval.output.terminal.studies import volumes_text

    result = run_volumes(options)
    if not options.quiet:
        show(volumes_text(result.tables))


command = Command(
    VolumesOptions,
    volumes,
    examples=(
        "segeval volumes predictions -o volumes",
        "segeval volumes 'organs/{case}/{label}.nii.gz' -o volumes",
    ),
)
