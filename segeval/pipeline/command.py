"""What a command gives the runner, and what a run gives back."""

import pkgutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from segeval.dataset.cases import Case, Pairing, Role
from segeval.errors import SegevalError, UsageError, format_list
from segeval.notes import Note
from segeval.options.groups import PageOptions, RunOptions
from segeval.options.schema import FilePath, Options
from segeval.options.settings import Settings
from segeval.pipeline.loading import load_case
from segeval.results.folder import ResultFolder
from segeval.results.records import CaseRecord, RunDescription
from segeval.table import Table

if TYPE_CHECKING:
    import pandas as pd

    from segeval.stats.cohort import Cohort

AnyOptions = TypeVar("AnyOptions", bound=Options)
Files = dict[str, bytes]  # by name within the result folder
ReportWriter = Callable[[ResultFolder, dict[str, Table], PageOptions, RunOptions], None]


@dataclass(frozen=True)
class Run(Generic[AnyOptions]):
    """One run of a command. A worker gets only the first three fields, so a record cannot depend on other cases."""

    options: AnyOptions
    settings: Settings
    roles: Sequence[Role]
    cases: Sequence[str] = ()  # of the whole cohort, also in a shard
    unpaired: Sequence[str] = ()  # the names of masks that belong to no case
    subjects: dict[str, str] = field(default_factory=dict)  # by case. Without --subject, each case is its own.
    prepared: Any = None  # whatever the command's `prepare` put here
    stored_labels: Sequence[str] = ()  # of the one result that `summarize` reads

    @property
    def predictions(self) -> list[str]:
        """The roles that follow --missing. The others follow --missing-ref."""
        return [role.name for role in self.roles if role.is_prediction or len(self.roles) == 1]

    @property
    def is_part(self) -> bool:
        """Whether --case chose one of a cohort's cases, which `summarize` will join."""
        return self.options.flat().get("case") is not None

    def rule(self, role: str) -> str:
        """For a mask or a named structure that this role lacks: refuse, empty, worst or skip."""
        return self.settings.missing if role in self.predictions else self.settings.missing_ref


@dataclass
class Outputs:
    """What a cohort's records come to."""

    tables: dict[str, Table]  # by file name, without .csv
    notes: Sequence[Note | str] = ()
    facts: dict[str, Any] = field(default_factory=dict)  # fields of the RunDescription
    files: Iterable[tuple[str, bytes]] = ()  # read only if there is a result folder
    failures: Sequence[SegevalError | None] = ()  # the last one is raised
    reports_failures: bool = False  # whether --report can do without the target table
    records: Sequence[CaseRecord] = ()  # for the Result
    cohort: "Cohort | None" = None  # likewise


def load_masks(case: Case, run: Run[Any]) -> Any:
    return load_case(case, run.settings, run.roles) if run.roles else case


@dataclass(frozen=True)
class Command(Generic[AnyOptions]):
    """`process_case`, `load` and `look_ahead` run in workers, so they must be functions at the top of a module."""

    name: str
    options: type[AnyOptions]
    # It takes the AlignedCase or, in a command without roles, the Case. It may give files only if `resumes` is off.
    process_case: Callable[[Any, Run[AnyOptions]], CaseRecord | tuple[CaseRecord, Files]]
    # The records are in order of name, and include the failed ones.
    reduce: Callable[[Sequence[CaseRecord], Run[AnyOptions]], Outputs]
    roles: Callable[[AnyOptions], Sequence[Role]] = lambda options: ()
    result_type: object = None  # the class of `record.result`
    # Checks what it can before any work. `summarize` gives it no cases.
    prepare: Callable[[Run[AnyOptions], Sequence[Case]], Run[AnyOptions] | None] | None = None
    reduce_shard: Callable[[Sequence[CaseRecord], Run[AnyOptions]], Outputs] | None = None
    settings: Callable[[AnyOptions], Settings] | None = None  # by default, `options.settings`
    case_options: Sequence[str] = ()  # beyond the settings, the options that change a case's record
    # Files that it will write, so that someone else's are protected before any work.
    files: Sequence[str] | Callable[[Run[AnyOptions]], Sequence[str]] = ()
    target: str = "summary"  # the table that says that all went well: it is removed first and written last
    resumes: bool = True  # whether it stores its records
    find_cases: Callable[[AnyOptions], list[Case]] | None = None  # in place of pairing the roles' masks
    pair_masks: Callable[[Run[AnyOptions]], Pairing] | None = None  # for cases with more than the roles' masks
    inputs: Callable[[AnyOptions], Sequence[FilePath]] = lambda options: ()  # beyond the masks and the shared options
    load: Callable[[Case, Run[AnyOptions]], Any] = load_masks
    # Sees a batch of loaded cases before `process_case` does. It may save time, but must not change a record.
    look_ahead: Callable[[Sequence[Any], Settings], None] | None = None
    write_report: ReportWriter | None = None  # for --report


@dataclass(frozen=True)
class Result:
    """Each CSV file of a command as a DataFrame: `result.cases`, `result.summary` or `result["cases"]`."""

    tables: dict[str, Table]
    notes: list[str] = field(default_factory=list)
    folder: Path | None = None
    run: RunDescription | None = field(default=None, compare=False)
    records: Sequence[CaseRecord] = field(default=(), compare=False)  # so that `compare` and `report` need no folder
    present: str | None = field(default=None, compare=False)  # "module:name" of what a notebook shows
    cohort: "Cohort | None" = field(default=None, compare=False)  # of evaluate and summarize, for the summary

    def flat(self, prefix: str = "") -> dict[str, float]:
        """The summary of `evaluate` for a logger, under keys such as "val/WT/dice/lesioned" and ".../lesion_free".

        Undefined values are left out. With `average_labels`, keys such as "val/average/dice" are added.
        """
        if "lesion_free" not in self.tables.get("summary", ()):
            raise UsageError("flat", "this result has no summary of `evaluate`", "Read one of its tables")
        values = {
            f"{row['label']}/{row['metric']}/{group}": row[group]
            for row in self.tables["summary"].rows()
            for group in ("lesioned", "lesion_free")
        }
        values |= {f"average/{row['metric']}": row["value"] for row in self.tables.get("label_average", Table()).rows()}
        return {prefix + key: float(value) for key, value in values.items() if value is not None}

    def _repr_html_(self) -> str | None:
        from segeval.reports.notebook import notebook_html
        from segeval.reports.page import Results

        if self.present is None or self.run is None or self.run.shard:
            return None
        return notebook_html(pkgutil.resolve_name(self.present).summary(Results(self.tables, self.run, self.cohort)))

    def __getitem__(self, name: str) -> "pd.DataFrame":
        return self.tables[name].to_pandas()

    def __getattr__(self, name: str) -> "pd.DataFrame":
        if name not in vars(self).get("tables", ()):
            raise AttributeError(
                f"there is no table {name!r}; there are {format_list(vars(self).get('tables', ()), 30)}"
            )
        frame = vars(self)[name] = self[name]
        return frame

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]

    def __repr__(self) -> str:
        return f"Result(tables: {format_list(self.tables, 30)})"
