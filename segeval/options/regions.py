"""The options of an atlas."""

from dataclasses import dataclass

from segeval.errors import UsageError
from segeval.options.schema import FilePath, Options, option


@dataclass(frozen=True, kw_only=True)
class RegionOptions(Options):
    """Regions."""

    regions: FilePath | None = option(
        None,
        "Also score each region of this atlas: one file for all cases, or a folder or pattern with one for each.",
        metavar="ATLAS",
    )
    region_names: FilePath | None = option(
        None,
        "The regions' names: a table with the columns index and name, or FreeSurfer's colour table.",
        metavar="FILE",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.region_names is not None and self.regions is None:
            raise UsageError("--region-names", "it requires --regions", "Add --regions ATLAS")
