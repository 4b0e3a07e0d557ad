import os
import pkgutil
import shlex
import subprocess
import sys
from importlib import import_module

import pytest

from segeval import commands
from segeval.options.schema import declarations

MODULES = [it.name for it in pkgutil.iter_modules(commands.__path__)]


@pytest.mark.parametrize("module", MODULES)
def test_help_has_examples_with_real_options_and_no_python_types(module, cli):
    command = import_module(f"{commands.__name__}.{module}").command
    shown = cli(module.replace("_", "-"), "--help").stdout
    flags = {flag for it in declarations(command.options) for flag in (it.flag, it.about.short)}
    assert "str>" not in shown and "str]>" not in shown
    for example in command.examples:
        assert example in shown
        assert {word for word in shlex.split(example) if word.startswith("-")} <= flags


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("eva", ["evaluate"]),
        ("evaluate --thr", ["--threshold"]),
        ("evaluate --protocol isl", ["isles2022", "isles2024"]),
        ("evaluate -r sam", []),  # so that bash offers file names
    ],
)
def test_bash_completion(typed, offered):
    words = {"COMP_WORDS": f"segeval {typed}", "COMP_CWORD": str(len(typed.split()))}
    environment = os.environ | words | {"_SEGEVAL_COMPLETE": "complete_bash"}
    done = subprocess.run(
        [sys.executable, "-m", "segeval"], env=environment, capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == offered
