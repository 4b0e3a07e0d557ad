from dataclasses import dataclass

from segeval.options.declare import FilePath, Options, option


@dataclass(frozen=True, kw_only=True)
class LayoutOptions(Options):
    """Finding files."""

    images: FilePath | None = option(
        None,
        "The scans: DICOM series give an RTSTRUCT or SEG its grid, and reports draw on them.",
        metavar="DIR",
    )
    roi: FilePath | None = option(
        None, "Score only inside these masks: a folder, a pattern or one file for all.", metavar="MASKS"
    )


@dataclass(frozen=True, kw_only=True)
class PairingOptions(LayoutOptions):
    """Finding files."""

    pairs: FilePath | None = option(
        None, "A CSV with the columns case, ref, pred and perhaps roi, in place of -r and -p.", metavar="FILE.csv"
    )
    case: str | None = option(None, "The name of a single pair of files, or the one case to take.", metavar="NAME")
