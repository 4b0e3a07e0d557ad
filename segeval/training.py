"""A metric for training loops. It is `evaluate` with arrays in place of files."""

from dataclasses import dataclass, replace
from typing import Any, Self, Unpack

from segeval.api import python_call
from segeval.commands.evaluate import EvaluateOptions, ScoreOptions, command
from segeval.commands.evaluate.batches import (
    Channels,
    Item,
    aligned_cases,
    batch_items,
    case_names,
    case_spacings,
    voxel_digest,
)
from segeval.commands.evaluate.evaluation import COMMAND
from segeval.errors import InputError, UsageError, pluralize
from segeval.labels.names import WHITE_VALUES
from segeval.metrics.aligned import AlignedCase
from segeval.metrics.registry import chosen_metrics
from segeval.notes import logging_style
from segeval.options import keywords
from segeval.options.groups import RunOptions
from segeval.options.schema import Options, group
from segeval.options.settings import StatisticsOptions
from segeval.pipeline.command import Result, Run
from segeval.pipeline.runner import conclude, prepared, settings_of
from segeval.pipeline.scoring import measure_ahead
from segeval.results.records import CaseRecord, Input

# These concern files and their headers. The spacing is each case's own, so it is no setting.
_NOT_OFFERED = ("geometry", "interpolate_contours", "keep_contour_gaps", "contour_grid")


class AccumulatorOptions(Options):
    """Of `segeval.Accumulator`."""

    scoring: ScoreOptions = group(ScoreOptions(), without=_NOT_OFFERED)
    statistics: StatisticsOptions = group(StatisticsOptions())
    run: RunOptions = group(RunOptions(), only=("quiet",))


class Accumulator:
    """Score batches of arrays or tensors as they come, and get the result that `evaluate` gives.

    It keeps each case's numbers and no voxels, and it can be pickled.

    Parameters
    ----------
    spacing
        The voxel size in mm along each axis, for the batches that give none.
    **options
        The options of `evaluate` for labels, metrics and statistics.

    Examples
    --------
    >>> accumulator = segeval.Accumulator(metrics="dice")
    >>> accumulator.update([[[1, 1, 0], [0, 0, 0]]], [[[0, 1, 1], [0, 0, 0]]], spacing=(0.5, 0.5))
    >>> accumulator.compute().flat("val/")["val/1/dice/lesioned"]
    0.5
    """

    def __init__(self, *, spacing: Any = None, **options: "Unpack[keywords.Accumulator]") -> None:
        with python_call("Accumulator", AccumulatorOptions, options):
            self._options = EvaluateOptions.from_flat(options)
            chosen_metrics(settings_of(COMMAND, self._options).metrics)  # a slip must not wait for the first batch
        self._spacing = spacing
        self.reset()

    def reset(self) -> None:
        """Forget all cases, as at the start of an epoch."""
        self._named: dict[str, CaseRecord] = {}
        self._unnamed: list[CaseRecord] = []
        self._kind: _Kind | None = None

    def update(self, ref: Any, pred: Any, *, spacing: Any = None, case: Any = None, channels: Channels = None) -> None:
        """Score one batch. After an error, none of its cases is kept.

        Parameters
        ----------
        ref, pred
            Arrays or tensors with the batch axis first, or lists with one for each case. The reference is a label
            map, or has the channels of the prediction.
        spacing
            The voxel size in mm along each axis, or one such row for each case. Without it, mm and mL are undefined.
        case
            A name for each case. Without it, the cases are numbered.
        channels
            "argmax" if each channel is a class, from the background on. "sigmoid" if each channel is one label's
            logits or probabilities. Leave it out for label maps.
        """
        with python_call("update", AccumulatorOptions, {}):
            refs, preds = batch_items(ref, "ref"), batch_items(pred, "pred")
            if len(refs) != len(preds):
                cause = f"it has {pluralize(len(preds), 'case')}, and ref has {len(refs)}"
                raise InputError("pred", cause, "Put the batch axis first in both")
            spacing = self._spacing if spacing is None else spacing
            kind = _Kind(is_sigmoid=channels == "sigmoid", has_spacing=spacing is not None)
            self._check(kind, channels)
            run = self._run(kind)
            names = [name or "" for name in case_names(case, len(refs))]
            items = list(map(Item, names, refs, preds, case_spacings(spacing, len(refs))))
            records: list[CaseRecord] = []
            for batch in aligned_cases(items, channels, run.settings):
                measure_ahead(batch, run.settings)
                records += (_record(one, run) for one in batch)
            self._add(records, kind, may_differ=False)

    def merge(self, *others: "Accumulator") -> Self:
        """Add the cases of other accumulators with the same options, such as those of other processes."""
        for other in others:
            if other is self or other._kind is None:
                continue
            if other._options.settings.stored() != self._options.settings.stored():
                raise UsageError("merge", "the accumulators have different options", "Make them with the same options")
            self._check(other._kind)
            self._add([*other._named.values(), *other._unnamed], other._kind, may_differ=True)
        return self

    def compute(self) -> Result:
        """The result of all cases since the last `reset`. The cases are kept."""
        if self._kind is None or not (self._named or self._unnamed):
            raise UsageError("compute", "there are no cases", "Call update first")
        digits = len(str(len(self._unnamed)))
        numbered = [replace(record, case=f"#{place:0{digits}}") for place, record in enumerate(self._unnamed, 1)]
        records = sorted([*self._named.values(), *numbered], key=lambda record: record.case)
        with (
            python_call("compute", AccumulatorOptions, {}) as reword,
            logging_style(quiet=self._options.run.quiet, reword=reword),
        ):
            run = prepared(COMMAND, replace(self._run(self._kind), cases=[record.case for record in records]), [])
            return replace(conclude(COMMAND, run, records, None, {}), present=command.present)

    def _run(self, kind: "_Kind") -> Run[EvaluateOptions]:
        options = self._options
        if kind.is_sigmoid and options.settings.reading.threshold is None:
            options = options.with_flat(threshold=0.5)
        return Run(options, settings_of(COMMAND, options), COMMAND.roles(options))

    def _check(self, kind: "_Kind", channels: Channels = None) -> None:
        threshold = self._options.settings.reading.threshold
        if channels not in (None, "argmax", "sigmoid"):
            raise UsageError("channels", f"{channels!r} is unknown", "Choose 'argmax' or 'sigmoid', or leave it out")
        if channels == "argmax" and threshold is not None:
            raise UsageError("threshold", "it does not apply to channels='argmax'", "Remove it")
        if kind.is_sigmoid and threshold is not None and not 0 < threshold < 1:
            raise UsageError("threshold", "with channels='sigmoid' it is a probability", "Give one between 0 and 1")
        if self._kind is not None and kind != self._kind:
            subject = "spacing" if kind.is_sigmoid == self._kind.is_sigmoid else "channels"
            raise UsageError(subject, "it was given for some batches and not for others", "Give it for all or for none")

    def _add(self, records: list[CaseRecord], kind: "_Kind", *, may_differ: bool) -> None:
        """A sampler repeats cases to fill the last batches. On another device, the prediction `may_differ` a little."""
        added: dict[str, CaseRecord] = {}
        for record in (record for record in records if record.case):
            first = self._named.get(record.case) or added.setdefault(record.case, record)
            if first.inputs != record.inputs or not (may_differ or _values(first) == _values(record)):
                remedy = "Call reset() between epochs, and give each case or patch a name of its own"
                raise UsageError("case", f"{record.case!r} was given twice, with different masks", remedy)
        self._named |= added
        self._kind = kind
        self._unnamed += [record for record in records if not record.case]


@dataclass(frozen=True)
class _Kind:
    """What all batches must share, or a mean would be over some of the cases only."""

    is_sigmoid: bool
    has_spacing: bool


def _record(case: AlignedCase, run: Run[EvaluateOptions]) -> CaseRecord:
    record = COMMAND.process_case(case, run)
    assert isinstance(record, CaseRecord)
    record.inputs = {"ref": Input("", sha256=voxel_digest(case.ref)), "pred": Input("")}
    # A patch may lie inside a structure. So only values such as -1 and 255 are suspected of being the background.
    backdrop = (record.backdrops or {}).get("ref")
    record.backdrops = {}
    if backdrop and (int(backdrop["value"]) < 0 or backdrop["value"] in WHITE_VALUES):
        record.backdrops["ref"] = {**backdrop, "is_contradicted": False}
    return record


def _values(record: CaseRecord) -> dict[str, Any]:
    return {label: scores.values for label, scores in record.labels.items()}
