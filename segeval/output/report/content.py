"""What a report holds, whichever command it is about. All text is plain: each output format escapes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from segeval.output.report.planes import Plane

PLOT_INCHES = (3.5, 2.8)  # a journal's column


class Cell(NamedTuple):
    text: str
    aside: str = ""  # an interval, or quartiles


@dataclass(frozen=True)
class Sheet:
    """A small table. With a `name`, it also goes to paper/."""

    title: str
    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    name: str | None = None
    text_columns: int = 1  # those before the numbers
    links_labels: bool = False  # each row begins with a label, which selects it


@dataclass(frozen=True)
class Plot:
    name: str  # of its files in paper/
    title: str
    caption: str
    draw: "Callable[[Figure], None]"  # picklable, for the workers
    inches: tuple[float, float] = PLOT_INCHES


@dataclass(frozen=True)
class Overlay:
    case: str
    reason: str  # why this case is shown
    scores: str
    remark: str
    planes: "Sequence[Plane]" = ()  # none if the case could not be drawn, and then `remark` says why


class Notice(NamedTuple):
    level: Literal["failed", "caution", "info"]
    text: str


@dataclass
class Panel:
    """What the page shows for one label or, with no label, for all of them."""

    label: str | None
    headline: list[Sheet] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    about_plots: str = ""  # why some are absent
    overlays: list[Overlay] = field(default_factory=list)
    details: list[Sheet] = field(default_factory=list)


@dataclass(frozen=True)
class Listing:
    """A long table that sorts and filters, in its first order. The label, if rows have one, is the second column."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int
    has_labels: bool = True
    note: str = ""


class Check(NamedTuple):
    rule: str
    verdict: Literal["met", "not met", "not needed"]
    evidence: str


@dataclass
class Page:
    title: str
    facts: list[str]
    panels: list[Panel]
    notices: list[Notice] = field(default_factory=list)
    listing: Listing | None = None
    methods: str = ""
    checks: list[Check] = field(default_factory=list)
    paper_plots: list[Plot] = field(default_factory=list)  # those that the page shows in another form
    paper_sheets: list[Sheet] = field(default_factory=list)

    @property
    def plots(self) -> list[Plot]:
        return [*(plot for panel in self.panels for plot in panel.plots), *self.paper_plots]

    @property
    def sheets(self) -> list[Sheet]:
        return [*(sheet for panel in self.panels for sheet in (*panel.headline, *panel.details)), *self.paper_sheets]
