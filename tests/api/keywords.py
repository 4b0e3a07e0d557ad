"""Writes segeval/options/keywords.py from the declared options. Run `python -m tests.api.keywords`."""

import dataclasses
import inspect
import json
from pathlib import Path

from segeval.commands import find_subcommand, subcommand_names
from segeval.commands.evaluate import ScoreOptions
from segeval.labels.tables import Entry
from segeval.options.schema import declarations

PATH = Path(__file__).parents[2] / "segeval/options/keywords.py"
HEADER = '''"""The Python functions' keywords, for type checkers. Do not edit: run `python -m tests.api.keywords`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from segeval.options.schema import FilePath

if TYPE_CHECKING:
    from pandas import DataFrame
'''


def annotation(declared):
    kind = {Path: "FilePath", Entry: "str"}.get(declared.kind, declared.kind.__name__)
    if declared.choices and not declared.about.metavar:
        kind = f"Literal{json.dumps(declared.choices)}"
    kinds = [kind, f"Sequence[{kind}]"] if declared.is_list else [kind]
    if "=" in (declared.about.metavar or ""):
        kinds.append("Mapping[str, Any]")
    if declared.name == "metadata":
        return '"FilePath | DataFrame | None"'
    return " | ".join([*kinds, "None"] if declared.default is None else kinds)


def typed_dict(name, options, named, classes):
    """Adds the text of a class to `classes`. A group that is offered whole becomes a base class."""
    offered = {declared.name: declared for declared in declarations(options) if declared.name not in named}
    bases = []

    def take_groups(holder):
        for group in (type(field.default) for field in dataclasses.fields(holder) if "group" in field.metadata):
            names = {declared.name for declared in declarations(group)} - {"out"}
            if names <= offered.keys() and all(offered[name].groups for name in names):
                bases.append("_" + group.__name__.removesuffix("Options"))
                typed_dict(bases[-1], group, {"out"}, classes)
                for name in names:
                    del offered[name]
            else:
                take_groups(group)

    take_groups(options)
    lines = [f"    {name}: {annotation(declared)}\n" for name, declared in offered.items()] or ["    pass\n"]
    classes[name] = f"class {name}({', '.join(bases or ['TypedDict'])}, total=False):\n" + "".join(lines)


def source():
    from segeval import api
    from segeval.training import AccumulatorOptions

    commands = {name.replace("-", "_"): find_subcommand(name).options for name in subcommand_names()}
    classes = {}
    for name, options in (commands | {"score": ScoreOptions}).items():
        if hasattr(api, name) and name != "check":  # it takes the keywords of evaluate
            named = inspect.getargs(getattr(api, name).__code__).args
            typed_dict(name.title().replace("_", ""), options, set(named), classes)
    typed_dict("Accumulator", AccumulatorOptions, set(), classes)
    return "\n\n".join([HEADER, *classes.values()])


if __name__ == "__main__":
    PATH.write_text(source(), encoding="utf-8")
