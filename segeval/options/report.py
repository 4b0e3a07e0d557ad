from dataclasses import dataclass

from segeval.options.declare import Options, option


@dataclass(frozen=True, kw_only=True)
class WithReportOptions(Options):
    """Output."""

    report: bool = option(False, "Also write report.html.")
