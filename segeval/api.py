"""The public functions. Each takes its command's options as keywords: `--ignore-label 9` is `ignore_label="9"`."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast

from segeval.commands import find_subcommand
from segeval.commands.evaluate import ScoreOptions
from segeval.errors import SegevalError, suggestion
from segeval.notes import logging_style
from segeval.options import keywords
from segeval.options.schema import FilePath, Options, declarations
from segeval.options.wording import flags_as_arguments
from segeval.reports.console import printable

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from segeval.commands.evaluate.arrays import Scores
    from segeval.pipeline.command import Result

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _NotGiven:
    """A config file may supply the argument. An explicit None overrides the file."""

    def __repr__(self) -> str:
        return "<not given>"


_NOT_GIVEN: Any = _NotGiven()


def _options_of(name: str) -> type[Options]:
    return ScoreOptions if name == "score" else find_subcommand(name).options


def _list_options(function: _Function) -> _Function:
    """Spell out `**options` for `help` and `inspect.signature`. The function itself stays as it is."""
    signature = inspect.signature(function)
    *parameters, _ = signature.parameters.values()
    lines = []
    offered = declarations(_options_of(function.__name__))
    for declared in offered:
        if declared.name not in signature.parameters:
            parameters.append(
                inspect.Parameter(declared.name, inspect.Parameter.KEYWORD_ONLY, default=declared.default)
            )
            lines += [declared.name, f"    {flags_as_arguments(declared.about.help, offered)}"]
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Other Parameters", "-" * 16, *lines])
    cast(Any, function).__signature__ = signature.replace(parameters=parameters)
    return function


@_list_options
def evaluate(
    ref: FilePath | None = _NOT_GIVEN,
    pred: FilePath | None = _NOT_GIVEN,
    out: FilePath | None = _NOT_GIVEN,
    **options: Unpack[keywords.Evaluate],
) -> "Result":
    """Score predicted masks against reference masks.

    Parameters
    ----------
    ref, pred
        The reference masks and the predicted masks. Each is a folder, a file or a pattern.
    out
        The result folder. A second call reuses its finished cases. Without it, nothing is written.

    Returns
    -------
    Result
        The tables `cases`, `lesions` and `summary`, and those that the options add.

    Raises
    ------
    SegevalError
        Wherever the command would not exit with 0. If tables were made, they are in the error's `result`.

    Examples
    --------
    >>> result = segeval.evaluate("sample_data/ref", "sample_data/pred", tolerance=2)
    >>> worst = result.cases.nsmallest(3, "dice")
    """
    return _run("evaluate", options, ref=ref, pred=pred, out=out)


@_list_options
def score(ref: "ArrayLike", pred: "ArrayLike", **options: Unpack[keywords.Score]) -> "Scores":
    """Score two arrays.

    Parameters
    ----------
    ref, pred
        The reference and the prediction: 2D or 3D arrays of the same shape. Pass `spacing`, the voxel size in mm
        along each axis of the arrays. Without it, values in mm and mL are None.

    Returns
    -------
    Scores
        A mapping from each metric to its value. With several labels, read `scores.labels["2"]["dice"]`.

    Examples
    --------
    >>> segeval.score([[1, 1, 0], [0, 0, 0]], [[0, 1, 1], [0, 0, 0]], spacing=(0.5, 0.5))["dice"]
    0.5
    """
    from segeval.commands.evaluate.arrays import score_arrays

    with python_call("score", ScoreOptions, options):
        return score_arrays(ref, pred, ScoreOptions.from_flat(options).settings)


@_list_options
def check(
    ref: FilePath | None = _NOT_GIVEN,
    pred: FilePath | None = _NOT_GIVEN,
    out: FilePath | None = _NOT_GIVEN,
    **options: Unpack[keywords.Evaluate],
) -> "Result":
    """Pair and read the masks as `evaluate` would. Nothing is scored or written.

    Parameters
    ----------
    ref, pred, out
        As in `evaluate`.

    Returns
    -------
    Result
        The tables `pairs`, `labels` and `problems`.

    Raises
    ------
    SegevalError
        If there is a problem. The tables are in the error's `result`.

    Examples
    --------
    >>> labels = segeval.check("sample_data/ref", "sample_data/pred").labels
    """
    return _run("check", options, ref=ref, pred=pred, out=out)


@_list_options
def summarize(
    results: FilePath | Sequence[FilePath], out: FilePath | None = _NOT_GIVEN, **options: Unpack[keywords.Summarize]
) -> "Result":
    """Join shards or single-case results, or regroup one result. No image is read.

    Parameters
    ----------
    results
        Result folders, or folders that contain them.
    out
        The folder for the joined result. Without it, nothing is written.

    Returns
    -------
    Result
        The tables that the command which made the results returns.

    Examples
    --------
    >>> _ = segeval.evaluate("sample_data/ref", "sample_data/pred", "results/a")
    >>> summary = segeval.summarize("results/a", size_bins=[0.5, 5]).summary
    """
    return _run("summarize", options, results=results, out=out)


@_list_options
def compare(
    results: "Sequence[FilePath | Result] | Mapping[str, FilePath | Result | Sequence[FilePath | Result]]",
    out: FilePath | None = _NOT_GIVEN,
    **options: Unpack[keywords.Compare],
) -> "Result":
    """Compare methods that were scored on the same references, with the same settings.

    Parameters
    ----------
    results
        Two or more result folders, or a mapping from the methods' names to their folders. A pattern or a list gives
        a method several runs. A `Result` can take the place of a folder.
    out
        The folder for the comparison. Without it, nothing is written.

    Returns
    -------
    Result
        The tables `comparison`, `ranks` and `scores`.

    Examples
    --------
    >>> _ = segeval.evaluate("sample_data/ref", "sample_data/pred", "results/a")
    >>> _ = segeval.evaluate("sample_data/ref", "sample_data/pred_sensitive", "results/b")
    >>> ranks = segeval.compare({"baseline": "results/a", "sensitive": "results/b"}).ranks
    """
    return _run("compare", options, results=results, out=out)


@_list_options
def report(
    result: "FilePath | Result", *, out: FilePath | None = _NOT_GIVEN, **options: Unpack[keywords.Report]
) -> Path:
    """Write report.html, and the figures, tables and methods paragraph in paper/.

    Parameters
    ----------
    result
        The `Result` or the result folder of `evaluate`, `summarize`, `compare`, `changes`, `raters`, `edits`
        or `volumes`.
    out
        The folder for the report. By default, the result folder.

    Returns
    -------
    Path
        The path of report.html.

    Examples
    --------
    >>> _ = segeval.evaluate("sample_data/ref", "sample_data/pred", "results/a")
    >>> segeval.report("results/a", hide_names=True).name
    'report.html'
    """
    from segeval.commands.report.reporting import as_folder

    with as_folder(result, has_out=out not in (None, _NOT_GIVEN)) as folder:
        return cast(Path, _run("report", options, result=folder, out=out))


@_list_options
def view(result: FilePath, case: str, *, out: FilePath | None = _NOT_GIVEN, **options: "Unpack[keywords.View]") -> Path:
    """Write view.html for one case, on its scan, and its masks as they were scored.

    Parameters
    ----------
    result
        The result folder of any command that has a report.
    case
        The name of one of its cases.
    out
        The folder for the page and the masks. By default, views/CASE in the result folder.

    Returns
    -------
    Path
        The path of view.html.

    Examples
    --------
    >>> _ = segeval.evaluate("sample_data/ref", "sample_data/pred", "results/a")
    >>> segeval.view("results/a", "case_005").name
    'view.html'
    """
    return cast(Path, _run("view", options, result=result, case=case, out=out))


@_list_options
def volumes(masks: FilePath, *, out: FilePath | None = _NOT_GIVEN, **options: Unpack[keywords.Volumes]) -> "Result":
    """Measure masks and find outliers, without a reference.

    Parameters
    ----------
    masks
        A folder, a file or a pattern.
    out
        The result folder. Without it, nothing is written.

    Returns
    -------
    Result
        The tables `volumes`, `lesions`, `review` and `summary`.

    Examples
    --------
    >>> to_review = segeval.volumes("sample_data/pred").review
    """
    return _run("volumes", options, masks=masks, out=out)


@_list_options
def changes(
    ref: FilePath | None = _NOT_GIVEN,
    pred: FilePath | None = _NOT_GIVEN,
    out: FilePath | None = _NOT_GIVEN,
    **options: Unpack["keywords.Changes"],
) -> "Result":
    """Follow lesions from each visit to the next, and score the new and the enlarging ones.

    Parameters
    ----------
    ref, pred
        The reference masks and the predicted masks of all visits, which must be registered. Subjects and visits
        come from BIDS names, or from `metadata` with `subject` and `visit`.
    out
        The result folder. Without it, nothing is written.

    Returns
    -------
    Result
        The tables `lesion_changes`, `cases` and `summary`.

    Examples
    --------
    >>> masks = "sample_data/bids/derivatives"
    >>> summary = segeval.changes(f"{masks}/manual", f"{masks}/model", min_lesion_mm=3).summary
    """
    return _run("changes", options, ref=ref, pred=pred, out=out)


@_list_options
def raters(
    masks: Sequence[FilePath], *, out: FilePath | None = _NOT_GIVEN, **options: Unpack[keywords.Raters]
) -> "Result":
    """Measure the agreement between raters.

    Parameters
    ----------
    masks
        A folder, a file or a pattern for each rater.
    out
        The result folder, which also gets the consensus and the agreement maps. Without it, nothing is written.

    Returns
    -------
    Result
        The tables `summary`, `pairwise`, `pair_cases` and `cases`.

    Examples
    --------
    >>> pairwise = segeval.raters(["sample_data/ref", "sample_data/pred"], names="expert,model").pairwise
    """
    return _run("raters", options, masks=masks, out=out)


@_list_options
def edits(
    auto: FilePath | None = _NOT_GIVEN,
    corrected: FilePath | None = _NOT_GIVEN,
    audited: FilePath | None = _NOT_GIVEN,
    *,
    out: FilePath | None = _NOT_GIVEN,
    **options: Unpack[keywords.Edits],
) -> "Result":
    """Find the edits that turned automatic masks into corrected ones, and propose rules that would save work.

    Parameters
    ----------
    auto, corrected
        The automatic masks, and the same masks after a person's corrections. Each is a folder, a file or a pattern.
    audited
        Some or all of the corrected masks after a supervisor's review.
    out
        The result folder, which also gets rules.toml. Without it, nothing is written.

    Returns
    -------
    Result
        The tables `edits`, `cases`, `kinds`, `rules` and `summary`. Options add `audit` and `groups`.

    Examples
    --------
    >>> effort = segeval.edits("sample_data/pred", "sample_data/ref").summary
    """
    return _run("edits", options, auto=auto, corrected=corrected, audited=audited, out=out)


@_list_options
def apply_rules(
    rules: FilePath, masks: FilePath, *, out: FilePath | None = _NOT_GIVEN, **options: Unpack[keywords.ApplyRules]
) -> "Result":
    """Delete the lesions that rules describe. The given masks are never changed.

    Parameters
    ----------
    rules
        A rules.toml, as `edits` writes it.
    masks
        A folder, a file or a pattern.
    out
        The folder for the new masks.

    Returns
    -------
    Result
        The table `changes`, with a row for each deleted lesion.

    Examples
    --------
    >>> _ = segeval.edits("sample_data/pred", "sample_data/ref", out="edits")
    >>> changes = segeval.apply_rules("edits/rules.toml", "sample_data/pred", out="cleaned").changes
    """
    return _run("apply_rules", options, rules=rules, masks=masks, out=out)


@_list_options
def phantom(*, out: FilePath | None = _NOT_GIVEN, **options: Unpack[keywords.Phantom]) -> "Result":
    """Make a synthetic cohort with known answers.

    Parameters
    ----------
    out
        The folder that gets ref/, pred/ and truth.csv.

    Returns
    -------
    Result
        The table `truth`.

    Examples
    --------
    >>> truth = segeval.phantom(out="phantom", cases=4, shift=2).truth
    """
    return _run("phantom", options, out=out)


def _run(name: str, options: Mapping[str, Any], **arguments: Any) -> "Result":
    from segeval.pipeline.command import Result

    given = {key: value for key, value in arguments.items() if value is not _NOT_GIVEN} | dict(options)
    command = find_subcommand(name)
    with python_call(name, command.options, given) as reword:
        parsed = command.parse(given)
        with logging_style(quiet=parsed.run.quiet, reword=reword):
            result = command.run(parsed)
    if isinstance(result, Result) and result.run:
        result = replace(result, present=find_subcommand(result.run.command).present)
    return cast(Result, result)


@contextmanager
def python_call(name: str, options: type[Options], given: Mapping[str, Any]) -> Iterator[Callable[[str], str]]:
    """Check the keywords, and make errors name arguments. Gives the function that rewords a message."""
    from segeval.pipeline.process import few_collections, keep_freed_memory, one_thread

    offered = {declared.name: declared for declared in declarations(options)}
    for key in given.keys() - offered.keys():
        raise TypeError(f"{name}() has no option {key!r}{suggestion(key, offered)}")

    def reword(text: str) -> str:
        paths = _paths([value for key, value in given.items() if offered[key].kind is Path])
        # Advice may name an option of `evaluate` that this function lacks.
        known = (*declarations(_options_of("evaluate")), *offered.values())
        return printable(flags_as_arguments(text, known, paths))

    keep_freed_memory()
    try:
        with one_thread(), few_collections():
            yield reword
    except SegevalError as error:
        subject = reword(error.subject) if error.subject.startswith("-") or error.subject.isupper() else error.subject
        error.args = error.subject, error.cause, error.remedy = subject, reword(error.cause), reword(error.remedy)
        raise


def _paths(value: Any) -> list[str]:
    if isinstance(value, str | os.PathLike):
        return [str(value), Path(value).name]
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return [path for item in items for path in _paths(item)]
